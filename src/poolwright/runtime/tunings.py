"""The file of tuned launch sizes: JSON, with a format version. See docs/gpu.md."""

import json
import os
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from poolwright.core.errors import DeviceError
from poolwright.runtime.cache import cache_folder

FORMAT = "poolwright-tuning"
VERSION = 1

Key = tuple[str, str, str, str]


@dataclass(frozen=True)
class Tuning:
    """The best threads per group for each stage of one kernel, and the times that were measured."""

    device: str
    driver: str
    kernel: str
    problem: str
    threads: tuple[int, ...]
    microseconds: float
    default_microseconds: float

    @property
    def key(self) -> Key:
        return self.device, self.driver, self.kernel, self.problem


def default_file() -> Path | None:
    """None for a user who has no home and names no file."""
    if named := os.environ.get("POOLWRIGHT_TUNING_FILE"):
        return Path(named)
    folder = cache_folder()
    return None if folder is None else folder.with_name("tuning.json")


def load(path: Path) -> dict[Key, Tuning]:
    """The tunings in a file; none if it does not exist."""
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("it does not say that it is one")
        if (version := document.get("version")) != VERSION:
            raise ValueError(f"its version is {version!r}, and this poolwright reads {VERSION}")
        if not isinstance(entries := document.get("tunings"), list):
            raise ValueError("it has no list of tunings")
        return {tuning.key: tuning for tuning in map(_tuning, entries)}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise DeviceError(
            f"{path} cannot be read as a tuning file ({error}), and was left as it is; "
            "mend it, remove it, or name another in POOLWRIGHT_TUNING_FILE"
        ) from error


def save(path: Path, tuning: Tuning) -> None:
    """Adds a tuning to those in the file, or replaces the one for the same problem."""
    entries = map(asdict, (load(path) | {tuning.key: tuning}).values())
    text = json.dumps({"format": FORMAT, "version": VERSION, "tunings": [*entries]}, indent=1)
    path = path.resolve()
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text + "\n", "utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DeviceError(f"{path} cannot be written ({error}); name another file") from error


def _tuning(entry: Any) -> Tuning:
    names = [field.name for field in fields(Tuning)]
    if not isinstance(entry, dict) or set(entry) != set(names):
        raise ValueError(f"each tuning must have exactly {', '.join(names)}")
    threads = entry["threads"]
    if not isinstance(threads, list) or not all(type(n) is int and n > 0 for n in threads):
        raise ValueError("threads must be a list of positive integers")
    tuning = replace(Tuning(**entry), threads=tuple(threads))
    if not all(isinstance(text, str) for text in tuning.key):
        raise ValueError("device, driver, kernel and problem must be text")
    return tuning
