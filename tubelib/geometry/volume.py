"""The volume of a tube in Euclidean space that overlaps itself.

Move a ball along the curve. Estermann's bound is the ball's volume plus the volume that enters
through its leading hemisphere, so it counts a point once for each of its N entries. The true volume
is the bound times the mean of 1 / N over the points counted.
"""

import math

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from tubelib._utils.linalg import (
    compute_dots,
    compute_norms,
    normalize,
    remove_component,
)
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_max_size
from tubelib.geometry import sphere
from tubelib.geometry.chebyshev import ChebyshevCurve
from tubelib.geometry.sphere import sample_uniform_points

MAX_COORDINATE_COUNT = 2_000_000
_ERROR = 0.0025  # the target relative standard error
_MIN_DRAW_COUNT = 4000
_MAX_DRAW_COUNT = 100_000
_TURN = 0.05  # the angle between successive edges of the polygon, before refinement


def estimate_tube_volume(path: ChebyshevCurve, r: float) -> float:
    """Estimate the volume within r of a curve, by seeded simulation."""
    d = path.values.shape[-1]
    rng = np.random.default_rng(0)
    arcs = _build_polygons(path, r, d)  # in units of r
    # An arc begins with an edge of length 0, which represents its first ball.
    starts = np.concatenate([np.r_[arc[:1], arc[:-1]] for arc in arcs])
    edges = np.concatenate(arcs) - starts
    lengths = compute_norms(edges)
    tangents = np.nan_to_num(normalize(edges))
    is_ball = lengths == 0
    # Volumes are in units of the cross-section's.
    volumes = np.cumsum(np.where(is_ball, special.beta((d + 1) / 2, 0.5), lengths))
    tree = KDTree(starts + edges / 2)
    n = int(np.clip(2e7 / edges.size, 16, 1000))

    weights = np.empty(0)
    while len(weights) < _MAX_DRAW_COUNT:
        edge = np.searchsorted(volumes, volumes[-1] * rng.random(n))
        # Dropping two coordinates of a uniform point on a sphere leaves a uniform point in a ball.
        u = remove_component(sample_uniform_points(n, d + 1, rng)[:, :d], tangents[edge])
        advance = np.sqrt(1 - compute_dots(u, u)) + lengths[edge] * rng.random(n)
        in_ball = sample_uniform_points(n, d + 2, rng)[:, :d]
        in_tube = u + advance[:, None] * tangents[edge]
        x = starts[edge] + np.where(is_ball[edge, None], in_ball, in_tube)

        near = KDTree(x).sparse_distance_matrix(tree, 1 + lengths.max(), output_type="ndarray")
        i, j = near["i"], near["j"]
        offsets = x[i] - starts[j]
        along = compute_dots(offsets, tangents[j])
        half_chord2 = 1 - compute_dots(offsets, offsets) + along**2
        entry = along - np.sqrt(np.abs(half_chord2))
        enters = (half_chord2 > 0) & (is_ball[j] | ((entry >= 0) & (entry < lengths[j])))
        entry_counts = 1 + np.bincount(i[enters & (j != edge[i])], minlength=n)
        weights = np.append(weights, 1 / entry_counts)
        if len(weights) >= max(_MIN_DRAW_COUNT, (weights.std() / weights.mean() / _ERROR) ** 2):
            break
    return float(sphere.compute_ball_volume(d - 1, r) * r * volumes[-1] * weights.mean())


def _build_polygons(path: ChebyshevCurve, r: float, d: int) -> list[Array]:
    """Return polygons near the curve, in units of r; an edge's sagitta is length x turn / 8."""
    count = sum(map(len, path.build_grids(path.length / 100 or 1, _TURN)))
    spacing = path.length / count or 1
    refinement = max(1, math.sqrt(spacing * _TURN / 8 / (r / 1000 / math.sqrt(d))))
    remedy = 'Use a larger r, or method="estermann" for an upper bound.'
    check_max_size("The polygon's size", count * refinement * d, MAX_COORDINATE_COUNT, remedy)
    arcs = []
    for t in path.build_grids(spacing / refinement, _TURN / refinement):
        distinct = np.unique(np.ceil(path.to_arc_length(t) / r * 200 * d), return_index=True)[1]
        arcs.append((path.evaluate(t[distinct]) - path.values[0, 0]) / r)
    return arcs
