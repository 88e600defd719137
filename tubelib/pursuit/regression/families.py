"""Likelihoods for local scoring (HT Section 3). Each scores a predictor eta of its response."""

from collections.abc import Callable
from copy import copy
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import xlogy
lazy from statsmodels.genmod.families import links

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice

type FamilyName = Literal["gaussian", "binomial", "poisson", "gamma", "quasi"]
type Ties = Literal["efron", "breslow"]
type VarianceFunction = Callable[[Array], Array]

MAX_LEVERAGE = 0.9  # limits the inflation of a residual in the wild bootstrap


class FamilyDefinition(NamedTuple):
    """The default link, the variance function and the deviance of one row."""

    link: str
    variance: VarianceFunction
    unit_deviance: Callable[[Array, Array], Array] | None


FAMILIES = {
    "gaussian": FamilyDefinition("identity", np.ones_like, lambda y, mu: (y - mu) ** 2),
    "binomial": FamilyDefinition(
        "logit",
        lambda mu: mu * (1 - mu),
        lambda y, mu: 2 * (xlogy(y, y / mu) + xlogy(1 - y, (1 - y) / (1 - mu))),
    ),
    "poisson": FamilyDefinition("log", np.positive, lambda y, mu: 2 * (xlogy(y, y / mu) - y + mu)),
    "gamma": FamilyDefinition("log", np.square, lambda y, mu: 2 * (y / mu - 1 - np.log(y / mu))),
    "quasi": FamilyDefinition("identity", np.ones_like, None),
}


def resolve_link(family: FamilyName, link: str | links.Link | None) -> links.Link | None:
    """Return the statsmodels link that `link` names, or None for least squares."""
    check_choice("family", family, FAMILIES)
    link = link or FAMILIES[family].link
    if (family, link) == ("gaussian", "identity"):
        return None
    if isinstance(link, links.Link):
        return link
    check_choice("link", link, ("identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt"))
    class_name = {"cloglog": "CLogLog", "inverse": "InversePower"}.get(link, link.title())
    return getattr(links, class_name)()


class Likelihood:
    """Least squares for a response `y` whose row i counts as `counts[i]` rows.

    `null_eta` is the best constant predictor. Subclasses give the other likelihoods.
    """

    has_known_dispersion = False

    def __init__(self, y: Array, counts: Array) -> None:
        self.y = y
        self.counts = counts
        self.null_eta = float(counts @ y / counts.sum())

    def compute_deviance(self, eta: Array) -> float:
        """Return the deviance, which is infinite or NaN if `eta` is out of range."""
        return float(self.counts @ (self.y - eta) ** 2)

    def linearize(self, eta: Array) -> tuple[Array, Array]:
        """Return the working residuals and weights of one scoring step."""
        return self.y - eta, self.counts

    def reweight(self, counts: Array) -> Self:
        """Return the likelihood of the same response with other counts."""
        likelihood = copy(self)
        likelihood.counts = counts
        return likelihood

    def simulate_response(self, eta: Array, leverage: Array, rng: np.random.Generator) -> Array:
        """Draw a response whose true predictor is `eta`."""
        return _draw_wild_bootstrap(self.y, eta, leverage, rng)


def _draw_wild_bootstrap(y: Array, mean: Array, leverage: Array, rng: np.random.Generator) -> Array:
    """Give each row its own leave-one-out residual with a random sign, which keeps its variance."""
    signs = rng.choice([-1.0, 1.0], len(y))
    return mean + signs / (1 - leverage.clip(max=MAX_LEVERAGE)) * (y - mean)


class QuasiLikelihood(Likelihood):
    """A response known by its link and its variance function, as in a generalised linear model.

    If some y lies at the edge of its range, `shrinkage` moves every y that fraction of the way to
    the mean, and less if the mean is over 1. It acts as a conjugate prior, which keeps eta finite
    where classes separate or all counts are zero.
    """

    def __init__(
        self,
        y: Array,
        counts: Array,
        family: FamilyName,
        link: links.Link,
        variance: VarianceFunction | None = None,
        shrinkage: float = 0.0,
    ) -> None:
        super().__init__(y, counts)
        mean = np.array([self.null_eta])
        self.link = link
        self.variance = variance or FAMILIES[family].variance
        self._unit_deviance = FAMILIES[family].unit_deviance or self._integrate_unit_deviance
        self.has_known_dispersion = family == "binomial" and bool(np.isin(y, (0, 1)).all())
        with np.errstate(all="ignore"):
            variances = self.variance(y)
            self.null_eta = float(link(mean)[0])
            is_valid_mean = self.variance(mean) > 0 and np.isclose(link.inverse(link(mean)), mean)
        is_invalid = ~(variances >= 0) | ((y <= 0) & (family == "gamma"))
        if is_invalid.any():
            raise ValueError(
                f"y holds {y[is_invalid][0]:g}, outside the range of family={family!r}. Use "
                "'poisson' for y >= 0, 'gamma' for y > 0, 'binomial' for 0 <= y <= 1."
            )
        if not is_valid_mean:
            raise ValueError(
                f"The mean of y, {mean[0]:g}, is at or past the edge of what family={family!r} "
                "and its link allow; check y, or choose another family or link."
            )
        if (variances == 0).any():
            self.y = y + shrinkage * (mean - y) / max(mean[0], 1)

    @np.errstate(all="ignore")
    def compute_deviance(self, eta: Array) -> float:
        mean = self._compute_mean(eta)
        if not (self.variance(mean) > 0).all():
            return np.inf
        return float(self.counts @ self._unit_deviance(self.y, mean))

    def linearize(self, eta: Array) -> tuple[Array, Array]:
        mean = self._compute_mean(eta)
        derivative = self.link.deriv(mean)
        return (self.y - mean) * derivative, self.counts / (derivative**2 * self.variance(mean))

    def simulate_response(self, eta: Array, leverage: Array, rng: np.random.Generator) -> Array:
        mean = self._compute_mean(eta)
        variance = self.variance(mean)
        dispersion = 1.0 if self.has_known_dispersion else np.mean((self.y - mean) ** 2 / variance)
        is_nonnegative, is_proportion = self.variance(np.array([0.0, 1.0])) == 0
        if is_proportion:
            trial_count = max(round(1 / dispersion), 1)
            return rng.binomial(trial_count, mean) / trial_count
        if is_nonnegative:
            scale = dispersion * variance / mean
            return scale * (rng.gamma if self.y.all() else rng.poisson)(mean / scale)
        return _draw_wild_bootstrap(self.y, mean, leverage, rng)

    @np.errstate(over="ignore")
    def _compute_mean(self, eta: Array) -> Array:
        mean = self.link.inverse(eta)
        return np.clip(mean, 1e-15, 1 - 1e-15) if self.has_known_dispersion else mean

    def _integrate_unit_deviance(self, y: Array, mean: Array) -> Array:
        """Integrate 2 (y - s) / V(s) from `mean` to `y`, with s = y + (mean - y) u^2."""
        nodes, weights = np.polynomial.legendre.leggauss(16)
        rule = zip((nodes + 1) / 2, weights, strict=True)
        integral = sum(weight * u**3 / self.variance(y + (mean - y) * u**2) for u, weight in rule)
        return 2 * (mean - y) ** 2 * integral


