"""The design matrix of a formula, and the rule that evaluates it at new points."""

import importlib
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pandas as pd
lazy import formulaic
lazy from formulaic.errors import FormulaicError
lazy from formulaic.transforms import TRANSFORMS

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_max_size
from tubelib.inputs.axis import Axis
from tubelib.inputs.dtypes import is_numeric_column, to_data_frame
from tubelib.inputs.model_frame import ModelFrame, build_model_frame, encode_predictor
lazy from tubelib.inputs.formula_check import check_formula, find_variable_names

MAX_LEVEL_COUNT = 2000  # of one categorical predictor

type Context = Mapping[str, object]
#: Maps a frame of m points, encoded as by `encode_variables`, to their (m, p) design rows.
type Design = Callable[[pd.DataFrame], Array]


class FormulaDesign:
    """A `Design` from a formulaic model specification and the caller's names that it uses."""

    def __init__(self, spec: formulaic.ModelSpec, context: Context) -> None:
        self.spec = spec
        self.column_names = list(spec.column_names)
        states = spec.transform_state.values()
        self.knots: list[float] = [knot for state in states for knot in state.get("knots", ())]
        # A module cannot be pickled, so its name is stored.
        self._modules = {k: v.__name__ for k, v in context.items() if isinstance(v, ModuleType)}
        self._values = {k: v for k, v in context.items() if k not in self._modules}

    def __call__(self, points: pd.DataFrame) -> Array:
        modules = {alias: importlib.import_module(name) for alias, name in self._modules.items()}
        context = self._values | modules
        return np.asarray(self.spec.get_model_matrix(points, context=context, na_action="raise"))


@dataclass(frozen=True, eq=False)
class FormulaModel:
    """A formula evaluated on the complete rows of a frame.

    Attributes
    ----------
    frame : ModelFrame
        Those rows of the further arguments, such as ``weights``, and the count of dropped rows.
    predictors : DataFrame
        The variables of the terms, as `encode_variables` returns them.
    axes : dict of Axis
        The range of each predictor that is not categorical.
    design : FormulaDesign
        The rule for new points, with the column names and the spline knots.
    matrix : ndarray of shape (n, p)
        The design matrix.
    y : ndarray of shape (n, k)
        The response columns; k is 0 for a formula without a response.
    response_names : list of str
        The name of each response column.
    """

    frame: ModelFrame
    predictors: pd.DataFrame
    axes: dict[str, Axis]
    design: FormulaDesign
    matrix: Array
    y: Array
    response_names: list[str]


def capture_context(context: Context | None) -> Context:
    """Return `context`, or by default the names in the scope that called this one's caller."""
    if context is not None:
        return context
    caller = sys._getframe(2)
    return caller.f_globals | dict(caller.f_locals)


def build_formula_model(
    formula: str,
    data: object,
    context: Context,
    *,
    has_response: bool = True,
    rowwise: bool = True,
    **arguments: object,
) -> FormulaModel:
    """Check a formula, drop the incomplete rows and build the design matrix.

    Parameters
    ----------
    formula : str
        A formula in formulaic's syntax.
    data : DataFrame of any library, or dict
        Its variables.
    context : mapping
        The other names that it may use, from `capture_context`.
    has_response : bool, default=True
        Whether the formula has the form ``y ~ x``, or is the right side alone.
    rowwise : bool, default=True
        Whether the design is needed at new points. If so, each row must be a finite function of
        that row's variables alone. If not, rows where a term is NaN are dropped.
    **arguments
        Further columns, as for `build_model_frame`. The rows are in the order of `data`.
    """
    response, tilde, terms = (part.strip() for part in formula.rpartition("~"))
    if bool(response) != has_response or "~" in response or (tilde and not terms):
        example = "'y ~ x'" if has_response else "the right side alone, such as 'x + group'"
        raise ValueError(f"The formula {formula!r} must read like {example}.")
    source = data if isinstance(data, pd.DataFrame) else to_data_frame(data)
    available = [*source.columns, *source.index.names]
    response_variables = find_variables(response, available)
    predictor_names = find_variables(terms, available)
    if "." in find_variable_names(terms):
        predictor_names = [name for name in source.columns if name not in response_variables]
    names = list(dict.fromkeys(response_variables + predictor_names))
    context = {k: v for k, v in select_context(context, formula).items() if k not in names}
    frame = build_model_frame(data, missing="drop", variables=names, **arguments)
    if frame.dropped_count and re.search(r"\b(lag|shift|diff)\(", formula):
        raise ValueError(f"The lag in {formula!r} would skip incomplete rows; make it a column.")
    try:
        return _evaluate_formula(response, terms, frame, predictor_names, context, rowwise)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"The formula {formula!r} cannot be evaluated: {error}\nThe columns of the data are "
            f"{list(source)}. Dates count as numbers of days. Pass other names in context=."
        ) from error


