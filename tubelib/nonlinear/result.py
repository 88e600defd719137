"""The result of `nonlinear_test`."""

import math
import sys
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from tubelib._utils.result import Result
from tubelib._utils.typing import Alternative, Array
from tubelib._utils.validation import check_level, check_scalar
from tubelib.bands.regression.families import get_family_name, get_link_name
from tubelib.error_models.summary import ErrorSummary
from tubelib.maxima.roots import solve_critical_value
from tubelib.nonlinear import terms
from tubelib.nonlinear.confidence_set import TauSet, compute_confidence_set
from tubelib.nonlinear.distribution import SearchDistribution
from tubelib.nonlinear.model import NonlinearModel
from tubelib.nonlinear.search import PERFECT_TANGENT, BestFit
lazy from tubelib.bands.band import Band
lazy from tubelib.nonlinear.band import CurveDesign, build_curve_band
lazy from tubelib.plots.profiles import plot_fitted_curve, plot_statistic_profile

type Tau = float | pd.Timestamp

MAX_LEVEL = 0.9999  # a confidence set at a higher level would need millions of draws


@dataclass(frozen=True, repr=False, eq=False)
class NonlinearTest(Result):
    """The result of `nonlinear_test`.

    Attributes
    ----------
    log_pvalue, log_tube_pvalue, log_naive_pvalue : float
        The natural logarithms of the p-values, which do not underflow.
    resampled_pvalue : float or None
        The permutation or wild bootstrap p-value, if `n_resamples` was given.
    statistic : float
        The t statistic at `estimate`; for a sinusoid, at the best phase. For a generalised linear
        model it is the signed root of the scaled deviance that the term removes.
    cosine : float
        Hotelling's W: the root of the fraction of the null model's deviance that the term removes.
    term : Term
        The term that fits best.
    interval : tuple or None
        The range of its tau; None for a fixed shape.
    estimate : float, Timestamp or None
        The estimate of tau; None for a fixed shape. For a step it is the last x before the step.
    coefficient : float
        The estimate of b. Under a one-sided alternative it is 0 if the data point the other way.
    phase : float or None
        The phase of a sinusoid, in radians.
    linear_coefficients : Series
        The coefficients of the linear part.
    fitted : ndarray or Series
        The fitted means, with NaN in dropped rows.
    sigma : float
        The standard deviation of an error of weight 1, or the root of the dispersion.
    alternative : {"two-sided", "greater", "less"}
        The alternative hypothesis for b.
    error_summary : ErrorSummary or None
        What the error model found; None if the errors were taken to be independent.
    """

    log_pvalue: float
    log_tube_pvalue: float
    log_naive_pvalue: float
    resampled_pvalue: float | None
    statistic: float
    cosine: float
    term: terms.Term
    interval: tuple[Tau, ...] | None
    estimate: Tau | None
    coefficient: float
    phase: float | None
    linear_coefficients: pd.Series
    fitted: Array | pd.Series
    sigma: float
    alternative: Alternative
    error_summary: ErrorSummary | None
    # The methods compute from these on demand, as each takes longer than the test.
    _model: NonlinearModel
    _best: BestFit
    _distribution: SearchDistribution
    _sets: dict[float, TauSet] = field(default_factory=dict)

    @property
    def pvalue(self) -> float:
        """The p-value, which allows for the search over tau; at least 2e-308."""
        return max(math.exp(self.log_pvalue), sys.float_info.min)

    @property
    def tube_pvalue(self) -> float:
        """The tube formula's upper bound on the p-value."""
        return max(math.exp(self.log_tube_pvalue), sys.float_info.min)

    @property
    def naive_pvalue(self) -> float:
        """The p-value as if tau had been known in advance."""
        return max(math.exp(self.log_naive_pvalue), sys.float_info.min)

    @cached_property
    def unique(self) -> bool:
        """Whether the estimates are certainly the only ones that fit so well.

        For a smooth term this is the sufficient condition of Johansen & Johnstone's Section 4, so
        False means "not certain". For the other terms all peaks are compared.
        """
        manifold = self._best.fit.manifold
        return not self._best.has_tie() and manifold.is_projection_unique(self.cosine)

    def confidence_set(self, level: float = 0.95) -> list[tuple[Tau, Tau]]:
        """Compute the values of tau that a likelihood ratio test does not reject.

        The coverage holds however weak the signal is, so the set may have several pieces or be the
        whole interval. With several terms, it assumes that the one that fits best is right.

        Parameters
        ----------
        level : float, default=0.95
            The coverage, at most 0.9999.

        Returns
        -------
        list of tuple
            The lower and the upper end of each piece.
        """
        if self.interval is None:
            raise ValueError(f"The best term, {self.term.name!r}, is a fixed shape and has no tau.")
        ends = self._best.fit.manifold.candidate.tau_axis.from_numeric(self._get_set(level).ends)
        return list(zip(ends[::2].tolist(), ends[1::2].tolist(), strict=True))

    def critical_value(self, alpha: float = 0.05) -> float:
        """Compute the value of `statistic` at which the p-value is `alpha`.

        Under ``errors="auto"`` it depends on tau, and is given at `estimate`.

        Parameters
        ----------
        alpha : float, default=0.05
            The significance level.

        Returns
        -------
        float
            The critical value.
        """
        if not 0 < alpha < 1:
            raise ValueError(f"alpha={alpha!r} must lie between 0 and 1; for 5%, pass 0.05.")
        threshold = self._best.compute_threshold(self._distribution.isf(alpha))
        return threshold / self._best.fit.deflation

    def profile(self) -> pd.DataFrame:
        """Tabulate the t statistic along tau.

        Returns
        -------
        DataFrame
            The columns ``term``, ``tau`` and ``statistic``. A fixed shape's tau is missing.
        """
        frames = []
        for profile in self._best.profiles:
            candidate = profile.manifold.candidate
            tau, tangents = profile.curve
            is_fixed = isinstance(candidate.term, terms.fixed)
            values = np.nan if is_fixed else candidate.tau_axis.from_numeric(tau)
            frame = pd.DataFrame({"term": candidate.term.name, "tau": values}, range(len(tau)))
            frames.append(frame.assign(statistic=self._best.studentize(tangents)))
        return pd.concat(frames, ignore_index=True)

    def band(self, level: float = 0.95) -> Band:
        """Compute a simultaneous confidence band for the fitted curve along x.

        The band is the envelope of all curves that a likelihood ratio test accepts, so it allows
        for the uncertainty of tau, and for the choice among terms that share x. It is for offset
        0, exposure 1, and covariates at their means.

        Parameters
        ----------
        level : float, default=0.95
            The simultaneous coverage, at most 0.9999.

        Returns
        -------
        Band
            The band, whose limits need not be symmetric about the estimate.

        Examples
        --------
        >>> import tubelib as tl
        >>> test = tl.nonlinear_test("resp", tl.terms.emax("dose"), data=tl.load_dataset("biom"))
        >>> test.band().to_frame([0, 1]).estimate.round(2).tolist()
        [0.32, 0.98]
        """
        check_level(level)
        if not self._best.fit.manifold.candidate.has_predictor:
            raise ValueError("A function of tau alone has no x; use terms.custom(function, x).")
        if self._best.fit.is_separated:
            raise ValueError(
                "The term separates the data, so its coefficient has no finite estimate and no "
                "band. Use an interval that leaves more rows on each side of tau."
            )
        tau_ratio = 0 if self.interval is None else self._get_set(level).max_ratio
        return build_curve_band(self._model, self._best, level, tau_ratio)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the data and the fit along x, at offset 0 and with covariates at their means.

        Parameters
        ----------
        ax : Axes or None, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        Axes
            The axes.
        """
        fit = self._best.fit
        candidate = fit.manifold.candidate
        design = CurveDesign(self._model, fit)
        grid = candidate.x
        if candidate.has_predictor:
            corner = np.clip([fit.tau, np.nextafter(fit.tau, np.inf)], *candidate.x_axis.ends)
            grid = np.union1d(design.build_grid(fit), corner)
        rows = design.compute_rows(fit, grid)
        null_coefficients = self._best.profile.likelihood.null_coefficients
        curves = {"without the term": rows[:, : len(null_coefficients)] @ null_coefficients}
        label = f"{self.term.name}, tau = {candidate.format_tau(fit.tau)}"
        curves[label if self.interval else self.term.name] = rows @ fit.coefficients
        if family := self._model.family:
            with np.errstate(over="ignore"):
                curves = {key: family.link.inverse(each) for key, each in curves.items()}
        is_adjusted = design.has_covariates or self._model.offset.any()
        name = self._model.response_name
        return plot_fitted_curve(
            pd.Series(design.adjust_response(fit), candidate.x_axis.from_numeric(candidate.x)),
            pd.DataFrame(curves, candidate.x_axis.from_numeric(grid)),
            x_label=candidate.x_axis.name if candidate.has_predictor else "row",
            y_label=f"{name}, adjusted" if is_adjusted else name,
            ax=ax,
        )

    def plot_profile(self, ax: Axes | None = None, *, level: float = 0.95) -> Axes:
        """Draw the best term's t statistic along tau, its thresholds and the confidence set.

        Parameters
        ----------
        ax : Axes or None, default=None
            Where to draw; by default in a new figure.
        level : float, default=0.95
            The coverage of the set, and one minus the significance level of the thresholds.

        Returns
        -------
        Axes
            The axes.
        """
        pieces = self.confidence_set(level)
        best = self._best
        manifold = best.fit.manifold
        tau, tangents = best.profile.curve
        alpha = 1 - level
        log_naive = partial(self._distribution.compute_log_naive, width=manifold.width)
        classical = [self._distribution.isf(alpha), solve_critical_value(log_naive, alpha)]
        exact, naive = (best.compute_thresholds(best.profile, tau, each) for each in classical)
        columns = {"statistic": best.studentize(tangents), "threshold": exact, "naive": naive}
        unit = "unit of x" if manifold.candidate.x_axis.origin is None else "day"
        return plot_statistic_profile(
            pd.DataFrame(columns, manifold.candidate.tau_axis.from_numeric(tau)),
            pieces,
            level=level,
            is_discrete=manifold.is_discrete,
            x_label=f"tau, cycles per {unit}" if manifold.width == 2 else "tau",
            y_label="t statistic, in absolute value" if manifold.sides == 2 else "t statistic",
            ax=ax,
        )

    def _get_set(self, level: float) -> TauSet:
        check_level(level)
        check_scalar("level", level, 0, MAX_LEVEL, closed=(False, True))
        if level not in self._sets:
            self._sets[level] = compute_confidence_set(self._best, level, self._distribution.seed)
        return self._sets[level]

    def _summarize(self) -> tuple[str, dict[str, str]]:
        model = self._model
        x_axis = self._best.fit.manifold.candidate.x_axis
        rows = {"null": " + ".join(model.column_names) or "0", "term": f"b {self.term.formula}"}
        if x_axis.origin:
            rows["x"] = f"days since {x_axis.format_value(0)}"
        if len(model.candidates) > 1:
            rows["best of"] = ", ".join(each.term.name for each in model.candidates)
        if model.family:
            family = f"{get_family_name(model.family)}, {get_link_name(model.family)} link"
            rows["family"] = f"{family}, dispersion {self.sigma**2:.3g}"
        rows["rows"] = f"{len(model.y):,}"
        if model.frame.dropped_count:
            rows["rows"] += f" ({model.frame.dropped_count:,} dropped)"
        rows["errors"] = str(self.error_summary or "assumed independent")
        rows["p-value"] = _format_probability(self.log_pvalue)
        if self.resampled_pvalue is not None:
            rows["resampled"] = f"{self.resampled_pvalue:.2g}"
        rows["tube bound"] = _format_probability(self.log_tube_pvalue)
        rows["naive p-value"] = f"{_format_probability(self.log_naive_pvalue)} (without a search)"
        rows |= self._format_estimates()
        if cautions := self._list_cautions():
            rows["caution"] = "; ".join(cautions)
        return f"Test for a nonlinear term: {self.term.name}, {self.alternative}", rows

    def _format_estimates(self) -> dict[str, str]:
        fit = self._best.fit
        candidate = fit.manifold.candidate
        rows = {}
        if self.interval:
            low, high = map(candidate.format_tau, candidate.interval)
            tau = candidate.format_tau(fit.tau)
            where = "at an end of" if tau in (low, high) else "within"
            rows["tau"] = f"{tau} ({where} {low} to {high})"
        rows["b"] = f"{self.coefficient:.4g}"
        if self.phase is not None:
            rows["period"] = f"{1 / abs(fit.tau):.5g}"
            rows["phase"] = f"{self.phase:.3f}"
        return rows

    def _list_cautions(self) -> list[str]:
        fit = self._best.fit
        null = fit.manifold.null
        conditions = {
            "the null has no slope in x, so a straight line counts as a break": (
                isinstance(self.term, terms.broken_stick) and not null.spans_column(fit.manifold.x)
            ),
            "the null has no constant, so a mean away from zero counts for the term": (
                not null.has_intercept
            ),
            "values of tau at which the term overflows or is undefined are left out": any(
                profile.manifold.has_undefined_values for profile in self._best.profiles
            ),
            "b is out of floating point range; measure x from its smallest value": (
                self.statistic > 0 and abs(self.coefficient) in (0, math.inf)
            ),
            "the term separates the data, so b has no finite estimate": fit.is_separated,
            "another peak fits equally well": self.statistic > 0 and self._best.has_tie(),
            "the fit is perfect, and only rounding error keeps the p-value above 0": (
                fit.tangent > PERFECT_TANGENT
            ),
        }
        return [caution for caution, applies in conditions.items() if applies]


def _format_probability(log_probability: float) -> str:
    """Format a probability to two digits, however small it is."""
    if log_probability > -700:
        return f"{math.exp(log_probability):#.2g}"
    exponent, fraction = divmod(log_probability / math.log(10), 1)
    return f"{min(10**fraction, 9.9):.1f}e{exponent:.0f}"
