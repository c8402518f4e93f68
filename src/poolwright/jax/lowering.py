"""A step as a foreign call of XLA's, and what its handler is to run."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir

from poolwright.arrays import xla as targets
from poolwright.core.errors import DeviceError
from poolwright.core.spec import TensorSpec
from poolwright.devices import xla
from poolwright.jax.calls import specs_of
from poolwright.jax.requests import forms_of, step_of
from poolwright.ops.checked import Checked
from poolwright.ops.constants import WithConstants
from poolwright.ops.plan import Plan

_KIND = "step"


def register(primitive: Primitive) -> None:
    xla.LOADERS[_KIND] = _load
    targets.register()
    for platform in ("cpu", "cuda"):
        mlir.register_lowering(
            primitive, functools.partial(_lowered, primitive, platform), platform
        )


def _lowered(
    primitive: Primitive, platform: str, context: Any, *operands: Any, request: str
) -> Any:
    inputs, results = context.avals_in, context.avals_out
    text, target, attributes = xla.call_text(_KIND, request), targets.PLAIN, None
    if (most := _most_shards(context.module_context.axis_context)) > 1:
        step, count = step_of(request, forms_of(inputs)), inputs[0].shape[0]
        stacks = step.stacks
        if stacks and count % most:  # XLA may pad a shard, with cells that a kernel would refuse
            stacks = (
                not step.operator().describe(*specs_of(inputs, step.layout, step.quant)).refusals
            )
        if stacks and any(array.shape[0] != count for array in inputs):

            def alike(*arrays: Any) -> Any:
                stretched = [jax.numpy.broadcast_to(a, (count, *a.shape[1:])) for a in arrays]
                return primitive.bind(*stretched, request=request)

            return mlir.lower_fun(alike)(context, *operands)
        attributes = _sharding(inputs, results, int(stacks))
    elif not context.module_context.lowering_parameters.for_export:
        specs = specs_of(inputs, None, None), specs_of(results, None, None)
        if platform == "cpu":
            xla.bind_on_host(text, *specs)
        elif _only_launches(request, *specs):
            target = targets.IN_GRAPHS
    return jax.ffi.ffi_lowering(target, extra_attributes=attributes)(context, *operands, call=text)


def _most_shards(axes: Any) -> int:
    """Into how many XLA may yet cut the arrays. Then only the handler will know their shapes."""
    if isinstance(axes, mlir.SPMDAxisContext):
        sizes = axes.mesh.shape.items()
        return math.prod(size for name, size in sizes if name not in axes.manual_axes)
    return axes.num_devices if isinstance(axes, mlir.ShardingContext) else 1


def _sharding(inputs: Sequence[Any], results: Sequence[Any], shared: int) -> dict[str, Any]:
    """All arrays may be cut alike along the first `shared` axes, and along no other."""
    sizes, mappings = list(inputs[0].shape[:shared]), []
    for array in (*inputs, *results):
        factors = itertools.chain(
            range(shared), range(len(sizes), len(sizes) + array.ndim - shared)
        )
        axes = [sdy.DimMappingAttr.get(factor_indices=[factor]) for factor in factors]
        mappings.append(sdy.TensorMappingAttr.get(dim_mappings=axes))
        sizes += array.shape[shared:]
    attributes = {"mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(shared)})}
    if jax.config.jax_use_shardy_partitioner:  # type: ignore[attr-defined]
        attributes["sdy.sharding_rule"] = sdy.OpShardingRuleAttr.get(
            factor_sizes=sizes,
            operand_mappings=mappings[: len(inputs)],
            result_mappings=mappings[len(inputs) :],
            need_replication_factors=list(range(shared, len(sizes))),
            is_custom=True,
        )
    return attributes


def _only_launches(request: str, inputs: xla.Specs, results: xla.Specs) -> bool:
    try:
        gpu = jax.local_devices(backend="cuda")[0]
    except RuntimeError:  # the program is for another machine
        return False
    executable, constants, refusals = _load(request, inputs, results, targets.name_of(gpu))
    return not (constants or refusals or (executable and executable.workspace_bytes))


def _load(request: str, inputs: xla.Specs, results: xla.Specs, device: str) -> xla.Loaded:
    step = step_of(request, forms_of(inputs))
    specs: list[TensorSpec] = specs_of(inputs, step.layout, step.quant)
    plan: Plan = step.operator().configure(specs, results, device=device)
    if not plan.in_place:
        raise DeviceError(f"{plan!r} cannot use XLA's arrays in place; please report this")
    executable: Any = plan.executable
    constants = plan.constants(plan.processor) if executable else ()
    while isinstance(executable, WithConstants | Checked):
        executable = executable.executable
    return xla.Loaded(executable, constants, dict(plan.task.refusals))
