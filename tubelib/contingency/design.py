"""The linear algebra of a log-linear model: its rank, its vanishing cells and its effects.

The design has a row for each cell and a column for each group of each term. Only its cross-products
are ever formed, and they are marginals of the table.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import combinations, combinations_with_replacement, product, starmap

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpstrf
lazy from scipy.optimize import LinearConstraint, milp

from tubelib._utils.typing import Array, BoolArray
from tubelib.contingency.scaling import Margin, build_margin_labels, collapse_table
from tubelib.contingency.table import ContingencyTable

MAX_COLUMN_COUNT = 5000  # A dense matrix of this order takes 200 MB.
BLOCK_ROW_COUNT = 25  # rows of the Schur complement that are updated at a time, to bound memory


class DesignTooLargeError(ValueError):
    """The model can be fitted, but is too large for dense linear algebra."""


def check_column_count(count: int) -> None:
    """Refuse a dense matrix of more than MAX_COLUMN_COUNT columns."""
    if count > MAX_COLUMN_COUNT:
        raise DesignTooLargeError(
            f"This needs a matrix over {count:,} marginal cells, and the limit is "
            f"{MAX_COLUMN_COUNT:,}; merge levels or fit lower margins."
        )


def compute_closure(margins: Iterable[Margin]) -> set[Margin]:
    """Return the margins and all their subsets."""
    return {subset for m in margins for n in range(len(m) + 1) for subset in combinations(m, n)}


def number_columns(terms: Sequence[Array]) -> list[Array]:
    """Renumber each term's labels as columns of the design."""
    starts = np.cumsum([0, *(labels.max() + 1 for labels in terms)])
    return [labels + start for labels, start in zip(terms, starts, strict=False)]


def compute_gram(rows: Sequence[Array], terms: Sequence[Array], weights: Array) -> sparse.csr_array:
    """Return X' diag(weights) X between two lists of terms from `number_columns`."""
    entries = []
    for i, j in starmap(np.broadcast_arrays, product(rows, terms)):
        mass = collapse_table(weights, i.shape)
        entries.append((mass[mass > 0], i[mass > 0], j[mass > 0]))
    mass, i, j = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((mass, (i, j)), shape=(terms[-1].max() + 1,) * 2)


def compute_rank(table: ContingencyTable, terms: list[Margin], support: BoolArray) -> int:
    """Return the number of parameters that the cells in `support` determine.

    Along an axis on which the support does not depend, contrasts are orthogonal. So each effect of
    such axes is counted by itself, on the small table of the other axes.
    """
    if not table.partitions.keys().isdisjoint(terms):
        return _compute_design_rank(list(map(table.get_labels, terms)), support)
    axis_dfs = {}
    for axis in range(support.ndim):
        support = support.compress(support.any(tuple({*range(support.ndim)} - {axis})), axis)
        first_slice = support.take([0], axis)
        if (support == first_slice).all():
            axis_dfs[axis] = support.shape[axis] - 1
            support = first_slice
    labels = {term: build_margin_labels(support.shape, term) for term in terms}
    rank = 0
    for effect in compute_closure(tuple(j for j in term if j in axis_dfs) for term in terms):
        supersets = [labels[term] for term in terms if set(effect) <= set(term)]
        rank += math.prod(axis_dfs[j] for j in effect) * _compute_design_rank(supersets, support)
    return rank


def _compute_design_rank(terms: list[Array], support: BoolArray) -> int:
    """Eliminate the largest term sparsely, since its columns are orthogonal; factorise the rest."""
    if any(labels.size == support.size == labels.max() + 1 for labels in terms):
        return int(support.sum())
    ordered = number_columns(sorted(terms, key=np.max, reverse=True))
    offset = ordered[0].max() + 1
    size = ordered[-1].max() + 1 - offset
    check_column_count(size)
    weights = support.astype(float)
    gram = compute_gram(ordered[:1], ordered, weights)
    group_sizes = gram.diagonal()
    cross = gram[:offset, offset:].tocsc()
    cross.data /= np.sqrt(group_sizes[cross.indices])
    cross = cross.toarray() if offset * size < 10**6 else cross
    schur = np.zeros((size, size))  # Only its upper triangle is filled.
    get_marginal = cache(partial(collapse_table, weights))
    for i, j in starmap(np.broadcast_arrays, combinations_with_replacement(ordered[1:], 2)):
        np.add.at(schur, (i - offset, j - offset), get_marginal(i.shape))
    for start in range(0, size, BLOCK_ROW_COUNT):
        rows = slice(start, start + BLOCK_ROW_COUNT)
        schur[rows, start:] = schur[rows, start:] - cross[:, rows].T @ cross[:, start:]
    tol = 1e-7 + 1e-11 * support.size
    has_pivot = schur.diagonal().max(initial=0) > tol  # LAPACK always accepts the first pivot.
    pivot_count = dpstrf(schur.T, tol, lower=True, overwrite_a=True)[2] if has_pivot else 0
    return int(np.count_nonzero(group_sizes) + pivot_count)


def find_vanishing_cells(terms: list[Array], support: BoolArray, candidates: BoolArray) -> Array:
    """Return which `candidates`, all with count 0, are 0 in every table with these marginals.

    Scaling converges to such zeros only sublinearly. They are the cells where some sum of terms is
    positive that is nowhere negative and is 0 on the rest of the support: a linear programme.
    """
    terms = number_columns(terms)
    gram = compute_gram(terms, terms, (support & ~candidates).astype(float))
    gram = sparse.diags_array(1 / np.maximum(gram.diagonal(), 1)) @ gram
    n = int(candidates.sum())
    p = gram.shape[0]
    j = np.concatenate([np.broadcast_to(labels, support.shape)[candidates] for labels in terms])
    rows = sparse.csr_array((np.ones(len(j)), (np.arange(len(j)) % n, j)), shape=(n, p))
    matrix = sparse.block_array([[gram, None], [rows, -sparse.eye_array(n)]])
    solution = milp(
        np.repeat([0, -1], [p, n]),
        bounds=(np.repeat([-np.inf, 0], [p, n]), np.repeat([np.inf, 1], [p, n])),
        constraints=LinearConstraint(matrix, 0, np.repeat([0, np.inf], [p, n])),
    )
    is_vanishing = np.zeros_like(candidates)
    is_vanishing[candidates] = solution.success and solution.x[p:] > 0.5
    return is_vanishing


def build_contrasts(table: ContingencyTable, terms: list[Margin], effect: Margin) -> Array:
    """Return the matrix that takes the design's coefficients to an effect that sums to zero."""
    row_count = math.prod(len(table.levels[j]) for j in effect)
    blocks = []
    for term in terms:
        sizes = [(j, len(table.levels[j])) for j in term]
        if set(effect) <= set(term):
            block: Array = np.eye(1)
            for j, n in sizes:
                block = np.kron(block, np.eye(n) - 1 / n if j in effect else np.ones(n) / n)
            blocks.append(block)
        else:
            blocks.append(np.zeros((row_count, math.prod(n for _, n in sizes))))
    return np.hstack(blocks)
