"""The `jax` suite: poolwright's functions against `lax.reduce_window`, both under `jit`.

A case's name starts with what is timed: forward, training (the result and the gradient), or model.
On both sides glibc keeps freed memory, so no page faults are timed.
"""

import os
from dataclasses import replace
from functools import partial

import numpy as np

import poolwright as pw
from benchmarks import networks
from benchmarks.pytorch import KEEP_MEMORY, Job
from poolwright.bench import layers
from poolwright.bench.cases import Case
from poolwright.bench.harness import OURS, Run, Suite
from poolwright.bench.ours import call_of

CONTENDERS = {OURS: f"{__name__}:ours", "jax": f"{__name__}:theirs"}


def reduce_window(case, x):
    """A maximum or a mean, as Flax writes them, but with sums in float32."""
    import jax

    windows = dict(zip(case.pooled_axes, case.windows, strict=True))
    each = [windows.get(axis) for axis in range(len(case.shape))]
    placing = {
        "window_dimensions": [w.kernel if w else 1 for w in each],
        "window_strides": [w.stride if w else 1 for w in each],
        "window_dilation": [w.dilation if w else 1 for w in each],
        "padding": [(w.before, max(0, w.overhang)) if w else (0, 0) for w in each],
    }
    if case.op == "max":
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, **placing)
    sums = jax.lax.reduce_window(x.astype("float32"), 0.0, jax.lax.add, **placing)
    if case.count_include_pad or not (case.padding or case.ceil_mode):
        return (sums / case.taps).astype(x.dtype)
    ones = jax.numpy.ones([w.size if w else 1 for w in each], "float32")
    return (sums / jax.lax.reduce_window(ones, 0.0, jax.lax.add, **placing)).astype(x.dtype)


def pooled(case, x):
    op, options = call_of(case)
    return getattr(pw, f"{op}_pool")(x, case.kernel, layout=case.layout, **options)


def network(pool, case):
    """A Flax network's loss and weights: ResNet's stem, and blocks as in Inception and DenseNet."""
    import jax
    from flax import linen as nn

    @nn.compact
    def forward(_, x):
        def after(x, op, *window, **more):
            return pool(Case("", op, x.shape, case.dtype, "NHWC", *window, **more), x)

        conv = partial(nn.Conv, dtype=case.dtype)
        x = after(nn.relu(conv(64, (7, 7), 2)(x)), "max", 3, 2, 1)
        for width, op in ((64, "max"), (128, "avg")):
            sides = conv(width, (3, 3))(x), conv(width, (1, 1))(after(x, op, 3, 1, 1))
            x = after(nn.relu(jax.numpy.concatenate(sides, -1)), "avg", 2)
        return nn.Dense(10)(x.mean((1, 2)))

    model = type("Network", (nn.Module,), {"__call__": forward})()
    forms = jax.eval_shape(model.init, jax.random.key(0), np.zeros(case.shape, "float32"))
    rng = np.random.default_rng(case.seed)
    weights = jax.tree.map(lambda form: np.float32(rng.normal(0, 0.03, form.shape)), forms)
    return lambda weights, x: (model.apply(weights, x) ** 2).mean(), weights


def runs(job, threads, pool):
    os.environ["NPROC"] = str(threads)  # XLA's threads
    import jax

    case, function = job.case, partial(pool, job.case)

    def with_gradient(x, incoming):
        y, back = jax.vjp(function, x)
        return y, back(incoming)[0]

    if job.device == "cpu":
        x = case.input()
    else:
        x = jax.random.uniform(jax.random.key(case.seed), case.shape, case.dtype)
    if case.op == "network":
        function, weights = network(pool, case)
        arrays, step = [weights, x], jax.value_and_grad(function)
    else:
        arrays, step = [x], with_gradient
        arrays += [jax.numpy.ones(case.pooled_shape, x.dtype)] * job.training
    arrays = jax.device_put(arrays, jax.devices(job.device)[0])
    call = partial(jax.jit(step if job.training else function), *arrays)

    def sample(results):
        return tuple(y[:1] if y.ndim else y for y in jax.tree.leaves(results))

    if job.device == "cpu":
        yield Run(lambda: jax.block_until_ready(call()), sample)
    else:
        yield Run(call, sample, wait=jax.block_until_ready)


ours, theirs = partial(runs, pool=pooled), partial(runs, pool=reduce_window)


def suite(options):
    device = getattr(options, "device", "cpu")
    cases = [
        replace(case, seed=options.seed)
        for case in (*layers.CASES, *networks.CASES)
        if case.op in ("max", "avg") and case.dtype == "float32" and "C" in case.layout
    ]
    models = [Case("batch-8", "network", (8, 128, 128, 3), "float32", "NHWC", 1)]
    if device != "cpu":
        models.append(Case("batch-128", "network", (128, 224, 224, 3), "bfloat16", "NHWC", 1))
    jobs = [
        Job(case, training, source, device)
        for source, listed in (("", cases), ("model-", models))
        for training in (False, True)
        for case in listed
    ]
    return Suite("jax", jobs, CONTENDERS, KEEP_MEMORY | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
