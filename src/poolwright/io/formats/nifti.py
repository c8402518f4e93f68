"""NIfTI, through nibabel. Its axes are reversed, to TZYX, which is how the cells are stored."""

from typing import Any

import nibabel
import numpy as np

from poolwright.io.blocks import Cells
from poolwright.io.errors import FileError
from poolwright.io.image import Axis, Image
from poolwright.io.paths import local, suffix_of
from poolwright.io.units import unit_named

_LABEL_INTENTS = (1002, 1003)


def read(path: Any, part: Any = None) -> Image:
    file: Any = nibabel.load(local(path), mmap=False, keep_file_open=True)
    if not hasattr(file, "affine"):
        raise FileError(f"{path} is CIFTI, whose cells lie on no grid")
    stored, (length, time) = file.dataobj, file.header.get_xyzt_units()
    scales = [float(zoom) or 1.0 for zoom in file.header.get_zooms()]
    offsets, units = [*file.affine[:3, 3].tolist(), 0, 0, 0, 0], [*[length] * 3, time, "", "", ""]
    axes = tuple(map(Axis, "XYZTC??", scales, offsets, map(unit_named, units)))[::-1]
    shape, is_planar = (
        stored.shape[::-1],
        suffix_of(path) == ".nii.gz",
    )  # or each block would decode it
    chunks = tuple(n if is_planar and at >= len(shape) - 2 else 1 for at, n in enumerate(shape))
    is_packed = (stored.slope, stored.inter) != (1, 0)  # and nibabel unpacks it
    dtype = np.result_type(stored.dtype, "float32") if is_packed else stored.dtype
    data = Cells(path, shape, dtype, chunks, lambda region: stored[region[::-1]].T)
    is_turned = not np.allclose(file.affine[:3, :3], np.diag([*scales, 1, 1][:3]))
    image = Image(data, axes, is_labels=int(file.header["intent_code"]) in _LABEL_INTENTS)
    return image.noting({"orientation in the scanner": is_turned})
