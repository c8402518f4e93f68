"""Pool files, or every image in a folder."""

import argparse
import contextlib
from typing import Any

from poolwright import io
from poolwright.cli import arguments
from poolwright.cli.main import report
from poolwright.io.blocks import Engine
from poolwright.io.errors import FileError, one_line
from poolwright.io.files import container_of
from poolwright.io.formats import PICTURES, WRITERS, module_for
from poolwright.io.output import check_outputs
from poolwright.io.paths import as_path, files_in, is_zarr, suffix_of
from poolwright.io.pooling import statistic_for
from poolwright.ops.indices import KINDS
from poolwright.runtime.threads import thread_limit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=arguments.paths, metavar="IN", help="files, folders or URLs")
    add("output", type=as_path, metavar="OUT", help="a file, or a folder for several")
    add("--format", choices=[end[1:] for end in WRITERS], help="in a folder (default: the input's)")
    add("--keep-gps", action="store_true", help="keep the position in a photograph's EXIF")
    arguments.add_pooling_options(parser)
    add = parser.add_argument_group("indices of max and min").add_argument
    add("--indices", type=as_path, metavar="FILE", help="also write where each extreme lies")
    add("--index-kind", choices=KINDS, default="spatial")
    add("--index-dtype", choices=["int64", "int32", "uint32"], default="int64")
    arguments.add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    arguments.keywords_from(args, args.op or "avg")
    if args.dtype == "bfloat16":
        raise FileError("no file format here holds bfloat16: give --dtype float16 or float32")
    jobs, (reading, writing) = _jobs(args), arguments.file_keywords(args)
    keywords = statistic_for(io.Image(None, ()), args.op).keywords
    if args.indices and (len(jobs) > 1 or "return_indices" not in keywords):
        raise FileError("--indices needs a single input, and an --op such as max or min")
    outputs = [output for _, output in jobs] + [args.indices] * bool(args.indices)
    check_outputs(outputs, [container_of(source) for source, _ in jobs], force=args.force)
    for output in outputs:
        module_for(output, suffix_of(output), WRITERS)

    def pool_file(source: Any, output: Any) -> None:
        image = io.read(source, **reading)
        options = arguments.keywords_from(args, statistic_for(image, args.op).name)
        options = arguments.with_stencil(options, image.layout, len(image.axes))
        options |= {"op": args.op, "size": args.size, "lazy": bool(args.scheduler)}
        options["bare"] = suffix_of(output) in (*PICTURES, ".npy")
        if args.indices:
            options |= {"return_indices": args.index_kind, "index_dtype": args.index_dtype}
        result = io.pool(image, args.kernel, **options)
        if args.indices:
            result, indices = result
            io.write(indices, args.indices, **writing)
        io.write(result, output, keep_gps=args.keep_gps, **writing)

    def attempt(job: tuple[Any, Any]) -> bool:
        """One bad file does not stop the rest."""
        try:
            with thread_limit(1) if pictures else contextlib.nullcontext():
                pool_file(*job)
        except Exception as error:
            report(f"{job[0]}: " * (not isinstance(error, FileError)) + one_line(error))
            return False
        return True

    if len(jobs) == 1:
        pool_file(*jobs[0])
        return 0
    from tqdm import tqdm

    # Pictures spend their time in single-threaded codecs. Other files use all threads themselves.
    pictures = all(suffix_of(source) in PICTURES for source, _ in jobs)
    pool = Engine(args.threads).pool()
    try:
        results = (pool.map if pictures else map)(attempt, jobs)
        return int(
            False in list(tqdm(results, total=len(jobs), unit="file", disable=None, leave=False))
        )
    finally:
        pool.shutdown(cancel_futures=True)


def _jobs(args: argparse.Namespace) -> list[tuple[Any, Any]]:
    """Each input and its output. A folder that goes to one file is a stack of slices."""
    given, output = [path for matches in args.inputs for path in matches], args.output
    names_file = suffix_of(output) in WRITERS and not (args.format and output.is_dir())
    names_folder = args.format or output.is_dir() or not output.suffix
    if len(given) == 1 and (names_file or not names_folder):
        return [(given[0], output)]
    if names_file or output.is_file():
        raise FileError(f"several inputs need a folder to go to, and {output} names a file")
    jobs = []
    for path in given:
        is_folder = path.is_dir() and not is_zarr(path)
        if not (sources := files_in(path, WRITERS) if is_folder else [path]):
            raise FileError(f"{path} holds no file that ends in {', '.join(WRITERS)}")
        for source in sources:
            stem, suffix = source.name[: -len(suffix_of(source)) or None], suffix_of(source)
            name = source.name if suffix else f"{stem}.zarr"
            jobs.append((source, output / (f"{stem}.{args.format}" if args.format else name)))
    return jobs
