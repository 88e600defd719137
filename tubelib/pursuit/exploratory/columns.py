"""The numeric columns and the group labels of a user's table."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from sklearn.utils import check_array

from tubelib._utils.typing import IntArray
from tubelib._utils.validation import check_max_size, check_scalar
from tubelib.inputs.dtypes import split_numeric_columns, to_pandas

MAX_COLUMN_COUNT = 100  # of a sample for a projection search
MAX_GROUP_COUNT = 20  # that a plot can distinguish


def select_numeric_columns(
    frame: pd.DataFrame, max_count: int
) -> tuple[pd.DataFrame, list[Hashable]]:
    """Return the numeric and Boolean columns as floats, and the names of the other columns."""
    numeric, other_names = split_numeric_columns(frame)
    remedy = "Convert text with pandas.to_numeric, or reduce many columns to principal components."
    check_scalar("numeric columns", numeric.shape[1], 1, max_count + 1, remedy=remedy)
    return numeric, other_names


def read_sample(X: pd.DataFrame | ArrayLike) -> tuple[pd.DataFrame, list[Hashable]]:
    """Return the numeric columns of X as finite floats, and the names of the other columns."""
    frame = to_pandas(X)
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame(check_array(X, dtype=float, ensure_all_finite=False))
    numeric, other_names = select_numeric_columns(frame, MAX_COLUMN_COUNT)
    invalid_counts = np.sum(~np.isfinite(numeric.to_numpy()), axis=0)
    if invalid_counts.any():
        raise ValueError(
            f"Column {list(numeric)[invalid_counts.argmax()]!r} is NaN or inf in "
            f"{invalid_counts.max()} of {len(numeric)} rows; drop those rows or fill them."
        )
    return numeric, other_names


def encode_groups(labels: pd.Series) -> tuple[IntArray, list[str]]:
    """Return a code for each row and a name for each code; rows without a label come last."""
    codes, levels = pd.factorize(labels, sort=True, use_na_sentinel=False)
    remedy = "Merge some, or bin a numeric column with pandas.qcut."
    check_max_size("The number of groups", len(levels), MAX_GROUP_COUNT, remedy)
    return codes, ["(missing)" if pd.isna(level) is True else str(level) for level in levels]
