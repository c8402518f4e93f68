"""Large windows that overlap, an axis at a time: a result costs the sum of their sides."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from poolwright.codegen.target import Target
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels.access import array_bytes
from poolwright.kernels.axes import Arranged, Strided
from poolwright.kernels.dynamic import Dynamic
from poolwright.kernels.folds import chains_are_long
from poolwright.kernels.gpu import describe, direct, loops, tilings
from poolwright.kernels.gpu.relay import Relay
from poolwright.kernels.program import Program, Stage

# Below these, one kernel takes less time than it takes to write states and read them again.
_LEAST_OVERLAP = 6
_LEAST_WORK = 250


def misfit(problem: Arranged, target: Target) -> str | None:
    pooled = [axis for axis in problem.axes if not axis.carried]
    reducer = describe.sketch(problem, target)
    if len(pooled) < 2 or not reducer.separable or any(a.window.adaptive for a in pooled):
        return "the windows do not fall into several regular axes"
    work = problem.taps * max(1.5, tilings.effort(reducer))  # a narrow state is cheap to write too
    if problem.overlap < _LEAST_OVERLAP or work < _LEAST_WORK:
        return "the windows are small, or share few cells"
    return None


def plan(problem: Arranged, target: Target) -> Program:
    axes = describe.described(problem.axes)
    long_chains = chains_are_long((a.taps for a in problem.axes if not a.carried), more=24)
    whole = replace(problem, fixed_bounds=problem.bounds(axes, long_chains))
    types = [type for type, _ in describe.sketch(whole, target).identity]
    *early, last = _passes(whole)
    ends = list(
        itertools.accumulate(
            (int(array_bytes(type, each.outputs)) for each in early for type in types), initial=0
        )
    )
    starts = [tuple(map(Dynamic, ends[i * len(types) :][: len(types)])) for i in range(len(early))]
    relays = [*map(Relay, [(), *starts], starts), Relay(starts[-1], (), axes)]
    stages: list[Stage] = []
    for each, relay in zip([*early, last], relays, strict=True):
        schedule = loops if tilings.misfit(each, target) else direct
        stages += schedule.plan(each, target, relay).stages
    return Program(tuple(stages), shared_bytes=ends[-1], explanation=f"{len(stages)} passes")


def _passes(problem: Arranged) -> Iterator[Arranged]:
    """One for each pooled axis, from the innermost. States lie densely in between."""
    lengths = [axis.window.size for axis in problem.axes]
    sources: Sequence[int] = [axis.source for axis in problem.axes]
    pooled = [i for i, axis in enumerate(problem.axes) if not axis.carried]
    for number in reversed(pooled):
        windows = [AxisWindow(length, length) for length in lengths]
        windows[number] = problem.axes[number].window
        lengths[number] = windows[number].count
        results: Sequence[int] = dense_strides(lengths, 1)
        if number == pooled[0]:
            results = [axis.result for axis in problem.axes]
        weights = (axis.weight for axis in problem.axes)
        yield replace(problem, axes=tuple(map(Strided, windows, sources, results, weights)))
        sources = results
