"""Calls that between them reach every GPU kernel, and each way through it."""

import contextlib
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

import poolwright as pw
from poolwright.kernels import registry, tuning
from poolwright.ops.gradient import PoolGradient, TrainingPool
from poolwright.ops.unpool import Take
from tests.support.arrays import values
from tests.support.cases import Case
from tests.support.compare import assert_same
from tests.support.probes import favouring, forget_plans


@dataclass(frozen=True)
class Gradient:
    """Judged by the CPU's gradient, which tests/torch checks against PyTorch's."""

    op: str
    shape: tuple
    dtype: str
    window: object
    options: dict = field(default_factory=dict)

    def check(self, device):
        rng, options = np.random.default_rng(0), dict(self.options)
        spec = pw.TensorSpec(self.shape, self.dtype, options.pop("layout"))
        if indexed := self.op.endswith(("max", "min")):
            options |= {"return_indices": True, "narrow": np.dtype("uint16")}
        pool, x = TrainingPool(self.op, self.window, **options), values(rng, self.shape, self.dtype)
        y = pool.configure(spec).run(x)
        y, *saved = y if indexed else (y, x, y) if self.op == "lp" else (y,)
        arrays = [rng.integers(-8, 9, y.shape).astype(y.dtype), *saved]
        specs = [pw.TensorSpec(a.shape, a.dtype, spec.layout) for a in arrays]
        expected, actual = (
            PoolGradient(pool, spec).configure(specs, device=name).run(*arrays).astype(float)
            for name in ("cpu", device)
        )
        error = {"float16": 2e-3, "bfloat16": 2e-2}.get(self.dtype, 1e-5)
        np.testing.assert_allclose(actual, expected, error, error)


@dataclass(frozen=True)
class Duplicates:
    """Unpooling and its gradient, with indices that lie anywhere in their planes."""

    shape: tuple
    pooled: tuple
    dtype: str
    layout: str

    def check(self, device):
        rng, axes = np.random.default_rng(0), [self.layout.index(axis) for axis in "HW"]
        indices = rng.integers(-1, np.take(self.shape, axes).prod(), self.pooled, "int32")
        arguments = values(rng, self.pooled, self.dtype), indices, self.shape
        full = pw.max_unpool(*arguments, layout=self.layout, device=device)
        assert_same(full, pw.reference.max_unpool(*arguments, layout=self.layout))

        specs = [pw.TensorSpec(a.shape, a.dtype, self.layout) for a in (full, indices)]
        taken = Take().configure(specs, device=device).run(full, indices)
        planes, listed, taken = (
            np.moveaxis(a, axes, (2, 3)).reshape(-1, np.take(a.shape, axes).prod())
            for a in (full, indices, taken)
        )
        found = np.take_along_axis(planes, listed, 1)
        assert_same(taken, np.where(listed < 0, np.zeros_like(found), found))


@dataclass(frozen=True)
class Forced:
    """For a kernel that is the cheapest only on more cells than a test can afford."""

    kernel: str
    call: Case | Gradient
    as_if_large: bool = False  # then stages cost nothing, and short windows count as long
    says: str = ""  # in its explanation

    @contextlib.contextmanager
    def forcing(self):
        large = {"RUN_TAPS": 16, "RUNS_TALL": (4,), "RUNS_WIDE": (3,), "PARTED_TAPS": 300}
        with (
            favouring(self.kernel),
            mock.patch.dict(vars(tuning), large if self.as_if_large else {}),
            mock.patch.dict(vars(tuning.PRICES), {"launch": 0} if self.as_if_large else {}),
        ):
            forget_plans()
            yield
            forget_plans()

    def check(self, device):
        programs, select = [], registry.select

        def selecting(problem, target):
            program = select(problem, target)
            programs.extend([program] * target.is_gpu)
            return program

        with self.forcing(), mock.patch.object(registry, "select", selecting):
            self.call.check(device)
        if programs:
            assert programs[-1].name == self.kernel
            assert self.says in programs[-1].explanation


def first(**options):
    return {"layout": "NCHW", **options}


def last(**options):
    return {"layout": "NHWC", **options}


