"""Pool files, or every image in a folder."""

import argparse
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from poolwright.cli import arguments, formats
from poolwright.cli.errors import REPORTED, CommandError, one_line, report
from poolwright.cli.image import Image
from poolwright.cli.output import check_outputs, replacing
from poolwright.cli.pooling import Pooling
from poolwright.cli.streaming import BLOCK_BYTES, Engine, block_shape, in_blocks, in_memory
from poolwright.ops.indices import KINDS
from poolwright.runtime.threads import thread_limit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IN", help="files or folders")
    parser.add_argument("output", type=Path, metavar="OUT", help="a file, or a folder for several")
    suffixes = [suffix[1:] for suffix in formats.MODULES]
    parser.add_argument("--format", choices=suffixes, help="in a folder (default: each input's)")
    arguments.add_pooling_options(parser)
    add = parser.add_argument_group("indices of max and min").add_argument
    add("--indices", type=Path, metavar="FILE", help="also write where each extreme lies")
    add("--index-kind", choices=KINDS, default="spatial")
    add("--index-dtype", choices=["int64", "int32", "uint32"], default="int64")
    arguments.add_reading_options(parser)
    arguments.add_writing_options(parser)


def run(args: argparse.Namespace) -> int:
    pooling, engine = arguments.pooling_from(args), arguments.engine_from(args)
    if args.dtype == "bfloat16":
        raise CommandError("no file format here holds bfloat16: give --dtype float16 or float32")
    if not pooling.adaptive:
        pooling.options.setdefault("ceil_mode", True)
    jobs = _jobs(args)
    if args.indices and (len(jobs) > 1 or args.op not in ("max", "min")):
        raise CommandError("--indices needs a single input, and --op max or min")
    outputs = [output for _, output in jobs] + [args.indices] * bool(args.indices)
    check_outputs(outputs, [source for source, _ in jobs], force=args.force)
    for output in outputs:
        formats.format_of(output)

    def attempt(job: tuple[Path, Path]) -> bool:
        """One bad file does not stop the rest."""
        try:
            _pool_file(*job, pooling, engine, args)
        except REPORTED as error:
            named = len(jobs) == 1 or isinstance(error, CommandError)
            report(one_line(error) if named else f"{job[0]}: {one_line(error)}")
            return False
        return True

    def attempt_on_one_thread(job: tuple[Path, Path]) -> bool:
        with thread_limit(1):
            return attempt(job)

    if len(jobs) == 1:
        return 0 if attempt(jobs[0]) else 1
    from tqdm import tqdm

    # Pictures spend their time in single-threaded codecs. Other files use all threads themselves.
    pictures = all(formats.is_picture(source) for source, _ in jobs)
    pool = ThreadPoolExecutor(engine.threads)
    try:
        results = pool.map(attempt_on_one_thread, jobs) if pictures else map(attempt, jobs)
        succeeded = list(tqdm(results, total=len(jobs), unit="file", disable=None, leave=False))
    finally:
        pool.shutdown(cancel_futures=True)
    return 0 if all(succeeded) else 1


def _jobs(args: argparse.Namespace) -> list[tuple[Path, Path]]:
    """Each input file and its output."""
    sources = [source for given in args.inputs for source in _files_in(given)]
    names_file = formats.suffix_of(args.output) in formats.MODULES
    names_folder = args.format or args.output.is_dir() or not args.output.suffix
    if sources == args.inputs and len(sources) == 1 and (names_file or not names_folder):
        return [(sources[0], args.output)]
    if names_file or args.output.is_file():
        raise CommandError(f"several inputs need a folder to go to, and {args.output} names a file")
    names = [f"{path.stem}.{args.format}" if args.format else path.name for path in sources]
    return [(source, args.output / name) for source, name in zip(sources, names, strict=True)]


def _files_in(given: Path) -> list[Path]:
    if not given.is_dir() or formats.suffix_of(given) == ".zarr":
        return [given]
    found = [path for path in sorted(given.iterdir()) if not path.name.startswith(".")]
    found = [path for path in found if formats.suffix_of(path) in formats.MODULES]
    if not found:
        raise CommandError(f"{given} holds no file that ends in {', '.join(formats.MODULES)}")
    return found


def _pool_file(
    source: Path, output: Path, pooling: Pooling, engine: Engine, args: argparse.Namespace
) -> None:
    image = _loaded(arguments.read_input(source, args), pooling, engine)
    if formats.is_picture(output) and args.op == "avg":
        image = image.in_colour().in_grey()
    if args.indices:
        pooled, indices = pooling.with_indices(image, args.index_kind, args.index_dtype)
        results = {output: pooled, args.indices: Image(source, indices, pooled.axes)}
    else:
        results = {output: pooling(image)}
    if not (args.drop_metadata or formats.holds_geography(output)):
        _refuse_loss(results[output], output, nodata_is_known=args.nodata is not None)
    with ExitStack() as drafts:
        for path, result in results.items():
            formats.format_of(path).write(result, drafts.enter_context(replacing(path)), engine)


def _loaded(image: Image, pooling: Pooling, engine: Engine) -> Image:
    """The image in memory, or if it is large, in blocks that hold whole windows."""
    if not engine.streams(image.nbytes):
        return replace(image, data=in_memory(image.data))
    windows = pooling.windows(image)
    unit = [-(-window.span // window.stride) * window.stride for window in windows]
    if math.prod(unit) * image.data.dtype.itemsize > BLOCK_BYTES:
        unit = [1] * len(unit)
    if "S" in image.layout:
        unit[image.layout.index("S")] = image.data.shape[image.layout.index("S")]
    return replace(image, data=in_blocks(image.data, block_shape(image.data, unit)))


def _refuse_loss(image: Image, output: Path, *, nodata_is_known: bool) -> None:
    marks_itself = image.nodata is None or math.isnan(image.nodata)
    if image.georeference or not (nodata_is_known or marks_itself):
        lost = "georeference" if image.georeference else f"no-data value ({image.nodata})"
        raise CommandError(
            f"{output} cannot hold the {lost} of {image.path}:"
            " write .tif or .zarr, or give --drop-metadata"
        )
