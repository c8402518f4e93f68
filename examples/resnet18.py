"""ResNet-18 on poolwright's convolution and pooling, beside the same network in PyTorch.

The weights are timm's `resnet18.a1_in1k` (Ross Wightman, Apache 2.0), from Hugging Face.
"""

import argparse
import timeit

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from skimage import data
from torch.nn import functional

import poolwright as pw

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
EPSILON = 1e-5
BLOCKS = [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]


class ResNet18:
    """Takes (N, H, W, 3). Each batch normalisation is folded into the convolution before it."""

    def __init__(self, state):
        self.layers = {"fc": (state["fc.weight"][:, None, None], state["fc.bias"])}
        self.plans = {}
        for key, weights in state.items():
            if weights.ndim == 4:
                name = key.removesuffix(".weight")
                mean, variance, gain, offset = norm_after(name, state)
                scale = gain / np.sqrt(variance + EPSILON)
                weights = weights.transpose(0, 2, 3, 1) * scale[:, None, None, None]
                self.layers[name] = weights, offset - mean * scale

    def conv(self, x, name, **options):
        """A layer's plan is made, and its weights are packed, on its first use with each shape."""
        if (name, x.shape) not in self.plans:
            weights, bias = self.layers[name]
            layer = pw.Conv(weights, bias, padding=weights.shape[1] // 2, **options)
            self.plans[name, x.shape] = layer.configure(pw.TensorSpec(x.shape, x.dtype, "NHWC"))
        return self.plans[name, x.shape].run(x)

    def __call__(self, x):
        x = self.conv(x, "conv1", stride=2)
        x = pw.max_pool(x, 3, stride=2, padding=1, layout="NHWC", activation="relu")
        for block in BLOCKS:
            shrinks = f"{block}.downsample.0" in self.layers
            y = self.conv(x, f"{block}.conv1", stride=1 + shrinks, activation="relu")
            y = self.conv(y, f"{block}.conv2")
            y += self.conv(x, f"{block}.downsample.0", stride=2) if shrinks else x
            x = np.maximum(y, 0, out=y)
        return self.conv(pw.avg_pool(x, "global", layout="NHWC"), "fc")[:, 0, 0]


def norm_after(conv, state):
    name = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
    return [state[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]


def in_pytorch(x, state):
    """The network as it was trained, on (N, 3, H, W)."""

    def conv(x, name, stride=1):
        weights = state[f"{name}.weight"]
        y = functional.conv2d(x, weights, None, stride, weights.shape[-1] // 2)
        return functional.batch_norm(y, *norm_after(name, state), eps=EPSILON)

    x = functional.max_pool2d(conv(x, "conv1", 2).relu(), 3, 2, 1)
    for block in BLOCKS:
        shrinks = f"{block}.downsample.0.weight" in state
        y = conv(conv(x, f"{block}.conv1", 1 + shrinks).relu(), f"{block}.conv2")
        x = (y + (conv(x, f"{block}.downsample.0", 2) if shrinks else x)).relu()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", help="a photograph (default: scikit-image's cat)")
    path = parser.parse_args().picture
    photo = ImageOps.exif_transpose(Image.open(path)) if path else Image.fromarray(data.cat())
    photo = ImageOps.fit(photo.convert("RGB"), (224, 224))
    x = (np.asarray(photo, np.float32)[None] / 255 - MEAN) / DEVIATION

    state = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    tensors = {name: torch.from_numpy(array) for name, array in state.items()}
    network, planes = ResNet18(state), torch.from_numpy(x.transpose(0, 3, 1, 2).copy())
    calls = {"poolwright": lambda: network(x), "PyTorch": lambda: in_pytorch(planes, tensors)}
    logits = []
    for name, call in calls.items():
        seconds = min(timeit.repeat(call, number=1, repeat=5))
        logits.append(np.asarray(call())[0])
        print(f"{name:10}  {seconds * 1e3:5.1f} ms  ImageNet classes {(-logits[-1]).argsort()[:5]}")
    np.testing.assert_allclose(*logits, atol=1e-3)
    print(f"The logits differ by at most {abs(logits[0] - logits[1]).max():.1e}.")


if __name__ == "__main__":
    main()
