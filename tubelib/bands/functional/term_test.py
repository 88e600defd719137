"""The result of testing one term of a regression of curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tubelib._utils.result import Result
from tubelib.bands.check import Check
lazy from tubelib.plots.axes import AxesLike
lazy from tubelib.plots.bands import plot_curves


@dataclass(frozen=True, repr=False, eq=False)
class TermTest(Result):
    """The test that a term has no effect at any point, as returned by `CurveRegression.test`.

    Attributes
    ----------
    term : str
        The term.
    pvalue : float
        The probability of so large an F statistic anywhere, in any signal.
    statistic : float
        The largest F statistic.
    critical_value : float
        The F statistic above which a point is significant.
    intervals : list of tuple
        The (start, end) of each interval in which F exceeds `critical_value`.
    df : tuple of float
        The degrees of freedom of the term and of the error.
    stratum : {"between subjects", "within subjects"}
        The variation that the term is tested against.
    root_check : Check
        The comparison of the square root of F with that of `critical_value`.

    Examples
    --------
    >>> import tubelib as tl
    >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
    >>> tl.regress_curves(knees, "group", {"group": list("abc") * 13}).test("group").df
    (2, 36.0)
    """

    term: str
    df: tuple[int, float]
    stratum: str
    root_check: Check

    @property
    def pvalue(self) -> float:
        """The probability of so large an F statistic anywhere, in any signal."""
        return float(self.root_check.pvalue)

    @property
    def statistic(self) -> float:
        """The largest F statistic."""
        return float(self.root_check.statistic) ** 2

    @property
    def critical_value(self) -> float:
        """The F statistic above which a point is significant."""
        return self.root_check.spec.calibrations[0].critical_value ** 2

    @property
    def intervals(self) -> list[object]:
        """The (start, end) of each significant interval; `to_frame` names the signals."""
        return self.root_check.intervals

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the statistic curve.

        Returns
        -------
        DataFrame
            For each signal and point, the F ``statistic`` and whether it is ``significant``.
        """
        domain = self.root_check.spec.domain
        (x,) = self.root_check.axes
        statistics = self.root_check.deviations.ravel() ** 2
        frame = pd.DataFrame({domain.axes[0].name: np.tile(x, domain.n_groups)})
        if domain.groups:
            frame.insert(0, domain.group_name, [group for group in domain.groups for _ in x])
        return frame.assign(statistic=statistics, significant=statistics > self.critical_value)

    def plot(self, ax: AxesLike | None = None) -> AxesLike:
        """Draw the F statistic, with the critical value as a dashed line.

        Parameters
        ----------
        ax : Axes or sequence of Axes, default=None
            The axes of each signal; by default those of a new figure.

        Returns
        -------
        Axes or ndarray of Axes
            The axes that were drawn on.
        """
        spec = self.root_check.spec
        signals = spec.domain.groups or [spec.response]
        labels = [f"F statistic for {self.term} in {signal}" for signal in signals]
        statistics = self.root_check.deviations.transpose(0, 2, 1) ** 2
        axes = plot_curves(
            self.root_check.axes[0], statistics, spec.domain.axes[0].name, labels, ax
        )
        for panel in np.ravel(np.asarray(axes)):
            panel.lines[-1].set(linewidth=1.5, alpha=1)
            panel.axhline(self.critical_value, color="black", linestyle="--", linewidth=1)
        return axes

    def _summarize(self) -> tuple[str, dict[str, str]]:
        spec = self.root_check.spec
        axis = spec.domain.axes[0]
        intervals = []
        for region in self.root_check.excursion_regions:
            start, end = map(axis.format_value, axis.fold_to_display_range(region.bounds[0]))
            label = f"{spec.domain.groups[region.group]} " if spec.domain.groups else ""
            intervals.append(f"{label}{start} to {end}")
        return f"Test of {self.term} at every point of {axis.name}", {
            "p-value": self.root_check.format_pvalue(),
            "largest F": f"{self.statistic:.4g} on {self.df[0]} and {self.df[1]:g} degrees of "
            f"freedom, {self.stratum}",
            "critical value": f"{self.critical_value:.4g} at the level {1 - spec.level:.3g}",
            "method": spec.calibrations[0].method,
            "significant": "; ".join(intervals) or "nowhere",
        }
