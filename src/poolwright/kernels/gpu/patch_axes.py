"""What the GPU's im2col and col2im share."""

from collections.abc import Sequence

from poolwright.kernels.gpu.describe import LONGEST_BAKED
from poolwright.kernels.patches.arrange import is_carried
from poolwright.kernels.patches.axis import Windows
from poolwright.kernels.patches.problem import PatchAxis

_SHAPE = ("kernel", "stride", "before", "weight")
_SIZES = ("size", "count")
_STRIDES = ("image", "patch", "tap")


def described(axes: Sequence[PatchAxis]) -> tuple[Windows, ...]:
    """The batch is left to run time, as are long axes and, if there is one, the strides."""
    batch = axes[0] if is_carried(axes[0]) else None
    short = [axis.window.count <= LONGEST_BAKED and axis is not batch for axis in axes]
    strides = _STRIDES * all(short[batch is not None :])
    return tuple(
        Windows.of(axis, *_SHAPE, *_SIZES * baked, *strides)
        for axis, baked in zip(axes, short, strict=True)
    )


def reach(axes: Sequence[PatchAxis]) -> int:
    """No offset or intermediate coordinate passes this, padding included."""
    total = 0
    for w, image, patch, tap, weight in axes:
        cells = w.size + w.before + w.span + w.count * w.stride
        total += cells * max(abs(image), 1) + w.count * abs(patch)
        total += w.kernel * (abs(tap) + abs(weight)) + w.stride * (w.stride + w.dilation)
    return total
