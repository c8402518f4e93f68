"""Samples leave no test out for good."""

import datetime
import math

import pytest

from tests.support.sampling import default_turn, rotated


@pytest.mark.parametrize("share", [0.03, 0.05, 0.3, 1])
@pytest.mark.parametrize("count", [1, 7, 100, 333])
def test_turns_in_a_row_take_everything(share, count):
    turns = range(1_800_000_000, 1_800_000_000 + math.ceil(1 / share))
    samples = [set(rotated(range(count), share, turn)) for turn in turns]
    assert set().union(*samples) == set(range(count))
    assert {len(sample) for sample in samples} == {math.ceil(share * count)}


def test_without_git_the_day_is_the_turn(monkeypatch):
    monkeypatch.setenv("PATH", "")
    today = datetime.date.today().toordinal()
    assert default_turn() in (today, today + 1)
