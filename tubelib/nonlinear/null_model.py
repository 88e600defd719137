"""The linear part of the model, and the space of its residuals."""

from functools import cached_property

import numpy as np

from tubelib._utils.linalg import compute_column_basis, compute_norms, normalize
from tubelib._utils.typing import Array

EPSILON = np.finfo(float).eps


class NullModel:
    """The weighted least squares projection on the columns of `design`.

    A *weighted* vector is one whose entries have been multiplied by `root_weights`.

    Attributes
    ----------
    basis : ndarray of shape (n, rank)
        Orthonormal columns that span the weighted design.
    dim : int
        The dimension of the space of residuals, n - rank.
    """

    def __init__(self, design: Array, weights: Array) -> None:
        self.design = design
        self.max_weight = float(weights.max())
        self.root_weights = np.sqrt(weights / self.max_weight)
        centring = _build_centring(design)
        centred = design @ centring
        # A column that is constant to within rounding must not be scaled up to unit length.
        centred *= np.abs(centred).max(axis=0) > 100 * EPSILON * np.abs(design).max(axis=0)
        factors = compute_column_basis(centred * self.root_weights[:, None])
        self.basis = factors.basis
        self.dim = len(design) - self.basis.shape[1]
        self._transform = centring @ factors.transform

    def compute_residuals(self, vectors: Array) -> Array:
        """Return the part of each weighted row vector that is orthogonal to the design."""
        return vectors - (vectors @ self.basis) @ self.basis.T

    def compute_coefficients(self, values: Array) -> Array:
        """Return the weighted least squares coefficients for an unweighted response."""
        return self._transform @ ((values * self.root_weights) @ self.basis)

    def spans_column(self, column: Array) -> bool:
        """Return whether an unweighted column is a combination of those of the design."""
        residuals = self.compute_residuals(normalize(column * self.root_weights))
        return bool(compute_norms(residuals) < 1e-10)

    @cached_property
    def has_intercept(self) -> bool:
        """Whether the design spans a constant."""
        return self.spans_column(np.ones(len(self.design)))

    def to_reduced(self, residuals: Array) -> Array:
        """Express residual row vectors in `dim` coordinates, with the same inner products."""
        rank = self.basis.shape[1]
        return residuals[..., rank:] - residuals[..., :rank] @ self._reflection

    def from_reduced(self, reduced: Array) -> Array:
        """Invert `to_reduced`."""
        return self.compute_residuals(np.c_[-reduced @ self._reflection.T, reduced])

    @cached_property
    def _reflection(self) -> Array:
        """A block Householder reflection, which maps the design to the first coordinate axes."""
        rank = self.basis.shape[1]
        left, cosines, right = np.linalg.svd(self.basis[:rank])
        return left / (1 + cosines) @ right @ self.basis[rank:].T


def _build_centring(design: Array) -> Array:
    """Return the matrix that centres the columns beside an intercept, for years and timestamps."""
    centring = np.eye(design.shape[1])
    is_intercept = (np.ptp(design, axis=0) == 0) & (design[0] != 0)
    if is_intercept.any():
        index = is_intercept.argmax()
        centring[index] = -design.mean(axis=0) / design[0, index]
        centring[index, index] = 1
    return centring
