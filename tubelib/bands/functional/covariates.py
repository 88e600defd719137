"""Covariates of curves: matching them by label, and the design rows of a new subject."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array
from tubelib.inputs.curves import Curves, Missing, format_truncated_list, remove_missing_values
from tubelib.inputs.dtypes import to_data_frame
lazy from tubelib.inputs.formula import (
    Context,
    Design,
    FormulaModel,
    build_formula_model,
    evaluate_design,
)

type Covariates = pd.DataFrame | pd.Series | Mapping[str, object]

# The permitted extrapolation, as a fraction of a covariate's range. With 15 Gaussian subjects it
# reaches about 2.6 standard deviations from the mean.
EXTRAPOLATION_FRACTION = 0.25


class DesignPoint(NamedTuple):
    """The covariates of one subject, with the design row of each stride or one row for all."""

    values: dict[str, Hashable]  # the mean of each number, and the levels of each category
    rows: Array


@dataclass(frozen=True, eq=False)
class CovariateModel:
    """A formula's design, and the values of its covariates at which it may be evaluated."""

    formula: str
    design: Design
    ranges: dict[str, tuple[float, float]]  # of the numeric covariates in the reference sample
    limits: dict[str, tuple[float, float]]  # the ranges with the permitted extrapolation
    levels: dict[str, list[Hashable]]  # of the categorical covariates

    def build_point(self, covariates: Covariates | None) -> DesignPoint:
        """Evaluate the design for a new subject; a value far outside the sample's is refused."""
        given = {} if covariates is None else covariates
        if not isinstance(given, pd.Series | Mapping):
            given = to_data_frame(given, "covariates")
        names = [*self.ranges, *self.levels]
        absent = [name for name in names if name not in given]
        if absent:
            raise ValueError(
                f"The band is adjusted for {self.formula}, but there is no value for {absent}. "
                f"Give the subject's covariates, as in covariates={{{absent[0]!r}: ...}}."
            )
        columns = {name: self._convert_values(name, np.asarray(given[name])) for name in names}
        counts = {name: len(column) for name, column in columns.items()}
        if len(set(counts.values()) - {1}) > 1:
            raise ValueError(f"The covariates differ in their numbers of values: {counts}.")
        points = pd.DataFrame(dict(zip(names, np.broadcast_arrays(*columns.values()), strict=True)))
        values: dict[str, Hashable] = {name: float(columns[name].mean()) for name in self.ranges}
        values |= {name: " and ".join(map(str, np.unique(columns[name]))) for name in self.levels}
        return DesignPoint(values, evaluate_design(self.design, points))

    def format_rows(self) -> dict[str, str]:
        """Return the summary's row."""
        parts = [f"{name} {low:g} to {high:g}" for name, (low, high) in self.ranges.items()]
        parts += [f"{name} {' or '.join(map(str, each))}" for name, each in self.levels.items()]
        return {"adjusted for": f"{self.formula} ({'; '.join(parts)})"}

    def _convert_values(self, name: str, values: Array) -> Array:
        values = values.ravel()
        if name in self.levels:
            return np.array([self._find_level(name, value) for value in values.tolist()])
        numbers = np.asarray(pd.to_numeric(values, errors="coerce"), dtype=float)
        if np.isnan(numbers).any():
            raise ValueError(f"{name} must be a number; got {values.tolist()}.")
        low, high = self.limits[name]
        is_valid = (numbers >= low) & (numbers <= high)
        if not is_valid.all():
            raise ValueError(
                "{} = {!r} is outside the range of the reference subjects, {:g} to {:g}; the band "
                "can be used from {:.4g} to {:.4g}. Check the unit, or use another norm.".format(
                    name, values[~is_valid].tolist()[0], *self.ranges[name], low, high
                )
            )
        return numbers

    def _find_level(self, name: str, value: object) -> Hashable:
        """Return the level that is spelt as `value`, in this letter case or else in any."""
        for fold in str, str.casefold:
            for level in self.levels[name]:
                if fold(_format_label(level)) == fold(_format_label(value)):
                    return level
        raise ValueError(f"{name} = {value!r} is not one of {self.levels[name]}.")


def build_covariate_model(formula: str, model: FormulaModel) -> CovariateModel:
    """Record the ranges and levels of the covariates of a fitted formula."""
    ranges = {}
    limits = {}
    for name, axis in model.axes.items():
        if axis.origin is not None:
            raise ValueError(f"The covariate {name} holds dates; convert it to a number.")
        ends = np.array(axis.ends)
        extended = ends + EXTRAPOLATION_FRACTION * np.ptp(ends) * np.array([-1, 1])
        is_defined = [_is_defined(model, name, value) for value in extended]
        ranges[name] = tuple(ends.tolist())
        limits[name] = tuple(np.where(is_defined, extended, ends).tolist())
    categorical = model.predictors.drop(columns=list(ranges))
    levels = {str(name): sorted(set(each.tolist()), key=str) for name, each in categorical.items()}
    if not (ranges or levels) or find_column(model.predictors, "subject"):
        raise ValueError(f"formula={formula!r} must use a covariate, and not the subject's label.")
    return CovariateModel(formula, model.design, ranges, limits, levels)


