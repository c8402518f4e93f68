"""A variable of a NetCDF file, through xarray."""

from typing import Any

import xarray as xr

from poolwright.io.blocks import Cells
from poolwright.io.formats import cf, chosen
from poolwright.io.image import Image
from poolwright.io.paths import local

_NEVER_WRITTEN = 9.969209968386869e36


def read(path: Any, part: str | None) -> Image:
    group, _, name = (part or "").rpartition("/")
    options: Any = {"engine": "netcdf4", "group": group, "decode_cf": False, "cache": False}
    with xr.open_dataset(local(path), **options) as file:
        if name not in file.variables:
            attributes = [variable.attrs for variable in file.variables.values()]
            notes = " ".join(f"{a.get('bounds')} {a.get('coordinates')}" for a in attributes)
            names = [str(n) for n in file.data_vars if file[n].ndim > 1 and n not in notes.split()]
            name = chosen(path / group, names, name or None)
        cells = file.variables[name]
        chunks = cells.encoding.get("chunksizes") or (1,) * cells.ndim
        data = Cells(path, cells.shape, cells.dtype, chunks, lambda at: cells[at].to_numpy())
        return cf.located(cf.described(Image(data, ()), cells.attrs, [_NEVER_WRITTEN]), file, name)
