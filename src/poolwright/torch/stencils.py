"""Footprints and weights in requests, and the derivatives of sums that have them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from poolwright.core.window import AxisWindow
from poolwright.torch.step import Derivatives, Options, Request, Runner, Tensors
from poolwright.torch.symbolic import holds

STENCILS = ("footprint", "weights")
_MOST_COPIES = 8  # of the image, in a patch matrix that only saves time


def as_names(stencil: NDArray[Any] | Sequence[NDArray[Any]]) -> Any:
    """A request holds no arrays, so each is spelt as a name."""
    if not isinstance(stencil, np.ndarray):
        return tuple(map(as_names, stencil))
    cells = stencil.astype(stencil.dtype.newbyteorder("<")).tobytes().hex()
    return "_".join([stencil.dtype.name, cells, *map(str, stencil.shape)])


def _from_names(names: Any) -> Any:
    if not isinstance(names, str):
        return tuple(map(_from_names, names))
    dtype, cells, *shape = names.split("_")
    flat = np.frombuffer(bytes.fromhex(cells), np.dtype(dtype).newbyteorder("<"))
    return flat.reshape(list(map(int, shape)))


def with_arrays(options: Options) -> dict[str, Any]:
    return {key: _from_names(value) if key in STENCILS else value for key, value in options}


@dataclass(frozen=True)
class Taps:
    """The windows along every axis of an input that lies in `order`, and `Placed.weights`."""

    windows: tuple[AxisWindow, ...]
    weights: tuple[NDArray[Any], ...]
    order: Sequence[int]

    def of(self, run: Runner, x: Tensor) -> Tensor:
        """A row for each window, and a column for each tap that takes part. Padding holds 0."""
        cells = run(("im2col", self._patches, None, self.order), x)[0]
        return cells.index_select(1, self._taking_part(x)) if self.weights else cells

    def spread(self, run: Runner, shares: Tensor) -> Tensor:
        """The transpose of `of`."""
        if self.weights:
            every = shares.new_zeros(len(shares), len(self._stencil))
            shares = every.index_add(1, self._taking_part(shares), shares)
        return self._added(run, shares)

    def spread_weighted(self, run: Runner, gradient: Tensor) -> Tensor:
        """The transpose of the weighted sum."""
        windows = self.windows
        step = math.prod(w.stride for w in windows)
        if 1 < step >= len(self._stencil) / min(step, _MOST_COPIES):
            weights = torch.tensor(self._stencil, dtype=gradient.dtype, device=gradient.device)
            return self._added(run, gradient.reshape(-1, 1) * weights)
        if step > 1:
            spaced = gradient.new_zeros([(w.count - 1) * w.stride + 1 for w in windows])
            spaced[tuple(slice(None, None, w.stride) for w in windows)] = gradient
            gradient = spaced
        pads = [(w.span - 1 - w.before, w.span - 1 - w.overhang) for w in windows]
        flipped = as_names([np.flip(array) for array in self.weights])
        name = STENCILS[self.weights[0].dtype != bool]
        options = (
            ("op", "sum"),
            (name, flipped if flipped[1:] else flipped[0]),
            ("stride", 1),
            ("padding", [(max(0, before), max(0, after)) for before, after in pads]),
            ("dilation", [w.dilation for w in windows]),
        )
        (total,) = run(("pool", options, None, self.order), gradient)
        for axis, (w, (before, after)) in enumerate(zip(windows, pads, strict=True)):
            total = total.narrow(axis, max(0, -before), w.size) if min(before, after) < 0 else total
        return total

    @property
    def _stencil(self) -> NDArray[Any]:
        return np.ravel(functools.reduce(np.multiply.outer, self.weights))

    def _taking_part(self, like: Tensor) -> Tensor:
        return torch.tensor(np.flatnonzero(self._stencil), device=like.device)

    def _added(self, run: Runner, shares: Tensor) -> Tensor:
        shape = [w.size for w in self.windows]
        return run(("col2im", self._patches, None, self.order, shape), shares)[0]

    @property
    def _patches(self) -> Options:
        ends = [w.overhang if holds(w.overhang > 0) else 0 for w in self.windows]
        return (
            ("kernel", [w.kernel for w in self.windows]),
            ("stride", [w.stride for w in self.windows]),
            ("padding", [(w.before, end) for w, end in zip(self.windows, ends, strict=True)]),
            ("dilation", [w.dilation for w in self.windows]),
        )


@dataclass(frozen=True)
class Weighed(Derivatives):
    """Of `total(x * areas) / divisor`, where the cells' areas are a second input, or are 1.

    Without a `divisor` it is `total(areas)`. `plane` is the shape of x, with 1 for carried axes.
    """

    forward: Request
    total: Request
    transposed: Callable[[Runner, Tensor], Tensor]
    divisor: int | None
    plane: tuple[int, ...]

    def saved(self, inputs: Tensors, results: Tensors) -> Tensors:
        return inputs[1:]

    def backward(self, run: Runner, gradient: Tensor, *saved: Tensor) -> Tensor:
        gradient = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
        if self.divisor is None:
            ones = torch.ones(self.plane, dtype=torch.float64, device=gradient.device)
            (divisor,) = run(self.total, math.prod(saved, start=ones))
            gradient = gradient * (1 / divisor).where(divisor != 0, 0).to(gradient.dtype)
        elif self.divisor > 1:
            gradient = gradient / self.divisor
        spread = self.transposed(run, gradient)
        return spread * saved[0].to(spread.dtype) if saved else spread

    def tangent(self, run: Runner, tangent: Tensor, *saved: Tensor) -> Tensor:
        return run(self.forward, tangent, *saved)[0]
