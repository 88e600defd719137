import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tubelib.compendium import Differs, Erratum, LastDigit, published, verdicts
from tubelib.compendium.published import PublishedValue
from tubelib.compendium.verdicts import UnexplainedDifference, compare_published_value

CELL = PublishedValue("JJ Table 9", "x", "0.250", in_table=True)
TEXT = PublishedValue("JJ Section 9", "x", "3.05")
COUNT = PublishedValue("JJ Section 9", "x", "10,000")


@pytest.mark.parametrize(
    ("printed", "ours", "rule", "verdict"),
    [
        (CELL, 0.2505, {}, verdicts.REPRODUCED),
        (CELL, 0.25058, {"tolerance": 0.0006}, verdicts.REPRODUCED),
        (CELL, 0.2534, {"se": 0.001}, verdicts.WITHIN_ERROR),
        (CELL, 0.26, {"on_grid": 0.2504}, verdicts.WITHIN_ERROR),
        (CELL, 0.2514, {"explained": LastDigit("")}, verdicts.LAST_DIGIT),
        (CELL, 0.26, {"explained": Erratum(0.26, "")}, verdicts.ERRATUM),
        (TEXT, 3.04, {}, verdicts.REPRODUCED),
        (TEXT, 2.9, {"explained": Differs(2.905, "")}, verdicts.DIFFERS),
        (TEXT, 3.05, {"explained": Differs(3.05, "")}, verdicts.REPRODUCED),
        (COUNT, 10_000, {}, verdicts.REPRODUCED),
    ],
)
def test_each_rule_gives_its_verdict(printed, ours, rule, verdict):
    assert compare_published_value(printed, ours, **rule).verdict == verdict


@pytest.mark.parametrize(
    ("printed", "ours", "rule"),
    [
        (CELL, 0.25051, {}),
        (CELL, math.nan, {}),
        (CELL, 0.2536, {"se": 0.001}),
        (CELL, 0.26, {"on_grid": 0.2506}),
        (CELL, 0.2516, {"explained": LastDigit("")}),
        (CELL, 0.27, {"explained": Erratum(0.26, "")}),
        (CELL, 0.25, {"explained": Erratum(0.25, "no erratum at all")}),
        (TEXT, 3.039, {}),
        (TEXT, 3.05, {"explained": Differs(2.9, "")}),
        (COUNT, 9_999, {}),
    ],
)
def test_just_past_each_rule_is_a_failure(printed, ours, rule):
    with pytest.raises(UnexplainedDifference, match=f"9, x: printed {printed.text}"):
        compare_published_value(printed, ours, **rule)


@given(st.floats(0.1, 90), st.integers(1, 5))
def test_a_table_accepts_rounding_and_nothing_further(value, decimals):
    cell = PublishedValue("JJ Table 9", "x", f"{value:.{decimals}f}", in_table=True)
    assert compare_published_value(cell, value).verdict == verdicts.REPRODUCED
    with pytest.raises(UnexplainedDifference):
        compare_published_value(cell, value + 1.01 * 10**-decimals)


@pytest.mark.parametrize(
    ("table", "key", "limit"),
    [
        ("jj_table2", (5, "k3"), 5e-5),
        ("jj_table2", (5, "k5"), 5e-5),
        ("jj_table4", (4, "sim_k2"), 5e-4),
    ],
)
def test_a_blank_or_zero_is_below_the_finest_digit_of_its_table(table, key, limit):
    cell = published.read_table_cells(table)[key]
    assert compare_published_value(cell, 0.99 * limit).verdict == verdicts.REPRODUCED
    with pytest.raises(UnexplainedDifference):
        compare_published_value(cell, 1.01 * limit)


def test_a_loosely_determined_number_does_not_pass_for_the_printed_one():
    explained = Differs(2.9, "another search", within=0.2)
    assert compare_published_value(TEXT, 3.0, explained=explained).verdict == verdicts.DIFFERS
    with pytest.raises(UnexplainedDifference, match=r"expected 2\.9 \+/- 0\.2"):
        compare_published_value(TEXT, 2.6, explained=explained)
