"""The derivatives of Lp pooling: a cell's slope is sign(x) * |x / norm| ** (p - 1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from poolwright.arrays.torch_internals import dual_level
from poolwright.core.window import AxisWindow
from poolwright.torch.step import Derivatives, Options, Request, Runner, Tensors
from poolwright.torch.symbolic import holds

# float64 holds the powers of any float32 up to this one, and so those of the second derivative.
_MOST_WIDENED_POWER = 6


@dataclass(frozen=True)
class Norm(Derivatives):
    """The gradient has a kernel. Whatever must be differentiated again is composed.

    Where float64 holds the powers of cells and norms apart, a sum pooling lies between the two.
    Otherwise each tap is divided by its norm first, which takes the memory of the patch matrix.
    """

    options: dict[str, Any]
    layout: str | None
    order: Sequence[int]
    adjoint: Request
    windows: tuple[AxisWindow, ...]

    def saved(self, inputs: Tensors, results: Tensors) -> Tensors:
        return inputs + results

    def backward(self, run: Runner, gradient: Tensor, *saved: Tensor) -> Tensor:
        if not torch.is_grad_enabled() and dual_level() < 0:
            return run(self.adjoint, gradient, *saved)[0]
        x, norm = map(Tensor.double, saved)
        dtype, shape = saved[0].dtype, tuple(x.shape)
        if self._powers_fit(*saved):
            request = ("pool_gradient", self._linear(), self.layout, self.order, shape, "float64")
            return (run(request, gradient * self._power(norm, -1))[0] * self._power(x)).to(dtype)
        shares = self._slopes(run, x, norm) * gradient.reshape(-1, 1)
        return run(("col2im", self._patches(), None, self.order, shape), shares)[0].to(dtype)

    def tangent(self, run: Runner, tangent: Tensor, *saved: Tensor) -> Tensor:
        x, norm, tangent = map(Tensor.double, (*saved, tangent))
        if self._powers_fit(*saved):
            total = self._pooled(run, self._linear(), tangent * self._power(x))
            return (total * self._power(norm, -1)).to(saved[1].dtype)
        shares = self._slopes(run, x, norm) * self._taps(run, tangent)
        return shares.sum(1).view(norm.shape).to(saved[1].dtype)

    def _powers_fit(self, x: Tensor, norm: Tensor) -> bool:
        is_wide = torch.float64 in (x.dtype, norm.dtype)
        return bool(self.options.get("p", 2) <= (2 if is_wide else _MOST_WIDENED_POWER))

    def _slopes(self, run: Runner, x: Tensor, norm: Tensor) -> Tensor:
        """With a row for each window, and a column for each tap."""
        slopes = self._power(self._taps(run, x) / norm.where(norm != 0, 1).reshape(-1, 1))
        if not self.options.get("mean", False):
            return slopes
        ones = torch.ones_like(x)
        cells = self._pooled(run, self._linear(mean=False), ones).clamp(min=1)
        return slopes * (self._pooled(run, self._linear(), ones) / cells).reshape(-1, 1)

    def _power(self, x: Tensor, sign: int = 1) -> Tensor:
        """|x| to the power of p - 1, or its inverse, with the sign of x; 0 at 0."""
        exponent = sign * (self.options.get("p", 2) - 1)
        if exponent == 1:
            return x
        return x.sign() * x.where(x != 0, 1).abs().pow(exponent)

    def _pooled(self, run: Runner, options: Options, x: Tensor) -> Tensor:
        return run(("pool", options, self.layout, self.order), x)[0]

    def _linear(self, mean: bool = True) -> Options:
        """The sum or mean under the root."""
        mean = mean and self.options.get("mean", False)
        dropped = ("p", "mean", "dtype") if mean else ("p", "mean", "dtype", "count_include_pad")
        kept = {name: value for name, value in self.options.items() if name not in dropped}
        return tuple((kept | {"op": "avg" if mean else "sum"}).items())

    def _taps(self, run: Runner, x: Tensor) -> Tensor:
        return run(("im2col", self._patches(), None, self.order), x)[0]

    def _patches(self) -> Options:
        """The same windows, with every axis pooled."""
        ends = [w.overhang if holds(w.overhang > 0) else 0 for w in self.windows]
        return (
            ("kernel", [w.kernel for w in self.windows]),
            ("stride", [w.stride for w in self.windows]),
            ("padding", [(w.before, end) for w, end in zip(self.windows, ends, strict=True)]),
            ("dilation", [w.dilation for w in self.windows]),
        )
