"""The work of ``n_terms="auto"``: one model to interpret, and a stacked average to predict with.

The candidates are the constant, a ridge regression, an additive model and 1, 2, ... terms. Each is
fitted to all rows and to each training fold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri, log_softmax, softmax

from tubelib._utils.progress import track_progress
from tubelib._utils.typing import Array
from tubelib.pursuit.regression.fitter import PursuitFit, PursuitSearch
from tubelib.pursuit.regression.ridges import RidgeSum, RidgeTerm, build_ridge_sum
from tubelib.pursuit.whitening import HELD_OUT_WEIGHT, WhitenedDesign

# These values were set on pure noise, so that at most about 4% of samples get a term. A search
# inflates what curvature explains, so degrees of freedom beyond a line's count several times.
CURVATURE_DF_FACTOR = {"spline": 1.5, "running_lines": 2.0, "hermite": 1.5, "linear": 1.0}
LINEAR_TEST_SIZE = 0.01
MIN_CRITERION_GAIN = 8  # over fewer curved terms; over the constant, one more for each column
N_ITER_NO_CHANGE = 2
CRITERION_TOLERANCE = 0.01
# These were set on the tuning tables of the accuracy benchmark.
MIN_ADDITIVE_DF = 2.3  # a column whose smooth has fewer stays in the linear part
ADDITIVE_SWEEP_COUNT = 3
DIRICHLET_STRENGTH = 0.25  # pulls the stacking weights towards equality
FULL_FIT_WEIGHT = 0.3  # of a candidate's fit to all rows; its fits to the folds share the rest
# These limit the time of a fit and of a prediction.
MAX_ADDITIVE_COLUMN_COUNT = 50
MIN_STACKING_WEIGHT = 0.005


def select_model(
    search: PursuitSearch, max_terms: int, average: bool
) -> tuple[PursuitFit, list[tuple[float, RidgeSum]]]:
    """Select the constant, the linear model or up to `max_terms` terms, and stack the candidates.

    A model replaces a simpler one only if it is better both by a corrected Akaike criterion and
    on held-out rows, because outliers and wide searches can mislead the criterion. Return the
    selected fit, and the weighted members of the average.
    """
    selected, threshold = _select_linear_or_null(search)
    later_fits = _generate_path(search, max_terms)
    first_fits = list(islice(later_fits, N_ITER_NO_CHANGE))
    is_nonlinear = any(_compute_criterion(search, fit) < threshold for fit in first_fits)
    if not (is_nonlinear or average):
        return selected, []

    validation = _CrossValidation(search)
    penalty = _estimate_ridge_penalty(search)
    linear_fits = [fold.fit_linear_model(penalty) for fold in validation.searches]
    null_loss = validation.add_candidate([fold.null_fit for fold in validation.searches])
    selected_loss = min(null_loss, validation.add_candidate(linear_fits))
    columns = _find_nonbinary_columns(search.design) if average else []
    if 0 < len(columns) <= MAX_ADDITIVE_COLUMN_COUNT:
        pairs = zip(validation.searches, linear_fits, strict=True)
        validation.add_candidate([_fit_additive_model(*pair, penalty, columns) for pair in pairs])

    path = chain(first_fits, later_fits)
    fold_paths = [_generate_path(fold, max_terms) for fold in validation.searches[1:]]
    losses = [selected_loss]
    for fits in track_progress(zip(path, *fold_paths, strict=True), "terms", max_terms):
        losses.append(validation.add_candidate(fits))
        criterion = _compute_criterion(search, fits[0])
        if is_nonlinear and criterion < threshold and losses[-1] < selected_loss:
            selected = fits[0]
            selected_loss = losses[-1]
            threshold = criterion - MIN_CRITERION_GAIN
        best_index = np.argmax(np.array(losses) <= min(losses) + CRITERION_TOLERANCE)
        if len(losses) - best_index > N_ITER_NO_CHANGE:
            break
    return selected, validation.stack_candidates() if average else []


def _generate_path(search: PursuitSearch, max_terms: int) -> Iterator[PursuitFit]:
    """Yield the fits of 1 to `max_terms` terms."""
    fit = search.null_fit
    for _ in range(max_terms):
        fit = search.add_term(fit)
        yield fit


def _select_linear_or_null(search: PursuitSearch) -> tuple[PursuitFit, float]:
    """Return the linear fit if it is significant, else the constant; and the criterion to beat."""
    q = len(search.design.Z)
    linear_fit = search.fit_linear_model()
    threshold = _compute_criterion(search, linear_fit) - CRITERION_TOLERANCE
    null_criterion = _compute_criterion(search, search.null_fit)
    if _compute_criterion(search, linear_fit, chdtri(q, LINEAR_TEST_SIZE) / q) < null_criterion:
        return linear_fit, threshold
    return search.null_fit, min(threshold, null_criterion - MIN_CRITERION_GAIN - q)


class _CrossValidation:
    """A search on all rows, then one on each training fold, and their candidates' predictions."""

    def __init__(self, search: PursuitSearch) -> None:
        self.searches = [search]
        self._held_out_masks = []
        for is_held_out, design in search.design.split_folds(search.likelihood.y):
            seed = search.settings.seed + len(self.searches)
            # A copy of the counts tells the design that they do not whiten its columns.
            likelihood = search.likelihood.reweight(design.counts.copy())
            self.searches.append(
                PursuitSearch(replace(search.settings, seed=seed), design, likelihood)
            )
            self._held_out_masks.append(is_held_out)
        is_training_only = ~np.any(self._held_out_masks, axis=0)
        design = search.design.reweight(search.design.counts * HELD_OUT_WEIGHT**is_training_only)
        self._test = PursuitSearch(
            search.settings, design, search.likelihood.reweight(design.counts)
        )
        self._models: list[list[RidgeSum]] = []
        self._predictions: list[Array] = []

    def add_candidate(self, fits: Sequence[PursuitFit]) -> float:
        """Record a fit from each search, and return minus twice the held-out log likelihood."""
        search = self.searches[0]
        eta = np.select(self._held_out_masks, [fit.eta for fit in fits[1:]], fits[0].eta)
        deviance = self._test.likelihood.compute_deviance(eta)
        if not np.isfinite(deviance):  # A prediction is outside the range of the link.
            return np.inf
        constant = search.likelihood.null_eta
        self._models.append([build_ridge_sum(fit.terms, constant, search.design) for fit in fits])
        self._predictions.append(eta)
        return self._test.compute_misfit(deviance)

    def stack_candidates(self) -> list[tuple[float, RidgeSum]]:
        """Weight the candidates to maximise the held-out likelihood of their average."""
        predictions = np.array(self._predictions)
        likelihood = self._test.likelihood

        def evaluate_objective(logits: Array) -> tuple[float, Array]:
            weights = softmax(logits)
            eta = weights @ predictions
            deviance = likelihood.compute_deviance(eta)
            r, w = likelihood.linearize(eta)
            slopes = -2 / self._test.estimate_dispersion(deviance) * (predictions @ (w * r))
            gradient = weights * (slopes - weights @ slopes)
            gradient += DIRICHLET_STRENGTH * (len(weights) * weights - 1)
            prior = -DIRICHLET_STRENGTH * log_softmax(logits).sum()
            return self._test.compute_misfit(deviance) + prior, gradient

        weights = softmax(minimize(evaluate_objective, np.zeros(len(predictions)), jac=True).x)
        weights = np.maximum(weights - MIN_STACKING_WEIGHT, 0)
        fold_count = len(self._held_out_masks)
        fractions = [FULL_FIT_WEIGHT] + fold_count * [(1 - FULL_FIT_WEIGHT) / fold_count]
        return [
            (weight * fraction, model)
            for weight, models in zip(weights / weights.sum(), self._models, strict=True)
            for fraction, model in zip(fractions, models, strict=True)
            if weight
        ]


