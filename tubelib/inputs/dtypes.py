"""Conversion of any frame library and dtype backend to pandas with numpy dtypes."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd
lazy import narwhals as nw

from tubelib._utils.typing import Array

DAY = pd.Timedelta(days=1).as_unit("us")  # a count of nanoseconds overflows in 292 years
_NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def to_pandas[T](values: T) -> T | pd.Series | pd.DataFrame:
    """Convert a frame or series of any library to pandas; return anything else unchanged.

    Each column then has a numpy dtype, or is text, categorical or a date with a time zone. Integers
    with missing values become floats, and Booleans with missing values become objects.

    >>> to_pandas(pd.Series([1, None], dtype="Int64")).tolist()
    [1.0, nan]
    """
    if isinstance(values, pd.Series):
        return _normalize_dtype(values)
    if isinstance(values, pd.DataFrame):
        if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in values.dtypes):
            return values
        columns = [_normalize_dtype(column) for _, column in values.items()]
        return pd.concat(columns, axis=1).set_axis(values.columns, axis=1)
    if isinstance(values, np.ndarray | list | tuple | str | float | int | None):
        return values
    native: object = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(native, nw.LazyFrame):
        native = native.collect()
    if isinstance(native, nw.DataFrame):
        return pd.DataFrame({part.name: _convert_series(part) for part in native.iter_columns()})
    return _convert_series(native) if isinstance(native, nw.Series) else values


def to_data_frame(data: object, name: str = "data") -> pd.DataFrame:
    """Convert a frame of any library, or a dict of columns, as `to_pandas` does."""
    if isinstance(data, Mapping):
        data = pd.DataFrame({key: _strip_default_index(column) for key, column in data.items()})
    frame = to_pandas(data)
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"{name} must be a data frame or a dict of columns; got {type(data)}.")
    return frame


def encode_numeric(column: pd.Series, name: str) -> tuple[Array, pd.Timestamp | None]:
    """Return a column as floats, with NaN for missing values, and the origin if it holds dates.

    Dates become days since the earliest, and durations days. Any other value is refused.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        origin = pd.Timestamp(column.min())
        return count_days(pd.DatetimeIndex(column), origin), origin
    if column.dtype.kind == "m":
        return np.asarray(pd.TimedeltaIndex(column) / DAY), None
    numbers = column if column.dtype.kind in "fiub" else pd.to_numeric(column, errors="coerce")
    is_real = numbers.dtype.kind != "c"
    values = numbers.to_numpy(float, na_value=np.nan) if is_real else np.full(len(column), np.nan)
    if not np.isfinite(values).all():
        invalid = column[~np.isfinite(values) & column.notna().to_numpy()]
        if len(invalid):
            raise ValueError(
                f"{name} holds {invalid.tolist()[0]!r} in row {invalid.index[0]}; give finite "
                "numbers, dates from pd.to_datetime, or NaN for a missing value. Groups go in a "
                "formula, such as 'x + group'."
            )
    return values, None


def count_days(dates: pd.DatetimeIndex, origin: pd.Timestamp) -> Array:
    """Return the days from `origin` to each date, with NaN for a missing date."""
    return np.asarray((dates.as_unit("us") - origin.as_unit("us")) / DAY)


def split_numeric_columns(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[object]]:
    """Return the numeric and Boolean columns as floats, and the names of the other columns."""
    frame = to_data_frame(frame)
    is_numeric = np.array([is_numeric_column(column) for _, column in frame.items()], dtype=bool)
    return frame.loc[:, is_numeric].astype(float), list(frame.columns[~is_numeric])


def is_numeric_column(column: pd.Series) -> bool:
    """Return whether a column from `to_pandas` holds real numbers or Booleans."""
    is_object = column.dtype == "object"
    return column.dtype.kind in "biuf" or (
        is_object and pd.api.types.infer_dtype(column) == "boolean"
    )


def _strip_default_index(column: object) -> object:
    """Convert a series that has no row labels to an array, so that it is matched by position."""
    converted = to_pandas(column)
    has_no_labels = isinstance(converted, pd.Series) and not isinstance(column, pd.Series)
    return cast(pd.Series, converted).array if has_no_labels else converted


def _convert_series(series: nw.Series) -> pd.Series:
    """Convert a polars or Arrow series; its own ``to_pandas`` would require pyarrow."""
    dtype = series.dtype
    values: object
    if isinstance(dtype, nw.Enum):
        values = pd.Categorical(series.to_list(), dtype.categories)
    elif isinstance(dtype, nw.Datetime) and dtype.time_zone:
        values = pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(dtype.time_zone)
    elif dtype.is_float() or dtype.is_integer() or isinstance(dtype, nw.Datetime | nw.Duration):
        values = series.to_numpy()
    else:
        values = series.to_list()
    return _normalize_dtype(pd.Series(values, name=series.name or None))


def _normalize_dtype(column: pd.Series) -> pd.Series:
    """Convert one column from the nullable or Arrow backend, or from Python objects."""
    dtype = column.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _normalize_dtype(column.astype(dtype.subtype))
    if isinstance(dtype, pd.CategoricalDtype):
        categories = _normalize_dtype(dtype.categories.to_series())
        return column.cat.rename_categories(pd.Index(categories))
    if pd.api.types.is_string_dtype(dtype) and dtype != "object":
        return column.astype("str")
    if dtype.kind in "fiub":
        numpy_dtype = getattr(dtype, "numpy_dtype", dtype)
        if dtype.kind == "f" or not column.hasnans:
            return column.astype(numpy_dtype)
    elif dtype != "object" and not isinstance(dtype, pd.ArrowDtype):
        return column
    objects = column.astype(object).where(column.notna(), np.nan)
    kind = pd.api.types.infer_dtype(objects)
    if kind in _NUMERIC_KINDS and (kind != "integer" or objects.hasnans):
        return objects.astype(float)
    if kind in ("date", "datetime", "datetime64"):
        has_offsets = len({getattr(value, "tzinfo", None) for value in objects.dropna()}) > 1
        return pd.to_datetime(objects, utc=has_offsets)
    return objects.infer_objects()
