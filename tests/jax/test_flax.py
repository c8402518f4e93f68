"""A small network trains as it does with Flax's own pooling."""

from functools import partial

import numpy as np
import pytest

import poolwright as pw

jax = pytest.importorskip("jax")
nn = pytest.importorskip("flax.linen")

pytestmark = pytest.mark.unemulated

OURS = (
    partial(pw.max_pool, kernel=3, stride=2, padding="same", layout="NHWC"),
    partial(pw.avg_pool, kernel=2, layout="NHWC"),
)
THEIRS = (
    partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2), padding="SAME"),
    partial(nn.avg_pool, window_shape=(2, 2), strides=(2, 2)),
)


class Network(nn.Module):
    pools: tuple

    @nn.compact
    def __call__(self, x):
        for pool in self.pools:
            x = pool(nn.relu(nn.Conv(4, (3, 3))(x)))
        return nn.Dense(3)(x.reshape(len(x), -1))


def losses(pools, weights, images, labels):
    def loss(weights):
        return -(nn.log_softmax(Network(pools).apply(weights, images)) * labels).sum(1).mean()

    def step(weights, _):
        value, slopes = jax.value_and_grad(loss)(weights)
        return jax.tree.map(lambda weight, slope: weight - 0.1 * slope, weights, slopes), value

    return jax.jit(lambda weights: jax.lax.scan(step, weights, length=30)[1])(weights)


def test_training_gives_the_same_losses(platform, rng):
    images = rng.standard_normal((6, 12, 12, 2)).astype("float32")
    labels = np.eye(3, dtype="float32")[np.arange(6) % 3]
    forms = jax.eval_shape(Network(OURS).init, jax.random.key(0), images)
    weights = jax.tree.map(lambda form: np.float32(rng.normal(0, 0.2, form.shape)), forms)
    with jax.default_matmul_precision("highest"):
        ours, theirs = (losses(pools, weights, images, labels) for pools in (OURS, THEIRS))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert ours[-1] < ours[0] / 2
