import doctest
from pathlib import Path


def test_the_examples_in_the_recipes_page():
    page = Path(__file__).parents[2] / "docs" / "recipes.md"
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted and not failed
