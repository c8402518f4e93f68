"""OpenCV: filters of stride 1, from which a pooling takes a slice, and area resizing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from poolwright.bench.cases import Case, aligned_empty
from poolwright.bench.measure import Run
from poolwright.bench.peers import transposing

_OPENCV_TYPES = ("bool", "uint8", "uint16", "int16", "float32", "float64")


@transposing
def runs(case: Case, threads: int) -> Iterator[Run]:
    import cv2

    shape = case.batched(case.shape)
    channels = shape[-1] if case.channels_last else shape[1]
    is_image = (
        len(case.windows) == 2 and shape[0] == 1 and channels <= (4 if case.channels_last else 1)
    )
    resizes = case.op == "avg" and case.is_blocks
    if not is_image or case.dtype not in _OPENCV_TYPES or not (resizes or is_filter(case)):
        return
    cv2.setNumThreads(threads)
    rows, columns = case.windows
    image = case.input().reshape(rows.size, columns.size, channels)
    image = image.view(np.uint8) if case.dtype == "bool" else image
    call: partial[Any]
    if resizes:
        out = aligned_empty((rows.count, columns.count, channels), image.dtype)
        blocks = image[: rows.count * rows.kernel, : columns.count * columns.kernel]
        call = partial(cv2.resize, blocks, out.shape[1::-1], out, interpolation=cv2.INTER_AREA)
        yield Run(call, lambda y: y.reshape(case.pooled_shape), "resize")
        return
    out, anchor = aligned_empty(image.shape, image.dtype), (case.padding, case.padding)
    if case.op == "avg":
        size = (columns.kernel, rows.kernel)
        call = partial(cv2.blur, image, size, out, anchor, cv2.BORDER_CONSTANT)
    else:
        footprint = np.ones((rows.kernel, columns.kernel), np.uint8)
        call = partial(cv2.dilate if case.op == "max" else cv2.erode, image, footprint, out, anchor)
    yield Run(call, lambda y: y.reshape(case.shape)[outputs(case)], call.func.__name__)


def is_filter(case: Case) -> bool:
    """Whether the case's results are among those of a filter that keeps the input's shape."""
    whole_divisor = case.count_include_pad or not case.padding
    return (
        (case.op in ("max", "min") or (case.op == "avg" and whole_divisor and not case.ceil_mode))
        and case.dilation == 1
        and not case.is_global
        and all((w.count - 1) * w.stride < w.size for w in case.windows)
    )


def outputs(case: Case) -> tuple[slice, ...]:
    index = [slice(None)] * len(case.shape)
    for axis, w in zip(case.pooled_axes, case.windows, strict=True):
        index[axis] = slice(0, w.count * w.stride, w.stride)
    return tuple(index)
