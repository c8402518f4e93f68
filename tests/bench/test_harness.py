import argparse
import os
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from poolwright import reference
from poolwright.bench import command, floor
from poolwright.bench.cases import Case, aligned_empty
from poolwright.bench.harness import Row, Run, Suite, race
from poolwright.bench.measure import Outcome, median_seconds
from poolwright.bench.peers import contenders, slices

CASE = Case("small", "max", (1, 3, 9, 11), "float32", "NCHW", 3, 2, 1)


def right(case, threads):
    yield from slices.runs(case, threads)


def wrong(case, threads):
    for run in slices.runs(case, threads):
        yield replace(run, result=lambda y: y[..., ::-1])


def crashes_once(case, threads):
    if case.name == "fatal":
        os._exit(1)
    yield from slices.runs(case, threads)


def missing(case, threads):
    import no_such_peer

    yield Run(no_such_peer.pool)


def here(**functions):
    return {name: f"{__name__}:{function.__name__}" for name, function in functions.items()}


def parse(*arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return parser.parse_args(["--budget", "0.001", *map(str, arguments)])


def test_wrong_crashing_and_missing_peers_are_left_out(capsys):
    racing = here(poolwright=right, wrong=wrong, crashing=crashes_once, missing=missing)
    fatal, small = race(Suite("test", [replace(CASE, name="fatal"), CASE], racing), 1, 0.001)
    assert list(small.peers) == ["crashing"]
    assert small.outcomes["wrong"].problem.startswith("result differs")
    assert not small.has_failed
    assert fatal.outcomes["crashing"].problem == "the process crashed"
    assert fatal.has_failed  # the only peer with a result disputes ours
    assert "Skipped missing" in capsys.readouterr().out


def test_a_saved_race_lends_its_peers(tmp_path, capsys):
    makers = [lambda _: Suite("test", [CASE], contenders("numpy"))]
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    assert command.run(makers, parse("--json", first)) == 0
    assert command.run(makers, parse("--peers-from", first, "--json", second)) == 0
    (before,), (after,) = command.load(first), command.load(second)
    assert before.outcomes["numpy"].compared
    assert after.peers == before.peers
    assert after.seconds("floor") == before.seconds("floor")
    assert after.seconds("poolwright") != before.seconds("poolwright")
    assert after.outcomes["poolwright"].label in capsys.readouterr().out


@pytest.mark.parametrize(("ours", "loses"), [(11.9e-6, False), (12.1e-6, True)])
def test_a_loss_is_against_the_fastest_peer(ours, loses):
    times = {"poolwright": ours, "slow": 50e-6, "fast": 10e-6, "floor": 1e-6}
    row = Row("test", "case", (), 1, {name: Outcome(seconds) for name, seconds in times.items()})
    assert row.is_loss == loses


@pytest.mark.parametrize("view", ["", "fortran", "crop", "flip", "step"])
@pytest.mark.parametrize("op", ["max", "avg"])
def test_a_case_means_what_the_reference_does(op, view):
    case = Case("", op, (14, 23), "float32", "HW", 3, 2, 1, 2, ceil_mode=True, view=view)
    window = {"stride": 2, "padding": 1, "dilation": 2, "ceil_mode": True}
    expected = getattr(reference, f"{op}_pool")(case.input(), 3, **window)
    (run,) = slices.runs(case, 1)
    y = run.result(run.call()) if run.result else run.call()
    assert expected.shape == case.pooled_shape
    np.testing.assert_allclose(y, expected, atol=1e-6)


def test_queued_calls_are_timed_with_the_wait_for_them():
    clock, queue = [0.0], []

    def wait(last):
        assert last == len(queue)
        clock[0] += 1e-4 * len(queue)
        queue.clear()

    run = Run(lambda: queue.append(None) or len(queue), wait=wait)
    with mock.patch("poolwright.bench.measure.perf_counter", lambda: clock[0]):
        assert median_seconds(run, 0.02) == pytest.approx(1e-4)


def test_traffic_leaves_out_rows_that_no_window_reads():
    case = Case("", "max", (10, 64), "uint8", "HW", 2, stride=4)
    assert case.traffic() == (6 * 64, 3 * 16)


@pytest.mark.parametrize("streams", [1, 4])
@pytest.mark.parametrize(("reads", "writes"), [(1, 1), (7, 2), (3, 10)])
def test_the_floor_touches_every_line_and_no_more(streams, reads, writes):
    stream, _ = floor.compile_stream(streams, bypass=False)
    source, target = (
        aligned_empty((reads * 8, 8), "int64"),
        aligned_empty((writes + 1, 64), "int64"),
    )
    source[:] = 1 << np.arange(reads * 8)[:, None]
    target[:] = 0
    stream(source.ctypes.data, target.ctypes.data, reads, writes, 2)
    assert target[:writes].all()
    assert target.max() == 2 ** (reads * 8) - 1
    assert not target[writes].any()
