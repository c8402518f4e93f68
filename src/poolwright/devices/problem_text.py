"""How the tuning file names a problem. Stored files depend on every character, so this text is
spelt out here, and does not follow the classes that it once showed."""

from poolwright.kernels.expand.problem import ExpandProblem
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.spread.problem import SpreadProblem
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.windows.axis import Axis

_WINDOW = ("size", "count", "kernel", "stride", "dilation", "before", "after", "adaptive")
_REDUCTION = (
    "count_include_pad",
    "divisor",
    "rounding",
    "nodata",
    "masked",
    "min_count",
    "empty",
    "quant",
    "out_quant",
)


class _Text(str):
    def __repr__(self) -> str:
        return self


def problem_text(problem: object) -> str:
    if isinstance(problem, ReduceProblem):
        indexed = problem.reduction.index is not None and not problem.position_unit
        return _call(
            "PoolProblem",
            windows=tuple(map(_window, problem.axes)),
            source_strides=tuple(axis.source for axis in problem.axes),
            result_strides=tuple(axis.result for axis in problem.axes),
            reduction=_reduction(problem.reduction),
            index_weights=tuple(axis.index for axis in problem.axes if indexed),
            window_indices=problem.position_unit > 0,
        )
    if isinstance(problem, ExpandProblem):
        more = {"itemsize": problem.itemsize, "fill": problem.outside.fill}
        more |= {name: getattr(problem, name) for name in ("bias", "bias_offset", "byte_swapped")}
        return _call("Im2ColProblem", axes=tuple(map(_patch_axis, problem.axes)), **more)
    if isinstance(problem, SpreadProblem) and problem.forward is None:
        axes, reduction = tuple(map(_patch_axis, problem.axes)), _reduction(problem.reduction)
        return _call("Col2ImProblem", axes=axes, reduction=reduction, weights=problem.weights)
    return repr(problem)


def _call(name: str, /, **fields: object) -> _Text:
    return _Text(f"{name}({', '.join(f'{key}={value!r}' for key, value in fields.items())})")


def _window(axis: Axis[int]) -> _Text:
    return _call("AxisWindow", **{name: getattr(axis.window, name) for name in _WINDOW})


def _patch_axis(axis: Axis[int]) -> _Text:
    steps = {"image": axis.source, "patch": axis.result, "tap": axis.tap, "weight": axis.weight}
    return _call("PatchAxis", window=_window(axis), **steps)


def _reduction(reduction: Reduction) -> _Text:
    types = {"source": reduction.source, "result": reduction.result, "index": reduction.index}
    own = {"p": 2.0, "mean": False} | reduction.own
    more = {name: getattr(reduction, name) for name in _REDUCTION}
    more |= {} if reduction.layer is None else {"layer": reduction.layer}
    return _call("Reduction", op=reduction.statistic.name, **types, **own, **more)
