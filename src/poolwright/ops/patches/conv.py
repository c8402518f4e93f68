"""The convolution operator."""

from typing import Any, Unpack

from poolwright.codegen.program import Program
from poolwright.core.arguments import refusal
from poolwright.core.dtypes import is_float, native
from poolwright.core.errors import ValidationError
from poolwright.core.keywords import Grouped, Placing, Stepping
from poolwright.core.layout import POOLED, pooled_axes
from poolwright.core.signatures import with_defaults
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.devices import Device, Executable
from poolwright.ops.constants import WithConstants
from poolwright.ops.operator import Job, KeywordOperator, Specs
from poolwright.ops.patches.constants import host_constant
from poolwright.ops.patches.geometry import Patches
from poolwright.ops.patches.products import TiledProducts
from poolwright.ops.patches.tiling import Convolution, Tiling
from poolwright.ops.plan import Plan


class ConvPlan(Plan):
    def select(self, device: Device) -> Program:
        if device.name != "cpu":
            rule = "conv uses NumPy's BLAS, on the CPU; elsewhere multiply by im2col's result"
            raise refusal("device", device.name, rule)
        return Tiling.of(self.task.problem).program(device.target)

    def load(self, device: Device) -> Executable:
        problem = self.task.problem
        products = TiledProducts(Tiling.of(problem), device)
        return WithConstants(products, problem.constants) if problem.constants else products


class ConvKeywords(Stepping, Placing, Grouped): ...


class Conv(KeywordOperator):
    """`conv` as an operator. The plan keeps a copy of the weights and the bias.

    >>> import numpy as np
    >>> op = Conv(np.ones((8, 3, 3, 3), "float32"), padding=1)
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
        arrays = [host_constant(name, a) for name, a in given.items() if a is not None]
        if (self.weights is None) != bool(more) or (more and arrays):
            raise ValidationError(
                "give the weights and any bias either to Conv, or as specs after that of x"
            )
        weights, *bias = [array.shape for array in arrays] or [other.shape for other in more]
        patches = self._checked_patches(spec, weights)
        if bias and bias[0] != weights[:1]:
            rule = f"it must be {weights[:1]}, one number for each output channel"
            raise refusal("bias.shape", bias[0], rule)
        shape = [window.count for window in patches.windows]
        shape[patches.channel[0]] = weights[0]
        result = dense_spec(tuple(shape), native(spec.dtype), spec.layout, None, spec.order)

        def problem(reads: Specs, writes: Specs) -> Convolution:
            bare = Convolution(patches, reads[0], writes[0])
            return bare._replace(constants=tuple(a.astype(bare.dtype, order="C") for a in arrays))

        return Job((spec, *more), (result,), problem)

    def _checked_patches(self, spec: TensorSpec, weights: tuple[int, ...]) -> Patches:
        layout = spec.layout
        if not is_float(spec.dtype):
            raise refusal("x.dtype", spec.dtype.name, "conv takes floats; convert x to float32")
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
