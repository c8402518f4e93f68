"""Filter a volume tile by tile, as a network that is too large for all of it would."""

import numpy as np

import poolwright as pw

TILE = (32, 32, 32)


def model(tiles):
    """Stands for a network: a 5x5x5 mean, which is wrong near the faces of a tile."""
    return pw.avg_pool(tiles, 5, stride=1, padding=2, count_include_pad=True, layout="NDHW")


def main():
    volume = np.random.default_rng(0).random((90, 100, 110), np.float32)
    np.testing.assert_array_equal(pw.map_tiles(lambda tiles: tiles, volume, TILE), volume)
    print(f"Unchanged tiles of {TILE} give a volume of {volume.shape} back exactly.")

    whole = model(volume[None])[0]
    z, y, x = np.ix_(*(np.hanning(side + 2)[1:-1] ** 2 for side in TILE))
    choices = {"a plain mean": None, "the default Gaussian": "gaussian", "a steep taper": z * y * x}
    print("Filtered tile by tile, the error at the seams is")
    for name, weights in choices.items():
        error = abs(pw.map_tiles(model, volume, TILE, weights=weights, batch=4) - whole)
        print(f"  {error.mean():.5f} on average, and at most {error.max():.4f} with {name}")


if __name__ == "__main__":
    main()
