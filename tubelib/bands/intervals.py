"""Simultaneous confidence intervals and adjusted p-values for a finite set of estimates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from tubelib._utils.result import Result, format_pvalue
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_max_size, check_scalar
from tubelib.bands.distributions import Calibration, CalibrationOptions, Guarantee
from tubelib.bands.estimate import LinearEstimate
from tubelib.bands.finite import FiniteTail
from tubelib.bands.pointwise import PointEstimates, StudentT
from tubelib.bands.spec import (
    BandSpec,
    Detail,
    Note,
    compute_deviations,
    convert_to_limits,
    orient_deviations,
)
from tubelib.inputs.axis import Axis, Domain
lazy from tubelib.plots.intervals import plot_intervals

MAX_INTERVAL_COUNT = 5000  # the cost grows with the count times the rank
MAX_PRINTED_INTERVAL_COUNT = 20


@dataclass(frozen=True, repr=False, eq=False)
class SimultaneousIntervals(Result):
    """Confidence intervals that cover all their estimands at once, with adjusted p-values.

    Attributes
    ----------
    critical_value : float
        The half-width of the intervals, in standard errors.
    pvalue : float or None
        The p-value of the hypothesis that every estimand is null, which is the smallest adjusted
        p-value; None if the scale has no null value.
    level : float
        The simultaneous coverage.
    labels : Index
        The label of each estimate.
    spec : BandSpec
        The calibration, scale and labels.
    estimates : PointEstimates
        The estimates and their standard errors, on the link scale.
    details : tuple
        Typed records of the fit, each of which adds rows to the summary.
    notes : tuple
        Caveats that the summary prints.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> intervals = tl.simultaneous_intervals({"a": 3.0, "b": 1.0}, np.eye(2))
    >>> intervals.to_frame().lower.round(1).tolist()
    [0.8, -1.2]
    """

    spec: BandSpec
    labels: pd.Index
    estimates: PointEstimates
    details: tuple[Detail, ...] = ()
    notes: tuple[Note, ...] = ()

    @property
    def level(self) -> float:
        """The simultaneous coverage."""
        return self.spec.level

    @property
    def critical_value(self) -> float:
        """The half-width of the intervals, in standard errors."""
        return self.spec.calibrations[0].critical_value

    @cached_property
    def pvalue(self) -> float | None:
        """The p-value of the hypothesis that every estimand is null; None without a null value."""
        if self.spec.null is None:
            return None
        return self._compute_pvalues(self._statistics.max(keepdims=True)).item()

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the intervals.

        Returns
        -------
        DataFrame
            A labelled row for each estimate, with ``estimate``, ``se``, ``lower``, ``upper`` and
            the single-step adjusted ``pvalue``.
        """
        limits = convert_to_limits(self.spec, self.estimates)
        frame = pd.DataFrame(np.concatenate(limits).T, self.labels, limits._fields)
        has_null = self.spec.null is not None
        return frame.assign(pvalue=self._compute_pvalues(self._statistics) if has_null else np.nan)

    def plot(self, ax: Axes | None = None, *, pointwise: bool = True) -> Axes:
        """Draw a forest plot.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on. By default a new figure is created.
        pointwise : bool, default=True
            Whether to draw the unadjusted intervals as thick lines.

        Returns
        -------
        Axes
            The axes that were drawn on.
        """
        estimate, _, *limits = np.concatenate(convert_to_limits(self.spec, self.estimates))
        unadjusted = np.concatenate(convert_to_limits(self.spec, self.estimates, pointwise=True))
        return plot_intervals(
            [str(label) for label in self.labels],
            estimate,
            np.array(limits),
            unadjusted[2:] if pointwise else None,
            title=f"{self._title} for {self.spec.covers}",
            x_label=self.spec.response,
            reference=self.spec.null,
            log_axis=self.spec.contrast == "ratio",
            ax=ax,
        )

    @property
    def _title(self) -> str:
        return f"{self.spec.title.replace('band', 'interval')}s"

    @property
    def _statistics(self) -> Array:
        null = np.full_like(self.estimates.estimate, self.spec.null)
        return orient_deviations(self.spec, compute_deviations(self.spec, self.estimates, null))[0]

    def _compute_pvalues(self, statistics: Array) -> Array:
        return np.exp(self.spec.calibrations[0].distribution.logsf(statistics))

    def _summarize(self) -> tuple[str, dict[str, str]]:
        calibration = self.spec.calibrations[0]
        rows = {
            "covers": f"{self.spec.covers}, all {len(self.labels):,} at once",
            "coverage": str(calibration.guarantee),
            "critical value": f"{self.critical_value:.3f}",
        }
        if self.pvalue is not None:
            rows["p-value"] = f"{format_pvalue(self.pvalue)}, for all equal to {self.spec.null:g}"
        for detail in self.details:
            rows |= detail.format_rows()
        rows |= {f"note {number}": str(note) for number, note in enumerate(self.notes, 1)}
        limits = np.concatenate(convert_to_limits(self.spec, self.estimates)).T
        for label, (estimate, _, lower, upper) in zip(
            self.labels[:MAX_PRINTED_INTERVAL_COUNT], limits, strict=False
        ):
            rows[f"  {label}"] = f"{estimate:.4g} ({lower:.4g} to {upper:.4g})"
        if len(self.labels) > MAX_PRINTED_INTERVAL_COUNT:
            rows["  ..."] = "to_frame() lists them all"
        return self._title, rows


def build_intervals(
    rows: pd.DataFrame,
    estimate: LinearEstimate,
    options: CalibrationOptions,
    guarantee: Guarantee,
    *,
    covers: str,
    response: str = "estimate",
    contrast: Literal["difference", "ratio"] | None = None,
) -> SimultaneousIntervals:
    """Return the intervals for ``rows @ estimate.coef``; the bases of `estimate` are not used."""
    check_max_size("The number of intervals", len(rows), MAX_INTERVAL_COUNT, "Select fewer.")
    check_scalar("df", estimate.df, 0, closed=(False, True))
    matrix = rows.to_numpy(float)
    loadings = matrix @ estimate.cov_factor
    if not loadings.any():
        raise ValueError(f"None of {list(rows.index)} has any variance; check the covariance.")
    tail = FiniteTail(loadings[loadings.any(axis=1)], estimate.df, options.sides, options.rng)
    spec = BandSpec(
        Domain((Axis("index", np.arange(len(matrix)), smooth=False),)),
        Calibration(options.level, tail, "exact", guarantee, marginal=StudentT(estimate.df)),
        covers=covers,
        response=response,
        alternative=options.alternative,
        link=estimate.link,
        null=estimate.link.null if estimate.link else 0.0,
        contrast=contrast,
    )
    estimates = replace(estimate, bases=[np.asarray])(matrix)
    return SimultaneousIntervals(spec, rows.index, estimates)
