"""The bounds (2.15) and (2.17), which bound the tail of W and integrate over R in T = R W.

R^2 is chi-square on d degrees of freedom, or d times an F variate if sigma is estimated.
"""

import math

import numpy as np
from scipy import special

from tubelib._utils.typing import Array
from tubelib.geometry.sphere_curves import BaseSphereCurve
from tubelib.maxima.marginals import Cosine, Student
from tubelib.maxima.roots import solve_critical_value
from tubelib.maxima.union import ShapeUnion

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_PANEL_EDGES = 0.005 * np.sinh(np.linspace(-10, 10, 81))  # about the integrand's peak


class RadialBound:
    """A bound on the tail of W that changes its form at one level, and the bound on that of T.

    For "naiman" it is min(1, b), with b the tube formula. For "refined" it is b in tubes that
    overlap, and Hotelling's formula, which has no caps if the curve is closed, in narrower ones.
    """

    def __init__(self, shape: ShapeUnion, cosine: Cosine, method: str) -> None:
        self._shape = shape
        self._cosine = cosine
        self._method = method
        if method == "naiman":
            if shape.surfaces:
                raise ValueError('method="naiman" is for curves; for a surface use "exact".')
            self._breakpoint = solve_critical_value(
                lambda c: shape.compute_log_count(cosine, c) if c > 0 else 1, 1
            )
        elif isinstance(shape.only_part, BaseSphereCurve):
            angle = shape.only_part.first_overlap(sides=shape.sides).radius
            self._breakpoint = math.sqrt(cosine.df) / (math.tan(angle) + 1e-100)
        else:
            raise ValueError('method="refined" needs one curve; for other shapes use "tube".')

    def logsf(self, marginal: Student, c: float, *, overlapping: bool = False) -> float:
        """Return the log of (2.14), or of its part from tubes wider than at the breakpoint."""
        if isinstance(marginal, Cosine):
            return float(self._bound_cosine_tail(np.array(c)))
        # The variable of integration y is the log tangent of the tube's angle; it has one peak.
        d = self._shape.dim
        df = marginal.df
        c = min(max(c, 1e-50), 1e50)
        peak_y = math.log(d * (1 / c**2 + 1 / df)) / 2
        break_y = math.log(math.sqrt(d - 1) / max(self._breakpoint, 1e-30))
        edges = np.union1d(peak_y + _PANEL_EDGES, break_y)
        half_widths = np.diff(edges)[:, None] / 2
        y = edges[:-1, None] + half_widths * (_NODES + 1)
        r2 = c**2 * (1 + np.exp(2 * y))
        if df == math.inf:
            log_density = d / 2 * np.log(r2 / 2) - r2 / 2 - special.gammaln(d / 2)
        else:
            log_density = d / 2 * np.log(r2 / df) - (d + df) / 2 * np.log1p(r2 / df)
            log_density -= special.betaln(d / 2, df / 2)
        log_density += np.log(2 * special.expit(2 * y))  # the Jacobian from log R^2 to y
        terms = self._bound_cosine_tail(math.sqrt(d - 1) * np.exp(-y)) + log_density
        weights = half_widths * _WEIGHTS * (y > break_y if overlapping else 1)
        return float(special.logsumexp(terms, b=weights))

    def _bound_cosine_tail(self, t: Array) -> Array:
        """Return the log of the bound on P(W > w), for the t statistics of w."""
        shape = self._shape
        bound = shape.compute_log_count(self._cosine, t)
        if self._method == "naiman":
            return np.minimum(bound, 0)
        without_caps = self._cosine.compute_log_count((0, shape.sides * shape.length, 0), t)
        return np.where(shape.curves[0].closed & (t > self._breakpoint), without_caps, bound)
