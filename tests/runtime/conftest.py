import pytest

import poolwright as pw


@pytest.fixture(autouse=True)
def four_threads():
    """More threads than most CI machines have cores, so that workers are often late."""
    before = pw.get_num_threads()
    pw.set_num_threads(4)
    yield
    pw.set_num_threads(before)
