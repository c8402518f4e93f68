"""The CPU kernels of im2col."""

from poolwright.kernels.expand.cpu import (
    im2col_footprint,
    im2col_lines,
    im2col_transposed,
    im2col_unrolled,
)
from poolwright.kernels.selector import Kernel

KERNELS: tuple[Kernel, ...] = (im2col_unrolled, im2col_lines, im2col_transposed, im2col_footprint)
