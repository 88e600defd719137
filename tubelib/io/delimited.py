"""Conversion of a text file or a workbook to UTF-8 delimited text with one row on each line."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from charset_normalizer import from_bytes
lazy from python_calamine import CalamineError, CalamineWorkbook

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice, check_max_size

MAX_BYTE_COUNT = 250 * 10**6
MAX_CELL_COUNT = 4 * 10**7
SIZE_REMEDY = "Keep only the data that you need."
HEAD_ROW_COUNT = 200  # rows from which the separator, the header and the decimal mark are inferred
CHUNK_SIZE = 2**17  # bytes that fit the processor's cache
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
# A table has too few words to distinguish other code pages; detection among them corrupts text.
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
SEPARATORS = "\t;,| "  # by priority: a comma or a space may also occur inside a cell


class DelimitedText(NamedTuple):
    """UTF-8 text, its separator (" " for any run of spaces), and notes on how it was decoded."""

    content: bytes
    sep: str
    notes: tuple[str, ...] = ()
    is_workbook: bool = False


def check_file_size(path: Path) -> None:
    """Raise ValueError unless `path` is a regular file of 1 to `MAX_BYTE_COUNT` bytes."""
    size = path.stat().st_size
    check_max_size("The size in bytes", size, MAX_BYTE_COUNT, SIZE_REMEDY)
    if not size or not path.is_file():
        raise ValueError("The file is empty, or is not a regular file.")


def load_text(
    path: Path, sheet: str | None = None, sep: str | None = None, encoding: str | None = None
) -> DelimitedText:
    """Load a text file, or one sheet of a workbook."""
    check_file_size(path)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _load_workbook(path, sheet)
    content = path.read_bytes()
    notes: tuple[str, ...] = ()
    if encoding or not content.isascii():
        content, notes = _convert_to_utf8(content, encoding)
    content = _normalize_line_ends(content.replace(b"\0", b""))
    if declaration := re.match(rb'"?sep=(.)"?[,;\t]*\n', content):
        sep = sep or declaration[1].decode()
    sep = sep or _detect_separator(content)
    if len(sep) != 1:
        raise ValueError(f"sep={sep!r} must be one character; ' ' stands for any run of spaces.")
    if not sep.isascii() or _has_multiline_quotes(content):
        lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
        return DelimitedText(_join_rows(split_rows(lines, sep, strict=True)), "\t", notes)
    return DelimitedText(content, sep, notes)


def split_rows(lines: Iterable[str], sep: str, strict: bool = False) -> Iterator[list[str]]:
    """Yield the cells of each row, without surrounding whitespace."""
    if sep == " ":
        lines = (line.strip().removeprefix("# ") for line in lines)
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            yield [cell.strip() for cell in row]
    except csv.Error as error:
        raise ValueError(
            f"A quotation mark on or before line {reader.line_num} is unbalanced, or the file is "
            f"not a table ({error}). Correct it, or pass sep=."
        ) from None


def split_chunks(content: bytes, start: int = 0, overlap: int = 0) -> list[Array]:
    """Return views of the bytes from `start`, which numpy scans faster than `bytes` methods do."""
    data = np.frombuffer(content, np.uint8)
    return [data[i : i + CHUNK_SIZE + overlap] for i in range(start, len(data), CHUNK_SIZE)]


def count_character(content: bytes, character: str, start: int = 0) -> int:
    """Count an ASCII character from the offset `start`."""
    chunks = split_chunks(content, start)
    return sum(int(np.count_nonzero(chunk == ord(character))) for chunk in chunks)


def _normalize_line_ends(content: bytes) -> bytes:
    if b"\r" not in content:
        return content
    stripped = content.replace(b"\r", b"")  # three times as fast as replacing two bytes
    if len(content) - len(stripped) == count_character(content, "\n"):
        return stripped
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _convert_to_utf8(content: bytes, encoding: str | None) -> tuple[bytes, tuple[str, ...]]:
    # Tables do not resemble prose, so the language heuristics are off: the first that decodes wins.
    candidates = [encoding] if encoding else ENCODINGS
    match = from_bytes(
        content, steps=1, chunk_size=1, threshold=1e9, cp_isolation=candidates
    ).best()
    if match is None:
        raise ValueError(
            f"This is not text in {encoding or 'Unicode or Western Windows'} encoding. Save it as "
            "CSV UTF-8, or name its encoding, as in encoding='cp1251'."
        )
    note = "read as Western Windows text; pass encoding= if names look garbled"
    return str(match).encode(), (note,) if match.encoding == "cp1252" and not encoding else ()


def _detect_separator(content: bytes) -> str:
    """Return the first separator that most lines contain, past any title."""
    head = b"".join(islice(io.BytesIO(content), HEAD_ROW_COUNT)).decode()
    lines = [line for line in re.sub(r'"[^"]*"', "x", head).split("\n") if line.strip()]
    lines = lines[len(lines) // 2 :]
    for fraction in (0.9, 0.5):
        for sep in SEPARATORS:
            if sum(sep in line.strip(" ") for line in lines) >= fraction * len(lines):
                return sep
    return ","


def _has_multiline_quotes(content: bytes) -> bool:
    """Return whether some line has an odd number of quotation marks."""
    if b'"' not in content:
        return False
    other_bytes = bytes(set(range(256)) - set(b'"\n'))
    return b'"' in content.translate(None, other_bytes).replace(b'""', b"")


def _join_rows(rows: Iterable[Iterable[str]]) -> bytes:
    """Format rows as tab-separated text, replacing line breaks inside cells by spaces."""
    stream = io.StringIO()
    single_line_rows = ([" ".join(cell.split()) for cell in row] for row in rows)
    csv.writer(stream, delimiter="\t", lineterminator="\n").writerows(single_line_rows)
    return stream.getvalue().encode()


def _load_workbook(path: Path, sheet: str | None) -> DelimitedText:
    """Load `sheet`, or else the only sheet that holds a table of numbers."""
    try:
        if zipfile.is_zipfile(path):
            _check_workbook_size(path)
        with CalamineWorkbook.from_path(path) as book:
            check_choice("sheet", sheet or book.sheet_names[0], book.sheet_names)
            contents = {}
            for name in [sheet] if sheet else book.sheet_names:
                worksheet = book.get_sheet_by_name(name, load_merged_cells=False)
                rows = worksheet.to_python(skip_empty_area=False)
                contents[name] = _join_rows(map(_format_cell, row) for row in rows)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"The workbook cannot be opened ({error}); save it again.") from None
    four_numbers = re.compile(rb"(?>.*?(?<![^\t\n])[-+(]?\d){4}", re.DOTALL)
    numeric_sheets = [name for name, content in contents.items() if four_numbers.match(content)]
    if len(numeric_sheets) > 1:
        raise ValueError(f"The sheets {numeric_sheets} all hold numbers; choose one with sheet=.")
    name = max(numeric_sheets or contents, key=lambda name: len(contents[name]))
    return DelimitedText(contents[name], "\t", (f"read sheet {name!r}",), is_workbook=True)


def _format_cell(value: object) -> str:
    """Format 7.0 as 7, and 1.234 as 1.2340, in which the point cannot separate thousands."""
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = "-" if value.days < 0 else ""
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    text = str(value)
    if not isinstance(value, float):
        return text
    return text + "0" if text[-4:-3] == "." else text.removesuffix(".0")


def _check_workbook_size(path: Path) -> None:
    """Refuse a small archive that unpacks to a huge one, or has a cell in a distant corner."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.filelist)
        check_max_size("The unpacked size in bytes", size, MAX_BYTE_COUNT, SIZE_REMEDY)
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'dimension ref="\w+:(([A-Z]+)(\d+))"', member.read(4096))
            if corner:
                width = sum((letter - 64) * 26**i for i, letter in enumerate(corner[2][::-1]))
                description = f"The cell count up to {corner[1].decode()}"
                check_max_size(description, width * int(corner[3]), MAX_CELL_COUNT, SIZE_REMEDY)
