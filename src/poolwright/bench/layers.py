"""The `layers` suite: well-known pooling and im2col layers, in both layouts and several types."""

from argparse import Namespace
from dataclasses import replace

from poolwright.bench.cases import Case, layer
from poolwright.bench.harness import Suite
from poolwright.bench.peers import LAYER_PEERS, contenders

# Name, operation, channels-first shape, types; then kernel, stride and padding.
CASES = [
    *layer("resnet-stem", "max", (1, 64, 112, 112), "float32 float16 uint8 int8", 3, 2, 1),
    *layer("resnet-stem-b32", "max", (32, 64, 112, 112), "float32", 3, 2, 1),
    *layer("vgg-pool3", "max", (1, 256, 56, 56), "float32 uint8", 2),
    *layer("squeezenet-ceil", "max", (1, 128, 54, 54), "float32", 3, 2, ceil_mode=True),
    *layer("yolo-sppf", "max", (1, 256, 20, 20), "float32 uint8", 5, 1, 2),
    *layer("yolo-spp13", "max", (1, 512, 19, 19), "float32", 13, 1, 6),
    *layer("lenet", "max", (1, 6, 28, 28), "float32", 2),
    *layer("unet3d", "max", (1, 32, 48, 48, 48), "float32", 2),
    *layer("segnet-indices", "max_indices", (1, 64, 90, 120), "float32", 2),
    *layer("inception-avg", "avg", (1, 288, 35, 35), "float32 float16 uint8", 3, 1, 1),
    *layer("densenet-transition", "avg", (1, 128, 56, 56), "float32 uint8", 2),
    *layer("resnet-global", "avg", (1, 2048, 7, 7), "float32 uint8", 7),
    *layer("squeeze-excite", "avg", (1, 96, 56, 56), "float32", 56),
    *layer("l2-3x3", "l2", (1, 64, 56, 56), "float32", 3, 2),
    Case("video-4k-downscale", "avg", (1, 2160, 3840, 3), "uint8", "NHWC", 4),
    Case("heatmap-nms", "max", (1, 1, 1024, 1024), "float32", "NCHW", 9, 1, 4),
    *layer("conv3x3", "im2col", (1, 64, 56, 56), "float32 uint8", 3, 1, 1),
    *layer("conv7x7-stem", "im2col", (1, 3, 224, 224), "float32", 7, 2, 3),
    *layer("vit-patches", "im2col", (8, 3, 224, 224), "float32", 16, 16),
]


def suite(options: Namespace) -> Suite:
    cases = [replace(case, seed=options.seed) for case in CASES]
    return Suite("layers", cases, contenders(*LAYER_PEERS))
