"""The examples in the manual and in docstrings run, and the reference names all that is public."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import poolwright as pw

ROOT = Path(__file__).parents[1]
PACKAGE = Path(pw.__file__).parent


def with_examples(paths):
    return [path for path in sorted(paths) if ">>> " in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize(
    "page", with_examples([ROOT / "README.md", *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert attempted and not failed


@pytest.mark.parametrize(
    "name",
    [
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in with_examples(PACKAGE.rglob("*.py"))
    ],
)
def test_the_examples_of_a_module(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


@pytest.mark.parametrize("name", pw.__all__)
def test_the_reference_has_each_public_name_and_keyword(name):
    page, thing = (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), getattr(pw, name)
    assert re.search(rf"`(with )?{name}\b", page)
    for keyword in inspect.signature(thing).parameters if inspect.isfunction(thing) else ():
        assert re.search(rf"[`( ]{keyword}[=,)`]", page), keyword
