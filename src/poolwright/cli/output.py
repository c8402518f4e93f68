"""Outputs appear whole or not at all, and never in place of an input."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from poolwright.cli.errors import CommandError, one_line
from poolwright.cli.formats import is_zarr


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path], *, force: bool) -> None:
    """Refuses, before any work, every output whose writing would lose something."""
    sources: dict[tuple[int, int], Path] = {}
    holders: dict[tuple[int, int], Path] = {}
    for source in inputs:
        sources |= dict.fromkeys(_identities([source]), source)
        holders |= dict.fromkeys(_identities(source.resolve().parents), source)
    seen = set()
    for output in outputs:
        for identity in _identities([output, *output.resolve().parents]):
            if identity in sources:
                raise CommandError(
                    f"{output} would overwrite the input {sources[identity]}: choose another output"
                )
        for identity in _identities([output]):
            if identity in holders:
                raise CommandError(
                    f"{output} holds the input {holders[identity]}: choose another output"
                )
        # Names that differ only in case are one file on macOS and Windows.
        if str(output).casefold() in seen:
            raise CommandError(f"two inputs would both be written to {output}: rename one")
        seen.add(str(output).casefold())
        if output.is_dir() and not is_zarr(output) and any(output.iterdir()):
            raise CommandError(f"{output} is a folder that is not Zarr: choose another output")
        if output.exists() and not force:
            raise CommandError(f"{output} exists: give --force to replace it")


def _identities(paths: Iterable[Path]) -> list[tuple[int, int]]:
    """What stays the same through links and other spellings of a path."""
    return [(found.st_dev, found.st_ino) for found in map(os.stat, filter(Path.exists, paths))]


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Yields a path to write, which then becomes `output`. Its folder is free for scratch files."""
    target = output.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".poolwright-", dir=target.parent) as folder:
            draft = Path(folder, "draft" + "".join(output.suffixes[-2:]))
            yield draft
            _publish(draft, target)
    except OSError as error:
        raise CommandError(f"cannot write {output}: {one_line(error)}") from error


def _publish(draft: Path, target: Path) -> None:
    if not target.exists():
        draft.rename(target)
    elif draft.is_file() and target.is_file():
        with draft.open("rb+") as file:
            os.fsync(file.fileno())  # the new bytes reach the disk before the old ones leave it
        draft.replace(target)
    else:  # a folder cannot be replaced in one step
        old = draft.with_name("old")
        try:
            target.rename(old)
            draft.rename(target)
        finally:
            if not target.exists():
                old.rename(target)
