"""Exported objects under real compilers and linkers. Each test needs its tools, or is skipped."""

import ctypes
import mmap
import platform
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import poolwright as pw
from poolwright.runtime import llvm
from poolwright.runtime.targets import host_target
from tests.support.memory import guarded_bytes

pytestmark = pytest.mark.unemulated

QEMU = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"]
# The target, the compiler, and what runs its programs.
TOOLS = {
    "c": (None, ["gcc", "-std=c99"], []),
    "c++": ("x86-64", ["g++", "-xc++", "-std=c++11"], []),
    "arm": ("cortex-a53", ["aarch64-linux-gnu-gcc", "-std=c99"], QEMU),
}
# Without libraries or start-up code, so that any import is an error.
ELF = "-flavor gnu -shared --no-undefined -z text --fatal-warnings -o out"
GUARDED = f"{ELF} -z {{guard}}-report=error"  # its branches are marked for the processor's guards
MACH_O = "-flavor darwin -dylib -arch {arch} -platform_version {system} 14.0 14.0 -o out"
LINKERS = {"linux": GUARDED, "android": GUARDED, "none": ELF, "macos": MACH_O, "ios": MACH_O}
LINKERS["windows"] = (
    "-flavor link /dll /noentry /nodefaultlib /export:f /export:f_parallel /out:out"
)


def require(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("tools", TOOLS)
def test_a_program_of_two_objects_keeps_every_promise(tools, tmp_path, rng):
    target, compiler, runner = TOOLS[tools]
    if sys.platform != "linux" or (target == "x86-64" and platform.machine() != "x86_64"):
        pytest.skip("the program is for Linux")
    require(compiler[0], *runner[:1])
    x = rng.standard_normal((64, 1024), "float32")
    x[3], x[20], x[40, 7], x[60] = 3e38, -3e38, np.nan, x[60] * 1e-40
    spec, objects = pw.TensorSpec(x.shape, x.dtype), []
    for folder, name, op in (("one", "mean", "avg"), ("two", "peak", "max")):
        plan = pw.Pool(op, (1, 2)).configure(spec, target=target)
        objects += pw.export({name: plan}, tmp_path / folder / "plans")[:1]
    source, program = Path(__file__).with_name("caller.c"), tmp_path / "caller"
    strict = ["-O1", "-Wall", "-Wextra", "-Werror", "-pedantic", "-pthread", "-Wl,--fatal-warnings"]
    command = [*compiler, *strict, f"-I{tmp_path}", source, "-xnone", *objects, "-o", program]
    subprocess.run(command, check=True)
    done = subprocess.run([*runner, program], input=x.tobytes(), capture_output=True)
    assert done.returncode == 0
    alone, shared, peaks = np.frombuffer(done.stdout, "float32").reshape(3, 64, 512)
    pairs = x.reshape(64, 512, 2)
    for means in (alone, shared):
        np.testing.assert_array_equal(means, pairs.mean(-1, "float64").astype("float32"))
    np.testing.assert_array_equal(peaks, pairs.max(-1))


def exported(plan, system, folder):
    """The object's path, and its assembly."""
    with mock.patch.object(llvm, "object_code", wraps=llvm.object_code) as compiled:
        code, _ = pw.export({"f": plan}, folder / "f", system=system)
    with llvm.frames_reported():
        return code, llvm.assembly(*compiled.call_args.args)


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("system", LINKERS)
@pytest.mark.parametrize(("target", "arch"), [("x86-64", "x86_64"), ("cortex-a53", "arm64")])
def test_each_system_links_it_alone_and_finds_nothing_to_write(system, target, arch, tmp_path):
    weights, spec = np.ones((4, 1, 1), "float32"), pw.TensorSpec((1, 4, 1), "float32", "NWC")
    plan = pw.Conv(weights).configure(spec, target=target)
    code, assembly = exported(plan, system, tmp_path)
    sections = re.findall(r"^\t\.(?:section\t)?(\S*(?:text|data|bss|DATA)\S*)", assembly, re.M)
    assert any("text" in name for name in sections)
    assert not [name for name in sections if re.search(r"^\.?t?(data|bss)|DATA", name)]
    platform = system + "-simulator" * (system == "ios" and arch == "x86_64")
    guard = "cet" if arch == "x86_64" else "bti"
    command = LINKERS[system].format(arch=arch, system=platform, guard=guard).split()
    require("lld")
    subprocess.run(["lld", *command, code.name], cwd=tmp_path, check=True)


WINDOWS_CALLER = """
define win64cc void @backwards(ptr %context, ptr %task, ptr %argument, i64 %count) {
  store i64 %count, ptr %context
  call win64cc void %task(ptr %argument, i64 1)
  call win64cc void %task(ptr %argument, i64 0)
  ret void
}
define i32 @caller(ptr %f, ptr %x, ptr %y, ptr %workspace, ptr %context) {
  %status = call win64cc i32 %f(ptr %x, ptr %y, ptr %workspace, i64 2, ptr @backwards, ptr %context)
  ret i32 %status
}
"""


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="runs x86")
def test_a_windows_library_runs_by_its_own_convention(tmp_path, rng):
    """It has nothing to import or to relocate, so mapping the file loads it."""
    require("lld")
    x = rng.standard_normal((64, 1024), "float32")
    x[40] = 3e38
    plan = pw.Pool("avg", (1, 2)).configure(pw.TensorSpec(x.shape, x.dtype), target="x86-64")
    pw.export({"f": plan}, tmp_path / "f", system="windows")
    command = "lld -flavor link /dll /nodefaultlib /entry:f_parallel /filealign:4096 f.o"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    file = (tmp_path / "f.dll").read_bytes()
    image = mmap.mmap(-1, len(file), prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    image.write(file)
    (entry,) = struct.unpack_from("<40xI", file, file.index(b"PE\0\0"))
    y, tasks = np.empty(plan.output.shape, x.dtype), np.zeros(1, "int64")
    arrays = np.frombuffer(image, "uint8")[entry:], x, y, guarded_bytes(1 << 20, "end"), tasks
    library = llvm.compile_and_load(WINDOWS_CALLER, host_target())
    caller = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)(library.address("caller"))
    assert (caller(*(array.ctypes.data for array in arrays)), tasks[0]) == (0, 2)
    np.testing.assert_array_equal(y, x.reshape(64, 512, 2).mean(-1, "float64").astype("float32"))


def test_x18_is_left_to_the_systems_that_own_it(tmp_path):
    spec = pw.TensorSpec((5, 5, 5, 4), "int32", "DHWC")
    plan = pw.Im2Col(2, padding=1).configure(spec, target="cortex-a53")
    users = [s for s in LINKERS if re.search(r"\b[xw]18\b", exported(plan, s, tmp_path)[1])]
    assert users == ["linux"]
