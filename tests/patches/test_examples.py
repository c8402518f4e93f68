"""The examples, run as their users run them."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def output_of(monkeypatch, capsys):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name])
        monkeypatch.syspath_prepend(EXAMPLES)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_weights_hide_the_seams_between_tiles(output_of):
    output = output_of("blend_volume.py")
    plain, gaussian, _ = map(float, re.findall(r"([\d.]+) on average", output))
    assert gaussian < plain / 1.5
    plain, _, tapered = map(float, re.findall(r"([\d.]+) with", output))
    assert tapered < plain / 20


def test_resnet18_sees_a_cat_as_pytorch_does(output_of):
    """Downloads 47 MB of weights, once."""
    pytest.importorskip("torch")
    output = output_of("resnet18.py")
    ours, theirs = (classes.split() for classes in re.findall(r"classes \[(.*)\]", output))
    assert ours == theirs
    assert 281 <= int(ours[0]) <= 285  # the five kinds of house cat
    assert float(re.search(r"at most (\S+)\.", output)[1]) < 1e-4


def test_mobilenet_gives_litert_s_logits(output_of):
    pytest.importorskip("ai_edge_litert")
    found = re.findall(
        r"All 1000 logits are equal; they take (\d+)", output_of("mobilenet_int8.py")
    )
    assert len(found) == 2
    assert min(map(int, found)) > 100
