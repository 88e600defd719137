"""Detection of the header among the first rows of a table."""

import re
from collections.abc import Iterable

import numpy as np

from tubelib._utils.typing import Array, BoolArray, IntArray
from tubelib.io.parsing import DATE_PATTERN, MISSING_MARKERS, match_column_name, parse_number

SUBJECT_NAMES = (
    r"(subj(ect)?|patient|participant|volunteer|athlete|child|person|proband|animal|name|id|pid)"
    r"( ?(id|no|nr|number|code|name))?"
)
SUMMARY_NAMES = r"(grand )?total|sum|summe|gesamt|mean|average|avg|mittelwert|median|sd|std( ?dev)?"
UNIT_NAMES = r"[(\[].*[)\]]|[-%°]?|deg(rees?)?|grad|rad|[mck]?[mgsn]|sec|min|h|n\.?m(/kg)?|m/s"
MIN_NAMED_FRACTION = 0.6  # of the columns; a title or a row of group names fills fewer


def is_numeric(cells: Array) -> BoolArray:
    """Return which of the text `cells` start like a number or a date."""
    return np.strings.isdecimal(np.strings.lstrip(cells, "-+\u2212.,($€£").astype("U1"))


def find_summaries(names: Iterable[str]) -> set[str]:
    """Return the names, such as Mean, that denote a summary. SD alone may be someone's initials."""
    summaries = {name for name in set(names) if match_column_name(SUMMARY_NAMES, name)}
    return set() if all(match_column_name("sd", name) for name in summaries) else summaries


def find_header(head: Array, row_numbers: IntArray) -> int:
    """Return the index of the header in `head`, the first non-empty rows as text.

    It is the row above the first row of data that has the most words where the data have numbers.
    """
    visual3d_rows = np.flatnonzero(np.strings.upper(head[4:, 0]) == "ITEM")
    if len(visual3d_rows):
        return int(visual3d_rows[0]) + 4
    is_filled = head != ""
    is_present = ~np.isin(head, MISSING_MARKERS)
    is_number = is_numeric(head)
    for row, column in np.argwhere((is_present & ~is_number)[:, :20]):
        is_number[row, column] = bool(DATE_PATTERN.fullmatch(head[row, column]))
    lower_half = slice(len(head) // 2, None)
    is_used = is_filled[lower_half].mean(axis=0) >= 0.5
    min_number_count = np.maximum(is_present[lower_half].sum(axis=0) / 2, 1)
    is_measured = is_number[lower_half].sum(axis=0) >= min_number_count
    word_counts = (is_present & ~is_number)[:, is_measured].sum(axis=1)
    is_named = is_filled[:, is_used][:, int(is_used.sum() > 1) :]  # The first cell may be empty.
    is_full = is_named.sum(axis=1) > MIN_NAMED_FRACTION * is_named.shape[1]
    if not is_measured.any():
        return int(is_full.argmax())

    is_data = is_full & (word_counts == 0) & is_number.any(axis=1)
    start = int(is_data.argmax()) if is_data.any() else len(head) // 2 + 1
    candidates = np.flatnonzero(is_full[:start] & (word_counts[:start] > 0)).tolist()
    if not candidates:
        if _is_numeric_header(head[start], head[start, is_used & ~is_number[start]]):
            return start
        if start and is_filled[start - 1].sum() > 1 and not is_number[start - 1].any():
            return start - 1  # It has too few names, which the caller reports.
        raise ValueError(
            f"Row {row_numbers[start]} holds numbers instead of column names. Pass "
            f"header={row_numbers[start]} if it is the header, or header=False if there is none."
        )

    def rank_row(row: int) -> tuple[bool, int, int, bool]:
        is_units = all(re.fullmatch(UNIT_NAMES, text.lower()) for text in head[row, is_measured])
        return not is_units, word_counts[row], is_filled[row].sum(), head[row, 0][:1] != "#"

    best = max(reversed(candidates), key=rank_row)
    number = row_numbers[best]
    is_tied = best - 1 in candidates and rank_row(best - 1) == rank_row(best)
    if is_tied and row_numbers[best - 1] == number - 1:
        raise ValueError(f"Row {number - 1} or row {number} may be the header; pass header=.")
    if (is_number.sum(axis=1) > np.maximum(is_filled.sum(axis=1) / 2, 1))[:best].sum() > 1:
        raise ValueError(
            f"There seem to be data above a header in row {number}. Keep one table in a file, or "
            f"pass header={number} to read from there."
        )
    return best


def _is_numeric_header(row: Array, words: Array) -> bool:
    """Return whether `row` names a subject column or is an evenly spaced grid."""
    if any(match_column_name(f"{SUBJECT_NAMES}|trial|stride|curve|", word) for word in words):
        return True
    steps = np.diff([min(parse_number(text)[0].values(), default=np.nan) for text in row])
    steps = steps[np.isfinite(steps)]
    return len(steps) > 3 and np.ptp(steps) < 0.02 * steps[0]