def find_variables(formula: str, available: Iterable[object]) -> list[str]:
    """Return the `available` names that a formula uses, in order of appearance."""
    known = set(available)
    return [name for name in dict.fromkeys(find_variable_names(formula)) if name in known]


def select_context(context: Context, formula: str) -> dict[str, object]:
    """Return the caller's names that a formula uses, so that rebinding one later has no effect."""
    called = set(re.findall(r"(\w+)\(", formula))
    return {
        name: context[name]
        for name in set(re.findall(r"\w+", formula)) & set(context)
        if context[name] is not TRANSFORMS.get(name)
        and (name not in called or callable(context[name]))
    }


def encode_variables(table: pd.DataFrame, formula: str) -> tuple[pd.DataFrame, dict[str, Axis]]:
    """Convert dates to days, and integers, whose powers overflow, to floats.

    Also returns an axis over the range of each column that is not categorical.
    """
    declared = [find_variable_names(x)[:1] for x in re.findall(r"\bC\(([^<>=,)]+)[,)]", formula)]
    uses = find_variable_names(formula)
    columns: dict[str, object] = {}
    axes = {}
    for key, column in to_data_frame(table).items():
        name = str(key)
        is_quantity = column.dtype.kind in "iufmM" or isinstance(column.dtype, pd.PeriodDtype)
        if is_quantity and [name] not in declared:
            columns[name], axes[name] = encode_predictor(column, name)
            continue
        remedy = "If it holds numbers or dates as text, convert it."
        check_max_size(f"The number of levels of {name}", column.nunique(), MAX_LEVEL_COUNT, remedy)
        if column.dtype == "category":
            column = column.cat.remove_unused_categories()
        elif column.dtype.kind in "iu" and uses.count(name) > declared.count([name]):
            column = column.astype(float)
        columns[name] = column
    return pd.DataFrame(columns, table.index, copy=False), axes


