"""The largest requests that are accepted. Within them, all index arithmetic fits in int64."""

MAX_RANK = 32

# Of one kernel, stride, dilation, span or pad. An axis that is longer sets the limit instead.
MAX_EXTENT = 2**31 - 1

MAX_TAPS = 2**40 - 1  # of one window, over all axes
MAX_WIDE_MEAN_TAPS = 2**31 - 1  # of one window of a mean of 64-bit integers
MAX_STENCIL_TAPS = 2**24  # of a footprint, or of one array of weights
MAX_CELLS = 2**44  # of one input
MAX_RESULT_BYTES = 2**41
MAX_OBJECT_DATA = 2**30  # bytes of constants in an exported object, whose code reaches 2 GB
MAX_BYTE_OFFSET = 2**60  # between any two cells of one array
MAX_ADAPTIVE_PRODUCT = 2**61  # of an axis's input length and output length

MIN_SCALE, MAX_SCALE = 1e-38, 1e38
MAX_CODE_SUM = 2**31 - 1  # of a convolution of 8-bit codes
