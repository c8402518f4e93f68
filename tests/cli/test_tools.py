"""The commands that write no image, and the program as a terminal sees it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import poolwright as pw
from poolwright.runtime import tunings

STEM = "--op max --kernel 3 --stride 2 --padding 1 --shape 1,112,112,64 --layout NHWC --type uint8"


def test_info(command):
    assert f"threads      {pw.get_num_threads()}" in command("info")
    np.save("in.npy", np.zeros((2, 3, 4), "int16"))
    facts = " ".join(command("info in.npy").split())
    assert "shape 2 x 3 x 4 type int16 size 48 bytes axes ??? (give --layout)" in facts


def test_explain(command):
    spec = pw.TensorSpec((1, 112, 112, 64), "uint8", "NHWC")
    text = command(f"explain {STEM}")
    assert pw.Pool("max", 3, stride=2, padding=1).configure(spec).explain() in text
    assert "(1, 56, 56, 64)" in text
    assert "umax" in command(f"explain {STEM} --target cortex-a53 --assembly")
    assert "cortex-a35" in command.fails(f"explain {STEM} --target cortex-a35x")


def test_bench(command):
    status, output = command.run("bench --quick --only lenet/max/float32/NHWC --contenders poolwr")
    assert status == 0
    assert "lenet/max/float32/NHWC" in output.out
    assert "matches no case" in command.fails("bench --only nothing")


def test_tune(command):
    if "opencl:0" not in pw.devices():
        pytest.skip("needs an OpenCL device")
    line = "tune --op max --kernel 2 --shape 32,32 --mode rapid --file tunings.json"
    text = command(f"{line} --device opencl")
    (saved,) = tunings.load(Path("tunings.json")).values()
    assert saved.kernel in text
    assert f"{saved.microseconds} us" in text


def test_tune_needs_a_gpu(command, monkeypatch):
    assert "nothing to tune" in command.fails(f"tune {STEM} --device cpu")
    monkeypatch.setattr(pw, "devices", lambda: ["cpu"])
    assert "no GPU" in command.fails(f"tune {STEM}")


@pytest.mark.parametrize("terminal", [True, False])
def test_a_progress_bar_shows_only_on_a_terminal(command, streamed, monkeypatch, terminal):
    np.save("in.npy", np.zeros((32, 32), "uint8"))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    status, output = command.run("pool in.npy out.npy --kernel 2")
    assert (status, "%|" in output.err) == (0, terminal)


def test_a_small_file_imports_nothing_heavy(command):
    np.save("in.npy", np.zeros((32, 32), "uint8"))
    line = [sys.executable, "-m", "poolwright", "pool", "in.npy", "out.npy", "--kernel", "2"]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = subprocess.run(
        line, env=environment, check=True, capture_output=True, text=True
    ).stderr
    assert "poolwright.io.files" in imports
    assert not {"dask", "zarr", "tifffile", "PIL", "torch", "rasterio", "upath"} & set(
        imports.split()
    )
    assert np.load("out.npy").shape == (16, 16)


def test_export_names_the_function_after_the_files_and_replaces_nothing(command):
    options = "--op max --kernel 2 --shape 8,8 --type uint8 --target cortex-a53 --system ios"
    assert "halve.o" in command(f"export lib/halve {options}")
    assert "int halve(const uint8_t *x, uint8_t *y," in Path("lib/halve.h").read_text()
    assert Path("lib/halve.o").read_bytes().startswith(b"\xcf\xfa\xed\xfe")
    assert "--force" in command.fails(f"export lib/halve {options} --name other")
    command(f"export lib/halve {options} --name other --force")
    assert "int other(" in Path("lib/halve.h").read_text()
    assert "C identifier" in command.fails(f"export my-pool {options}")
