"""Which of an inference runtime's operators a quantised mean stands for."""

import math
from dataclasses import replace

from poolwright.core.arguments import refusal
from poolwright.core.dtypes import integer_range, native
from poolwright.core.layout import pooled_axes
from poolwright.kernels.statistics.statistic import Reduction, Runtime
from poolwright.ops.placing import Placed


def matching(runtime: Runtime, mean: Reduction, placing: Placed, may_be_global: bool) -> Reduction:
    """`mean` in the runtime's arithmetic. Only "global" and adaptive windows `may_be_global`."""

    def require(condition: object, rule: str) -> None:
        if not condition:
            raise refusal("rounding", runtime, rule)

    codes, windows = native(mean.source), placing.windows
    pooled = [windows[axis] for axis in pooled_axes(placing.layout, len(windows))]
    require(mean.quant and mean.result == codes, "it is for codes; pass quant=, and no dtype=")
    require(
        not (mean.skips or mean.divisor or mean.weighs or mean.footprint)
        and not any(w.adaptive or w.mode for w in pooled),
        "that runtime has no absent cells, divisor, weights, footprint, pad mode or uneven windows",
    )
    if runtime == "onnxruntime":
        require(codes.itemsize == 1, "that runtime pools only int8 and uint8 codes")
        # It takes any window that is the whole image for a global mean.
        if not all(w.kernel == w.size and w.before == w.after == 0 for w in pooled):
            # Where it counts padding, it counts the taps past the padding too.
            taps = math.prod(w.kernel for w in pooled) if mean.count_include_pad else None
            return replace(mean, runtime=runtime, in_order=True, divisor=taps)
    elif not may_be_global or any(w.count > 1 for w in pooled):
        # XNNPACK leaves windows to LiteRT, which rounds them as the default does.
        rule = "LiteRT requantises only a global mean; drop out_quant, or pass kernel='global'"
        require(mean.quant == mean.out_quant, rule)
        return mean
    elif codes.itemsize > 1:  # and int16 too
        runtime = "litert"
    cells, (lowest, highest) = math.prod(w.size for w in pooled), integer_range(codes)
    require(cells * (highest - lowest) < 2**31, f"its int32 sum of {cells} cells may overflow")
    return replace(mean, runtime=runtime, divisor=cells)
