"""Multiple comparisons of the coefficients of a fit, or of any estimates with a covariance."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.linalg import factor_covariance
from tubelib._utils.typing import Alternative, Array, IntArray, Seed
from tubelib._utils.validation import check_choice, check_finite, check_max_size, check_shape
from tubelib.bands.adapters import ADAPTERS, adapt_result
from tubelib.bands.adapters.base import FittedResult, ModelEstimate
from tubelib.bands.custom import GAUSSIAN_GUARANTEE, align_estimate, select_columns
from tubelib.bands.distributions import CalibrationOptions
from tubelib.bands.estimate import LinearEstimate
from tubelib.bands.intervals import MAX_INTERVAL_COUNT, SimultaneousIntervals, build_intervals
from tubelib.bands.links import LOG_LINK

type Contrasts = Literal["dunnett", "tukey"] | ArrayLike | pd.DataFrame | None

#: The name of a factor's coefficient in a formula: ``feed[T.soybean]``, or ``feed[soybean]``.
FACTOR_LEVEL = re.compile(r"(?P<factor>[^:]+)\[(?P<treatment>T\.)?(?P<level>[^\]]*\]?)\]")
#: Terms whose coefficients have such names, but are not effects of levels.
OTHER_CODING = re.compile(r",.*(Sum|Helmert|Diff|Poly)|^(bs|cr|cc|poly)\(")


def simultaneous_intervals(
    estimate: ArrayLike | FittedResult,
    cov: ArrayLike | None = None,
    df: float = math.inf,
    contrasts: Contrasts = None,
    level: float = 0.95,
    alternative: Alternative = "two-sided",
    *,
    terms: str | Sequence[str] | None = None,
    control: Hashable | None = None,
    ratio: bool = False,
    label: str | None = None,
    rng: Seed = 0,
) -> SimultaneousIntervals:
    """Compute confidence intervals that hold for a finite set of estimates at once.

    This is the single-step method of Hothorn, Bretz & Westfall (2008): the critical value and the
    adjusted p-values come from the distribution of the largest of the correlated t statistics.

    Parameters
    ----------
    estimate : array_like, Series, dict or fitted model
        The p estimates, or a statsmodels result, which supplies `cov` and `df` as well.
    cov : array_like or DataFrame of shape (p, p), default=None
        The covariance of the estimates. A frame is matched by label.
    df : float, default=math.inf
        The degrees of freedom of the variance estimate in `cov`.
    contrasts : {"dunnett", "tukey"}, array_like or DataFrame, default=None
        "dunnett" compares each estimate with the control, and "tukey" compares all pairs. For a
        fitted model they compare the levels of a factor, its reference level included. A matrix
        has a row for each contrast; a frame's columns name estimates, and its index the contrasts.
        By default each estimate has its own interval.
    level : float, default=0.95
        The simultaneous coverage.
    alternative : {"two-sided", "greater", "less"}, default="two-sided"
        "greater" gives only lower limits, and "less" only upper limits.
    terms : str or list of str, default=None
        The estimates to keep. Each string is a name; or else a part of names; or else a regular
        expression that is searched for in them. By default all are kept.
    control : hashable, default=None
        The label of the control for "dunnett". By default it is the first, or the reference level.
    ratio : bool, default=False
        Whether to exponentiate the results, as for odds ratios from a logistic regression.
    label : str, default=None
        What the estimates are, for the summary and the plot.
    rng : int or Generator, default=0
        The seed of the integration, whose standard error in the critical value is at most 0.0025.

    Returns
    -------
    SimultaneousIntervals
        The intervals, the critical value and the adjusted p-values.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> means = {"placebo": 5.0, "low": 5.6, "high": 6.8}
    >>> result = tl.simultaneous_intervals(means, 0.1 * np.eye(3), df=27, contrasts="dunnett")
    >>> result.to_frame().round(2)
                    estimate    se  lower  upper  pvalue
    low - placebo        0.6  0.45  -0.44   1.64    0.32
    high - placebo       1.8  0.45   0.76   2.84    0.00
    """
    options = CalibrationOptions(level, "exact", alternative, rng)
    is_pairwise = isinstance(contrasts, str)
    if is_pairwise:
        check_choice("contrasts", contrasts, ["dunnett", "tukey"])
    if control is not None and not (is_pairwise and contrasts == "dunnett"):
        raise ValueError(f"control={control!r} needs contrasts='dunnett'.")
    is_fitted = hasattr(estimate, "model") or type(estimate).__name__ in ADAPTERS
    if is_fitted:
        if cov is not None or df != math.inf:
            raise ValueError("A fitted model supplies cov and df; to set them, pass its params.")
        labels = _read_coefficient_names(estimate)
        if is_pairwise and terms is None:  # the levels of the factor, if there is one
            terms = list(filter(FACTOR_LEVEL.fullmatch, labels)) or None
        columns = _select_terms(labels, terms)
        model = adapt_result(estimate, columns)
    else:
        if cov is None:
            raise ValueError("cov=None needs a fitted statsmodels result; give the covariance.")
        coef, cov, names = align_estimate(estimate, cov)
        labels = pd.RangeIndex(len(coef)) if names is None else names
        columns = _select_terms(labels, terms)
        model = ModelEstimate(coef[columns], cov[np.ix_(columns, columns)], GAUSSIAN_GUARANTEE, df)

    rows = pd.DataFrame(np.eye(len(columns)), labels[columns], labels[columns])
    if is_pairwise:
        rows = _label_levels(rows, estimate) if is_fitted else rows
        rows = _subtract_pairs(rows, str(contrasts), control)
    elif contrasts is not None:
        rows = _read_contrasts(contrasts, rows.columns)
    linear = LinearEstimate(
        [],
        model.coef,
        factor_covariance(model.cov)[0].T,
        model.df,
        LOG_LINK if ratio else None,
        pointwise=model.pointwise,
    )
    noun = "ratio" if ratio else "estimate" if contrasts is None else "contrast"
    intervals = build_intervals(
        rows,
        linear,
        options,
        model.guarantee,
        covers=label or ("the true values" if noun == "estimate" else f"the true {noun}s"),
        response=label or noun,
        contrast="ratio" if ratio else None,
    )
    return replace(intervals, details=model.details, notes=model.notes)


def _read_coefficient_names(result: FittedResult) -> pd.Index:
    """Return the names of the columns of a statsmodels design, or the labels of an adapter."""
    model = getattr(result, "model", None)
    if model is None or getattr(model, "exog", None) is None:
        return pd.Series(adapt_result(result).coef).index
    return pd.Index(model.exog_names[: model.exog.shape[1]])


def _select_terms(labels: pd.Index, terms: str | Sequence[str] | None) -> IntArray:
    """Return the indices of the `labels` that `terms` select."""
    if terms is None:
        return np.arange(len(labels))
    names = [str(label) for label in labels]
    indices = []
    for term in map(str, [terms] if isinstance(terms, str) else terms):
        matches = [i for i, name in enumerate(names) if name == term]
        matches = matches or [i for i, name in enumerate(names) if term in name]
        try:
            matches = matches or [i for i, name in enumerate(names) if re.search(term, name)]
        except re.PatternError as error:
            raise ValueError(f"terms={term!r} is not a regular expression: {error}.") from error
        if not matches:
            raise ValueError(f"terms={term!r} matches none of {names}.")
        indices += matches
    return pd.unique(np.array(indices, dtype=np.intp))


def _label_levels(rows: pd.DataFrame, result: FittedResult) -> pd.DataFrame:
    """Label a factor's coefficients by level, and add a row of zeros for its reference level."""
    matches = list(filter(None, map(FACTOR_LEVEL.fullmatch, rows.index)))
    if not matches and not {"Intercept", "const"} & set(rows.index):
        return rows
    factors = {match["factor"] for match in matches}
    is_other_coding = any(map(OTHER_CODING.search, factors))
    if len(factors) != 1 or len(matches) < len(rows) or is_other_coding:
        raise ValueError(
            f"Dunnett's and Tukey's contrasts need the levels of one factor in treatment coding; "
            f"got {list(rows.index)}. Select the factor with terms=, or pass a matrix."
        )
    levels = [match["level"] for match in matches]
    rows = rows.set_axis(levels)
    if not matches[0]["treatment"]:
        return rows
    (factor,) = factors
    frame = getattr(result.model.data, "frame", {})
    variables = [name for name in re.findall(r"\w+", factor) if name in frame]
    coded = {name.removeprefix(f"{factor}[T.")[:-1] for name in result.model.exog_names}
    others = set(map(str, pd.Series(frame[variables[0]]).dropna())) - coded if variables else set()
    reference = others.pop() if len(others) == 1 else "reference"
    return pd.concat([pd.DataFrame(0.0, [reference], rows.columns), rows])


