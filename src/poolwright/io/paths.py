"""Paths and URLs, and the files that belong with one."""

import atexit
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

ZARR_DESCRIPTIONS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")


def as_path(where: Any) -> Any:
    """A `Path`, or for a URL fsspec's likeness of one."""
    if "://" not in str(where):
        return Path(where)
    from upath import UPath

    url = UPath(where)
    return Path(url.path) if url.protocol in ("file", "local") else url


def local(path: Any) -> Path:
    """The file itself, or for a library that reads no URL, a copy that lasts until exit."""
    if isinstance(path, Path):
        return path.absolute()
    folder = tempfile.mkdtemp(prefix="poolwright-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for each in (path, *sidecars(path)):
        path.fs.get_file(each.path, str(Path(folder, each.name)))
    return Path(folder, path.name)


def suffix_of(path: Any) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else str(path.suffix.lower())


def is_zarr(path: Any) -> bool:
    return any((path / name).is_file() for name in ZARR_DESCRIPTIONS[:3])


def files_in(folder: Any, suffixes: Any) -> list[Any]:
    """In the order of their names, with 2 before 10."""
    found = [p for p in folder.iterdir() if suffix_of(p) in suffixes and p.name[0] != "."]
    return sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(32), p.name.lower()))


def sidecars(path: Any) -> list[Any]:
    """The files that GDAL reads with a raster."""
    suffix = path.suffix
    endings = [f"{suffix}.{ending}" for ending in ("aux.xml", "msk", "ovr", "msk.ovr")]
    others = [
        f"{suffix}w",
        f"{suffix[:2]}{suffix[-1:]}w",
        ".wld",
        ".tab",
        ".aux",
        ".rpb",
        "_rpc.txt",
    ]
    endings += [case(ending) for ending in others for case in (str.lower, str.upper)]
    names = [path.stem + ending for ending in endings if len(os.fsencode(path.stem + ending)) < 256]
    return [path.with_name(name) for name in names if path.with_name(name).is_file()]
