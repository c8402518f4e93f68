"""The tuner changes launch sizes and nothing else."""

import itertools
from dataclasses import replace
from unittest import mock

import pytest

import poolwright as pw
from poolwright.devices import tuner
from poolwright.runtime import tunings
from tests.support.arrays import values

SPEC = pw.TensorSpec((2, 5, 13, 13), "float32", "NCHW")


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("POOLWRIGHT_TUNING_FILE", str(path := tmp_path / "tuning.json"))
    return path


def configured(device, spec=SPEC):
    return pw.Pool("avg", 3, stride=1, padding=1).configure(spec, device=device)


def threads(plan):
    return tuple(stage.threads for stage in plan.executable.stages)


def fastest_with(number):
    """Times in which groups of this many threads win."""
    return mock.patch.object(tuner, "_seconds", lambda _, stage, __: 1 + (stage.threads != number))


def test_a_search_is_saved_and_changes_no_bit(gpu, rng, file):
    plan, x = configured(gpu), values(rng, SPEC.shape, "float32")
    before = plan.run(x)
    tuning = plan.tune("rapid")
    assert 0 < tuning.microseconds <= tuning.default_microseconds
    assert list(tunings.load(file).values()) == [tuning]
    assert plan.run(x).tobytes() == before.tobytes()


def test_no_size_of_group_changes_a_long_sum(gpu, rng):
    x = values(rng, (3, 20_000), "float32")
    plan = pw.Pool("sum", "global").configure(pw.TensorSpec(x.shape, x.dtype, "NW"), device=gpu)
    expected, stages = plan.run(x), plan.executable.stages
    for pick in (min, max):
        plan.executable.use([stage.variant(pick(stage.choices), True) for stage in stages])
        assert plan.run(x).tobytes() == expected.tobytes()


def test_a_tuning_serves_only_its_device_driver_and_problem(gpu, file):
    default = threads(plan := configured(gpu))
    with fastest_with(32):
        tuning = plan.tune()
    assert threads(plan) == threads(configured(gpu)) == tuning.threads == (32,) != default
    assert threads(configured(gpu, pw.TensorSpec((3, 5, 13, 13), "float32", "NCHW"))) == default
    for change in ({"device": "other"}, {"driver": "other"}, {"threads": (7777,)}):
        file.unlink()
        tunings.save(file, replace(tuning, **change))
        assert threads(configured(gpu)) == default


def test_each_mode_tries_more_than_the_last(gpu):
    tried = []
    for mode in ("rapid", "normal", "exhaustive"):
        with mock.patch.object(tuner, "_seconds", return_value=1) as timer:
            configured(gpu).tune(mode)
        tried.append({call.args[1].threads for call in timer.call_args_list})
    assert all(fewer < more for fewer, more in itertools.pairwise(tried))


def test_a_named_file_takes_the_place_of_the_default(gpu, file):
    with fastest_with(64):
        tuning = configured(gpu).tune("rapid", other := file.with_name("other.json"))
    assert list(tunings.load(other).values()) == [tuning]
    assert not file.exists()


def test_a_damaged_file_stops_tuning_but_not_pooling(gpu, file):
    file.write_text("{ broken")
    with pytest.warns(RuntimeWarning, match="cannot be read as a tuning file"):
        plan = configured(gpu)
    with pytest.raises(pw.DeviceError, match="left as it is"):
        plan.tune("rapid")
    assert file.read_text() == "{ broken"


def test_what_cannot_be_tuned_is_refused():
    with pytest.raises(pw.ValidationError, match="nothing to tune"):
        configured("cpu").tune()
    with pytest.raises(pw.ValidationError, match=r"mode=.*'rapid', 'normal' or 'exhaustive'"):
        configured("cpu").tune("fast")
