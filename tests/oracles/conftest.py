import pytest

import poolwright
from poolwright import reference


@pytest.fixture(params=[reference, poolwright], ids=["reference", "product"])
def library(request):
    """The reference, and then the product: a peer judges each of them directly."""
    return request.param
