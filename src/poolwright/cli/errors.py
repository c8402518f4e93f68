"""Failures that the command reports in one line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from poolwright.core.errors import DeviceError, ValidationError


class CommandError(Exception):
    """The message says what is wrong, with which file or option, and what to do."""


REPORTED = (CommandError, ValidationError, DeviceError, OSError, MemoryError)


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in whatever a decoder raises; each has error types of its own."""
    try:
        yield
    except (CommandError, ModuleNotFoundError):
        raise
    except (OSError, MemoryError) as error:
        raise CommandError(f"cannot read {path}: {one_line(error)}") from error
    except Exception as error:
        raise CommandError(
            f"cannot read {path}: it is damaged, or not what its name says ({one_line(error)})"
        ) from error


def report(message: str) -> None:
    print(f"poolwright: {message}", file=sys.stderr)
