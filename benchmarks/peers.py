"""Peers for arrays, beside those of layers: SciPy's filters, and libraries that reduce blocks."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

from poolwright.bench.cases import Array, Case, aligned_empty
from poolwright.bench.measure import Run
from poolwright.bench.peers import transposing
from poolwright.bench.peers.opencv import is_filter, outputs

_REDUCTIONS = {"max": "max", "min": "min", "avg": "mean", "sum": "sum", "nanmean": "nanmean"}


def named(*peers):
    return {name: f"{__name__}:{name}" for name in peers}


@transposing
def scipy(case: Case, threads: int) -> Iterator[Run]:
    from scipy import ndimage

    # Filtering every cell to keep a few is no contest, and integer means are rounded per axis.
    inexact = case.op == "avg" and case.is_integer
    if not is_filter(case) or case.stride != 1 or inexact or "float16" in case.dtype:
        return
    x = case.input()
    names = {"max": "maximum_filter", "min": "minimum_filter", "avg": "uniform_filter"}
    call = partial(
        getattr(ndimage, names[case.op]),
        x,
        size=[w.kernel for w in case.windows],
        output=aligned_empty(x.shape, x.dtype),
        mode="constant" if case.op == "avg" else "nearest",
        origin=[w.before - w.kernel // 2 for w in case.windows],
        axes=case.pooled_axes,
    )
    yield Run(call, lambda y: y[outputs(case)])


def skimage(case: Case, threads: int) -> Iterator[Run]:
    from skimage.measure import block_reduce

    if case.is_blocks and case.op in _REDUCTIONS and "float16" not in case.dtype:
        reduction = getattr(np, _REDUCTIONS[case.op])
        with warnings.catch_warnings(action="ignore"):  # of blocks that hold only NaN
            yield Run(partial(block_reduce, _whole_blocks(case), _factors(case), reduction))


def xarray(case: Case, threads: int) -> Iterator[Run]:
    import xarray

    if case.is_blocks and case.op == "nanmean":
        array = xarray.DataArray(_whole_blocks(case), dims=list(case.layout))
        factors = {case.layout[axis]: _factors(case)[axis] for axis in case.pooled_axes}
        yield Run(lambda: array.coarsen(factors).mean())


@transposing
def tinybrain(case: Case, threads: int) -> Iterator[Run]:
    import tinybrain

    # Its compiled code halves Fortran arrays; any other job goes through NumPy, or is inexact.
    factors = _factors(case)
    halves = case.is_blocks and factors in ((2, 2), (1, 2, 2), (2, 2, 2))
    if not halves or case.op not in ("avg", "mode") or "float16" in case.dtype:
        return
    is_mode = case.op == "mode"
    halve = tinybrain.downsample_segmentation if is_mode else tinybrain.downsample_with_averaging
    call = partial(halve, _whole_blocks(case).T, factors[::-1])
    yield Run(call, lambda levels: levels[0].T.reshape(case.pooled_shape))


def _factors(case: Case) -> tuple[int, ...]:
    kernels = {axis: w.kernel for axis, w in zip(case.pooled_axes, case.windows, strict=True)}
    return tuple(kernels.get(axis, 1) for axis in range(len(case.shape)))


def _whole_blocks(case: Case) -> Array:
    ends = np.multiply(case.pooled_shape, _factors(case))
    return case.input()[tuple(map(slice, ends))]
