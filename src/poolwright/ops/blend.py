"""The one step of blending tiles. It updates its results in place, and so is no `Operator`."""

import functools
from typing import Any, cast

from poolwright.arrays import adapter_for
from poolwright.codegen.dynamic import Dynamic
from poolwright.codegen.types import storage
from poolwright.core.dtypes import DType
from poolwright.core.spec import TensorSpec
from poolwright.devices import Executable, cpu, find_device
from poolwright.kernels import blend as kernel

Numbers = tuple[int, ...]


def blend(values: Any, weights: Any, means: Any, totals: Any, team: int = 0) -> None:
    """Takes weighted `values` into `means`, and adds their `weights` to `totals`.

    All are boxes of dense float32 or float64 arrays on one device. Their first axis is the
    channels, of which weights and totals have one. `team` is the `threads` of a CPU's launch.
    """
    views = [adapter_for(array).view(array, "tile") for array in (values, weights, means, totals)]
    first, strides = views[0], tuple([view.strides for view in views])
    executable = _executable(first.device, first.dtype, first.shape, strides)
    if isinstance(executable, cpu.Executable):
        executable.launch(*cast(Any, views), threads=team)
    else:
        executable.run(*views)


@functools.lru_cache(maxsize=256)
def _executable(place: str, dtype: DType, shape: Numbers, strides: Any) -> Executable:
    shapes = [shape, (1, *shape[1:])] * 2
    specs = [TensorSpec(s, dtype, strides=t) for s, t in zip(shapes, strides, strict=True)]
    counts, steps = list(shape), [list(spec.element_strides) for spec in specs]
    while counts[2:] and all(each[-2] == counts[-1] for each in steps):  # as for channels last
        counts[-2:] = [counts[-2] * counts[-1]]
        steps = [[*each[:-2], 1] for each in steps]
    if not counts[2:]:  # a single row
        counts, steps = [counts[0], 1, counts[1]], [[each[0], 0, 1] for each in steps]
    outer = tuple(tuple(map(Dynamic, each[:-1])) for each in steps)
    problem = kernel.Blending(storage(dtype), tuple(map(Dynamic, counts)), outer)
    device = find_device(place)
    return device.load(kernel.plan(problem, device.target), specs[:2], specs[2:])
