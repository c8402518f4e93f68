"""A pytest plugin that puts our functions in the place of SciPy's, for SciPy's own tests."""

import collections
import functools
import re

import pytest
import scipy.ndimage
from scipy._lib._array_api import xp_capabilities_table

from poolwright import ndimage

LEAST_SHARE = 0.97
# The tests that fail, and why.
DIFFERENCES = {
    "test_uniform_filter1d_roundoff_errors": "an integer mean is rounded, and not truncated",
    "test_gauss03": "float32 is summed in float32, and this asks for a total within 3e-8",
    "test_multiple_modes_sequentially": "one pass and two round float64 differently",
    "test_gaussian_filter_float16": "float16 works, and is not refused",
    "test_(white|black)_tophat03": "a bool plus a height saturates, and does not wrap",
}

_calls = []
_outcomes = collections.Counter()


def _counted(ours):
    @functools.wraps(ours)
    def function(*args, **keywords):
        _calls.append(ours)
        return ours(*args, **keywords)

    return function


for _name in ndimage.__all__:
    _ours = _counted(getattr(ndimage, _name))
    xp_capabilities_table[_ours] = xp_capabilities_table[getattr(scipy.ndimage, _name)]
    # SciPy's other filters, such as `sobel`, are built on some of these.
    for _module in (scipy.ndimage, scipy.ndimage._filters, scipy.ndimage._morphology):
        if hasattr(_module, _name):
            setattr(_module, _name, _ours)


def pytest_collection_modifyitems(items):
    for item in items:
        for pattern, reason in DIFFERENCES.items():
            if re.match(pattern, item.name):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    _calls.clear()
    try:
        return (yield)
    finally:
        item.user_properties.append(("reached", bool(_calls)))


def pytest_runtest_logreport(report):
    if report.when == "call" and ("reached", True) in report.user_properties:
        _outcomes[report.passed] += 1


def pytest_sessionfinish(session):
    is_worker = hasattr(session.config, "workerinput")
    if not is_worker and _outcomes[True] <= LEAST_SHARE * _outcomes.total():
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(
        f"{_outcomes[True]} of the {_outcomes.total()} tests that reach poolwright passed"
    )
