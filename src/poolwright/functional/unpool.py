"""Putting pooled values back where they came from."""

from collections.abc import Sequence
from typing import Any

from poolwright.functional.apply import apply
from poolwright.ops.unpool import Unpool


def max_unpool(
    values: Any,
    indices: Any,
    shape: Sequence[int],
    *,
    layout: str | None = None,
    index_kind: str = "spatial",
    out: Any = None,
    device: str | None = None,
) -> Any:
    """Zeros of the full `shape`, with the values at the indices that `max_pool` gave.

    >>> max_unpool([9, 3], [1, 3], (4,))
    array([0, 9, 0, 3])

    `index_kind` is "spatial", "image" or "tensor". An index of -1 is skipped, and any other that
    names no cell of its own plane is refused. Of duplicates, the last in row-major order wins.
    """
    operator = Unpool(shape, index_kind=index_kind)
    return apply(operator, values, indices, layout=layout, out=out, device=device)
