"""Pool a photograph and a ResNet layer, and time each against NumPy."""

import argparse
import timeit
from functools import reduce
from pathlib import Path

import numpy as np
from skimage import data, io

import poolwright as pw


def numpy_shrink(photo):
    """The mean of each 4x4 block. Adding slices is far quicker than `mean` on a reshaped array."""
    rows = sum(photo[tap::4].astype(np.uint16) for tap in range(4))
    blocks = sum(rows[:, tap::4] for tap in range(4))
    return ((blocks + 8) // 16).astype(np.uint8)


def numpy_stem(x):
    """The largest cell of each 3x3 window, at stride 2 with padding 1."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)], constant_values=-np.inf)
    rows = reduce(np.maximum, (padded[:, :, tap : tap + 111 : 2] for tap in range(3)))
    return reduce(np.maximum, (rows[..., tap : tap + 111 : 2] for tap in range(3)))


def race(title, operator, x, layout, with_numpy):
    plan = operator.configure(pw.TensorSpec(x.shape, x.dtype, layout=layout))
    y = plan.run(x)
    np.testing.assert_array_equal(y, with_numpy(x))
    ours, theirs = (
        min(timeit.repeat(lambda f=f: f(x), number=1, repeat=50)) for f in (plan.run, with_numpy)
    )
    print(f"{title}: {x.dtype} {x.shape} -> {y.shape}")
    print(f"  kernel  {plan.name}")
    print(f"  time    {ours * 1e6:.0f} us, against {theirs * 1e6:.0f} us for the same in NumPy")
    print(f"  speed   {theirs / ours:.1f} times NumPy\n")
    return y


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default=Path("build/demo.png"))
    picture = parser.parse_args().picture
    pw.set_num_threads(1)  # as NumPy has

    photo = data.astronaut()
    mean = race("Photograph, 4x4 mean", pw.Pool("avg", 4), photo, "HWC", numpy_shrink)
    x = np.random.default_rng(0).standard_normal((1, 64, 112, 112), np.float32)
    stem = pw.Pool("max", 3, stride=2, padding=1)
    race("ResNet's first pooling layer, 3x3 max", stem, x, "NCHW", numpy_stem)

    pooled = [mean, pw.max_pool(photo, 4, layout="HWC"), pw.min_pool(photo, 4, layout="HWC")]
    picture.parent.mkdir(parents=True, exist_ok=True)
    io.imsave(picture, np.hstack([photo, *(y.repeat(4, 0).repeat(4, 1) for y in pooled)]))
    print(f"Saved {picture}: the photograph, then its 4x4 mean, max and min.")


if __name__ == "__main__":
    main()
