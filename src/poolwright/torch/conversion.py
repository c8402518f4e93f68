"""Swapping a model's layers for ours, and back."""

import logging
from collections.abc import Mapping
from typing import TypeVar

from torch import nn

from poolwright.core.arguments import refusal
from poolwright.torch import modules

Model = TypeVar("Model", bound=nn.Module)

_log = logging.getLogger("poolwright.torch")
_OURS = {
    getattr(nn, name): layer
    for name, layer in vars(modules).items()
    if isinstance(layer, type) and hasattr(nn, name)
}


def convert(model: Model) -> Model:
    """Makes the model's pooling, unpooling, unfold and fold layers ours, in place, and returns it.

    >>> type(convert(nn.Sequential(nn.MaxPool2d(2)))[0])
    <class 'poolwright.torch.modules.MaxPool2d'>

    Only their classes change, so hooks, references and the state dict stay as they are. Subclasses
    are left alone. Each swap is logged to "poolwright.torch" at level INFO.
    """
    return _swap(model, _OURS)


def revert(model: Model) -> Model:
    """Undoes `convert`, in place, and returns the model.

    >>> type(revert(convert(nn.MaxPool2d(2)))) is nn.MaxPool2d
    True
    """
    for name, layer in _layers(model):
        if isinstance(layer, modules.Dilated) and layer.dilation != 1:
            rule = f"PyTorch has no dilated average for layer {name!r}; replace that layer first"
            raise refusal("dilation", layer.dilation, rule)
    return _swap(model, {ours: theirs for theirs, ours in _OURS.items()})


def _layers(model: nn.Module) -> list[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise refusal("model", model, "it must be a torch.nn.Module")
    return list(model.named_modules())


def _swap(model: Model, classes: Mapping[type, type]) -> Model:
    for name, layer in _layers(model):
        if (swapped := classes.get(type(layer))) is not None:
            layer.__class__ = swapped
            _log.info("%s: %s now runs on %s", name or "model", layer, swapped.__module__)
    return model
