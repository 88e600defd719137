"""A file's table as pandas parses it: plain numbers and dates, and otherwise text."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import count, islice

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array, BoolArray
from tubelib._utils.validation import check_choice, check_max_size
from tubelib.io import delimited
from tubelib.io.delimited import DelimitedText, count_character, split_chunks, split_rows
from tubelib.io.header import find_header, find_summaries, is_numeric
from tubelib.io.parsing import MISSING_MARKERS, detect_decimal_mark, fold_name, normalize_text

MAX_COLUMN_COUNT = 10**5
MAX_SAMPLED_COLUMN_COUNT = 50
MAX_NOTE_COUNT = 10  # of one kind
MAX_FOOTER_ROW_COUNT = 20
MAX_FOOTER_BYTE_COUNT = 10**6
_TIMESTAMP_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?")
_REMARK_PATTERN = re.compile(r"[#*`\x1a]|\D+:|(\S+ ){3}")


class RawTable:
    """The header and the data rows of delimited text.

    Attributes
    ----------
    names, units : list of str
        The header, and the row of units below it (empty strings if there is none).
    preamble : ndarray of str
        The non-empty rows above the header.
    row_numbers : ndarray of int
        The number of each data row, as a spreadsheet shows it.
    decimal : str or None
        The decimal mark, if the caller gave it or the first rows determine it.
    default_decimal : str or None
        That mark, or else a point if the separator makes it likely.
    """

    def __init__(
        self,
        source: DelimitedText,
        header: int | None = None,
        decimal: str | None = None,
        na_values: Iterable[str] = (),
    ) -> None:
        check_choice("decimal", decimal, (None, ".", ","))
        self.notes = list(source.notes)
        self.missing_markers = [*MISSING_MARKERS, *na_values]
        self._sep = source.sep
        self._skipped_rows: list[int] = []
        self._content = source.content
        if self._content.endswith(b"\n\n"):
            self._content = self._content.rstrip()
        # This option halves the speed of pandas, which needs it only to find padded quotes.
        self._has_padded_quotes = all(text in self._content for text in (b'"', b" ", b' "'))
        self._unparsed_columns: dict[Hashable, pd.Series] = {}
        first_rows = self._split_header(header)
        sample = set(first_rows[:, :MAX_SAMPLED_COLUMN_COUNT].ravel().tolist())
        self.decimal = decimal or (None if source.is_workbook else detect_decimal_mark(sample))
        self.default_decimal = self.decimal or ("." if source.sep in ", " else None)
        is_text = ~is_numeric(first_rows) & ~np.isin(first_rows, self.missing_markers)
        self._text_columns = np.flatnonzero(is_text.any(axis=0)).tolist()
        first_cells = enumerate(first_rows[:1].ravel().tolist())
        self._date_formats: dict[Hashable, str] = {
            position: "ISO8601" if ":" in text else "%Y-%m-%d"
            for position, text in first_cells
            if _TIMESTAMP_PATTERN.fullmatch(text)
        }
        self._parse_body()
        self._remove_non_data_rows()
        self._name_columns(require_names=header is not False and not source.is_workbook)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find_column(self, name: str) -> int:
        """Return the index of the column `name`, in this letter case or else in any."""
        name = normalize_text(str(name))
        matches = self._indices_by_name[fold_name(name)]
        matches = [index for index in matches if self.names[index] == name] or matches
        if len(matches) > 1:
            raise ValueError(f"{len(matches)} columns are called {name!r}; rename them.")
        if not matches:
            raise ValueError(f"There is no column {name!r}; the columns are {self.names[:30]}.")
        return matches[0]

    def get_parsed(self, index: int, kinds: str = "iuf") -> Array | None:
        """Return a column if pandas parsed it to a dtype of these `kinds`, and otherwise None."""
        column = self._columns[self._positions[index]]
        return column if isinstance(column, np.ndarray) and column.dtype.kind in kinds else None

    def get_text(self, index: int) -> pd.Series:
        """Return a column as normalised text, with "" for an empty cell."""
        position = self._positions[index]
        column = self._columns[position]
        if isinstance(column, pd.Series):
            return column
        if position not in self._unparsed_columns:  # One pass serves all columns of this dtype.
            positions = [i for i, other in self._columns.items() if other.dtype == column.dtype]
            self._unparsed_columns.update(self._read_csv(positions)[positions].items())
        return self._normalize_column(self._unparsed_columns[position])

    @cached_property
    def has_leading_zeros(self) -> bool:
        """Whether some cell may be a code such as 007, which pandas would parse as 7."""
        for chunk in split_chunks(self._content, overlap=3):
            is_digit = chunk - ord("0") < 10
            is_boundary = (chunk <= ord('"')) | (chunk == ord(self._sep))
            if (is_boundary[:-3] & (chunk[1:-2] == ord("0")) & is_digit[2:-1] & is_digit[3:]).any():
                return True
        return False

    @cached_property
    def _is_normalized(self) -> bool:
        """Whether every cell of the data rows holds visible ASCII characters only."""
        chunks = split_chunks(self._content, self._body_offset)  # As int8, non-ASCII is negative.
        count = sum(int(np.count_nonzero(chunk.view(np.int8) <= ord(" "))) for chunk in chunks)
        for delimiter in "\n\t" if self._sep == "\t" else "\n":
            count -= count_character(self._content, delimiter, self._body_offset)
        return not count

    def _normalize_column(self, column: pd.Series) -> pd.Series:
        column = column.fillna("")
        texts = drop_repetitions(column)
        if len(texts) == len(column) and self._is_normalized:
            return column
        irregular = texts[texts.str.contains("[^ -~]|^ | $|  ")].unique().tolist()
        return replace_texts(column, {text: normalize_text(text) for text in irregular})

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            indices[fold_name(name)].append(index)
        return indices

    def _split_header(self, header: int | None) -> Array:
        """Store the header, the units and the text below them; return the first data rows."""
        rows = enumerate(split_rows(map(bytes.decode, io.BytesIO(self._content)), self._sep), 1)
        filled_rows = ((number, row) for number, row in rows if any(row))
        rows_by_number = dict(islice(filled_rows, delimited.HEAD_ROW_COUNT + (header or 0)))
        if header is False:
            rows_by_number = {0: [], **rows_by_number}
        if len(rows_by_number) < 2:
            raise ValueError("There are no rows of data.")
        numbers = np.array(list(rows_by_number))
        self._width = max(map(len, rows_by_number.values()))
        check_max_size("The column count", self._width, MAX_COLUMN_COUNT, delimited.SIZE_REMEDY)
        padded_rows = [row + [""] * (self._width - len(row)) for row in rows_by_number.values()]
        head = np.array(padded_rows, np.dtypes.StringDType())
        if header is None:
            index = find_header(head[:, (head != "").any(axis=0)], numbers)
        elif header in numbers[:-1]:
            index = int(np.searchsorted(numbers, header))
        else:
            raise ValueError(f"header={header!r} is not a row above data; rows count from 1.")
        if index:
            self.notes.append(f"took row {numbers[index]} as the header")
        self.preamble = head[:index]
        self._header = head[index].tolist()
        self._units = [""] * self._width
        if self._starts_with_units(head[index + 1 : index + 3]):
            index += 1
            self._units = head[index].tolist()
            self.notes.append(f"skipped row {numbers[index]} (units)")
        self._body_offset = sum(map(len, islice(io.BytesIO(self._content), numbers[index])))
        line_count = count_character(self._content, "\n") + (not self._content.endswith(b"\n"))
        self.row_numbers = np.arange(numbers[index] + 1, line_count + 1)
        return head[index + 1 :]

    def _starts_with_units(self, rows: Array) -> bool:
        if len(rows) < 2 or is_numeric(rows[0]).any():
            return False
        above_numbers = set(rows[0, is_numeric(rows[1])].tolist())
        return "-" in above_numbers or not above_numbers <= set(self.missing_markers)

    def _parse_body(self) -> None:
        if not len(self):
            raise ValueError("There are no rows of data below the header.")
        try:
            frame = self._read_csv(self._text_columns, infer=True)
        except pd.errors.ParserError:  # A row is wider than the first rows.
            lines = self._content.decode().split("\n")
            self._width = max(map(len, split_rows(lines, self._sep, strict=True)))
            frame = self._read_csv(self._text_columns)
        kinds = "Miuf" if self.default_decimal else "Miu"
        text_columns = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in kinds]
        if text_columns != self._text_columns or (frame.dtypes[text_columns] != "str").any():
            frame = self._read_csv(text_columns)
        self._columns: dict[int, Array | pd.Series] = {
            i: self._normalize_column(frame[i]) if i in text_columns else frame[i].to_numpy()
            for i in range(self._width)
        }

    def _read_csv(self, text_columns: list[int], infer: bool = False) -> pd.DataFrame:
        """Parse the data rows. It is faster to let pandas `infer` that a column is text."""
        size = len(self) * self._width
        check_max_size("The cell count", size, delimited.MAX_CELL_COUNT, delimited.SIZE_REMEDY)
        parsed_columns = set(range(self._width)) - set(text_columns)
        stream = io.BytesIO(self._content)
        stream.seek(self._body_offset)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                stream,
                sep=r"\s+" if self._sep == " " else self._sep,
                decimal=self.default_decimal or ".",
                names=range(self._width),
                skiprows=self._skipped_rows or None,
                dtype=None if infer else dict.fromkeys(text_columns, "str"),
                parse_dates=[i for i in self._date_formats if i in parsed_columns],
                date_format=self._date_formats,
                na_values=dict.fromkeys(parsed_columns, self.missing_markers),  # type: ignore[arg-type]
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=self._has_padded_quotes,
            )

    def _remove_non_data_rows(self) -> None:
        """Skip empty rows, remarks, repeated headers and totals, and parse the rest again."""
        filled_counts = np.zeros(len(self), np.int32)
        for column in self._columns.values():
            filled_counts += _is_filled(column)
        reasons = dict.fromkeys(np.flatnonzero(filled_counts == 0).tolist(), "")
        reasons |= dict.fromkeys(self._find_remarks(filled_counts == 1), "a remark")
        # A marker such as NA was parsed as missing, but it shows that the row holds data.
        reasons = {i: s for i, s in reasons.items() if len(self._split_row(i)) <= filled_counts[i]}
        reasons |= dict.fromkeys(self._find_repetitions(self._header), "the header again")
        reasons |= dict.fromkeys(self._find_repetitions(self._units), "the units again")
        reasons |= dict(self._find_totals(reasons))
        if reasons:
            notes = [f"skipped row {self.row_numbers[i]} ({s})" for i, s in reasons.items() if s]
            self.notes += notes[:MAX_NOTE_COUNT]
            self._skipped_rows = list(reasons)
            self.row_numbers = np.delete(self.row_numbers, list(reasons))
            self._parse_body()

    @cached_property
    def _lines(self) -> list[bytes]:
        return self._content.split(b"\n")

    def _split_row(self, index: int) -> list[tuple[int, str]]:
        return self._split_line(self._lines[self.row_numbers[index] - 1])

    def _split_line(self, line: bytes) -> list[tuple[int, str]]:
        """Return the position and the text of each non-empty cell."""
        cells = map(normalize_text, next(split_rows([line.decode()], self._sep)))
        return [(position, text) for position, text in enumerate(cells) if text]

    def _find_repetitions(self, row: list[str]) -> list[int]:
        """Return the rows that equal `row`, as in files that were concatenated."""
        cells = [(position, normalize_text(text)) for position, text in enumerate(row) if text]
        for position, text in cells:
            column = self._columns[position]
            if isinstance(column, pd.Series):
                indices = np.flatnonzero(column == text).tolist()
                return [index for index in indices if self._split_row(index) == cells]
        return []

    def _find_remarks(self, is_single: BoolArray) -> Iterator[int]:
        """Yield the rows with a single cell of text, unless it may label missing values."""
        for column in self._columns.values() if self._width > 1 and is_single.any() else ():
            if not isinstance(column, pd.Series):
                continue
            labels = column[~is_single].unique().tolist()
            is_identifier = 2 * len(labels) >= np.count_nonzero(~is_single)
            is_identifier &= not is_numeric(np.array(labels, str)).any()
            is_unknown = ~column.isin([*labels, *self.missing_markers])
            for index in np.flatnonzero(is_single & is_unknown).tolist():
                text = str(column[index])
                is_label = is_identifier and not _REMARK_PATTERN.match(text)
                if not is_label and not is_numeric(np.array(text)):
                    yield index

    def _find_totals(self, skipped: dict[int, str]) -> Iterator[tuple[int, str]]:
        """Yield the last rows while their first cell is a word such as Total that is unique."""
        tail = self._content[-MAX_FOOTER_BYTE_COUNT:].removesuffix(b"\n")
        lines = tail.rsplit(b"\n", min(MAX_FOOTER_ROW_COUNT, len(self) - 1))[:0:-1]
        rows = zip(count(len(self) - 1, -1), map(self._split_line, lines))
        first_cells = {index: cells[0] for index, cells in rows if index not in skipped}
        summaries = find_summaries(text for _, text in first_cells.values())
        for index, (position, text) in first_cells.items():
            if text not in summaries or (self._columns[position] == text).sum() > 1:
                return
            yield index, repr(text)

    def _name_columns(self, require_names: bool) -> None:
        """Drop the columns that have neither a name nor data, and name the others."""
        names = dict(enumerate(map(normalize_text, self._header)))
        last_named = max((position for position in names if names[position]), default=-1)
        self._positions = []
        for position, column in self._columns.items():
            if names.get(position) or _is_filled(column).any():
                self._positions.append(position)
                if require_names and position > last_named:
                    self._check_unnamed_column(np.asarray(column).astype(str))
        self.names = [
            names.get(position) or f"column {position + 1}" for position in self._positions
        ]
        self.names[0] = self.names[0].removeprefix("# ")
        positions = np.minimum(self._positions, len(self._units))
        self.units = [normalize_text([*self._units, ""][position]) for position in positions]
        self.preamble = np.pad(self.preamble, [(0, 0), (0, 1)], constant_values="")[:, positions]

    def _check_unnamed_column(self, cells: Array) -> None:
        row_numbers = self.row_numbers[is_numeric(cells)]
        if len(row_numbers):
            raise ValueError(
                f"Row {row_numbers[0]} has more cells than the header has names. Name every "
                "column, put quotes around cells that hold the separator, or pass sep= or header=."
            )


def _is_filled(column: Array | pd.Series) -> BoolArray:
    return ~np.isnan(column) if isinstance(column, np.ndarray) else np.asarray(column != "")


def drop_repetitions(column: pd.Series) -> pd.Series:
    """Return every text at least once. Hashing a column of identifiers would save no work."""
    return column if column[: delimited.HEAD_ROW_COUNT].is_unique else pd.Series(column.unique())


def replace_texts(column: pd.Series, replacements: dict[str, str]) -> pd.Series:
    """Replace whole cells. `Series.replace` would make a pass for each replacement."""
    return column.map(replacements).fillna(column).astype("str") if replacements else column
