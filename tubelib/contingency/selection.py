"""Stepwise selection and discrete projection pursuit for the terms of a log-linear model."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from tubelib._utils.result import Result, format_pvalue
from tubelib._utils.typing import Seed
from tubelib._utils.validation import check_choice, check_scalar
from tubelib.contingency.design import compute_closure
from tubelib.contingency.loglinear import LogLinear
from tubelib.contingency.search import TermSelector
from tubelib.contingency.table import CellValues, ContingencyTable, MarginsLike, TableLike
lazy from tubelib.plots.tables import plot_search_path


@dataclass(frozen=True, repr=False, eq=False)
class TableSearch(Result):
    """The result of `stepwise_loglinear` or `discrete_pursuit`.

    Attributes
    ----------
    method : {"forward", "backward", "pursuit"}
        The type of search.
    fit : LogLinear
        The chosen model.
    path : DataFrame
        A row for the start and for each step considered: the ``term``, its ``statistic`` on
        ``term_df`` degrees of freedom, the ``naive_pvalue`` of that, the ``pvalue`` that allows for
        the search, whether the step was ``taken``, and the ``g2`` and ``df`` after it.
    """

    method: Literal["forward", "backward", "pursuit"]
    fit: LogLinear
    path: pd.DataFrame

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot G^2 and its degrees of freedom after each step.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        Axes
            The axes of the plot.
        """
        return plot_search_path(self.path, ax)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        rows = {"start": f"G^2 = {self.path['g2'][0]:.2f} on {self.path['df'][0]} df"}
        for number, step in enumerate(self.path[1:].to_dict("records"), 1):
            label = f"step {number}" if step["taken"] else "not taken"
            test = f"{step['term']} (p = {format_pvalue(step['pvalue'])})"
            rows[label] = f"{test}: G^2 = {step['g2']:.2f} on {step['df']} df"
        rows["model"] = ", ".join(self.fit.names)
        rows["lack of fit"] = f"p = {format_pvalue(self.fit.pvalue)}"
        title = "Discrete pursuit" if self.method == "pursuit" else f"{self.method.title()} search"
        return title, {label: text.replace("p = <", "p <") for label, text in rows.items()}


def stepwise_loglinear(
    table: TableLike,
    count: Hashable | None = None,
    *,
    direction: Literal["forward", "backward"] = "forward",
    start: MarginsLike | None = None,
    criterion: Literal["pvalue", "aic", "bic"] = "pvalue",
    alpha: float = 0.05,
    zeros: CellValues | None = None,
    n_resamples: int = 999,
    rng: Seed = 0,
) -> TableSearch:
    """Add or drop one margin at a time, keeping the model hierarchical.

    Going forward, the p-value repeats the step's whole search on tables drawn from the current
    model. Going backward it is Bonferroni's bound over every term of `start`, and the resamples
    correct the mean of the statistic in sparse tables. One-way margins are never dropped.

    Parameters
    ----------
    table : array_like, DataFrame or Series
        The counts or cases, as for `loglinear`.
    count : str, default=None
        The column of counts. By default each row of a frame is one case.
    direction : {"forward", "backward"}, default="forward"
        Whether to add or to drop terms.
    start : int or list, default=None
        The first model's margins: by default independence going forward, and the saturated model
        going backward.
    criterion : {"pvalue", "aic", "bic"}, default="pvalue"
        The rule that decides whether a term belongs.
    alpha : float, default=0.05
        The largest p-value of a term that belongs.
    zeros : array_like of bool or callable, default=None
        The structural zeros, as for `loglinear`.
    n_resamples : int, default=999
        The number of tables drawn from the current model; 0 gives Bonferroni's bound alone.
    rng : int, Generator or None, default=0
        The seed of the resampling.

    Returns
    -------
    TableSearch
        The chosen model, and the steps that led to it.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.stepwise_loglinear(tl.load_dataset("ucb_admissions"), "count", criterion="bic").fit.names
    ['gender:dept', 'admit:dept']
    """
    check_choice("direction", direction, ["forward", "backward"])
    check_choice("criterion", criterion, ["pvalue", "aic", "bic"])
    data = ContingencyTable(table, count, zeros)
    penalty = {"aic": 2, "bic": math.log(data.counts.sum())}.get(criterion)
    selector = TermSelector(data, alpha, n_resamples, np.random.default_rng(rng), penalty=penalty)
    if start is None:
        start = 1 if direction == "forward" else len(data.shape)
    if direction == "forward":
        return TableSearch(direction, *selector.run_steps(start, selector.add_margin))
    test_count = sum(len(term) > 1 for term in compute_closure(data.parse_margins(start)))
    selector.check_cost(test_count)
    drop_margin = partial(selector.drop_margin, test_count=test_count)
    return TableSearch(direction, *selector.run_steps(start, drop_margin))


