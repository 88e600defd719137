"""Simultaneous bands for a Kaplan-Meier curve, and for the difference of two.

At each time the limits are quantiles of the beta products of Fay, Brittain & Proschan (2013),
which are Clopper and Pearson's limits if nothing is censored. Their common tail probability
comes from the limiting Gaussian process, as in Nair's (1984) equal precision band.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from tubelib._utils.typing import Array, Seed
from tubelib._utils.validation import check_level, check_scalar, check_shape
from tubelib.bands.band import Band
from tubelib.bands.distributions import Calibration, Guarantee, NullDistribution
from tubelib.bands.finite import FiniteTail
from tubelib.bands.pointwise import PointEstimates
from tubelib.inputs.axis import Axis, Domain
from tubelib.inputs.model_frame import build_model_frame
from tubelib.maxima.roots import solve_critical_value

GUARANTEE = Guarantee("approximate", "if censoring is independent (checked by simulation)")
MAX_SIMULATED_TIME_COUNT = 200  # more event times are thinned, and the critical value corrected
OVERSHOOT = 0.5826  # of a Gaussian random walk over a level, in steps (Siegmund 1985, Section X.2)


class KaplanMeier(NamedTuple):
    """The estimate and related step functions: before the first time, and after each time."""

    times: Array  # (k,): the distinct times of events and of censoring
    steps: Array  # (5, k + 1): S, Greenwood's variance, E B, Var B / (E B)^2, the number at risk

    def evaluate(self, x: Array) -> Array:
        return self.steps[:, np.searchsorted(self.times, x, side="right")]


@dataclass(frozen=True, eq=False)
class BetaLimits:
    """A `PointwiseDistribution` with one beta distribution for each limit, on (`low`, 1)."""

    estimate: Array
    se: Array
    means: Array  # (2, m): of the lower and of the upper distribution
    variances: Array
    low: float

    def to_scores(self, deviations: Array) -> Array:
        values = np.clip((self.estimate + self.se * deviations - self.low) / (1 - self.low), 0, 1)
        a, b = self._match_moments()
        below = special.ndtri(special.betainc(a[0], b[0], values))
        above = -special.ndtri(special.betaincc(a[1], b[1], values))
        return np.select([deviations < 0, deviations > 0], [below.clip(max=0), above.clip(min=0)])

    def from_scores(self, scores: Array) -> Array:
        a, b = (np.where(scores < 0, *pair) for pair in self._match_moments())
        values = self.low + (1 - self.low) * special.betaincinv(a, b, special.ndtr(scores))
        return (values - self.estimate) / self.se

    def _match_moments(self) -> tuple[Array, Array]:
        means = np.clip((self.means - self.low) / (1 - self.low), 1e-14, 1 - 1e-14)
        variances = np.where(self.variances > 0, self.variances / (1 - self.low) ** 2, np.inf)
        size = np.maximum(means * (1 - means) / variances - 1, 1)
        return means * size, (1 - means) * size


@dataclass(frozen=True, eq=False)
class SurvivalFunction:
    """The function of a band for one Kaplan-Meier curve, or for the second less the first."""

    curves: Sequence[KaplanMeier]

    def __call__(self, x: Array) -> PointEstimates:
        survival, greenwood, mean, dispersion, at_risk = np.stack(
            [curve.evaluate(x) for curve in self.curves], axis=1
        )
        # The lower limit allows for one more event, just after x: a factor Beta(at_risk, 1).
        means = np.array([mean * at_risk / (at_risk + 1), mean])
        lower_square = mean**2 * (1 + dispersion) * at_risk / (at_risk + 2)
        variances = np.array([lower_square - means[0] ** 2, mean**2 * dispersion])
        # Greenwood's variance is 0 where the estimate is 0 or 1, although the band has a width.
        se = np.sqrt(np.where(greenwood > 0, greenwood, variances.max(axis=0)).sum(axis=0))
        if len(self.curves) == 1:
            limits = BetaLimits(survival[0], se, means[:, 0], variances[:, 0], 0)
        else:
            variances = variances[:, 1] + variances[::-1, 0]
            means = means[:, 1] - means[::-1, 0]
            limits = BetaLimits(survival[1] - survival[0], se, means, variances, -1)
        return PointEstimates(limits.estimate, se, limits)


@dataclass(frozen=True, eq=False)
class ThinnedTail:
    """The `NullDistribution` of a maximum over many times, from that over a subset of them.

    A grid with chords h detects the fraction exp(-OVERSHOOT c h) of the excursions above c.
    """

    subset: NullDistribution
    chords: tuple[Array, Array]  # between neighbours: of all the times, and of the subset
    min_pvalue = 0.0

    def logsf(self, c: Array) -> Array:
        # The expected number of excursions is c phi(c) times these sums.
        full, thinned = (np.exp(-OVERSHOOT * c[..., None] * h) @ h**2 for h in self.chords)
        ratio = (2 + c**2 * full) / (2 + c**2 * thinned)
        return np.minimum(self.subset.logsf(c) + np.log(ratio), 0)

    def isf(self, alpha: float) -> float:
        return solve_critical_value(lambda c: self.logsf(np.array(c)), alpha)


@dataclass(frozen=True)
class EventCounts:
    """The size of a survival data set."""

    subject_count: int
    event_count: int
    dropped_count: int

    def format_rows(self) -> dict[str, str]:
        text = f"{self.subject_count:,} subjects, {self.event_count:,} events"
        if self.dropped_count:
            text += f", after dropping {self.dropped_count:,} rows with missing values"
        return {"data": text}


def survival_band(
    time: str | ArrayLike,
    event: str | ArrayLike,
    data: pd.DataFrame | None = None,
    over: tuple[float, float] | None = None,
    group: str | ArrayLike | None = None,
    *,
    level: float = 0.95,
    label: str | None = None,
    rng: Seed = 0,
) -> Band:
    """Compute a simultaneous band for a Kaplan-Meier curve, or for the difference of two.

    The band has equal precision at all times (Nair 1984), with the beta product limits of Fay,
    Brittain & Proschan (2013). It stays inside 0 to 1, and holds from time 0 to the last
    observation. The standard error is Greenwood's, except where that is 0.

    Parameters
    ----------
    time : str or array_like
        The time to the event or to censoring, as a column's name or as values.
    event : str or array_like
        1 or True where the event was observed, and 0 or False where the time is censored.
    data : DataFrame, default=None
        The frame in which names are looked up. Rows with a missing value are dropped.
    over : (float, float), default=None
        The range of times. By default it runs from 0 to the last time that every group reaches.
    group : str or array_like, default=None
        Labels with two levels. The band is then for the survival of the second level, in sorted
        or categorical order, less that of the first.
    level : float, default=0.95
        The simultaneous coverage.
    label : str, default=None
        What the curve is, for the title, the summary and the vertical axis.
    rng : int or Generator, default=0
        The seed of the critical value.

    Returns
    -------
    Band
        The simultaneous band. For a difference, its `pvalue` tests that the curves are equal.

    Examples
    --------
    >>> import tubelib as tl
    >>> veteran = tl.load_dataset("veteran")
    >>> tl.survival_band("time", "status", veteran).to_frame([100]).round(2)
       time  estimate    se  lower  upper
    0   100      0.42  0.04   0.29   0.55
    >>> tl.survival_band("time", "status", veteran, group="trt").check(0).inside
    True
    """
    check_level(level)
    frame = build_model_frame(data, time=time, event=event, group=group)
    times, time_axis = frame.get_predictor("time")
    events = frame.get_vector("event")
    if time_axis.origin is not None or not 0 <= times.min() <= times.max() < np.inf:
        first = frame.get_series("time").min()
        raise ValueError(f"time must hold finite durations of 0 or more; its least is {first}.")
    if not np.isin(events, [0, 1]).all():
        raise ValueError(
            f"event holds {np.unique(events)[:5].tolist()}; use 1 for an event and 0 for censoring."
        )
    codes = np.zeros(len(times), int)
    response = "survival probability"
    if group is not None:
        codes, levels = pd.factorize(frame.get_series("group"), sort=True)
        if len(levels) != 2:
            raise ValueError(f"group has the levels {list(levels[:10])}; select the rows of two.")
        response = (
            f"difference in survival, {frame.get_name('group')} = {levels[1]} less {levels[0]}"
        )
    curves = [_fit_kaplan_meier(times[codes == i], events[codes == i]) for i in np.unique(codes)]

    last_time = min(curve.times[-1] for curve in curves)
    over = (0, last_time) if over is None else over
    check_shape("over", over, (2,))
    axis = Axis.over(time_axis.name, *over)
    for end in axis.ends:
        check_scalar(
            "over", float(end), 0, last_time, closed=(True, True), remedy="No data lie beyond."
        )
    axis = replace(axis, grid=np.union1d(axis.ends, np.clip(times[events == 1], *axis.ends)))
    tail = _calibrate(curves, axis.grid, rng)
    return Band(
        Domain((axis,)),
        Calibration(level, tail, "equal precision, with beta product limits", GUARANTEE),
        SurvivalFunction(curves),
        covers=label or f"the {response}",
        response=label or response,
        null=None if group is None else 0.0,
        contrast=None if group is None else "difference",
        details=(EventCounts(len(times), int(events.sum()), frame.dropped_count),),
    )


def _fit_kaplan_meier(times: Array, events: Array) -> KaplanMeier:
    """Return the estimate, and the moments of the product B of Beta(survivors + 1, events)."""
    distinct, codes, counts = np.unique(times, return_inverse=True, return_counts=True)
    at_risk = counts[::-1].cumsum()[::-1]
    event_counts = np.bincount(codes, events)
    survivors = at_risk - event_counts
    survival = np.cumprod(survivors / at_risk)
    greenwood = survival**2 * np.cumsum(event_counts / (at_risk * np.maximum(survivors, 1)))
    mean = np.cumprod((survivors + 1) / (at_risk + 1))
    dispersion = np.expm1(np.log1p(event_counts / ((survivors + 1) * (at_risk + 2))).cumsum())
    # Those censored at the last time were at risk until the end of the band's range.
    remaining = np.append(at_risk[1:], survivors[-1])
    steps = np.array([survival, greenwood, mean, dispersion, remaining])
    return KaplanMeier(distinct, np.column_stack([[1, 0, 1, 0, len(times)], steps]))


def _calibrate(curves: Sequence[KaplanMeier], times: Array, rng: Seed) -> NullDistribution:
    """Return the distribution of the largest standardised error at the `times`.

    The error of each curve is its survival times a process with independent increments.
    """
    _, _, means, variances, _ = np.stack([curve.evaluate(times) for curve in curves], axis=1)
    is_new = np.diff(variances, prepend=0).any(axis=0)
    if not is_new.any():
        raise ValueError(f"There is no event up to time {times[-1]:g}; check event= and over=.")
    variances = variances[:, is_new]
    means = means[:, is_new]
    scales = means / np.sqrt((means**2 * variances).sum(axis=0))
    correlations = (scales[:, 1:] * scales[:, :-1] * variances[:, :-1]).sum(axis=0)
    steps = np.maximum(2 - 2 * correlations, 0)  # squared chords, which add along a diffusion
    clock = np.r_[0, steps.cumsum()]
    kept = np.arange(len(clock))
    if len(clock) > MAX_SIMULATED_TIME_COUNT:
        targets = np.linspace(0, clock[-1], MAX_SIMULATED_TIME_COUNT)
        kept = np.unique(np.searchsorted(clock, targets))
    increments = np.sqrt(np.diff(variances[:, kept], prepend=0))
    loadings = np.hstack(scales[:, kept, None] * increments[:, None] * np.tri(len(kept)))
    chords = (np.sqrt(steps), np.sqrt(np.diff(clock[kept])))
    return ThinnedTail(FiniteTail(loadings, np.inf, 2, rng, is_smooth=True), chords)
