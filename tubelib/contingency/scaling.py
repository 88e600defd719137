"""Iterative proportional fitting: the one cycle behind log-linear models, raking and densities.

A model is an array of masses, one for each cell of a table, case of a sample or Monte Carlo point
of a density. A constraint partitions them into groups: a margin, a parity, the bins of a
projection. For each constraint in turn, multiply the model by the target marginal over the model's
marginal, until they agree. Hastie & Tibshirani (1985, Section 2) point out that this is both the
scaling of Deming & Stephan and the back adjustment of projection pursuit density estimation.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tubelib._utils.progress import track_progress
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_scalar

# Constraints share a collapsed table if that is MIN_SHRINKAGE times smaller than a table of at
# least MIN_BLOCKED_CELL_COUNT cells. Both were tuned on tests/benchmarks/bench_tables.py.
MIN_SHRINKAGE = 30
MIN_BLOCKED_CELL_COUNT = 5000

type Shape = tuple[int, ...]
type Margin = tuple[int, ...]  # the indices of a term's variables
#: A constraint, or the shape of a collapsed table and the blocks that need only that table.
type Block = MarginConstraint | tuple[Shape, Sequence[Block]]


@dataclass(frozen=True, eq=False)
class MarginConstraint:
    """A partition of the cells, and the mass that each group should have.

    `labels` gives each cell's group, from 0 to ``len(target) - 1``. It has the model's shape, or
    length 1 along axes that do not matter.
    """

    labels: Array
    target: Array

    @classmethod
    def from_data(cls, labels: Array, data: Array) -> MarginConstraint:
        """Return the constraint whose target is the marginal of `data`."""
        return cls(labels, sum_by_label(data, labels))

    def compute_marginal(self, model: Array) -> Array:
        """Return the mass of each group."""
        return sum_by_label(model, self.labels, len(self.target))


class ScalingResult(NamedTuple):
    """A scaled model: the start times ``factor[constraint.labels]`` for each constraint."""

    model: Array
    factors: list[Array]
    sweeps: int
    error: float  # the largest relative difference between a marginal and its target
    converged: bool

    def get_converged_model(self) -> Array:
        """Return the model, or raise RuntimeError if it has not converged."""
        if not self.converged:
            raise RuntimeError(
                f"Scaling has not converged: a marginal has a relative error of {self.error:.2g}. "
                "Raise max_sweeps; if the error stays, no table with these zeros meets the targets."
            )
        return self.model


def scale_to_margins(
    start: Array, constraints: Sequence[MarginConstraint], tol: float = 1e-8, max_sweeps: int = 2000
) -> ScalingResult:
    """Find the model nearest to `start`, in relative entropy, that meets the constraints.

    Cells without mass keep none. The caller decides what to do if it has not `converged`.

    >>> rows = MarginConstraint(np.array([[0], [1]]), target=np.array([30.0, 10.0]))
    >>> columns = MarginConstraint(np.array([[0, 1]]), target=np.array([20.0, 20.0]))
    >>> scale_to_margins(np.ones((2, 2)), [rows, columns]).model
    array([[15., 15.],
           [ 5.,  5.]])
    """
    check_scalar("tol", tol, 0)
    check_scalar("max_sweeps", max_sweeps, 1, integer=True)
    model = np.array(start, dtype=float, order="C")
    factors = {constraint: np.ones(len(constraint.target)) for constraint in constraints}
    blocks = _group_constraints(model.shape, constraints)
    for sweep in track_progress(range(1, max_sweeps + 1), "scaling"):
        error = 0.0
        for constraint, table in _iterate_blocks(model, blocks, write=True):
            marginal = constraint.compute_marginal(table)
            step = divide_or_zero(constraint.target, marginal)
            table *= step[constraint.labels]
            with np.errstate(over="ignore"):  # Factors diverge if no model meets the targets.
                factors[constraint] *= step
            error = max(error, _compute_error(marginal, constraint.target))
        if error <= tol or sweep == max_sweeps:  # Later steps have disturbed the earlier marginals.
            pairs = _iterate_blocks(model, blocks, write=False)
            errors = [_compute_error(c.compute_marginal(table), c.target) for c, table in pairs]
            error = max(errors, default=0.0)
        if error <= tol:
            break
    return ScalingResult(model, list(factors.values()), sweep, error, error <= tol)


def build_margin_labels(shape: Shape, margin: Margin) -> Array:
    """Number the groups of one margin of a table; the other axes have length 1."""
    lengths = [length if axis in margin else 1 for axis, length in enumerate(shape)]
    return np.arange(math.prod(lengths)).reshape(lengths)


def sum_by_label(table: Array, labels: Array, min_length: int = 0) -> Array:
    """Return the sum of the cells with each label; `labels` broadcasts to the table's shape."""
    return np.bincount(labels.ravel(), collapse_table(table, labels.shape).ravel(), min_length)


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 where the denominator is 0."""
    return np.divide(numerator, denominator, out=np.zeros(denominator.shape), where=denominator > 0)


def collapse_table(table: Array, shape: Shape) -> Array:
    """Sum over the axes where `shape` is 1, as products with ones, which are faster than `sum`."""
    if table.shape == shape:
        return table
    leading_size = 1
    for is_kept, run in groupby(zip(table.shape, shape, strict=True), lambda n: n[0] == n[1]):
        length = math.prod(n for n, _ in run)
        if is_kept:
            leading_size *= length
        elif table.size == leading_size * length:
            table = table.reshape(leading_size, length) @ np.ones(length)
        else:
            table = np.ones(length) @ table.reshape(leading_size, length, -1)
    return table.reshape(shape)


def _compute_error(marginal: Array, target: Array) -> float:
    return float(divide_or_zero(np.abs(marginal - target), np.maximum(marginal, target)).max())


def _group_constraints(shape: Shape, constraints: Sequence[MarginConstraint]) -> Sequence[Block]:
    """Group the constraints so that a large table is read once a block, not once a constraint."""
    if math.prod(shape) < MIN_BLOCKED_CELL_COUNT:
        return constraints
    groups: list[tuple[Shape, list[MarginConstraint]]] = []
    for constraint in constraints:
        for index, (group_shape, members) in enumerate(groups):
            joint_shape = np.broadcast_shapes(group_shape, constraint.labels.shape)
            if math.prod(joint_shape) * MIN_SHRINKAGE <= math.prod(shape):
                groups[index] = joint_shape, [*members, constraint]
                break
        else:
            groups.append((constraint.labels.shape, [constraint]))
    return [(s, _group_constraints(s, group)) if group[1:] else group[0] for s, group in groups]


def _iterate_blocks(
    model: Array, blocks: Sequence[Block], write: bool
) -> Iterator[tuple[MarginConstraint, Array]]:
    """Yield each constraint with its smallest table; if `write`, multiply changes to it back."""
    for block in blocks:
        if isinstance(block, MarginConstraint):
            yield block, model
            continue
        shape, members = block
        before = collapse_table(model, shape)
        after = before.copy()
        yield from _iterate_blocks(after, members, write)
        if write:
            model *= divide_or_zero(after, before)
