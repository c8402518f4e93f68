"""Whole networks with random weights, before and after `convert`: milliseconds and their ratio.

It needs the dependency group `models`. The two take turns in one process, on the same weights:
times differ more between processes than most networks gain. Training is a step of SGD.
"""

import argparse
import copy
import itertools
import os
import re
from importlib import import_module
from statistics import median
from time import perf_counter

import torch

import poolwright.torch

# The module and function that make it, the function's keywords, and the shape of one input.
NETWORKS = {
    "resnet-50": ("torchvision.models", "resnet50", {}, (3, 224, 224)),
    "inception-v3": (
        "torchvision.models",
        "inception_v3",
        {"aux_logits": False, "init_weights": False, "dropout": 0},
        (3, 299, 299),
    ),
    "densenet-121": ("torchvision.models", "densenet121", {}, (3, 224, 224)),
    "yolo-v8n": (
        "ultralytics.nn.tasks",
        "DetectionModel",
        {"cfg": "yolov8n.yaml", "verbose": False},
        (3, 320, 320),
    ),
    "poolformer-s12": ("timm.models", "poolformer_s12", {}, (3, 224, 224)),
    "unet-3d": ("monai.networks.nets", "BasicUNet", {"features": (16,) * 6}, (1, 48, 48, 48)),
}


def step(model, x, optimiser):
    with torch.set_grad_enabled(model.training):
        y = model(x)
        y = y["scores"] if isinstance(y, dict) else y[0] if isinstance(y, tuple) else y
        if model.training:
            optimiser.zero_grad()
            y.square().mean().backward()
            optimiser.step()
    if x.is_cuda:
        torch.cuda.synchronize()
    return y


def race(plain, x, options):
    """Each one's median time, and the median of plain over converted, turn by turn."""
    shared = {id(tensor): tensor for tensor in (*plain.parameters(), *plain.buffers())}
    models = [plain, poolwright.torch.convert(copy.deepcopy(plain, shared))]
    models = [*map(torch.compile, models)] if options.compile else models
    optimiser = torch.optim.SGD(plain.parameters(), 0)
    wanted, actual = (step(model, x, optimiser) for model in models)
    torch.testing.assert_close(actual, wanted, rtol=0, atol=0.05 * wanted.abs().max().item())
    times, end = ([], []), perf_counter() + options.seconds
    while len(times[0]) < 4 or perf_counter() < end:
        for which in (0, 1) if len(times[0]) % 2 else (1, 0):
            start = perf_counter()
            step(models[which], x, optimiser)
            times[which].append(1e3 * (perf_counter() - start))
    return *map(median, times), median(a / b for a, b in zip(*times, strict=True))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run, by name")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="for each case")
    parser.add_argument("--compile", action="store_true", help="both, with torch.compile")
    options = parser.parse_args()
    os.environ["YOLO_OFFLINE"] = "true"  # or importing it would look for a network
    torch.set_num_threads(options.threads)
    for case in itertools.product(NETWORKS, ("inference", "training"), ("first", "last")):
        if re.search(options.only, name := "{}/{}/channels-{}".format(*case)):
            library, maker, keywords, shape = NETWORKS[case[0]]
            last = torch.channels_last if len(shape) == 3 else torch.channels_last_3d
            place = {"memory_format": last if case[2] == "last" else torch.contiguous_format}
            model = getattr(import_module(library), maker)(**keywords).to(options.device, **place)
            x = torch.randn(options.batch, *shape).to(options.device, **place)
            figures = race(model.train(case[1] == "training"), x, options)
            print("{:42}{:9.2f}{:9.2f}{:7.3f}".format(name, *figures), flush=True)


if __name__ == "__main__":
    main()
