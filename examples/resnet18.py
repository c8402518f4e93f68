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
        self.fc = state["fc.weight"].T, state["fc.bias"]
        self.layers = {}
        for key, weights in state.items():
            if weights.ndim == 4:
                name = key.removesuffix(".weight")
                mean, variance, gain, offset = norm_after(name, state)
                scale = gain / np.sqrt(variance + EPSILON)
                weights = weights.transpose(0, 2, 3, 1) * scale[:, None, None, None]
                self.layers[name] = np.ascontiguousarray(weights), offset - mean * scale

    def conv(self, x, name, stride=1):
        weights, bias = self.layers[name]
        padding = weights.shape[1] // 2
        return pw.conv(x, weights, bias, stride=stride, padding=padding, layout="NHWC")

    def __call__(self, x):
        x = relu(pw.max_pool(self.conv(x, "conv1", 2), 3, stride=2, padding=1, layout="NHWC"))
        for block in BLOCKS:
            shrinks = f"{block}.downsample.0" in self.layers
            y = self.conv(relu(self.conv(x, f"{block}.conv1", 1 + shrinks)), f"{block}.conv2")
            y += self.conv(x, f"{block}.downsample.0", 2) if shrinks else x
            x = relu(y)
        return pw.avg_pool(x, "global", layout="NHWC")[:, 0, 0] @ self.fc[0] + self.fc[1]


def relu(x):
    return np.maximum(x, 0, out=x)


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
        print(f"{name:10}  {seconds * 1e3:4.0f} ms  ImageNet classes {(-logits[-1]).argsort()[:5]}")
    np.testing.assert_allclose(*logits, atol=1e-3)
    print(f"The logits differ by at most {abs(logits[0] - logits[1]).max():.1e}.")


if __name__ == "__main__":
    main()
