"""poolwright's functions under jit, grad, jvp and vmap, against the reference and against JAX."""

from functools import partial

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from tests.support.compare import assert_same

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

pytestmark = pytest.mark.unemulated
assert_close = partial(np.testing.assert_allclose, rtol=2e-3, atol=2e-3)

SAME = {"stride": 1, "padding": "same", "layout": "CHW"}
HOOK = np.array([[1, 1, 0], [0, 1, 0]])
TILTED = [[1.0, 2.0], [0.0, 0.5]]
AREAS = np.arange(1.0, 6.0, dtype="float32")[:, None]
PLACES = np.int32([[[0, 7, 7], [-1, 3, 11]], [[5, 4, 3], [2, 1, 0]]])


def call(name, *arguments, **keywords):
    return lambda library, x: getattr(library, name)(x, *arguments, **keywords)


# Of an array of shape (2, 5, 6).
CALLS = {
    "max": call("max_pool", 3, stride=2, padding=1, layout="HWC"),
    "mean": call("avg_pool", (1, 2, 3), stride=1, padding="same", pad_mode="reflect"),
    "blur": call("avg_pool", weights=TILTED, cell_weights=AREAS, ceil_mode=True, layout="CHW"),
    "norm": call("lp_pool", 2, p=3, layout="CHW"),
    "deviation": call("std_pool", (2, 3), axes=(1, 2)),
    "median": call("median_pool", 2, layout="CHW"),
    "patches": call("im2col", 2, padding=1, layout="CHW"),
    "unpool": lambda library, x: library.max_unpool(x[:, :2, :3], PLACES, (2, 3, 4), layout="CHW"),
    "min": call("min_pool", (3, 2), axes=(2, 0)),
    "flax": call("max_pool", (1, 2, 2)),
    "hooked max": call("max_pool", footprint=HOOK, pad_mode="constant", pad_value=1, **SAME),
    "sum": call("sum_pool", weights=TILTED, stride=1, padding=3, axes=(2, 1)),
    "strided": call("avg_pool", weights=np.arange(6), stride=2, padding=2, divisor=3, axes=2),
    "factors": call("avg_pool", weights=([1, 2], [3, 1, 1]), pad_mode="edge", **SAME),
    "global": call("avg_pool", "global", layout="NHW"),
    "adaptive mean": call("adaptive_avg_pool", (4, 3), axes=(2, 1), cell_weights=AREAS),
    "adaptive max": call("adaptive_max_pool", (2, 4), layout="CHW"),
    "resample": call("resample", (3, 8), layout="CHW"),
    "steep norm": call("lp_pool", footprint=HOOK, p=7, **SAME),
    "largest": call("lp_pool", 2, p=np.inf, layout="CHW"),
    "variance": call("var_pool", weights=TILTED, cell_weights=AREAS, **SAME),
    "quantile": call("quantile_pool", 3, 0.3, pad_mode="wrap", **SAME),
    "hooked patches": call("im2col", footprint=HOOK, pad_mode="reflect", **SAME),
    "lines": call("im2col", (3, 2), axes=(2, 0)),
    "fold": lambda library, x: library.col2im(x[:, :4], (2, 1, 3, 4), 2, layout="NCHW"),
    "blend": lambda library, x: library.col2im(x[0, :4].T, (3, 4), 2, overlap="mean"),
}


def apart(rng, *shape):
    """No two cells, or sizes of cells, are so near that a small step would change their order."""
    sizes = (1 + rng.permutation(np.prod(shape)) / np.prod(shape)).reshape(shape)
    return np.float32(sizes * rng.choice([-1, 1], shape))


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize("name", CALLS)
def test_batches_of_values_and_derivatives(platform, rng, name):
    """Without `jax_enable_x64`, against differences of the reference in float64."""
    ours, theirs = partial(CALLS[name], pw), partial(CALLS[name], reference)
    x, u, v = (apart(rng, 3, 2, 5, 6) for _ in range(3))

    def loss(function, x):
        return (function(x) ** 3).sum()

    def everything(x, u, v):
        slope = jax.grad(partial(loss, ours))
        gradient, bend = jax.jvp(slope, (x,), (v,))
        again = jax.grad(lambda x: (slope(x) * v).sum())(x)
        tangent = jax.jvp(ours, (x,), (v,))[1]
        return ours(x), tangent, *[(each * u).sum() for each in (slope(x), gradient, bend, again)]

    def difference(function, direction, step=1e-4):
        nudge = step * direction.astype(float)
        return lambda x: (function(x + nudge) - function(x - nudge)) / (2 * step)

    found = jax.jit(jax.vmap(everything))(x, u, v)
    assert {each.dtype.name for each in found} == {"float32"}
    for row, (cells, along, across) in enumerate(zip(x.astype(float), u, v, strict=True)):
        slope = difference(partial(loss, theirs), along)
        first, second = slope(cells), difference(slope, across)(cells)
        wanted = theirs(cells), difference(theirs, across)(cells), first, first, second, second
        for each, expected in zip(found, wanted, strict=True):
            assert_close(each[row], expected)


