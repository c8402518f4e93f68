"""Each thread pools a tile of windows straight from global memory."""

import math

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import flat_stage, item
from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.gpu import tilings
from poolwright.kernels.reduce.gpu.tile import Tile, Tiling
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.windows.gpu import extent
from poolwright.kernels.windows.operands import inputs, opened, outputs
from poolwright.kernels.windows.problem import once

misfit = tilings.misfit


@once
def _best(problem: ReduceProblem, target: Target) -> tuple[Tiling, tilings.Work]:
    return tilings.best(problem, target, staged=False)


def cost(problem: ReduceProblem, target: Target) -> float:
    (tiling, (instructions, loads, stores)), reduction = _best(problem, target), problem.reduction
    pairs, widest = (
        list(zip(problem.axes, tiling.reaches, strict=True)),
        (reduction.index or reduction.result).itemsize,
    )
    reading = costs.spread(
        (r.tiles, r.step * a.source * reduction.source.itemsize) for a, r in pairs
    )
    writing = costs.spread(
        ((r.tiles, r.windows * a.result * widest) for a, r in pairs), tuning.SECTOR
    )
    tiles = math.prod(int(reach.tiles) for reach in tiling.reaches)
    return costs.launch(
        tiles, instructions + 7 * loads + 4 * stores, loads * reading, stores * writing
    )


HANDLES = {"borders", "cell_weights"}


def plan(problem: ReduceProblem, target: Target) -> Program:
    tiling, _ = _best(problem, target)
    tiles = math.prod(int(reach.tiles) for reach in tiling.reaches)
    stage = flat_stage(emit, tiling, target, tiles, extent(problem))
    return Program((stage,), explanation=explanation(tiling))


def explanation(tiling: Tiling) -> str:
    shape = " x ".join(str(reach.windows) for reach in tiling.reaches)
    return (
        f"{shape} results to a thread; loads of {tiling.source_run}, stores of {tiling.result_run}"
    )


def emit(k: GpuKernel, tiling: Tiling) -> None:
    k.greedy = True
    with item(k, [reach.tiles for reach in tiling.reaches]) as coordinates:
        reads, writes = (opened(k, side(tiling.pooling.operands)) for side in (inputs, outputs))
        Tile(k, tiling, coordinates, reads, writes).pool()
