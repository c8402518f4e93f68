"""The im2col operator, and its plan, which can write any part of the matrix alone."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Unpack

import numpy as np

from poolwright.arrays import View, adapter_for
from poolwright.codegen.program import Program
from poolwright.core.arguments import flag, refusal
from poolwright.core.dtypes import native
from poolwright.core.errors import ValidationError
from poolwright.core.keywords import Grouped, Kernel, Patched, Shaped
from poolwright.core.limits import MAX_BYTE_OFFSET
from poolwright.core.signatures import Default, with_defaults
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.devices import Device, cpu
from poolwright.kernels.expand.borders import Outside
from poolwright.kernels.expand.problem import ExpandProblem
from poolwright.ops import binding
from poolwright.ops.operator import Job, KeywordOperator, Operator, Specs
from poolwright.ops.patches.geometry import Patches
from poolwright.ops.patches.parts import PatchWindow
from poolwright.ops.plan import Plan
from poolwright.ops.reduction import held_number
from poolwright.ops.work import Window
from poolwright.runtime.capacity import memory_capacity
from poolwright.runtime.threads import thread_limit


class Extraction(NamedTuple):
    """The problem of a whole matrix, and the geometry from which those of its parts follow."""

    patches: Patches
    whole: ExpandProblem


class Im2ColPlan(Plan):
    """Given a part of `window` and no `out`, `run` returns just that part of the matrix."""

    def select(self, device: Device) -> Program:
        from poolwright.kernels import registry

        return registry.select(self.task.problem.whole, device.target)

    @property
    def window(self) -> Window:
        problem = self.task.problem
        return super().window if problem is None else PatchWindow.whole(problem.patches)

    @property
    def native_executable(self) -> cpu.Executable | None:
        return super().native_executable if self._fits() else None

    def execute(
        self,
        views: list[View],
        like: Any,
        out: Any = None,
        part: tuple[int, int] | None = None,
        workspace: Any = None,
    ) -> Any:
        if part is not None and self.task.problem is not None:
            return self._execute_part(views[0], like, out, part, workspace)
        if out is None and views[0].device == "cpu" and not self._fits():
            spec = self.output
            raise ValidationError(
                f"the patch matrix of shape {spec.shape} needs {spec.nbytes} bytes "
                f"({spec.nbytes / 1e9:,.1f} GB), and this machine has "
                f"{memory_capacity() / 1e9:,.1f} GB; "
                "stream it: with plan = poolwright.Im2Col(...).configure(spec), call "
                "plan.run(x, window=part) for each part in plan.window.split(n)"
            )
        return super().execute(views, like, out, part, workspace)

    def _fits(self) -> bool:
        return self.task.outputs[0].nbytes <= memory_capacity()

    def _part(self, window: Window | None, out: Any) -> tuple[int, int] | None:
        if window is None:
            return None
        whole = self.window
        if not isinstance(window, Window) or {type(window.start), type(window.stop)} != {int}:
            raise refusal("window", window, f"it must be a part of {whole}; use plan.window.split")
        return window.start, window.stop

    def _execute_part(
        self, image: View, like: Any, out: Any, part: tuple[int, int], workspace: Any
    ) -> Any:
        window = PatchWindow(*part, self.task.problem.patches)
        patches, cells = window.patches.cropped(window.box, {})
        image, constant = _sliced(image, cells), self.task.problem.whole.outside.constant
        spec = self.task.inputs[0]
        spec = TensorSpec(image.shape, spec.dtype, spec.layout, spec.quant, spec.strides)
        if out is None:
            plan = _part_plan(patches, constant, spec, None, self.device)
            return plan.execute([image], like, workspace=workspace)
        (out,) = binding.out_arrays(out, 1)
        matrix = binding.out_view(out)
        binding.require_match("out", matrix, self.output)
        matrix = _sliced(matrix, window.index)
        binding.require_one_device([image, matrix], self.device)
        binding.require_apart([image], [matrix])
        out_spec = TensorSpec(matrix.shape, matrix.dtype, strides=matrix.strides)
        with thread_limit(1):
            _part_plan(patches, constant, spec, out_spec, self.device)._launch(
                [image], [matrix], None, workspace
            )
        adapter_for(out).wrote(out)
        return out


@dataclass
class _Extract(Operator):
    """im2col for a geometry that is checked already."""

    patches: Patches
    constant: int  # the bits of `pad_value`

    plan_class = Im2ColPlan
    most_result_bytes = MAX_BYTE_OFFSET  # a matrix that is streamed need not fit anywhere

    def describe(self, spec: TensorSpec, /, *more: TensorSpec) -> Job:
        patches, dtype = self.patches, native(spec.dtype)

        def problem(reads: Specs, writes: Specs) -> Extraction:
            between, within = patches.steps(writes[0].element_strides)
            fill = _bits(spec.quant.zero_point if spec.quant else 0, dtype)
            plain, fill = _without_constants(patches, self.constant, fill)
            whole = ExpandProblem.of(
                plain.axes(reads[0].element_strides, between, within),
                reads[0].dtype,
                outside=Outside(fill, self.constant),
                footprint=np.frombuffer(patches.footprint, bool) if patches.footprint else None,
                entry_step=patches.entry_step(within),
                bias=_bits(1, dtype) if patches.bias else None,
                bias_offset=patches.patch_length * within,
            )
            return Extraction(patches, whole)

        return Job((spec,), (dense_spec(patches.shape, dtype, None, spec.quant),), problem)


class Im2ColKeywords(Patched, Shaped, Grouped, total=False):
    bias: Annotated[bool, Default(False)]
    channel_pad: Annotated[int, Default(0)]


class Im2Col(KeywordOperator):
    """`im2col` as an operator. Its plan can give the patch matrix a part at a time.

    >>> import numpy as np
    >>> plan = Im2Col(2).configure(TensorSpec((5,), "int8"))
    >>> for part in plan.window.split(2):
    ...     print(part.index[0], plan.run(np.int8([1, 2, 3, 4, 5]), window=part).tolist())
    slice(0, 2, None) [[1, 2], [2, 3]]
    slice(2, 4, None) [[3, 4], [4, 5]]

    With `out=`, which is the whole matrix, a part is written to `out[part.index]`.
    """

    plan_class = _Extract.plan_class
    most_result_bytes = _Extract.most_result_bytes

    @with_defaults
    def __init__(self, kernel: Kernel | None = None, **keywords: Unpack[Im2ColKeywords]) -> None:
        vars(self).update(kernel=kernel, **keywords)

    def describe(self, spec: TensorSpec, /, *more: TensorSpec) -> Job:
        plain = Patches.of(spec.shape, spec.layout, self.kernel, self, self.ceil_mode, self.patches)
        patches = replace(
            plain.grouped(self.groups, self.channel_pad), bias=flag("bias", self.bias)
        )
        if patches.bias and spec.quant is not None:
            rule = "a quantised matrix has no code for the 1; add the bias after the product"
            raise refusal("bias", self.bias, rule)
        if not plain.patch_length and (patches.bias or patches.patch_length):
            rule = "bias= and channel_pad= need at least one channel"
            raise refusal("x.shape", spec.shape, rule)
        constant = _bits(held_number("pad_value", self.pad_value, spec.dtype), native(spec.dtype))
        return _Extract(patches, constant).describe(spec)


@functools.lru_cache(64)
def _part_plan(
    patches: Patches, constant: int, spec: TensorSpec, out: TensorSpec | None, device: str
) -> Plan:
    return _Extract(patches, constant).configure(spec, out, device=device)


def _without_constants(patches: Patches, constant: int, fill: int) -> tuple[Patches, int]:
    """Constant borders as plain padding, and its fill, unless other padding needs another."""
    is_padded = (w.padded.before or w.padded.overhang > 0 for w in patches.windows)
    if constant != fill and any(is_padded):
        return patches, fill
    plain = (
        replace(w, mode=None) if w.mode == "constant" and w.before >= 0 else w
        for w in patches.windows
    )
    return replace(patches, windows=tuple(plain)), constant


def _bits(number: float, dtype: np.dtype[Any]) -> int:
    return int(np.array(number, dtype).view(f"u{dtype.itemsize}"))


def _sliced(view: View, index: Sequence[slice]) -> View:
    if isinstance(view, np.ndarray):
        return view[tuple(index)]
    kept = [range(size)[part] for size, part in zip(view.shape, index, strict=True)]
    offset = sum(cells.start * stride for cells, stride in zip(kept, view.strides, strict=True))
    return view._replace(shape=tuple(map(len, kept)), address=view.address + offset)
