"""Each thread pools a tile of windows straight from global memory."""

import math
from dataclasses import replace

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.target import Target
from poolwright.kernels.axes import Arranged
from poolwright.kernels.gpu import describe, tilings
from poolwright.kernels.gpu.frame import flat_stage, item
from poolwright.kernels.gpu.relay import ALONE, Relay
from poolwright.kernels.gpu.tile import Tile, Tiling
from poolwright.kernels.program import Program


def plan(problem: Arranged, target: Target, relay: Relay = ALONE) -> Program:
    tiling = replace(tilings.best(problem, target, staged=False), relay=relay)
    tiles = math.prod(int(footprint.tiles) for footprint in tiling.footprints)
    stage = flat_stage(emit, tiling, target, tiles, describe.reach(problem))
    return Program((stage,), explanation=explanation(tiling))


def explanation(tiling: Tiling) -> str:
    shape = " x ".join(str(footprint.windows) for footprint in tiling.footprints)
    return (
        f"{shape} results to a thread; loads of {tiling.source_run}, stores of {tiling.result_run}"
    )


def emit(k: GpuKernel, tiling: Tiling) -> None:
    k.greedy = True
    with item(k, [footprint.tiles for footprint in tiling.footprints]) as coordinates:
        Tile(k, tiling, coordinates, k.source, k.buffer).pool()
