"""The `networks` suite: layers of real networks that `layers` does not hold."""

from dataclasses import replace

from poolwright.bench.cases import layer
from poolwright.bench.harness import Suite
from poolwright.bench.peers import LAYER_PEERS, contenders

# Name, operation, channels-first shape, types; then kernel, stride and padding.
CASES = [
    *layer("alexnet-pool1", "max", (1, 64, 55, 55), "float32 uint8", 3, 2),
    *layer("alexnet-pool5", "max", (1, 256, 13, 13), "float32", 3, 2),
    *layer("vgg-pool1", "max", (1, 64, 224, 224), "float32 int8", 2),
    *layer("vgg-pool5", "max", (1, 512, 14, 14), "float32", 2),
    *layer("googlenet-branch", "max", (1, 480, 14, 14), "float32 uint8", 3, 1, 1),
    *layer("googlenet-aux", "avg", (1, 512, 14, 14), "float32", 5, 3),
    *layer("inception-stem", "max", (1, 64, 147, 147), "float32", 3, 2),
    *layer("inception-8x8", "avg", (1, 1280, 8, 8), "float32", 3, 1, 1, count_include_pad=True),
    *layer("shufflenet-stem", "max", (1, 24, 112, 112), "float32 uint8", 3, 2, 1),
    *layer("resnest-down", "avg", (1, 128, 56, 56), "float32", 3, 2, 1, count_include_pad=True),
    *layer("poolformer-mixer", "avg", (1, 64, 56, 56), "float32 float16", 3, 1, 1),
    *layer("mobilenet-global", "avg", (1, 1280, 7, 7), "float16 int8", 7),
    *layer("efficientnet-squeeze", "avg", (1, 32, 112, 112), "float32", 112),
    *layer("cbam-global", "max", (1, 256, 56, 56), "float32", 56),
    *layer("tiny-yolo-pool1", "max", (1, 16, 416, 416), "float32 int8", 2),
    *layer("yolo-spp9", "max", (1, 512, 13, 13), "float32", 9, 1, 4),
    *layer("ssd-pool3", "max", (1, 256, 75, 75), "float32", 2, ceil_mode=True),
    *layer("centernet-peaks", "max", (1, 80, 128, 128), "float32", 3, 1, 1),
    *layer("pspnet-bins", "avg", (1, 512, 60, 60), "float32", 10),
    *layer("enet-indices", "max_indices", (1, 16, 256, 256), "float32", 2),
    *layer("cifar-batch", "max", (128, 32, 32, 32), "float32", 2),
    *layer("keyword-spotting", "avg", (1, 64, 25, 5), "int8", (25, 5)),
    *layer("c3d-pool2", "max", (1, 128, 16, 56, 56), "float32", 2),
    *layer("i3d-branch", "max", (1, 192, 8, 14, 14), "float32", 3, 1, 1),
    *layer("m5-audio", "max", (1, 128, 2000), "float32", 4),
    *layer("textcnn-global", "max", (32, 100, 200), "float32", 200),
    *layer("clip-patches", "im2col", (1, 3, 224, 224), "float32", 14),
    *layer("pointnet-global", "max", (1, 1024, 1024), "float32", 1024),
]


def suite(options):
    cases = [replace(case, seed=options.seed) for case in CASES]
    return Suite("networks", cases, contenders(*LAYER_PEERS))
