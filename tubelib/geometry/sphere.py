"""The unit sphere in R^d: volumes, caps, arcs and uniform points.

"JJ" in this package and in `tubelib.maxima` is Johansen and Johnstone (1990), and equation
numbers such as (2.4) are theirs.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tubelib._utils.linalg import (
    compute_dots,
    compute_norms,
    normalize,
    split_blocks,
)
from tubelib._utils.typing import Array, IntArray, Seed
from tubelib._utils.validation import check_finite, check_scalar, check_shape

#: Added to a denominator that is zero only where the numerator is.
TINY = 1e-100


def compute_ball_volume(d: int, radius: float = 1.0) -> float:
    """Return the volume of a ball in R^d: JJ's Omega_d times radius^d."""
    log_unit_volume = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    return float(np.exp(log_unit_volume + special.xlogy(d, radius)))


def compute_sphere_area(d: int) -> float:
    """Return the area of the unit sphere in R^d: JJ's omega_(d-1)."""
    return d * compute_ball_volume(d)


def compute_cap_probability(w: ArrayLike, d: int) -> Array:
    """Return P(U_1 >= w) for U uniform on the unit sphere in R^d."""
    w = np.asarray(w, dtype=float)
    smaller_cap = special.betainc((d - 1) / 2, 0.5, (1 - w) * (1 + w)) / 2
    return np.where(w >= 0, smaller_cap, 1 - smaller_cap)[()]


def sample_uniform_points(n: int, d: int, rng: Seed = 0) -> Array:
    """Return an (n, d) array of independent uniform points on the unit sphere."""
    return normalize(np.random.default_rng(rng).standard_normal((n, d)))


def normalize_directions(vectors: ArrayLike, name: str, dim: int | str = "d") -> Array:
    """Validate the argument `name`, and return its rows as (m, d) unit vectors."""
    rows = np.atleast_2d(np.asarray(vectors, dtype=float))
    check_shape(name, rows if rows.size else vectors, ("m", dim), "Pass a vector in each row.")
    check_finite(name, rows)
    if not rows.any(axis=1).all():
        index = rows.any(axis=1).argmin()
        raise ValueError(f"Row {index} of {name} is a zero vector, with no direction; remove it.")
    return normalize(rows)


def convert_chord_to_angle(chord: ArrayLike) -> Array:
    """Return the angle between two unit vectors that are `chord` apart."""
    return 2 * np.arcsin(np.minimum(chord, 2) / 2)


def compute_angles(u: Array, v: Array, sides: int = 1) -> Array:
    """Return the angles from the rows of u to those of v or, with two sides, of -v if nearer."""
    chords = [compute_norms(u - sign * v) for sign in (1, -1)[:sides]]
    return convert_chord_to_angle(np.min(chords, axis=0))


def compute_geodesics(start: Array, stop: Array) -> tuple[Array, Array]:
    """Return the angle from each start to its stop, and the arc's unit tangent at the start."""
    chord = stop - start
    normal_part = chord + (compute_dots(chord, chord) / 2)[..., None] * start
    sine = compute_norms(normal_part)
    return np.arctan2(sine, compute_dots(start, stop)), normal_part / (sine[..., None] + 1e-300)


def subdivide_intervals(lengths: Array, spacing: float) -> tuple[IntArray, Array]:
    """Cut intervals into equal steps below `spacing`; return each point's interval and offset."""
    counts = (lengths // spacing).astype(int) + 1
    indices = np.repeat(np.arange(len(lengths)), counts)
    steps = np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]
    return indices, steps * (lengths / counts)[indices]


def interpolate_geodesics(vertices: Array, spacing: float) -> Array:
    """Return the vertices, and points on the great arcs between them, at most `spacing` apart."""
    lengths, tangents = compute_geodesics(vertices[:-1], vertices[1:])
    edge, angle = subdivide_intervals(lengths, spacing)
    points = vertices[edge] * np.cos(angle)[:, None] + tangents[edge] * np.sin(angle)[:, None]
    return np.concatenate([points, vertices[-1:]])


def compute_max_cosines(points: Array, u: Array, sides: int) -> Array:
    """Return each row's largest cosine with the points, in absolute value for two sides."""
    products = (block @ points.T for block in split_blocks(u, 500_000 // len(points)))
    return np.concatenate([(np.abs(x) if sides == 2 else x).max(axis=1) for x in products])


def map_scalars(function: Callable[[float], ArrayLike], values: ArrayLike, name: str) -> Array:
    """Apply a scalar function to the argument `name`, which is a number or an array."""
    values = np.asarray(values, dtype=float)
    if np.isnan(values).any():
        raise ValueError(f"{name} holds NaN; pass numbers.")
    results = np.array([function(x) for x in values.ravel().tolist()], dtype=float)
    return results.reshape(values.shape) if values.ndim else results.item()


def check_angle(theta: ArrayLike, name: str = "theta") -> Array:
    """Return the angular radius of a tube; raise ValueError unless it is from 0 to pi/2."""
    theta = np.asarray(theta, dtype=float)
    for angle in (float(theta.min(initial=0)), float(theta.max(initial=0))):
        remedy = f"It is in radians; for degrees pass math.radians({angle:g})."
        check_scalar(name, angle, 0, math.pi / 2 + 1e-12, closed=(True, True), remedy=remedy)
    return np.minimum(theta, math.pi / 2)
