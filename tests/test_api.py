"""Each entry of the API reference documents its parameters and has examples that run alone."""

import doctest
import inspect
import re
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "docs" / "book"))
import api


def list_entries():
    """Return every documented function, class, method and property by name."""
    entries = {}
    for name, item in (api.list_documented_objects() | api.list_terms()).items():
        entries[name] = item
        if not inspect.isclass(item) or name.startswith("tubelib.terms."):
            continue
        for member_name, member in inspect.getmembers(item):
            function = getattr(member, "fget", None) or getattr(member, "func", member)
            is_ours = str(getattr(function, "__module__", "")).startswith("tubelib.")
            if inspect.isroutine(function) and is_ours and not member_name.startswith("_"):
                entries[f"{name}.{member_name}"] = member
    return entries


ENTRIES = list_entries()
CALLABLES = [
    name
    for name, item in ENTRIES.items()
    if inspect.isfunction(item)
    or inspect.ismethod(item)
    or (inspect.isclass(item) and (".terms." in name or not api.is_returned_only(item)))
]


def find_documented_parameters(docstring):
    """Return the names that have a type and a description in the Parameters section."""
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", docstring, re.M | re.S)
    headings = re.findall(r"^(\S[^:\n]*?) : .+\n +\S", section[1] if section else "", re.M)
    return {name.lstrip("*\\") for heading in headings for name in heading.split(", ")}


@pytest.mark.parametrize("name", CALLABLES)
def test_the_parameters_and_the_result_are_documented(name):
    docstring = inspect.cleandoc(ENTRIES[name].__doc__ or "")
    signature = inspect.signature(ENTRIES[name])
    assert docstring
    assert find_documented_parameters(docstring) == set(signature.parameters) - {"self"}
    if not inspect.isclass(ENTRIES[name]) and signature.return_annotation is not None:
        assert "\nReturns\n---" in docstring


@pytest.mark.parametrize(
    "name", [name for name in ENTRIES if ">>>" in (ENTRIES[name].__doc__ or "")]
)
def test_the_example_runs_in_an_empty_namespace(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(ENTRIES[name].__doc__, {}, name, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0
