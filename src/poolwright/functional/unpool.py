"""Putting pooled values back where they came from."""

from collections.abc import Sequence
from typing import Any, Unpack

from poolwright.arrays.dynamo import uncompiled
from poolwright.core.keywords import Destination, Laid
from poolwright.core.signatures import parted, with_defaults
from poolwright.functional.apply import apply
from poolwright.ops.unpool import Unpool, UnpoolKeywords


class Unpooling(UnpoolKeywords, Laid, Destination): ...


@uncompiled
@with_defaults
def max_unpool(
    values: Any, indices: Any, shape: Sequence[int], **keywords: Unpack[Unpooling]
) -> Any:
    """Zeros of the full `shape`, with the values at the indices that `max_pool` gave.

    >>> max_unpool([9, 3], [1, 3], (4,))
    array([0, 9, 0, 3])

    `index_kind` is "spatial", "image" or "tensor". An index of -1 is skipped, and any other that
    names no cell of its own plane is refused. Of duplicates, the last in row-major order wins.
    """
    own, about_arrays = parted(UnpoolKeywords, keywords)
    return apply(Unpool(shape, **own), values, indices, **about_arrays)