STEM = {"stride": 2, "padding": 1}
SAME = {"stride": 1, "padding": "same"}
MIRRORED = {"stride": 1, "padding": "same", "pad_mode": "reflect"}
CONSTANT = {"pad_mode": "constant", "pad_value": 1, "return_indices": "tensor"}
TAPS = {"stride": [1] * 3, "return_indices": "window"}
CALLS = {
    "max rows": Case("max_pool", [2, 3, 9, 32], "float16", 3, first(**STEM), flavour="special"),
    "max channels": Case("max_pool", [2, 9, 7, 16], "float16", 5, last(**SAME), flavour="special"),
    "max planes": Case("max_pool", [3, 5, 20, 20], "float16", 5, first(**SAME), flavour="special"),
    "max bfloat16": Case("max_pool", [2, 8, 8, 8], "bfloat16", 2, last(), flavour="special"),
    "indices": Case("max_pool", [2, 3, 8, 24], "float32", 2, first(return_indices=True)),
    "mean planes": Case("avg_pool", [2, 5, 13, 13], "float32", 3, first(**SAME), flavour="extreme"),
    "mean slabs": Case("avg_pool", [131, 257], "float16", 3, SAME),
    "mean channels": Case("avg_pool", [2, 7, 7, 8], "float32", 3, last(**SAME), flavour="extreme"),
    "mean photo": Case("avg_pool", [1, 30, 50, 3], "uint8", 2, last()),
    "mean masked": Case("avg_pool", [35, 37], "float64", 2, {"ceil_mode": True}, masked=True),
    "passes": Case("avg_pool", [1, 20, 24, 2], "float32", 11, last(**SAME), masked=True),
    "passes with indices": Case(
        "max_pool", [9, 9, 12], "int32", [5] * 3, SAME | TAPS, flavour="ties"
    ),
    "passes of loops": Case("avg_pool", [420, 8], "uint8", [411, 3], SAME),
    "global planes": Case("avg_pool", [3, 50, 7, 7], "float16", "global", first()),
    "global teams": Case("max_pool", [2, 3, 20, 24], "int8", "global", first(return_indices=True)),
    "global in parts": Case("sum_pool", [200, 150], "float32", "global"),
    "adaptive": Case("adaptive_avg_pool", [2, 10, 11, 4], "float32", 3, last()),
    "lp": Case("lp_pool", [9, 12], "float32", 2, {"p": 2.5}),
    "deviation": Case("std_pool", [40, 70], "float32", 15, SAME, flavour="extreme"),
    "variance": Case("var_pool", [20, 30], "float64", 3, {"ddof": 1}, flavour="tiny"),
    "resample": Case("resample", [1, 31, 47, 3], "uint8", [9, 50], last()),
    "mode sorted": Case("mode_pool", [9, 12], "int64", 2, flavour="ties"),
    "mode local": Case("mode_pool", [20, 27], "uint8", 9, flavour="ties"),
    "mode global": Case("mode_pool", [40, 80], "int32", 40, flavour="ties"),
    "constant indices": Case(
        "max_pool",
        [1, 2, 1, 405],
        "int16",
        3,
        {"layout": "DHWC", **SAME, **CONSTANT},
        flavour="ties",
    ),
    "footprint": Case("max_pool", [20, 70], "uint8", 5, SAME | {"footprint": "drawn"}),
    "weights": Case("sum_pool", [1, 9, 40, 3], "float32", 3, last(**MIRRORED, weights="drawn")),
    "factors": Case("avg_pool", [9, 8, 20], "float32", [5] * 3, MIRRORED | {"weights": "drawn"}),
    "median columns": Case("median_pool", [40, 90], "float32", 7, SAME, flavour="special"),
    "median groups": Case("median_pool", [40, 80], "int16", 40),
    "im2col columns": Case("im2col", [2, 3, 8, 16], "float16", 3, first(padding=1)),
    "im2col odd": Case("im2col", [2, 3, 7, 7], "float32", 3, first(padding=1)),
    "im2col rows": Case("im2col", [2, 6, 7, 8], "int8", 3, last(**STEM, bias=True)),
    "im2col border": Case("im2col", [2, 6, 7, 3], "int16", 3, last(**MIRRORED)),
    "im2col footprint": Case(
        "im2col", [2, 3, 8, 8], "int8", 3, first(**MIRRORED, footprint="drawn")
    ),
    "col2im": Case("col2im", [2, 3, 8, 9], "float32", 3, first(padding=1, overlap="mean")),
    "col2im loops": Case("col2im", [1, 9, 9, 4], "int16", 6, last()),
    "unpool": Case("max_unpool", [2, 3, 8, 12], "float32", 2, first(return_indices=True)),
    "unpool odd": Case(
        "max_unpool", [2, 7, 9, 3], "uint8", 3, last(**STEM, return_indices="image")
    ),
    "duplicates": Duplicates((2, 3, 5, 6), (2, 3, 7, 4), "float16", "NCHW"),
    "duplicates in place": Duplicates((2, 5, 6, 3), (2, 4, 4, 3), "float64", "NHWC"),
    "max gradient rows": Gradient("max", (2, 3, 9, 32), "float16", 3, first(**STEM)),
    "max gradient channels": Gradient("max", (2, 7, 9, 8), "float32", 3, last(**STEM)),
    "mean gradient planes": Gradient("avg", (2, 3, 7, 7), "float32", 3, first(**SAME)),
    "lp gradient": Gradient("lp", (2, 3, 7, 9), "float32", 2, first(ceil_mode=True)),
    "global gradient": Gradient("avg", (2, 9, 7, 7), "float16", "global", first()),
    "adaptive gradient planes": Gradient("adaptive_avg", (2, 4, 7, 11), "float32", 3, first()),
    "adaptive gradient": Gradient("adaptive_max", (2, 10, 7, 8), "float32", 3, last()),
}
CALLS |= {name: Forced("axis_passes", CALLS[name]) for name in CALLS if name.startswith("passes")}
CALLS["mode by scans"] = Forced("thread_scans", CALLS["mode local"])

