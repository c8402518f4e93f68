"""Layers of real networks, in batches that are several times larger than a GPU's cache."""

from poolwright.bench.cases import layer


def first(cases):
    return [case for case in cases if not case.channels_last]


# Name, operation, channels-first shape, types; then kernel, stride and padding.
LAYERS = [
    *layer("resnet-stem", "max", (128, 64, 112, 112), "float32 float16", 3, 2, 1),
    *layer("vgg-pool3", "max", (128, 256, 56, 56), "float16", 2),
    *layer("yolo-sppf", "max", (512, 256, 20, 20), "float16", 5, 1, 2),
    *layer("unet3d", "max", (8, 32, 96, 96, 96), "float16", 2),
    *layer("inception-avg", "avg", (256, 288, 35, 35), "float32 float16", 3, 1, 1),
    *layer("resnet-global", "avg", (1024, 2048, 7, 7), "float16", 7),
    *layer("segnet-indices", "max_indices", (32, 64, 180, 240), "float32", 2),
    *first(layer("conv3x3", "im2col", (64, 64, 56, 56), "float32 float16", 3, 1, 1)),
]

# Shapes of other kinds, which the choice of tiles was also fitted to.
OTHERS = [
    *layer("alexnet-pool1", "max", (512, 64, 55, 55), "float32", 3, 2),
    *layer("googlenet-branch", "max", (1024, 480, 14, 14), "bfloat16", 3, 1, 1),
    *layer("densenet-transition", "avg", (512, 256, 28, 28), "bfloat16", 2),
    *layer("inception-stem", "max", (96, 64, 147, 147), "float16", 3, 2),
    *layer("squeeze-excite", "avg", (256, 144, 56, 56), "float16", 56),
    *layer("yolo-spp9", "max", (512, 512, 13, 13), "float32", 9, 1, 4),
    *layer("pspnet-bins", "adaptive_avg", (64, 512, 65, 65), "float16", 6),
    *layer("m5-audio", "max", (256, 128, 2000), "float32", 4),
    *first(layer("conv7x7-stem", "im2col", (64, 3, 224, 224), "float16", 7, 2, 3)),
    *first(layer("vit-patches", "im2col", (512, 3, 224, 224), "float16", 16)),
]

# No schedule or rule was changed on account of these.
UNSEEN = [
    *layer("resnest-down", "avg", (256, 128, 56, 56), "float16", 3, 2, 1),
    *layer("ssd-pool3", "max", (64, 256, 75, 75), "float32", 2, ceil_mode=True),
    *layer("centernet-peaks", "max", (48, 80, 128, 128), "float32", 3, 1, 1),
    *layer("cbam-global", "max", (512, 1024, 14, 14), "bfloat16", 14),
    *layer("i3d-branch", "max", (256, 192, 8, 14, 14), "float16", 3, 1, 1),
    *layer("googlenet-aux", "avg", (1024, 512, 14, 14), "float32", 5, 3),
]

SUITES = {"layers": LAYERS, "others": OTHERS, "unseen": UNSEEN}
