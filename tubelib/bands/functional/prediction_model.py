"""The prediction band of a random coefficient model with known parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.linalg import compute_column_basis, factor_covariance
from tubelib._utils.typing import Array, Seed
from tubelib._utils.validation import check_finite, check_scalar, check_shape
from tubelib.bands.band import Band
from tubelib.bands.distributions import CalibrationOptions, Guarantee, Method
from tubelib.bands.estimate import LinearEstimate, build_band
from tubelib.bands.functional.preprocessing import SCAN_POINT_COUNT
from tubelib.inputs.axis import Axis, Domain


def prediction_band_from_model(
    basis: Callable[[Array], Array],
    mean: ArrayLike,
    cov: ArrayLike,
    interval: tuple[float, float],
    *,
    times: ArrayLike | None = None,
    noise: float = 0.0,
    periodic: bool = False,
    level: float = 0.95,
    method: Method = "exact",
    rng: Seed = 0,
) -> Band:
    """Compute the band that holds a new subject's fitted curve, when the population is known.

    In equation (2.11) of Johansen and Johnstone (1990), a subject has Gaussian coefficients B and
    is measured as basis(t) B plus independent errors. The least squares coefficients then have the
    covariance cov + noise^2 (A'A)^-1, with A = basis(times).

    Parameters
    ----------
    basis : callable
        Maps m points to an array of shape (m, d).
    mean : array_like of shape (d,)
        The mean of the coefficients.
    cov : array_like of shape (d, d)
        Their covariance.
    interval : tuple of float
        The range of the band.
    times : array_like, default=None
        The points of measurement; required if `noise` is positive.
    noise : float, default=0.0
        The standard deviation of the measurement errors.
    periodic : bool, default=False
        Whether `interval` is one cycle.
    level : float, default=0.95
        The probability that the fitted curve lies inside the band.
    method : {"exact", "tube", "naiman", "scheffe"}, default="exact"
        The method of `Maximum` that gives the critical value.
    rng : int or Generator, default=0
        The seed of the exact method.

    Returns
    -------
    Band
        The band. Its `check` takes the measurements and fits them.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> def line(t):
    ...     return np.column_stack([np.ones_like(t), t])
    >>> band = tl.prediction_band_from_model(
    ...     line, [120, -1], np.diag([64, 0.25]), (0, 12), times=[0, 4, 8, 12], noise=3
    ... )
    >>> band.check([124, 115, 116, 108]).inside, band.check([124, 131, 137, 150]).inside
    (True, False)
    """
    options = CalibrationOptions(level, method, rng=rng)
    axis = Axis.over("time", *interval, periodic=periodic)
    design = basis(axis.grid)
    check_shape("basis(t)", design, (len(axis.grid), "d"))
    dim = np.shape(design)[1]
    mean = np.array(mean, dtype=float)
    cov = np.asarray(cov, dtype=float)
    check_shape("mean", mean, (dim,), "Give a value for each column of the basis.")
    check_shape("cov", cov, (dim, dim))
    check_finite("mean", mean)
    check_scalar("noise", noise, 0)
    if noise and times is None:
        raise ValueError(f"noise={noise!r} must be 0, or a standard deviation given with times=.")
    points = axis.grid if times is None else np.asarray(times, dtype=float)
    fitter = LeastSquaresPreprocessor(basis, points, axis, has_fixed_points=noise > 0)
    cov_factor = factor_covariance(cov)[0].T
    if noise:
        cov_factor = np.hstack([cov_factor, noise * fitter.compute_pseudoinverse(points)])
    band = build_band(
        LinearEstimate((basis,), mean, cov_factor),
        Domain((axis,)),
        options,
        Guarantee("exact", "if the model is right"),
        covers="the fitted curve of a new subject",
    )
    return replace(band, kind="prediction", null=None, prepare=fitter)


@dataclass(frozen=True, eq=False)
class LeastSquaresPreprocessor:
    """Replaces a subject's measurements by their least squares curve."""

    basis: Callable[[Array], Array]
    points: Array
    axis: Axis
    has_fixed_points: bool  # whether the band's width depends on the points

    def compute_pseudoinverse(self, x: Array) -> Array:
        """Return the (d, m) matrix that maps measurements at `x` to coefficients."""
        design = self.basis(x)
        check_finite("basis(times)", design, "Leave out missing times.")
        factors = compute_column_basis(design)
        if factors.null_space.size:
            raise ValueError(f"{len(x)} times cannot determine {design.shape[1]} coefficients.")
        return np.asarray(factors.transform @ factors.basis.T)

    def __call__(self, x: Array, values: Array) -> tuple[Array, Array]:
        times = np.sort(self.points)
        if self.has_fixed_points and (len(x) != len(times) or not np.allclose(np.sort(x), times)):
            raise ValueError(
                "The band allows for noise at other times than this curve's; build one with "
                "times= set to the curve's grid."
            )
        scan = self.axis.build_scan_grid(SCAN_POINT_COUNT)
        return scan, values @ self.compute_pseudoinverse(x).T @ self.basis(scan).T
