"""The derivatives of a statistic that gives each cell's slope, as Lp does."""

from dataclasses import dataclass

import torch
from torch import Tensor

from poolwright.arrays.torch_internals import dual_level
from poolwright.kernels.statistics.statistic import Sloped
from poolwright.torch.stencils import Taps, Weighed
from poolwright.torch.step import Derivatives, Options, Request, Runner, Tensors

# float64 holds any float32 to one more than this power, as a second derivative needs.
_MOST_WIDENED_POWER = 5


@dataclass(frozen=True)
class Slopes(Derivatives):
    """The gradient has a kernel. Whatever must be differentiated again is composed, in float64.

    Where that holds a slope's two factors apart, a pooling lies between them. Otherwise each tap's
    slope is worked out whole, which takes the memory of the patch matrix.
    """

    rule: Sloped
    adjoint: Request
    total: Options  # the sum over the same windows
    linear: Options  # that, or the mean if the statistic divides
    layout: str | None
    taps: Taps
    weighed: Weighed | None  # the derivatives of `linear` over a footprint, which has no `adjoint`

    def saved(self, inputs: Tensors, results: Tensors) -> Tensors:
        return inputs + results

    def backward(self, run: Runner, gradient: Tensor, *saved: Tensor) -> Tensor:
        if not self.weighed and not torch.is_grad_enabled() and dual_level() < 0:
            return run(self.adjoint, gradient, *saved)[0]
        x, y = map(Tensor.double, saved)
        if self._factors_fit(*saved):
            one = x.new_ones(())
            spread = self._spread(run, gradient * self._slope(one, y), x) * self._slope(x, one)
        else:
            spread = self.taps.spread(run, self._tap_slopes(run, x, y) * gradient.reshape(-1, 1))
        return spread.to(saved[0].dtype)

    def tangent(self, run: Runner, tangent: Tensor, *saved: Tensor) -> Tensor:
        x, y, tangent = map(Tensor.double, (*saved, tangent))
        if self._factors_fit(*saved):
            one = x.new_ones(())
            total = self._pooled(run, self.linear, tangent * self._slope(x, one)) * self._slope(
                one, y
            )
        else:
            total = (self._tap_slopes(run, x, y) * self.taps.of(run, tangent)).sum(1).view(y.shape)
        return total.to(saved[1].dtype)

    def _factors_fit(self, x: Tensor, y: Tensor) -> bool:
        most = 1 if torch.float64 in (x.dtype, y.dtype) else _MOST_WIDENED_POWER
        return self.rule.power is not None and abs(self.rule.power) <= most

    def _slope(self, cells: Tensor, results: Tensor) -> Tensor:
        slope: Tensor = self.rule.of_arrays(torch, cells, results)
        return slope

    def _tap_slopes(self, run: Runner, x: Tensor, y: Tensor) -> Tensor:
        """With a row for each window, and a column for each tap."""
        ones = torch.ones_like(x)
        cells = self._pooled(run, self.total, ones).clamp(min=1)
        over_divisor = (self._pooled(run, self.linear, ones) / cells).reshape(-1, 1)
        return self._slope(self.taps.of(run, x), y.reshape(-1, 1)) * over_divisor

    def _pooled(self, run: Runner, options: Options, x: Tensor) -> Tensor:
        return run(("pool", options, self.layout, self.taps.order), x)[0]

    def _spread(self, run: Runner, gradient: Tensor, x: Tensor) -> Tensor:
        if self.weighed:
            return self.weighed.backward(run, gradient)
        request = ("pool_gradient", self.linear, self.layout, self.taps.order, x.shape, "float64")
        return run(request, gradient)[0]
