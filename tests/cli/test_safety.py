"""Bad files, bad options and bad luck each get one line, and cost the user nothing."""

import errno
import os
import pickle
import signal
import sys
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from poolwright.cli.formats import flat


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def plane(command, rng):
    x = rng.integers(0, 256, (64, 64), "uint8")
    np.save("in.npy", x)
    return x


@pytest.mark.parametrize("output", ["out.npy", "out.zarr"])
def test_an_existing_output_needs_force(command, plane, output):
    command(f"pool in.npy {output} --kernel 2")
    before = snapshot()
    assert "--force" in command.fails(f"pool in.npy {output} --kernel 4")
    assert snapshot() == before
    command(f"pool in.npy {output} --kernel 4 --force")
    assert "16 x 16" in command(f"info {output}")
    assert sorted(os.listdir()) == ["in.npy", output]


@pytest.mark.parametrize(
    "line",
    [
        "pool in.npy in.npy --kernel 2",
        "pool in.npy soft.npy --kernel 2",
        "pool in.npy hard.npy --kernel 2",
        "pool in.npy . --kernel 2",
        "pool in.npy out.npy --kernel 2 --op max --indices in.npy",
        "pool store.zarr store.zarr/inside.npy --kernel 2",
        "pyramid store.zarr/0 store.zarr",
        "pyramid in.npy store.zarr --labels store.zarr/0",
    ],
)
def test_an_input_is_never_overwritten(command, plane, line):
    os.symlink("in.npy", "soft.npy")
    os.link("in.npy", "hard.npy")
    zarr.create_group("store.zarr").create_array("0", data=plane)
    before = snapshot()
    assert "the input" in command.fails(f"{line} --force")
    assert snapshot() == before


def test_force_deletes_no_ordinary_folder(command, plane):
    Path("out.zarr").mkdir()
    Path("out.zarr/thesis.txt").write_text("years of work")
    assert "not Zarr" in command.fails("pyramid in.npy out.zarr --force")


def test_two_inputs_never_share_an_output(command, plane):
    tifffile.imwrite("in.tif", plane)
    assert "both" in command.fails("pool in.npy in.tif out --format png --kernel 2")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "line", ["pool in.npy out.tif --kernel 2", "pyramid in.npy out.zarr --levels 1 --chunks 16"]
)
def test_an_interrupted_run_leaves_the_old_output(
    command, plane, streamed, monkeypatch, line, number
):
    command(line)
    before, read, reads = snapshot(), flat.FlatFile.__getitem__, iter(range(1000))

    def interrupt_midway(*arguments):
        if next(reads) == 2:
            os.kill(os.getpid(), number)
        return read(*arguments)

    monkeypatch.setattr(flat.FlatFile, "__getitem__", interrupt_midway)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        assert command.fails(f"{line} --force") == "poolwright: interrupted"
    finally:
        signal.signal(signal.SIGINT, previous)
    assert snapshot() == before


@pytest.mark.parametrize("suffix", ["npy", "tif", "png", "jpg", "zarr"])
def test_a_disk_that_fills_up(command, plane, suffix, either_way):
    resource = pytest.importorskip("resource")
    line = f"pool in.npy out.{suffix} --kernel 2 --force"
    command(line)
    before, limits = snapshot(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        message = command.fails(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message == f"poolwright: cannot write out.{suffix}: {os.strerror(errno.EFBIG)}"
    assert snapshot() == before


def stack(**options):
    return lambda path, x: tifffile.imwrite(path, x.reshape(8, 16, 32), **options)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", lambda path, x: np.save(path, x.reshape(8, 16, 32))),
        ("a.png", lambda path, x: Image.fromarray(x).save(path)),
        ("a.jpg", lambda path, x: Image.fromarray(x).save(path)),
        ("a.tif", stack()),
        ("a.tif", stack(metadata=None)),
        ("a.tif", stack(metadata=None, compression="lzw")),
        ("a.tif", stack(compression="zlib")),
        ("a.tif", stack(imagej=True)),
        ("a.tif", stack(ome=True)),
    ],
)
def test_a_truncated_file_is_refused_or_read_whole(command, plane, name, save):
    save(name, plane)
    whole = Path(name).read_bytes()
    line = f"pool {name} out.npy --kernel 2 --force" + " --layout NYX" * name.endswith(
        ("tif", "npy")
    )
    command(line)
    expected, refusals = np.load("out.npy"), 0
    for length in [0, 7, *range(30, len(whole), len(whole) // 40)]:
        Path(name).write_bytes(whole[:length])
        status, output = command.run(line)
        if status:
            (message,) = output.err.splitlines()
            assert f"cannot read {name}" in message
            refusals += 1
        np.testing.assert_array_equal(np.load("out.npy"), expected)
    assert refusals > 20


def test_a_damaged_zarr_chunk(command, plane, either_way):
    zarr.save("in.zarr", plane)
    Path("in.zarr/c/0/0").write_bytes(Path("in.zarr/c/0/0").read_bytes()[:99])
    assert "cannot read in.zarr" in command.fails("pool in.zarr out.npy --kernel 2")
    assert not Path("out.npy").exists()


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.png", "a.jpg", "a.zarr", "a.docx"])
def test_a_foreign_or_absent_file(command, name):
    assert "No such file" in command.fails(f"pool {name} out.npy --kernel 2")
    Path(name).write_text("<html>Not found</html>")
    assert name in command.fails(f"pool {name} out.npy --kernel 2")


class LeavesAMark:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled(command):
    np.save("objects.npy", np.array([[LeavesAMark()]]))
    Path("plain.npy").write_bytes(pickle.dumps(LeavesAMark()))
    zarr.create_array(
        "codec.zarr", shape=(1, 1), dtype="u1", zarr_format=2, compressors=numcodecs.Pickle()
    )
    Path("codec.zarr/0.0").write_bytes(pickle.dumps(LeavesAMark()))
    for name in ("objects.npy", "plain.npy", "codec.zarr"):
        assert name in command.fails(f"pool {name} out.npy --kernel 1")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("line", "mend"),
    [
        ("", "COMMAND"),
        ("pool in.npy out.npy --kernel 2 --kernal 3", "--kernal"),
        ("pool in.npy out.npy", "--kernel"),
        ("pool in.npy out.npy --kernel 2.5", "2.5"),
        ("pool in.npy out.npy --kernel 0", "kernel=0"),
        ("pool in.npy out.npy --kernel 2 --op median", "choose from"),
        ("pool in.npy out.npy --kernel 2 --op max --p 3", "--p does not apply"),
        ("pool in.npy out.npy --size 2 --stride 2", "--stride does not apply"),
        ("pool in.npy out.npy --kernel 2 --nodata -1", "uint8 can hold"),
        ("pool in.npy out.gif --kernel 2", ".tif"),
        ("pool in.npy out.npy --kernel 2 --dtype bfloat16", "float32"),
        ("pool in.npy out.npy --kernel 2 --threads 0", "--threads"),
    ],
)
def test_bad_options(command, plane, line, mend):
    assert mend in command.fails(line)
    assert os.listdir() == ["in.npy"]


def test_without_the_extra(command, plane, monkeypatch):
    monkeypatch.delitem(sys.modules, "poolwright.cli.formats.tiff", raising=False)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert "poolwright[cli]" in command.fails("pool in.npy out.tif --kernel 2")
