"""The CPU kernels of im2col."""

from collections.abc import Sequence

from poolwright.kernels.expand.cpu import im2col_lines, im2col_transposed, im2col_unrolled
from poolwright.kernels.registry import Kernel

KERNELS: Sequence[Kernel] = (
    Kernel(im2col_transposed, im2col_transposed.misfit),
    Kernel(im2col_unrolled, im2col_unrolled.misfit),
    Kernel(im2col_lines),
)
