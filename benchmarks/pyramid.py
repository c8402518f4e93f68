"""Race `poolwright pyramid` on uint16 cells: whole runs, start-up included, and peak memory.

A volume goes to OME-Zarr beside ngff-zarr, and a map gets its overviews beside GDAL's programs,
if they are on the PATH. All write the same levels, chunks and codec.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

SIDE, CHUNK, TILE, LEVELS = 1792, 128, 512, 4
OURS = f"{{python}} -m poolwright pyramid {{source}} {{output}} --levels {LEVELS}"
NGFF = "{python} -m benchmarks.pyramid --ngff {source} {output}"
ADDO = "gdaladdo -q -ro -r average {source} 2 4 8 16 --config GDAL_TIFF_OVR_BLOCKSIZE 512"
ADDO += (
    " --config COMPRESS_OVERVIEW DEFLATE --config PREDICTOR_OVERVIEW 2 --config ZLEVEL_OVERVIEW 1"
)
COG = f"gdal_translate -q -of COG {{source}} {{output}} -co OVERVIEW_COUNT={LEVELS} -co BIGTIFF=YES"
COG += " -co COMPRESS=DEFLATE -co PREDICTOR=2 -co LEVEL=1 -co RESAMPLING=AVERAGE"
ALL_CORES = " --config GDAL_NUM_THREADS ALL_CPUS"
RACES = {
    "volume.npy": {
        "poolwright": f"{OURS} --layout ZYX --chunks {CHUNK}",
        "ngff-itkwasm": f"{NGFF} itkwasm_bin_shrink",
        "ngff-dask": f"{NGFF} dask_bin_shrink",
    },
    "map.tif": {
        "poolwright": OURS,
        "gdaladdo": ADDO,
        "gdaladdo-threads": ADDO + ALL_CORES,
        "gdal_translate": f"{COG} {ALL_CORES}",
    },
}


def frames():
    """Blobs under a camera's noise, which compress as a micrograph does: by about half."""
    import numpy as np

    rng, (y, x) = np.random.default_rng(0), np.ogrid[:SIDE, :SIDE]
    blobs = 1500 * (np.sin(y / 37) * np.cos(x / 53)).clip(0) ** 2 + 100
    noisy = rng.poisson(blobs, (3, SIDE, SIDE)).astype("uint16")
    return lambda number: np.roll(noisy[number % 3], (number, 2 * number), (0, 1))


def write_volume(path, gigabytes):
    import numpy as np

    planes, frame = 16 * max(1, round(gigabytes * 1e9 / (2 * SIDE**2) / 16)), frames()
    header = {"descr": "<u2", "fortran_order": False, "shape": (planes, SIDE, SIDE)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for z in range(planes):
            frame(z).tofile(file)


def write_map(path, gigabytes):
    import rasterio

    count, frame = max(1, round((gigabytes * 1e9 / 2) ** 0.5 / 1024)), frames()
    form = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "bigtiff": True}
    form |= {
        "compress": "deflate",
        "predictor": 2,
        "zlevel": 1,
        "num_threads": "all_cpus",
        "dtype": "uint16",
    }
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine.scale(10, -10)}
    with rasterio.open(path, "w", "GTiff", 1024 * count, 1024 * count, 1, **form, **place) as file:
        for number in range(count**2):
            window = tuple((1024 * at, 1024 * at + 1024) for at in divmod(number, count))
            file.write(frame(number)[:1024, :1024], 1, window=window)


def ngff(source, output, method):
    import ngff_zarr
    from zarr.codecs import BloscCodec

    from poolwright import io

    # With our reader, since the pages of one memory map would all count as its memory.
    volume = io.blocks.loaded(io.read(source, layout="ZYX").data, True, [CHUNK] * 3)
    factors = [2**level for level in range(1, LEVELS + 1)]
    image = ngff_zarr.to_ngff_image(volume, dims="zyx")
    levels = ngff_zarr.to_multiscales(image, factors, ngff_zarr.Methods(method), CHUNK, cache=False)
    codec = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")
    ngff_zarr.to_ngff_zarr(output, levels, version="0.5", compressors=[codec])


def check(source, output):
    """Compares a corner of every level with NumPy's means. A peer may round anew at each."""
    import numpy as np
    import rasterio
    import zarr

    if source.suffix == ".npy":
        group, corner = zarr.open_group(output, mode="r"), np.load(source, "r")[-16:, -64:, -64:]
        paths = [level["path"] for level in group.attrs["ome"]["multiscales"][0]["datasets"]]
        found = [group[p][-16 >> n :, -64 >> n :, -64 >> n :] for n, p in enumerate(paths)]
    else:
        result, found = output if output.exists() else source, []
        for number in range(LEVELS + 1):
            with rasterio.open(result, **{"overview_level": number - 1} if number else {}) as file:
                found.append(file.read(1, window=((0, 64 >> number),) * 2))
        corner = rasterio.open(source).read(1, window=((0, 64),) * 2)
    np.testing.assert_equal(len(found), LEVELS + 1)
    for number, level in enumerate(found):
        blocks = corner.reshape([n for side in level.shape for n in (side, 2**number)])
        np.testing.assert_allclose(level, blocks.mean((1, 3, 5)[: corner.ndim]), atol=number)


def elsewhere(function, *arguments):
    """Keeps this process small, since its memory would count towards a child's peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(function, *arguments).result()


def race(name, line, source, folder):
    output = folder / ("out.zarr" if source.suffix == ".npy" else "out.tif")
    (link := folder / source.name).symlink_to(source.resolve())  # gdaladdo writes beside it
    os.sync()
    with source.open("rb") as file:  # into the page cache, for each alike
        while file.read(1 << 20):
            pass
    words = [
        word.format(python=sys.executable, source=link, output=output) for word in line.split()
    ]
    start = perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(words).pid, 0)
    seconds, cpu = perf_counter() - start, usage.ru_utime + usage.ru_stime
    if status:
        raise RuntimeError(f"{name} failed")
    elsewhere(check, link, output)
    written = sum(p.stat().st_size for p in folder.rglob("*") if p.is_file() and p != link)
    memory = f"{usage.ru_maxrss * 1024 / 1e6:7.0f} MB peak{written / 1e6:7.0f} MB written"
    print(f"{name:20}{seconds:7.2f} s{cpu:7.1f} s of CPU{memory}", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.pyramid", description=__doc__)
    add = parser.add_argument
    add("--gigabytes", type=float, default=0.8, help="of each input's cells (default: 0.8)")
    add("--inputs", nargs="+", choices=RACES, default=RACES)
    add("--contenders", nargs="*", help="default: all")
    add("--keep", type=Path, metavar="FOLDER", help="keep the inputs here, for other runs")
    add("--ngff", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ngff:
        return ngff(*options.ngff)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.inputs:
            source = Path(options.keep or scratch, name)
            if not source.exists():
                elsewhere(
                    write_map if name == "map.tif" else write_volume, source, options.gigabytes
                )
            print(f"{name}, {source.stat().st_size / 1e9:.2f} GB on disk, {os.cpu_count()} cores")
            for contender, line in RACES[name].items():
                is_wanted = options.contenders is None or contender in options.contenders
                if is_wanted and shutil.which(line.split()[0].format(python=sys.executable)):
                    with tempfile.TemporaryDirectory() as folder:
                        race(contender, line, source, Path(folder))
    return 0


if __name__ == "__main__":
    sys.exit(main())
