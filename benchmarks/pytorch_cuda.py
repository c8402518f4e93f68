"""The `torch` suite on an NVIDIA GPU: forward plus backward, against eager PyTorch."""

from benchmarks.pytorch import CONTENDERS, Job
from poolwright.bench.cases import layer
from poolwright.bench.harness import Suite

CASES = [
    *layer("resnet-stem", "max", (128, 64, 112, 112), "float32 float16", 3, 2, 1),
    *layer("vgg-pool3", "max", (128, 256, 56, 56), "float16", 2),
    *layer("yolo-sppf", "max", (256, 512, 20, 20), "float16", 5, 1, 2),
    *layer("unet3d", "max", (8, 32, 96, 96, 96), "float16", 2),
    *layer("inception-avg", "avg", (256, 288, 35, 35), "float32 float16", 3, 1, 1),
    *layer("densenet-transition", "avg", (256, 128, 56, 56), "float16", 2),
    *layer("resnet-global", "adaptive_avg", (1024, 2048, 7, 7), "float16", 1),
    *layer("segnet-indices", "max_indices", (32, 64, 180, 240), "float32", 2),
    *layer("segnet-unpool", "unpool", (32, 64, 180, 240), "float32", 2),
    *layer("conv3x3", "im2col", (32, 64, 56, 56), "float32", 3, 1, 1),
    *layer("small-batch", "max", (8, 64, 56, 56), "float32", 3, 2, 1),
]


def suite():
    jobs = [Job(case, True, device="cuda") for case in CASES]
    return Suite("torch", jobs, CONTENDERS)
