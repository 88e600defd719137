"""The public shapes: curves and surfaces on the sphere, with the probability of their tubes.

Beyond the first overlap a tube has no formula, and its probability comes from `Maximum`.
"""

import math
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice
from tubelib.geometry import sphere
from tubelib.geometry.shape import Shape
from tubelib.geometry.sphere_curves import BaseSphereCurve
from tubelib.geometry.surfaces import BaseSphereSurface
from tubelib.maxima.exact import TAIL_ERROR
from tubelib.maxima.maximum import Maximum

type TubeMethod = Literal["exact", "hotelling", "naiman", "weyl", "leading"]

_FORMULAS = {1: ["hotelling", "naiman"], 2: ["weyl", "leading"]}  # by manifold_dim


class TubeMixin(Shape):
    """The size of the tube about a curve or a surface."""

    def tube_probability(
        self, theta: ArrayLike, method: TubeMethod = "exact", *, sides: int = 1
    ) -> Array:
        """Compute the fraction of the sphere within an angle of the shape.

        Parameters
        ----------
        theta : float or array_like
            The angular radius of the tube, from 0 to pi/2.
        method : {"exact", "hotelling", "naiman", "weyl", "leading"}, default="exact"
            "exact" is the true fraction, from `Maximum`, with its relative standard error. The
            others are formulas of Johansen and Johnstone (1990), and may exceed 1. For a curve,
            "hotelling" is (2.4), right up to the critical angle, and "naiman" is (2.3), an upper
            bound at any angle. For a surface, "weyl" is Theorem 2.4 with the terms for edges and
            corners, right until the tube overlaps itself and not a bound beyond, and "leading" is
            Corollary 2.5.
        sides : {1, 2}, default=1
            With 2, include the tube about the shape's reflection in the origin.

        Returns
        -------
        float or ndarray
            The fraction at each angle.
        """
        check_choice("method", method, ["exact", *_FORMULAS[self.manifold_dim]])
        check_choice("sides", sides, [1, 2])
        theta = sphere.check_angle(theta)
        if method == "exact":
            estimate = partial(self._estimate_probability, Maximum(self, sides=sides))
            return sphere.map_scalars(estimate, theta, "theta")
        cap_count, length, area = self.tube_coefficients(sides)
        d = self.dim
        sine = np.sin(theta)
        cap = sphere.compute_cap_probability(np.cos(theta), d)
        section = special.betainc((d - 3) / 2, 1.5, sine**2) if d > 3 else 0 * sine + (d == 3)
        probability = area / (4 * math.pi) * section
        if method != "leading":
            probability += (length * sine ** (d - 2) - area * cap) / (2 * math.pi)
            probability += 0 if method == "hotelling" and self.closed else cap_count * cap
        return sides * probability

    def tube_volume(self, theta: ArrayLike, method: TubeMethod = "exact") -> Array:
        """Compute the volume of the tube: `tube_probability` times the area of the sphere.

        Parameters
        ----------
        theta : float or array_like
            The angular radius of the tube, from 0 to pi/2.
        method : {"exact", "hotelling", "naiman", "weyl", "leading"}, default="exact"
            As for `tube_probability`; the formulas are (2.1) and (2.19).

        Returns
        -------
        float or ndarray
            The volume at each angle.
        """
        return sphere.compute_sphere_area(self.dim) * self.tube_probability(theta, method)

    def _estimate_probability(self, maximum: Maximum, angle: float) -> float:
        has_interior = self.dim <= self.manifold_dim + 1
        if angle > 1e-5 or not (angle or has_interior):
            return float(maximum.cosine_sf(math.cos(angle)))
        # The cosine of so small an angle rounds to 1, but its t statistic is accurate.
        t = math.sqrt(self.dim - 1) / max(angle, sphere.TINY)
        return math.exp(maximum.statistic_logsf(t, error=TAIL_ERROR))


class SphereCurve(BaseSphereCurve, TubeMixin):
    """Measure the curve gamma(t) = cov^(1/2) f(t), scaled to unit length, and its tube.

    Parameters
    ----------
    f : callable
        Maps m parameter values to an (m, d) array. No derivatives are needed. A feature narrower
        than a hundredth of the interval may be missed unless a break marks it.
    interval : (float, float)
        The first and the last parameter.
    cov : array_like of shape (d, d), optional
        A covariance matrix, which may be singular. By default the identity.
    closed : bool, default=False
        Whether the ends meet.
    breaks : array_like, default=()
        Parameters of known corners or knots. Others are found, at some cost in time.
    gaps : bool, default=False
        Allow `f` to vanish or to jump, as the contrast with a reference point does. Parameters at
        which it is below 1e-7 of its greatest length are excluded, and a jump adds no length.

    Attributes
    ----------
    length : float
        The arc length on the sphere, in radians.
    dim : int
        The number of coordinates, d.
    rank : int
        The rank of `cov`, or d without one.
    interval : (float, float)
        The first and the last parameter.
    closed : bool
        Whether the curve is one closed loop.

    Notes
    -----
    Equation numbers are those of Johansen and Johnstone (1990), Sections 2A and 4.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> circle = tl.SphereCurve(
    ...     lambda t: np.c_[np.cos(t), np.sin(t), np.ones_like(t)], (0, 2 * np.pi), closed=True
    ... )
    >>> round(float(np.degrees(circle.critical_angle())), 4)
    45.0
    >>> round(float(circle.tube_probability(0.1, "hotelling")), 6)
    0.070593
    """


class SphereSurface(BaseSphereSurface, TubeMixin):
    """Measure the surface gamma(u, v) = cov^(1/2) f(u, v), scaled to unit length, and its tube.

    Parameters
    ----------
    f : callable
        Maps an (m, 2) array of parameters to an (m, d) array.
    box : ((float, float), (float, float))
        The range of each parameter. An edge may collapse to a point, as at a pole.
    cov : array_like of shape (d, d), optional
        A covariance matrix, which may be singular. By default the identity.
    periodic : (bool, bool), default=(False, False)
        For each parameter, whether the two ends of its range are identified.
    breaks : (array_like, array_like), default=((), ())
        For each parameter, its knots.
    gaps : bool, default=False
        Allow `f` to vanish, as for `SphereCurve`.

    Attributes
    ----------
    volume : float
        The area, Weyl's k_0.
    boundary_length : float
        The length of the boundary.
    euler_characteristic : int
        With the area and the boundary's length, all that the tube formula needs.
    curvature, edge_curvature, corner_angles : float
        The three terms of the Gauss-Bonnet theorem, whose sum is 2 pi times the Euler
        characteristic.
    k2 : float
        Weyl's second invariant, the integral of the Gaussian curvature less the sphere's own.

    Notes
    -----
    The formulas are those of Johansen and Johnstone (1990), Section 2F.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> box = [(0, 2 * np.pi), (0, 2 * np.pi)]
    >>> torus = tl.SphereSurface(lambda p: np.c_[np.cos(p), np.sin(p)], box, periodic=(True, True))
    >>> round(torus.volume / np.pi**2, 6), torus.euler_characteristic
    (2.0, 0)
    """
