"""The projection pursuit search: terms are added one by one, and backfitted inside local scoring.

It takes checked arrays, so that resampling can call it thousands of times::

    design = WhitenedDesign(X)  # once for each X
    fit = PursuitSearch(settings, design, Likelihood(y, design.counts)).fit_terms(1)
"""

from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np

from tubelib._utils.typing import Array, IntArray
from tubelib.pursuit.regression.families import Likelihood
from tubelib.pursuit.regression.ridges import RidgeSmoother, RidgeTerm, SmootherName, fit_line
from tubelib.pursuit.whitening import WhitenedDesign

# These values were set on the simulated signals of the speed benchmark.
MAX_SWEEP_COUNT = 200
MAX_HALVING_COUNT = 20
MAX_ETA_STEP = 5.0  # in log odds or log hazard; the deviance hardly notices one diverging row
MOMENTUM = 0.8
START_COUNT = 20
LARGE_START_COUNT = 8
BACKFITTING_STEP_COUNT = 2
MIN_SAMPLE_SIZE = 800
SAMPLE_ROWS_PER_COLUMN = 40
BINNING_NOISE = 1.0  # the jumps in the score of binned running lines, as rows change bins
MAX_SCORE_GAP_PER_ROW = 1 / 8  # a start whose score exceeds the minimum by more is dropped


class ScreeningSchedule(NamedTuple):
    """The steps for every start, the factor that then reduces their count, and a tolerance."""

    step_count: int
    reduction_factor: int
    min_tolerance: float


DEFAULT_SCHEDULE = ScreeningSchedule(3, 5, 0.0)
SPLINE_SCHEDULE = ScreeningSchedule(2, 8, 0.5)  # A spline's score is smoother in the direction.


@dataclass(frozen=True)
class SearchSettings:
    """The estimators' settings of the same names, and the limit on one direction's steps."""

    smoother: SmootherName = "spline"
    span: float | None = None
    degree: int = 3
    n_starts: int | None = None
    seed: int = 0
    max_steps: int = 40


class PursuitFit(NamedTuple):
    """A model on the training rows: `eta` is the null predictor plus the values of the terms."""

    terms: tuple[RidgeTerm, ...]
    eta: Array
    deviance: float
    converged: bool = True


