"""The unpooling operator, and the one that goes the other way for its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict, Unpack

from poolwright.core.arguments import choice, refusal
from poolwright.core.dtypes import native
from poolwright.core.errors import ValidationError
from poolwright.core.layout import mend, pooled_axes
from poolwright.core.signatures import Default, with_defaults
from poolwright.core.spec import TensorSpec, checked_shape, dense_spec
from poolwright.kernels.spread.problem import IndexedProblem
from poolwright.kernels.windows.axis import Axis
from poolwright.ops.indices import KINDS, index_weights
from poolwright.ops.operator import Job, KeywordOperator, Operator, Specs


class UnpoolKeywords(TypedDict, total=False):
    index_kind: Annotated[str, Default("spatial")]


class Unpool(KeywordOperator):
    """`max_unpool` as an operator. It takes the specs of the values and of the indices.

    >>> import numpy as np
    >>> specs = TensorSpec((2,), "float32"), TensorSpec((2,), "int64")
    >>> Unpool((4,)).configure(specs).run(np.float32([5, 7]), np.int64([1, 2]))
    array([0., 5., 7., 0.], dtype=float32)
    """

    input_names = ("values", "indices")

    @with_defaults
    def __init__(self, shape: Sequence[int], **keywords: Unpack[UnpoolKeywords]) -> None:
        vars(self).update(shape=shape, **keywords)

    def describe(self, spec: TensorSpec, /, *indices: TensorSpec) -> Job:
        if not indices:
            raise ValidationError("unpooling takes a pair of specs: the values and the indices")
        shape = checked_shape("shape", self.shape)
        kind = _checked_kind(self.index_kind, spec.layout, shape, spec.shape, indices[0])
        result = dense_spec(shape, native(spec.dtype), spec.layout, spec.quant, spec.order)

        def problem(reads: Specs, writes: Specs) -> IndexedProblem:
            return _problem("put", writes[0], reads[0], reads[1], kind)

        stray = (
            f"indices: each must be -1, or name a cell of its own plane in {shape}, "
            "and one does not; pass the shape, layout and index kind that pooling had"
        )
        return Job((spec, *indices), (result,), problem, refusals=((1, stray),))


@dataclass
class Take(Operator):
    """The cells of `x` that indices name, or 0 where they name none."""

    index_kind: str = "spatial"

    input_names = ("x", "indices")

    def describe(self, spec: TensorSpec, /, *indices: TensorSpec) -> Job:
        (listed,) = indices
        kind = _checked_kind(self.index_kind, spec.layout, spec.shape, listed.shape, listed)
        result = dense_spec(listed.shape, native(spec.dtype), spec.layout, None, listed.order)

        def problem(reads: Specs, writes: Specs) -> IndexedProblem:
            return _problem("take", reads[0], writes[0], reads[1], kind)

        return Job((spec, listed), (result,), problem)


def _checked_kind(
    index_kind: object,
    layout: str | None,
    shape: tuple[int, ...],
    values: tuple[int, ...],
    indices: TensorSpec,
) -> str:
    kind = choice("index_kind", index_kind, KINDS[:-1])
    if indices.dtype.kind not in "iu":
        raise refusal("indices.dtype", indices.dtype.name, "it must be an integer type")
    if indices.shape != values:
        raise refusal("indices.shape", indices.shape, f"it must be that of the values, {values}")
    if not values:
        raise refusal("values.shape", values, "a scalar has no axis to unpool; pass an array")
    if len(shape) != len(values):
        rule = f"it must be the whole shape of the result, with all {len(values)} axes"
        raise refusal("shape", shape, rule)
    if layout is None and len(shape) >= 3 and kind != "tensor":
        rule = f"without a layout it is unclear which of the {len(shape)} axes an index counts"
        raise refusal("index_kind", kind, f"{rule}; {mend(len(shape))}, or use 'tensor'")
    pooled = pooled_axes(layout, len(shape))
    for axis, (size, count) in enumerate(zip(shape, values, strict=True)):
        if axis in pooled and not size:
            raise refusal("shape", shape, f"pooled axis {axis} is empty; only carried ones may be")
        if axis not in pooled and size != count:
            raise refusal("shape", shape, f"carried axis {axis} must be as in the values, {count}")
    return kind


def _problem(
    op: Literal["put", "take"], full: TensorSpec, values: TensorSpec, indices: TensorSpec, kind: str
) -> IndexedProblem:
    source = values if op == "put" else full
    pooled = pooled_axes(source.layout, full.ndim)
    weights = index_weights(kind, full.shape, source.layout)
    steps = zip(
        full.element_strides, values.element_strides, weights, indices.element_strides, strict=True
    )
    axes = (
        Axis(
            full.shape[i],
            values.shape[i],
            1,
            cell,
            value,
            0,
            0,
            index,
            saved,
            0,
            adaptive=i in pooled,
        )
        for i, (cell, value, index, saved) in enumerate(steps)
    )
    return IndexedProblem.of(op, axes, source.dtype, indices.dtype)
