"""A new statistic in one file: the range of a window, as in a relief map."""

import math

import numpy as np

from poolwright.codegen.halves import to_float
from poolwright.codegen.idioms import float_extreme
from poolwright.core.keywords import Typed
from poolwright.functional.dispatch import function_of
from poolwright.kernels.statistics.reducer import Reducer
from poolwright.kernels.statistics.results import encode_real
from poolwright.kernels.statistics.statistic import Composed, Statistic, register


@register
class Range(Statistic):
    """The largest cell of each window, less the smallest."""

    name = "range"
    takes = Typed  # its keywords, beyond those that every statistic has

    def reducer(self, reduction, bounds, target):
        return Extremes

    def define(self, cells, **keywords):
        return cells.real(lambda taps: taps.max(-1) - taps.min(-1), **keywords)

    def derivative(self, own):
        return Composed(lambda xp, pool, x: pool("max", x) - pool("min", x))

    def when_empty(self, reduction):
        return 0


class Extremes(Reducer):
    """The state is the largest cell and the smallest."""

    idempotent = True  # taking a cell twice changes nothing

    def prepare(self):  # the type and identity of each part of the state
        self.type = self.float_type(precise=self.source.bits > 16 and not self.source.is_float)
        return (self.type, -math.inf), (self.type, math.inf)

    def widen(self, cells):
        number = to_float(cells.value, self.reduction.source, self.type)
        return number, number

    def combine(self, a, b):
        return float_extreme(a[0], b[0], largest=True), float_extreme(a[1], b[1], largest=False)

    def finish(self, state, tally):
        return (encode_real(state[0] - state[1], self.reduction),)


range_pool = function_of("range")

if __name__ == "__main__":
    heights = np.arange(25, dtype="float32").reshape(5, 5) ** 2
    print(range_pool(heights, 3, stride=1, padding="same"))
