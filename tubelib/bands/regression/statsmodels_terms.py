"""The design of a fitted statsmodels model at new points."""

import importlib
import io
import pickle
from collections.abc import Collection
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
lazy import patsy

from tubelib._utils.typing import Array
from tubelib.bands.adapters.base import ExtraTerms, FittedResult
from tubelib.bands.regression.contrasts import ContrastOptions
from tubelib.bands.regression.formula import ModelTerms
from tubelib.inputs.axis import Axis
from tubelib.inputs.dtypes import to_data_frame
from tubelib.inputs.formula import (
    Context,
    Design,
    FormulaDesign,
    check_rowwise,
    encode_variables,
    find_variables,
    select_context,
)

MAX_POWER = 12  # of a predictor, among the columns of a model that was fitted to an array

type Monomial = tuple[str, int]


def read_terms(
    model: FittedResult, context: Context, options: ContrastOptions, extra: ExtraTerms | None = None
) -> ModelTerms:
    """Return the terms of a statsmodels `model`, whose last columns may be `extra` terms."""
    spec = getattr(model, "model_spec_linear", None) or getattr(model.data, "model_spec", None)
    if spec is not None and hasattr(model.data, "frame"):
        terms = _read_formula(spec, model.data, context)
    else:
        terms = _read_array(model, options, extra)
    if extra:
        predictors = terms.predictors.assign(
            **dict(extra.predictors.set_axis(terms.predictors.index))
        )
        axes = terms.axes | encode_variables(extra.predictors, "")[1]
        design = partial(_join_designs, terms.design, extra)
        terms = ModelTerms(design, [*terms.knots, *extra.knots], predictors, axes)
    if hasattr(model.data, "frame"):  # one column of each term is tested
        slices = getattr(spec, "term_slices", {}).values()
        columns = [part.stop - 1 for part in slices]
        check_rowwise(terms.design, terms.predictors, model.exog, columns)
    return terms


def encode_predictors(table: pd.DataFrame, formula: str) -> tuple[pd.DataFrame, dict[str, Axis]]:
    """Encode the predictors of a fitted model, which must not be dates."""
    predictors, axes = encode_variables(table, formula)
    dates = [name for name, axis in axes.items() if axis.origin]
    if dates:
        raise ValueError(
            f"A fitted model does not treat the dates in {dates} as numbers. Convert them to "
            "days, or pass the formula and the data frame to confidence_band."
        )
    # Unused categories are kept, because the fitted design has columns for them.
    return predictors.astype(dict(table.select_dtypes("category").dtypes)), axes


class PatsyDesign:
    """A `Design` from patsy's description of a formula, which can be pickled, unlike patsy's."""

    def __init__(self, info: patsy.DesignInfo) -> None:
        self.info = info

    def __call__(self, points: pd.DataFrame) -> Array:
        return np.asarray(patsy.dmatrix(self.info, points, NA_action=patsy.NAAction(NA_types=[])))

    def __getstate__(self) -> bytes:
        buffer = io.BytesIO()
        _PatsyPickler(buffer).dump(self.info)
        return buffer.getvalue()

    def __setstate__(self, state: bytes) -> None:
        self.info = pickle.loads(state)


class _PatsyPickler(pickle.Pickler):
    """Stores patsy's objects by their attributes, and modules and transforms by name."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, ModuleType):
            return importlib.import_module, (value.__name__,)
        if hasattr(value, "__patsy_stateful_transform__"):
            return patsy.stateful_transform, (value.__patsy_stateful_transform__,)
        if type(value).__module__.startswith("patsy.") and hasattr(value, "__dict__"):
            return object.__new__, (type(value),), vars(value)
        return NotImplemented


def _read_formula(spec: FittedResult, data: FittedResult, context: Context) -> ModelTerms:
    design: Design
    if hasattr(spec, "factor_infos"):
        text = " + ".join(factor.name() for factor in spec.factor_infos)
        design = PatsyDesign(spec)
        states = [info.state["transforms"].values() for info in spec.factor_infos.values()]
        knots = [k for state in states for each in state for k in getattr(each, "_all_knots", ())]
    else:
        text = " + ".join([*(f"`{name}`" for name in spec.required_variables), str(spec.formula)])
        design = FormulaDesign(spec, select_context(context, text))
        knots = design.knots
    frame = data.frame if isinstance(data.frame, pd.DataFrame) else to_data_frame(data.frame)
    frame = frame[find_variables(text, frame.columns)].reset_index(drop=True)
    if len(getattr(data, "missing_row_idx", ())):
        frame = frame.drop(index=data.missing_row_idx)
    return ModelTerms(design, knots, *encode_predictors(frame, text))


def _read_array(
    model: FittedResult, options: ContrastOptions, extra: ExtraTerms | None
) -> ModelTerms:
    """Without a formula, each column must be a power of a predictor, or be named by an option."""
    frame = pd.DataFrame(model.exog, columns=model.exog_names, copy=False)
    held = [name for name in {**options.at, **options.difference} if name not in options.over]
    if extra:  # the linear part of a GAM, in which each column is a predictor
        frame = frame.iloc[:, : -extra(extra.predictors.iloc[:1]).shape[1]]
        held = [name for name in frame.columns if frame[name].nunique() > 1]
    held = [name for name in held if name in frame]
    free = [name for name in frame.columns if name not in held]
    choices = [[name for name in options.over if name in free]]
    if not (options.over or extra):
        choices = [[], *([name] for name in free)]
    for bases in choices:
        names = bases + held
        monomials = [_find_monomial(frame, name, bases, names) for name in frame.columns]
        if all(monomials):
            design = partial(_evaluate_monomials, list(filter(None, monomials)))
            return ModelTerms(design, [], *encode_variables(frame[names], ""))
    raise ValueError(
        f"This model was fitted to an array, which does not say how its columns {list(frame)} "
        "depend on each other. Name the predictor in over= and hold each column that does not "
        "depend on it with at=. If a column depends on it other than as a power, fit by formula "
        "or use band_from_estimate."
    )


def _find_monomial(
    frame: pd.DataFrame, name: str, bases: list[str], predictors: Collection[str]
) -> Monomial | None:
    """Return the predictor and the exponent that give a column; a column of ones has exponent 0."""
    column = frame[name].to_numpy()
    if name in predictors or (column == 1).all():
        return name, int(name in predictors)
    # Most guesses fail on the first few rows. Of very many rows, an even sample is enough.
    samples = slice(100), slice(None, None, 1 + len(column) // 50_000)
    for base in bases:
        x = frame[base].to_numpy()
        for power in range(1, MAX_POWER + 1):
            if all(np.allclose(x[rows] ** power, column[rows], 1e-12, 0) for rows in samples):
                return base, power
    return None


def _evaluate_monomials(monomials: list[Monomial], points: pd.DataFrame) -> Array:
    matrix = np.ones((len(points), len(monomials)))
    for column, (name, power) in zip(matrix.T, monomials, strict=True):
        if power:
            column[:] = points[name].to_numpy(float) ** power
    return matrix


def _join_designs(first: Design, second: Design, points: pd.DataFrame) -> Array:
    return np.c_[first(points), second(points)]
