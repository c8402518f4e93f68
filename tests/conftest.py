"""Options and fixtures for the whole suite: devices, samples and an empty kernel cache."""

import functools
import gc
import os
import re
import shlex
import sys
import tempfile

import numpy as np
import pytest

pytest.register_assert_rewrite("tests.support")

import poolwright as pw  # noqa: E402
from poolwright.runtime.targets import host_target  # noqa: E402
from tests.support import probes, sampling  # noqa: E402

KINDS = ("cpu", "opencl", "cuda")
# Compiling for OpenCL on a CPU takes about ten times as long as our own compiling does.
SAMPLE_ON_CPU_OPENCL = 0.03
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
        help="share to run of whatever is sampled, in the place of its usual one; 1 runs all",
    )
    group.addoption(
        "--thin",
        type=float,
        default=1,
        help="run only this share of each file's tests, apart from the `unsampled` ones",
    )
    group.addoption(
        "--turn",
        type=int,
        default=os.environ.get(sampling.VARIABLE) or None,
        help=f"which samples to run ({sampling.VARIABLE}; by default each commit has its own)",
    )
    group.addoption(
        "--skip-missing",
        action="store_true",
        help="skip the tests that import a library which is not installed",
    )
    group.addoption("--emulated", choices=EMULATED, help="the Arm CPU that an emulator models")


def pytest_configure(config):
    config.addinivalue_line("markers", "device: takes the `device` fixture")
    config.addinivalue_line(
        "markers", "sampled(share): only this share of its cases runs each time"
    )
    config.addinivalue_line("markers", "unsampled: runs whatever --thin says")
    config.addinivalue_line("markers", "unemulated: would show nothing new on an emulated CPU")
    if model := config.option.emulated:
        target = host_target()
        if target.isa != "neon" or {target.half_arithmetic, target.byte_products} != {
            EMULATED[model]
        }:
            raise pytest.UsageError(f"this is no {model}, but {target}")
    if not hasattr(config, "workerinput"):  # xdist's workers share their parent's cache and turn
        turn = config.option.turn
        os.environ[sampling.VARIABLE] = str(sampling.default_turn() if turn is None else turn)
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
def is_slow(kind):
    if kind != "opencl" or not is_present(kind):
        return False
    import pyopencl as cl

    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    return all(device.type & cl.device_type.CPU for device in devices)


def pytest_generate_tests(metafunc):
    own = any("device" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "device" in metafunc.fixturenames and not own:
        kinds = chosen_devices(metafunc.config)
        params = [pytest.param(kind, marks=pytest.mark.device) for kind in kinds]
        metafunc.parametrize("device", params, indirect=True)


def group_and_share(item):
    """A marked test is sampled among the cases of its function, and any other in its file."""
    options, params = item.config.option, getattr(getattr(item, "callspec", None), "params", {})
    kind = next(
        (params[name] for name in ("device", "gpu", "place", "platform") if name in params), "cpu"
    )
    group, share = item.path, 1
    if item.get_closest_marker("device") and is_slow(kind):
        share = SAMPLE_ON_CPU_OPENCL
    elif (mark := item.get_closest_marker("sampled")) and (kind == "cpu" or is_slow(kind)):
        share = mark.args[0]
        group = item.function if options.thin == 1 else group
    if options.thin < 1:
        share = 1 if item.get_closest_marker("unsampled") else share * options.thin
    return (group, kind), share if share == 1 or options.sample is None else options.sample


@pytest.hookimpl(trylast=True)  # after -k, so that what it asks for is never all left out
def pytest_collection_modifyitems(config, items):
    model = config.option.emulated
    able = [item for item in items if not (model and item.get_closest_marker("unemulated"))]
    turn = sampling.turn() + (list(EMULATED).index(model) if model else 0)
    kept = sampling.sample(able, group_and_share, turn)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_collection_finish():
    gc.freeze()  # else each full collection would walk through all that the tests have imported


def skipped_if_missing(node, report):
    if report.failed and node.config.option.skip_missing:
        told = f"{report.longreprtext}\n{report.capstdout}"
        missing = re.search(r"No module named '(\w+)'\r?$", told, re.MULTILINE)
        if missing and missing[1] not in {"poolwright", "tests", *sys.stdlib_module_names}:
            report.outcome, report.longrepr = "skipped", (str(node.path), 0, missing[0])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skipped_if_missing(collector, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skipped_if_missing(item, (yield))


def pytest_terminal_summary(terminalreporter, config):
    def state(kind):
        if kind not in config.option.devices:
            return "skipped (not chosen)"
        if not is_present(kind):
            return "skipped (absent)"
        share = (config.option.sample or SAMPLE_ON_CPU_OPENCL) if is_slow(kind) else 1
        return "tested" if share >= 1 else f"tested on a {share:.0%} sample"

    reports = (report for reports in terminalreporter.stats.values() for report in reports)
    if any("device" in getattr(report, "keywords", ()) for report in reports):
        terminalreporter.write_line("devices: " + "; ".join(f"{k} {state(k)}" for k in KINDS))
    if config.option.sample != 1:
        terminalreporter.write_line(f"samples: --turn {sampling.turn()}; --sample 1 runs all")
    for report in terminalreporter.stats.get("failed", [])[:5]:
        again = f"pytest --turn {sampling.turn()} {shlex.quote(report.nodeid)}"
        terminalreporter.write_line(f"to repeat: {again}")


@pytest.fixture(autouse=True, scope="session")
def _frames():
    with probes.frames_bounded():
        yield


@pytest.fixture
def device(request):
    """The name of each chosen device that is present, for the `device=` keyword."""
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
