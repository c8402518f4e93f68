"""The `xarray` suite: means of series with a long coordinate, against `coarsen`."""

from dataclasses import dataclass

import numpy as np

import poolwright as pw
from poolwright.bench.harness import Run, Suite


@dataclass(frozen=True)
class Case:
    length: int
    coordinate: str
    kernel: int
    tolerance = 1e-5, 0

    @property
    def id(self):
        return f"{self.groups[0]}/{self.coordinate}/{self.kernel}"

    @property
    def groups(self):
        return (f"{self.length:,} cells",)

    def input(self):
        import xarray as xr

        cells = np.random.default_rng(0).random(self.length, "float32")
        return xr.DataArray(cells, {"t": np.arange(self.length).astype(self.coordinate)})


def ours(case, threads):
    x = case.input()
    yield Run(lambda: pw.avg_pool(x, {"t": case.kernel}))


def coarsen(case, threads):
    x = case.input()
    yield Run(lambda: x.coarsen(t=case.kernel, boundary="trim").mean())


def suite(options):
    cases = [
        Case(length, coordinate, kernel)
        for length in (10**4, 10**5, 10**6, 5 * 10**6)
        for coordinate in ("datetime64[s]", "int64", "float64")
        for kernel in (2, 7, 60)
    ]
    return Suite(
        "xarray", cases, {"poolwright": f"{__name__}:ours", "coarsen": f"{__name__}:coarsen"}
    )