def largest(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def our_largest(x):
    return pw.max_pool(x, 3, stride=2, padding="same", layout="NHWC")


def test_loops_checkpoints_and_no_jit_agree_with_jax(platform, rng):
    x = apart(rng, 2, 2, 5, 6, 3)

    def loss(pool, x):
        def step(total, images):
            return total + jax.checkpoint(lambda x: jnp.sin(pool(x)))(images).sum(), None

        return lax.scan(step, 0.0, x)[0]

    assert_close(jax.grad(partial(loss, our_largest))(x), jax.grad(partial(loss, largest))(x))
    (y, back), (expected, expected_back) = (jax.vjp(f, x[0]) for f in (our_largest, largest))
    assert_same(np.asarray(y), np.asarray(expected))
    with jax.disable_jit():
        assert_close(back(y)[0], expected_back(y)[0])


def test_a_linear_function_can_be_transposed(platform, rng):
    x, columns = apart(rng, 4, 5), apart(rng, 12, 4)
    (image,) = jax.linear_transpose(lambda x: pw.im2col(x, 2), x)(columns)
    assert_close(image, reference.col2im(columns, x.shape, 2))


def test_a_variance_far_from_zero_has_its_gradient(platform):
    x = np.float32([1e6, 1e6 + 1, 1e6 + 5, 1e6 + 2])
    assert_close(jax.jit(jax.grad(lambda x: pw.var_pool(x, 4)[0]))(x), [-1, -0.5, 1.5, 0])


def test_a_gradient_has_the_type_of_its_input(platform):
    x = jnp.float16([1, 2, 3, 4])
    gradient = jax.jit(jax.grad(lambda x: pw.sum_pool(x, 3, stride=1).sum()))(x)
    assert (gradient.dtype, gradient.tolist()) == (x.dtype, [1, 2, 2, 1])


def test_calls_without_derivatives_are_compiled_and_batched_too(platform, rng):
    codes = rng.integers(0, 4, (3, 4, 6), "uint8")
    quant = {"quant": pw.Quant(0.5, 1), "out_quant": pw.Quant(0.25), "activation": "relu"}

    def everything(library, x):
        blended = library.col2im(x.T.astype("float32"), (3, 4), 2, weights=[[1, 2], [3, 4]])
        indexed = library.max_pool(x, 2, layout="NW", return_indices="tensor")
        others = library.mode_pool(x, 2), library.avg_pool(x, 2, **quant), library.sum_pool(x, 2)
        return blended, *indexed, *others, library.col2im(x.T, (3, 4), 2)

    found = jax.jit(jax.vmap(partial(everything, pw)))(codes)
    types = ["float32", "uint8", "int32", "uint8", "uint8", "uint32", "uint32"]
    assert [each.dtype.name for each in found] == types
    for row, x in enumerate(codes):
        for each, expected in zip(found, everything(reference, x), strict=True):
            assert each[row].tolist() == expected.tolist()


def test_only_the_weights_may_be_traced(platform):
    x = jnp.float32([1, 3])
    means = jax.vmap(lambda areas: pw.avg_pool(x, 2, cell_weights=areas))(jnp.eye(2))
    assert means.tolist() == [[1], [3]]


def test_shapes_and_types_are_known_without_running():
    x = jax.ShapeDtypeStruct((1 << 20, 100, 100, 64), jnp.bfloat16)
    pool = partial(pw.max_pool, kernel=3, layout="NHWC", return_indices=True)
    for wide, index in ((False, "int32"), (True, "int64")):
        with jax.enable_x64(wide):
            values, indices = jax.eval_shape(pool, x)
        assert values.shape == indices.shape == (1 << 20, 33, 33, 64)
        assert (values.dtype, indices.dtype) == (jnp.bfloat16, index)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: pw.max_pool(x, 0), "kernel=0"),
        (lambda x: pw.max_pool(x, 2, out=x[:2]), "written in place"),
        (lambda x: pw.max_pool(x, 2, device="opencl"), "places a traced call"),
        (lambda x: pw.max_pool(x.astype("complex64"), 2), "supported types"),
        (lambda x: pw.sum_pool(x.astype("int32"), 2), "jax_enable_x64"),
        (lambda x: pw.col2im(x.reshape(1, 2, 2), (2, 3), 2, layout="NW"), "cols.shape"),
        (lambda x: pw.Pool("max", 2).configure(pw.TensorSpec((4,), "float32")).run(x), "traced"),
        (lambda x: pw.mode_pool(x, 2), "no derivatives with mode_pool"),
        (lambda x: pw.max_pool(x, 2, activation="relu"), "no derivatives with activation="),
        (lambda x: pw.avg_pool(x, 2, cell_weights=x), "no derivatives with respect to weights"),
    ],
)
def test_what_cannot_be_done_is_refused_while_tracing(function, message):
    with pytest.raises(pw.ValidationError, match=message):
        jax.eval_shape(jax.grad(lambda x: function(x).sum()), np.ones(4, "float32"))
