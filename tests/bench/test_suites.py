"""The suites are too slow for CI, so one small drawn case shows that each still runs."""

import argparse
import contextlib
import importlib
from dataclasses import replace

import pytest

from benchmarks import cuda, selection
from benchmarks.__main__ import SUITES
from poolwright.bench.harness import OURS, race
from poolwright.runtime.targets import host_target


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", ["random", "dask", "onnx", "torch"])
def test_our_contender_runs_a_drawn_case(name):
    options = argparse.Namespace(seed=0, count=8, max_bytes=4096)
    suite = importlib.import_module(SUITES[name]).suite(options)
    case = [case for case in suite.cases if "model" not in case.id][-1]
    alone = replace(suite, cases=[case], contenders={OURS: suite.contenders[OURS]})
    (row,) = race(alone, 1, 0, "native", 1)
    assert not row.outcomes[OURS].problem
    assert row.outcomes[OURS].seconds > 0


def test_a_suite_moves_to_a_gpu_with_cases_that_outgrow_its_cache(device):
    make = importlib.import_module(SUITES["layers"]).suite
    suite = cuda.moved(make)(argparse.Namespace(seed=0))
    large = [case for case in suite.cases if sum(case.traffic()) > 1 << 28]
    assert {case.name for case in suite.cases} - {case.name for case in large} == {"lenet"}
    if device == "cuda":
        racing = {name: suite.contenders[name] for name in (OURS, "eager", "floor")}
        (row,) = race(replace(suite, cases=large[:1], contenders=racing), 1, 0)
        assert row.outcomes["eager"].compared
        assert row.floors > 0


def test_the_selection_benchmark_races_a_drawn_problem_and_judges_the_choice(capsys):
    case, target = selection.Draw("pooling", "max", (40, 40), "uint8", "HW", 3), host_target()
    _, times = selection.race(case, "cpu", contextlib.nullcontext())
    assert len(times) > 1
    selection.report([(case, selection.problem_of(case, target), times)], target)
    assert f"{min(times, key=times.get)} won 1 races" in capsys.readouterr().out
    assert all(
        selection.draw(0, [name], (4096, 8192)).family == name for name in selection.FAMILIES
    )
