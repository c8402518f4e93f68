"""Shrink images, rasters and volumes of any size, and look into poolwright's kernels."""

import argparse
import signal
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from poolwright.cli import bench, explain, info, pool, pyramid, tune
from poolwright.cli.errors import REPORTED, one_line, report

_COMMANDS = (pool, pyramid, info, explain, bench, tune)
_EXTRA = ("PIL", "dask", "distributed", "imagecodecs", "tifffile", "tqdm", "zarr")
_USAGE_STATUS, _INTERRUPTED_STATUS = 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        report(f"{message} (see {self.prog} --help)")
        self.exit(_USAGE_STATUS)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="poolwright", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        return int(args.run(args))
    except KeyboardInterrupt:
        report("interrupted")
        return _INTERRUPTED_STATUS
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in _EXTRA:
            raise
        report(f"{package} is not installed: run pip install 'poolwright[cli]'")
    except REPORTED as error:
        report(one_line(error))
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 1


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    """Makes `kill` clean up as Ctrl-C does."""
    raise KeyboardInterrupt