class PartialLikelihood(Likelihood):
    """Cox's likelihood of censored times; its deviance is minus twice its logarithm.

    `shrinkage` is the precision of a normal prior on each eta about their mean. Without it, eta
    would diverge for the earliest event and the longest survivor.
    """

    has_known_dispersion = True

    def __init__(
        self, time: Array, event: Array, counts: Array, ties: Ties = "efron", shrinkage: float = 0.0
    ) -> None:
        check_choice("ties", ties, ("efron", "breslow"))
        self.y = event
        self.counts = counts
        self.null_eta = 0.0
        self.shrinkage = shrinkage
        self.times, self._time_index = np.unique(time, return_inverse=True)
        # Efron gives d tied events d risk sets, with 0, 1/d, ... of their risk removed. As in R's
        # coxph, d counts rows, and each event has their mean weight.
        self._event_index = np.sort(self._time_index[event > 0])
        self._tie_count = np.bincount(self._event_index)[self._event_index]
        first_tied = np.searchsorted(self._event_index, self._event_index)
        tie_rank = np.arange(len(first_tied)) - first_tied
        self._removed = tie_rank / self._tie_count if ties == "efron" else np.zeros(len(tie_rank))

    @np.errstate(all="ignore")
    def compute_deviance(self, eta: Array) -> float:
        weights, at_risk = self._compute_risk_sets(eta)
        row_terms = self.counts @ (eta * (self._compute_prior_gradient(eta) - 2 * self.y))
        return float(2 * weights @ np.log(at_risk) + row_terms)

    def compute_hazard(self, eta: Array, fraction: Array | float = 1.0) -> Array:
        """Return the jumps of the baseline cumulative hazard at `times`."""
        weights, at_risk = self._compute_risk_sets(eta)
        return np.bincount(self._event_index, fraction * weights / at_risk, len(self.times))

    def linearize(self, eta: Array) -> tuple[Array, Array]:
        exposure = self.compute_hazard(eta).cumsum()[self._time_index]
        exposure -= self.y * self.compute_hazard(eta, self._removed)[self._time_index]
        expected = np.exp(eta) * exposure + 1e-12
        weight = expected + self.shrinkage
        residual = (self.y - expected - self._compute_prior_gradient(eta)) / weight
        return residual, self.counts * weight

    @np.errstate(over="ignore")
    def simulate_response(self, eta: Array, leverage: Array, rng: np.random.Generator) -> Array:
        """Draw (time, event). A censored row keeps its censoring time; others draw a later one."""
        censoring = PartialLikelihood(self.times[self._time_index], 1 - self.y, self.counts)
        censoring_hazard = censoring.compute_hazard(np.zeros_like(eta)).cumsum()
        event_hazard = rng.exponential(size=len(eta)) / np.exp(eta)
        event_index = np.searchsorted(self.compute_hazard(eta).cumsum(), event_hazard)
        later_hazard = censoring_hazard[self._time_index] + rng.exponential(size=len(eta))
        later = np.searchsorted(censoring_hazard, later_hazard)
        limit = np.where(self.y, later.clip(max=len(self.times) - 1), self._time_index)
        return np.c_[self.times[np.minimum(event_index, limit)], event_index <= limit]

    def _compute_prior_gradient(self, eta: Array) -> Array:
        return self.shrinkage * (eta - self.counts @ eta / self.counts.sum())

    def _compute_risk_sets(self, eta: Array) -> tuple[Array, Array]:
        """Return the weight of each event, and the total risk in its risk set."""
        risk = self.counts * np.exp(eta)
        surviving = np.bincount(self._time_index, risk)[::-1].cumsum()[::-1][self._event_index]
        failing = np.bincount(self._time_index, risk * self.y)[self._event_index]
        weights = np.bincount(self._time_index, self.counts * self.y)[self._event_index]
        return weights / self._tie_count, surviving - self._removed * failing