TRAILING = {"stride": 1, "padding": [(120, 0)]}
WIDE = {
    "tiles": Case("avg_pool", [70, 75], "float32", 13, SAME, flavour="extreme"),
    "dilated": Case("std_pool", [30, 40], "float32", 5, MIRRORED | {"dilation": [2, 3]}),
    "planes": Case("max_pool", [5, 3, 13, 13], "float16", 9, first(**SAME, return_indices=True)),
    "channels": Case("sum_pool", [1, 12, 14, 40], "uint8", 7, last(**STEM), masked=True),
    "adaptive": Case("adaptive_avg_pool", [3, 5, 10, 13], "float32", 7, first()),
    "looped": Case("avg_pool", [150, 16], "int16", [121, 1], SAME),
}
SUMMARISED = {
    "signal": Case("max_pool", [700], "float32", 121, TRAILING | {"return_indices": True}),
    "image": Case("avg_pool", [50, 60], "float32", [61, 67], SAME | {"nodata": 1}),
    "ragged": Case("sum_pool", [31, 23], "int16", [40, 30], {"stride": 1, "padding": [20, 15]}),
    "photo": Case("max_pool", [1, 30, 41, 2], "int16", [50, 45], last(**MIRRORED)),
    "columns": Case("min_pool", [130, 16], "int16", [90, 1], MIRRORED),
}
RANKED = {
    "median": Case("median_pool", [30, 45], "float32", 12, SAME, flavour="special"),
    "signal": Case("quantile_pool", [300], "int16", 121, TRAILING | {"q": 0.3, "nodata": 1}),
    "footprint": Case(
        "median_pool", [9, 8, 10], "uint8", [4] * 3, MIRRORED | {"footprint": "drawn"}
    ),
    "mode": Case("mode_pool", [25, 30], "float64", 7, SAME | {"dilation": 2}, flavour="ties"),
    "in the workspace": Case("median_pool", [72, 68], "float64", 67, {"stride": 2}),
}
CALLS |= {f"wide {name}": Forced("separable_tiles", call) for name, call in WIDE.items()}
CALLS |= {
    f"summarised {name}": Forced("separable_tiles", call, True, "summaries")
    for name, call in SUMMARISED.items()
}
CALLS |= {f"ranked {name}": Forced("ranked_tiles", call) for name, call in RANKED.items()}
CALLS |= {
    "common blocks": Forced(
        "axis_passes", Case("avg_pool", [1003], "float32", 96, {"stride": 8, "padding": 48})
    ),
    "mode in parts": Forced("mode_table", CALLS["mode global"], True, "5 x"),
    "median in parts": Forced("group_search", CALLS["median groups"], True, "5 x"),
    "gradient in passes": Forced(
        "two_passes", Gradient("avg", (1, 2, 12, 16), "float32", 5, first(**SAME))
    ),
}
