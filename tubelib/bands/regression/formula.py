"""A regression model that is ready to fit, and how a formula and a data frame make one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array
from tubelib.bands.regression import families
from tubelib.bands.regression.fit import RegressionProblem
from tubelib.inputs.axis import Axis
from tubelib.inputs.formula import Context, Design, build_formula_model


class ModelTerms(NamedTuple):
    """The observed predictors, and the rule that gives a row of the design at a new point."""

    design: Design
    knots: Sequence[float]
    predictors: pd.DataFrame  # as `encode_variables` returns them
    axes: dict[str, Axis]  # of the predictors that are not categorical

    def find_continuous_names(self) -> list[str]:
        """Return the numeric predictors with over two distinct values; the others code groups."""
        columns = ((name, self.predictors[name].to_numpy()) for name in self.axes)
        return [name for name, x in columns if ((np.nanmin(x) < x) & (x < np.nanmax(x))).any()]


@dataclass(frozen=True, eq=False)
class RegressionModel:
    """A linear or generalised linear model, from a formula or from a statsmodels result."""

    terms: ModelTerms
    problem: RegressionProblem
    dropped_count: int = 0
    cov_type: str | None = None  # None if the user has not chosen one
    clusters: Array | None = None


def build_regression_model(
    formula: str,
    data: object,
    context: Context,
    family: str | families.Family | None,
    columns: Mapping[str, object],
) -> RegressionModel:
    """Evaluate a formula; `columns` holds the arguments weights, offset, exposure and clusters."""
    if data is None:
        raise TypeError(f"The formula {formula!r} needs a data frame as data.")
    model = build_formula_model(formula, data, context, has_response=True, rowwise=True, **columns)
    frame = model.frame
    problem = RegressionProblem(
        model.matrix,
        model.y[:, 0],
        family=families.resolve_family(family),
        weights=frame.get_weights() if "weights" in frame else None,
        offset=frame.get_vector("offset") if "offset" in frame else 0.0,
        response=model.response_names[0],
        column_names=model.design.column_names,
    )
    if model.y.shape[1] == 2 and families.get_family_name(problem.family) == "Binomial":
        trials = _check_positive("The numbers of trials", model.y.sum(axis=1))
        problem = replace(problem, y=problem.y / trials, weights=trials * frame.get_weights())
    elif model.y.shape[1] != 1:
        raise ValueError(f"{formula!r} gives {model.y.shape[1]} responses; band one at a time.")
    if "exposure" in frame:
        if families.get_link_name(problem.family) != "log":
            raise ValueError('exposure= needs a log link, as family="poisson" has; or use offset=.')
        exposure = _check_positive("exposure", frame.get_vector("exposure"))
        problem = replace(problem, offset=problem.offset + np.log(exposure))
    terms = ModelTerms(model.design, model.design.knots, model.predictors, model.axes)
    if "clusters" in frame:
        clusters = frame.get_series("clusters").to_numpy()
        return RegressionModel(terms, problem, frame.dropped_count, "cluster", clusters)
    return RegressionModel(terms, problem, frame.dropped_count)


def _check_positive(name: str, values: Array) -> Array:
    if values.min() <= 0:
        raise ValueError(f"{name} must be positive, not {values.min():g}; drop such rows.")
    return values
