"""The least squares fit of one linear model at every point of a sample of curves."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tubelib._utils.linalg import compute_column_basis
from tubelib._utils.typing import Array, IntArray

MIN_SUBJECT_COUNT = 3


@dataclass(frozen=True, eq=False)
class CurveFit:
    """The fit for one signal. Every subject has the same weight, whatever its number of strides."""

    subjects: IntArray  # (curves,): the index of each curve's subject
    stride_counts: IntArray  # (subjects,)
    coef: Array  # (p, points)
    cov_factor: Array  # (p, p): a design row x has the leverage |x @ cov_factor|^2
    leverages: Array  # (subjects,): those of the subjects' mean design rows
    df: float  # of `between`; fractional if covariates vary within subjects
    between: Array  # (subjects, points): the mean residual curve of each subject
    within: Array | None  # (curves, points): the rest; None if each subject has one curve

    @property
    def subject_count(self) -> int:
        return len(self.stride_counts)

    @property
    def weights(self) -> Array:
        """Each curve's fraction of its subject."""
        return np.asarray(1 / self.stride_counts[self.subjects])

    @property
    def residuals(self) -> Array:
        """The residual of each curve."""
        return self.between if self.within is None else self.between[self.subjects] + self.within

    def average_strides(self) -> Self:
        """Return the fit with each subject's strides replaced by their mean."""
        ones = np.ones_like(self.stride_counts)
        return replace(self, subjects=np.arange(len(ones)), stride_counts=ones, within=None)


def fit_curves(
    label: str, values: Array, subjects: IntArray, design: Array | None = None
) -> CurveFit:
    """Regress the (curves, points) `values` of the signal `label` on `design`, by default ones."""
    counts = np.bincount(subjects)
    is_repeated = counts.max() > 1
    subjects = (np.cumsum(counts > 0) - 1)[subjects] if is_repeated else np.arange(len(values))
    counts = np.bincount(subjects)
    column_count = 1 if design is None else design.shape[1]
    min_count = MIN_SUBJECT_COUNT + column_count - 1
    if len(counts) < min_count:
        raise ValueError(
            f"A band needs at least {min_count} subjects; got {len(counts)}, with {len(values)} "
            f"curves of {label!r}. Give one row for each curve."
        )
    if design is None:
        design = np.ones((len(values), 1))
        cov_factor = np.array([[len(counts) ** -0.5]])
    else:
        cov_factor = compute_column_basis(design / np.sqrt(counts[subjects, None])).transform
    if cov_factor.shape[1] < column_count:
        raise ValueError(
            f"The {column_count} columns of the formula have rank {cov_factor.shape[1]} among the "
            f"curves of {label!r}; remove a term that is constant or repeats the others."
        )
    basis = design @ cov_factor
    projections = (basis.T / counts[subjects]) @ values
    residuals = values - np.dot(basis, projections)
    between = residuals
    within = None
    if is_repeated:
        between = average_rows(residuals, subjects)
        within = residuals - between[subjects]
        basis = average_rows(basis, subjects)
    leverages = sum_squares(basis.T)
    df = round(len(counts) - float(leverages.sum()), 9)
    coef = cov_factor @ projections
    return CurveFit(subjects, counts, coef, cov_factor, leverages, df, between, within)


def average_rows(rows: Array, codes: IntArray) -> Array:
    """Return the mean row for each of the codes 0, 1, ..., all of which occur."""
    counts = np.bincount(codes)
    ordered = rows[np.argsort(codes, kind="stable")]
    if len(counts) == len(rows):
        return ordered
    return np.asarray(np.add.reduceat(ordered, np.cumsum(counts) - counts) / counts[:, None])


def sum_squares(rows: Array) -> Array:
    """Return the sum of squares of each column."""
    return np.asarray(np.einsum("ij,ij->j", rows, rows))
