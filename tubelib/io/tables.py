"""`read_table`, and the conversion of text columns to numbers, dates and labels."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal, TypedDict, Unpack

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from tubelib._utils.files import PathLike
from tubelib._utils.typing import Array, BoolArray, IntArray
from tubelib.io import parsing
from tubelib.io.delimited import DelimitedText, load_text
from tubelib.io.header import is_numeric
from tubelib.io.parsing import fold_name, match_column_name, prefix_errors, to_list
from tubelib.io.raw_table import MAX_NOTE_COUNT, RawTable, drop_repetitions, replace_texts
lazy from tubelib.inputs.formula_check import find_variable_names

TYPE_SAMPLE_SIZE = 1000  # cells from which the type of a text column is inferred
MIN_NUMBER_FRACTION = 0.2  # with more numbers than this, other text in a column is an error
BOOLEANS = {"true": 1, "false": 0, "wahr": 1, "falsch": 0}


class TableOptions(TypedDict, total=False):
    """The options that `read_table` documents and `read_curves` shares."""

    sheet: str | None
    sep: str | None
    encoding: str | None
    header: int | None
    decimal: Literal[".", ","] | None
    dayfirst: bool | None
    na_values: Iterable[str]
    ignore_case: bool | None


def read_table(
    path: PathLike,
    *,
    columns: Iterable[str] | None = None,
    formula: str | None = None,
    text: Iterable[str] = (),
    **options: Unpack[TableOptions],
) -> pd.DataFrame:
    """Read a CSV, TSV or Excel file into a frame of numbers, dates and labels.

    The encoding, separator, decimal mark and header are inferred from the file. If the file is
    ambiguous, the error names the argument that resolves it.

    Parameters
    ----------
    path : str or path-like
        The file, of at most 250 MB and 40 million cells.
    columns : str or iterable of str, default=None
        The columns to read; by default, all. They match in any letter case and are returned as
        spelt here.
    formula : str, default=None
        A model formula, whose columns match in the same way. Any other column that cannot be
        converted then stays text instead of raising an error.
    text : str or iterable of str, default=()
        Columns to keep as labels, whatever they contain.
    **options : dict
        The keyword arguments under Other Parameters.

    Returns
    -------
    pandas.DataFrame
        The table. Its ``attrs["notes"]`` lists what was skipped or respelt.

    Other Parameters
    ----------------
    sheet : str, default=None
        The sheet of a workbook; by default, the only one that holds numbers.
    sep : str, default=None
        The separator, one character. " " stands for any run of spaces.
    encoding : str, default=None
        The encoding of a text file, if it is neither Unicode nor Western Windows.
    header : int or False, default=None
        The row number of the header, counting from 1, or False if there is no header.
    decimal : {".", ","}, default=None
        The decimal mark.
    dayfirst : bool, default=None
        Whether a date such as 01/02/2024 starts with the day.
    na_values : str or iterable, default=()
        Further words or numbers that denote a missing value.
    ignore_case : bool, default=None
        Whether labels that differ only in letter case are equal.

    Examples
    --------
    >>> import tubelib as tl
    >>> from tubelib.datasets import ROOT
    >>> tl.read_table(ROOT / "data" / "gait.csv", columns=["Subject", "Knee"]).head(2)
      Subject  Knee
    0    boy1    10
    1    boy1    15
    """
    path = Path(path).expanduser()
    variables = find_variable_names(formula) if formula else []
    converted: dict[str, Array | ExtensionArray] = {}
    with prefix_errors(path.name):
        table = TypedTable(load_source(path, options), options)
        text_columns = {table.find_column(name) for name in to_list(text)}
        spellings = {fold_name(name): name for name in variables if name not in table.names}
        for name in to_list(columns) or table.names:
            index = table.find_column(name)
            label = name if name in variables else spellings.get(fold_name(name), name)
            convert = table.to_labels if index in text_columns else table.convert_column
            try:
                converted[label] = convert(index)
            except ValueError:
                if not variables or label in variables or "." in variables:
                    raise
                converted[label] = table.get_text(index).array
    frame = pd.DataFrame(converted)
    frame.attrs["notes"] = table.notes
    return frame


def has_fractions(values: Array) -> bool:
    """Return whether any of the numbers is not an integer."""
    return values.dtype.kind == "f" and bool((np.floor(values) < values).any())


def load_source(path: Path, options: TableOptions) -> DelimitedText:
    """Check the names of `options`, and load `path` with those that concern decoding."""
    if unknown := options.keys() - TableOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    return load_text(path, options.get("sheet"), options.get("sep"), options.get("encoding"))


class TypedTable(RawTable):
    """A table whose columns are converted on request, by index."""

    def __init__(self, source: DelimitedText, options: TableOptions) -> None:
        na_values = map(str, to_list(options.get("na_values")))
        super().__init__(source, options.get("header"), options.get("decimal"), na_values)
        self._dayfirst = options.get("dayfirst")
        self._ignore_case = options.get("ignore_case")
        self._is_workbook = source.is_workbook

    def is_mostly_numeric(self, index: int) -> bool:
        """Return whether at least half of the non-missing cells start like a number."""
        if self.get_parsed(index) is not None:
            return True
        sample = np.array(self._sample_cells(index), str)
        return bool(2 * is_numeric(sample).sum() >= len(sample))

    def convert_column(self, index: int) -> Array | ExtensionArray:
        """Convert a column to numbers, Booleans or dates if most cells are such, else to labels."""
        is_date_column = match_column_name(".*dat(e|um).*", self.names[index])
        values = self.get_parsed(index, "Miuf")
        if values is not None:
            is_integral = values.dtype.kind != "M" and not has_fractions(values)
            if not (is_integral and (is_date_column or self.has_leading_zeros)):
                return values
        sample = self._sample_cells(index)
        if sample and all(text.lower() in BOOLEANS for text in sample):
            codes, texts = self._factorize(index)
            truth = texts.str.lower().map(BOOLEANS)
            if (truth.notna() | (texts == "")).all():
                return truth.to_numpy(float if truth.hasnans else bool)[codes]
        pattern = parsing.DATE_PATTERN.fullmatch
        dates = (parsing.expand_compact_date(text) if is_date_column else text for text in sample)
        if 2 * sum(bool(pattern(text)) for text in dates) > len(sample):
            return self._to_dates(index, is_date_column)
        has_digits = [text for text in sample if re.search(r"\d|^[-+]?[Ii]nf", text)]
        numbers = [parsed for parsed in map(parsing.parse_number, has_digits) if parsed[0]]
        units = {unit for _, unit in numbers} - {"", *parsing.TIME_UNITS}
        is_numeric_column = 2 * len(has_digits) >= len(sample) and len(units) <= 1
        if not is_numeric_column or len(numbers) < MIN_NUMBER_FRACTION * len(sample):
            return self.to_labels(index)
        texts = drop_repetitions(self.get_text(index))
        has_codes = texts.str.fullmatch(r"0\d\d+|\d{20,}").any()  # such as 007
        if has_codes and not texts.str.contains(r"\d[.,]\d").any():
            return self.to_labels(index)
        return self.to_numbers(index)

    def to_labels(self, index: int) -> ExtensionArray:
        """Convert a column to labels with one spelling each. Only an empty cell is missing."""
        column = self.get_text(index)
        if _may_have_variants(drop_repetitions(column)):
            counts = {str(label): count for label, count in column.value_counts().items() if label}
            with prefix_errors(f"Column {self.names[index]!r}"):
                replacements = parsing.unify_labels(counts, self._ignore_case)
            notes = [f"read {old!r} as {new!r}" for old, new in replacements.items()]
            self.notes += notes[:MAX_NOTE_COUNT]
            column = replace_texts(column, replacements)
        return column.mask(column == "").array

    def to_numbers(self, index: int) -> Array:
        """Convert a column that must hold numbers."""
        values = self.get_parsed(index)
        if values is not None:
            return values
        codes, texts = self._factorize(index)
        parsed, unit_list = zip(*map(parsing.parse_number, texts.tolist()), strict=True)
        is_invalid = (texts != "").to_numpy() & ~np.array(list(map(bool, parsed)))
        self._check_cells(index, is_invalid[codes], "is not a number")
        units = sorted(set(unit_list) - {""})
        if len(units) > 1:
            raise ValueError(f"Column {self.names[index]!r} mixes the units {units}; convert them.")
        self.notes += [f"column {self.names[index]!r} is in {unit}" for unit in units]
        mark = self.default_decimal or "."
        is_ambiguous = np.array([len(set(values.values())) > 1 for values in parsed])
        if self.default_decimal:
            is_ambiguous &= texts.str.contains(",").to_numpy()
        if is_ambiguous.any() and not self.decimal:
            if not self._inferred_decimal:
                remedy = "Pass decimal='.' or decimal=','."
                self._check_cells(index, is_ambiguous[codes], "is ambiguous", remedy)
            mark = self._inferred_decimal or mark
        if texts.str.fullmatch(r"[-+]?\d{1,18}").all():
            return texts.to_numpy().astype(np.int64)[codes]
        numbers = [values.get(mark, next(iter(values.values()), np.nan)) for values in parsed]
        return np.array(numbers)[codes]

    @cached_property
    def _inferred_decimal(self) -> str | None:
        """The decimal mark that cells below the first rows require, if it is unique."""
        if self._is_workbook:
            return None
        texts = (self.get_text(index).unique().tolist() for index in range(len(self.names)))
        return parsing.detect_decimal_mark(text for column in texts for text in column)

    def _to_dates(self, index: int, is_date_column: bool) -> ExtensionArray:
        codes, texts = self._factorize(index)
        texts = texts.map(parsing.expand_compact_date) if is_date_column else texts
        texts = texts.astype(object)  # Arrow's regular expressions have no back-references.
        is_date = texts.str.fullmatch(parsing.DATE_PATTERN)
        with prefix_errors(f"Column {self.names[index]!r}"):
            dates = parsing.parse_dates(texts.where(is_date, ""), self._dayfirst)
        is_invalid = ((texts != "") & dates.isna()).to_numpy()
        self._check_cells(index, is_invalid[codes], "is not a date")
        return dates.array[codes]

    def _factorize(self, index: int) -> tuple[IntArray, pd.Series]:
        """Return each cell's code, and the distinct texts with "" for a missing value."""
        codes, distinct = self.get_text(index).factorize()
        texts = pd.Series(distinct)
        return codes, texts.mask(texts.isin(self.missing_markers), "")

    def _sample_cells(self, index: int) -> list[str]:
        """Return all non-missing cells, or a fixed random sample of them."""
        column = self.get_text(index)
        generator = np.random.default_rng(0)
        for size in 2 * TYPE_SAMPLE_SIZE, len(column):  # A sparse column needs all its rows.
            cells = column.iloc[generator.choice(len(column), min(size, len(column)), False)]
            cells = cells[~cells.isin(self.missing_markers)]
            if len(cells) >= TYPE_SAMPLE_SIZE or size >= len(column):
                break
        return cells.iloc[:TYPE_SAMPLE_SIZE].tolist()

    def _check_cells(self, index: int, is_bad: BoolArray, problem: str, remedy: str = "") -> None:
        if is_bad.any():
            name = self.names[index]
            text = str(self.get_text(index)[int(is_bad.argmax())])[:60]
            remedy = remedy or (
                f"Correct it, or pass na_values=[{text!r}] if it is a missing value; read_table "
                f"also takes text=[{name!r}] for a column of labels."
            )
            row_number = self.row_numbers[is_bad.argmax()]
            raise ValueError(f"Row {row_number}, column {name!r}: {text!r} {problem}. {remedy}")


def _may_have_variants(labels: pd.Series) -> bool:
    """Return whether two labels may differ only in letter case or in a final full stop."""
    keys = labels.str.upper()
    is_one_case = keys.equals(labels) or labels.str.lower().equals(labels)
    if is_one_case and not labels.str.endswith(".").any():
        return False  # without hashing, which takes longer than parsing the file
    keys = keys.str.removesuffix(".")
    return not keys.is_unique and keys.nunique() < labels.nunique()
