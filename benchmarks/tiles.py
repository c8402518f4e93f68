"""`map_tiles`: its time outside the model beside MONAI's, and its memory from Zarr to Zarr.

python -m benchmarks.tiles
python -m benchmarks.tiles --zarr 1280     # the side of a float32 cube; this one has 8.4 GB
"""

import argparse
import resource
import tempfile
import time
from functools import partial

import numpy as np

import poolwright as pw

# The image, a tile's side, the channels that the model returns, the batch, and the overlap.
CASES = (
    ((160, 160, 160), 64, 1, 1, 0.25),
    ((160, 160, 160), 64, 2, 4, 0.25),
    ((160, 160, 160), 64, 2, 4, 0.5),
    ((192, 240, 240), 96, 4, 4, 0.25),
    ((160, 160, 160), 96, 14, 2, 0.25),
    ((4096, 4096), 256, 2, 8, 0.25),
    ((512, 512), 64, 2, 8, 0.25),
)


def outside_the_model(mapping, channels):
    """Seconds, and the result."""
    inside = 0.0

    def model(tiles):
        nonlocal inside
        start = time.perf_counter()
        scores = (tiles - tiles.mean()).repeat_interleave(channels, 1)
        inside += time.perf_counter() - start
        return scores

    start = time.perf_counter()
    result = mapping(model)
    return time.perf_counter() - start - inside, result


def race(threads):
    import torch
    from monai.inferers import sliding_window_inference

    torch.set_num_threads(threads)
    pw.set_num_threads(threads)
    ratios = []
    for shape, side, channels, batch, overlap in CASES:
        x, layout = torch.rand(1, 1, *shape), "NC" + "DHW"[-len(shape) :]
        ours = partial(pw.map_tiles, x=x, tile=side, overlap=overlap, batch=batch, layout=layout)
        theirs = partial(sliding_window_inference, x, side, batch, overlap=overlap, mode="gaussian")
        results = [outside_the_model(each, channels)[1] for each in (ours, theirs)]
        torch.testing.assert_close(*results, rtol=0, atol=1e-5)
        del results
        a, b = (min(outside_the_model(f, channels)[0] for _ in range(4)) for f in (ours, theirs))
        ratios.append(b / a)
        case = f"{shape}, tile {side}, {channels} channels, batch {batch}, overlap {overlap}"
        print(f"{case}: {a * 1e3:.1f} ms, MONAI {b * 1e3:.1f} ms, {b / a:.1f}x", flush=True)
    print(f"geometric mean: {np.exp(np.log(ratios).mean()):.1f}x")


def zarr_to_zarr(side, tile=96, chunk=64):
    import zarr

    mapped = 0

    def doubled(tiles):
        nonlocal mapped
        mapped += len(tiles)
        return 2 * tiles

    with tempfile.TemporaryDirectory() as folder:
        form = {"shape": (side,) * 3, "chunks": (chunk, 2 * chunk, 2 * chunk), "dtype": "float32"}
        x, out = (zarr.create_array(f"{folder}/{name}.zarr", **form) for name in "xy")
        for top in range(0, side, chunk):
            x[top : top + chunk] = top + 1
        start = time.process_time()
        pw.map_tiles(doubled, x, (tile,) * 3, out=out)
        seconds = time.process_time() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        np.testing.assert_array_equal(out[:, side // 2], 2 * x[:, side // 2])
    tiles = (-((tile - side) // (tile * 3 // 4)) + 1) ** 3
    print(f"{x.nbytes / 1e9:.1f} GB in {peak / 1e6:.0f} MB and {seconds:.0f} s of CPU time")
    print(f"{mapped} tiles were mapped, of which {tiles} are distinct")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zarr", type=int, metavar="SIDE")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    zarr_to_zarr(options.zarr) if options.zarr else race(options.threads)
