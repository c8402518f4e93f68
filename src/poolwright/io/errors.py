"""What goes wrong with files, each in one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class FileError(Exception):
    """The message says what is wrong, with which file or option, and what to do."""


class MetadataWarning(UserWarning):
    """Names what an output cannot hold, where its cells still mean the same without it."""


def one_line(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f'{error.name} is not installed: in a clone of poolwright, pip install ".[cli]"'
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def reading(path: Any) -> Iterator[None]:
    """Names the file in whatever a decoder raises; each has error types of its own."""
    try:
        yield
    except (FileError, ImportError):
        raise
    except Exception as error:
        reason = one_line(error.__cause__ or error)
        is_refusal = isinstance(error, ValueError | LookupError | RuntimeError)
        if is_refusal and not isinstance(error, OSError):
            reason = f"it is damaged, or not what its name says ({reason})"
        raise FileError(f"cannot read {path}: {reason}") from error
