"""The `torch` suite: single layers of `torch.nn`, before and after `convert`.

A case's name starts with what is timed: forward, training (forward and backward), random-forward
or random-training. On both sides glibc keeps freed memory, so no page faults are timed.
"""

import random
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import draws, networks
from poolwright.bench import layers
from poolwright.bench.cases import Case, layer
from poolwright.bench.harness import OURS, Run, Suite

FLOATS = ("float32", "float64", "float16", "bfloat16")
QUANTISED = ("uint8", "int8")
MORE_LAYERS = [
    *layer("psp-adaptive", "adaptive_avg", (2, 256, 64, 64), "float32", 6),
    *layer("roi-adaptive", "adaptive_max", (8, 256, 25, 38), "float32", 7),
    *layer("segnet-unpool", "unpool", (2, 64, 90, 120), "float32", 2),
]
CONTENDERS = {OURS: f"{__name__}:ours", "torch": f"{__name__}:theirs"}
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


@dataclass(frozen=True)
class Job:
    case: Case
    training: bool
    source: str = ""
    device: str = "cpu"

    @property
    def mode(self):
        return self.source + ("training" if self.training else "forward")

    @property
    def id(self):
        return f"{self.mode}/{self.case.id}"

    @property
    def groups(self):
        return self.mode, f"{self.mode}, channels {'last' if self.case.channels_last else 'first'}"

    @property
    def tolerance(self):
        if self.case.is_integer:
            return self.case.tolerance
        return (2e-3, 2e-3) if self.case.dtype in ("float32", "float64") else (0.1, 0.1)


def module_for(case, nn):
    rank = len(case.windows)
    if case.op == "im2col":
        return nn.Unfold(case.kernel, case.dilation, case.padding, case.stride)
    window = case.kernel, case.stride, case.padding
    name, *arguments = {
        "max": ("MaxPool", *window, case.dilation, False, case.ceil_mode),
        "max_indices": ("MaxPool", *window, case.dilation, True, case.ceil_mode),
        "avg": ("AvgPool", *window, case.ceil_mode, case.count_include_pad),
        "l2": ("LPPool", 2, case.kernel, case.stride, case.ceil_mode),
        "unpool": ("MaxUnpool", *window),
        "adaptive_avg": ("AdaptiveAvgPool", case.kernel),
        "adaptive_max": ("AdaptiveMaxPool", case.kernel),
    }[case.op]
    return getattr(nn, f"{name}{rank}d")(*arguments)


def tensor_for(job, torch):
    case, dtype = job.case, getattr(torch, job.case.dtype)
    if job.device == "cpu":
        cells = case.input()
        x = torch.from_numpy(cells.view(f"i{cells.itemsize}")).view(dtype)
    else:
        x = torch.rand(case.shape, dtype=dtype, device=job.device)
    x = x.movedim(-1, 1) if case.channels_last else x
    return torch._make_per_tensor_quantized_tensor(x, 1.0, 0) if case.is_integer else x


def runs(job, threads, converted):
    import warnings

    import torch

    import poolwright.torch

    warnings.simplefilter("ignore")  # quantised tensors are deprecated
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    torch.ones(1 << 20).sum()  # starts PyTorch's threads
    module, inputs = module_for(job.case, torch.nn).to(job.device), [tensor_for(job, torch)]
    if job.case.op == "unpool":
        inputs = torch.nn.MaxPool2d(job.case.kernel, return_indices=True)(*inputs)
    if converted:
        poolwright.torch.convert(module)

    def forward():
        y = module(*inputs)
        return y[0] if type(y) is tuple else y

    def layer_step():
        return torch.autograd.grad(forward(), inputs[0], incoming)[0]

    call = forward
    torch.set_grad_enabled(job.training)
    if job.training:
        call, incoming = layer_step, forward().clone()
        inputs[0].requires_grad_()
    if job.device == "cpu":
        yield Run(call, _array)
    else:
        # On CUDA, PyTorch 2.11 gets the channels-last gradient of a padded average wrong.
        is_wrong = job.case.op == "avg" and job.case.padding and job.case.channels_last
        result = (lambda _: None) if is_wrong else _array
        yield Run(call, result, wait=lambda _: torch.cuda.synchronize())


def _array(y):
    y = y.int_repr() if y.is_quantized else y.detach()
    return (y[:1] if y.ndim else y).cpu().double().numpy()


ours, theirs = partial(runs, converted=True), partial(runs, converted=False)


def pytorch_has(case, training):
    rank = len(case.windows)
    if not case.layout.startswith("N") or case.view == "flip" or case.op in ("min", "sum"):
        return False
    if case.dtype not in FLOATS:
        quantised = case.op in ("max", "avg") and case.dtype in QUANTISED
        return quantised and not training and rank == 2 and case.dilation == 1
    if case.op == "im2col":
        return rank == 2
    if case.op in ("avg", "l2") and rank == 3 and case.dtype not in FLOATS[:2]:
        return False
    return case.op.startswith("max") or (
        case.dilation == 1 and not (case.op == "l2" and case.padding)
    )


def suite(options):
    rng = random.Random(options.seed)
    drawn = [draws.draw(rng, min(options.max_bytes, 16e6)) for _ in range(options.count)]
    named = [*layers.CASES, *networks.CASES, *MORE_LAYERS]
    jobs = [
        Job(replace(case, seed=options.seed), training, source)
        for source, cases in (("", named), ("random-", drawn))
        for training in (False, True)
        for case in cases
        if pytorch_has(case, training)
    ]
    return Suite("torch", jobs, CONTENDERS, KEEP_MEMORY)
