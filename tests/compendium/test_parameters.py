import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_notebook

from tubelib.compendium.execute import NotebookError
from tubelib.compendium.parameters import inject_parameters

DEFAULTS = """
%matplotlib inline
formula = "y ~ x"  # a comment
path: str | None = None
df = 10
center = False
ks = [
    2, 6,
]
over = None
model = {}
"""


def inject_and_evaluate(name, text):
    notebook = new_notebook(cells=[new_code_cell(DEFAULTS, metadata={"tags": ["parameters"]})])
    inject_parameters(notebook, {name: text})
    names = {}
    exec(notebook.cells[1].source, {}, names)
    return names[name]


def test_a_count_may_be_written_with_an_exponent():
    assert repr(inject_and_evaluate("df", "1e5")) == "100000"
    assert inject_and_evaluate("df", "2.5") == 2.5


@given(st.text(), st.sampled_from(["formula", "path"]))
def test_text_stays_text(text, name):
    assert inject_and_evaluate(name, text) == text


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("path", "2024", "2024"),
        ("path", r"C:\new\données {1}.csv", r"C:\new\données {1}.csv"),
        ("formula", 'y ~ Q("a b")\nz = 1', 'y ~ Q("a b")\nz = 1'),
        ("df", "-3", -3),
        ("df", "inf", math.inf),
        ("center", "true", True),
        ("ks", "2, 12", (2, 12)),
        ("over", "{'x': (0, 1)}", {"x": (0, 1)}),
        ("over", "len('ab')", "len('ab')"),
    ],
)
def test_a_value_is_read_like_its_default(name, text, value):
    assert inject_and_evaluate(name, text) == value


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dof", "3", "no parameter 'dof'.*formula, path, df"),
        ("df", "ten", "a number for df, not 'ten'"),
        ("center", "yes", "true or false"),
        ("ks", "2", "a list"),
        ("model", "family=binomial", "a dict"),
    ],
)
def test_bad_parameters_are_refused(name, text, message):
    with pytest.raises(NotebookError, match=message):
        inject_and_evaluate(name, text)
