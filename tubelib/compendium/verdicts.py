"""The rules that compare one of our numbers with a printed one."""

from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

from tubelib.compendium.published import PublishedValue

REPRODUCED = "reproduced"
WITHIN_ERROR = "within the paper's own grid or simulation error"
LAST_DIGIT = "last digit differs, cause not established"
ERRATUM = "erratum"
DIFFERS = "differs on the public data"
NOT_PUBLIC = "data not public"
VERDICTS = (REPRODUCED, WITHIN_ERROR, LAST_DIGIT, ERRATUM, DIFFERS, NOT_PUBLIC)


class UnexplainedDifference(AssertionError):
    """Our result and the paper's disagree, and no stated reason covers it."""


class Score(NamedTuple):
    """A row of the scorecard."""

    source: str
    quantity: str
    printed: str
    ours: str
    tolerance: str
    verdict: str
    note: str


@dataclass(frozen=True)
class Erratum:
    """The printed number is wrong. Ours is compared with `value`, at the same tolerance."""

    value: float
    note: str


@dataclass(frozen=True)
class Differs:
    """The public data differ from the paper's. Ours is compared with `value` instead.

    `within` is the tolerance for that, if the data determine the number less precisely than it is
    printed. It never applies to the comparison with the printed number.
    """

    value: float
    note: str
    within: float = 0.0


@dataclass(frozen=True)
class LastDigit:
    """Ours, once rounded, differs from the printed number by one unit of the last digit."""

    note: str


type Explanation = Erratum | Differs | LastDigit


def compare_published_value(
    printed: PublishedValue,
    ours: float,
    tolerance: float | None = None,
    se: float = 0.0,
    on_grid: float | None = None,
    explained: Explanation | None = None,
    note: str = "",
) -> Score:
    """Return the verdict on one number, or raise `UnexplainedDifference`.

    The default `tolerance` is half a unit of the last printed digit in a table, one unit in the
    text, and zero if `ours` is an integer, which makes it a count. A simulated number gets three
    standard errors `se` more. `on_grid` is our value on the paper's grid, which may match instead.

    >>> cell = PublishedValue("JJ Table 2", "k1", "0.142", in_table=True)
    >>> compare_published_value(cell, 0.14233).verdict
    'reproduced'
    """
    unit = 10.0**-printed.decimals
    is_count = isinstance(ours, Integral) and not printed.in_table
    decimals = 0 if is_count else printed.decimals + 1
    if tolerance is None:
        tolerance = 0.0 if is_count else unit / 2 if printed.in_table else unit
    total_tolerance = tolerance + 3 * se

    def is_close(value: float, expected: float, atol: float) -> bool:
        return bool(abs(value - expected) <= atol + 1e-9 * unit)  # False for NaN

    def build_score(verdict: str, atol: float, reason: str = "") -> Score:
        texts = printed.source, printed.quantity, printed.text, f"{ours:z.{decimals}f}"
        return Score(*texts, f"{atol:.2g}", verdict, "; ".join(filter(None, [reason, note])))

    message = f"{printed}: printed {printed.text or 'blank'}, ours {ours:.6g}"
    if isinstance(explained, Erratum | Differs):
        atol = max(total_tolerance, explained.within if isinstance(explained, Differs) else 0)
        if not is_close(ours, explained.value, atol):
            raise UnexplainedDifference(f"{message}, expected {explained.value} +/- {atol:.2g}.")
        if not is_close(ours, printed.value, total_tolerance):
            verdict = ERRATUM if isinstance(explained, Erratum) else DIFFERS
            return build_score(verdict, atol, f"{explained.note} (held to {explained.value:g})")
        if isinstance(explained, Erratum):
            raise UnexplainedDifference(f"{message}: they agree, yet it is listed as an erratum.")
    if is_close(ours, printed.value, tolerance):
        return build_score(REPRODUCED, tolerance)
    if is_close(ours, printed.value, total_tolerance):
        return build_score(WITHIN_ERROR, total_tolerance, "simulated in the paper")
    if on_grid is not None and is_close(on_grid, printed.value, total_tolerance):
        reason = f"{on_grid:z.{decimals}f} on the paper's grid"
        return build_score(WITHIN_ERROR, total_tolerance, reason)
    if isinstance(explained, LastDigit) and is_close(ours, printed.value, 1.5 * unit):
        return build_score(LAST_DIGIT, 1.5 * unit, explained.note)
    raise UnexplainedDifference(f"{message}, tolerance {total_tolerance:.2g}.")
