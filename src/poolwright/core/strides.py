"""Arithmetic on shapes and strides."""

from collections.abc import Iterable, Sequence


def dense_strides(
    shape: Sequence[int], itemsize: int = 1, order: Iterable[int] | None = None
) -> tuple[int, ...]:
    """The strides of a gapless array whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else tuple(order)):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes, outermost first. One whose stride says nothing keeps its place."""
    telling = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    order = list(range(len(shape)))
    ranked = sorted(telling, key=lambda axis: -abs(strides[axis]))
    for place, axis in zip(telling, ranked, strict=True):
        order[place] = axis
    return tuple(order)


def same_strides(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether both put every cell of `shape` at the same offset."""
    return (
        first == second
        or 0 in shape
        or all(size == 1 or a == b for size, a, b in zip(shape, first, second, strict=True))
    )


def byte_bounds(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """The offsets from cell (0, ..., 0) of an array's first byte, and of the byte past its last."""
    if 0 in shape:
        return 0, 0
    low, high = 0, itemsize
    for size, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high


def may_overlap_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """False if each axis steps over all the narrower ones, as in any slice of a dense array."""
    if 0 in shape:
        return False
    reach = itemsize
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += (size - 1) * stride
    return False
