"""A step as a foreign call of XLA's, and what its handler is to run."""

import functools
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from poolwright.arrays import xla as targets
from poolwright.core.errors import DeviceError
from poolwright.core.spec import TensorSpec
from poolwright.devices import xla
from poolwright.jax import sharding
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
        mlir.register_lowering(primitive, functools.partial(_lowered, platform), platform)


def _lowered(platform: str, context: Any, *operands: Any, request: str) -> Any:
    inputs, results = context.avals_in, context.avals_out
    text, target, attributes = xla.call_text(_KIND, request), targets.PLAIN, None
    if sharding.is_possible(context.module_context.axis_context):
        step = step_of(request, forms_of(inputs))
        if is_cut := sharding.is_cut(step, inputs):
            prepare = functools.partial(sharding.cuttable, step)
            inputs = jax.make_jaxpr(prepare)(*inputs).out_avals
            operands = mlir.lower_fun(prepare)(context.replace(avals_out=inputs), *operands)
            context = context.replace(avals_in=inputs)
        attributes = sharding.attributes(inputs, results, int(is_cut))
    elif not context.module_context.lowering_parameters.for_export:
        specs = specs_of(inputs, None, None), specs_of(results, None, None)
        if platform == "cpu":
            xla.bind_on_host(text, *specs)
        elif _only_launches(request, *specs):
            target = targets.IN_GRAPHS
    return jax.ffi.ffi_lowering(target, extra_attributes=attributes)(context, *operands, call=text)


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
