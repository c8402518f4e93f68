"""Footprints and weights in requests, and the derivatives of sums that have them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.autodiff.namespace import (
    Array,
    Namespace,
    namespace_of,
    widened,
)
from poolwright.autodiff.step import Arrays, Derivatives, Options, Request, Runner
from poolwright.core.window import AxisWindow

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


def leaves_alone(w: AxisWindow) -> bool:
    """Whether each window is one cell, and each cell one window."""
    return not w.adaptive and all(n == 1 for n in (w.kernel, w.stride, 1 + w.before + w.after))


@dataclass(frozen=True)
class Taps:
    """The windows along every axis of an input that lies in `order`, and `Placed.weights`."""

    xp: Namespace
    windows: tuple[AxisWindow, ...]
    weights: tuple[NDArray[Any], ...]
    order: Sequence[int]

    @property
    def overlaps(self) -> list[float]:
        """For each axis on which that is known to be several, the windows that hold a cell."""
        sliding = (w for w in self.windows if type(w.kernel) is int and w.kernel > w.stride)
        long = (w for w in sliding if self.xp.always_holds(w.count * w.stride >= w.kernel))
        return [w.kernel / w.stride for w in long]

    def of(self, run: Runner, x: Array) -> Array:
        """A row for each window, and a column for each tap that takes part. Padding holds 0."""
        cells = run(("im2col", self._patches, None, self.order), x)[0]
        cells = cells.reshape(-1, cells.shape[-1])
        return self.xp.take(cells, self._taking_part(x), 1) if self.weights else cells

    def spread(self, run: Runner, shares: Array) -> Array:
        """The transpose of `of`."""
        if self.weights:
            shares = self.xp.added_at(shares, self._taking_part(shares), len(self._stencil))
        return self._added(run, shares)

    def spread_weighted(self, run: Runner, gradient: Array) -> Array:
        """The transpose of the sum, with any weights. It is such a sum itself."""
        xp, windows = self.xp, self.windows
        step = math.prod(w.stride for w in windows)
        if self.weights and 1 < step >= len(self._stencil) / min(step, _MOST_COPIES):
            weights = xp.cast(xp.asarray(self._stencil, gradient), gradient.dtype)
            return self._added(run, gradient.reshape(-1, 1) * weights)
        if step > 1:
            gradient = xp.spaced(gradient, [w.stride for w in windows])
        pads = [(w.span - 1 - w.before, w.span - 1 - w.overhang) for w in windows]
        window: tuple[str, Any] = "kernel", [w.kernel for w in windows]
        if flipped := as_names([np.flip(array) for array in self.weights]):
            window = STENCILS[self.weights[0].dtype != bool], flipped if flipped[1:] else flipped[0]
        options = (
            ("op", "sum"),
            window,
            ("stride", 1),
            ("padding", [(max(0, before), max(0, after)) for before, after in pads]),
            ("dilation", [w.dilation for w in windows]),
        )
        (total,) = run(("pool", options, None, self.order), gradient)
        firsts = [max(0, -before) for before, _ in pads]
        return total[tuple(slice(i, i + w.size) for i, w in zip(firsts, windows, strict=True))]

    @property
    def _stencil(self) -> NDArray[Any]:
        return np.ravel(functools.reduce(np.multiply.outer, self.weights))

    def _taking_part(self, like: Array) -> Array:
        return self.xp.asarray(np.flatnonzero(self._stencil), like)

    def _added(self, run: Runner, shares: Array) -> Array:
        shape = [w.size for w in self.windows]
        if self._batched:
            rows = math.prod(w.count for w in self.windows[1:])
            shares = shares.reshape(shape[0], rows, shares.shape[-1])
        return run(("col2im", self._patches, None, self.order, shape), shares)[0]

    @property
    def _batched(self) -> bool:
        """Whether patches keep the first axis apart, so that their steps stack."""
        return len(self.windows) > 1 and leaves_alone(self.windows[0])

    @property
    def _patches(self) -> Options:
        axes = range(self._batched, len(self.windows))
        windows = self.windows[axes.start :]
        ends = [w.overhang if self.xp.holds(w.overhang > 0) else 0 for w in windows]
        return (
            ("axes", list(axes)),
            ("kernel", [w.kernel for w in windows]),
            ("stride", [w.stride for w in windows]),
            ("padding", [(w.before, end) for w, end in zip(windows, ends, strict=True)]),
            ("dilation", [w.dilation for w in windows]),
        )


@dataclass(frozen=True)
class Weighed(Derivatives):
    """Of `total(x * areas) / divisor`, where the cells' areas are a second input, or are 1.

    Without a `divisor` it is `total(areas)`. `plane` is the shape of x, with 1 for carried axes.
    """

    forward: Request
    total: Request
    transposed: Callable[[Runner, Array], Array]
    divisor: int | None
    plane: tuple[int, ...]

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs[1:]

    def backward(self, run: Runner, gradient: Array, *saved: Array) -> Array:
        xp, gradient = namespace_of(gradient), widened(gradient)
        if self.divisor is None:
            ones = xp.full(self.plane, 1, "float64", gradient)
            (divisor,) = run(self.total, math.prod(saved, start=ones))
            gradient = gradient * xp.cast(xp.where(divisor != 0, 1 / divisor, 0), gradient.dtype)
        elif self.divisor > 1:
            gradient = gradient / self.divisor
        spread = self.transposed(run, gradient)
        return spread * xp.cast(saved[0], spread.dtype) if saved else spread

    def tangent(self, run: Runner, tangent: Array, *saved: Array) -> Array:
        return run(self.forward, tangent, *saved)[0]
