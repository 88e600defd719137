"""The arguments of `nonlinear_test` as arrays on the complete rows."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_max_size
from tubelib.bands.regression.families import Family, check_response, get_link_name, resolve_family
from tubelib.inputs.axis import Axis
from tubelib.inputs.formula import Context, build_formula_model
from tubelib.inputs.model_frame import ModelFrame, build_model_frame
from tubelib.nonlinear import terms
from tubelib.nonlinear.manifolds import Candidate
from tubelib.nonlinear.terms import Term, _RowTerm

type TermLike = Term | Callable[[Array], ArrayLike]
type Intervals = ArrayLike | Sequence[ArrayLike | None] | None

MAX_LIST_ROW_COUNT = 20_000  # the shapes of a list share coordinates, one for each row
MAX_GROUP_COUNT = 100  # the model of the variance has a dense column for each
NUMERIC_AXIS = Axis("tau", np.empty(0))


class NonlinearModel:
    """The data of a test, sorted by x and y so that the order of the input cannot matter.

    Of the arguments of `nonlinear_test`, `columns` holds y, weights, offset and exposure.

    Attributes
    ----------
    y, weights, offset : ndarray of shape (n,)
        The offset includes the log of the exposure.
    family : statsmodels family or None
        None for least squares.
    candidates : list of Candidate
        One for each term.
    predictors : dict of str to ndarray
        The distinct x of the terms, along which the errors may be correlated or change in variance.
    groups : ndarray or None
        A code for each combination of the factors in the linear part.
    """

    def __init__(
        self,
        term: TermLike | Sequence[TermLike],
        interval: Intervals,
        linear: ArrayLike | None,
        family: str | Family | None,
        data: object,
        context: Context,
        **columns: ArrayLike | None,
    ) -> None:
        pairs = _pair_terms(term, interval)
        term_list = [_build_term(each, ends, data, columns["y"]) for each, ends in pairs]
        keys = ["x", *(f"x of term {number}" for number in range(2, len(pairs) + 1))]
        columns |= {key: each.x for key, each in zip(keys, term_list, strict=True)}
        frame, design, variables = _build_frame(linear, data, context, columns)
        if len(pairs) > 1:
            remedy = "Test each term alone, and add the p-values for a bound."
            check_max_size(
                "The row count for a list of terms", len(frame), MAX_LIST_ROW_COUNT, remedy
            )
        y = frame.get_vector("y")
        predictors = [frame.get_predictor(key) for key in keys]
        self._order = order = np.lexsort([y, predictors[0][0]])
        self.candidates = [
            _build_candidate(each._replace_x(x), x[order], axis, ends)
            for each, (_, ends), (x, axis) in zip(term_list, pairs, predictors, strict=True)
        ]
        distinct = {each.x.tobytes(): each for each in self.candidates[::-1] if each.has_predictor}
        self.predictors = {each.x_axis.name: each.x for each in distinct.values()}
        if linear is None:  # each distinct predictor of a broken stick has a slope
            sticks = [each for each in self.candidates if isinstance(each.term, terms.broken_stick)]
            for each in {each.x.tobytes(): each for each in sticks}.values():
                x = np.asarray(each.term.x)
                design.insert(design.shape[1], each.x_axis.name, x, allow_duplicates=True)
        self.family, offset = _read_family(family, frame)
        self.frame = frame
        self.y = y[order]
        self.design = design.to_numpy(float)[order]
        self.weights = frame.get_weights()[order]
        self.offset = offset[order]
        self.groups = _find_groups(variables.iloc[order])
        self.response_name = frame.get_name("y")
        self.column_names = list(design.columns)

    def restore_rows(self, values: Array) -> Array | pd.Series:
        """Return a value for each input row: NaN if it was dropped, and with the input's labels."""
        restored = np.full(len(self.frame.kept), np.nan)
        restored[np.flatnonzero(self.frame.kept)[self._order]] = values
        return restored if self.frame.index is None else pd.Series(restored, self.frame.index)


def _pair_terms(
    term: TermLike | Sequence[TermLike], interval: Intervals
) -> list[tuple[TermLike, ArrayLike | None]]:
    """Return each term with its interval."""
    listed = list(term) if isinstance(term, list | tuple) and term else [cast(TermLike, term)]
    parts = list(interval) if isinstance(interval, list | tuple | np.ndarray) else []
    is_nested = any(map(np.ndim, parts)) or {part is None for part in parts} == {True}
    intervals = parts if is_nested else [interval] * len(listed)
    if len(intervals) != len(listed):
        raise ValueError(
            f"Got {len(intervals)} intervals for {len(listed)} term(s); give one each."
        )
    return list(zip(listed, cast(list[ArrayLike | None], intervals), strict=True))


