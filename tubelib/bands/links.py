"""Link functions: monotone maps between the mean and the scale on which a band is symmetric."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from statsmodels.genmod import families
lazy from statsmodels.genmod.families import links

from tubelib._utils.typing import Array

type Interval = tuple[float, float]
type StatsmodelsLink = links.Link

REAL_LINE = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Link:
    """An increasing or decreasing link function, with the interval on which it is invertible."""

    to_link: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    inverse_derivative: Callable[[Array], Array]
    bounds: Interval = REAL_LINE  # of the linear predictor
    bound_means: Interval = REAL_LINE  # the mean at each of the bounds
    #: Whether the link is odd, with a second branch for negative means beyond a pole at 0.
    has_pole: bool = False

    def to_response(self, predictor: Array, estimate: Array) -> Array:
        """Return the mean at a linear `predictor`, clipped to the branch that holds `estimate`."""
        sign = np.where(self.has_pole & (estimate < 0), -1, 1)
        predictor = sign * predictor
        with np.errstate(all="ignore"):
            means = self.inverse(np.clip(predictor, *self.bounds))
        is_beyond = [predictor <= self.bounds[0], predictor >= self.bounds[1]]
        return sign * np.select(is_beyond, self.bound_means, means)

    @property
    def null(self) -> float | None:
        """The mean at a linear predictor of 0, if that is inside the bounds."""
        return float(self.inverse(np.zeros(1))[0]) if self.bounds[0] < 0 < self.bounds[1] else None


LOG_LINK = Link(np.log, np.exp, np.exp, bound_means=(0.0, math.inf))


def convert_link(link: StatsmodelsLink | None, mean_range: Interval = REAL_LINE) -> Link | None:
    """Return the `Link` of a statsmodels link for a mean in `mean_range`; None for the identity."""
    if link is None:
        return None
    if not isinstance(link, links.Link):
        raise TypeError(f"link={link!r} is not a link; use one such as sm.families.links.Log().")
    low, high = mean_range
    if isinstance(link, links.Power) and link.power == 1:
        if mean_range == REAL_LINE:
            return None
        return Link(link, link.inverse, link.inverse_deriv, mean_range, mean_range)
    means = np.array([max(low, 0.0), high])
    with np.errstate(all="ignore"):
        if isinstance(link, links.Power):
            bounds = means**link.power
        elif isinstance(link, links.Log):
            bounds = np.log(means)
        elif isinstance(link, links.NegativeBinomial):
            bounds = -np.log1p(1 / (link.alpha * means))
        elif isinstance(link, links.LogC):
            means = np.array([low, min(high, 1.0)])
            bounds = np.log1p(-means)
        else:  # an inverse distribution function, or the user's own link
            bounds = np.array(REAL_LINE)
            means = np.array([0.0, 1.0]) if isinstance(link, links.Logit) else link.inverse(bounds)
    order = np.argsort(bounds)
    has_pole = isinstance(link, links.Power) and link.power == -1 and low < 0
    return Link(
        link, link.inverse, link.inverse_deriv, tuple(bounds[order]), tuple(means[order]), has_pole
    )


def convert_family_link(family: families.Family) -> Link | None:
    """Return the `Link` of a statsmodels family, limited to the range of its mean."""
    if isinstance(family, families.Gaussian):
        return convert_link(family.link)
    return convert_link(
        family.link, (0.0, 1.0 if isinstance(family, families.Binomial) else math.inf)
    )