def discrete_pursuit(
    table: TableLike,
    count: Hashable | None = None,
    *,
    among: str | tuple[str, ...] = ("margins", "parities"),
    partitions: Mapping[str, CellValues] | None = None,
    max_order: int | None = None,
    start: MarginsLike = 1,
    alpha: float = 0.05,
    zeros: CellValues | None = None,
    n_resamples: int = 999,
    rng: Seed = 0,
) -> TableSearch:
    """Add, one at a time, the partition of the cells on which data and model differ most.

    This is Diaconis's (1983) projection pursuit, fitted as Hastie & Tibshirani (1985, Section 2)
    suggest. The statistic is 2N times the relative entropy of the data's marginal from the model's.
    Of the significant partitions, the one with the most per degree of freedom is added.

    Parameters
    ----------
    table : array_like, DataFrame or Series
        The counts or cases, as for `loglinear`.
    count : str, default=None
        The column of counts. By default each row of a frame is one case.
    among : str or tuple of str, default=("margins", "parities")
        The types of candidate: margins, and parities of sums of two-level variables.
    partitions : dict, default=None
        Further candidates by name, as for `loglinear`.
    max_order : int, default=None
        The most variables in a margin or a parity; by default all.
    start : int or list, default=1
        The first model's margins: 1 is independence, and 0 the uniform model.
    alpha : float, default=0.05
        The largest p-value, allowing for the search, of a term that is added.
    zeros : array_like of bool or callable, default=None
        The structural zeros, as for `loglinear`.
    n_resamples : int, default=999
        The number of tables drawn from the current model; 0 gives Bonferroni's bound alone.
    rng : int, Generator or None, default=0
        The seed of the resampling.

    Returns
    -------
    TableSearch
        The chosen model, and the steps that led to it.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> odd = np.indices((2, 2, 2, 2))[1:].sum(axis=0) % 2
    >>> tl.discrete_pursuit(10 + 20 * odd).fit.names
    ['0', '1', '2', '3', 'parity of 1, 2, 3']
    """
    data = ContingencyTable(table, count, zeros)
    selector = TermSelector(data, alpha, n_resamples, np.random.default_rng(rng), refit=False)
    candidates = [data.add_partition(*item) for item in (partitions or {}).items()]
    max_order = len(data.shape) if max_order is None else max_order
    check_scalar("max_order", max_order, 1, integer=True)
    for kind in [among] if isinstance(among, str) else among:
        check_choice("among", kind, ["margins", "parities"])
        axes = [axis for axis, n in enumerate(data.shape) if kind == "margins" or n == 2]
        orders = range(1 if kind == "margins" else 2, min(max_order, len(axes)) + 1)
        selector.check_cost(len(candidates) + sum(math.comb(len(axes), n) for n in orders))
        for term in (margin for n in orders for margin in combinations(axes, n)):
            if kind == "parities":
                parity = np.bitwise_count(data.get_labels(term)) % 2
                name = f"parity of {data.format_term(term, ', ')}"
                term = data.add_partition(name, parity, parity.shape)
            candidates.append(term)
    if not candidates:
        raise ValueError(f"among={among!r} has no candidates here; add 'margins' or partitions=.")
    add_term = partial(selector.add_term, candidates=candidates)
    return TableSearch("pursuit", *selector.run_steps(start, add_term))
