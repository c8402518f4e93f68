"""The `models` suite: whole networks with random weights, before and after `convert`.

It needs the dependency group `models`. A case is named for what is timed: inference, or training
(a step of SGD). On a GPU the convolutions are in TF32, as is PyTorch's default.
"""

import os
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from benchmarks.pytorch import KEEP_MEMORY
from poolwright.bench.harness import OURS, Run, Suite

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


@dataclass(frozen=True)
class Job:
    network: str
    training: bool
    batch: int
    last: bool
    device: str

    tolerance = (2e-2, 2e-2)

    @property
    def groups(self):
        return (f"{'training' if self.training else 'inference'}/batch-{self.batch}",)

    @property
    def id(self):
        return f"{self.groups[0]}/{self.network}/channels-{'last' if self.last else 'first'}"


def runs(job, threads, converted):
    os.environ["YOLO_OFFLINE"] = "true"  # or importing it would look for a network
    import torch

    import poolwright.torch

    torch.set_num_threads(threads)
    library, name, keywords, shape = NETWORKS[job.network]
    make = getattr(import_module(library), name)
    torch.manual_seed(0)
    last = torch.channels_last if len(shape) == 3 else torch.channels_last_3d
    place = {"device": job.device, "memory_format": last if job.last else torch.contiguous_format}
    model = make(**keywords).to(**place).train(job.training)
    x = torch.randn(job.batch, *shape).to(**place)
    optimiser = torch.optim.SGD(model.parameters(), 1e-6)
    if converted:
        poolwright.torch.convert(model)

    def call():
        with torch.set_grad_enabled(job.training):
            y = model(x)
            y = y["scores"] if isinstance(y, dict) else y[0] if isinstance(y, tuple) else y
            if job.training:
                optimiser.zero_grad()
                y.square().mean().backward()
                optimiser.step()
        return y

    wait = None if job.device == "cpu" else lambda _: torch.cuda.synchronize()
    yield Run(call, lambda y: y.detach().cpu().numpy(), wait=wait)


ours, theirs = partial(runs, converted=True), partial(runs, converted=False)


def suite(options):
    jobs = [
        Job(network, training, batch, last, options.device)
        for batch in ((1,) if options.device == "cpu" else (1, 64))
        for training in (False, True)
        for network in NETWORKS
        for last in (False, True)
    ]
    contenders = {OURS: f"{__name__}:ours", "torch": f"{__name__}:theirs"}
    return Suite("models", jobs, contenders, KEEP_MEMORY)
