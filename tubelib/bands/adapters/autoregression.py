"""The posterior of autoregressive errors along the rows of a regression, for GLSAR and HAC."""

from typing import NamedTuple

import numpy as np
from scipy import special

from tubelib._utils.typing import Array

PROPOSAL_COUNT = 64
PROPOSAL_SD = 2.0  # in standard errors; the posterior is wider than the large-sample distribution
MAX_AUTOCORRELATION = 0.995


class AutoregressionDraws(NamedTuple):
    """Equally weighted posterior draws, and the generalised least squares fit for each."""

    partial_autocorrelations: Array  # (draws, order)
    coef: Array  # (draws, p)
    cov: Array  # (draws, p, p)


def whiten_rows(values: Array, partial_autocorrelations: Array) -> Array:
    """Return the innovations of a stationary series, by the normalised lattice filter."""
    forward = values.copy()
    backward = values
    for lag, correlation in enumerate(partial_autocorrelations, 1):
        sd = np.sqrt(1 - correlation**2)
        next_backward = (backward[:-1] - correlation * forward[lag:]) / sd
        forward[lag:] = (forward[lag:] - correlation * backward[:-1]) / sd
        backward = next_backward
    return forward


def sample_autoregression(
    basis: Array, residuals: Array, order: int, count: int
) -> AutoregressionDraws:
    """Draw from the restricted likelihood, with a flat prior on the partial autocorrelations.

    `basis` is the design with orthonormal columns. The draws are importance-resampled from a fixed
    Latin hypercube, so they are the same on every call.
    """
    row_count, rank = basis.shape
    lagged = np.column_stack([np.r_[np.zeros(k), residuals[:-k]] for k in range(1, order + 1)])
    center = np.array([np.linalg.lstsq(lagged[:, : k + 1], residuals)[0][k] for k in range(order)])
    # Fitting `rank` smooth columns biases the first autocorrelation by up to about -2 rank / n.
    center[0] += rank / row_count
    scores = special.ndtri((np.arange(PROPOSAL_COUNT * order) + 0.5) / (PROPOSAL_COUNT * order))
    scores = np.random.default_rng(0).permuted(np.tile(scores, (order, 1)), axis=1).T
    proposals = center + scores * PROPOSAL_SD / np.sqrt(row_count - rank)
    is_stationary = (np.abs(proposals) < MAX_AUTOCORRELATION).all(axis=1)
    is_stationary[np.abs(proposals).max(axis=1).argmin()] = True
    scores = scores[is_stationary]
    proposals = np.clip(proposals[is_stationary], -MAX_AUTOCORRELATION, MAX_AUTOCORRELATION)

    columns = np.column_stack([basis, residuals])
    whitened = (whiten_rows(columns, proposal) for proposal in proposals)
    products = np.array([matrix.T @ matrix for matrix in whitened])
    inverses = np.linalg.inv(products[:, :-1, :-1])
    coef = np.matvec(inverses, products[:, :-1, -1])
    scale = (products[:, -1, -1] - np.vecdot(coef, products[:, :-1, -1])) / (row_count - rank)
    log_determinant = np.log1p(-(proposals**2)) @ (row_count - np.arange(1, order + 1))
    deviance = log_determinant - np.linalg.slogdet(inverses)[1] + (row_count - rank) * np.log(scale)
    weights = special.softmax((np.vecdot(scores, scores) - deviance) / 2)
    chosen = np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) / count)
    return AutoregressionDraws(
        proposals[chosen], coef[chosen], (scale[:, None, None] * inverses)[chosen]
    )
