"""The conversion that every public function applies to its columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self, cast

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array, BoolArray
from tubelib.inputs.axis import Axis
from tubelib.inputs.dtypes import encode_numeric, to_data_frame, to_pandas


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """Aligned columns, stored under the name of the argument that supplied them.

    Attributes
    ----------
    tables : dict of DataFrame
        The retained rows of each argument. Their index is the position in the input.
    index : Index or None
        The labels of all input rows, if the input has any.
    kept : ndarray of bool
        Which input rows are retained.
    dropped_count : int
        The number of rows that have a missing value or a weight of 0, or that an argument lacks.
    """

    tables: Mapping[str, pd.DataFrame]
    index: pd.Index | None
    kept: BoolArray
    dropped_count: int = 0

    def __len__(self) -> int:
        return int(self.kept.sum())

    def __contains__(self, argument: str) -> bool:
        return argument in self.tables

    def get_name(self, argument: str) -> str:
        """Return the column's own name if it is a string, and otherwise the argument's."""
        name = self.get_series(argument).name
        return name if isinstance(name, str) else argument

    def get_series(self, argument: str) -> pd.Series:
        """Return a single column with its own dtype, as for group labels."""
        table = self.tables[argument]
        if table.shape[1] != 1:
            raise ValueError(f"{argument} has shape {table.shape}; give one value for each row.")
        return table.iloc[:, 0]

    def get_vector(self, argument: str) -> Array:
        """Return a single column as (n,) floats."""
        return encode_numeric(self.get_series(argument), argument)[0]

    def get_matrix(self, argument: str) -> Array:
        """Return any number of columns as (n, k) floats."""
        columns = [column for _, column in self.tables[argument].items()]
        vectors = [encode_numeric(column, argument)[0] for column in columns]
        return np.column_stack([np.empty((len(self), 0)), *vectors])

    def get_predictor(self, argument: str) -> tuple[Array, Axis]:
        """Return a single column as (n,) floats, and an axis whose grid is their two extremes."""
        return encode_predictor(self.get_series(argument), self.get_name(argument))

    def get_weights(self) -> Array:
        """Return the argument ``weights``, or ones if it was not given."""
        return self.get_vector("weights") if "weights" in self else np.ones(len(self))

    def select_rows(self, mask: BoolArray) -> Self:
        """Retain the rows where `mask` is true, and count the others as dropped."""
        if mask.all():
            return self
        kept = self.kept.copy()
        kept[self.kept] = mask
        tables = {key: to_data_frame(table[mask]) for key, table in self.tables.items()}
        dropped_count = self.dropped_count + int(np.sum(~mask))
        return replace(self, tables=tables, kept=kept, dropped_count=dropped_count)


def build_model_frame(
    data: object = None,
    /,
    *,
    missing: Literal["drop", "raise", "keep"] = "drop",
    **arguments: object,
) -> ModelFrame:
    """Look up, convert and align the columns of a call, and drop the incomplete rows.

    The first argument sets the rows and their order. pandas objects are matched to it by label, and
    anything else by position. An argument named ``weights`` must not be negative, and a row whose
    weight is 0 is dropped.

    Parameters
    ----------
    data : DataFrame of any library, dict or None, default=None
        The frame in which column names are looked up.
    missing : {"drop", "raise", "keep"}, default="drop"
        The treatment of a row with a missing value.
    **arguments : str, list of str, Series, DataFrame, array_like, float or None
        The columns. A number is repeated for each row, and None is omitted.

    Examples
    --------
    >>> frame = build_model_frame({"dose": [1, 2, None]}, y=[4, 5, 6], x="dose")
    >>> frame.get_vector("y"), frame.get_name("x"), frame.dropped_count
    (array([4., 5.]), 'dose', 1)
    """
    source = data if isinstance(data, pd.DataFrame | None) else to_data_frame(data)
    source_has_labels = isinstance(data, pd.DataFrame | Mapping)
    inputs = {
        key: _look_up(key, value, source, source_has_labels)
        for key, value in arguments.items()
        if value is not None
    }
    (first_key, (first, first_has_labels)), *_ = inputs.items()
    if first is None:
        raise ValueError(f"{first_key}={arguments[first_key]!r} must have a value for each row.")
    index = first.index if first_has_labels else None
    if index is None and isinstance(data, pd.DataFrame) and len(data) == len(first):
        index = data.index
    can_reorder = index is not None
    unmatched_labels = pd.Index([])
    tables = {}
    for key, (table, has_labels) in inputs.items():
        if table is None:
            table = pd.DataFrame({0: arguments[key]}, first.index)
        if has_labels and index is None:
            index = table.index
        if has_labels and index is not None and not table.index.equals(index):
            _check_labels(key, table.index, index, can_reorder)
            unmatched_labels = unmatched_labels.append(table.index[~table.index.isin(index)])
            table = table.reindex(index)
        if len(table) != len(first):
            raise ValueError(
                f"{key} has {len(table)} rows and {first_key} has {len(first)}, so they have "
                "different lengths; give one row for each observation."
            )
        tables[key] = table.reset_index(drop=True)
    frame = ModelFrame(tables, index, np.ones(len(first), bool), unmatched_labels.nunique())
    return frame.select_rows(_find_usable_rows(frame, missing))


def select_columns(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return the named columns, converted. A named level of the index counts as a column."""
    for name in frame.index.names:
        if name in names and name not in frame:
            frame = frame.assign(**{str(name): frame.index.get_level_values(name)})
    for name in names:
        if name not in frame:
            raise ValueError(f"There is no column {name!r}; data has {list(frame)}.")
    selected = frame[names]
    if selected.shape[1] != len(names):
        raise ValueError(f"The columns {list(selected)} repeat a name; rename one.")
    return to_data_frame(selected)


