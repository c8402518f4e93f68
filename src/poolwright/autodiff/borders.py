"""A `pad_mode` in a framework's own operators, whose derivatives fold the padding back."""

from collections.abc import Sequence

from poolwright.autodiff.namespace import (
    Array,
    namespace_of,
)
from poolwright.core.window import AxisWindow


def padded(x: Array, windows: Sequence[AxisWindow], value: float | None) -> Array:
    """`x` may broadcast. Without a `value`, constant padding repeats the edge."""
    xp = namespace_of(x)
    for axis, w in enumerate(windows):
        if w.mode is None or (value is None and x.shape[axis] == 1):
            continue
        if w.mode == "constant" and value is not None:
            shape = (*x.shape[:axis], w.before + w.after, *x.shape[axis + 1 :])
            border = xp.full(shape, value, x.dtype, x)
        else:
            cells = xp.arange(-w.before, w.after, x)
            border = xp.take(x, w.source(cells + w.size * (cells >= 0)), axis)
        whole = (slice(None),) * axis
        before, after = border[*whole, : w.before], border[*whole, w.before :]
        x = xp.concatenate([before, x, after], axis)
    return x
