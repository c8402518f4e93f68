"""Shrink images, rasters and volumes of any size, and look into poolwright's kernels."""

import argparse
import atexit
import gc
import importlib
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from poolwright.io.errors import MetadataWarning, one_line

_COMMANDS = ("pool", "pyramid", "info", "explain", "export", "bench", "tune")
_KILLS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_USAGE_STATUS, _INTERRUPTED_STATUS = 2, 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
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
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing the other commands would add a fifth to a short run.
    for name in argv[:1] if argv and argv[0] in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"poolwright.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    # `kill` and a closed terminal clean up as Ctrl-C does, but not under nohup.
    heeded = [kill for kill in _KILLS if signal.getsignal(kill) != signal.SIG_IGN]
    previous = {kill: signal.signal(kill, signal.default_int_handler) for kill in heeded}
    logging.root.addHandler(silence := logging.NullHandler())  # libraries log each quirk of a file
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("always", MetadataWarning)
            warnings.showwarning = lambda message, *_, **__: report(message)
            args = parser.parse_args(argv)
            status = int(args.run(args))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        report("interrupted")
        return _INTERRUPTED_STATUS
    except Exception as error:
        report(one_line(error))
    finally:
        logging.root.removeHandler(silence)
        for kill, handler in previous.items():
            signal.signal(kill, handler)
    return 1


def report(message: object) -> None:
    print(f"poolwright: {message}", file=sys.stderr)
