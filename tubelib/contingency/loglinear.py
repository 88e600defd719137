"""Log-linear models of contingency tables, fitted by iterative proportional fitting."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import chdtrc, kl_div, xlogy
lazy from matplotlib.axes import Axes

from tubelib._utils.result import Result, format_pvalue
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice
from tubelib.contingency import design, scaling
from tubelib.contingency.scaling import Margin, MarginConstraint, divide_or_zero, scale_to_margins
from tubelib.contingency.table import CellValues, ContingencyTable, MarginsLike, TableLike
lazy from tubelib.plots.tables import plot_residuals

EPSILON = 1e-100  # Lets a cell with count 0 and fit 0 add nothing to a statistic.
CHUNK_SIZE = 2**14  # cells that fit in the processor's cache
# Tuned on the sparse tables of tests/contingency/test_loglinear.py; they affect only the speed.
MIN_SWEEP_COUNT = 50  # between two attempts to accelerate the fit
FULL_CHECK_SWEEP_COUNT = 200  # after which every empty cell is checked once
MAX_STABLE_DRIFT = 0.05  # An empty cell whose log fit falls faster may be converging to 0.

type ResidualKind = Literal["pearson", "deviance", "adjusted"]


@dataclass(frozen=True, repr=False, eq=False)
class LogLinear(Result):
    """A fitted log-linear model, as `loglinear` returns it.

    Attributes
    ----------
    table : ContingencyTable
        The data; ``table.counts`` is the array of observed counts, with sorted levels.
    margins : list of tuple of int
        The axes of each highest term.
    expected : ndarray
        The fitted counts, in the shape of ``table.counts``.
    sweeps : int
        The number of cycles that the fit took.
    """

    table: ContingencyTable
    margins: list[Margin]
    expected: Array
    sweeps: int

    @property
    def fitted(self) -> Array | pd.Series:
        """Fitted counts: an array for an array, by row for counts, and by cell for cases."""
        return self.table.format_like_input(self.expected, "fitted")

    @property
    def names(self) -> list[str]:
        """The names of the terms, such as "hair:eye"."""
        return list(map(self.table.format_term, self.margins))

    @property
    def terms(self) -> dict[str, Array]:
        """The group of each cell in each term, by name."""
        return dict(zip(self.names, map(self.table.get_labels, self.margins), strict=True))

    @cached_property
    def g2(self) -> float:
        """The likelihood ratio statistic against the saturated model."""
        return max(0.0, 2 * self._sum_cells(lambda n, m: n * np.log(n / m + EPSILON) + (m - n)))

    @cached_property
    def pearson(self) -> float:
        """Pearson's statistic, over the cells with a positive fit."""
        return self._sum_cells(lambda n, m: (n - m) ** 2 / m)

    @cached_property
    def df(self) -> int:
        """The number of cells with a positive fit, less the parameters that they determine."""
        support = self.expected > 0
        rank = design.compute_rank(self.table, self.margins, support)
        return int(np.count_nonzero(support)) - rank

    @property
    def pvalue(self) -> float:
        """The chi-square tail of G^2; NaN unless the counts are whole numbers."""
        if (self.table.counts % 1).any():
            return np.nan
        return float(chdtrc(self.df, self.g2)) if self.df else 1.0

    def parameters(self) -> pd.DataFrame:
        """Estimate the effects on the log count, which sum to zero over each variable.

        Returns
        -------
        DataFrame
            ``estimate`` and ``se`` by term and level. An effect that fitted zeros or overlapping
            partitions leave undetermined is NaN.
        """
        columns, cov_factor, null_space = self._factorization
        weighted_logs = xlogy(self.expected, self.expected)
        moments = [scaling.sum_by_label(weighted_logs, j, len(cov_factor)) for j in columns]
        coef = cov_factor @ (np.sum(moments, axis=0) @ cov_factor)
        frames = {}
        for effect in sorted(design.compute_closure(self.margins), key=lambda m: (len(m), m)):
            contrasts = design.build_contrasts(self.table, self.margins, effect)
            contrasts[np.linalg.norm(contrasts @ null_space, axis=1) > 1e-6] = np.nan
            cells = self.table.list_cells(effect) if effect else [()]
            se = np.linalg.norm(contrasts @ cov_factor, axis=1)
            frames[self.table.format_term(effect)] = pd.DataFrame(
                {"estimate": contrasts @ coef, "se": se}, [":".join(map(str, c)) for c in cells]
            )
        return pd.concat(frames, names=["term", "level"])

    def residuals(self, kind: ResidualKind = "pearson") -> Array | pd.Series:
        """Compute the residuals. A cell that is fitted exactly has 0.

        Parameters
        ----------
        kind : {"pearson", "deviance", "adjusted"}, default="pearson"
            Adjusted residuals have variance 1 in large samples.

        Returns
        -------
        ndarray or Series
            The residuals, laid out like `fitted`.
        """
        return self.table.format_like_input(self._compute_residuals(kind), "residual")

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the fit.

        Returns
        -------
        DataFrame
            The ``observed`` count, ``fitted`` count and Pearson ``residual`` of every cell.
        """
        values = np.stack([self.table.counts, self.expected, self._compute_residuals("pearson")])
        columns = ["observed", "fitted", "residual"]
        return pd.DataFrame(values.reshape(3, -1).T, self.table.list_cells(), columns)

    def plot(self, ax: Axes | None = None, *, kind: ResidualKind = "pearson") -> Axes:
        """Plot the residuals against the fitted counts, and name the cells that fit worst.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default those of a new figure.
        kind : {"pearson", "deviance", "adjusted"}, default="pearson"
            The type of residual.

        Returns
        -------
        Axes
            The axes of the plot.
        """
        residuals = self._compute_residuals(kind).ravel()
        return plot_residuals(self.expected.ravel(), residuals, self.table.list_cells(), kind, ax)

    def _sum_cells(self, function: Callable[[Array, Array], Array]) -> float:
        """Sum a function of the observed and the fitted count, a chunk at a time."""
        starts = range(0, self.expected.size, CHUNK_SIZE)
        chunks = (np.split(cells.ravel(), starts) for cells in (self.table.counts, self.expected))
        return float(sum(function(n, m + EPSILON).sum() for n, m in zip(*chunks, strict=True)))

    def _compute_residuals(self, kind: ResidualKind) -> Array:
        check_choice("kind", kind, ["pearson", "deviance", "adjusted"])
        excess = self.table.counts - self.expected
        variance = self.expected
        if kind == "deviance":
            return np.sign(excess) * np.sqrt(2 * kl_div(self.table.counts, self.expected).clip(0))
        if kind == "adjusted":
            columns, cov_factor, _ = self._factorization
            covariance = cov_factor @ cov_factor.T
            leverage = self.expected * sum(covariance[i, j] for i in columns for j in columns)
            variance = variance * np.where(leverage < 1 - 1e-8, 1 - leverage, 0)
        return divide_or_zero(excess, np.sqrt(variance))

    @cached_property
    def _factorization(self) -> tuple[list[Array], Array, Array]:
        """The design's columns, a factor of the coefficients' covariance, and the null space."""
        columns = design.number_columns(list(map(self.table.get_labels, self.margins)))
        design.check_column_count(int(columns[-1].max()) + 1)
        gram = design.compute_gram(columns, columns, self.expected).toarray()
        scale = np.where(gram.diagonal() > 0, gram.diagonal(), 1) ** -0.5
        values, vectors = np.linalg.eigh(scale[:, None] * gram * scale)
        vectors *= scale[:, None]
        nullity = len(gram) - (np.count_nonzero(self.expected) - self.df)
        cov_factor = vectors[:, nullity:] / np.sqrt(values[nullity:])
        return columns, cov_factor, np.linalg.qr(vectors[:, :nullity]).Q

    def _summarize(self) -> tuple[str, dict[str, str]]:
        counts = self.table.counts
        rows = {
            "terms": ", ".join(self.names[:12]) + (", ..." if self.margins[12:] else ""),
            "table": f"{' x '.join(map(str, counts.shape))}, total {counts.sum():.10g}",
            "G^2, Pearson": f"{self.g2:.2f}, {self.pearson:.2f}",
        }
        positive_count = np.count_nonzero(self.expected)
        if positive_count < counts.size:
            rows["fitted zeros"] = str(counts.size - positive_count)
        try:
            rows |= {"df": str(self.df), "p-value": format_pvalue(self.pvalue)}
        except design.DesignTooLargeError as error:
            rows["df"] = str(error)
        if (counts % 1).any():
            rows["p-value"] = "none: the counts are not whole numbers"
        elif counts.sum() < 5 * positive_count:
            rows["note"] = "under 5 counts a cell, so the chi-square p-value is approximate"
        return "Log-linear model", rows


def loglinear(
    table: TableLike,
    margins: MarginsLike,
    count: Hashable | None = None,
    *,
    zeros: CellValues | None = None,
    partitions: Mapping[str, CellValues] | None = None,
    tol: float = 1e-8,
    max_sweeps: int = 5000,
) -> LogLinear:
    """Fit a hierarchical log-linear model to Poisson or multinomial counts, by maximum likelihood.

    The method is iterative proportional fitting (Hastie & Tibshirani 1985, Section 2).

    Parameters
    ----------
    table : array_like, DataFrame or Series
        An array of counts; a frame with a row for each cell and its count in the column `count`;
        a frame with a row for each case; or the result of ``value_counts`` or ``crosstab``. Every
        other column is a variable, and a cell that is not listed has count 0.
    margins : int or list
        The margins to reproduce, as tuples of axes or column names; or an order, such as 2 for all
        two-way margins. The model is uniform in a variable that no term names.
    count : str, default=None
        The column of counts. By default each row of a frame is one case.
    zeros : array_like of bool or callable, default=None
        The structural zeros: an array, or a function of a frame that lists the cells.
    partitions : dict, default=None
        Further terms by name, each giving every cell's group in the same way as `zeros`.
    tol : float, default=1e-8
        The largest relative error in a fitted marginal.
    max_sweeps : int, default=5000
        The number of cycles after which RuntimeError is raised if `tol` is not met.

    Returns
    -------
    LogLinear
        The fitted counts, the statistics of lack of fit, the residuals and the parameters.

    Examples
    --------
    >>> import tubelib as tl
    >>> fit = tl.loglinear(tl.load_dataset("titanic"), 2, count="count")
    >>> round(fit.g2, 2), fit.df
    (116.59, 10)
    """
    data = ContingencyTable(table, count, zeros)
    partition_terms = [data.add_partition(*item) for item in (partitions or {}).items()]
    return fit_terms(data, data.parse_margins(margins) + partition_terms, tol, max_sweeps)


def fit_terms(
    table: ContingencyTable, terms: list[Margin], tol: float = 1e-8, max_sweeps: int = 5000
) -> LogLinear:
    """Scale a uniform table to the observed marginals, and extrapolate slow convergence."""
    sets = {term: set(term) for term in terms or [()]}
    highest = [term for term in sets if not any(sets[term] < other for other in sets.values())]
    labels = list(map(table.get_labels, highest))
    constraints = [MarginConstraint.from_data(groups, table.counts) for groups in labels]
    model: Array = table.support
    sweeps = 0
    while True:
        sweep_limit = min(max(MIN_SWEEP_COUNT, sweeps // 4), max_sweeps - sweeps)
        result = scale_to_margins(model, constraints, tol, sweep_limit)
        sweeps += result.sweeps
        if result.converged or sweeps >= max_sweeps:
            return LogLinear(table, highest, result.get_converged_model(), sweeps)
        model = scale_to_margins(result.model, constraints, max_sweeps=1).model
        drift = sweeps * np.log(np.where(model > 0, divide_or_zero(model, result.model), 1))
        is_decreasing = (drift < -MAX_STABLE_DRIFT) | (sweeps == FULL_CHECK_SWEEP_COUNT)
        is_vanishing = (table.counts == 0) & (model > 0) & is_decreasing
        if is_vanishing.any():
            is_vanishing = design.find_vanishing_cells(labels, model > 0, is_vanishing)
            model[is_vanishing] = 0
        if not is_vanishing.any():  # A bounded Newton step along the drift stays in the model.
            step = np.vdot(table.counts - model, drift) / (np.vdot(model, drift**2) + 1e-300)
            max_step = min(20, 4 / (np.abs(drift).max() + EPSILON))
            model *= np.exp(np.clip(step, 0, max_step) * drift)