def _compute_criterion(search: PursuitSearch, fit: PursuitFit, df_cost: float = 2.0) -> float:
    """Return Akaike's criterion, with Hurvich and Tsai's correction for small samples."""
    n = search.design.n
    df = sum(
        1 + CURVATURE_DF_FACTOR[term.smoother] * (term.df - 2) + term.direction_df
        for term in fit.terms
    )
    if df >= n - 2:
        return np.inf
    return search.compute_misfit(fit.deviance) + df_cost * df * n / (n - df - 1)


def _estimate_ridge_penalty(search: PursuitSearch) -> float:
    """Return the ridge penalty of highest marginal likelihood in the first scoring step."""
    design = search.design
    r, w = search.likelihood.linearize(search.null_fit.eta)
    information = w.sum()
    penalties = information * np.logspace(-6, 2, 25)
    retained = information / (information + penalties[:, None] / design.variances)
    explained = retained @ (information * design.solve_least_squares(r, w) ** 2)
    misfits = [search.compute_misfit(rss) for rss in w @ r**2 - explained]
    log_determinants = np.log1p(np.outer(information / penalties, design.variances)).sum(axis=1)
    return float(penalties[np.argmin(misfits + log_determinants)])


def _find_nonbinary_columns(design: WhitenedDesign) -> list[Array]:
    """Return the directions of the columns that have more than two values."""
    directions = []
    for direction in design.from_columns.T[design.kept]:
        column = direction @ design.Z
        if np.minimum(column - column.min(), column.max() - column).max() > 1e-3:
            directions.append(direction)
    return directions


def _fit_additive_model(
    search: PursuitSearch, linear_fit: PursuitFit, penalty: float, columns: list[Array]
) -> PursuitFit:
    """Extend the ridge regression `linear_fit` by a smooth of each nonlinear one of `columns`."""
    fit = linear_fit
    for direction in columns:
        terms = (*fit.terms, RidgeTerm(direction, np.zeros(len(fit.eta))))
        extended = search.update_term(fit._replace(terms=terms), len(fit.terms))
        if extended.terms[-1].df > MIN_ADDITIVE_DF:
            fit = extended
    for _ in range(ADDITIVE_SWEEP_COUNT):
        fit = search.update_term(fit, 0, penalty=penalty)
        for index in range(1, len(fit.terms)):
            fit = search.update_term(fit, index)
    return fit
