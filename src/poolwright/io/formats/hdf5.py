"""A dataset of an HDF5 file, through h5py."""

from dataclasses import replace
from typing import Any

import h5py

from poolwright.io.blocks import Cells, Region
from poolwright.io.formats import cf, chosen
from poolwright.io.image import Image
from poolwright.io.paths import local


def read(path: Any, part: str | None) -> Image:
    def read_region(region: Region) -> Any:
        with h5py.File(copy) as file:
            return file[name][region]

    with h5py.File(copy := local(path)) as file:
        file.visit((names := list[str]()).append)
        names = [each for each in names if getattr(file[each], "ndim", 0) > 1 or each == part]
        cells = file[name := chosen(path, [n for n in names if hasattr(file[n], "ndim")], part)]
        about = {k: v for k, v in cells.attrs.items() if not k.startswith("DIMENSION_")}
        axes = [cf.axis_named(dimension.label) for dimension in cells.dims]
        sizes = about.pop("element_size_um", ())  # Fiji's, for Z, Y and X
        for at, size in zip(range(-1, -len(axes) - 1, -1), reversed(sizes), strict=False):
            axes[at] = replace(axes[at], letter="ZYX"[at], scale=float(size), unit="micrometer")
        data = Cells(path, cells.shape, cells.dtype, cells.chunks or (1,) * cells.ndim, read_region)
        return cf.described(Image(data, tuple(axes)), about)
