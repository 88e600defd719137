"""Operations on stacks of vectors, and the factorisations of designs and covariances."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_finite, check_shape


class ColumnBasis(NamedTuple):
    """A factorisation of an (n, p) matrix of rank r."""

    basis: Array  # (n, r): orthonormal columns that span those of the matrix
    transform: Array  # (p, r): matrix @ transform equals basis
    row_space: Array  # (r, p): basis @ row_space equals the matrix
    null_space: Array  # (p, p - r): matrix @ null_space is zero


def compute_column_basis(matrix: Array, rtol: float = 1e-12) -> ColumnBasis:
    """Factorise `matrix`, with a rank that does not depend on the units of its columns.

    The columns are scaled to unit length, and singular values below `rtol` times the largest
    count as zero. For a tall matrix whose basis is not needed, pass the R of its QR factorisation.

    >>> compute_column_basis(np.array([[1, 1e9, 2], [1, 2e9, 2], [1, 3e9, 2]])).basis.shape
    (3, 2)
    """
    row_count, column_count = matrix.shape
    lengths = np.hypot.reduce(matrix, axis=0, initial=0.0)
    scale = np.where(lengths > 0, lengths, 1.0)
    left, singular_values, right = np.linalg.svd(
        matrix / scale, full_matrices=row_count < column_count
    )
    rank = int(np.sum(singular_values > rtol * singular_values.max(initial=0)))
    return ColumnBasis(
        basis=left[:, :rank],
        transform=right[:rank].T / singular_values[:rank] / scale[:, None],
        row_space=singular_values[:rank, None] * right[:rank] * scale,
        null_space=right[rank:].T / scale[:, None],
    )


def compute_dots(u: Array, v: Array) -> Array:
    """Return inner products along the last axis."""
    return np.einsum("...i,...i->...", u, v)


def compute_norms(vectors: Array) -> Array:
    """Return Euclidean lengths along the last axis."""
    return np.sqrt(compute_dots(vectors, vectors))


def remove_component(vectors: Array, unit_vectors: Array) -> Array:
    """Return the part of each vector that is orthogonal to its unit vector."""
    return vectors - compute_dots(vectors, unit_vectors)[..., None] * unit_vectors


@np.errstate(invalid="ignore")
def normalize(vectors: Array) -> Array:
    """Return unit vectors along the last axis, whatever their scale; a zero vector gives NaN."""
    norms = compute_norms(vectors)
    if not np.all((norms > 1e-15) & (norms < 1e15)):  # the squares may underflow or overflow
        vectors = vectors / np.abs(vectors).max(axis=-1, keepdims=True)
        norms = compute_norms(vectors)
    return vectors / norms[..., None]


def compute_principal_coordinates(points: Array, *, gram: bool = False) -> Array:
    """Return the unit vectors in as few coordinates as they span, by decreasing variance.

    With `gram`, `points` holds their inner products instead. A zero vector stays zero.
    """
    is_tall = len(points) >= points.shape[1] and not gram
    products = points if gram else points.T @ points if is_tall else points @ points.T
    values, vectors = np.linalg.eigh(products)
    kept = np.flatnonzero(values > 1e-14 * values[-1])[::-1]
    coordinates = points @ vectors[:, kept] if is_tall else vectors[:, kept] * np.sqrt(values[kept])
    # The sign of an eigenvector depends on the processor, so fix it by an arbitrary functional.
    coordinates *= np.where(np.sin(np.arange(1, len(points) + 1) ** 2) @ coordinates < 0, -1, 1)
    lengths = compute_norms(coordinates)[:, None]
    return np.ascontiguousarray(coordinates / np.where(lengths > 0.5, lengths, np.inf))


def split_blocks(rows: Array, size: int) -> list[Array]:
    """Split the rows into blocks of `size`, or of one row if `size` is 0."""
    size = max(size, 1)
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def factor_covariance(cov: ArrayLike) -> tuple[Array, int]:
    """Return the symmetric square root of a covariance matrix, and its rank.

    The correlation matrix is factorised, so that coefficients on very different scales keep their
    accuracy and none is mistaken for a rounding error.
    """
    matrix = np.asarray(cov, dtype=float)
    check_shape("cov", matrix, 2 * (matrix.shape[:1] or ("d",)), "Pass a square matrix.")
    check_finite("cov", matrix)
    sd = np.sqrt(np.abs(matrix.diagonal()))
    sd[sd == 0] = sd.max() or 1.0
    correlation = matrix / np.outer(sd, sd)
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise ValueError("cov is not symmetric; pass the covariance matrix itself, not a factor.")
    values, vectors = np.linalg.eigh((correlation + correlation.T) / 2)
    if values[0] < -1e-8 * abs(values[-1]):
        raise ValueError(
            f"cov is not positive semi-definite: scaled to correlations it has the eigenvalue "
            f"{values[0]:.3g}. Check its entries, and pass them unrounded."
        )
    is_kept = values > np.finfo(float).eps * len(values) * values[-1]
    factor = np.sqrt(values * is_kept)[:, None] * vectors.T * sd
    left, _, right = np.linalg.svd(factor)
    return (left @ right).T @ factor, int(is_kept.sum())
