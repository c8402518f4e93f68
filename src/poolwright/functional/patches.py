"""im2col, col2im and the convolution that they exist for."""

from collections.abc import Sequence
from typing import Any, Literal

from poolwright.core.quant import Quant
from poolwright.functional.apply import apply
from poolwright.functional.pooling import CeilMode, Kernel, Padding, Sizes
from poolwright.ops.patches.col2im import Col2Im
from poolwright.ops.patches.constants import host_constant
from poolwright.ops.patches.conv import Conv
from poolwright.ops.patches.im2col import Im2Col
from poolwright.runtime.calls import calls


def im2col(
    x: Any,
    kernel: Kernel,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
    layout: str | None = None,
    patches: Literal["rows", "columns"] | None = None,
    bias: bool = False,
    groups: int = 1,
    channel_pad: int = 0,
    quant: Quant | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """The patch matrix: the cells of every window, side by side.

    >>> im2col([[1, 2, 3], [4, 5, 6]], 2)
    array([[1, 2, 4, 5],
           [2, 3, 5, 6]])

    With channels first the result is (N, C*K, L), as `torch.nn.functional.unfold`; otherwise
    (N, L, K*C). `patches` chooses the orientation. Padding holds 0, or the zero point.
    `Im2Col` gives a matrix that is too large for memory a part at a time.
    """
    options = (
        "im2col", kernel, stride, padding, dilation, ceil_mode, layout, patches, bias, groups,
        channel_pad, quant, device,
    )  # fmt: skip
    if (result := calls.call(x, out, *options)) is not None:
        return result
    operator = Im2Col(
        kernel, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode,
        patches=patches, bias=bias, groups=groups, channel_pad=channel_pad,
    )  # fmt: skip
    return apply(operator, x, layout=layout, quant=quant, out=out, device=device, options=options)


def col2im(
    cols: Any,
    shape: Sequence[int],
    kernel: Kernel,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
    layout: str | None = None,
    patches: Literal["rows", "columns"] | None = None,
    overlap: Literal["sum", "mean"] = "sum",
    weights: Any = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """The image of this `shape`, with each entry added to the cell that `im2col` took it from.

    >>> col2im([[1.0, 2.0], [2.0, 3.0]], (3,), 2)
    array([1., 4., 3.])
    >>> col2im([[1.0, 2.0], [2.0, 3.0]], (3,), 2, overlap="mean")
    array([1., 2., 3.])

    `overlap="mean"` inverts `im2col`. `weights`, of the kernel's shape, multiply each patch,
    and a mean then divides by their sum, which blends tiles without seams.
    """
    options = (
        "col2im", shape, kernel, stride, padding, dilation, ceil_mode, layout, patches, overlap,
        weights, device,
    )  # fmt: skip
    if (result := calls.call(cols, out, *options)) is not None:
        return result
    operator = Col2Im(
        shape, kernel, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode,
        layout=layout, patches=patches, overlap=overlap,
        weights=None if weights is None else host_constant("weights", weights),
    )  # fmt: skip
    return apply(operator, cols, out=out, device=device, options=options)


def conv(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """Cross-correlation, as in a convolutional network, by tiles of `im2col` and NumPy's BLAS.

    >>> conv([[1.0, 2.0, 4.0, 8.0]], [[[-1.0, 1.0]]], layout="CW")
    array([[1., 2., 4.]])

    `weights` are (O, I/groups, *kernel) with channels first, and (O, *kernel, I/groups) with
    channels last. The result has the type and layout of `x`.
    """
    operator = Conv(stride=stride, padding=padding, dilation=dilation, groups=groups)
    arrays = (x, weights) if bias is None else (x, weights, bias)
    return apply(operator, *arrays, layout=layout, out=out, device=device)
