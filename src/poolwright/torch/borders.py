"""A `pad_mode` in PyTorch's own operators, whose derivatives fold the padding back."""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolwright.core.window import AxisWindow


def padded(x: Tensor, windows: Sequence[AxisWindow], value: float | None) -> Tensor:
    """`x` may broadcast. Without a `value`, constant padding repeats the edge."""
    for axis, w in enumerate(windows):
        if w.mode is None or (value is None and x.shape[axis] == 1):
            continue
        if w.mode == "constant" and value is not None:
            shape = (*x.shape[:axis], w.before + w.after, *x.shape[axis + 1 :])
            border = x.new_full(shape, value)
        else:
            cells = torch.arange(-w.before, w.after, device=x.device)
            border = x.index_select(axis, w.source(cells + w.size * (cells >= 0)))
        before, after = torch.split(border, [w.before, w.after], axis)
        x = torch.cat([before, x, after], axis)
    return x
