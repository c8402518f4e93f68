"""The tuning file: version 1 stays readable, and a damaged file is reported and left alone."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import poolwright as pw
from poolwright.devices.problem_text import problem_text
from poolwright.runtime import tunings
from tests.gpu.tuned import TUNED

SAMPLE = Path(__file__).parent / "samples" / "tuning-v1.json"


def stored():
    (tuning,) = tunings.load(SAMPLE).values()
    return tuning


def changed(**fields):
    document = json.loads(SAMPLE.read_text())
    document["tunings"][0].update(fields)
    return json.dumps(document).encode()


def test_version_1_is_read_and_written_as_stored(tmp_path):
    tuning = stored()
    assert (tuning.device, tuning.driver, tuning.threads) == ("Example GPU", "1.2.3", (256,))
    tunings.save(path := tmp_path / "new" / "tuning.json", tuning)
    assert path.read_text() == SAMPLE.read_text()
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_the_other_entries(tmp_path):
    path, first = tmp_path / "tuning.json", stored()
    other, again = replace(first, driver="2"), replace(first, threads=(64,))
    for tuning in (first, other, again):
        tunings.save(path, tuning)
    assert list(tunings.load(path).values()) == [again, other]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "Expecting value"),
        (SAMPLE.read_bytes()[:-40], "line"),
        (b"\xff\xfe\x00", "decode"),
        (b"[" * 100_000, "decoding a JSON array"),
        (b'{"name": "another program"}', "does not say"),
        (SAMPLE.read_bytes().replace(b'"version": 1', b'"version": 2'), "version is 2"),
        (b'{"format": "poolwright-tuning", "version": 1}', "no list"),
        (changed(threads=[0]), "positive integers"),
        (changed(threads="64"), "positive integers"),
        (changed(device=["a"]), "must be text"),
        (changed(colour="red"), "exactly"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_reported_and_kept(tmp_path, content, reason):
    (path := tmp_path / "tuning.json").write_bytes(content)
    with pytest.raises(pw.DeviceError, match=f"tuning.json cannot be read.*{reason}.*mend it"):
        tunings.save(path, stored())
    assert path.read_bytes() == content


def test_problems_keep_the_names_that_they_were_stored_under():
    problems = [op.configure(spec, target="x86-64").program.problem for op, spec in TUNED]
    stored_names = json.loads(SAMPLE.with_name("problems-v1.json").read_text())
    assert list(map(problem_text, problems)) == stored_names
