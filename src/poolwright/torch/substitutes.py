"""Our kernels in place of PyTorch's operators, for those calls where they serve better."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from poolwright.arrays.tensors import is_bare
from poolwright.arrays.torch_internals import dual_level, matcher
from poolwright.autodiff.step import Request
from poolwright.core.errors import DeviceError, ValidationError
from poolwright.runtime.calls import calls
from poolwright.torch import choice
from poolwright.torch.calls import differentiable
from poolwright.torch.functional import widened
from poolwright.torch.launch import Launch, launcher
from poolwright.torch.namespace import Tensors

# An operator's name, then its arguments other than tensors, in ATen's order.
Call = tuple[Any, ...]
# A test for the tensors that it serves, and our launch, or None for PyTorch's.
Way = tuple[Callable[..., bool], Launch | None]

NO_WAY: Way = (lambda *_: False, None)
_MOST_FORMS = 8  # of one shape
# Those that autocast runs in float32.
_AUTOCAST = {
    "cpu": {f"{op}3d" for op in ("max_pool", "avg_pool", "lp_pool", "max_unpool")}
    | {"adaptive_avg_pool3d", "adaptive_max_pool3d", "adaptive_max_pool3d_alone", "max_unpool2d"},
    "cuda": {"lp_pool1d", "lp_pool2d", "lp_pool3d"},
}
_log = logging.getLogger("poolwright.torch")
_is_deterministic = torch.are_deterministic_algorithms_enabled


def _maximum(rank: int, indexed: bool, kernel: Any, *window: Any) -> Request:
    return "max_pool", rank, indexed, kernel, *_filled(window, None, 0, 1, False)


def _mean(rank: int, kernel: Any, *rest: Any) -> Request:
    stride, padding, ceil_mode, padded, divisor = _filled(rest, None, 0, False, True, None)
    return "avg_pool", rank, padded, divisor, kernel, stride, padding, 1, ceil_mode


def _norm(rank: int, p: float, kernel: Any, stride: Any) -> Request:
    return "lp_pool", rank, p, kernel, stride, 0, 1, False


def _patches(*arguments: Any) -> Request:
    *first, dilation, padding, stride = arguments
    return *first, stride, padding, dilation


def _spelt(*request: Any) -> Request:
    return request


def _filled(given: Call, *defaults: Any) -> Call:
    """The dispatcher leaves out the last arguments if they have their defaults."""
    return given + defaults[len(given) :]


# For each operator of ATen's, what turns its arguments into a request.
OPERATORS: dict[str, Callable[..., Request]] = {
    "im2col": partial(_patches, "unfold"),
    "col2im": partial(_patches, "fold"),
    "max_unpool2d": lambda sizes: ("max_unpool_to", 2, sizes),
    "max_unpool3d": lambda sizes, *_: ("max_unpool_to", 3, sizes),
}
# What a layer does in one step, and ATen in several or with a result too many.
_OF_LAYERS: dict[str, Callable[..., Request]] = {}
for _rank in (1, 2, 3):
    OPERATORS |= {
        f"max_pool{_rank}d": partial(_maximum, _rank, False),
        f"max_pool{_rank}d_with_indices": partial(_maximum, _rank, True),
        f"avg_pool{_rank}d": partial(_mean, _rank),
        f"adaptive_max_pool{_rank}d": partial(_spelt, "adaptive_max_pool", _rank, True),
        f"adaptive_avg_pool{_rank}d": partial(_spelt, "adaptive_avg_pool", _rank),
    }
    _OF_LAYERS |= {
        f"adaptive_max_pool{_rank}d_alone": partial(_spelt, "adaptive_max_pool", _rank, False),
        f"lp_pool{_rank}d": partial(_norm, _rank),
    }


def find_way(call: Call, *tensors: Tensor) -> Way:
    x = tensors[0]
    if type(x) is not Tensor or x.is_nested:
        return NO_WAY
    key = x.shape, call, modes_for(x), len(tensors) > 1 and _is_deterministic()
    known: list[Way] = calls.find(key) or []
    for way in known:
        if way[0](*tensors):
            return way
    if dual_level() >= 0 or not all(map(is_bare, tensors)):
        return NO_WAY
    way = matcher(*tensors), _choose(call, tensors)
    calls.keep([way, *known][:_MOST_FORMS], key)
    return way


def modes_for(x: Tensor) -> Any:
    """What a way depends on besides the call and what its test knows."""
    return x.requires_grad and (torch.is_grad_enabled(), _is_deterministic())


def attempt(launch: Launch | None, *tensors: Tensor) -> Any:
    """What the operator gives, or None if PyTorch is to run it. That has all errors to raise."""
    if launch is None or dual_level() >= 0 or not tensors[0].data_ptr():  # a storage may be freed
        return None
    try:
        results = launch(*tensors)
    except (ValidationError, DeviceError):
        return None
    return results if len(results) > 1 else results[0]


def _choose(call: Call, tensors: Tensors) -> Launch | None:
    name, x = call[0], tensors[0]
    if name in _AUTOCAST[x.device.type] and (wide := widened(x, x.device.type)) is not x:
        launch = _choose(call, (wide, *tensors[1:]))
        return launch and (lambda x, *indices: launch(x.float(), *indices))
    request = (OPERATORS | _OF_LAYERS)[name](*call[1:])
    tracked = x.requires_grad and torch.is_grad_enabled()
    try:
        found = launcher(request, tensors, "differentiated" if tracked else None)
        if not choice.prefers_ours(request, x, found.step.results[0].shape, tracked):
            return None
        return differentiable(found, request, tensors) if tracked else found.prepare(tensors)
    except ValidationError as error:
        _log.info("PyTorch runs %s itself: %s", name, error)
    except DeviceError as error:
        _warn_once(str(error))
    return None


@cache
def _warn_once(trouble: str) -> None:
    _log.warning("PyTorch's own kernels run on this device: %s", trouble)
