"""The `conv` suite: convolution by tiles, against one whole patch matrix and against PyTorch."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from poolwright.bench.cases import Case, layer
from poolwright.bench.harness import Run, Suite


@dataclass(frozen=True)
class Convolving(Case):
    outputs: int = 1

    @property
    def groups(self):
        return ("conv",)

    @property
    def tolerance(self):
        return 1e-4, 1e-3

    def parameters(self):
        """The weights, in the order that goes with the layout, and the bias."""
        rng = np.random.default_rng(self.seed)
        channels, kernel = self.shape[self.layout.index("C")], [w.kernel for w in self.windows]
        shape = (*kernel, channels) if self.channels_last else (channels, *kernel)
        weights = rng.standard_normal((self.outputs, *shape), np.float32) / 8
        return weights, rng.standard_normal(self.outputs, np.float32)


def convolution(name, shape, outputs, *window):
    cases = layer(name, "im2col", shape, "float32", *window)
    return [Convolving(**vars(case) | {"op": "conv"}, outputs=outputs) for case in cases]


# Name, channels-first shape, output channels; then kernel, stride and padding.
CASES = [
    *convolution("resnet-stem", (1, 3, 224, 224), 64, 7, 2, 3),
    *convolution("resnet-56px", (1, 64, 56, 56), 64, 3, 1, 1),
    *convolution("resnet-56px-b8", (8, 64, 56, 56), 64, 3, 1, 1),
    *convolution("resnet-28px", (1, 128, 28, 28), 128, 3, 1, 1),
    *convolution("resnet-7px-b8", (8, 512, 7, 7), 512, 3, 1, 1),
    *convolution("pointwise", (1, 256, 56, 56), 64, 1, 1, 0),
    *convolution("unet", (1, 16, 256, 256), 16, 3, 1, 1),
    *convolution("unet3d", (1, 16, 32, 32, 32), 16, 3, 1, 1),
    *convolution("speech", (1, 80, 3000), 128, 3, 1, 1),
]


def ours(case, threads):
    import poolwright as pw

    x, (weights, bias) = case.input(), case.parameters()
    window = {"stride": case.stride, "padding": case.padding}
    plan = pw.Conv(weights, bias, **window).configure(pw.TensorSpec(x.shape, x.dtype, case.layout))
    call = partial(pw.conv, x, weights, bias, layout=case.layout, **window)
    yield Run(call, label=plan.name, held_bytes=plan.workspace_bytes)


def whole_matrix(case, threads):
    """NumPy's strided copy into a prepared patch matrix, then one product."""
    from poolwright.bench.peers import slices

    (copy,) = slices.runs(replace(case, op="im2col"), threads)
    matrix, (weights, bias) = copy.result(None), case.parameters()
    weights, shape = weights.reshape(case.outputs, -1), list(case.pooled_shape)
    shape[case.layout.index("C")] = case.outputs

    def call():
        copy.call()
        if case.channels_last:
            result = matrix.reshape(-1, matrix.shape[-1]) @ weights.T
            result += bias
        else:
            result = weights @ matrix
            result += bias[:, None]
        return result.reshape(shape)

    yield Run(call)


def pytorch(case, threads):
    import torch

    torch.set_num_threads(threads)
    x, weights, bias = map(torch.from_numpy, (case.input(), *case.parameters()))
    place = -1 if case.channels_last else 1
    function = getattr(torch.nn.functional, f"conv{len(case.windows)}d")
    arguments = x.movedim(place, 1), weights.movedim(place, 1), bias, case.stride, case.padding
    yield Run(partial(function, *arguments), lambda y: y.movedim(1, place).numpy())


def suite(options):
    racing = {"poolwright": ours, "numpy": whole_matrix, "torch": pytorch}
    names = {name: f"{__name__}:{function.__name__}" for name, function in racing.items()}
    cases = [replace(case, seed=options.seed) for case in CASES]
    # Either would hold OpenBLAS to the kernels of another CPU.
    return Suite("conv", cases, names, dict.fromkeys(("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")))
