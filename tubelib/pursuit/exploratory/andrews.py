"""Andrews' functions, and the curve of directions along which they project (JJ Section 5)."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_scalar
from tubelib.inputs.dtypes import to_pandas
from tubelib.maxima.tubes import SphereCurve

MAX_DIMENSION = 500


def evaluate_andrews_basis(t: ArrayLike, d: int, *, constant_speed: bool = False) -> Array:
    """Return the first d of 1/sqrt(2), sin t, cos t, sin 2t, ... at m values of t, as (m, d).

    These are JJ's (5.1) and (5.2). For odd d, `constant_speed` changes nothing.

    >>> evaluate_andrews_basis(0.0, 3).round(4).tolist()
    [[0.7071, 0.0, 1.0]]
    """
    angles = np.outer(np.asarray(t, dtype=float), np.arange(1, d // 2 + 1))
    basis = np.empty((len(angles), d))
    basis[:, 1::2] = np.sin(angles)
    if constant_speed and d % 2 == 0:
        basis[:, 0::2] = np.cos(angles)
    else:
        basis[:, 0] = np.sqrt(0.5)
        basis[:, 2::2] = np.cos(angles[:, : (d - 1) // 2])
    return basis


def andrews_functions(x: ArrayLike, t: ArrayLike, *, constant_speed: bool = False) -> Array:
    """Evaluate f_x(t) = x_1/sqrt(2) + x_2 sin t + x_3 cos t + x_4 sin 2t + ... (Andrews 1972).

    Distances are preserved: over a period, (f_x - f_y)^2 integrates to ``pi |x - y|^2``.

    Parameters
    ----------
    x : array_like of shape (d,) or (n, d)
        One point, or a row for each.
    t : array_like of shape (m,)
        The arguments, in radians.
    constant_speed : bool, default=False
        For even d, use cos t, sin t, ..., cos kt, sin kt with k = d/2, and no constant term.

    Returns
    -------
    ndarray of shape (m,) or (n, m)
        The value of each point's function at each t.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.andrews_functions([1, 0, 0], [0, 1, 2]).round(4).tolist()
    [0.7071, 0.7071, 0.7071]
    """
    points = np.asarray(to_pandas(x), dtype=float)
    if points.ndim not in (1, 2) or points.shape[-1] == 0:
        raise ValueError(f"x has shape {points.shape}; pass one point (d,) or n points (n, d).")
    return points @ evaluate_andrews_basis(t, points.shape[-1], constant_speed=constant_speed).T


def andrews_curve(d: int, *, constant_speed: bool = False) -> SphereCurve:
    """Build the closed curve of unit vectors on which an Andrews plot projects d variables.

    For odd d = 2k + 1 the speed is sqrt((k^2 + k)/3) throughout, and gamma(s)'gamma(t) depends on
    s - t alone (Johansen & Johnstone 1990, Section 5). For even d that needs `constant_speed`.

    With d = 2 the curve is not regular. It traces one arc out and back, stopping at t = pi/2 and
    3 pi/2, so its length counts the arc twice and Hotelling's formula is never exact for it.

    Parameters
    ----------
    d : int
        The number of variables, from 2 to 500.
    constant_speed : bool, default=False
        For even d, use cos t, sin t, ..., cos kt, sin kt with k = d/2, and no constant term.

    Returns
    -------
    SphereCurve
        The curve, for t from 0 to 2 pi.

    Examples
    --------
    >>> import math
    >>> import tubelib as tl
    >>> round(tl.andrews_curve(5).length / math.tau, 6)  # sqrt(2)
    1.414214
    """
    check_scalar("d", d, 2, MAX_DIMENSION, integer=True, closed=(True, True))
    cusps = (np.pi / 2, 3 * np.pi / 2) if d == 2 and not constant_speed else ()
    basis = partial(evaluate_andrews_basis, d=d, constant_speed=constant_speed)
    return SphereCurve(basis, (0.0, 2 * np.pi), closed=True, breaks=cusps)
