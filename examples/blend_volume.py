"""Cut a volume into overlapping tiles, filter each tile alone, and blend them back."""

import numpy as np

import poolwright as pw

TILE, STRIDE = (32, 32, 32), (24, 24, 24)
# With `ceil_mode` the last tile hangs over the edge, so that every cell lies in some tile.
WINDOWS = {"stride": STRIDE, "ceil_mode": True, "patches": "rows"}


def model(tiles):
    """Stands for a network: a 5x5x5 mean, which is wrong near the faces of a tile."""
    return pw.avg_pool(tiles, 5, stride=1, padding=2, count_include_pad=True, layout="NDHW")


def main():
    volume = np.random.default_rng(0).random((90, 100, 110), np.float32)
    patches = pw.im2col(volume, TILE, **WINDOWS)
    print(f"A volume of {volume.shape} makes {len(patches)} tiles of {TILE}.")

    def blend(patches, weights=None):
        return pw.col2im(patches, volume.shape, TILE, overlap="mean", weights=weights, **WINDOWS)

    # A mean of 1, 2, 4 or 8 equal cells is exact.
    np.testing.assert_array_equal(blend(patches), volume)
    print("Their mean gives the volume back exactly.")

    filtered = model(patches.reshape(-1, *TILE)).reshape(patches.shape)
    whole = model(volume[None])[0]
    z, y, x = np.ix_(*(np.hanning(side + 2)[1:-1] ** 2 for side in TILE))
    print("Filtered tile by tile, the largest error at the seams is")
    for name, weights in (("a plain mean", None), ("tapering weights", z * y * x)):
        print(f"  {abs(blend(filtered, weights) - whole).max():.4f} with {name}")


if __name__ == "__main__":
    main()
