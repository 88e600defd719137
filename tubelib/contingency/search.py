"""The steps of a search among log-linear models, with p-values that allow for the search."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, kl_div

from tubelib._utils.resampling import compute_resampled_pvalue, resample
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_max_size, check_scalar
from tubelib.contingency.design import compute_closure, compute_rank
from tubelib.contingency.loglinear import LogLinear, fit_terms
from tubelib.contingency.scaling import Margin, MarginConstraint, scale_to_margins
from tubelib.contingency.table import ContingencyTable, MarginsLike

MAX_CANDIDATE_COUNT = 20_000
MAX_OPERATION_COUNT = 3 * 10**10  # candidates x cells x tables in one step
SCORE_DECIMALS = 6  # Scores that agree to this many decimals are tied.


class SearchStep(NamedTuple):
    """A term to add or drop, its test, whether the step is taken, and the model after it."""

    term: str
    statistic: float
    term_df: int
    pvalue: float
    taken: bool
    fit: LogLinear


@dataclass
class TermSelector:
    """The rules of a search. A candidate is scored after a `refit`, or by its marginal alone."""

    table: ContingencyTable
    alpha: float
    n_resamples: int
    rng: np.random.Generator
    refit: bool = True
    penalty: float | None = None  # for each parameter, if AIC or BIC decides

    def __post_init__(self) -> None:
        if (self.table.counts % 1).any():
            raise ValueError("A search needs whole counts, not proportions or weights.")
        check_scalar("alpha", self.alpha, 0, 1, closed=(False, True))
        if self.n_resamples != 0:
            remedy = "Fewer cannot reach alpha; 0 gives Bonferroni's bound."
            check_scalar("n_resamples", self.n_resamples, 1 / self.alpha - 1, remedy=remedy)

    def check_cost(self, candidate_count: int) -> None:
        """Refuse a step that has too many candidates for the table."""
        remedy = "Lower n_resamples (0 for Bonferroni's bound) or the order of the terms."
        cost = candidate_count * self.table.counts.size * (1 + self.n_resamples)
        check_max_size("The candidate count", candidate_count, MAX_CANDIDATE_COUNT, remedy)
        check_max_size("Candidates x cells x resamples", cost, MAX_OPERATION_COUNT, remedy)

    def run_steps(
        self, start: MarginsLike, propose_step: Callable[[LogLinear], SearchStep | None]
    ) -> tuple[LogLinear, pd.DataFrame]:
        """Take steps until there is none, or one is not taken; return the model and the path."""
        fit = fit_terms(self.table, self.table.parse_margins(start))
        steps = [SearchStep("start", np.nan, 0, np.nan, True, fit)]
        while steps[-1].taken and (step := propose_step(fit)):
            steps.append(step)
            fit = step.fit if step.taken else fit
        path = pd.DataFrame(steps).drop(columns="fit").rename_axis("step")
        naive = [chdtrc(s.term_df, s.statistic) if s.term_df else 1 for s in steps[1:]]
        path.insert(3, "naive_pvalue", [np.nan, *naive])
        return fit, path.assign(g2=[s.fit.g2 for s in steps], df=[s.fit.df for s in steps])

    def add_margin(self, fit: LogLinear) -> SearchStep | None:
        """Propose the best of the margins whose lower margins are all in the model."""
        included = compute_closure(fit.margins)
        axes = range(len(self.table.shape))
        larger = {tuple(sorted({*margin, axis})) for margin in included for axis in axes} - included
        candidates = [m for m in sorted(larger) if included.issuperset(combinations(m, len(m) - 1))]
        return self.add_term(fit, candidates)

    def add_term(self, fit: LogLinear, candidates: list[Margin]) -> SearchStep | None:
        """Propose the best of the `candidates`."""
        self.check_cost(len(candidates))
        df = np.array([self._count_added_parameters(fit, term) for term in candidates])
        if not (fit.df and df.any()):
            return None
        candidates = list(compress(candidates, df))
        df = df[df > 0]
        statistics = self._compute_statistics(fit, candidates, self.table.counts[..., None])[0]
        scores = self._compute_scores(statistics, df)
        pvalues = np.minimum(1, chdtrc(df, statistics) * len(df))
        if self.n_resamples:
            null = self._compute_scores(self._resample_statistics(fit, candidates), df).max(axis=1)
            pvalues = compute_resampled_pvalue(scores - 10**-SCORE_DECIMALS, null)
        if not self.refit and pvalues.min() <= self.alpha:
            # A large margin sums the signals of all within it, and would always score highest.
            scores = np.where(pvalues <= self.alpha, statistics / df, -1)
        best = int(np.argmax(scores.round(SCORE_DECIMALS)))
        taken = pvalues[best] <= self.alpha if self.penalty is None else scores[best] > 0
        name = f"add {self.table.format_term(candidates[best])}"
        new_fit = fit_terms(self.table, [*fit.margins, candidates[best]])
        return SearchStep(name, statistics[best], df[best], pvalues[best], taken, new_fit)

    def drop_margin(self, fit: LogLinear, test_count: int) -> SearchStep | None:
        """Propose to drop the least significant margin, with a p-value for `test_count` tests."""

        def remove_term(term: Margin) -> tuple[float, Margin, float, int, LogLinear]:
            others = [margin for margin in fit.margins if margin != term]
            reduced = fit_terms(self.table, [*others, *combinations(term, len(term) - 1)])
            statistic = max(0, reduced.g2 - fit.g2)
            df = self._count_added_parameters(reduced, term)
            score = self._compute_scores(statistic, df).round(SCORE_DECIMALS) if df else -np.inf
            return float(score), term, statistic, df, reduced

        options = (remove_term(margin) for margin in fit.margins if len(margin) > 1)
        if not (least_significant := min(options, key=lambda option: option[0], default=None)):
            return None
        score, term, statistic, df, reduced = least_significant
        pvalue = min(1, test_count * chdtrc(df, statistic)) if df else 1
        if pvalue <= self.alpha and self.n_resamples:
            inflation = max(1, self._resample_statistics(reduced, [term]).mean() / df)
            pvalue = min(1, test_count * chdtrc(df, statistic / inflation))
        taken = pvalue > self.alpha if self.penalty is None else score <= 0
        name = f"drop {self.table.format_term(term)}"
        return SearchStep(name, statistic, df, pvalue, taken, reduced)

    def _count_added_parameters(self, fit: LogLinear, term: Margin) -> int:
        """Count exactly if `refit`; pursuit has many candidates, and ignores the fitted zeros."""
        if self.refit:
            support = fit.expected > 0
            rank = compute_rank(self.table, [*fit.margins, term], support)
            return fit.df - (int(support.sum()) - rank)
        effects = compute_closure([term]) - compute_closure(fit.margins)
        return sum(math.prod(len(self.table.levels[j]) - 1 for j in effect) for effect in effects)

    def _compute_scores(self, statistic: Array | float, df: Array | int) -> Array:
        """Return the fall in AIC or BIC, or a normal score of the chi-square tail: no underflow."""
        if self.penalty is not None:
            return np.subtract(statistic, self.penalty * df)
        root = np.sqrt(2 * kl_div(df / 2, np.maximum(statistic, 1e-9) / 2).clip(0))
        return np.sign(statistic - df) * root + np.sqrt(2 / (9 * df))

    def _resample_statistics(self, fit: LogLinear, candidates: list[Margin]) -> Array:
        """Return the candidates' statistics on tables drawn from the fit, a row for each table."""
        total = int(self.table.counts.sum())
        probabilities = fit.expected.ravel() / fit.expected.sum()
        support = probabilities > 0

        def draw_statistics(generator: np.random.Generator, size: int) -> Array:
            tables = np.zeros((probabilities.size, size))
            tables[support] = generator.multinomial(total, probabilities[support], size).T
            return self._compute_statistics(fit, candidates, tables.reshape(*self.table.shape, -1))

        batch = max(1, min(250, 2**20 // probabilities.size))
        return resample(draw_statistics, self.n_resamples, batch=batch, rng=self.rng)

    def _compute_statistics(self, fit: LogLinear, candidates: list[Margin], tables: Array) -> Array:
        """Return a statistic for each table, stacked on the last axis, and each candidate."""
        table_count = tables.shape[-1]

        def build_constraint(term: Margin) -> MarginConstraint:
            labels = self.table.get_labels(term)[..., None] * table_count + np.arange(table_count)
            return MarginConstraint.from_data(labels, tables)

        # It is enough to match each marginal to 1% of its sampling error.
        scale = partial(scale_to_margins, tol=0.01 / math.sqrt(fit.expected.sum()), max_sweeps=100)
        constraints = list(map(build_constraint, fit.margins))
        model = scale(np.broadcast_to(fit.expected[..., None], tables.shape), constraints).model
        statistics = []
        for added in map(build_constraint, candidates):
            if self.refit:
                larger_model = scale(model, [added, *constraints]).model
                ratio = np.divide(larger_model, model, np.ones_like(model), where=larger_model > 0)
                gain = tables * np.log(ratio) - (larger_model - model)
            else:
                gain = kl_div(added.target, added.compute_marginal(model))
            statistics.append(2 * gain.reshape(-1, table_count).sum(axis=0).clip(0))
        return np.transpose(statistics)
