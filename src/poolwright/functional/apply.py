"""Running an operator on arrays: the specs come from the arrays, and the plan from a cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolwright.arrays import View, adapter_for
from poolwright.core.errors import ValidationError
from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import same_strides
from poolwright.devices import find_device
from poolwright.functional.hooks import TRACKERS
from poolwright.ops import binding
from poolwright.ops.operator import Operator
from poolwright.ops.plan import Plan
from poolwright.runtime.calls import calls


def apply(
    operator: Operator,
    *arrays: Any,
    layout: str | None = None,
    quant: Quant | None = None,
    out: Any = None,
    device: str | None = None,
    options: tuple[Any, ...] | None = None,
) -> Any:
    """The results of `operator` on `arrays`, as arrays of the first one's kind.

    `layout` and `quant` describe the first array. `options` are what the function passed to
    `calls.call` after `x` and `out`, if it did: the same call then never comes here again.
    """
    x = arrays[0]
    if adapter_for(x).tracks(x) and (tracker := TRACKERS.find(x)):
        result = tracker.apply(operator, arrays, layout, quant, out, device)
        if result is not NotImplemented:
            return result
    return apply_to_cells(operator, arrays, layout, quant, out, device, options)


def apply_to_cells(
    operator: Operator,
    arrays: Sequence[Any],
    layout: str | None = None,
    quant: Quant | None = None,
    out: Any = None,
    device: str | None = None,
    options: tuple[Any, ...] | None = None,
) -> Any:
    """`apply`, unseen by the arrays' framework. An adapter refuses where that would do harm."""
    names = operator.input_names
    views = [adapter_for(a).view(a, name) for a, name in zip(arrays, names, strict=False)]
    device = _device_for(views[0], device)
    if device != "cpu":
        views = [_compact(view) for view in views]
    outs = (out,) if not isinstance(out, tuple | list) else tuple(out)
    out_views = [] if out is None else [binding.out_view(array) for array in outs]

    forms = [(view.shape, view.strides, view.dtype) for view in views + out_views]
    signature = (device, out is None, len(views), *forms)
    call: tuple[Any, ...] = (signature, layout, quant, *operator.identity)
    if (known := calls.find(*call)) is None:
        specs = [_spec(names[0], views[0], layout, quant), *map(_spec, names[1:], views[1:])]
        out_specs = None if out is None else [_spec("out", view) for view in out_views]
        plan = operator.configure(specs, out_specs, device=device)
        as_inferred = out is None or _same_strides(operator.describe(*specs).outputs, out_views)
        calls.keep(known := (plan, as_inferred), *call)

    plan, as_inferred = known
    result = adapter_for(arrays[0]).labelled(operator, plan.execute)(views, arrays[0], out)
    # The strides of an unusual `out=` must not pass on to the results of calls without it.
    if options is not None and as_inferred:
        _keep_quick_way(operator, plan, arrays[0], out, options)
    return result


def _keep_quick_way(
    operator: Operator, plan: Plan, x: Any, out: Any, options: tuple[Any, ...]
) -> None:
    if type(x) is np.ndarray:
        if executable := plan.native_executable:
            calls.keep_launch(executable.described, x, *options)
    elif out is None and (signature := adapter_for(x).signature(x)) and (quick := plan.shortcut(x)):
        calls.keep(adapter_for(x).labelled(operator, quick), signature, *options)


def _spec(
    name: str, view: View, layout: str | None = None, quant: Quant | None = None
) -> TensorSpec:
    spec = TensorSpec(view.shape, view.dtype, layout, quant, view.strides)
    if spec.fault.startswith(("shape", "dtype", "strides")):
        raise ValidationError(f"{name}.{spec.fault}")
    return spec


def _same_strides(specs: Sequence[TensorSpec], views: Sequence[View]) -> bool:
    pairs = zip(specs, views, strict=True)
    return all(same_strides(spec.shape, spec.strides, view.strides) for spec, view in pairs)


def _device_for(view: View, device: str | None) -> str:
    if device is None or (isinstance(device, str) and device == view.device.partition(":")[0]):
        return view.device
    return find_device(device).name


def _compact(view: View) -> View:
    """A host array without the wide gaps that would be copied to a device along with it."""
    if isinstance(view, np.ndarray):
        low, high = np.lib.array_utils.byte_bounds(view)
        if high - low > 2 * view.nbytes:
            return view.copy(order="K")
    return view
