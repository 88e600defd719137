"""Curves on the unit sphere and where their tubes overlap (JJ Sections 2A and 4)."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice, check_shape
from tubelib.geometry import sphere
from tubelib.geometry.curves import BaseCurve, Overlap, Projection
from tubelib.geometry.shape import DirectionMap, Shape, TubeCoefficients, VectorFunction


class BaseSphereCurve(BaseCurve, Shape):
    """The geometry of `SphereCurve`, which adds the probability of a tube."""

    manifold_dim = 1
    _spherical = True

    def __init__(
        self,
        f: VectorFunction,
        interval: ArrayLike,
        cov: ArrayLike | None = None,
        *,
        closed: bool = False,
        breaks: ArrayLike = (),
        gaps: bool = False,
    ) -> None:
        self._directions = DirectionMap(f, cov, gaps)
        super().__init__(f, interval, closed=closed, breaks=breaks, gaps=gaps)
        self.rank = self._directions.rank or self.dim

    def local_angle(self) -> float:
        """Compute the angle of the first local overlap, (4.3).

        Returns
        -------
        float
            The angle in radians. Its cotangent is the largest geodesic curvature.
        """
        return self._build_overlap(self._search.local).radius

    def critical_angle(self, *, shift_invariant: bool = False) -> float:
        """Compute the largest angle at which the tube does not overlap itself (Proposition 4.3).

        Parameters
        ----------
        shift_invariant : bool, default=False
            If gamma(s)'gamma(t) depends on s - t alone, as in (4.5), search the lags only, which
            is faster. The assumption is checked.

        Returns
        -------
        float
            The angle in radians.
        """
        if not shift_invariant:
            return self._first_overlap.radius
        self._check_shift_invariant()
        return self._build_overlap(self._search.find_first(shift_invariant=True)).radius

    def antipodal_angle(self, *, shift_invariant: bool = False) -> float:
        """Compute the largest angle at which the tubes about gamma and -gamma are disjoint, (4.7).

        Parameters
        ----------
        shift_invariant : bool, default=False
            If gamma(s)'gamma(t) depends on s - t alone, as in (4.5), search the lags only, which
            is faster. The assumption is checked.

        Returns
        -------
        float
            The angle in radians.
        """
        if not shift_invariant:
            return self._antipodal_overlap.radius
        self._check_shift_invariant()
        return self._build_overlap(self._search.find_antipodal(shift_invariant=True)).radius

    def first_overlap(self, *, sides: int = 1) -> Overlap:
        """Find where and how a growing tube first touches itself.

        Parameters
        ----------
        sides : {1, 2}, default=1
            With 2, contact with the tube about -gamma counts too.

        Returns
        -------
        Overlap
            The critical angle, the kind of contact and its two parameters.
        """
        check_choice("sides", sides, [1, 2])
        if sides == 2 and self._antipodal_overlap.radius < self._first_overlap.radius:
            return self._antipodal_overlap
        return self._first_overlap

    def project(self, u: ArrayLike, *, sides: int = 1) -> Projection:
        """Find the point of the curve that is nearest to a direction.

        Parameters
        ----------
        u : array_like of shape (d,)
            The direction; any length but 0.
        sides : {1, 2}, default=1
            With 2, search -gamma too.

        Returns
        -------
        Projection
            The nearest point, its angle from `u`, and whether it is certain to be the only one.
        """
        check_shape("u", u, (self.dim,), "For many directions use cosines().")
        radius = self.first_overlap(sides=sides).radius
        target = sphere.normalize_directions(u, "u")[0]
        projections = [self._project(target, radius, sign) for sign in (1, -1)[:sides]]
        return min(projections, key=lambda projection: projection.distance)

    def cosines(self, u: ArrayLike, *, sides: int = 1) -> Array:
        """Compute the largest cosine of each direction with the curve: W of (2.2).

        Parameters
        ----------
        u : array_like of shape (m, d)
            A direction in each row.
        sides : {1, 2}, default=1
            With 2, take the cosines in absolute value.

        Returns
        -------
        ndarray of shape (m,)
            The cosines, to about 1e-4.
        """
        check_choice("sides", sides, [1, 2])
        points = np.concatenate(self.discretize(0.02, turn=0.02))
        directions = sphere.normalize_directions(u, "u", self.dim)
        return sphere.compute_max_cosines(points, directions, sides)

    def tube_coefficients(self, sides: int = 1) -> TubeCoefficients:
        """Return what the tube formula multiplies.

        Parameters
        ----------
        sides : {1, 2}, default=1
            With 2, a jump to the antipode does not start a new arc.

        Returns
        -------
        tuple of float
            The number of separate arcs (each has one cap), the length, and an area of 0.
        """
        values = self._path.values
        panels = self._path.find_panels(self._path.starts[1:])
        jumps = sphere.compute_angles(values[panels - 1, -1], values[panels, 0], sides)
        return 1 + int((jumps > 1e-3).sum()), self.length, 0.0

    def _evaluate(self, t: Array) -> Array:
        return self._directions(t)

    @cached_property
    def _antipodal_overlap(self) -> Overlap:
        return self._build_overlap(self._search.find_antipodal())

    def _check_shift_invariant(self) -> None:
        points = self(np.linspace(*self.interval, 38))
        cosines = points @ points.T
        change = np.abs(cosines[1:, 1:] - cosines[:-1, :-1]).max()
        if not change < 1e-9:
            raise ValueError(
                f"A shift of s and t changes gamma(s)'gamma(t) by {change:.2g}, so the curve is "
                "not shift-invariant. Pass shift_invariant=False."
            )
