"""A user's table as finite numbers: categories, missing cells, outliers and weights."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_max_size
from tubelib.inputs.dtypes import is_numeric_column, to_pandas

MAX_COLUMN_COUNT = 2000
# An outlier lies this many times the range of its column's other values beyond them. The largest
# of 50 standard lognormal values does so in about 1% of samples.
OUTLIER_GAP = 3
MAX_OUTLIER_FRACTION = 0.01  # at each end of a column, but at least one value
MIN_OUTLIER_ROW_COUNT = 20  # fewer values do not define a range


class ColumnEncoder:
    """The conversion of a table to a matrix, as learned from the training rows.

    A categorical column becomes an indicator of each level but the first, and a column that had
    missing cells in training gains an indicator of them.
    """

    def __init__(self, X: pd.DataFrame | Array) -> None:
        names = list(getattr(X, "columns", [f"x{j}" for j in range(X.shape[1])]))
        #: The levels of each categorical column, by its position.
        self.categories = _find_categories(X) if isinstance(X, pd.DataFrame) else {}
        self._incomplete = np.flatnonzero(np.asarray(pd.isna(X)).any(axis=0)).tolist()
        #: The names of the matrix's columns.
        self.names: list[object] = []
        for j, name in enumerate(names):
            levels = [f"{name}[{level}]" for level in self.categories.get(j, [])]
            self.names += levels[1:] or levels or [name]
        self.names += [f"{names[j]}[missing]" for j in self._incomplete]
        remedy = "Select columns, or merge rare categories."
        check_max_size("The column count of X", len(self.names), MAX_COLUMN_COUNT, remedy)

    def __call__(self, X: pd.DataFrame | Array) -> Array:
        """Return the matrix of a table, with NaN for missing cells and unknown levels."""
        if self.categories or self._incomplete:
            matrix = self._expand(pd.DataFrame(X))
        else:
            matrix = np.asfortranarray(X, float)
        if np.isinf(matrix).any():
            row, j = np.argwhere(np.isinf(matrix))[0]
            raise ValueError(
                f"Column {self.names[j]!r} holds infinity in row {row}; use NaN if it is missing."
            )
        return matrix

    def _expand(self, frame: pd.DataFrame) -> Array:
        columns: list[Array] = []
        for j, (name, column) in enumerate(frame.items()):
            if j not in self.categories:
                columns.append(column.to_numpy(float, na_value=np.nan))
                continue
            levels = self.categories[j]
            codes = levels.get_indexer(pd.Index(column))
            unknown = column[codes < 0].dropna()
            if len(unknown):
                warnings.warn(
                    f"Column {name!r} holds {unknown.iloc[0]!r}, which no training row had; it is "
                    f"predicted as the average of the levels {list(levels[:20])}.",
                    stacklevel=5,
                )
            indices = range(1, len(levels)) or [0]
            columns += [np.where(codes < 0, np.nan, codes == index) for index in indices]
        columns += [frame.iloc[:, j].isna().to_numpy() for j in self._incomplete]
        return np.array(columns, float).T


def _find_categories(frame: pd.DataFrame) -> dict[int, pd.Index]:
    """Return the levels that occur in each column that is not numeric."""
    categories = {}
    for j, (name, column) in enumerate(frame.items()):
        if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
            raise ValueError(f"Column {name!r} holds dates or durations; convert them to numbers.")
        if not is_numeric_column(column):
            categories[j] = pd.Categorical(column).remove_unused_categories().categories
            if len(categories[j]) > max(len(frame) / 2, 10):
                raise ValueError(
                    f"Column {name!r} holds {len(categories[j])} different labels in {len(frame)} "
                    "rows. Drop it if it names the rows, or convert it if it holds numbers."
                )
    return categories


def impute_means(X: Array, counts: Array) -> Array:
    """Replace each NaN with the weighted mean of its column's other values, or 0 if none."""
    is_missing = np.isnan(X)
    if not is_missing.any():
        return X
    means = counts @ np.where(is_missing, 0, X) / np.maximum(counts @ ~is_missing, 1e-300)
    return np.where(is_missing, means, X)


def find_outliers(X: Array) -> tuple[IntArray, IntArray]:
    """Return the rows and columns of the cells that `OUTLIER_GAP` separates from their column."""
    count = max(1, int(MAX_OUTLIER_FRACTION * len(X)))
    # The trimmed range of the first rows lies within that of all, so it excludes most columns.
    low, high = np.sort(X[: 10 * count], axis=0).take([count, -1 - count], axis=0, mode="wrap")
    margin = OUTLIER_GAP * (high - low)
    is_within_margin = (X.max(axis=0) <= high + margin) & (X.min(axis=0) >= low - margin)
    cells = []
    for j in np.flatnonzero(~is_within_margin):
        column = X[:, j]
        values = np.sort(column[~np.isnan(column)])
        if len(values) >= max(MIN_OUTLIER_ROW_COUNT, 10 * count):
            is_high = column >= _find_upper_fence(values, count)
            is_low = -column >= _find_upper_fence(-values[::-1], count)
            cells += [(row, j) for row in np.flatnonzero(is_high | is_low)]
    rows, columns = np.array(cells, int).reshape(-1, 2).T
    return rows, columns


def _find_upper_fence(values: Array, count: int) -> float:
    """Return the least outlier among the last `count` of the sorted `values`, or infinity."""
    tail = values[-1 - count :]
    ranges = tail[:-1] - values[count]
    follows_gap = (np.diff(tail) > OUTLIER_GAP * ranges) & (ranges > 0)
    return float(tail[1:][follows_gap].min(initial=np.inf))


def check_row_order(X: object, **arguments: object) -> None:
    """Raise ValueError if a pandas argument, or one in a pair, has X's labels in another order."""
    if not isinstance(X, pd.Series | pd.DataFrame):
        return
    for name, value in arguments.items():
        for part in value if isinstance(value, tuple | list) and len(value) == 2 else [value]:
            if not isinstance(part, pd.Series | pd.DataFrame) or part.index.equals(X.index):
                continue
            if len(part) == len(X) and part.index.isin(X.index).all():
                raise ValueError(
                    f"{name} has the index of X in another order. Pass {name}.loc[X.index] to "
                    f"match rows by label, or {name}.to_numpy() to match them by position."
                )


def read_weights(sample_weight: ArrayLike | None, row_count: int) -> Array:
    """Return `sample_weight` as checked floats, or ones if it is None."""
    if sample_weight is None:
        return np.ones(row_count)
    weights = to_pandas(sample_weight)
    weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (row_count,) or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"sample_weight has shape {weights.shape} and runs from {weights.min():g} to "
            f"{weights.max():g}; give {row_count} weights, none negative and not all zero."
        )
    return weights
