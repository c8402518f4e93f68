"""NumPy's .npy files. They name no axes."""

from pathlib import Path
from typing import Any

import numpy as np

from poolwright.cli.formats.flat import FlatFile
from poolwright.cli.image import UNKNOWN, Image, axes_of
from poolwright.cli.streaming import Engine


def read(path: Path, series: int | None) -> Image:
    mapped = np.lib.format.open_memmap(path, mode="r")  # refuses pickled objects
    order: Any = "C" if mapped.flags.c_contiguous else "F"
    data = FlatFile(path.resolve(), mapped.offset, mapped.shape, mapped.dtype, order)
    return Image(path, data, axes_of(UNKNOWN * mapped.ndim))


def write(image: Image, path: Path, engine: Engine) -> None:
    save(image.data, path, engine)


def save(data: Any, path: Path, engine: Engine) -> FlatFile:
    shape = tuple(map(int, data.shape))
    header = {"descr": data.dtype.str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        target = FlatFile(path, file.tell(), shape, data.dtype)
    engine.store([data], [target])
    return target


def computed(data: Any, beside: Path, engine: Engine) -> np.ndarray[Any, Any]:
    """`data` for a library that wants the whole array: a Dask array goes to a scratch file."""
    if isinstance(data, np.ndarray):
        return data
    return save(data, beside.with_name("scratch.npy"), engine).mapped()
