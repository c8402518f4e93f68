"""Options that several commands share, and how their text is read."""

import argparse
import glob
import os
from collections.abc import Callable
from typing import Any

import poolwright as pw
from poolwright.cli import stencils
from poolwright.core.errors import ValidationError
from poolwright.core.geometry import PAD_MODES
from poolwright.core.layout import pooled_axes
from poolwright.io.paths import as_path
from poolwright.kernels.statistics import STATISTICS
from poolwright.ops.indices import KINDS
from poolwright.ops.pool import operations, to_size


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def number(text: str) -> int | float:
    """A whole number stays an int, since a float cannot hold every 64-bit one."""
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def by_axis(kind: Callable[[str], Any], text: str) -> Any:
    """ "2" is for every pooled axis, and "1,2,2" has an entry for each."""
    return tuple(map(kind, text.split(","))) if "," in text else kind(text)


def integers(text: str) -> Any:
    return by_axis(int, text)


def numbers(text: str) -> Any:
    return by_axis(float, text)


def paths(text: str) -> list[Any]:
    """Windows leaves wildcards to the program."""
    is_literal = "://" in text or os.path.lexists(text)
    return list(map(as_path, [text] if is_literal else sorted(glob.glob(text)) or [text]))


def kernel(text: str) -> Any:
    return text if text == "global" else integers(text)


def size(text: str) -> Any:
    return by_axis(lambda entry: None if entry == "keep" else int(entry), text)


def padding(text: str) -> Any:
    if text in ("valid", "same", "same_lower"):
        return text
    if ":" not in text:
        return integers(text)
    return [integers(entry.replace(":", ",")) for entry in text.split(",")]


def pad_mode(text: str) -> Any:
    return by_axis(lambda entry: None if entry == "none" else entry, text)


def quantisation(text: str) -> pw.Quant:
    scale, zero_point = text.split(",")
    return pw.Quant(float(scale), int(zero_point))


def add_pooling_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("pooling").add_argument
    add("--op", choices=STATISTICS, help="what a window becomes (default: avg; of labels, mode)")
    add("--kernel", type=kernel, help="the window: 2, or 1,2,2 (one for each axis), or global")
    add("--footprint", type=stencils.footprint, help="instead, disk:RADIUS or an npy file")
    add("--weights", type=stencils.weights, help="instead, gaussian:SIGMA or an npy file")
    add("--cell-weights", type=stencils.npy_file, help="an npy file that broadcasts to the input")
    add("--size", type=size, help="instead, the size of the result: 7, or 100,keep")
    add("--stride", type=integers, help="default: the kernel")
    add("--padding", type=padding, help="1, or 0:1,0:1 (before:after), or same or same_lower")
    add("--dilation", type=integers)
    add("--pad-mode", type=pad_mode, help=f"{', '.join(PAD_MODES)}; or by axis, as in none,wrap")
    add("--pad-value", type=number, help="of a constant pad (default: 0)")
    add("--ceil-mode", action=argparse.BooleanOptionalAction, help="keep partial edge blocks")
    add("--nodata", type=number, help="the value of absent cells, or nan (default: the file's)")
    add("--min-count", type=int, help="a window with fewer cells is absent")
    add("--empty", type=number, help="what a window without cells gives")
    add("--count-include-pad", action="store_true", default=None)
    add("--divisor", type=int, help="replaces the count of cells in a mean")
    add("--rounding", choices=["half_away", "half_even", "trunc", "floor"])
    add("--dtype", help="the type of the result")
    add("--quant", type=quantisation, metavar="SCALE,ZERO_POINT")
    add("--out-quant", type=quantisation, metavar="SCALE,ZERO_POINT")
    add("--device", help="cpu (default), opencl or cuda")
    own = {key.name: (op, key.default) for op in STATISTICS for key in STATISTICS[op].own_keywords}
    for name, (op, default) in own.items():
        kind = {"type": str if isinstance(default, str) else number}
        form: Any = {"action": "store_true"} if default is False else kind
        add(_option(name), default=None, help=f"of {op} (default: {default})", **form)


