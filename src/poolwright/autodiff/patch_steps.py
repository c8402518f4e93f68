"""The steps of im2col and col2im. Each is the other's gradient."""

from collections.abc import Sequence
from typing import Any

from poolwright.autodiff.namespace import (
    Array,
    is_floating,
    is_quantised,
    namespace_of,
)
from poolwright.autodiff.step import Form, Linear, Options, Step
from poolwright.core.arguments import refusal
from poolwright.core.dtypes import DType, as_dtype
from poolwright.core.layout import CARRIED
from poolwright.ops.patches.col2im import Col2Im
from poolwright.ops.patches.geometry import Patches
from poolwright.ops.patches.im2col import Im2Col
from poolwright.ops.placing import layout_of


def im2col(x: Array, options: Options, layout: str | None, order: Sequence[int]) -> Step:
    """`order` is that of the image's gradient."""
    operator = Im2Col(**dict(options))
    shape = _matrix_shape(x.shape, layout, operator)
    itself = ("im2col", options, layout, order)
    derivatives = Linear(itself, ("col2im", options, layout, order, tuple(x.shape)))
    result = Form(shape, x.dtype, range(len(shape)))
    stacks = starts_with_batch(operator, layout, x.ndim)
    return Step(
        (result,), lambda: operator, layout, derivatives, needs_zero_point=True, stacks=stacks
    )


def col2im(
    columns: Array,
    options: Options,
    layout: str | None,
    order: Sequence[int],
    shape: Sequence[int],
) -> Step:
    """Floats keep their type, and integers add up in int64."""
    if is_quantised(columns.dtype):
        raise refusal("input.dtype", columns.dtype, "fold adds plain numbers; dequantise first")
    dtype = columns.dtype if is_floating(columns.dtype) else namespace_of(columns).dtype_of("int64")
    operator = Fold(dtype, shape, **dict(options), layout=layout)
    if stacks := starts_with_batch(operator, layout, len(shape)):
        shape = vars(operator)["shape"] = (columns.shape[0], *shape[1:])
    expected = _matrix_shape(shape, layout, operator)
    if tuple(columns.shape) != expected:
        rule = f"the patches of an image of shape {tuple(shape)} have shape {expected}"
        raise refusal("input.shape", tuple(columns.shape), rule)
    itself = ("col2im", options, layout, order, shape)
    derivatives = Linear(itself, ("im2col", options, layout, order))
    return Step(
        (Form(tuple(shape), dtype, order),), lambda: operator, None, derivatives, stacks=stacks
    )


def starts_with_batch(operator: Im2Col | Col2Im, layout: str | None, rank: int) -> bool:
    """Whether the first axis of the image is that of the matrices too."""
    named = layout_of(operator.axes, layout, rank)[0]
    return named is not None and named[0].upper() in CARRIED.replace("C", "")


class Fold(Col2Im):
    """With a result of the given type."""

    def __init__(self, dtype: Any, shape: Sequence[int], **arguments: Any) -> None:
        super().__init__(shape, **arguments)
        self.dtype = dtype

    def result_type(self, source: DType, is_mean: bool) -> DType:
        return as_dtype(self.dtype)


def _matrix_shape(
    shape: Sequence[int], layout: str | None, operator: Im2Col | Col2Im
) -> tuple[int, ...]:
    """That for one channel, scaled up: the number of channels may be a symbol."""
    image, channels = list(shape), 1
    if layout is not None and "C" in layout:
        channels, image[layout.index("C")] = image[layout.index("C")], 1
    patches = Patches.of(
        image, layout, operator.kernel, operator, operator.ceil_mode, operator.patches
    )
    matrix = list(patches.shape)
    matrix[-2 if patches.columns else -1] *= channels
    return tuple(matrix)
