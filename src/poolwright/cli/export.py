"""Write one pooling operator as an object file and a C header."""

import argparse

from poolwright import exports
from poolwright.cli import arguments
from poolwright.io.errors import FileError
from poolwright.runtime.targets import LINKED_TRIPLES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="build/pool1 gives build/pool1.o and build/pool1.h")
    arguments.add_problem_options(parser)
    add = parser.add_argument_group("output").add_argument
    add("--name", help="of the C function (default: that of the files)")
    add("--target", help="any CPU that LLVM knows, such as cortex-a53 (default: this one)")
    add("--system", choices=LINKED_TRIPLES, default="linux", help="default: linux")
    add("--force", action="store_true", help="replace existing files")


def run(args: argparse.Namespace) -> int:
    paths = exports.paths_of(args.path)
    for path in paths:
        if path.exists() and not args.force:
            raise FileError(f"{path} exists: give --force to replace it")
    operator, spec = arguments.problem_from(args)
    plan = operator.configure(spec, device=args.device, target=args.target)
    name = paths[0].stem if args.name is None else args.name
    for path in exports.export({name: plan}, args.path, system=args.system):
        print(f"{path}: {path.stat().st_size:,} bytes")
    return 0
