"""Trouble with a device is a `DeviceError` that says what to do."""

import importlib
import inspect
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import poolwright as pw
from poolwright.codegen.program import Code

REPORT = """
import poolwright as pw
print(pw.devices())
try:
    pw.max_pool([1, 2], 2, device={!r})
except pw.DeviceError as error:
    print(error)
"""


def printed(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=100)


def plan_on(device):
    return pw.Pool("max", 2).configure(pw.TensorSpec((4,), "int32"), device=device)


def test_devices_lists_names_that_work(gpu):
    assert f"{gpu}:0" in pw.devices()
    assert plan_on(f"{gpu}:0").run(np.int32([1, 2, 4, 3])).tolist() == [2, 4]
    with pytest.raises(pw.DeviceError, match=f"no device '{gpu}:99'; use.*'{gpu}:0'"):
        plan_on(f"{gpu}:99")


@pytest.mark.parametrize(("kind", "module"), [("opencl", "pyopencl"), ("cuda", "cuda.bindings")])
def test_a_missing_extra(kind, module):
    hidden = f"import sys; sys.modules[{module!r}] = None"
    names, message = printed(hidden + REPORT.format(kind)).splitlines()
    assert kind not in names
    assert f"pip install '.[{kind}]'" in message


def test_no_opencl_driver(tmp_path):
    pytest.importorskip("pyopencl")
    nowhere = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": str(tmp_path / "none")}
    names, message = printed(REPORT.format("opencl"), **nowhere).splitlines()
    assert "opencl" not in names
    assert "install your GPU's OpenCL driver" in message


def test_no_cuda_driver_or_no_visible_gpu():
    pytest.importorskip("cuda.bindings")
    names, message = printed(REPORT.format("cuda"), CUDA_VISIBLE_DEVICES="").splitlines()
    assert "cuda" not in names
    assert "nvidia-smi" in message


def test_a_failed_build(gpu):
    executable = plan_on(gpu).executable
    ir = 'define ptx_kernel void @kernel_main() { call void asm sideeffect "no", ""() ret void }'
    text = ir if gpu == "cuda" else "not C"
    broken = replace(executable.stages[0], code=Code(f"broken {gpu}", lambda: text))
    with pytest.raises(pw.DeviceError, match=r"update .*driver"):
        executable.use([broken])
        executable.run(np.zeros(4, "int32"), np.zeros(2, "int32"))


def test_running_out_of_memory_leaves_the_device_usable(gpu):
    plan = plan_on(gpu)
    with pytest.raises(pw.DeviceError, match="out of memory; free some"):
        stream = plan.executable.device.stream()
        stream.clear(stream.allocate(1 << 44), 1 << 44)
    assert plan.run(np.int32([1, 2, 4, 3])).tolist() == [2, 4]


def test_a_forked_child_is_told_to_spawn(gpu):
    forked = f"""
import os, sys, poolwright as pw
pw.max_pool([1, 2], 2, device={gpu!r})
if os.fork():
    sys.exit(os.wait()[1])
"""
    leave = "sys.stdout.flush(); os._exit(0)"
    assert "spawn" in printed(forked + REPORT.format(gpu) + leave)


@pytest.mark.unsampled
def test_the_bindings_have_every_name_of_the_driver_that_is_used():
    driver = pytest.importorskip("cuda.bindings.driver")
    source = inspect.getsource(importlib.import_module("poolwright.devices.cuda"))
    names = re.findall(r"\bcu[A-Z]\w+", source)
    assert len(names) > 10
    assert [name for name in names if not hasattr(driver, name)] == []
