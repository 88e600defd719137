"""Raking: scaling a table or a sample to margins that come from elsewhere."""

from collections.abc import Hashable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_scalar, check_shape
from tubelib.contingency.scaling import MarginConstraint, scale_to_margins
from tubelib.contingency.table import (
    LongTable,
    TableLike,
    check_variables,
    convert_counts,
    parse_margin,
    read_long_table,
)
from tubelib.inputs.dtypes import to_data_frame


def rake(
    table: TableLike,
    targets: Mapping[Any, TableLike | Mapping],
    count: Hashable | None = None,
    *,
    tol: float = 1e-8,
    max_sweeps: int = 5000,
) -> Array | pd.Series:
    """Scale a table or a sample to target margins, keeping its zeros and its other odds ratios.

    This is the iterative proportional fitting of Deming & Stephan (1940). The cost for a frame
    grows with its rows, however many cells its variables could form.

    Parameters
    ----------
    table : array_like, DataFrame or Series
        An array of counts; a frame with a row for each cell or each case; or the result of
        ``value_counts`` or ``crosstab``. Columns without a target are ignored.
    targets : dict
        The margin of each variable, or of a tuple of variables: an array if `table` is one, and
        otherwise a dict or series by level.
    count : str, default=None
        The column of counts or design weights. By default each row has weight 1.
    tol : float, default=1e-8
        The largest relative error in a margin.
    max_sweeps : int, default=5000
        The number of cycles after which RuntimeError is raised if `tol` is not met.

    Returns
    -------
    ndarray or Series
        The raked array, or the raked count or weight of each row.

    Examples
    --------
    >>> import pandas as pd
    >>> import tubelib as tl
    >>> tl.rake([[1, 1], [1, 1]], {0: [30, 10], 1: [20, 20]})
    array([[15., 15.],
           [ 5.,  5.]])
    >>> sample = pd.DataFrame({"sex": ["f", "m", "f"], "design_weight": [1, 1, 3]})
    >>> tl.rake(sample, {"sex": {"f": 40, "m": 60}}, count="design_weight").tolist()
    [10.0, 60.0, 30.0]
    """
    check_scalar("tol", tol, 0)
    if not isinstance(targets, Mapping):
        raise TypeError("targets must map each variable to its margin, as in {0: [30, 10]}.")
    rows = read_long_table(table, count)
    if rows is None:
        start = convert_counts(table)
        matches = {key: _match_axes(start, key, targets[key]) for key in targets}
    else:
        start = rows.counts
        names = {name for key in targets for name in parse_margin(key, rows.variables.columns)}
        check_variables(rows, names, exempt=names)
        matches = {key: _match_levels(rows, key, targets[key]) for key in targets}

    constraints = []
    for key, (labels, target) in matches.items():
        constraint = MarginConstraint(labels, target.to_numpy())
        is_empty = (constraint.target > 0) & (constraint.compute_marginal(start) == 0)
        if is_empty.any():
            level = target.index[is_empty].tolist()[0]
            raise ValueError(f"The table has nothing to scale at {level} of {key!r}; merge levels.")
        constraints.append(constraint)
    for (_, first), (_, second) in combinations(matches.values(), 2):
        _check_consistency(first, second, tol)
    raked = scale_to_margins(start, constraints, tol, max_sweeps).get_converged_model()
    if rows is None:
        return raked
    return pd.Series(raked, rows.variables.index, name="weight" if rows.is_cases else "raked")


def _match_axes(
    table: Array, key: Hashable, values: TableLike | Mapping
) -> tuple[Array, pd.Series]:
    """Return the group of each cell of an array, and the target of each group."""
    axes = parse_margin(key, range(table.ndim))
    shape = tuple(table.shape[axis] for axis in axes)
    groups = pd.MultiIndex.from_product(list(map(range, shape)), names=axes)
    if isinstance(values, Mapping | pd.Series):
        values = _read_target(values, axes).reindex(groups).to_numpy().reshape(shape)
    target = convert_counts(values, f"targets for {key!r}")
    check_shape(f"The target for {key!r}", target, shape)
    indices = np.indices(table.shape, sparse=True)
    labels = np.ravel_multi_index([indices[axis] for axis in axes], shape)
    return np.asarray(labels), pd.Series(target.ravel(), groups)


def _match_levels(rows: LongTable, key: Hashable, values: object) -> tuple[Array, pd.Series]:
    """Return the group of each row of a frame, and the target of each group."""
    if not isinstance(values, Mapping | pd.Series):
        raise ValueError(f"The target for {key!r} needs its levels; pass a dict or a series.")
    names = parse_margin(key, rows.variables.columns)
    target = _read_target(values, names)
    levels = pd.MultiIndex.from_frame(rows.variables[names])
    labels = target.index.get_indexer(levels)
    if missing := levels[(labels < 0) & (rows.counts > 0)][:1].tolist():
        raise ValueError(f"The level {missing[0]} of {key!r} has no target; add one, or merge it.")
    return labels.clip(0), target  # A row with count 0 keeps it in any group.


def _read_target(values: Mapping | pd.Series, names: list) -> pd.Series:
    """Return a target as floats, with an index level for each of `names`, in that order."""
    series = pd.Series(values)
    levels = to_data_frame(series.index.to_frame(index=False))
    if levels.shape[1] != len(names) or series.index.has_duplicates:
        raise ValueError(f"The target for {names} needs distinct keys of {len(names)} levels.")
    if set(series.index.names) == set(names):
        levels = levels[names]
    index = pd.MultiIndex.from_frame(levels, names=names)
    return pd.Series(convert_counts(series, f"targets for {names}"), index)


def _check_consistency(first: pd.Series, second: pd.Series, rtol: float) -> None:
    """Raise ValueError if two targets disagree on their total or on the margin that they share."""
    totals = [(first.sum(), second.sum())]
    if shared := [name for name in first.index.names if name in second.index.names]:
        margins = []
        for target in first, second:
            levels = pd.MultiIndex.from_frame(target.index.to_frame()[shared])
            margins.append(target.groupby(levels.to_flat_index()).sum())
        totals += pd.concat(margins, axis=1).fillna(0).to_numpy().tolist()
    for a, b in totals:
        if abs(a - b) > rtol * max(a, b):
            raise ValueError(
                f"The targets for {first.index.names} and {second.index.names} disagree: one "
                f"totals {a:.10g} where the other totals {b:.10g}. Rescale one of them."
            )