def _build_term(function: TermLike, interval: ArrayLike | None, data: object, y: object) -> Term:
    """Make a term of a function of tau. A row in which it is always NaN counts as missing."""
    if isinstance(function, Term):
        return function
    if not callable(function) or isinstance(function, type):
        raise TypeError(
            f"term has the type {type(function).__name__}; give one such as terms.exponential(x), "
            "or a function from m values of tau to an (m, n) array."
        )
    row_count = len(build_model_frame(data, y=y, missing="keep"))
    term = _RowTerm(function, row_count)
    probe_count = 6 if row_count == 5 else 5  # a square result would hide a transposition
    low, high = _read_interval(term, interval, NUMERIC_AXIS)
    probes = np.linspace(low, high, probe_count)
    return term._replace_x(np.where(np.isnan(term(probes)).all(axis=0), np.nan, term.x))


def _build_frame(
    linear: ArrayLike | None, data: object, context: Context, columns: dict[str, ArrayLike | None]
) -> tuple[ModelFrame, pd.DataFrame, pd.DataFrame]:
    """Return the complete rows, the design of the linear part, and the variables that it uses."""
    if isinstance(linear, list | tuple) and linear and all(isinstance(x, str) for x in linear):
        linear = " + ".join(f"`{name}`" for name in linear)
    if isinstance(linear, str):
        if data is None:
            raise ValueError(f"linear={linear!r} names columns; pass the frame as data=.")
        model = build_formula_model(
            linear, data, context, has_response=False, rowwise=False, **columns
        )
        design = pd.DataFrame(model.matrix, columns=model.design.column_names)
        return model.frame, design, model.predictors
    frame = build_model_frame(data, missing="drop", **columns, linear=linear)
    if linear is None:
        design = pd.DataFrame({"Intercept": np.ones(len(frame))})
        return frame, design, design
    labels = frame.tables["linear"].columns
    names = [label if isinstance(label, str) else f"column {label}" for label in labels]
    design = pd.DataFrame(frame.get_matrix("linear"), columns=names)
    return frame, design, design


def _find_groups(variables: pd.DataFrame) -> IntArray | None:
    """Return a code for each combination of the variables that are categorical or two-valued."""
    factors = [
        pd.factorize(column, sort=True)[0]
        for _, column in variables.items()
        if column.dtype.kind != "f" or column.nunique() == 2
    ]
    if not factors:
        return None
    codes = np.unique_inverse(np.rec.fromarrays(factors)).inverse_indices
    return codes if 0 < codes.max() < MAX_GROUP_COUNT else None


def _build_candidate(term: Term, x: Array, x_axis: Axis, interval: ArrayLike | None) -> Candidate:
    """If x holds dates, so does tau where it is a breakpoint or a custom interval is in dates."""
    has_dates = interval is not None and np.asarray(interval).dtype.kind not in "fiu"
    is_location = isinstance(term, terms.broken_stick | terms.step)
    tau_axis = NUMERIC_AXIS
    if is_location or (has_dates and isinstance(term, terms.custom)):
        tau_axis = Axis("tau", np.empty(0), origin=x_axis.origin)
    return Candidate(term, x, _read_interval(term, interval, tau_axis), x_axis, tau_axis)


def _read_interval(term: Term, interval: ArrayLike | None, tau_axis: Axis) -> Array:
    """Return the interval for tau as two numbers."""
    if interval is None or isinstance(term, terms.fixed):
        return np.array(term.interval)
    is_pair = np.shape(interval) == (2,)
    ends = np.asarray(tau_axis.to_numeric(interval) if is_pair and tau_axis.origin else interval)
    if not (is_pair and ends.dtype.kind in "fiu" and -np.inf < ends[0] < ends[1] < np.inf):
        expected = "dates" if tau_axis.origin else "finite numbers"
        raise ValueError(f"interval={interval!r} must be two {expected}, the lower first.")
    return ends.astype(float)


def _read_family(family: str | Family | None, frame: ModelFrame) -> tuple[Family | None, Array]:
    """Return the family, which by default follows from y and the exposure, and the offset."""
    y = frame.get_vector("y")
    if np.ptp(y) == 0:
        raise ValueError(f"y is {y[0]:g} throughout, which leaves nothing to test.")
    if family is None and "exposure" in frame:
        family = "poisson"
    elif family is None and np.isin(y, (0, 1)).all():
        family = "binomial"
    resolved = resolve_family(family)
    check_response(resolved, y, frame.get_name("y"), has_weights="weights" in frame)
    offset = frame.get_vector("offset") if "offset" in frame else np.zeros(len(y))
    if "exposure" in frame:
        exposure = frame.get_vector("exposure")
        if get_link_name(resolved) != "log" or exposure.min() <= 0:
            raise ValueError(
                f"exposure needs a family with a log link, and positive values; got family="
                f"{family!r} and a minimum of {exposure.min():g}. Drop such rows, or use offset."
            )
        offset = offset + np.log(exposure)
    return resolved, offset
