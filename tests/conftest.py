"""Options and fixtures for the whole suite: devices, random numbers and an empty kernel cache."""

import functools
import hashlib
import os
import tempfile

import numpy as np
import pytest

pytest.register_assert_rewrite("tests.support")

import poolwright as pw  # noqa: E402
from poolwright.runtime.targets import host_target  # noqa: E402

KINDS = ("cpu", "opencl", "cuda")
# Compiling for OpenCL on a CPU takes about ten times as long as our own compiling does.
SAMPLE_ON_CPU_OPENCL = 0.05
# An emulator is some twelve times slower.
SAMPLE_EMULATED = 0.03
# Whether each CPU model that qemu is asked for has arithmetic on halves, and `sdot`.
EMULATED = {"cortex-a53": False, "neoverse-n1": True}


def pytest_addoption(parser):
    def kinds(text):
        return [kind for kind in text.split(",") if kind]

    group = parser.getgroup("poolwright")
    group.addoption(
        "--devices",
        type=kinds,
        default=os.environ.get("POOLWRIGHT_TEST_DEVICES", ",".join(KINDS)),
        help="devices to test if present (POOLWRIGHT_TEST_DEVICES; default cpu,opencl,cuda)",
    )
    group.addoption(
        "--require-devices",
        type=kinds,
        default=os.environ.get("POOLWRIGHT_REQUIRE_DEVICES", ""),
        help="devices whose absence is a failure (POOLWRIGHT_REQUIRE_DEVICES)",
    )
    group.addoption(
        "--sample",
        type=float,
        help="share of the `device` tests to run on OpenCL and CUDA, or of all under --emulated "
        f"(default 1; {SAMPLE_ON_CPU_OPENCL} for OpenCL on a CPU; {SAMPLE_EMULATED} emulated)",
    )
    group.addoption(
        "--all-systems",
        action="store_true",
        help="cross-compile each kernel and type for every system, and not for one in turn",
    )
    group.addoption("--emulated", choices=EMULATED, help="the Arm CPU that an emulator models")


def pytest_configure(config):
    config.addinivalue_line("markers", "device: takes the `device` fixture")
    config.addinivalue_line("markers", "unsampled: runs on an emulated CPU, whatever the sample")
    config.addinivalue_line("markers", "unemulated: would show nothing new on an emulated CPU")
    if model := config.option.emulated:
        target = host_target()
        if target.isa != "neon" or {target.half_arithmetic, target.byte_products} != {
            EMULATED[model]
        }:
            raise pytest.UsageError(f"this is no {model}, but {target}")
    if not hasattr(config, "workerinput"):  # xdist's workers share their parent's cache
        cache = tempfile.TemporaryDirectory(prefix="poolwright-", ignore_cleanup_errors=True)
        config.add_cleanup(cache.cleanup)
        os.environ["POOLWRIGHT_CACHE_DIR"] = cache.name
    for kind in config.option.devices + config.option.require_devices:
        if kind not in KINDS:
            raise pytest.UsageError(f"unknown device {kind!r}: choose from {', '.join(KINDS)}")
    for kind in config.option.require_devices:
        if kind not in chosen_devices(config):
            raise pytest.UsageError(f"the required device {kind!r} is absent or not chosen")


@functools.cache
def is_present(kind):
    return kind == "cpu" or any(str(device).startswith(kind) for device in pw.devices())


def chosen_devices(config):
    return [kind for kind in config.option.devices if is_present(kind)]


@functools.cache
def share_to_run(config, kind):
    if (kind != "cpu" or config.option.emulated) and config.option.sample is not None:
        return config.option.sample
    if config.option.emulated:
        return SAMPLE_EMULATED
    if kind == "opencl":
        import pyopencl as cl

        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        if all(device.type & cl.device_type.CPU for device in devices):
            return SAMPLE_ON_CPU_OPENCL
    return 1


def pytest_generate_tests(metafunc):
    own = any("device" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "device" in metafunc.fixturenames and not own:
        kinds = chosen_devices(metafunc.config)
        params = [pytest.param(kind, marks=pytest.mark.device) for kind in kinds]
        metafunc.parametrize("device", params, indirect=True)


def pytest_collection_modifyitems(config, items):
    """Keeps a fixed sample of a slow device's tests, with at least one from each file."""
    kept, dropped, seen = [], [], set()
    for item in items:
        kind = item.callspec.params["device"] if item.get_closest_marker("device") else "cpu"
        model = config.option.emulated or ""  # each model gets another sample
        if model and item.get_closest_marker("unemulated"):
            dropped.append(item)
            continue
        digest = hashlib.sha1((model + item.nodeid).encode()).digest()
        drawn = digest[0] * 256 + digest[1] < share_to_run(config, kind) * 2**16
        drawn = drawn or (model and item.get_closest_marker("unsampled"))
        (kept if drawn or (item.path, kind) not in seen else dropped).append(item)
        seen.add((item.path, kind))
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_terminal_summary(terminalreporter, config):
    def state(kind):
        if kind not in config.option.devices:
            return "skipped (not chosen)"
        if not is_present(kind):
            return "skipped (absent)"
        share = share_to_run(config, kind)
        return "tested" if share >= 1 else f"tested on a {share:.0%} sample (--sample 1 for all)"

    reports = (report for reports in terminalreporter.stats.values() for report in reports)
    if any("device" in getattr(report, "keywords", ()) for report in reports):
        terminalreporter.write_line("devices: " + "; ".join(f"{k} {state(k)}" for k in KINDS))


@pytest.fixture
def device(request):
    """The name of each chosen device that is present, for the `device=` keyword."""
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