def _subtract_pairs(rows: pd.DataFrame, contrasts: str, control: Hashable | None) -> pd.DataFrame:
    """Return the differences of `rows` from the control, or of all their pairs."""
    labels = [str(label) for label in rows.index]
    if len(labels) < 2:
        raise ValueError(f"contrasts={contrasts!r} needs at least 2 estimates; got {labels}.")
    if contrasts == "tukey":
        check_max_size("The number of pairs", math.comb(len(labels), 2), MAX_INTERVAL_COUNT)
        pairs = list(combinations(range(len(labels)), 2))
    else:
        control = labels[0] if control is None else str(control)
        check_choice("control", control, labels)
        pairs = [(labels.index(control), i) for i, label in enumerate(labels) if label != control]
    first, second = np.transpose(pairs)
    matrix = rows.to_numpy()
    return pd.DataFrame(
        matrix[second] - matrix[first], [f"{labels[j]} - {labels[i]}" for i, j in pairs]
    )


def _read_contrasts(contrasts: ArrayLike | pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    """Return the user's matrix with labelled rows, and a column for each of `labels`."""
    if isinstance(contrasts, pd.DataFrame):
        if contrasts.columns.isin(labels).all():
            contrasts = contrasts.reindex(columns=labels, fill_value=0.0)
        rows = select_columns("contrasts", contrasts, labels)
    else:
        matrix: Array = np.atleast_2d(np.asarray(contrasts, dtype=float))
        rows = pd.DataFrame(matrix, [f"contrast {i + 1}" for i in range(len(matrix))])
    check_shape("contrasts", rows, ("k", len(labels)))
    check_finite("contrasts", rows.to_numpy(float))
    return rows
