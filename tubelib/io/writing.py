"""`write_table`: CSV that reads back exactly and that a spreadsheet does not execute."""

import re
from pathlib import Path

import pandas as pd
lazy import narwhals as nw
lazy from narwhals.typing import IntoDataFrame

from tubelib._utils.files import PathLike, write_bytes_atomically
from tubelib.io.delimited import WORKBOOK_SUFFIXES

#: Suffixes that promise another format than delimited text.
NON_TEXT_SUFFIXES = {*WORKBOOK_SUFFIXES, ".parquet", ".feather", ".json", ".html", ".gz", ".zip"}
_FORMULA_PATTERN = re.compile(r"(?![-+]?[\d.]*(e[-+]?\d+)?\Z)\s*[-+=@]|[\t\r]")


def write_table(
    table: pd.DataFrame | IntoDataFrame, path: PathLike, *, index: bool = False
) -> None:
    """Save a frame as CSV, replacing an existing file atomically.

    Every float is written with enough digits to read back equal. Text that a spreadsheet would
    evaluate as a formula is prefixed with an apostrophe. A file with non-ASCII characters starts
    with a byte order mark, which Excel needs to decode it.

    Parameters
    ----------
    table : pandas.DataFrame, polars.DataFrame or pyarrow.Table
        The frame to save.
    path : str or path-like
        The output file. The suffix ``.tsv`` selects tabs as the separator. The suffix of another
        format, such as ``.xlsx``, raises an error.
    index : bool, default=False
        Whether to write the index of a pandas frame as the first columns.

    Examples
    --------
    >>> import tempfile
    >>> import tubelib as tl
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     tl.write_table(tl.load_dataset("cars"), f"{directory}/cars.csv")
    ...     tl.read_table(f"{directory}/cars.csv").shape
    (50, 2)
    """
    suffix = Path(path).suffix.lower()
    if suffix in NON_TEXT_SUFFIXES:
        raise ValueError(f"write_table writes CSV, not {suffix}; end path={str(path)!r} in .csv.")
    if isinstance(table, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(table).copy()
    else:  # Lists keep integers beside missing values exact, and need no pyarrow.
        columns = nw.from_native(table, eager_only=True).to_dict(as_series=False)
        frame = pd.DataFrame(columns, dtype=object)
    if index:
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(allow_duplicates=True, names=names)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "f":  # The shortest text of a float32 would read back as another float64.
            frame.isetitem(position, frame.iloc[:, position].astype(float).array)
        elif dtype.kind not in "iubmM":
            cells = [_escape_formula(cell) for cell in frame.iloc[:, position]]
            frame.isetitem(position, pd.Series(cells, dtype=object).array)
    levels = [frame.columns.get_level_values(i) for i in range(frame.columns.nlevels)]
    frame.columns = pd.MultiIndex.from_arrays([level.map(_escape_formula) for level in levels])
    text = frame.to_csv(sep="\t" if suffix == ".tsv" else ",", index=False, lineterminator="\n")
    write_bytes_atomically(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe wherever a spreadsheet would start a formula."""
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after one.
    value = re.sub(r"([;\t\r\n])(?=[\s\"]*[-+=@])", r"\1'", value)
    return "'" + value if _FORMULA_PATTERN.match(value) else value
