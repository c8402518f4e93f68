"""The disk cache of generated code: private, checksummed and bounded.

An entry is a SHA-256 of its own name and its payload, then the payload. The name is a hash of
everything that the payload depends on, so stale and foreign entries are simply never asked for.
"""

import hashlib
import os
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite

from poolwright.runtime import sources

DISK_LIMIT_BYTES = 128 << 20
_TRIM_EVERY = 32  # writes, on average: listing a full cache costs as much as a compile
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 32
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]+\.tmp)?")


def _source_digest() -> bytes | None:
    """None if the source has changed under this process, or cannot be read, as in a zip file."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {sys.implementation.cache_tag}".encode())
    with suppress(OSError):
        for path in sources.AT_IMPORT:
            with open(path, "rb", buffering=0) as file:
                digest.update(file.read())
        if sources.AT_IMPORT and sources.unchanged():
            return digest.digest()
    return None


_SOURCE_DIGEST = _source_digest()


def cache_folder() -> Path | None:
    """None for a user who has no home."""
    with suppress(RuntimeError):
        if not (root := os.environ.get("POOLWRIGHT_CACHE_DIR")):
            import platformdirs  # it is slow to import

            root = platformdirs.user_cache_dir("poolwright")
        return Path(root, "kernels").expanduser()
    return None


def cached_bytes(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returned for `key` in any process, or returns now. Disk trouble costs time."""
    if _SOURCE_DIGEST is None or (folder := cache_folder()) is None:
        return build()
    path = folder / hashlib.sha256(_SOURCE_DIGEST + key.encode()).hexdigest()
    with suppress(OSError):
        if (found := _read(path)) is not None:
            return found
    payload = build()
    with suppress(OSError):
        # After an upgrade under a running process, it is unclear whose code this is.
        if sources.unchanged():
            _write(path, payload)
    return payload


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # where access lists guard the user's own folders
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)


def _read(path: Path) -> bytes | None:
    if not _is_private(path.parent.stat()):
        return None
    with open(path, "rb", opener=_open_private) as file:
        # The open file is what is judged, so swapping a name or a parent folder gains nothing.
        status = os.fstat(file.fileno())
        if not (_is_private(status) and stat.S_ISREG(status.st_mode)):
            return None
        checksum, payload = file.read(_CHECKSUM_BYTES), file.read(DISK_LIMIT_BYTES)
    if checksum != _checksum(path, payload):
        return None
    with suppress(OSError):
        os.utime(path)  # trimming drops the least recently used
    return payload


def _write(path: Path, payload: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(path.parent.stat()):
        return
    draft = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=_open_private) as file:
            file.write(_checksum(path, payload) + payload)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if int(path.name, 16) % _TRIM_EVERY == 0:
        _trim(path.parent)


def _trim(folder: Path) -> None:
    entries = []
    for path in folder.iterdir():
        if _OUR_FILES.fullmatch(path.name):
            with suppress(FileNotFoundError):  # another process is trimming too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size + _BLOCK_BYTES, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > DISK_LIMIT_BYTES:
            path.unlink(missing_ok=True)
