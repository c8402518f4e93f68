"""The `levels` suite: four levels of a pyramid in memory, against tinybrain, at drawn sizes.

tinybrain takes the mode of each level from the one before, so only its first level is the same.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

import poolwright as pw
from poolwright.bench.harness import FLOOR, Run, Suite

LEVELS = 4
TYPES = {"avg": ("uint8", "uint16", "float32"), "mode": ("uint8", "uint16", "uint32", "uint64")}
LONGEST = {2: 4096, 3: 256}  # axis, by rank
OBJECT_SIDES = (40, 12)  # cells


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    shape: tuple[int, ...]
    side: int = 0  # of a labelled object

    @property
    def id(self):
        return f"{self.groups[0]}/{self.dtype}/{'x'.join(map(str, self.shape))}"

    @property
    def groups(self):
        kind = f"labels of {self.side}" if self.side else "means"
        return f"{len(self.shape)}-D {kind}", kind

    @property
    def tolerance(self):
        return 1e-5, int(self.op == "avg" and "int" in self.dtype)  # tinybrain rounds down

    def traffic(self):
        read = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        return read, read // (2 ** len(self.shape) - 1)

    def input(self):
        if not self.side:
            return np.random.default_rng(0).integers(0, 256, self.shape, "uint8").astype(self.dtype)
        return objects(len(self.shape), self.side)[tuple(map(slice, self.shape))].astype(self.dtype)


@functools.cache
def objects(rank, side):
    """Labelled objects that fill the space: each cell has the label of the nearest seed."""
    from scipy.ndimage import distance_transform_edt

    rng, seeds = np.random.default_rng(0), np.zeros([LONGEST[rank]] * rank, "int64")
    count = seeds.size // side**rank
    seeds.flat[rng.integers(seeds.size, size=count)] = rng.integers(1, 2**62, count)
    nearest = distance_transform_edt(seeds == 0, return_distances=False, return_indices=True)
    return seeds[tuple(nearest)]


def comparable(case, x, first):
    """The whole blocks of the first level, but for labels only those that cannot be tied."""
    halves = (2,) * x.ndim
    first = first[tuple(slice(size // 2) for size in x.shape)]
    return first * (pw.max_pool(x, halves) == pw.min_pool(x, halves)) if case.side else first


def ours(case, threads):
    x = case.input()
    call = functools.partial(pw.pyramid, x, (2,) * x.ndim, levels=LEVELS, op=case.op)
    yield Run(call, lambda levels: comparable(case, x, levels[0]))


def tinybrain(case, threads):
    import tinybrain

    x = case.input()
    halve = tinybrain.downsample_segmentation if case.side else tinybrain.downsample_with_averaging
    fortran = np.atleast_3d(x.T)  # the order for which it has compiled code
    call = functools.partial(halve, fortran, (2, 2, x.ndim - 1), num_mips=LEVELS)
    yield Run(call, lambda levels: comparable(case, x, levels[0].squeeze().T))


def suite(options):
    rng, cases = np.random.default_rng(options.seed), []
    for op, dtypes in TYPES.items():
        for side in OBJECT_SIDES if op == "mode" else (0, 0):
            for dtype in dtypes:
                for rank in (2, 3):
                    shape = rng.integers(LONGEST[rank] // (6 - rank), LONGEST[rank], rank)
                    cases.append(Case(op, dtype, tuple(shape.tolist()), side))
    racing = {"poolwright": f"{__name__}:ours", "tinybrain": f"{__name__}:tinybrain"}
    return Suite("levels", cases, racing | {"floor": FLOOR})
