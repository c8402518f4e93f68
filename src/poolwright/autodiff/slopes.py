"""The derivatives of a statistic that gives each cell's slope, as Lp does."""

from dataclasses import dataclass
from typing import Any

from poolwright.autodiff.namespace import (
    Array,
)
from poolwright.autodiff.stencils import Taps, Weighed
from poolwright.autodiff.step import Arrays, Derivatives, Options, Request, Runner
from poolwright.kernels.statistics.statistic import Sloped

# float64 holds any float32 to one more than this power, as a second derivative needs.
_MOST_WIDENED_POWER = 5


def factors_fit(rule: Sloped, *dtypes: Any) -> bool:
    most = 1 if any(dtype.itemsize == 8 for dtype in dtypes) else _MOST_WIDENED_POWER
    return rule.power is not None and abs(rule.power) <= most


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
    weighed: Weighed | None  # the derivatives of `linear`, over a footprint or wide windows

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs + results

    def backward(self, run: Runner, gradient: Array, *saved: Array) -> Array:
        xp = self.taps.xp
        if not self.weighed and not xp.may_differentiate():
            return run(self.adjoint, gradient, *saved)[0]
        x, y = (xp.cast(array, "float64") for array in saved)
        if factors_fit(self.rule, *(array.dtype for array in saved)):
            one = xp.full((), 1, x.dtype, x)
            spread = self._spread(run, gradient * self._slope(one, y), x) * self._slope(x, one)
        else:
            spread = self.taps.spread(run, self._tap_slopes(run, x, y) * gradient.reshape(-1, 1))
        return xp.cast(spread, saved[0].dtype)

    def tangent(self, run: Runner, tangent: Array, *saved: Array) -> Array:
        xp = self.taps.xp
        x, y, tangent = (xp.cast(array, "float64") for array in (*saved, tangent))
        if factors_fit(self.rule, *(array.dtype for array in saved)):
            one = xp.full((), 1, x.dtype, x)
            total = self._pooled(run, self.linear, tangent * self._slope(x, one))
            total = total * self._slope(one, y)
        else:
            total = (self._tap_slopes(run, x, y) * self.taps.of(run, tangent)).sum(1)
        return xp.cast(total.reshape(y.shape), saved[1].dtype)

    def _slope(self, cells: Array, results: Array) -> Array:
        return self.rule.of_arrays(self.taps.xp, cells, results)

    def _tap_slopes(self, run: Runner, x: Array, y: Array) -> Array:
        """With a row for each window, and a column for each tap."""
        ones = self.taps.xp.ones_like(x)
        cells = self._pooled(run, self.total, ones).clip(min=1)
        over_divisor = (self._pooled(run, self.linear, ones) / cells).reshape(-1, 1)
        return self._slope(self.taps.of(run, x), y.reshape(-1, 1)) * over_divisor

    def _pooled(self, run: Runner, options: Options, x: Array) -> Array:
        return run(("pool", options, self.layout, self.taps.order), x)[0]

    def _spread(self, run: Runner, gradient: Array, x: Array) -> Array:
        if self.weighed:
            return self.weighed.backward(run, gradient)
        request = ("pool_gradient", self.linear, self.layout, self.taps.order, x.shape, "float64")
        return run(request, gradient)[0]