def _option(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def keywords_from(args: argparse.Namespace, op: str) -> dict[str, Any]:
    """Those that were given for the function. One that it does not take is refused."""
    if (
        sum(extent is not None for extent in (args.kernel, args.size, args.footprint, args.weights))
        != 1
    ):
        raise ValidationError(
            "give either --kernel, such as --kernel 2, or --size, --footprint or --weights"
        )
    known, name = operations(), op if args.size is None else to_size(op)
    if name not in known:
        raise ValidationError(f"--size does not work with --op {op}: give --kernel")
    offered = {keyword for _, keywords in known.values() for keyword in keywords}
    offered = (offered | {"quant", "device"}) - {"nodata", "index_dtype"}
    given = {key: getattr(args, key) for key in offered if getattr(args, key, None) is not None}
    for keyword in given.keys() - {*known[name][1], "quant", "device"}:
        context = f"--op {op}" + " with --size" * (name != op)
        raise ValidationError(f"{_option(keyword)} does not apply to {context}: leave it out")
    return given


def with_stencil(keywords: dict[str, Any], layout: str | None, rank: int) -> dict[str, Any]:
    """With any footprint or weights made for an input of this layout."""
    pooled = len(pooled_axes(layout and layout.upper(), rank))
    return keywords | {k: keywords[k](pooled) for k in keywords.keys() & {"footprint", "weights"}}


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input").add_argument
    add("--layout", help="a letter for each axis, such as ZYX or YXC (default: the file's)")
    add("--series", type=int, help="which image, of a TIFF that holds several")
    add("--pixel-size", type=numbers, help="0.5, or 2,0.5,0.5 by axis (default: the file's)")
    add("--unit", default="micrometer", help="of --pixel-size (default: micrometer)")
    add("--ignore-alpha", action="store_true", help="take an alpha band for an ordinary one")
    add = parser.add_argument_group("running").add_argument
    add("--force", action="store_true", help="replace an existing output")
    add("--drop-metadata", action="store_true", help="let go of what the output cannot hold")
    add("--threads", type=positive_integer, help="blocks or pictures to work on at once")
    add("--scheduler", metavar="ADDRESS", help="a Dask cluster that sees the same files")


def file_keywords(args: argparse.Namespace) -> list[dict[str, Any]]:
    """Those for reading, and those for writing."""
    if args.threads:
        pw.set_num_threads(args.threads)
    reading = "layout", "series", "nodata", "pixel_size", "unit", "ignore_alpha"
    writing = "force", "drop_metadata", "threads", "scheduler"
    return [{name: getattr(args, name) for name in names} for names in (reading, writing)]


def add_problem_options(parser: argparse.ArgumentParser) -> None:
    """A call on an array that is only described."""
    add = parser.add_argument_group("input").add_argument
    add("--shape", type=integers, required=True, help="such as 1,112,112,64")
    add("--type", default="float32", help="of the input (default: float32)")
    add("--layout", help="a letter for each axis, such as NHWC")
    add("--index-kind", choices=KINDS, help="for max and min with indices")
    add_pooling_options(parser)


def problem_from(args: argparse.Namespace) -> tuple[pw.Pool, pw.TensorSpec]:
    options = keywords_from(args, op := args.op or "avg")
    options |= {"nodata": args.nodata, "return_indices": args.index_kind or False}
    name, extent = (op, args.kernel) if args.size is None else (to_size(op), args.size)
    shape = args.shape if isinstance(args.shape, tuple) else (args.shape,)
    spec = pw.TensorSpec(shape, args.type, args.layout, args.quant)
    options = with_stencil(options, args.layout, len(shape))
    return pw.Pool.for_function(f"{name}_pool", extent, options), spec
