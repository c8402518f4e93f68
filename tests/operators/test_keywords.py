"""Each keyword is declared once, and all that shows or takes it agrees."""

import ast
import inspect
import pickle
import sys

import numpy as np
import pytest

import poolwright as pw
from poolwright.core.keywords import Placing
from poolwright.core.signatures import declared
from poolwright.functional.dispatch import function_of
from poolwright.ops.pool import PoolKeywords, operations

WINDOWED = [f"{op}_pool" for op, (_, keywords) in operations().items() if "stride" in keywords]
WINDOWED += ["im2col", "col2im", "conv"]


def shown_by_editors(function):
    """The keywords of the `TypedDict` that the function's source unpacks."""
    module = sys.modules[function.__module__]
    tree = ast.parse(inspect.getsource(module))
    (source,) = [node for node in tree.body if getattr(node, "name", "") == function.__name__]
    group = getattr(module, source.args.kwarg.annotation.slice.id)
    return {name: keyword.default for name, keyword in declared(group).items()}


@pytest.mark.parametrize(
    "name", [*WINDOWED, "adaptive_avg_pool", "adaptive_max_pool", "max_unpool"]
)
def test_editors_and_inspect_show_the_keywords_that_a_function_takes(name):
    function = getattr(pw, name)
    parameters = inspect.signature(function).parameters.values()
    found = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert {k: v for k, v in found.items() if v is not inspect._empty} == shown_by_editors(function)
    assert pickle.loads(pickle.dumps(function)) is function
    positional = sum(p.kind is not p.KEYWORD_ONLY for p in parameters)
    with pytest.raises(TypeError, match=f"{name}.*strides"):
        function(*[None] * positional, strides=2, layout="W")


def test_every_function_with_windows_has_the_keywords_that_place_them():
    for thing in (*[getattr(pw, name) for name in WINDOWED], pw.Im2Col, pw.Col2Im, pw.Conv):
        assert inspect.signature(thing).parameters.keys() >= declared(Placing).keys(), thing


def test_pool_shows_every_statistics_keywords_and_takes_no_other():
    taken = {name for _, keywords in operations().values() for name in keywords}
    assert taken == declared(PoolKeywords).keys()
    assert pw.Pool("lp", 2, p=2) == pw.Pool("lp", 2) != pw.Pool("lp", 2, p=3)
    for keyword in ("strides", "layout"):
        with pytest.raises(TypeError, match=keyword):
            pw.Pool("max", 2, **{keyword: 1})


def test_a_function_is_found_by_the_name_of_its_operation():
    for name in (*WINDOWED[:-3], "adaptive_avg_pool", "adaptive_max_pool"):
        assert function_of(name.removesuffix("_pool")) is getattr(pw, name)
    with pytest.raises(pw.ValidationError, match="op='largest'"):
        function_of("largest")


def test_only_xarray_skips_nan_on_request():
    x = np.float32([1, np.nan])
    assert np.isnan(pw.avg_pool(x, 2, skipna=False)).all()
    for array in (x, pytest.importorskip("dask.array").from_array(x)):
        with pytest.raises(pw.ValidationError, match="pass nodata="):
            pw.avg_pool(array, 2, skipna=True)


def test_arguments_bind_as_in_any_python_function():
    x = np.float32([1, 5, 2, 3])
    for _ in range(2):
        assert pw.max_pool(x=x, kernel=2).tolist() == pw.max_pool(x, kernel=2).tolist() == [5, 3]
    for args, keywords in [((), {}), ((x, 2, 2), {}), ((x, 2), {"kernel": 2}), ((x, 2), {"x": x})]:
        with pytest.raises(TypeError, match="max_pool"):
            pw.max_pool(*args, **keywords)
    with pytest.raises(TypeError, match="layout"):
        pw.conv(x, x)
