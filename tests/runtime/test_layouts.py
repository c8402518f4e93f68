"""Native code reads Python's objects only where they are laid out as it expects."""

import ctypes

import numpy as np
import pytest

from poolwright.runtime import layouts
from tests.runtime.child import run_child

READ = {
    "Tuple": ["type", "length"],
    "Float": ["bits"],
    "DType": ["kind", "itemsize"],
    "Array": ["data", "rank", "shape", "strides", "dtype", "flags", "handler"],
}


def test_this_python_and_numpy_are_as_expected():
    assert layouts.layouts_hold()


@pytest.mark.parametrize(("name", "field"), [(n, field) for n in READ for field in READ[n]])
def test_a_field_that_has_moved_is_noticed(monkeypatch, name, field):
    fields = list(getattr(layouts, name)._fields_)
    place = [each for each, _ in fields].index(field)
    fields[place - 1], fields[place] = fields[place], fields[place - 1]
    monkeypatch.setattr(layouts, name, type(name, (ctypes.Structure,), {"_fields_": fields}))
    assert not layouts.layouts_hold.__wrapped__()


def test_another_major_version_of_numpy_is_not_trusted(monkeypatch):
    monkeypatch.setattr(np, "__version__", "3.0.0")
    assert not layouts.layouts_hold.__wrapped__()


def test_every_kind_of_call_works_without_reading_an_object():
    source = """
        from poolwright import reference
        from poolwright.runtime import bridge
        from poolwright.runtime.calls import calls
        from tests.support.compare import check

        np.__version__ = "3.0.0"
        bridge.builtin = None  # which makes every entry that reads objects
        pw.set_num_threads(3)
        x = np.random.default_rng(0).standard_normal((2, 8, 200, 200), "float32")
        x[0, 0, 0, 0] = np.nan
        small, first = x[1:, :3, :9, :9], {"layout": "NCHW"}
        for _ in range(2):
            values, indices = check("max_pool", small, 2, return_indices=True, **first)
            check("max_unpool", values, indices, small.shape, **first)
            check("max_pool", x, 2, **first)
            check("avg_pool", np.ma.masked_less(small, 0), [2, 3], **first)
            check("im2col", small, 2, **first)
            check("conv", small, np.ones((2, 3, 3, 3), "float32"), **first)
            print(len(calls))
        plan = pw.Pool("min", 2).configure(pw.TensorSpec(x[1, 0].shape, x.dtype))
        out = np.zeros((100, 100), "float32")
        assert plan.run(x[1, 0], out=out) is out and (out == reference.min_pool(x[1, 0], 2)).all()
        assert plan.run(x[1, 0]).flags.owndata
    """
    assert run_child(source).split() == ["6", "6"]
