"""Race `poolwright pyramid` against ngff-zarr on a uint16 volume: time and peak memory.

Both write the same levels, chunks and codec, in a process of their own whose start-up counts.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter, process_time

SIDE, CHUNK, LEVELS = 1792, 128, 4
PLANE_BYTES = 2 * SIDE**2
CONTENDERS = ("poolwright", "dask_bin_shrink", "itkwasm_bin_shrink")  # and ngff-zarr's two means


def write_volume(path, planes):
    """Blobs under a camera's noise, which compress as a micrograph does: by less than half."""
    import numpy as np

    rng, (y, x) = np.random.default_rng(0), np.ogrid[:SIDE, :SIDE]
    blobs = 1500 * (np.sin(y / 37) * np.cos(x / 53)).clip(0) ** 2 + 100
    frames = rng.poisson(blobs, (3, SIDE, SIDE)).astype("uint16")
    header = {"descr": "<u2", "fortran_order": False, "shape": (planes, SIDE, SIDE)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for z in range(planes):
            np.roll(frames[z % 3], (z, 2 * z), (0, 1)).tofile(file)
        os.fsync(file.fileno())


def ours(source, output):
    from poolwright.cli.main import main

    options = ["--layout", "ZYX", "--levels", str(LEVELS), "--chunks", str(CHUNK)]
    if main(["pyramid", str(source), str(output), *options]):
        raise RuntimeError("poolwright pyramid failed")


def ngff(source, output, method):
    import ngff_zarr

    from poolwright.cli import formats, streaming
    from poolwright.cli.formats.zarr import CODEC

    # With our reader, since the pages of one memory map would all count as its memory.
    file = formats.read(source).data
    volume = streaming.in_blocks(file, streaming.block_shape(file, [CHUNK] * 3))
    factors = [2**level for level in range(1, LEVELS + 1)]
    image = ngff_zarr.to_ngff_image(volume, dims="zyx")
    levels = ngff_zarr.to_multiscales(image, factors, ngff_zarr.Methods(method), CHUNK, cache=False)
    ngff_zarr.to_ngff_zarr(str(output), levels, version="0.5", compressors=[CODEC])


def build(contender, source, output):
    """Returns CPU seconds and peak memory, which unlike `ru_maxrss` leaves out the parent's."""
    ours(source, output) if contender == "poolwright" else ngff(source, output, contender)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return process_time(), 1024 * int(status["VmHWM"].split()[0])


def check(source, output):
    """Compares the last corner of every level with NumPy's means. Each level may round anew."""
    import numpy as np
    import zarr

    group, corner = zarr.open_group(output, mode="r"), np.load(source, mmap_mode="r")
    expected = corner[-16:, -64:, -64:].astype(float)
    paths = [level["path"] for level in group.attrs["ome"]["multiscales"][0]["datasets"]]
    np.testing.assert_equal(len(paths), LEVELS + 1)
    for number, path in enumerate(paths):
        z, y, x = expected.shape
        np.testing.assert_allclose(group[path][-z:, -y:, -x:], expected, atol=number)
        if z > 1:
            expected = expected.reshape(z // 2, 2, y // 2, 2, x // 2, 2).mean((1, 3, 5))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.pyramid", description=__doc__)
    add = parser.add_argument
    add("--gigabytes", type=float, default=0.8, help="of the volume (default: 0.8)")
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    add("--volume", type=Path, metavar="FILE.npy", help="keep the volume here, for other runs")
    options = parser.parse_args()
    planes = 2**LEVELS * max(1, round(options.gigabytes * 1e9 / PLANE_BYTES / 2**LEVELS))
    with tempfile.TemporaryDirectory() as folder:
        source, output = options.volume or Path(folder, "volume.npy"), Path(folder, "out.zarr")
        if not source.exists():
            write_volume(source, planes)
        print(f"{source.stat().st_size / 1e9:.2f} GB, {os.cpu_count()} cores")
        for contender in options.contenders:
            with source.open("rb") as file:  # into the page cache, for each alike
                while file.read(1 << 20):
                    pass
            start = perf_counter()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                cpu, peak = process.submit(build, contender, source, output).result()
            seconds = perf_counter() - start
            check(source, output)
            written = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
            print(
                f"{contender:20}{seconds:7.2f} s{cpu:7.1f} s of CPU{peak / 1e6:7.0f} MB peak"
                f"{written / 1e6:7.0f} MB written",
                flush=True,
            )
            shutil.rmtree(output)


if __name__ == "__main__":
    sys.exit(main())
