"""Settings for every test: those in tests/, in docstrings, and in the manual's code blocks."""

import doctest
import shutil
import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser, SkipParser

import tubelib

plt.switch_backend("agg")
settings.register_profile("tubelib", derandomize=True, deadline=None, max_examples=30)
settings.load_profile("tubelib")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(autouse=True, scope="session")
def _add_doctest_imports(doctest_namespace):
    doctest_namespace.update(np=np, pd=pd, tl=tubelib)


def _enter_temporary_directory(namespace):
    """Run a page beside a copy of data/, so that what its examples write is thrown away."""
    stack = namespace["_exit_stack"] = ExitStack()
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    shutil.copytree(Path(__file__).with_name("data"), directory / "data")
    stack.enter_context(chdir(directory))
    stack.callback(plt.close, "all")


# The ```python blocks of a page share their names. `<!-- skip: next -->` leaves one out.
pytest_collect_file = Sybil(
    parsers=[
        PythonCodeBlockParser(doctest_optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE),
        SkipParser(),
    ],
    patterns=["README.md", "docs/*.md"],
    setup=_enter_temporary_directory,
    teardown=lambda namespace: namespace["_exit_stack"].close(),
).pytest()
