import re
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"


def test_the_examples_in_the_manual(command, rng):
    photo = Image.fromarray(rng.integers(0, 256, (48, 64, 3), "uint8"))
    Path("photos").mkdir()
    photo.save("photo.jpg")
    photo.save("photos/a.jpg")
    tifffile.imwrite(
        "heights.tif", rng.random((20, 20), "float32"), extratags=[(42113, "s", 0, "-1")]
    )
    np.save("volume.npy", rng.integers(0, 4096, (2, 4, 4), "uint16"))
    np.save("labels.npy", rng.integers(0, 3, (2, 4, 4), "uint8"))
    lines = re.findall(r"^poolwright (.*)", PAGE.read_text("utf-8"), re.MULTILINE)
    assert len(lines) > 5
    for line in lines:
        command(line)
    assert Image.open("thumbnails/a.png").size == (32, 24)
