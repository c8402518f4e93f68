"""Shrink images, rasters and volumes of any size, and look into poolwright's kernels."""

import argparse
import atexit
import gc
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, NoReturn

from poolwright.cli.errors import REPORTED, one_line, report

_COMMANDS = ("pool", "pyramid", "info", "explain", "bench", "tune")
_EXTRA = ("PIL", "dask", "distributed", "imagecodecs", "numcodecs", "tifffile", "tqdm", "zarr")
_USAGE_STATUS, _INTERRUPTED_STATUS = 2, 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Else the no-data values -3.4e38 and -inf would be taken for options.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)")

    def error(self, message: str) -> NoReturn:
        report(f"{message} (see {self.prog} --help)")
        self.exit(_USAGE_STATUS)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="poolwright", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    if argv is None:
        argv = sys.argv[1:]
        atexit.register(gc.freeze)  # a last collection would take a tenth of a short run
    # Importing the other commands would add a fifth to a short run.
    for name in argv[:1] if argv and argv[0] in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"poolwright.cli.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        status = int(args.run(args))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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
