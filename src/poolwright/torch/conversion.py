"""Giving a model's pooling to our kernels, and taking it back."""

import logging
import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import nn

from poolwright.arrays.torch_internals import (
    MODULE_CALL,
    MODULE_REPLICA,
    frame_compiler,
    has_hooks,
    hide_from_dynamo,
    is_jit_tracing,
    may_have_modes,
)
from poolwright.core.arguments import refusal
from poolwright.torch import modules, scope
from poolwright.torch.choice import is_too_small
from poolwright.torch.mentions import calls_pooling
from poolwright.torch.substitutes import NO_WAY, Call, Way, attempt, find_way, modes_for

Model = TypeVar("Model", bound=nn.Module)

_log = logging.getLogger("poolwright.torch")
_is_compiling = torch.compiler.is_dynamo_compiling
_is_overridden = torch.overrides.has_torch_function
_THEIRS = {
    layer: getattr(nn, name)
    for name, layer in vars(modules).items()
    if isinstance(layer, type) and hasattr(nn, name)
}


def convert(model: Model) -> Model:
    """Makes the model's pooling, unpooling, unfold and fold ours, in place, and returns it.

    >>> convert(nn.AvgPool1d(2))
    AvgPool1d(kernel_size=(2,), stride=(2,), padding=(0,), kernels=poolwright)

    That holds for its layers, and for the functions that its `forward` methods call. Classes, hooks
    and the state dict stay as they are, and whatever traces or compiles the model sees PyTorch's
    operators. Each module that it takes is logged to "poolwright.torch" at level INFO.
    """
    for name, module in _modules(model):
        is_foreign = isinstance(module, (torch.jit.ScriptModule, *_THEIRS))
        if not is_foreign and not _is_converted(module) and calls_pooling(module):
            _adopt(module)
            _log.info("%s: %s now runs on poolwright", name or "model", type(module).__name__)
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`, in place, and returns the model. Our own layers become PyTorch's too.

    >>> revert(convert(nn.AvgPool1d(2)))
    AvgPool1d(kernel_size=(2,), stride=(2,), padding=(0,))
    """
    for name, layer in _modules(model):
        if isinstance(layer, modules.Dilated) and layer.dilation != 1:
            rule = f"PyTorch has no dilated average for layer {name!r}; replace that layer first"
            raise refusal("dilation", layer.dilation, rule)
    for name, module in _modules(model):
        if type(module) in _THEIRS or _is_converted(module):
            module.__class__ = _THEIRS.get(type(module), type(module))
            _release(module)
            _log.info("%s: %s now runs on PyTorch", name or "model", type(module).__name__)
    return model


def _modules(model: nn.Module) -> list[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise refusal("model", model, "it must be a torch.nn.Module")
    return list(model.named_modules())


def _adopt(module: Model) -> Model:
    converted = _Converted(module)
    vars(module).update({name: getattr(converted, ours) for name, ours in _METHODS.items()})
    return module


def _release(module: Model) -> Model:
    if _is_converted(module):
        for name in _METHODS:
            vars(module).pop(name, None)
    return module


def _is_converted(module: nn.Module) -> bool:
    return isinstance(getattr(vars(module).get(MODULE_CALL), "__self__", None), _Converted)


def _is_constant(call: Call) -> bool:
    try:
        hash(call)
    except TypeError:  # it has a list, which may change
        return False
    return True


def _remade(make: Callable[..., nn.Module], arguments: tuple[Any, ...]) -> nn.Module:
    """Saved models name this function."""
    return _adopt(make(*arguments))


_METHODS = {
    MODULE_CALL: "call",
    MODULE_REPLICA: "replica",
    "__reduce_ex__": "reduction",
    "extra_repr": "description",
}


class _Converted:
    """The `_METHODS` that one module has in place of its class's.

    Its class and `forward` stay PyTorch's, since those are what tracers and quantisers look at.
    The reference is weak so that dropping a model frees its weights at once.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module: Callable[[], Any] = weakref.ref(module)
        # A plain layer's latest way, and the call and modes that it was for. Amid a model each
        # question to PyTorch takes microseconds, and the way's test answers most of them at once.
        self._latest: tuple[Way, Any] = NO_WAY, None

    def __reduce__(self) -> Any:
        """For a class whose `__deepcopy__` copies the attributes by itself."""
        return type(self), (self._module(),)

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        kind, theirs = type(module), getattr(type(module), MODULE_CALL)
        if _is_compiling() or frame_compiler() is not None:
            return theirs(module, *args, **kwargs)
        x: Any = args[0] if args else None
        call: Any = kind in _LAYERS and _LAYERS[kind](module)
        (matches, launch), latest = self._latest
        is_known = matches(x) and latest == (call, modes_for(x))
        if (
            (is_known and launch is None)
            or (not is_known and (is_jit_tracing() or may_have_modes()))
            or (kind not in _LAYERS and is_too_small(x))
        ):
            return theirs(module, *args, **kwargs)
        is_plain = call and len(args) == 1 and not kwargs and "forward" not in module.__dict__
        if not is_plain or has_hooks(module) or _is_overridden(args):
            return scope.inside(theirs, module, *args, **kwargs)
        # A plain layer needs neither the scope nor PyTorch's Python, which pays for our own.
        if not is_known:
            _, launch = way = find_way(call, x)
            if way is not NO_WAY and _is_constant(call):
                self._latest = way, (call, modes_for(x))
        result = attempt(launch, x)
        return scope.outside(module.forward, x) if result is None else result

    def replica(self) -> nn.Module:
        module = self._module()
        replica: nn.Module = getattr(type(module), MODULE_REPLICA)(module)
        return _adopt(replica)

    def reduction(self, protocol: int) -> Any:
        """For `copy` and `pickle`: that of a plain twin, and a step that converts the copy."""
        module = self._module()
        twin = object.__new__(type(module))
        vars(twin).update(vars(module))
        make, arguments, *rest = _release(twin).__reduce_ex__(protocol)
        return _remade, (make, arguments), *rest

    def description(self) -> str:
        module = self._module()
        return ", ".join(filter(None, [type(module).extra_repr(module), "kernels=poolwright"]))


hide_from_dynamo(_Converted.call.__code__, with_callees=False)


def _layer_calls(rank: int) -> dict[type, Callable[[Any], Call | None]]:
    maximum, mean, norm = (f"{op}_pool{rank}d" for op in ("max", "avg", "lp"))
    maxima = maximum, f"{maximum}_with_indices"
    adaptive_maxima = f"adaptive_{maximum}_alone", f"adaptive_{maximum}"
    adaptive_mean, window = f"adaptive_{mean}", ("kernel_size", "stride", "padding")
    of_maximum = attrgetter(*window, "dilation", "ceil_mode")
    divisor = ["divisor_override"] if rank > 1 else []
    of_mean = attrgetter(*window, "ceil_mode", "count_include_pad", *divisor)

    def of_norm(m: Any) -> Call | None:
        is_plain = type(p := m.norm_type) in (int, float) and p > 0 and p % 2 == 0
        return (norm, p, m.kernel_size, m.stride) if is_plain and not m.ceil_mode else None

    calls: dict[str, Callable[[Any], Call | None]] = {
        "Max": lambda m: (maxima[bool(m.return_indices)], *of_maximum(m)),
        "Avg": lambda m: (mean, *of_mean(m)),
        "LP": of_norm,
        "AdaptiveMax": lambda m: (adaptive_maxima[bool(m.return_indices)], m.output_size),
        "AdaptiveAvg": lambda m: (adaptive_mean, m.output_size),
    }
    return {getattr(nn, f"{name}Pool{rank}d"): call for name, call in calls.items()}


_LAYERS = _layer_calls(1) | _layer_calls(2) | _layer_calls(3)
_LAYERS[nn.Unfold] = lambda m: ("im2col", m.kernel_size, m.dilation, m.padding, m.stride)
