"""The suites are too slow for CI, so one small drawn case shows that each still runs."""

import argparse
import importlib
from dataclasses import replace

import pytest

from benchmarks.__main__ import SUITES
from poolwright.bench.harness import OURS, race


@pytest.mark.parametrize("name", ["random", "dask", "onnx", "torch"])
def test_our_contender_runs_a_drawn_case(name):
    options = argparse.Namespace(seed=0, count=8, max_bytes=4096)
    suite = importlib.import_module(SUITES[name]).suite(options)
    case = [case for case in suite.cases if "model" not in case.id][-1]
    alone = replace(suite, cases=[case], contenders={OURS: suite.contenders[OURS]})
    (row,) = race(alone, 1, 0, "native", 1)
    assert not row.outcomes[OURS].problem
    assert row.outcomes[OURS].seconds > 0
