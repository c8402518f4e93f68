"""What the gradient of pooling asks of the kernels."""

from dataclasses import dataclass

from poolwright.kernels.problem import PoolProblem


@dataclass(frozen=True)
class GradientProblem:
    """The gradient of `forward`'s input, from that of its result. All of them are floats.

    The buffers are the result's gradient; then the spatial indices of a max or min, or the input
    and the result of an Lp; then the input's gradient. Each is dense, with the strides that
    `forward` has for its shape.
    """

    forward: PoolProblem
