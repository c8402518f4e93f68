"""The convolution operator."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Unpack

import numpy as np

from poolwright.arrays import View
from poolwright.codegen.program import Program, Stage
from poolwright.core.activation import cell_limits, checked_limits
from poolwright.core.arguments import choice, refusal
from poolwright.core.dtypes import is_float, native
from poolwright.core.errors import ValidationError
from poolwright.core.keywords import Activated, Bordered, Grouped, Placing, Stepping
from poolwright.core.layout import POOLED, pooled_axes
from poolwright.core.quant import Quant
from poolwright.core.signatures import Default, with_defaults
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.core.window import AxisWindow
from poolwright.devices import Device
from poolwright.kernels.reduce.layer import Layer
from poolwright.kernels.statistics.epilogue import Epilogue, Numbers
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.operands import operands
from poolwright.ops.constants import host_constant
from poolwright.ops.operator import Job, KeywordOperator, Specs
from poolwright.ops.patches import quantised
from poolwright.ops.patches.geometry import Patches
from poolwright.ops.plan import Plan
from poolwright.ops.reduction import held_number


class ConvPlan(Plan):
    def select(self, device: Device) -> Program:
        from poolwright.kernels import registry

        layer, on_cpu = self.task.problem, device.name == "cpu"
        if layer.is_depthwise and (layer.filters.size == 1 or not on_cpu):
            return registry.select(layer.as_pooling(embedded=on_cpu), device.target)
        if not on_cpu:
            rule = "only a depthwise layer runs on a GPU; for others multiply by im2col's result"
            raise refusal("device", device.name, rule)
        return super().select(device)

    def constants(self, device: Device) -> Sequence[Any]:
        return () if device.name == "cpu" else list(self.task.problem.constants.values())

    def guard(self, flag: int) -> tuple[Stage, str] | None:
        from poolwright.kernels.reduce import sum_range

        layer, (_, *given) = self.task.problem, self.task.reads
        if not given or layer.numbers.zero_point is None:
            return None
        error = "some input would take a sum out of int32; use a smaller bias or smaller weights"
        return sum_range.check(layer, flag, self.processor.target, *given), error

    def execute(
        self,
        views: list[View],
        like: Any,
        out: Any = None,
        part: tuple[int, int] | None = None,
        workspace: Any = None,
    ) -> Any:
        layer = self.task.problem
        if len(views) > 1 and layer is not None and (zero := layer.numbers.zero_point) is not None:
            if elsewhere := [view.device for view in views[1:] if view.device != "cpu"]:
                rule = "its sums are checked on the host; give host arrays to poolwright.Conv"
                raise refusal("weights.device", elsewhere[0], f"with quant= {rule}")
            weights, *bias = map(np.asarray, views[1:])
            centres = layer.constants["factors"][-1]
            quantised.require_sums_fit(layer.numbers.source, zero, weights, centres, *bias)
        return super().execute(views, like, out, part, workspace)


class ConvKeywords(Stepping, Placing, Bordered, Grouped, Activated, total=False):
    weight_quant: Annotated[Quant | None, Default(None)]
    rounding: Annotated[Literal["litert", "xnnpack", "onnxruntime"], Default("litert")]


class Conv(KeywordOperator):
    """`conv` as an operator. The plan keeps its own packed copy of the weights and the bias.

    >>> import numpy as np
    >>> op = Conv(np.ones((8, 3, 3, 3), "float32"), padding=1, activation="relu")
    >>> op.configure(TensorSpec((1, 3, 32, 32), "float32", layout="NCHW")).output.shape
    (1, 8, 32, 32)

    Without `weights` they are inputs: `configure((x_spec, weights_spec))`, then
    `plan.run(x, weights)`, and likewise with a bias as the third.
    """

    input_names = ("x", "weights", "bias")
    plan_class = ConvPlan
    __eq__, __hash__ = object.__eq__, object.__hash__  # arrays have no one truth value

    @with_defaults
    def __init__(
        self, weights: Any = None, bias: Any = None, **keywords: Unpack[ConvKeywords]
    ) -> None:
        vars(self).update(weights=weights, bias=bias, **keywords)

    def describe(self, spec: TensorSpec, /, *more: TensorSpec) -> Job:
        given = {"weights": self.weights, "bias": self.bias}
        held = {name: host_constant(name, a) for name, a in given.items() if a is not None}
        if (self.weights is None) != bool(more) or (more and held):
            raise ValidationError(
                "give the weights and any bias either to Conv, or as specs after that of x"
            )
        weights, *bias = more or [TensorSpec(array.shape, array.dtype) for array in held.values()]
        patches = self._checked_patches(spec, weights.shape)
        if bias and bias[0].shape != weights.shape[:1]:
            rule = f"it must be {weights.shape[:1]}, one number for each output channel"
            raise refusal("bias.shape", bias[0].shape, rule)
        epilogue, factors, out_quant = self._checked_scaling(spec, weights, *bias)
        if held and spec.quant is not None:
            zero, arrays = spec.quant.zero_point, (held["weights"], factors[-1], held.get("bias"))
            quantised.require_sums_fit(spec.dtype, zero, *arrays)
        pad_value = held_number("pad_value", self.pad_value, spec.dtype)
        shape = [window.count for window in patches.windows]
        shape[patches.channel[0]] = weights.shape[0]
        result = dense_spec(tuple(shape), epilogue.result, spec.layout, out_quant, spec.order)

        def problem(reads: Specs, writes: Specs) -> Layer:
            constants, views = _kept(held, patches.channels_first)
            source, filters, *offsets = *reads, *views
            centres = set(factors[-1].tolist()) if len(factors) else {0}
            numbers = Numbers(
                source.dtype,
                filters.dtype,
                offsets[0].dtype if offsets else None,
                offsets[0].element_strides[0] if offsets else 0,
                weights.shape[0],
                epilogue,
                None if spec.quant is None else spec.quant.zero_point,
                centres.pop() if len(centres) == 1 else None,
                pad_value,
            )
            types = dict(zip(("cells", "weights", "bias"), (r.dtype for r in reads), strict=False))
            return Layer(
                **_axes(patches, source, filters, writes[0]),
                operands=operands(types, {"results": epilogue.result}),
                numbers=numbers,
                constants=constants | ({"factors": factors} if len(factors) else {}),
            )

        return Job((spec, *more), (result,), problem)

    def _checked_scaling(
        self, spec: TensorSpec, weights: TensorSpec, bias: TensorSpec | None = None
    ) -> quantised.Scaling:
        limits = checked_limits(self.activation)
        rounding = choice("rounding", self.rounding, quantised.ROUNDINGS)
        if is_float(spec.dtype):
            for name in ("weight_quant", "out_quant"):
                if (quant := getattr(self, name)) is not None:
                    raise refusal(name, quant, "it goes with int8 or uint8 input and quant=")
            none = np.empty((0, weights.shape[0]), np.int32)
            result = native(spec.dtype)
            epilogue = Epilogue(result, cell_limits(limits, result, None, rounding))
            return quantised.Scaling(epilogue, none, None)
        if spec.quant is None or spec.dtype not in quantised.CODES:
            rule = "conv takes floats, or int8 and uint8 with quant=; convert x to float32"
            raise refusal("x.dtype", spec.dtype.name, rule)
        if bias is not None and bias.dtype.kind not in "iu":
            rule = "with quant= it must be integers, at the product of the two scales"
            raise refusal("bias.dtype", bias.dtype.name, rule)
        quants = self.weight_quant, self.out_quant
        return quantised.checked_scaling(spec, weights, *quants, limits, rounding)

    def _checked_patches(self, spec: TensorSpec, weights: tuple[int, ...]) -> Patches:
        layout = spec.layout
        if layout is None or "C" not in layout or not (pooled := pooled_axes(layout, spec.ndim)):
            rule = f"conv needs a C and some of {POOLED}, as in 'NCHW' or 'NHWC'"
            raise refusal("layout", layout, rule)
        first = layout.index("C") < pooled[0]
        form = "(O, I/groups, *kernel)" if first else "(O, *kernel, I/groups)"
        if len(weights) != len(pooled) + 2 or 0 in weights[1:]:
            rule = f"for layout {layout!r} it must be {form}, with {len(pooled)} axes of kernel"
            raise refusal("weights.shape", weights, f"{rule}, and only O may be 0")
        kernel, channels = (weights[2:], weights[1]) if first else (weights[1:-1], weights[-1])
        patches = Patches.of(spec.shape, layout, kernel, self).grouped(self.groups)
        group = patches.windows[patches.channel[0]]
        if channels != group.kernel or weights[0] % group.count:
            rule = f"for layout {layout!r} it must be {form}, where I/groups is {group.kernel}"
            raise refusal("weights.shape", weights, f"{rule} and O a multiple of {group.count}")
        return patches


def _kept(held: dict[str, Any], channels_first: bool) -> tuple[dict[str, Any], list[TensorSpec]]:
    """Copies as a `Layer` has them, and the specs of those with their axes as they were given."""
    copies, specs = {}, []
    for name, array in held.items():
        order = [*range(1, array.ndim), 0]
        if channels_first and array.ndim > 1:
            order.insert(-1, order.pop(0))
        copies[name] = np.array(array.transpose(order), native(array.dtype), order="C")
        specs.append(dense_spec(array.shape, native(array.dtype), order=order))
    return copies, specs


def _axes(
    patches: Patches, source: TensorSpec, weights: TensorSpec, result: TensorSpec
) -> dict[str, Any]:
    """Those of a `Layer`."""
    filter_step, *tap_steps = weights.element_strides
    taps = dict(zip(patches.tap_axes, tap_steps, strict=True))
    axes = [
        Axis.of(window, source=cell, result=step, weight=taps.get(i, 0))
        for i, (window, cell, step) in enumerate(
            zip(patches.windows, source.element_strides, result.element_strides, strict=True)
        )
    ]
    channels = axes[patches.channel[0]]
    each = weights.shape[0] // channels.count
    return {
        "axes": tuple(axes[i] for i in patches.batch + patches.pooled),
        "channels": channels,
        "filters": Axis.of(AxisWindow(each, each), result=channels.result, weight=filter_step),
    }
