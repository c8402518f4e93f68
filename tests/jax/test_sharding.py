"""Batches that lie on several devices."""

from functools import partial

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference

jax = pytest.importorskip("jax")

from jax.sharding import AxisType, NamedSharding, PartitionSpec  # noqa: E402

pytestmark = pytest.mark.unemulated
assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
AREAS = np.arange(1, 7, dtype="float32")[:, None, None]


def sharded(x, *axes, kind=AxisType.Auto):
    mesh = jax.make_mesh((2, 2), ("a", "b"), (kind, kind), devices=jax.devices("cpu")[:4])
    return jax.device_put(x, NamedSharding(mesh, PartitionSpec(*axes)))


def layers(library, x):
    x = library.max_pool(x, (1, 2, 2, 1), stride=1, padding="same")
    x = library.avg_pool(x, 2, cell_weights=AREAS, layout="NHWC")
    columns = library.im2col(library.median_pool(x, 2, stride=1, layout="NHWC"), 2, layout="NHWC")
    return library.col2im(columns, (len(x), 2, 2, 2), 2, layout="NHWC")


def step(x):
    y, back = jax.vjp(partial(layers, pw), x)
    return y, back(y)[0]


@pytest.fixture(scope="module")
def batch():
    """And the gradient of half the sum of the squares of `layers`, along one direction."""
    x, along = np.random.default_rng(0).standard_normal((2, 4, 6, 6, 2))
    ends = [(layers(reference, x + nudge * along) ** 2).sum() / 2 for nudge in (1e-6, -1e-6)]
    return x.astype("float32"), along, (ends[0] - ends[1]) / 2e-6


@pytest.mark.sampled(0.67)
@pytest.mark.parametrize("way", ["automatic", "explicit", "manual"])
def test_a_batch_stays_on_its_devices(batch, way):
    cells, along, slope = batch
    x = sharded(cells, ("a", "b"), kind=AxisType.Explicit if way == "explicit" else AxisType.Auto)
    spec = x.sharding.spec
    function = jax.shard_map(step, mesh=x.sharding.mesh, in_specs=spec, out_specs=spec)
    program = jax.jit(function if way == "manual" else step).lower(x).compile()
    for transfer in ("all-gather", "all-reduce", "all-to-all", "collective-permute"):
        assert transfer not in program.as_text()
    y, gradient = program(x)
    assert {part.data.shape[0] for each in (y, gradient) for part in each.addressable_shards} == {1}
    assert_close(y, layers(reference, cells))
    assert_close((np.asarray(gradient) * along).sum(), slope)


def test_windows_and_indices_that_span_devices(batch):
    cells = batch[0]
    pool = {"kernel": 3, "stride": 1, "layout": "NHWC"}
    for axes, kind in ((("a", "b"), "spatial"), (("a", None, None, "b"), "tensor")):
        found = pw.max_pool(sharded(cells, *axes), return_indices=kind, **pool)
        wanted = reference.max_pool(cells, return_indices=kind, **pool)
        assert [each.tolist() for each in found] == [each.tolist() for each in wanted]
        assert len(found[0].sharding.device_set) == 4


def test_a_sum_that_only_the_host_can_check_goes_there():
    x = sharded(np.int32([[1, 2], [3, 4]]), "a")
    assert pw.sum_pool(x, 2, layout="NW").tolist() == [[3], [7]]


def test_the_padding_of_uneven_shards_is_never_refused():
    """A mean of integers raises where all weights are 0, as those of the padding are."""
    x = sharded(np.ones((3, 2), "int8"))

    def means(rows):
        cut = NamedSharding(x.sharding.mesh, PartitionSpec(("a", "b")))
        rows = jax.lax.with_sharding_constraint(rows, cut)
        return pw.avg_pool(rows, 2, layout="NW", cell_weights=rows)

    assert jax.jit(means)(x).tolist() == [[1]] * 3


def test_one_bad_index_makes_every_device_raise():
    """Otherwise the others would wait in the sum, and XLA would end the process."""
    indices = sharded(np.int32([[0], [1], [-1], [0]]), ("a", "b"))
    total = jax.jit(lambda i: pw.max_unpool(i + 2.0, i, (4, 2), layout="NW").sum())
    program = total.lower(indices).compile()
    assert "all-gather" not in program.as_text()
    assert program(indices) == 7
    with pytest.raises(jax.errors.JaxRuntimeError, match="name a cell of its own plane"):
        program(sharded(np.int32([[0], [2], [-1], [0]]), ("a", "b"))).block_until_ready()
