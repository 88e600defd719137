"""The distribution of the maximum of a Gaussian process over a shape (JJ Sections 2C to 2E)."""

import math
from functools import cached_property, partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from tubelib._utils.linalg import (
    factor_covariance,
    split_blocks,
)
from tubelib._utils.result import Result
from tubelib._utils.typing import Array, Seed
from tubelib._utils.validation import check_choice, check_scalar
from tubelib.geometry import sphere
from tubelib.geometry.sphere import map_scalars
from tubelib.maxima.bounds import RadialBound
from tubelib.maxima.exact import ExactTail
from tubelib.maxima.marginals import Cosine, Student
from tubelib.maxima.roots import solve_critical_value
from tubelib.maxima.union import ShapeLike, ShapeUnion
lazy from tubelib.plots.maxima import plot_tails

type Method = Literal["exact", "tube", "naiman", "scheffe", "refined", "simulation"]

METHODS = get_args(Method.__value__)
_SIMULATION_SPACING = 0.02  # the largest cosine on this grid is the shape's to about 1e-4


class Maximum(Result):
    """Compute the distribution of T = max gamma'Z / V over the unit vectors gamma of a shape.

    Z is standard normal and df V^2 is an independent chi-square. The `cosine_` methods give the
    distribution of W = max gamma'U, for U uniform on the sphere; it does not involve df.

    Parameters
    ----------
    shape : SphereCurve, SphereSurface, array_like of shape (m, d), or a list of these
        The shape, or a list for a union. An array holds a direction in each row. A symmetric
        positive semi-definite matrix that is not diagonal is refused as ambiguous: pass a
        covariance to `Maximum.from_covariance`, and directions in a list, as ``[matrix]``.
    df : float, default=inf
        The degrees of freedom of the estimate of sigma; infinite if sigma is known.
    sides : {2, 1}, default=2
        2 for the maximum of the absolute value, 1 for the maximum itself.
    rng : int or numpy.random.Generator, default=0
        The seed of the methods "exact" and "simulation".
    dim : int, optional
        The dimension of the space of U, if the shape is given in coordinates of a subspace.
    simulations : int, default=10000
        The number of draws of W for the method "simulation".

    Attributes
    ----------
    df, sides, dim, simulations
        As given; `dim` defaults to the shape's number of coordinates.
    length : float
        The total length of the shape's curves.

    Notes
    -----
    The methods take a number or an array, and one of these values of `method`. Equation numbers
    are those of Johansen and Johnstone (1990).

    ============  ============================================================================
    "exact"       the true tail; relative standard error about 0.25% (surfaces 0.6%), monotone
    "tube"        the upper bound (2.16) or that of Section 2E; for a surface Weyl's formula,
                  which is an approximation
    "naiman"      the sharper upper bound (2.15)
    "scheffe"     the upper bound that replaces the shape by the whole sphere
    "refined"     the upper bound (2.17), which drops a closed curve's caps until it overlaps
    "simulation"  the paper's unbiased estimate from draws of W, with R integrated out
    ============  ============================================================================

    Examples
    --------
    A straight line's band over the whole axis is Scheffe's, as its curve is half a great circle.

    >>> import numpy as np
    >>> import tubelib as tl
    >>> T = tl.Maximum(tl.SphereCurve(lambda t: np.c_[np.cos(t), np.sin(t)], (0, np.pi)), df=18)
    >>> [round(T.isf(0.05, method), 3) for method in ("scheffe", "tube")]
    [2.666, 2.805]
    >>> abs(T.isf(0.05) - T.isf(0.05, "scheffe")) < 0.004
    True
    """

    def __init__(
        self,
        shape: ShapeLike,
        df: float = math.inf,
        *,
        sides: int = 2,
        rng: Seed = 0,
        dim: int | None = None,
        simulations: int = 10_000,
    ) -> None:
        check_choice("sides", sides, [1, 2])
        check_scalar("df", df, 0, closed=(False, True), remedy="Use math.inf if sigma is known.")
        check_scalar("simulations", simulations, 2, 10**7, closed=(True, True))
        self._shape = ShapeUnion(shape, sides, dim)
        self.df = float(df)
        self.sides = sides
        self.simulations = simulations
        self.dim = self._shape.dim
        self.length = self._shape.length
        self._seed = int(np.random.default_rng(rng).integers(2**62))
        self._t_tail = ExactTail(self._shape, Student(self.df), self._seed)
        self._bounds: dict[str, RadialBound] = {}

    @classmethod
    def from_covariance(
        cls, cov: ArrayLike, df: float = math.inf, *, sides: int = 2, rng: Seed = 0
    ) -> Maximum:
        """Build the distribution of the largest of several correlated t statistics.

        Parameters
        ----------
        cov : array_like of shape (m, m)
            The covariance or correlation matrix of the estimates; it may be singular. Each
            estimate is divided by its standard deviation.
        df : float, default=inf
            The degrees of freedom of the estimate of the common scale.
        sides : {2, 1}, default=2
            2 for the maximum of the absolute value, 1 for the maximum itself.
        rng : int or numpy.random.Generator, default=0
            The seed of the methods "exact" and "simulation".

        Returns
        -------
        Maximum
            The distribution of the largest standardised estimate.

        Examples
        --------
        Dunnett's critical value for two treatments and a control:

        >>> import tubelib as tl
        >>> round(tl.Maximum.from_covariance([[2, 1], [1, 2]], df=20).isf(0.05), 2)
        2.38
        """
        return cls([factor_covariance(cov)[0].T], df, sides=sides, rng=rng)

    def sf(self, c: ArrayLike, method: Method = "exact") -> Array:
        """Compute the survival function P(T > c).

        Parameters
        ----------
        c : float or array_like
            Levels of T.
        method : {"exact", "tube", "naiman", "scheffe", "refined", "simulation"}, default="exact"
            The method of computation; see `Maximum`.

        Returns
        -------
        float or ndarray
            The tail probability at each level.
        """
        return map_scalars(lambda c: math.exp(self._logsf(self._t_tail, method, c)), c, "c")

    def logsf(self, c: ArrayLike, method: Method = "exact") -> Array:
        """Compute log P(T > c), which stays finite where the probability underflows.

        Parameters
        ----------
        c : float or array_like
            Levels of T.
        method : {"exact", "tube", "naiman", "scheffe", "refined", "simulation"}, default="exact"
            The method of computation; see `Maximum`.

        Returns
        -------
        float or ndarray
            The logarithm of the tail probability at each level.
        """
        return map_scalars(partial(self._logsf, self._t_tail, method), c, "c")

    def isf(self, alpha: ArrayLike, method: Method = "exact") -> Array:
        """Compute the critical value c with P(T > c) = alpha.

        Parameters
        ----------
        alpha : float or array_like
            Tail probabilities, between 0 and 1.
        method : {"exact", "tube", "naiman", "scheffe", "refined", "simulation"}, default="exact"
            The method of computation; see `Maximum`.

        Returns
        -------
        float or ndarray
            The critical value for each probability.
        """
        return map_scalars(partial(self._isf, self._t_tail, method), alpha, "alpha")

    def sf_error(self, c: ArrayLike, method: Method = "exact") -> Array:
        """Compute the error of `sf`.

        For "exact" and "simulation" it is a standard error. For "refined" it is the most by which
        the bound can exceed the truth: the part of (2.17) that comes from overlapping tubes.

        Parameters
        ----------
        c : float or array_like
            Levels of T.
        method : {"exact", "simulation", "refined"}, default="exact"
            The method of computation; see `Maximum`.

        Returns
        -------
        float or ndarray
            The absolute error of the tail probability at each level.
        """
        check_choice("method", method, ["exact", "simulation", "refined"])
        return map_scalars(partial(self._compute_error, self._t_tail, method), c, "c")

    def isf_error(self, alpha: ArrayLike, method: Method = "exact") -> Array:
        """Compute the error of `isf` that `sf_error` implies, to first order.

        Parameters
        ----------
        alpha : float or array_like
            Tail probabilities, between 0 and 1.
        method : {"exact", "simulation", "refined"}, default="exact"
            The method of computation; see `Maximum`.

        Returns
        -------
        float or ndarray
            The absolute error of each critical value.
        """
        c = np.asarray(self.isf(alpha, method))
        step = 1e-6 * (1 + abs(c))
        density = (self.sf(c - step, method) - self.sf(c + step, method)) / (2 * step)
        return self.sf_error(c, method) / density

    def cosine_sf(self, w: ArrayLike, method: Method = "exact") -> Array:
        """Compute P(W > w): the fraction of the sphere in the tube of angle arccos(w).

        Parameters
        ----------
        w : float or array_like
            Cosines, from -1 to 1.
        method : {"exact", "tube", "naiman", "scheffe", "refined", "simulation"}, default="exact"
            The method of computation; see `Maximum`.

        Returns
        -------
        float or ndarray
            The tail probability at each cosine.
        """
        return map_scalars(lambda w: math.exp(self.cosine_logsf(w, method)), w, "w")

    def cosine_logsf(self, w: ArrayLike, method: Method = "exact") -> Array:
        """Compute log P(W > w).

        Parameters
        ----------
        w : float or array_like
            Cosines, from -1 to 1.
        method : {"exact", "tube", "naiman", "scheffe", "refined", "simulation"}, default="exact"
            The method of computation; see `Maximum`.

        Returns
        -------
        float or ndarray
            The logarithm of the tail probability at each cosine.
        """
        return map_scalars(partial(self._logsf, self._w_tail, method), self._to_statistic(w), "w")

    def cosine_isf(self, alpha: ArrayLike, method: Method = "exact") -> Array:
        """Compute the critical cosine w with P(W > w) = alpha.

        Parameters
        ----------
        alpha : float or array_like
            Tail probabilities, between 0 and 1.
        method : {"exact", "tube", "naiman", "scheffe", "refined", "simulation"}, default="exact"
            The method of computation; see `Maximum`.

        Returns
        -------
        float or ndarray
            The critical cosine for each probability.
        """
        to_cosine = self._cosine.to_cosine
        return map_scalars(lambda p: to_cosine(self._isf(self._w_tail, method, p)), alpha, "alpha")

    def cosine_sf_error(self, w: ArrayLike) -> Array:
        """Compute the standard error of the exact `cosine_sf`.

        Parameters
        ----------
        w : float or array_like
            Cosines, from -1 to 1.

        Returns
        -------
        float or ndarray
            The standard error at each cosine.
        """
        t = self._to_statistic(w)
        return map_scalars(partial(self._compute_error, self._w_tail, "exact"), t, "w")

    def statistic_logsf(self, t: float, *, error: float = 0.005) -> float:
        """Compute log P(W > w) for the w whose t statistic is t, from a single estimate.

        It is the quickest way to one p-value, and works where w would round to 1.

        Parameters
        ----------
        t : float
            The t statistic, sqrt(dim - 1) w / sqrt(1 - w^2).
        error : float, default=0.005
            The target relative standard error of the probability.

        Returns
        -------
        float
            The logarithm of the tail probability.
        """
        if t <= 0 and self.sides == 2:
            return 0.0
        log_tail = self._w_tail.sampler.estimate_logsf(t, error)[0]
        return min(max(log_tail, math.log(self.sides) + float(self._cosine.logsf(t))), 0.0)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the exact tail of T beside the tube formula and Scheffe's bound.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        low, high = self.isf([0.8, 1e-4], "tube")
        log_x = high > 30  # with few degrees of freedom the tail is a power of c
        c = np.geomspace(max(low, 0.5), high, 25) if log_x else np.linspace(low - 0.2, high, 25)
        return plot_tails(c, [self.sf(c), self.sf(c, "tube"), self.sf(c, "scheffe")], log_x, ax)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        return f"{'Two' if self.sides == 2 else 'One'}-sided maximum in {self.dim} dimensions", {
            "shape": str(self._shape),
            "sigma": "known" if self.df == math.inf else f"estimated on {self.df:g} df",
            "95% point": f"{self.isf(0.05):.2f} (tube bound {self.isf(0.05, 'tube'):.2f})",
        }

    @cached_property
    def _cosine(self) -> Cosine:
        check_scalar("dim", self.dim, 2, remedy="In one dimension W is 1 or -1.")
        return Cosine(self.dim - 1)

    @cached_property
    def _w_tail(self) -> ExactTail:
        return ExactTail(self._shape, self._cosine, self._seed)

    @cached_property
    def _simulated_cosines(self) -> Array:
        """Independent draws of W."""
        arcs = self._shape.discretize_curves(_SIMULATION_SPACING, turn=_SIMULATION_SPACING)
        for surface in self._shape.surfaces:
            arcs += surface.discretize(2 * _SIMULATION_SPACING)
        points = np.concatenate(arcs + self._shape.sets)
        rng = np.random.default_rng(self._seed)
        cosines = np.empty(self.simulations)
        for block in split_blocks(cosines, 1000):
            u = sphere.sample_uniform_points(len(block), self.dim, rng)
            block[:] = sphere.compute_max_cosines(points, u[:, : points.shape[1]], self.sides)
        return cosines

    def _to_statistic(self, w: ArrayLike) -> Array:
        if np.any(np.abs(w) > 1 + 1e-9):
            raise ValueError(f"w={w!r} is not a cosine; for an angle theta pass cos(theta).")
        return self._cosine.from_cosine(w)

    def _logsf(self, tail: ExactTail, method: Method, c: float) -> float:
        """Return the log tail of T or W, whichever `tail` is for, by any method."""
        check_choice("method", method, METHODS)
        if c == math.inf:
            return -math.inf
        if method == "exact":
            return tail.logsf(c)[0]
        if method == "simulation":
            mean = tail.marginal.conditional_sf(c, self._simulated_cosines, self.dim).mean()
            return math.log(mean) if mean else -math.inf
        if method == "scheffe":
            return self._shape.scheffe_logsf(tail.marginal, c)
        tube = self._shape.tube_logsf(tail.marginal, c)
        if method == "tube" or c <= 0 or self.dim < 2:
            return tube
        return min(self._get_bound(method).logsf(tail.marginal, c), tube)

    def _isf(self, tail: ExactTail, method: Method, alpha: float) -> float:
        check_scalar("alpha", alpha, 0, 1, closed=(False, False), remedy="For 5%, pass 0.05.")
        if method == "exact":
            return tail.isf(alpha)
        return solve_critical_value(partial(self._logsf, tail, method), alpha)

    def _compute_error(self, tail: ExactTail, method: Method, c: float) -> float:
        if method == "exact":
            log_tail, relative_error = tail.logsf(c)
            return math.exp(log_tail) * relative_error
        if method == "simulation":
            tails = tail.marginal.conditional_sf(c, self._simulated_cosines, self.dim)
            return float(tails.std(ddof=1) / math.sqrt(self.simulations))
        bound = self._get_bound(method)
        return math.exp(bound.logsf(tail.marginal, c, overlapping=True)) if c > 0 else 1

    def _get_bound(self, method: Method) -> RadialBound:
        if method not in self._bounds:
            self._bounds[method] = RadialBound(self._shape, self._cosine, method)
        return self._bounds[method]