def evaluate_design(design: Design, points: pd.DataFrame) -> Array:
    """Evaluate a design at new points, with an error that names the remedy."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(design(points), dtype=float)
    except Exception as error:  # a formula is the user's code, and may raise anything
        raise ValueError(
            f"The formula cannot be evaluated at new points: {error}\nKeep them inside the range "
            "where each term is finite, which for a spline is that of the data, and put every "
            "variable in the data frame."
        ) from error


def check_rowwise(
    design: Design, predictors: pd.DataFrame, matrix: Array, column_indices: Iterable[int]
) -> None:
    """Raise ValueError unless rows of `matrix` are reproduced when each is evaluated alone.

    A term such as ``I(z > z.median())`` changes where it is extreme or zero, so those rows of
    the given columns are tested. One column for each computed term is enough.
    """
    extremes = set()
    for column in (matrix[:, j] for j in column_indices):
        extremes |= {int(column.argmin()), int(column.argmax()), int(np.abs(column).argmin())}
    for index in sorted(extremes):
        try:
            row = evaluate_design(design, predictors.iloc[[index]])
        except ValueError:
            row = np.empty(0)
        is_aligned = len(predictors) == len(matrix) and row.shape == (1, matrix.shape[1])
        if not (is_aligned and np.allclose(row, matrix[index], rtol=1e-9, atol=1e-12)):
            raise ValueError(
                "The formula does not give back the fitted design, row by row. If a term such as "
                "I(x - x.mean()) depends on the whole column, write center(x) or scale(x), or "
                "compute it as a column. Put every variable in the data frame. If powers of "
                "integers overflowed, or the data have changed, fit again from floats."
            )


def _evaluate_formula(
    response: str,
    terms: str,
    frame: ModelFrame,
    predictor_names: list[str],
    context: Context,
    rowwise: bool,
) -> FormulaModel:
    """Build the model on the rows of `frame`, less those where a term is missing."""
    formula = f"{response} ~ {terms}" if response else terms
    name = response.strip("`")
    table = frame.tables["variables"]
    if name in table and not is_numeric_column(table[name]):
        raise ValueError(
            f"The response {name} holds {table[name].iloc[0]!r}, not numbers. Convert it, or for "
            f"a binary outcome write I({response} == {table[name].iloc[0]!r})."
        )
    variables, axes = encode_variables(table, formula)
    check_formula(response, terms, axes, context)
    matrix, y = _build_matrices(formula, variables, context, "drop")
    if len(matrix) < len(frame):
        is_complete = np.isin(np.arange(len(frame)), matrix.index)
        if rowwise or not is_complete.any():
            # What remains after this check is a missing category, as from pd.cut.
            _build_matrices(formula, variables, context, "ignore")
        frame = frame.select_rows(is_complete)
        if rowwise and len(frame):
            return _evaluate_formula(response, terms, frame, predictor_names, context, rowwise)
        variables = variables[is_complete]
    spec = matrix.model_spec
    model = FormulaModel(
        frame,
        variables[predictor_names],
        {key: axes[key] for key in predictor_names if key in axes},
        FormulaDesign(spec, context),
        np.asarray(matrix, dtype=float),
        np.empty((len(frame), 0)) if y is None else np.asarray(y, dtype=float),
        [] if y is None else [key.replace("`", "") for key in y.model_spec.column_names],
    )
    if rowwise:
        computed = [
            indices[0]
            for term, indices in spec.term_indices.items()
            if indices and not all(_is_rowwise(f.expr, variables, context) for f in term.factors)
        ]
        check_rowwise(model.design, model.predictors, model.matrix, computed)
    return model


def _is_rowwise(factor: str, variables: pd.DataFrame, context: Context) -> bool:
    """Return whether a factor is known to need no check: a variable, or a stateful transform."""
    call = re.fullmatch(r"(bs|cr|cc|poly|center|scale|C)\((\w+)(, (\w+=)?[\d.]+)*\)", factor)
    if call:
        return call[1] not in context and call[2] in variables
    return factor == "1" or factor in variables


def _build_matrices(
    formula: str, variables: pd.DataFrame, context: Context, na_action: str
) -> tuple[formulaic.ModelMatrix, formulaic.ModelMatrix | None]:
    """Return the design matrix and the response, if any; refuse values that are not finite."""
    with np.errstate(all="ignore"):
        result = formulaic.model_matrix(
            formula, variables.reset_index(drop=True), context=context, na_action=na_action
        )
    matrices = [result] if isinstance(result, formulaic.ModelMatrix) else [result.rhs, result.lhs]
    for matrix in matrices:
        is_finite = np.isfinite(matrix.astype(float)).to_numpy()
        if not is_finite.all():
            name = matrix.model_spec.column_names[is_finite.all(axis=0).argmin()]
            raise ValueError(
                f"{name} is not finite in {np.sum(~is_finite.all(axis=1))} of {len(is_finite)} "
                "rows; drop those rows or change the formula."
            )
    return matrices[0], matrices[1] if len(matrices) == 2 else None