class PursuitSearch:
    """The search for ridge functions of `design` that maximise `likelihood`."""

    def __init__(
        self, settings: SearchSettings, design: WhitenedDesign, likelihood: Likelihood
    ) -> None:
        self.settings = settings
        self.design = design
        self.likelihood = likelihood
        eta = np.full(len(likelihood.y), likelihood.null_eta)
        self.null_fit = PursuitFit((), eta, likelihood.compute_deviance(eta))
        is_constant = not likelihood.has_known_dispersion and np.ptp(likelihood.y) == 0
        #: Whether there is nothing to explain, or no column to explain it with.
        self.is_degenerate = is_constant or not len(design.Z)
        self._is_least_squares = type(likelihood) is Likelihood
        self._sample_size = max(MIN_SAMPLE_SIZE, SAMPLE_ROWS_PER_COLUMN * len(design.Z))
        self._tolerance = self._compute_tolerance(design)

    def fit_terms(self, term_count: int, start: PursuitFit | None = None) -> PursuitFit:
        """Add terms to `start`, by default the constant, until there are `term_count`."""
        fit = start or self.null_fit
        if self.is_degenerate or not term_count:
            return fit
        if self.settings.smoother == "linear":
            return self.fit_linear_model()
        while len(fit.terms) < term_count:
            fit = self.add_term(fit)
        return fit

    def add_term(self, fit: PursuitFit) -> PursuitFit:
        """Search the residuals for a direction, add its term, and refit all terms."""
        r, w = self.likelihood.linearize(fit.eta)
        term = RidgeTerm(self._find_start(r, w), np.zeros(len(r)))
        fit = self._backfit(PursuitFit((term, *fit.terms), fit.eta, fit.deviance))
        return fit._replace(terms=(*fit.terms[1:], fit.terms[0]))

    def fit_linear_model(self, penalty: float = 0.0) -> PursuitFit:
        """Fit the generalised linear model, with a ridge `penalty`, by Fisher scoring."""
        term = RidgeTerm(np.zeros(len(self.design.Z)), np.zeros(len(self.likelihood.y)))
        fit = self.null_fit._replace(terms=(term,))
        for _ in range(MAX_SWEEP_COUNT):
            previous = fit
            fit = self.update_term(fit, 0, penalty=penalty)
            gain = self.compute_misfit(previous.deviance) - self.compute_misfit(fit.deviance)
            if self._is_least_squares or (penalty and abs(gain) < self._tolerance):
                return fit
            if abs(gain) < 1e-13 * self.design.n:
                # Where outcomes separate, the deviance converges while eta diverges.
                is_stable = np.abs(fit.eta - previous.eta).max() <= 1e-3 * np.ptp(fit.eta) + 1e-9
                return fit._replace(converged=bool(is_stable and fit.converged))
        return fit._replace(converged=False)

    def update_term(
        self, fit: PursuitFit, index: int, max_steps: int = 0, *, penalty: float | None = None
    ) -> PursuitFit:
        """Take a scoring step for one term, with step halving. A `penalty` makes it linear."""
        old = fit.terms[index]
        residual, w = self.likelihood.linearize(fit.eta)
        # A smoother or a penalty may trade a little deviance for smoothness.
        max_deviance = fit.deviance * (1 + 1e-9 if penalty == 0 else 1.1) + 1e-9 * self.design.n
        for _ in range(MAX_HALVING_COUNT):
            r = old.values + residual
            if penalty is None:
                term = self._smoother(r, w, old.direction, max_steps, self._tolerance)
            else:
                term = fit_line(self.design, r, w, penalty)
            eta = fit.eta + (term.values - old.values)
            deviance = self.likelihood.compute_deviance(eta)
            is_bounded = penalty is None and self.likelihood.has_known_dispersion
            is_too_long = is_bounded and np.abs(eta - fit.eta).max() > MAX_ETA_STEP
            if self._is_least_squares or (deviance <= max_deviance and not is_too_long):
                terms = (*fit.terms[:index], term, *fit.terms[index + 1 :])
                return PursuitFit(terms, eta, deviance)
            residual = residual / 2
        return fit._replace(converged=False)

    def compute_misfit(self, deviance: float) -> float:
        """Return minus twice the log likelihood, with the dispersion profiled out."""
        if self.likelihood.has_known_dispersion:
            return deviance
        return self.design.n * log(self.estimate_dispersion(deviance))

    def estimate_dispersion(self, deviance: float) -> float:
        """Return the mean deviance, with a floor for exact fits, or the known dispersion 1."""
        if self.likelihood.has_known_dispersion:
            return 1.0
        return (max(deviance, 0) + 1e-6 * self.null_fit.deviance + 1e-300) / self.design.n

    def _compute_tolerance(self, design: WhitenedDesign) -> float:
        """Return the decrease in score that is too small to be worth a step."""
        is_binned = design.is_large and self.settings.smoother == "running_lines"
        return (BINNING_NOISE if is_binned else 0.01) + 3e-5 * design.n

    @cached_property
    def _smoother(self) -> RidgeSmoother:
        return self._build_smoother(self.design)

    def _build_smoother(self, design: WhitenedDesign, is_screening: bool = False) -> RidgeSmoother:
        settings = self.settings
        is_known = self.likelihood.has_known_dispersion
        return RidgeSmoother(
            design, settings.smoother, settings.span, settings.degree, is_known, is_screening
        )

    @cached_property
    def _sample(self) -> tuple[IntArray | slice, WhitenedDesign]:
        """The rows on which starts are proposed and compared, and their design."""
        if self.design.n <= 2.5 * self._sample_size:
            return slice(None), self.design
        return self.design.subsample(self._sample_size, self.likelihood.y)

    def _find_start(self, r: Array, w: Array) -> Array:
        """Give each start a few steps and the best ones more, and return the best direction."""
        settings = self.settings
        count = settings.n_starts or (LARGE_START_COUNT if self.design.is_large else START_COUNT)
        if count == 1 or len(self.design.Z) == 1:
            return _propose_starts(self.design, r, w, 1, settings.seed)[0]
        is_spline = settings.smoother == "spline"
        schedule = SPLINE_SCHEDULE if is_spline else DEFAULT_SCHEDULE
        retained_count = 1 + count // schedule.reduction_factor
        rounds = [(schedule.step_count, retained_count), (settings.max_steps, 1)]
        rows, design = self._sample
        if design is not self.design:
            r = r[rows]
            w = w[rows] / self.design.counts[rows]
            rounds.insert(0, (0, count))
        starts = _propose_starts(design, r, w, count, settings.seed)
        smoother = self._build_smoother(design, is_screening=True)
        tolerance = max(self._compute_tolerance(design), schedule.min_tolerance)
        for step_count, keep_count in rounds:
            max_steps = min(step_count, settings.max_steps)
            terms = [smoother(r, w, start, max_steps, tolerance) for start in starts]
            terms.sort(key=lambda term: term.score)
            max_score = terms[0].score + MAX_SCORE_GAP_PER_ROW * self._sample_size
            starts = [term.direction for term in terms[:keep_count] if not term.score > max_score]
            # The final fit continues this search, unless its smoother is slower.
            if len(starts) == 1 and step_count and not is_spline:
                break
        return starts[0]

    def _backfit(self, fit: PursuitFit) -> PursuitFit:
        """Refit each term to its partial working residuals, until the deviance converges."""
        tolerance = 0.3 + 1e-3 * self.design.n
        max_steps = self.settings.max_steps
        # Correlated terms converge slowly; momentum helps where the objective is smooth.
        allows_momentum = self._is_least_squares and self.settings.smoother == "spline"
        use_momentum = False
        previous = fit
        for sweep in range(MAX_SWEEP_COUNT):
            start = _extrapolate_fit(previous, fit) if use_momentum else fit
            previous = fit
            fit = start
            for index in range(len(fit.terms)):
                fit = self.update_term(fit, index, max_steps)
            if len(fit.terms) > 1:
                max_steps = min(max_steps, BACKFITTING_STEP_COUNT)
            elif self._is_least_squares:
                return fit
            gain = self.compute_misfit(previous.deviance) - self.compute_misfit(fit.deviance)
            if use_momentum and gain < 0:
                fit = previous
            elif abs(gain) < tolerance and not use_momentum:
                return fit
            use_momentum = allows_momentum and sweep > 0 and gain > tolerance
        return fit._replace(converged=False)