def _is_defined(model: FormulaModel, name: str, value: float) -> bool:
    """Return whether the design exists at a value; a spline or a logarithm may not."""
    try:
        row = evaluate_design(model.design, model.predictors.iloc[:1].assign(**{name: value}))
    except ValueError:
        return False
    return bool(np.isfinite(row).all())


def attach_covariates(
    curves: Curves,
    covariates: Covariates | None,
    formula: str | None,
    context: Context,
    missing: Missing,
) -> tuple[Curves, str, FormulaModel]:
    """Return the complete curves, the formula, and its model with a row for each of them."""
    table = match_covariates(covariates, curves.names, curves.subjects)
    subject_column = find_column(table, "subject")
    if curves.subjects is None and subject_column and table[subject_column].notna().all():
        curves = replace(curves, subjects=tuple(table[subject_column]))
    if formula is None:
        names = [str(name) for name in table if str(name).casefold() not in ("subject", "curve")]
        formula = " + ".join(n if n.isidentifier() else f"`{n}`" for n in names)
    table[subject_column or "subject"] = curves.subject_codes
    curves, rows = remove_missing_values(curves, missing)
    model = build_formula_model(formula, table.iloc[rows], context, has_response=False)
    if not model.frame.kept.all():
        labels = curves.subjects or curves.names
        dropped = dict.fromkeys(str(labels[i]) for i in np.flatnonzero(~model.frame.kept))
        description = f"curves of {format_truncated_list(list(dropped))}"
        if missing == "raise":
            raise ValueError(
                f"The covariates of {formula!r} are missing for {description}. Give a row with "
                "each subject's label, or pass missing='drop'."
            )
        notes = (*curves.notes, f"dropped {description}, whose covariates are missing")
        curves = replace(curves, notes=notes).take(model.frame.kept)
    return curves, formula, model


def match_covariates(
    covariates: Covariates | None, names: Sequence[Hashable], subjects: Sequence[Hashable] | None
) -> pd.DataFrame:
    """Return a row of `covariates` for each curve, and NaN for a curve that has none.

    Rows are matched by a "curve" column or an index of the curves' names, or else by subject: a
    "subject" column or the index. A subject's several rows belong to its curves in order. If the
    curves or the rows have no labels, they are matched by position.
    """
    if covariates is None:
        return pd.DataFrame(index=range(len(names)))
    if isinstance(covariates, pd.Series):
        covariates = covariates.to_frame()
    table = to_data_frame(covariates, "covariates")
    index = list(table.index)
    has_index = index != list(range(len(table))) or table.index.name is not None
    new_levels = [name for name in table.index.names if name is not None and name not in table]
    table = table.reset_index(new_levels) if new_levels else table
    table = table.reset_index(drop=True)
    subject_column = find_column(table, "subject")
    curve_column = find_column(table, "curve")
    has_names = list(names) != list(range(len(names)))
    row_subjects = list(table[subject_column]) if subject_column else index
    if curve_column and subject_column and subjects:
        rows = list(zip(row_subjects, table[curve_column], strict=True))
        return _look_up(table, rows, list(zip(subjects, names, strict=True)))
    if curve_column:
        return _look_up(table, list(table[curve_column]), names)
    if has_index and set(names) <= set(index) and (has_names or not subjects):
        return _look_up(table, index, names)
    is_labelled = subject_column or has_index or set(subjects or names) == set(index)
    if is_labelled and (subjects or has_names or len(table) != len(names)):
        return _look_up(table, row_subjects, subjects or names)
    # A frame's row numbers do not say that its rows are in the order of named curves.
    if len(table) != len(names) or (has_names and isinstance(covariates, pd.DataFrame)):
        raise ValueError(
            f"The {len(table)} rows of covariates have no labels that match the {len(names)} "
            "curves. Index them by subject, or give them a column 'subject' or 'curve'."
        )
    return table


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """Return the column that has `name` in any letter case, if there is one."""
    return next((str(column) for column in table if str(column).casefold() == name), None)


def _look_up(
    table: pd.DataFrame, row_labels: Sequence[Hashable], curve_labels: Sequence[Hashable]
) -> pd.DataFrame:
    """Return the row for each curve. Labels are compared as text, since files give text."""
    row_keys = pd.Series([_format_label(label) for label in row_labels])
    curve_keys = pd.Series([_format_label(label) for label in curve_labels])
    rows_by_key = row_keys.groupby(row_keys).indices
    positions = np.full(len(curve_keys), -1)
    for key, curves in curve_keys.groupby(curve_keys).indices.items():
        rows = rows_by_key.get(key, [-1])
        if len(rows) not in (1, len(curves)):
            raise ValueError(
                f"{key} has {len(curves)} curves but {len(rows)} rows of covariates. Give one "
                "row, or one for each curve, with its name in a column 'curve'. A left and a "
                "right stride form one curve."
            )
        positions[curves] = rows
    if (positions < 0).all():
        raise ValueError(
            f"The covariates are labelled {list(row_keys[:3])} and the curves "
            f"{list(curve_keys[:3])}. Index them by subject, or give them a column 'subject'."
        )
    return table.reindex(positions).reset_index(drop=True)


def _format_label(label: object) -> str:
    """Return one text for 7, 7.0, "7" and "007", which readers of one file may disagree on."""
    if isinstance(label, tuple):
        return "/".join(map(_format_label, label))
    text = str(label).removesuffix(".0")
    return str(int(text)) if text.isdecimal() else text
