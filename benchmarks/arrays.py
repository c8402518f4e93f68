"""The `arrays` suite: volumes, label maps, rasters with gaps, and wide windows.

Each headline job has a geometric mean of its own. The sweeps show cost against window size.
"""

from dataclasses import replace

from benchmarks import peers
from poolwright.bench.cases import Case, layer
from poolwright.bench.harness import Suite
from poolwright.bench.peers import contenders


def dense(name, op, shape, dtype, kernel, **options):
    return Case(name, op, shape, dtype, "DHW"[-len(shape) :], kernel, **options)


def sliding(name, op, side, dtype, window, group=""):
    """A square window at every cell of a square image. Outside it, a mean counts zeros."""
    options = {"stride": 1, "padding": window // 2, "count_include_pad": op == "avg"}
    return dense(f"{name}-{window}", op, (side, side), dtype, window, group=group, **options)


VOLUMES = [
    *(
        dense("volume-2x2x2", "avg", shape, dtype, (2, 2, 2), view=view, group="2x2x2 mean")
        for dtype, shape in (("uint8", (256, 256, 512)), ("uint16", (256, 256, 256)))
        for view in ("", "fortran")
    ),
    dense("volume-2x2x2", "avg", (128, 256, 256), "float32", 2),
    dense("volume-2x2x2", "max", (128, 256, 256), "uint16", 2),
    dense("volume-1x2x2", "avg", (128, 256, 256), "uint8", (1, 2, 2)),
    dense("volume-3x3x3", "avg", (129, 255, 255), "uint8", 3),
    dense("volume-4x4x4", "avg", (128, 256, 256), "int16", 4),
    dense("image-2x2", "avg", (4096, 4096), "uint16", 2),
    dense("image-8x8", "sum", (4096, 4096), "uint8", 8),
    dense("mask-4x4", "max", (4096, 4096), "bool", 4),
]
LABELS = [
    *(
        dense("labels-2x2x2", "mode", (256, 288, 288), "uint32", 2, view=view, group="2x2x2 mode")
        for view in ("", "fortran")
    ),
    dense("labels-2x2x2", "mode", (128, 256, 256), "uint8", 2),
    dense("labels-2x2x2", "mode", (128, 128, 256), "uint64", 2),
    dense("labels-1x2x2", "mode", (128, 256, 256), "uint32", (1, 2, 2)),
    dense("labels-4x4", "mode", (2048, 2048), "uint8", 4),
]
RASTERS = [
    dense("raster-10", "nanmean", (4000, 4000), "float32", 10, group="mean skipping NaN"),
    dense("raster-2", "nanmean", (2000, 2000), "float32", 2, group="mean skipping NaN"),
    dense("raster-4", "nanmean", (2000, 2000), "float32", 4, group="mean skipping NaN"),
    dense("raster-50", "nanmean", (2000, 2000), "float32", 50, group="mean skipping NaN"),
    dense("raster-10", "nanmean", (2000, 2000), "float64", 10),
]
WIDE = [
    *(sliding("dilate", "max", 2048, "float32", window, "wide max") for window in (51, 101)),
    sliding("dilate", "max", 2048, "uint8", 101),
    sliding("erode", "min", 2048, "uint16", 51),
    *(sliding("blur", "avg", 2048, "float32", window, "wide mean") for window in (15, 51, 101)),
    sliding("blur", "avg", 2048, "uint8", 31),
    sliding("blur", "avg", 2048, "float32", 601),
    dense("moving-1001", "max", (1_000_000,), "float32", 1001, stride=1, padding=500),
    *(
        sliding("sweep", op, 1024, "float32", window)
        for op in ("max", "avg")
        for window in (3, 5, 9, 17, 33, 65, 129, 257)
    ),
]
TENSORS = [
    *layer("indices-2", "max_indices", (1, 64, 112, 112), "float32 uint8", 2, group="indices"),
    *layer("indices-3", "max_indices", (1, 64, 112, 112), "float32", 3, 2, 1, group="indices"),
    *layer("adaptive-7", "adaptive_avg", (1, 512, 38, 50), "float32", 7, group="adaptive"),
    *layer("adaptive-7-small", "adaptive_avg", (1, 512, 10, 13), "float32", 7, group="adaptive"),
    *layer("adaptive-6", "adaptive_max", (1, 256, 65, 65), "float32", 6, group="adaptive"),
    *layer("adaptive-224", "adaptive_avg", (1, 3, 720, 1280), "float32", 224, group="adaptive"),
]


def torch_runs(case, threads):
    """PyTorch visits every tap, which would take minutes on wide windows: tensors alone."""
    from poolwright.bench.peers import pytorch

    if "N" in case.layout:
        yield from pytorch.runs(case, threads)
        for run in pytorch.in_layout(case, threads, relayout=True):
            yield replace(run, label="other layout")


def numpy_runs(case, threads):
    """NumPy's slices too take a pass per tap, and lose to the filters on wide windows."""
    from poolwright.bench.peers import slices

    if case.padding < 5:
        yield from slices.runs(case, threads)


def suite(options):
    cases = [replace(c, seed=options.seed) for c in VOLUMES + LABELS + RASTERS + WIDE + TENSORS]
    racing = contenders("opencv") | peers.named("tinybrain", "xarray", "skimage", "scipy")
    limited = {"numpy": f"{__name__}:numpy_runs", "torch": f"{__name__}:torch_runs"}
    return Suite("arrays", cases, racing | limited)
