"""Images, rasters and volumes in files of any size, with what the files say about them.

>>> import numpy as np
>>> pool(Image.of(np.uint8([[1, 3], [5, 7]]), "YX"), 2).data
array([[4]], dtype=uint8)
"""

from poolwright.io.errors import FileError, MetadataWarning
from poolwright.io.files import read, write
from poolwright.io.image import Axis, Image
from poolwright.io.pooling import pool
from poolwright.io.pyramid import write_pyramid

__all__ = [
    "Axis",
    "FileError",
    "Image",
    "MetadataWarning",
    "pool",
    "read",
    "write",
    "write_pyramid",
]
