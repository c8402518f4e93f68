"""The layers: those of the `layers` suite that ACL has, and convolutions of known networks."""

from dataclasses import dataclass, replace

import numpy as np

import poolwright as pw
from benchmarks.convolutions import Convolving
from poolwright.bench import layers
from poolwright.bench.cases import Case, layer
from poolwright.bench.ours import operator_of

TYPES = "float32 uint8 int8"
QUANTS = {"uint8": pw.Quant(0.02, 125), "int8": pw.Quant(0.02, -3)}


@dataclass(frozen=True)
class Layer:
    case: Case
    kind: str  # what it counts as in the summary
    op: str  # as the driver calls it

    @property
    def spec(self):
        case = self.case
        return pw.TensorSpec(case.shape, case.dtype, case.layout, QUANTS.get(case.dtype))

    @property
    def keywords(self):
        """A convolution's. As in LiteRT, uint8 weights have a zero point and a single scale."""
        if self.case.op != "conv":
            return {}
        keywords = self.case.keywords()
        if self.case.dtype == "uint8":
            keywords["weights"] = (keywords["weights"].astype(int) + 127).astype(np.uint8)
            keywords["weight_quant"] = pw.Quant(float(keywords["weight_quant"].scale[0]), 127)
            keywords["out_quant"] = pw.Quant(0.02, 133)
        return keywords

    @property
    def operator(self):
        case = self.case
        if case.op == "conv":
            return pw.Conv(**self.keywords)
        own = {"l2": {"mean": True}, "im2col": {"patches": "rows"}}.get(case.op, {})
        operator = operator_of(case)
        return type(operator)(**vars(operator) | own)


def _pooling_and_im2col():
    for case in layers.CASES:
        is_known = case.op in ("max", "avg", "l2", "im2col") and not case.name.endswith("b32")
        if is_known and (case.dtype, case.layout) == ("float32", "NCHW"):
            types, shape = "float32" if case.op == "l2" else TYPES, (1, *case.shape[1:])
            for each in layer(case.name, case.op, shape, types, case.kernel):
                each = replace(case, shape=each.shape, dtype=each.dtype, layout=each.layout)
                if case.shape[1] > 1 or each.layout == "NCHW":
                    yield Layer(each, "im2col" if case.op == "im2col" else "pooling", case.op)


def _convolution(name, channels, side, outputs, kernel, stride=1):
    """It is depthwise if `outputs` is None."""
    kind, parts = ("dense", 1) if outputs else ("depthwise", channels)
    for case in layer(name, "conv", (1, channels, side, side), TYPES, kernel, stride, kernel // 2):
        yield Layer(Convolving(**vars(case), outputs=outputs or channels, parts=parts), kind, kind)


# Emulated arithmetic is slow, so these are the smaller layers of each kind.
LAYERS = [
    *_pooling_and_im2col(),
    *(
        Layer(case, "im2col", "im2col")
        for case in layer("conv3x3-14px", "im2col", (1, 256, 14, 14), TYPES, 3, 1, 1)
    ),
    *_convolution("mobilenet-stem", 3, 224, 32, 3, 2),
    *_convolution("mobilenet-widen", 32, 112, 64, 1),
    *_convolution("efficientnet-narrow", 144, 56, 24, 1),
    *_convolution("mobilenet-7px", 512, 7, 1024, 1),
    *(_EXPAND := list(_convolution("squeezenet-expand", 32, 27, 128, 3))),
    # In float32 ACL takes Winograd's algorithm for that one. This is its plain product.
    *(
        Layer(replace(each.case, name="squeezenet-gemm"), "dense", "gemm")
        for each in _EXPAND
        if not each.case.is_integer
    ),
    *_convolution("resnet-downsample", 64, 56, 128, 3, 2),
    *_convolution("depthwise-112px", 32, 112, None, 3),
    *_convolution("depthwise-56px", 144, 56, None, 3, 2),
    *_convolution("depthwise-14px", 512, 14, None, 3),
    *_convolution("depthwise-5x5", 240, 28, None, 5),
]
