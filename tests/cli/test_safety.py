"""Bad files, bad options and bad luck each get one line, and cost the user nothing."""

import contextlib
import errno
import os
import pickle
import signal
import sys
from pathlib import Path

import distributed
import numcodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image, PngImagePlugin

from poolwright.io.blocks import Cells, Engine
from tests.runtime.child import posix_only


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def link(target, name, line):
    """Skips a command that needs the link where there are none: in Wine, or for most on Windows."""
    if name in line:
        with contextlib.suppress(OSError):
            os.symlink(target, name)
        if os.name == "nt" and not os.path.islink(name):
            pytest.skip("no symbolic links")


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
    link("in.npy", "soft.npy", line)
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


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGINT)]
)
@pytest.mark.parametrize(
    "line", ["pool in.npy out.tif --kernel 2", "pyramid in.npy out.zarr --levels 1 --chunks 16"]
)
def test_an_interrupted_run_leaves_the_old_output(
    command, plane, streamed, monkeypatch, line, number
):
    command(line)
    before, read, reads = snapshot(), Cells.__getitem__, iter(range(1000))

    def interrupt_midway(*arguments):
        if next(reads) == 2:
            signal.raise_signal(number)
        return read(*arguments)

    monkeypatch.setattr(Cells, "__getitem__", interrupt_midway)
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    previous = signal.signal(number, usual)  # background jobs ignore some
    try:
        assert command.fails(f"{line} --force") == "poolwright: interrupted"
    finally:
        signal.signal(number, previous)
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
    with pytest.raises(FileNotFoundError) as absence:
        os.stat(name)
    assert absence.value.strerror in command.fails(f"pool {name} out.npy --kernel 2")
    Path(name).write_text("<html>Not found</html>")
    assert name in command.fails(f"pool {name} out.npy --kernel 2")


class LeavesAMark:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.skipif(not hasattr(numcodecs, "Pickle"), reason="numcodecs has dropped it")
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
        ("pool in.npy out.npy --kernel 2 --op middling", "choose from"),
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
    monkeypatch.delitem(sys.modules, "poolwright.io.formats.tiff_writer", raising=False)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert 'pip install ".[cli]"' in command.fails("pool in.npy out.tif --kernel 2")


def test_a_zarr_group_as_the_destination_folder_is_kept(command, plane):
    zarr.create_group("project.zarr").create_array("precious", data=plane)
    command("pool in.npy project.zarr --kernel 2 --format npy --force")
    assert sorted(os.listdir("project.zarr")) == ["in.npy", "precious", "zarr.json"]
    os.rename("project.zarr", "project.npy")
    assert "folder" in command.fails("pool in.npy project.npy --kernel 2 --force")


@pytest.mark.parametrize("indices", ["out.zarr/i.npy", "./out.zarr", "OUT.zarr", "link/out.zarr"])
def test_two_results_never_share_a_place(command, plane, indices):
    link(".", "link", indices)
    line = f"pool in.npy out.zarr --op max --kernel 2 --force --indices {indices}"
    assert "both" in command.fails(line)


@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
def test_an_output_that_appears_meanwhile_is_kept(command, plane, monkeypatch, name):
    store = Engine.store
    monkeypatch.setattr(Engine, "store", lambda *a: (Path(name).write_text("mine"), store(*a)))
    assert "exists" in command.fails(f"pool in.npy {name} --kernel 2")
    assert Path(name).read_text() == "mine"


@posix_only
@pytest.mark.parametrize(("name", "mode"), [("out.npy", 0o600), ("out.zarr", 0o750)])
def test_a_replaced_output_keeps_its_permissions(command, plane, name, mode):
    command(f"pool in.npy {name} --kernel 2")
    os.chmod(name, mode)
    command(f"pool in.npy {name} --kernel 4 --force")
    assert os.stat(name).st_mode & 0o777 == mode


@posix_only
def test_awkward_paths(command, plane):
    os.symlink("loop.npy", "loop.npy")
    assert "loop.npy" in command.fails("pool in.npy loop.npy --kernel 2 --force")
    long = "n" * 251 + ".tif"
    command(f"pool in.npy {long} --kernel 2")
    command(f"pool {long} out.npy --kernel 2")


def test_labels_cannot_name_a_place_outside_the_output(command, plane):
    command("pyramid in.npy in.zarr --labels in.npy --levels 1")
    zarr.open_group("in.zarr/labels").attrs["ome"] = {"labels": ["../labels/in"]}
    assert "plain names" in command.fails("pyramid in.zarr out.zarr")


def huge_tiff(path):
    tifffile.imwrite(path, np.zeros((4, 4), "u1"), compression="zlib", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[name].overwrite(2**20, dtype="I")


def huge_png(path):
    with open(path, "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        PngImagePlugin.putchunk(file, b"IHDR", (2**16).to_bytes(4) * 2, bytes([8, 2, 0, 0, 0]))
        PngImagePlugin.putchunk(file, b"IDAT", b"x\x9c")


def huge_hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("a", (10**7, 10**6), "u1", chunks=(100, 100))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.tif", huge_tiff),
        ("a.png", huge_png),
        ("a.h5", huge_hdf5),
        ("a.zarr", lambda path: zarr.create_array(path, shape=(10**6, 10**6), dtype="u1")),
    ],
)
def test_an_absurd_size_is_refused(command, name, save):
    save(name)
    message = command.fails(f"pool {name} out.zarr --kernel 2")
    assert "far more than" in message or "ends before" in message


@pytest.mark.skipif(os.name == "nt", reason="a cluster does not start in Wine")
def test_a_failure_on_a_cluster_is_one_line(command, plane):
    zarr.save("in.zarr", plane)
    options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(
        n_workers=1, protocol="tcp", silence_logs=60, **options
    ) as cluster:
        line = f"pyramid in.zarr out.zarr --force --scheduler {cluster.scheduler_address}"
        command(line)
        np.testing.assert_array_equal(zarr.load("out.zarr/0"), plane)
        Path("in.zarr/c/0/0").write_text("broken")
        assert "cannot read in.zarr" in command.fails(line)
    assert sorted(os.listdir()) == ["in.npy", "in.zarr", "out.zarr"]
