"""Running an operator on arrays: the specs come from the arrays, and the plan from a cache."""

import importlib
import marshal
import pickle
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from poolwright.arrays import View, adapter_for
from poolwright.core.errors import ValidationError
from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import same_strides
from poolwright.devices import find_device
from poolwright.devices.cpu import CallCache
from poolwright.ops import binding
from poolwright.ops.operator import Operator
from poolwright.ops.plan import Plan

MOST_CACHED = 256

# Native code that takes a repeated call on a NumPy array straight to its kernel.
calls = CallCache()

_plans: dict[Hashable, tuple[Plan, bool]] = {}
_shortcuts: dict[Hashable, Callable[[Any], Any]] = {}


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
    if options is not None and (shortcut := shortcut_for(x, out, options)):
        return shortcut(x)
    if adapter_for(x).tracks(x):
        differentiable = importlib.import_module("poolwright.torch.operators")
        return differentiable.apply(operator, arrays, layout, quant, out, device)
    names = operator.input_names
    views = [adapter_for(a).view(a, name) for a, name in zip(arrays, names, strict=False)]
    device = _device_for(views[0], device)
    if device != "cpu":
        views = [_compact(view) for view in views]
    outs = (out,) if not isinstance(out, tuple | list) else tuple(out)
    out_views = [] if out is None else [binding.out_view(array) for array in outs]

    arguments = typed_key(type(operator).__qualname__, vars(operator), layout, quant)
    forms = [(view.shape, view.strides, view.dtype) for view in views + out_views]
    key = (arguments, device, out is None, len(views), *forms)
    plan, as_inferred = _plans.get(key, (None, False))
    if plan is None:
        specs = [_spec(names[0], views[0], layout, quant), *map(_spec, names[1:], views[1:])]
        out_specs = None if out is None else [_spec("out", view) for view in out_views]
        plan = operator.configure(specs, out_specs, device=device)
        as_inferred = out is None or _same_strides(operator.describe(*specs).outputs, out_views)
        if arguments is not None:
            remember(_plans, key, (plan, as_inferred))

    result = plan.execute(views, x, out)
    # The strides of an unusual `out=` must not pass on to the results of calls without it.
    if options is not None and as_inferred:
        _remember_call(plan, x, out, options)
    return result


def shortcut_for(x: Any, out: Any, options: tuple[Any, ...]) -> Callable[[Any], Any] | None:
    """What `calls` is to NumPy's arrays, for other kinds: the quick way to repeat a call."""
    if out is not None or (signature := adapter_for(x).signature(x)) is None:
        return None
    try:
        return _shortcuts[signature, marshal.dumps(options, 2)]
    except (KeyError, ValueError):
        return _shortcuts.get((signature, typed_key(options)))


def _remember_call(plan: Plan, x: Any, out: Any, options: tuple[Any, ...]) -> None:
    if type(x) is np.ndarray:
        if executable := plan.native_executable:
            calls.remember(executable, options)
    elif out is None and (signature := adapter_for(x).signature(x)) is not None:
        key = marshal.dumps(options, 2) if _is_plain(options) else typed_key(options)
        if key is not None and (shortcut := plan.shortcut(x)):
            remember(_shortcuts, (signature, key), shortcut)


def _is_plain(value: object) -> bool:
    """`marshal` is quicker than `pickle`, but spells a NumPy number without its type."""
    if type(value) is tuple or type(value) is list:
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def typed_key(*arguments: Any) -> bytes | None:
    """A key that, unlike a tuple, tells 3 from 3.0 and 1 from True, and holds lists and NaN."""
    try:
        return pickle.dumps(arguments)
    except Exception:  # no valid argument is like this; validation will say which it is
        return None


def remember(cache: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    """Stores a value, and drops the older half of a full cache."""
    if len(cache) >= MOST_CACHED:
        for old in list(cache)[: MOST_CACHED // 2]:
            cache.pop(old, None)
    cache[key] = value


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
