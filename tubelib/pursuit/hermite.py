"""The null distribution of projection pursuit with Hermite polynomials (JJ Section 6)."""

import math
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.stats import qmc

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice, check_scalar
from tubelib.geometry.sphere import compute_sphere_area

# The series alternates, and loses about a digit for every five predictors.
MAX_PREDICTOR_COUNT = 50
MAX_DEGREE = 20


def hermite_tail(
    statistic: ArrayLike, p: int, m: int, method: Literal["series", "leading", "printed"] = "series"
) -> Array:
    """Compute P(T^2 >= statistic) for the best polynomial in any projection of the predictors.

    T^2 is n times the R^2 of that fit. The distribution is the limit for large n, when the
    predictors are Gaussian and the response is independent of them (Johansen and Johnstone, 1990,
    Theorem 6.1). On real data use `pursuit_test`.

    Parameters
    ----------
    statistic : float or array_like
        Values of T^2.
    p : int
        The number of predictors, up to 50.
    m : int
        The degree of the polynomial, up to 20.
    method : {"series", "leading", "printed"}, default="series"
        "series" is Weyl's whole series, a little high at large probabilities and accurate at small
        ones. "leading" is its first term. "printed" is (6.1), which counts the surface twice and
        so is twice "leading".

    Returns
    -------
    float or ndarray
        The tail probability at each value, at most 1.

    Examples
    --------
    >>> import tubelib as tl
    >>> [f"{tl.hermite_tail(14.79, 3, 3, name):.3f}" for name in ("series", "leading", "printed")]
    ['0.051', '0.068', '0.136']
    """
    check_choice("method", method, ("series", "leading", "printed"))
    remedy = "pursuit_test has no such limit."
    check_scalar("p", p, 1, MAX_PREDICTOR_COUNT, integer=True, closed=(True, True), remedy=remedy)
    check_scalar("m", m, 1, MAX_DEGREE, integer=True, closed=(True, True), remedy=remedy)
    statistic = np.asarray(statistic, dtype=float)
    check_scalar("statistic", float(statistic.min(initial=0)), 0, closed=(True, True))
    weights = np.array(compute_weyl_weights(p, m))
    if method != "series":
        weights = weights[:1] * (2 if method == "printed" else 1)
    df = p + m - 1 - 2 * np.arange(len(weights))
    # At low levels the series oscillates, so it is used only beyond its last local maximum.
    levels = np.linspace(10 * (p + m), 0, 1000)
    series, tail = (special.chdtrc(df, x[..., None]) @ weights for x in (levels, statistic))
    last_maximum = levels[:-2][series[2:] < series[1:-1]].max(initial=0)
    return np.where(statistic > last_maximum, tail.clip(max=1), 1.0)[()]


@cache
def compute_weyl_weights(p: int, m: int) -> tuple[float, ...]:
    """Return the weights of the chi-square tails on p + m - 1, p + m - 3, ... degrees of freedom.

    Each is the integral of a curvature over the surface (6.5), which reduces to a mean over beta.
    The first is half the constant of (6.1). They are accurate to about four digits.

    >>> [round(weight, 2) for weight in compute_weyl_weights(3, 3)]
    [6.0, -8.79, 3.79]
    """
    n = p - 1
    r = np.arange(1.0, m + 1)
    # Sample beta^2 from an angular Gaussian that is densest where a^(n/2) is large.
    precision = 1 + n * np.arange(m)[::-1] / m**2
    uniform = qmc.Sobol(m, rng=0).random_base2(16) + 2.0**-31  # never exactly 0
    beta2 = special.erfinv(uniform) ** 2 / precision
    beta2 /= beta2.sum(axis=1, keepdims=True)
    mass = special.softmax(m / 2 * np.log(beta2 @ precision))  # one over that density
    a, b = beta2 @ r, beta2 @ (r * (r - 1))
    # Column j averages the j-th elementary symmetric polynomials of 1, ..., m with one left out.
    symmetric = np.array([np.atleast_1d(np.poly(-np.delete(r, k))) for k in range(m)])
    e = (beta2 * r / a[:, None]) @ symmetric
    sums = np.zeros((p + m) // 2)
    ratio = b / a**2
    for j in range(min(m, p)):
        integrand = mass * e[:, j] * a ** (n / 2 - j)  # times ratio^i, in the loop
        for i in range((n - j) // 2 + 1):
            multiplicity = math.perm(n, 2 * i + j) / (2**i * math.factorial(i))
            sums[i + j] += multiplicity * integrand.sum()
            integrand *= ratio
    # (alpha, beta_r) and (-alpha, (-1)^r beta_r) are one point of the surface.
    domain_area = compute_sphere_area(p) * compute_sphere_area(m) / 2
    scales = [(-2 * np.pi) ** k * compute_sphere_area(p + m - 1 - 2 * k) for k in range(len(sums))]
    return tuple((domain_area * sums / scales).tolist())
