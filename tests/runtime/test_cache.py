"""The disk cache gives back only what this user wrote, for this code, undamaged."""

import dataclasses
import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from poolwright.codegen.program import Code
from poolwright.runtime import cache, loader, sources
from poolwright.runtime.cache import cached_bytes
from poolwright.runtime.targets import host_target
from tests.runtime.child import posix_only, run_child
from tests.runtime.programs import code, square

pytestmark = pytest.mark.unsampled


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POOLWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    source = sources.AT_IMPORT  # so that saving a file in an editor fails no test
    monkeypatch.setattr(sources, "source_files", lambda: source)
    return cache.cache_folder()


@pytest.fixture
def entry(folder):
    """The file that holds b"old" under "key"."""
    cached_bytes("key", lambda: b"old")
    (path,) = folder.iterdir()
    assert fetch() == b"old"
    return path


def fetch(key="key"):
    return cached_bytes(key, lambda: b"new")


def test_every_truncation_and_every_changed_byte_is_rebuilt(entry):
    sound = entry.read_bytes()
    for place in range(len(sound)):
        changed = bytearray(sound)
        changed[place] ^= 1
        for damaged in (sound[:place], changed):
            entry.write_bytes(damaged)
            assert fetch() == b"new"
    assert cached_bytes("key", lambda: b"newer") == b"new"


def test_another_keys_entry_is_rebuilt(entry, folder):
    cached_bytes("other", lambda: b"other")
    (other,) = set(folder.iterdir()) - {entry}
    other.replace(entry)
    assert fetch() == b"new"


def test_an_entry_of_other_source_code_is_not_used(entry, folder, monkeypatch):
    monkeypatch.setattr(cache, "_SOURCE_DIGEST", b"what this process started with")
    monkeypatch.setattr(sources, "AT_IMPORT", {"llvm.py": 0})
    assert fetch() == b"new"
    assert list(folder.iterdir()) == [entry], "nor is one written after the source has changed"


def test_a_source_file_that_is_written_again_counts_as_changed(tmp_path, monkeypatch):
    (source := tmp_path / "kernels" / "cpu" / "a.py").parent.mkdir(parents=True)
    source.touch()
    monkeypatch.setattr(sources, "__file__", str(tmp_path / "runtime" / "cache.py"))
    before = sources.source_files()
    os.utime(source, (2**32, 2**32))
    after = sources.source_files()
    assert list(before) == list(after) == [str(source)] and before != after


def test_source_that_changed_between_the_import_and_the_first_call_has_no_digest(monkeypatch):
    monkeypatch.setattr(sources, "AT_IMPORT", sources.source_files())
    assert cache._source_digest() is not None
    sources.AT_IMPORT[sources.__file__] -= 1
    assert cache._source_digest() is None


def test_kernels_are_kept_apart_by_key_and_cpu(folder):
    built = []
    kernel = Code("test counted", lambda: built.append(1) or code(square).text())
    other_cpu = dataclasses.replace(host_target(), cpu="", features="")
    for _ in range(2):
        loader.load(kernel, host_target())
        loader.load(kernel, other_cpu)
        loader.load(dataclasses.replace(kernel, key="test counted too"), host_target())
        loader._place.cache_clear()
    assert len(built) == 3


@posix_only
def test_the_cache_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        fetch()
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@posix_only
@pytest.mark.parametrize("bit", [0o020, 0o002])
@pytest.mark.parametrize("what", ["file", "folder"])
def test_what_others_can_write_is_not_loaded(entry, folder, what, bit):
    path = entry if what == "file" else folder
    path.chmod(path.stat().st_mode | bit)
    assert fetch() == b"new"


@posix_only
def test_what_another_user_owns_is_neither_loaded_nor_written(entry, monkeypatch):
    before = entry.read_bytes()
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert fetch() == b"new"
    assert entry.read_bytes() == before


@posix_only
@pytest.mark.parametrize("make", ["mkdir", "mkfifo"])
def test_an_entry_that_is_no_file_is_rebuilt(entry, make):
    entry.unlink()
    getattr(os, make)(entry, 0o700)
    assert fetch() == b"new"


def test_a_folder_that_cannot_exist_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("POOLWRIGHT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert fetch() == b"new"


@posix_only
def test_a_user_without_a_home_has_no_cache(tmp_path, monkeypatch):
    import pwd

    for variable in ("POOLWRIGHT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert fetch() == b"new"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch, number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(Path, "replace", fail)
    assert fetch() == b"new"
    assert not list(folder.iterdir())


def test_concurrent_writers_and_readers_see_whole_entries(folder):
    def race(number):
        key = str(number // 8)
        return cached_bytes(key, lambda: key.encode() * 100_000) == key.encode() * 100_000

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(race, range(64)))
    assert len(list(folder.iterdir())) == 8


def test_disk_use_is_bounded_and_spares_other_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "DISK_LIMIT_BYTES", 50_000)
    monkeypatch.setattr(cache, "_TRIM_EVERY", 1)
    cached_bytes("key", lambda: b"old")
    abandoned, foreign = folder / f"{'0' * 64}.0123.tmp", folder / "notes.txt"
    for path in (abandoned, foreign):
        path.touch()
        os.utime(path, (0, 0))
    for number in range(30):
        cached_bytes(str(number), lambda: bytes(5000))
        assert fetch() == b"old", "the entry in use stays"
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 50_000
    assert foreign.exists()
    assert not abandoned.exists()


SQUARE = """
x = np.full(100, 3, np.float32)
assert (squarer(x, HEAVY).entry(None)(x) == 9).all()
"""


@posix_only
@pytest.mark.unemulated
def test_a_kill_in_mid_write_and_a_full_disk_leave_a_cache_that_works(folder):
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    die = "signal.signal(signal.SIGXFSZ, lambda *_: os._exit(9))\n"
    run_child(limit + die + SQUARE, status=9)
    assert [path.stat().st_size for path in folder.iterdir()] == [100]
    run_child(limit + SQUARE)


def test_a_warm_start_generates_and_compiles_nothing(folder):
    run_child(SQUARE)
    forbid = "from poolwright.runtime import llvm\nllvm.object_code = None\n"
    imported = "print('poolwright.runtime.native' in sys.modules)"
    assert run_child(forbid + SQUARE + imported) == "False"
