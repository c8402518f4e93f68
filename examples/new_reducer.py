"""A new pooling operation for every device: the range of a window, as in a relief map."""

import math

import numpy as np

import poolwright as pw
from poolwright.codegen.halves import to_float
from poolwright.codegen.idioms import float_extreme
from poolwright.kernels.reducers import REDUCERS
from poolwright.kernels.reducers.base import Reducer
from poolwright.kernels.reducers.results import encode_real
from poolwright.ops.pool import OPERATIONS


class Range(Reducer):
    """The state is the largest cell and the smallest."""

    idempotent = True

    def prepare(self):
        self.type = self.float_type()
        return (self.type, -math.inf), (self.type, math.inf)

    def widen(self, cells):
        number = to_float(cells.value, self.reduction.source, self.type)
        return number, number

    def combine(self, a, b):
        return float_extreme(a[0], b[0], largest=True), float_extreme(a[1], b[1], largest=False)

    def finish(self, state, tally):
        return (encode_real(state[0] - state[1], self.reduction),)


REDUCERS["range"] = lambda reduction, bounds: Range
OPERATIONS["range"] = ("range", ("stride", "padding", "dilation", "ceil_mode", "nodata", "dtype"))


def relief(heights, window, layout=None, device="cpu"):
    operator = pw.Pool("range", window, stride=1, padding="same")
    spec = pw.TensorSpec(heights.shape, heights.dtype, layout=layout)
    return operator.configure(spec, device=device).run(heights)


if __name__ == "__main__":
    print(relief(np.arange(25, dtype="float32").reshape(5, 5) ** 2, 3))
