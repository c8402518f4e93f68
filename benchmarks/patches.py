"""The `patches` suite: im2col and col2im in one to three axes, against unfold, fold and NumPy."""

import math
import random
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from poolwright.bench.cases import Case, layer
from poolwright.bench.harness import FLOOR, Run, Suite
from poolwright.core.dtypes import sum_dtype


@dataclass(frozen=True)
class Patching(Case):
    """A case whose `op` is "im2col" or "col2im". `shape` is the image's either way."""

    patches: str | None = None

    @property
    def id(self):
        return "/".join(filter(None, (super().id, self.patches)))

    @property
    def groups(self):
        if self.name.startswith("drawn"):
            return (f"{self.op}, drawn",)
        return (self.op, f"{self.op} {len(self.windows)}-D")

    @property
    def tolerance(self):
        if self.op == "im2col":
            return 0, 0
        # The peers round to float16 after each addition.
        return (1e-2, 2e-3 * self.taps) if self.dtype == "float16" else (1e-4, 1e-4)

    @property
    def window(self):
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    @property
    def is_transposed(self):
        """Whether the matrix is not in the orientation that its layout has by default."""
        return self.patches == ("columns" if self.channels_last else "rows")

    def traffic(self):
        image, matrix = Case.traffic(replace(self, op="im2col"))
        if self.op == "im2col":
            return image, matrix
        dtype = np.dtype(self.dtype)
        return matrix, image // dtype.itemsize * sum_dtype(dtype).itemsize

    def input(self):
        if self.op == "im2col":
            return super().input()
        channels = self.shape[self.layout.index("C")]
        matrix = channels * self.taps, math.prod(window.count for window in self.windows)
        shape = matrix if self.channels_last == self.is_transposed else matrix[::-1]
        return Case.input(replace(self, shape=(self.shape[0], *shape), layout="NCW"))


def both_ways(name, shape, dtypes, *window, patches=(None, None), **options):
    """im2col in each of `dtypes`, and col2im in the first; `patches` is for each layout."""
    cases = layer(name, "im2col", shape, dtypes, *window, **options)
    cases += layer(name, "col2im", shape, dtypes.split()[0], *window, **options)
    return [Patching(**vars(case), patches=patches[case.channels_last]) for case in cases]


# Name, channels-first shape, types; then kernel, stride and padding.
CASES = [
    *both_ways("conv3x3", (1, 64, 56, 56), "float32 float16 uint8", 3, 1, 1),
    *both_ways("conv3x3", (1, 64, 56, 56), "float32 uint8", 3, 1, 1, patches=("rows", "columns")),
    *both_ways("conv3x3-b16", (16, 64, 56, 56), "float32", 3, 1, 1),
    *both_ways("conv3x3-s2", (1, 128, 56, 56), "float32 uint8", 3, 2, 1),
    *both_ways("conv3x3-7px", (2, 512, 7, 7), "float32 uint8", 3, 1, 1),
    *both_ways("conv7x7-stem", (1, 3, 224, 224), "float32 uint8", 7, 2, 3),
    *both_ways("vit-patches", (8, 3, 224, 224), "float32 uint8", 16, 16),
    *both_ways("swin-patches", (8, 3, 224, 224), "float32", 4, 4),
    *both_ways("atrous", (1, 45, 65, 65), "float32", 3, 1, 6, dilation=6),
    *both_ways("lenet", (1, 6, 14, 14), "float64", 5, 1),
    *both_ways("rgb3x3", (1, 3, 240, 320), "float32 uint8", 3, 1, 1),
    *both_ways("grey3x3", (1, 1, 480, 640), "float32 uint8", 3, 1, 1),
    *both_ways("tiles", (1, 3, 704, 704), "float32", 256, 224),
    *both_ways("speech-frames", (4, 1, 160_000), "float32 int16", 400, 160),
    *both_ways("conv1d", (2, 80, 3000), "float32", 3, 1, 1),
    *both_ways("conv3d", (1, 8, 16, 28, 28), "float32", 3, 1, 1),
    *both_ways("volume-tiles", (1, 1, 80, 80, 80), "float32", 32, 24),
]


def drawn(seed, count):
    """Cases that nobody tuned for, whose matrices have 50 KB to 20 MB."""
    rng = random.Random(seed)
    while count:
        rank = rng.choice((1, 2, 2, 2, 3))
        kernel = rng.choice((2, 3, 3, 3, 4, 5, 7, 9, 12, 16, 25, 64)[: 7 if rank == 3 else None])
        stride = rng.choice((1, 1, 2, kernel, rng.randint(1, kernel)))
        dilation = rng.choice((1, 1, 1, 1, 1, 2))
        padding = rng.choice((0, dilation * (kernel - 1) // 2))
        size = [dilation * kernel + int(2 ** rng.uniform(2, 7 + 8 / rank**2)) for _ in range(rank)]
        shape = rng.choice((1, 1, 3)), rng.choice((1, 3, int(2 ** rng.uniform(1, 8)))), *size
        dtype = rng.choice(("uint8", "int16", "float16", "float32", "float32", "float64"))
        patches = rng.choice([(None, None)] * 3 + [("rows", "columns")])
        name = f"drawn-{'x'.join(map(str, shape))}-k{kernel}s{stride}p{padding}d{dilation}"
        window = kernel, stride, padding
        case = rng.choice(
            both_ways(name, shape, dtype, *window, dilation=dilation, patches=patches)
        )
        if 5e4 < max(case.traffic()) < 2e7:
            count -= 1
            yield case


def ours(case, threads):
    import poolwright as pw

    options = {**case.window, "layout": case.layout, "patches": case.patches}
    x = case.input()
    spec = pw.TensorSpec(x.shape, x.dtype, case.layout if case.op == "im2col" else None)
    if case.op == "im2col":
        operator = pw.Im2Col(case.kernel, **case.window, patches=case.patches)
        call = partial(pw.im2col, x, case.kernel, **options)
    else:
        operator = pw.Col2Im(case.shape, case.kernel, **options)
        call = partial(pw.col2im, x, case.shape, case.kernel, **options)
    yield Run(call, label=operator.configure(spec).name)


def pytorch(case, threads):
    from torch.nn import functional

    if len(case.windows) == 2:
        yield from _on_tensors(case, threads, functional.unfold, functional.fold)


def unfold_nd(case, threads):
    import unfoldNd

    # Both take a kernel and an index for each pair of taps, which large tiles have no room for.
    if len(case.windows) != 2 and case.taps < 1000:
        yield from _on_tensors(case, threads, unfoldNd.unfoldNd, unfoldNd.foldNd)


def _on_tensors(case, threads, unfold, fold):
    import torch

    if case.channels_last or case.patches or case.is_integer:
        return
    torch.set_num_threads(threads)
    x = torch.from_numpy(case.input())
    function = partial(unfold, x) if case.op == "im2col" else partial(fold, x, case.shape[2:])
    yield Run(partial(function, case.kernel, **case.window), torch.Tensor.numpy)


def strided_copy(case, threads):
    from poolwright.bench.peers import slices

    if case.op == "im2col" and not case.is_transposed:
        yield from slices.runs(case, threads)


def suite(options):
    racing = {"poolwright": ours, "torch": pytorch, "unfoldNd": unfold_nd, "numpy": strided_copy}
    names = {name: f"{__name__}:{function.__name__}" for name, function in racing.items()}
    cases = [*CASES, *drawn(options.seed, options.count)]
    cases = [replace(case, seed=options.seed) for case in cases]
    return Suite("patches", cases, {**names, "floor": FLOOR})
