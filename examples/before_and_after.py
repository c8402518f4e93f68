"""Draw the picture in docs/cli.md: a photograph, pooled by the command in three ways.

The photograph is by Stefan van der Walt (CC0), as scikit-image ships it.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import chelsea

from poolwright.cli.main import main

KERNEL = 8

photo = chelsea()[56:264, 128:336]
panels = [photo]
with tempfile.TemporaryDirectory() as folder:
    Image.fromarray(photo).save(source := f"{folder}/cat.png")
    for op in ("avg", "max", "min"):
        main(["pool", source, small := f"{folder}/{op}.png", "--op", op, "--kernel", str(KERNEL)])
        panels.append(np.asarray(Image.open(small)).repeat(KERNEL, 0).repeat(KERNEL, 1))
gaps = [np.pad(panel, [(0, 0), (0, 4), (0, 0)], constant_values=255) for panel in panels]
default = Path(__file__).parents[1] / "docs" / "images" / "pooled.png"
Image.fromarray(np.hstack(gaps)[:, :-4]).save(sys.argv[1] if sys.argv[1:] else default)
