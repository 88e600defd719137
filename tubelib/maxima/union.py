"""A union of shapes, and the bounds that follow from its tube coefficients alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_max_size, check_scalar
from tubelib.geometry.shape import PointSet, Shape
from tubelib.geometry.sphere import compute_angles, normalize_directions
from tubelib.maxima.marginals import Cosine, Student

type ShapeLike = Shape | ArrayLike | Sequence[Shape | ArrayLike]

MAX_POINT_COUNT = 200_000
_LOW_LEVELS = np.linspace(0.02, 2, 100)


class ShapeUnion:
    """Finite sets, curves and surfaces on the unit sphere in `dim` dimensions."""

    def __init__(self, shape: ShapeLike, sides: int, dim: int | None) -> None:
        parts = _convert_to_shapes(shape)
        self.sets = [part.discretize(0)[0] for part in parts if part.manifold_dim == 0]
        self.curves = [part for part in parts if part.manifold_dim == 1]
        self.surfaces = [part for part in parts if part.manifold_dim == 2]
        self.only_part = parts[0] if len(parts) == 1 else None
        self.sides = sides
        dims = sorted({part.dim for part in parts})
        if len(dims) > 1:
            raise ValueError(f"The shapes have {dims} coordinates; a union must share one space.")
        self.dim = dims[0] if dim is None else dim
        check_scalar("dim", self.dim, dims[0], remedy="That is the shape's own dimension.")
        self.rank = min(dims[0], sum(part.rank for part in parts))
        self.point_count = sum(map(len, self.sets))
        check_max_size("The number of points", self.point_count, MAX_POINT_COUNT, "Thin them.")
        self.length = sum(curve.tube_coefficients(sides)[1] for curve in self.curves)

        # A finite set counts as separate points, or as the polygon that joins them in their order.
        separate = np.sum([part.tube_coefficients(sides) for part in parts], axis=0)
        joined_length = sum(compute_angles(x[1:], x[:-1], sides).sum() for x in self.sets)
        joined = separate + np.array([len(self.sets) - self.point_count, joined_length, 0])
        self._coefficients = sides * np.array([separate, joined] if self.sets else [separate])

    def discretize_curves(self, spacing: float, *, turn: float) -> list[Array]:
        """Return the polygons of all the curves, as `Shape.discretize` does for one."""
        return [arc for curve in self.curves for arc in curve.discretize(spacing, turn=turn)]

    def compute_log_count(self, marginal: Student, c: ArrayLike) -> Array:
        """Return the log of the tube formula, which may exceed 1."""
        return np.min([marginal.compute_log_count(row, c) for row in self._coefficients], axis=0)

    def tube_logsf(self, marginal: Student, c: float) -> float:
        """Return the log of the tube formula as a tail probability: at most 1, and decreasing."""
        # Weyl's formula is not monotone at low levels, so take its maximum over higher ones.
        levels = np.append(c, _LOW_LEVELS[c < _LOW_LEVELS]) if self.surfaces else c
        return min(float(self.compute_log_count(marginal, levels).max()), 0.0) if c > 0 else 0.0

    def scheffe_logsf(self, marginal: Student, c: float) -> float:
        """Return the log of the bound that replaces the shape by the whole sphere that it spans."""
        return 0.0 if isinstance(marginal, Cosine) else float(marginal.radius_logsf(c, self.rank))

    def __str__(self) -> str:
        area = f" of area {self._coefficients[0, 2] / self.sides:.4f}"
        counts = len(self.curves), len(self.surfaces), self.point_count
        templates = f"curve{{}} of length {self.length:.4f}", "surface{}" + area, "point{}"
        pairs = zip(counts, templates, strict=True)
        return " and ".join(f"{n} {text.format('s' if n > 1 else '')}" for n, text in pairs if n)


def _convert_to_shapes(shape: ShapeLike, is_part: bool = False) -> list[Shape]:
    """Return the parts of a union; a list of vectors is one finite set."""
    if isinstance(shape, Shape):
        return [shape]
    if callable(shape):
        raise TypeError(
            f"A {type(shape).__name__} is not a shape on the sphere; pass a SphereCurve, a "
            "SphereSurface, an array with a direction in each row, or a list of those."
        )
    if isinstance(shape, list | tuple) and any(
        callable(part) or isinstance(part, Shape) or np.ndim(part) == 2 for part in shape
    ):
        return [each for part in shape for each in _convert_to_shapes(part, is_part=True)]
    vectors = np.asarray(shape, dtype=float)
    if not is_part:
        _check_not_covariance(vectors)
    return [PointSet(normalize_directions(vectors, "the finite set"))]


def _check_not_covariance(matrix: Array) -> None:
    """Raise ValueError if `matrix` could be a covariance, whose rows would be misread as points."""
    if matrix.ndim == 2 and matrix.shape == matrix.T.shape and np.triu(matrix, 1).any():
        tolerance = 1e-6 * np.abs(matrix).max()
        is_symmetric = np.abs(matrix - matrix.T).max() <= tolerance
        if is_symmetric and np.linalg.eigvalsh(matrix)[0] >= -tolerance:
            raise ValueError(
                "shape is a symmetric positive semi-definite matrix. For a covariance use "
                "Maximum.from_covariance(matrix); for a direction in each row, Maximum([matrix])."
            )