def encode_predictor(column: pd.Series, name: str) -> tuple[Array, Axis]:
    """Return a column as floats, and an axis whose grid is their two extremes."""
    values, origin = encode_numeric(column, name)
    extremes = [np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)]
    return values, Axis(name, np.array(extremes), origin=origin)


def _look_up(
    argument: str, value: object, data: pd.DataFrame | None, data_has_labels: bool
) -> tuple[pd.DataFrame | None, bool]:
    """Return an argument as a frame, or None for a scalar, and whether its rows have labels."""
    if isinstance(value, str):
        if data is None:
            raise ValueError(f"There is no column {value!r}; pass the frame as data=.")
        return select_columns(data, [value]), data_has_labels
    is_text = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    if is_text and data is not None:
        names = list(cast(list[str], value))
        # One string for each row is a column of labels, unless all are names of columns.
        if len(names) != len(data) or set(names) <= set(data):
            return select_columns(data, names), data_has_labels
    converted = to_pandas(value)
    if isinstance(converted, pd.Series | pd.DataFrame):
        return pd.DataFrame(converted), isinstance(value, pd.Series | pd.DataFrame)
    array = cast(Array, value)
    if np.ndim(array) > 2:
        raise ValueError(f"{argument} has shape {np.shape(array)}; give 1 or 2 dimensions.")
    return to_data_frame(pd.DataFrame(array)) if np.ndim(array) else None, False


def _check_labels(argument: str, labels: pd.Index, expected: pd.Index, can_reorder: bool) -> None:
    """Raise ValueError unless the rows of an argument can be matched to `expected` by label."""
    is_shared = expected.isin(labels)
    # Equal lengths with other labels, one set being 0 to n - 1, result from reset_index.
    positions = pd.RangeIndex(len(labels))
    was_reset = len(labels) == len(expected) and any(map(positions.equals, (labels, expected)))
    if not can_reorder or labels.has_duplicates:
        problem = "differ from the others, and to match them every input needs unique labels"
    elif not is_shared.any() or (was_reset and not is_shared.all()):
        problem = f"are not those of the other inputs: its index lacks {expected[~is_shared][0]}"
    else:
        return
    raise ValueError(f"The labels of {argument} {problem}. To match by position, pass arrays.")


def _find_usable_rows(frame: ModelFrame, missing: str) -> BoolArray:
    """Return which rows are complete, as `missing` requires, and have a weight other than 0."""
    is_usable = np.ones(len(frame), bool)
    for argument, table in frame.tables.items() if missing != "keep" else ():
        is_complete = table.notna().to_numpy(bool).all(axis=1)
        if missing == "raise" and not is_complete.all():
            raise ValueError(
                f"{argument} has a missing value in {np.sum(~is_complete)} of {len(table)} rows, "
                f"first in row {np.argmin(is_complete)}; drop those rows or fill them."
            )
        is_usable &= is_complete
    weights = frame.get_weights()
    if (weights < 0).any():
        raise ValueError(
            f"weights holds {np.nanmin(weights):g}, which is negative; give 0 or more."
        )
    is_usable &= weights != 0
    if not is_usable.any():
        raise ValueError(
            f"No row of {len(frame)} has all of {', '.join(frame.tables)} and a weight above 0; "
            "look for a column that is empty."
        )
    return is_usable
