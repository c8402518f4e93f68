"""File formats. Each module imports its library when first used.

A reader has `read`. A writer has `write`, and `holds`: the metadata that it has a place for.
"""

import importlib
from typing import Any

from poolwright.io.errors import FileError

PICTURES = dict.fromkeys([".png", ".jpg", ".jpeg"], "picture")
RASTERS = PICTURES | {".tif": "tiff", ".tiff": "tiff"}
CONTAINERS = {".nc": "netcdf", ".nc4": "netcdf", ".cdf": "netcdf", ".h5": "hdf5", ".hdf5": "hdf5"}
READERS = (
    RASTERS | {".npy": "npy", ".zarr": "zarr", ".nii": "nifti", ".nii.gz": "nifti"} | CONTAINERS
)
WRITERS = PICTURES | {".tif": "tiff_writer", ".tiff": "tiff_writer", ".npy": "npy"}
WRITERS |= {".zarr": "zarr_writer"}
PYRAMID_WRITERS = {".zarr": "ome_zarr", ".tif": "tiff_pyramid", ".tiff": "tiff_pyramid"}


def module_for(path: Any, suffix: str, modules: dict[str, str]) -> Any:
    if suffix not in modules:
        raise FileError(f"{path} has no extension that fits: use one of {', '.join(modules)}")
    return importlib.import_module(f"{__name__}.{modules[suffix]}")


def chosen(path: Any, names: list[str], name: str | None) -> str:
    """The array that a path inside a container names, or the only one that there is."""
    if name is None and len(names) == 1:
        return names[0]
    if name not in names:
        some = ", ".join(str(path / each) for each in sorted(names)[:6]) or "(but it has none)"
        raise FileError(f"{path} is a group: name an array or image in it, such as {some}")
    return name
