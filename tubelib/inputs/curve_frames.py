"""The conversion of a data frame with a row for each curve into values, a grid and labels."""

import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array

type Labels = Iterable[Hashable]

AXIS_NAME_PATTERN = r"(?i)\W*(%|(percent|pct|time|frame|phase|gait.?cycle)(\W|_|$))"
LABEL_NAME_PATTERN = r"(?i)(subject|patient|trial)?[ _]?(id)?"


class CurveFrame(NamedTuple):
    """The parts of a frame of curves."""

    values: Array  # (curves, points)
    grid: pd.Index | None
    names: Labels
    subjects: Labels | None
    sides: Labels | None


def split_curve_frame(
    frame: pd.DataFrame, subjects: Labels | int | None, sides: Labels | None
) -> CurveFrame:
    """Split `frame`; `subjects` and `sides` are labels, or name a column or an index level."""
    if sides is None:
        sides = _find_name([*frame.index.names, *frame.columns], "side")
    for key in (subjects, sides):
        if isinstance(key, str) and key in frame.columns:
            frame = frame.set_index(key, append=not frame.index.equals(pd.RangeIndex(len(frame))))
    grid = _read_grid(frame)
    rows = frame.index
    side_labels = _read_labels(rows, sides, "sides")
    if isinstance(sides, str):
        rows = (
            rows.droplevel(sides)
            if isinstance(rows, pd.MultiIndex) and rows.nlevels > 1
            else pd.RangeIndex(len(rows))
        )
    if subjects is None and rows.nlevels > 1:
        subjects = _find_name(rows.names, "subject") or ""
    subject_labels = _read_labels(frame.index, subjects, "subject")
    if subject_labels is None and rows.has_duplicates:
        if rows.name is None and rows.dtype.kind in "iu":
            raise ValueError("Row numbers repeat; pass subject=, or reset_index(drop=True).")
        subject_labels = rows
    values = frame.to_numpy(float, na_value=np.nan)
    return CurveFrame(values, grid, rows, subject_labels, side_labels)


def _find_name(names: Labels, expected: str) -> str | None:
    return next((n for n in names if isinstance(n, str) and n.casefold() == expected), None)


def _read_labels(rows: pd.Index, labels: Labels | int | None, parameter: str) -> Labels | None:
    """Return the label of each row, from an index level or from the caller's sequence."""
    if isinstance(labels, pd.Series) and not labels.index.equals(rows):
        raise ValueError(f"The index of {parameter}= differs from the curves'; reindex it.")
    if not isinstance(labels, str | int):
        return labels
    if labels not in rows.names:
        raise ValueError(
            f"Pass {parameter}= a column, one of the index's levels, {rows.names}, or labels."
        )
    return rows.get_level_values(labels)


def _read_grid(frame: pd.DataFrame) -> pd.Index | None:
    """Return the grid that the column labels give, if any. A column of labels is never data."""
    if frame.columns.dtype.kind in "mM":  # refused later, unless the caller passes numbers
        return frame.columns
    points = pd.to_numeric(frame.columns.to_series(), errors="coerce")
    is_label = np.array([dtype.kind not in "iuf" for dtype in frame.dtypes])
    is_label |= frame.columns.astype(str).str.fullmatch(LABEL_NAME_PATTERN)
    if points.notna().mean() > 0.5:
        is_label |= points.isna().to_numpy()
    if is_label.any():
        raise ValueError(
            f"Columns {list(frame.columns[is_label])[:5]} are not points of a curve. Give one row "
            "for each curve, with labels in the index or named as subject=, or use read_curves."
        )
    rows = frame.index
    has_fractional_rows = rows.dtype.kind == "f" and (rows.to_numpy() % 1).any()
    if (has_fractional_rows and points.isna().all()) or re.match(AXIS_NAME_PATTERN, str(rows.name)):
        raise ValueError(
            f"The rows, {rows[0]} to {rows[-1]}, look like the points of a curve. Give one row for "
            "each curve: pass frame.T, or frame.to_numpy() if the rows are curves already."
        )
    if points.notna().all() and not frame.columns.equals(pd.RangeIndex(len(points))):
        return pd.Index(points, name=frame.columns.name)
    return None
