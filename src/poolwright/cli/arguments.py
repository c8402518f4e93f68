"""Options that several commands share, and how their text is read."""

import argparse
import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

import poolwright as pw
from poolwright.cli import formats
from poolwright.cli.errors import CommandError
from poolwright.cli.image import Image, number
from poolwright.cli.pooling import OPS, Pooling
from poolwright.cli.sidecars import refuse_sidecars
from poolwright.cli.streaming import Engine
from poolwright.ops.indices import KINDS

_MOST_DEFAULT_THREADS = 8  # each holds a few blocks, and disks gain little from more
_FUNCTION_OPTIONS = (
    *("stride", "padding", "dilation", "ceil_mode", "min_count", "empty", "count_include_pad"),
    *("divisor", "rounding", "dtype", "p", "mean", "quant", "out_quant", "device"),
)


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def integers(text: str) -> Any:
    """ "2" is for every pooled axis, and "1,2,2" has an entry for each."""
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def kernel(text: str) -> Any:
    return text if text == "global" else integers(text)


def size(text: str) -> Any:
    entries = tuple(None if entry == "keep" else int(entry) for entry in text.split(","))
    return entries if len(entries) > 1 else entries[0]


def padding(text: str) -> Any:
    if text in ("valid", "same", "same_lower"):
        return text
    if ":" not in text:
        return integers(text)
    return [integers(entry.replace(":", ",")) for entry in text.split(",")]


def quantisation(text: str) -> pw.Quant:
    scale, zero_point = text.split(",")
    return pw.Quant(float(scale), int(zero_point))


def add_pooling_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("pooling").add_argument
    add("--op", choices=OPS, default="avg", help="what a window becomes (default: avg)")
    add("--kernel", type=kernel, help="the window: 2, or 1,2,2 (one for each axis), or global")
    add("--size", type=size, help="instead, the size of the result: 7, or 100,keep (avg and max)")
    add("--stride", type=integers, help="default: the kernel")
    add("--padding", type=padding, help="1, or 0:1,0:1 (before:after), or same or same_lower")
    add("--dilation", type=integers)
    add("--ceil-mode", action=argparse.BooleanOptionalAction, help="keep partial edge blocks")
    add("--nodata", type=number, help="the value of absent cells, or nan (default: the file's)")
    add("--min-count", type=int, help="a window with fewer cells is absent")
    add("--empty", type=number, help="what a window without cells gives")
    add("--count-include-pad", action="store_true", default=None)
    add("--divisor", type=int, help="replaces the count of cells in a mean")
    add("--rounding", choices=["half_away", "half_even", "trunc", "floor"])
    add("--dtype", help="the type of the result")
    add("--p", type=float, help="the power of lp (default: 2)")
    add("--mean", action="store_true", default=None, help="lp of the mean, not of the sum")
    add("--quant", type=quantisation, metavar="SCALE,ZERO_POINT")
    add("--out-quant", type=quantisation, metavar="SCALE,ZERO_POINT")
    add("--device", help="cpu (default), opencl or cuda")


def pooling_from(args: argparse.Namespace) -> Pooling:
    """The call that the options describe. One that it does not take is refused."""
    if (args.kernel is None) == (args.size is None):
        raise CommandError("give either --kernel, such as --kernel 2, or --size")
    adaptive = args.size is not None
    if adaptive and args.op not in ("avg", "max"):
        raise CommandError(f"--size works with --op avg or max: give --kernel for {args.op}")
    given = {name: getattr(args, name) for name in _FUNCTION_OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    pooling = Pooling(args.op, args.size if adaptive else args.kernel, options, adaptive)
    for name in options.keys() - inspect.signature(pooling.function).parameters.keys():
        context = f"--op {args.op}" + " with --size" * adaptive
        raise CommandError(f"--{name.replace('_', '-')} does not apply to {context}: leave it out")
    return pooling


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input").add_argument
    add("--layout", help="a letter for each axis, such as ZYX or YXC (default: the file's)")
    add("--series", type=int, help="which image, of a TIFF that holds several")


def add_writing_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running").add_argument
    add("--force", action="store_true", help="replace an existing output")
    add("--drop-metadata", action="store_true", help="let go of what cannot be carried")
    add("--threads", type=positive_integer, help="blocks or pictures to work on at once")
    add("--scheduler", metavar="ADDRESS", help="a Dask cluster that sees the same files")


def engine_from(args: argparse.Namespace) -> Engine:
    if args.threads:
        pw.set_num_threads(args.threads)
    return Engine(args.threads or min(pw.get_num_threads(), _MOST_DEFAULT_THREADS), args.scheduler)


def read_input(path: Path, args: argparse.Namespace) -> Image:
    image = formats.read(path, args.series).with_layout(args.layout)
    if args.nodata is not None:
        image = replace(image, nodata=args.nodata)
    if args.drop_metadata:
        return replace(image, georeference=None)
    refuse_sidecars(image)
    return image


def add_problem_options(parser: argparse.ArgumentParser) -> None:
    """A call on an array that is only described."""
    add = parser.add_argument_group("input").add_argument
    add("--shape", type=integers, required=True, help="such as 1,112,112,64")
    add("--type", default="float32", help="of the input (default: float32)")
    add("--layout", help="a letter for each axis, such as NHWC")
    add("--index-kind", choices=KINDS, help="for max and min with indices")
    add_pooling_options(parser)


def problem_from(args: argparse.Namespace) -> tuple[pw.Pool, pw.TensorSpec]:
    pooling = pooling_from(args)
    options = pooling.options | {"nodata": args.nodata, "return_indices": args.index_kind or False}
    shape = args.shape if isinstance(args.shape, tuple) else (args.shape,)
    return (
        pw.Pool.for_function(pooling.function.__name__, pooling.extent, options),
        pw.TensorSpec(shape, args.type, args.layout, args.quant),
    )
