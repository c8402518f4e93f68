"""JAX arrays in host memory."""

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from tests.support.compare import assert_same

jax = pytest.importorskip("jax")


def on_host(array):
    return jax.device_put(array, jax.devices("cpu")[0])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_jax_array_gives_jax_arrays(rng, dtype):
    x = rng.standard_normal((6, 8)).astype(dtype)
    for source in (x, np.asfortranarray(x)):
        values, indices = pw.max_pool(on_host(source), 2, return_indices=True)
        assert isinstance(values, jax.Array)
        assert values.devices() == indices.devices() == on_host(x).devices()
        wanted = reference.max_pool(x, 2, return_indices=True, index_dtype="int32")
        assert_same((np.asarray(values), np.asarray(indices)), wanted)


def test_a_sum_is_never_cut_to_32_bits():
    assert pw.sum_pool(on_host(np.int32([2**30, -5])), 2).tolist() == [2**30 - 5]
    with pytest.raises(pw.ValidationError, match="jax_enable_x64"):
        pw.sum_pool(on_host(np.int32([2**30, 2**30])), 2)


def test_out_is_refused():
    x = on_host(np.ones(4, "float32"))
    with pytest.raises(pw.ValidationError, match="written in place"):
        pw.max_pool(x, 2, out=x[:2])
