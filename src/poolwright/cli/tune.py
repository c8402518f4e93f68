"""Find a GPU kernel's fastest launch sizes, and save them for later calls."""

import argparse
from pathlib import Path

import poolwright as pw
from poolwright.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_problem_options(parser)
    modes = ["rapid", "normal", "exhaustive"]
    parser.add_argument("--mode", choices=modes, default="normal", help="how many sizes to try")
    parser.add_argument("--file", type=Path, help="default: the tuning file that later calls read")


def run(args: argparse.Namespace) -> int:
    from poolwright.runtime.tunings import default_file

    operator, spec = arguments.problem_from(args)
    plan = operator.configure(spec, device=args.device or _first_gpu())
    tuning = plan.tune(args.mode, args.file)
    print(f"{tuning.kernel} on {tuning.device}")
    print(f"threads in a group: {', '.join(map(str, tuning.threads))}")
    print(f"{tuning.microseconds} us, and {tuning.default_microseconds} us untuned")
    print(f"saved in {args.file or default_file()}")
    return 0


def _first_gpu() -> str:
    gpus = pw.devices()[1:]
    if not gpus:
        raise pw.DeviceError("no GPU is found, and CPU kernels need no tuning: see poolwright info")
    return min(gpus, key=lambda name: not name.startswith("cuda"))
