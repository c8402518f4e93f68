"""What `export` takes, what its header says, and what it leaves on the disk."""

import enum
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import poolwright as pw

pytestmark = pytest.mark.unemulated

SPEC = pw.TensorSpec((1, 4, 16), "int8", "NWC", pw.Quant(0.25, -3))


def planned(target="cortex-a53"):
    return pw.Pool("max", 2).configure(SPEC, target=target)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_the_header_describes_the_arrays_and_the_cpu():
    name = enum.Enum("Layer", {"FIRST": "pool1"}, type=str).FIRST
    paths = pw.export({name: planned("neoverse-n1")}, 'a */ "b"/net.v2', system="android")
    assert paths == (Path('a */ "b"/net.v2.o'), Path('a */ "b"/net.v2.h'))
    header = " ".join(paths[1].read_text().replace("\n *", "").split())
    for fact in (
        "int pool1(const int8_t *x, int8_t *y, void *workspace);",
        "y: int8 (1, 2, 16), NWC, real = 0.25 * (code + 3)",
        "#define POOL1_X_SHAPE {1, 4, 16} #define POOL1_X_BYTES 64 #define POOL1_X_SCALE 0.25",
        "#define POOL1_Y_ZERO_POINT (-3) #define POOL1_WORKSPACE_BYTES 0",
        "System: android",
        "FEAT_DotProd",
    ):
        assert fact in header
    assert "net.v2" not in header


@pytest.mark.parametrize(
    "name",
    [
        *("", "1st", "a-b", "a b", "f()", "pool\n", "größe", "a*/", 3, None, "a" * 201),
        *("int", "class", "restrict", "and", "_a", "a__b", "size_t", "INT8_MAX", "NULL"),
        *("main", "memcpy", "poolwright_task"),
    ],
    ids=lambda name: repr(name)[:20],
)
def test_a_name_that_c_cannot_take_is_refused(name):
    with pytest.raises(pw.ValidationError, match=r"^name="):
        pw.export({name: planned()}, "net")
    assert not contents()


@pytest.mark.parametrize("names", [("pool", "Pool"), ("pool", "pool_parallel"), ("a", "A_X_BYTES")])
def test_names_that_would_define_the_same_thing_are_refused(names):
    with pytest.raises(pw.ValidationError, match="would both define"):
        pw.export(dict.fromkeys(names, planned()), "net")


def test_the_names_inside_the_object_are_free():
    names = "work", "run_stage", "kernel_main", "state", "x", "workspace", "entry"
    code, _ = pw.export(dict.fromkeys(names, planned()), "net")
    assert all(f"{name}_parallel\0".encode() in code.read_bytes() for name in names)


def test_bad_arguments_are_named():
    plan = planned()
    Path("folder.h").mkdir()
    for plans, path, system, message in [
        ({}, "net", "linux", "^plans="),
        ([plan], "net", "linux", "^plans="),
        ({"f": pw.Pool("max", 2)}, "net", "linux", "configure returns"),
        ({"f": plan, "g": planned("x86-64")}, "net", "linux", "'f' for cortex-a53 and 'g' for x86"),
        ({"f": plan}, "net", "plan9", "^system="),
        *(({"f": plan}, path, "linux", "^path=") for path in ("", "net/", 3, "a\0", "folder")),
    ]:
        with pytest.raises(pw.ValidationError, match=message):
            pw.export(plans, path, system=system)
    assert contents() == {"folder.h": False}


def test_more_weights_than_code_can_reach_are_refused(monkeypatch):
    monkeypatch.setattr("poolwright.exports.linking.MAX_OBJECT_DATA", 1000)
    op, spec = pw.Conv(np.ones((64, 1, 4), "float32")), pw.TensorSpec((1, 4), "float32", "WC")
    with pytest.raises(pw.ValidationError, match="make the weights inputs"):
        pw.export({"f": op.configure(spec, target="x86-64")}, "net")


def test_equal_plans_share_their_code_and_weights_and_exports_repeat(rng):
    weights = rng.random((64, 1, 64), "float32")
    spec = pw.TensorSpec((1, 1, 64), "float32", "NWC")
    plans = {name: pw.Conv(weights).configure(spec, target="cortex-a53") for name in "fg"}
    first, again = (pw.export(plans, path)[0].read_bytes() for path in ("a", "b.o"))
    assert first == again and weights.nbytes < len(first) < 2 * weights.nbytes
    assert sorted(contents()) == ["a.h", "a.o", "b.h", "b.o"]


@pytest.mark.parametrize(("existing", "failing"), [(False, 1), (True, 1), (True, 2), (True, 3)])
def test_a_failure_at_any_step_leaves_what_was_there(existing, failing):
    for name in ("net.o", "net.h") * existing:
        Path(name).write_text(f"old {name}")
    before, steps = contents(), iter(np.arange(9) == failing)

    def replace(path, target):
        if next(steps):
            raise OSError("the disk is full")
        os.replace(path, target)
        return Path(target)

    with mock.patch.object(Path, "replace", replace), pytest.raises(OSError, match="full"):
        pw.export({"f": planned()}, "net")
    assert contents() == before
