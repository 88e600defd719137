"""Hotelling's test for a term whose parameter exists only if the term does."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.typing import Alternative, Errors, Seed
from tubelib._utils.validation import check_choice, check_scalar
from tubelib.bands.regression.families import Family
from tubelib.inputs.formula import Context, capture_context
from tubelib.nonlinear import terms
from tubelib.nonlinear.breakpoints import BrokenStickManifold, StepManifold
from tubelib.nonlinear.curves import CurveManifold, ExponentialManifold
from tubelib.nonlinear.distribution import Resampling, SearchDistribution
from tubelib.nonlinear.glm import GeneralizedLikelihood
from tubelib.nonlinear.likelihood import GaussianLikelihood, to_cosines
from tubelib.nonlinear.manifolds import APPROXIMATE, EXACT, Candidate, Precision, TermManifold
from tubelib.nonlinear.model import Intervals, NonlinearModel, TermLike
from tubelib.nonlinear.null_model import NullModel
from tubelib.nonlinear.periodic import SinusoidManifold
from tubelib.nonlinear.profile import Profile
from tubelib.nonlinear.result import NonlinearTest
from tubelib.nonlinear.search import BestFit

#: Terms whose structure a manifold exploits. Any other term is traced as a `CurveManifold`.
MANIFOLDS: dict[type[terms.Term], type[TermManifold]] = {
    terms.fixed: TermManifold,
    terms.exponential: ExponentialManifold,
    terms.broken_stick: BrokenStickManifold,
    terms.step: StepManifold,
    terms.sinusoid: SinusoidManifold,
}
MIN_LOG_LINK_GAIN = 4.0  # twice the log likelihood ratio at which counts need a stated family


def nonlinear_test(
    y: ArrayLike,
    term: TermLike | Sequence[TermLike],
    interval: Intervals = None,
    linear: ArrayLike | None = None,
    *,
    alternative: Alternative = "two-sided",
    data: object = None,
    errors: Errors = "auto",
    family: str | Family | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    n_resamples: int = 0,
    resampling: Resampling = "permutation",
    context: Context | None = None,
    rng: Seed = 0,
) -> NonlinearTest:
    """Test for a changepoint, a breakpoint, a dose response or a period at an unknown tau.

    The null hypothesis is b = 0 in ``y = linear @ a + b term(tau) + error``, or in the same linear
    predictor of a generalised linear model. The p-value allows for the search over tau by the
    volume of a tube on a sphere (Hotelling 1939; Johansen & Johnstone 1990, Section 2B(i)).

    Parameters
    ----------
    y : str, Series or array_like of shape (n,)
        The response, or the name of its column.
    term : Term, callable or list of these
        One of `tubelib.terms`, or a function from m values of tau to an (m, n) array. A list tests
        for any one of its terms.
    interval : tuple, list of tuples or None, default=None
        The range (low, high) of tau, or one range for each term; by default the term's own. Choose
        it without looking at y. If x holds dates, the tau of a step or a stick is a date too.
    linear : str, list of str, array_like of shape (n, p) or None, default=None
        The whole design of the null model; by default a constant, with x for a broken stick. A
        formula such as ``"x + group"``, or a list of column names, includes a constant. Its
        factors define groups, which may differ in variance and be separate series.
    alternative : {"two-sided", "greater", "less"}, default="two-sided"
        The alternative hypothesis: b != 0, b > 0 or b < 0.
    data : DataFrame of any library, dict or None, default=None
        The frame in which names are looked up. Series are matched by label. Rows with a missing
        value or a weight of 0 are dropped and counted.
    errors : {"auto", "iid"}, default="auto"
        "auto" allows for serial correlation along x, unequal variance, skewness and heavy tails.
        "iid" assumes independent Gaussian errors, and is then exact at any sample size.
    family : {"gaussian", "binomial", "poisson", "gamma"}, statsmodels family or None, default=None
        The distribution of y; "gamma" has a log link. By default it is Poisson with an `exposure`,
        binomial if y is 0 or 1, and otherwise Gaussian. Overdispersion is estimated.
    weights : str, Series, array_like of shape (n,) or None, default=None
        Inverse variances, or the numbers of trials if y holds binomial proportions.
    offset : str, Series, array_like of shape (n,) or None, default=None
        A known part of the linear predictor.
    exposure : str, Series, array_like of shape (n,) or None, default=None
        The time or population at risk, whose logarithm is added to `offset`.
    n_resamples : int, default=0
        If positive, the number of resamples for `resampled_pvalue`.
    resampling : {"permutation", "wild"}, default="permutation"
        "permutation" shuffles the null model's residuals, for exchangeable errors. "wild" flips
        their signs, for symmetric errors whose variances differ.
    context : mapping or None, default=None
        The names that a formula may use besides columns; by default those of the caller.
    rng : int or Generator, default=0
        The seed of the p-value, the confidence set and the resampling.

    Returns
    -------
    NonlinearTest
        The p-value and the estimates, with methods for a confidence set, a band and plots.

    Examples
    --------
    >>> import tubelib as tl
    >>> test = tl.nonlinear_test("flow", tl.terms.step("year"), data=tl.load_dataset("nile"))
    >>> test.estimate, test.pvalue < 0.01
    (1898.0, True)
    >>> cars = tl.load_dataset("cars")
    >>> test = tl.nonlinear_test("dist", tl.terms.broken_stick("speed"), data=cars, errors="iid")
    >>> round(test.estimate, 2), round(test.naive_pvalue, 2), round(test.pvalue, 2)
    (22.67, 0.03, 0.13)
    """
    check_choice("alternative", alternative, ["two-sided", "greater", "less"])
    check_choice("errors", errors, ["auto", "iid"])
    check_choice("resampling", resampling, ["permutation", "wild"])
    check_scalar("n_resamples", n_resamples, 0, integer=True)
    context = capture_context(context)
    columns = {"y": y, "weights": weights, "offset": offset, "exposure": exposure}
    model = NonlinearModel(term, interval, linear, family, data, context, **columns)
    likelihood_class = GeneralizedLikelihood if model.family else GaussianLikelihood
    likelihood = likelihood_class(model, -1 if alternative == "less" else 1)
    precision = EXACT if errors == "iid" and model.family is None else APPROXIMATE
    manifolds = [
        _build_manifold(each, likelihood.null, alternative, precision) for each in model.candidates
    ]
    best = BestFit.from_profiles([Profile(manifold, likelihood) for manifold in manifolds])
    if errors == "auto":
        if family is None and model.family is None:
            _check_not_counts(likelihood, best)
        best = best.allow_for_errors()
    seed = int(np.random.default_rng(rng).integers(2**62))
    distribution = SearchDistribution(manifolds, best.fit.marginal, seed)
    resampled = None
    if n_resamples:
        resampled = distribution.resample_pvalue(likelihood.unit_residual, n_resamples, resampling)
    return _build_result(best, distribution, alternative, resampled)


def _build_manifold(
    candidate: Candidate, null: NullModel, alternative: str, precision: Precision
) -> TermManifold:
    manifold_class = MANIFOLDS.get(type(candidate.term), CurveManifold)
    if manifold_class.width == 2 and alternative != "two-sided":
        raise ValueError(
            f"alternative={alternative!r} has no meaning for a sinusoid, whose phase absorbs the "
            "sign of b; leave it out."
        )
    min_row_count = null.basis.shape[1] + manifold_class.width + 2
    if len(candidate.x) < min_row_count:
        raise ValueError(
            f"{len(candidate.x)} rows are too few: this linear part and the {candidate.term.name} "
            f"term need at least {min_row_count}."
        )
    return manifold_class(candidate, null, 2 if alternative == "two-sided" else 1, precision)


def _check_not_counts(likelihood: GaussianLikelihood, best: BestFit) -> None:
    """Refuse counts with the curvature of a log-linear model, which would be taken for the term.

    To second order, a log link adds (fitted - mean)^2 / (2 mean) to the linear fit.
    """
    model = likelihood.model
    if model.y.min() < 0 or np.any(model.y % 1) or best.statistic > 1e6:
        return
    null = likelihood.null
    mean = model.y.mean()
    curvature = (model.design @ likelihood.null_coefficients - mean) ** 2 / (2 * mean)
    curvature = null.compute_residuals(curvature * null.root_weights)
    if curvature @ (2 * likelihood.residuals - curvature) > MIN_LOG_LINK_GAIN * best.fit.scale**2:
        raise ValueError(
            f"{model.response_name} holds counts whose trend bends as a log-linear one does, so "
            'the result depends on the scale. Pass family="poisson" to test on the log scale, or '
            'family="gaussian" to test on the scale of y.'
        )


def _build_result(
    best: BestFit,
    distribution: SearchDistribution,
    alternative: Alternative,
    resampled: float | None,
) -> NonlinearTest:
    model = best.profile.likelihood.model
    fit = best.fit
    candidate = fit.manifold.candidate
    tau = np.array([fit.tau])
    linear_coefficients, slopes = np.split(fit.coefficients, [model.design.shape[1]])
    with np.errstate(all="ignore"):  # on the user's scale the term may be out of range
        slopes = slopes * np.abs(fit.compute_columns(candidate.x)).max()
        slopes /= np.abs(candidate.term(tau)).max()
    slopes[np.isnan(slopes)] = 0
    low, high, estimate = candidate.tau_axis.from_numeric(np.r_[candidate.interval, tau]).tolist()
    has_tau = not isinstance(candidate.term, terms.fixed)
    has_phase = len(slopes) == 2
    t = best.classical_statistic
    weight_scale = 1 if model.family else math.sqrt(model.weights.max())
    return NonlinearTest(
        log_pvalue=distribution.logsf(t),
        log_tube_pvalue=distribution.compute_log_bound(t),
        log_naive_pvalue=distribution.compute_log_naive(t, len(slopes)),
        resampled_pvalue=resampled,
        statistic=best.statistic,
        cosine=float(to_cosines(fit.tangent)),
        term=candidate.term,
        interval=(low, high) if has_tau else None,
        estimate=estimate if has_tau else None,
        coefficient=math.hypot(*slopes) if has_phase else float(slopes[0]),
        phase=math.atan2(-slopes[1], slopes[0]) if has_phase else None,
        linear_coefficients=pd.Series(linear_coefficients, model.column_names),
        fitted=model.restore_rows(fit.fitted),
        sigma=fit.scale * weight_scale,
        alternative=alternative,
        error_summary=best.adjustment.summary if best.adjustment else None,
        _model=model,
        _best=best,
        _distribution=distribution,
    )
