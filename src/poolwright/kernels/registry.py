"""The table of kernels for each sort of problem and device, and the program that one gives."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels import selector
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.selector import Kernel
from poolwright.kernels.windows.operands import FLAG
from poolwright.kernels.windows.problem import Problem


def select(problem: Problem, target: Target) -> Program:
    program = selector.choose(problem.arranged(target), table(problem, target), target)
    if (sequel := problem.sequel) is not None:
        stages = program.stages + select(sequel, target).stages
        program = replace(program, stages=stages, divided=None)
    checked = problem.operands[-1].name == FLAG
    if checked and target.is_gpu and not program.checked:
        from poolwright.codegen.groups import with_cleared_flag

        program = with_cleared_flag(program, problem.operands[-1].buffer, target)
    return replace(program, problem=problem, checked=checked)


def explanation(program: Program, problem: Problem, target: Target) -> str:
    return selector.explanation(program, problem.arranged(target), table(problem, target), target)


def listing(is_gpu: bool) -> dict[str, Sequence[Kernel]]:
    """Every kernel of every `table`, by what it is for."""
    from poolwright.kernels.reduce import taps_in_order
    from poolwright.kernels.reduce.cpu import channel_filters, kernels, register_products
    from poolwright.kernels.reduce.pyramid import carried_states, merged_tallies

    def family(name: str) -> ModuleType:
        return import_module(f"poolwright.kernels.{name}.{'gpu' if is_gpu else 'cpu'}")

    pooling = family("reduce").KERNELS if is_gpu else kernels(layer=False)
    filtering = [kernel for kernel in pooling if "filters" in getattr(kernel, "HANDLES", ())]
    return {
        "pool": [*pooling, taps_in_order],
        "conv": filtering + [channel_filters, register_products] * (not is_gpu),
        "pyramid": [carried_states, merged_tallies] * (not is_gpu),
        "im2col": family("expand").KERNELS,
        "col2im": family("spread").KERNELS,
        "unpool": family("spread").INDEXED,
    }


def table(problem: Problem, target: Target) -> Sequence[Kernel]:
    """Kernels are imported only for a problem of their sort, so that a first call is sooner."""
    match problem, target.is_gpu:
        case ReduceProblem(reduction=reduction), _ if reduction.in_order:
            from poolwright.kernels.reduce import taps_in_order

            return [taps_in_order]
        case ReduceProblem() as pooling, False:
            from poolwright.kernels.reduce.cpu import kernels_for

            return kernels_for(pooling)
        case ReduceProblem(), True:
            from poolwright.kernels.reduce.gpu import KERNELS

            return KERNELS
    return _other_table(problem, target)


def _other_table(problem: Problem, target: Target) -> Sequence[Kernel]:
    from poolwright.kernels.expand.problem import ExpandProblem
    from poolwright.kernels.reduce.layer import Layer
    from poolwright.kernels.reduce.pyramid.problem import PyramidProblem, kernel_for
    from poolwright.kernels.spread.problem import IndexedProblem, SpreadProblem

    match problem, target.is_gpu:
        case Layer(), _:
            from poolwright.kernels.reduce.cpu import register_products

            return [register_products]
        case PyramidProblem(reduction=reduction), _:
            return [kernel_for(reduction)]
        case ExpandProblem(), False:
            from poolwright.kernels.expand.cpu import KERNELS
        case ExpandProblem(), True:
            from poolwright.kernels.expand.gpu import KERNELS
        case SpreadProblem(), False:
            from poolwright.kernels.spread.cpu import KERNELS
        case SpreadProblem(), True:
            from poolwright.kernels.spread.gpu import KERNELS
        case IndexedProblem(), False:
            from poolwright.kernels.spread.cpu import INDEXED as KERNELS
        case IndexedProblem(), True:
            from poolwright.kernels.spread.gpu import INDEXED as KERNELS
    return KERNELS
