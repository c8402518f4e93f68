"""im2col, col2im and the convolution that they exist for."""

from collections.abc import Sequence
from typing import Any, Unpack

from poolwright.arrays.dynamo import uncompiled
from poolwright.core.keywords import Arrays, Destination, Kernel, Quantised
from poolwright.core.signatures import parted, with_defaults
from poolwright.functional.apply import apply
from poolwright.functional.cached import cached
from poolwright.ops.constants import host_constant
from poolwright.ops.patches.col2im import Col2Im, Col2ImKeywords
from poolwright.ops.patches.conv import Conv, ConvKeywords
from poolwright.ops.patches.im2col import Im2Col, Im2ColKeywords


class Extracting(Im2ColKeywords, Arrays): ...


class Blending(Col2ImKeywords, Destination): ...


class Convolving(ConvKeywords, Destination, Quantised): ...


def _extract(_: Any, x: Any, arguments: dict[str, Any], options: Any) -> Any:
    about_arrays, others = parted(Arrays, arguments)
    return apply(Im2Col(**others), x, **about_arrays, options=options)


def _blend(_: Any, cols: Any, arguments: dict[str, Any], options: Any) -> Any:
    destination, others = parted(Destination, arguments)
    if others["weights"] is not None:
        others["weights"] = host_constant("weights", others["weights"])
    return apply(Col2Im(**others), cols, **destination, options=options)


@cached(_extract)
def im2col(x: Any, kernel: Kernel | None = None, **keywords: Unpack[Extracting]) -> Any:
    """The patch matrix: the cells of every window, side by side.

    >>> im2col([[1, 2, 3], [4, 5, 6]], 2)
    array([[1, 2, 4, 5],
           [2, 3, 5, 6]])

    With channels first the result is (N, C*K, L), as `torch.nn.functional.unfold`; otherwise
    (N, L, K*C). `patches` chooses the orientation. Padding holds 0 or the zero point, unless
    it has a `pad_mode`. Of a `footprint`, only the taps that are not 0 are entries.
    `Im2Col` gives a matrix that is too large for memory a part at a time.
    """


@cached(_blend)
def col2im(cols: Any, shape: Sequence[int], kernel: Kernel, **keywords: Unpack[Blending]) -> Any:
    """The image of this `shape`, with each entry added to the cell that `im2col` took it from.

    >>> col2im([[1.0, 2.0], [2.0, 3.0]], (3,), 2)
    array([1., 4., 3.])
    >>> col2im([[1.0, 2.0], [2.0, 3.0]], (3,), 2, overlap="mean")
    array([1., 2., 3.])

    `overlap="mean"` inverts `im2col`. `weights`, of the kernel's shape, multiply each patch,
    and a mean then divides by their sum, which blends tiles without seams.
    """


@uncompiled
@with_defaults
def conv(
    x: Any, weights: Any, bias: Any = None, *, layout: str, **keywords: Unpack[Convolving]
) -> Any:
    """Cross-correlation, as in a convolutional network: dense, grouped or depthwise.

    >>> conv([[1.0, 2.0, 4.0, 8.0]], [[[-1.0, 1.0]]], layout="CW")
    array([[1., 2., 4.]])

    `weights` are (O, I/groups, *kernel) with channels first, and (O, *kernel, I/groups) with
    channels last. The result has the type and layout of `x`. Codes of 8 bits take `quant`,
    `weight_quant` and `out_quant`; without the last, the result is their sums, in int32.
    `Conv` packs the weights once, for many calls.
    """
    about_arrays, others = parted(Arrays, {"layout": layout, **keywords})
    arrays = (x, weights) if bias is None else (x, weights, bias)
    return apply(Conv(**others), *arrays, **about_arrays)
