"""Outputs appear whole or not at all, and never in place of an input."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from poolwright.io.errors import FileError, one_line
from poolwright.io.formats import RASTERS
from poolwright.io.paths import ZARR_DESCRIPTIONS, files_in, is_zarr, sidecars, suffix_of

_UPLOADING = ".poolwright-upload"  # marks what a failed upload has left as a store to replace


def check_outputs(outputs: Iterable[Any], inputs: Iterable[Any], *, force: bool) -> None:
    """Refuses every output whose writing would lose something."""
    lines = {source: _lineage(source) for source in inputs}
    sources = {line[0]: source for source, line in lines.items()}
    holders = {place: source for source, line in lines.items() for place in line}
    taken, above = set[Any](), set[Any]()
    for output in outputs:
        line = _lineage(output)
        if source := holders.get(line[0]) or next(filter(None, map(sources.get, line)), None):
            raise FileError(f"{output} would overwrite the input {source}: choose another output")
        if line[0] in above or taken.intersection(line):
            raise FileError(f"two results would both be written to or in {output}: rename one")
        taken.add(line[0])
        above.update(line)
        if output.is_dir() and any(output.iterdir()):
            is_store = is_zarr(output) or (output / _UPLOADING).exists()
            if not is_store or suffix_of(output) != ".zarr":
                raise FileError(f"{output} is a folder that is not Zarr: choose another output")
        for old in filter(lambda path: path.exists() and not force, [output, *_stale(output)]):
            raise FileError(f"{old} exists: give --force to replace it")


def _lineage(path: Any) -> list[Any]:
    """A path and its folders, by what stays the same through links, case and other spellings."""
    if not isinstance(path, Path):
        path.fs.invalidate_cache()
        return [str(each).rstrip("/") for each in (path, *path.parents)]
    real = Path(os.path.realpath(path))
    return [p.stat()[1:3] if p.exists() else str(p).casefold() for p in (real, *real.parents)]


def _stale(output: Any) -> list[Any]:
    """The sidecars that would misdescribe a new raster, but for those that another one needs."""
    if suffix_of(output) not in RASTERS or not sidecars(output):
        return []
    namesakes = [p for p in files_in(output.parent, RASTERS) if p.stem == output.stem]
    needed = [each for path in namesakes if path.name != output.name for each in sidecars(path)]
    # Tables and LaTeX have these two endings too.
    ours = [each for each in sidecars(output) if suffix_of(each) not in (".tab", ".aux")]
    return [each for each in ours if each not in needed]


@contextmanager
def replacing(
    output: Any, inputs: Sequence[Any], force: bool, job: str = "", resume: bool = False
) -> Iterator[Path]:
    """Yields a path to write, which then becomes `output`. Its folder is free for scratch files.

    With `resume` the folder is the one that the same `job` left, and it outlives a failure.
    """
    check_outputs([output], inputs, force=force)
    is_local = isinstance(output, Path)
    target = Path(os.path.realpath(output)) if is_local else output
    beside = target.parent if is_local else Path(tempfile.gettempdir())
    folder = beside / f".poolwright-{job}-{uuid.uuid4().hex[:8]}"
    try:
        if left := resume and next(beside.glob(f".poolwright-{job}-*"), None):
            left.rename(folder)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (mine := folder / folder.name).touch()
        draft = folder / f"draft{'.ome' * ('.ome.' in output.name.lower())}{suffix_of(output)}"
        yield draft
        mine.unlink()  # fails if another run has resumed this one
        check_outputs([output], inputs, force=force)
        _publish(draft, target, force) if is_local else _upload(draft, target)
        for stale in _stale(output):
            stale.unlink(missing_ok=True)
        for notes in folder.glob("draft*.aux.xml"):
            output.with_name(f"{output.name}.aux.xml").write_bytes(notes.read_bytes())
        resume = False
    except OSError as error:
        raise FileError(f"cannot write {output}: {one_line(error)}") from error
    finally:
        if not resume:
            with suppress(OSError):  # out of the way of a cluster's late workers
                folder = folder.rename(f"{folder}-old")
            shutil.rmtree(folder, ignore_errors=True)


def _publish(draft: Path, target: Path, force: bool) -> None:
    if not os.path.lexists(target):
        draft.rename(target)
    elif not force or target.is_symlink():
        raise FileError(f"{target} exists, or is a loop of links: choose another output")
    elif draft.is_file() and target.is_file():
        with draft.open("rb+") as file:
            os.fsync(file.fileno())  # the new bytes reach the disk before the old ones leave it
        shutil.copymode(target, draft)
        draft.replace(target)
    else:  # a folder cannot be replaced in one step
        if draft.is_dir() and target.is_dir():
            shutil.copymode(target, draft)
        try:
            target.rename(draft.with_name("old"))
            draft.rename(target)
        finally:
            if not target.exists():
                draft.with_name("old").rename(target)


def _upload(draft: Path, url: Any) -> None:
    """A store's description goes first and comes last, so that no reader meets a mixture."""
    if draft.is_file():
        url.fs.put_file(str(draft), url.path)
        return
    files = [path for path in draft.rglob("*") if path.is_file()]
    keys = {f"{url.path}/{path.relative_to(draft).as_posix()}": str(path) for path in files}
    roots, old = {f"{url.path}/{name}" for name in ZARR_DESCRIPTIONS}, set(url.fs.find(url.path))
    url.fs.pipe_file(mark := f"{url.path}/{_UPLOADING}", b"")
    for root in old & roots:
        url.fs.rm_file(root)
    for names in (list(keys.keys() - roots), list(keys.keys() & roots)):
        url.fs.put([keys[name] for name in names], names)
    url.fs.rm(list({mark} | (old - roots - keys.keys())))