def _propose_starts(
    design: WhitenedDesign, r: Array, w: Array, count: int, seed: int
) -> list[Array]:
    """Return least squares, two principal Hessian directions, columns, then random directions."""
    slopes = design.solve_least_squares(r, w)
    starts = [slopes if slopes.any() else np.ones(len(slopes))]
    if count > 1:
        residual = r - slopes @ design.Z
        hessian = design.compute_gram(w * (residual - w @ residual / w.sum()))
        curvatures, vectors = np.linalg.eigh(hessian)
        starts.extend(vectors.T[np.argsort(-np.abs(curvatures))[:2]])
        columns = design.from_columns.T[design.kept]
        effects = np.hypot(design.n * columns @ slopes, (columns @ hessian * columns).sum(axis=1))
        starts.extend(columns[np.argsort(-effects)[: count // 3]])
        rng = np.random.default_rng(seed)
        starts.extend(rng.normal(size=(count, len(columns))) @ design.axes[design.kept])
    return starts[:count]


def _extrapolate_fit(previous: PursuitFit, fit: PursuitFit) -> PursuitFit:
    """Continue the change from `previous` to `fit`. The next sweep restores ridge functions."""

    def extrapolate(old: Array, new: Array) -> Array:
        return new + MOMENTUM * (new - old)

    terms = tuple(
        RidgeTerm(extrapolate(old.direction, new.direction), extrapolate(old.values, new.values))
        for old, new in zip(previous.terms, fit.terms, strict=True)
    )
    return fit._replace(terms=terms, eta=extrapolate(previous.eta, fit.eta))
