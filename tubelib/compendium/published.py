"""The numbers in ``data/published/``, kept as text so that the last printed digit is known.

A paper's file with ``name`` and ``value`` columns lists numbers from its text. Any other is a
printed table, whose first column labels its rows. ``headings.csv`` typesets the names in both.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from html import escape

import pandas as pd

from tubelib._utils.validation import check_choice
from tubelib.datasets import ROOT

PUBLISHED_DIRECTORY = ROOT / "data" / "published"
PAPER_INITIALS = {"johansen_johnstone": "jj", "hastie_tibshirani": "ht"}
#: The files by short name: johansen_johnstone_table2.csv is "jj_table2".
PATHS = {
    path.stem.replace(paper, initials): path
    for paper, initials in PAPER_INITIALS.items()
    for path in sorted(PUBLISHED_DIRECTORY.glob(f"{paper}*.csv"))
}
ZERO_TEXTS = ("", "~0", "0.0")  # how the tables print a number too small for their digits

type CellKey = tuple[Hashable, str]  # row label and column name


@dataclass(frozen=True)
class PublishedValue:
    """One printed number or formula, and its location in the paper."""

    source: str
    quantity: str
    text: str
    in_table: bool = False
    zero_decimals: int = 0  # the most decimals in its table, which a printed zero is taken to have

    def __str__(self) -> str:
        return f"{self.source}, {self.quantity}"

    @property
    def value(self) -> float:
        """The number that the text stands for."""
        return 0.0 if self.text in ZERO_TEXTS else float(self.text.replace(",", ""))

    @property
    def decimals(self) -> int:
        """The number of printed decimals."""
        return self.zero_decimals if self.text in ZERO_TEXTS else _count_decimals(self.text)


def read_published_table(name: str) -> pd.DataFrame:
    """Read a file as printed: every cell is text, and the first column labels the rows.

    >>> read_published_table("jj_table2").loc[15, "k2"]
    '0.0490'
    """
    check_choice("table", name, PATHS)
    frame = pd.read_csv(PATHS[name], dtype=str, keep_default_na=False, index_col=0)
    return frame.set_axis(pd.read_csv(PATHS[name], index_col=0).index)


def read_table_cells(name: str) -> dict[CellKey, PublishedValue]:
    """Read the cells of a printed table, by row label and column."""
    frame = read_published_table(name)
    source = name.upper().replace("_TABLE", " Table ")
    decimals = max(map(_count_decimals, frame.to_numpy().flat))
    cells = {}
    for column in frame.columns:
        for row, text in frame[column].items():
            quantity = f"{column} at {frame.index.name}={row}"
            cells[row, column] = PublishedValue(source, quantity, text, True, decimals)
    return cells


@cache
def read_text_values() -> dict[str, PublishedValue]:
    """Read the numbers and formulas printed in the papers' text, by name."""
    values = {}
    for file_name in PATHS:
        frame = read_published_table(file_name)
        paper = file_name.partition("_")[0].upper()
        for name, row in frame.iterrows() if "value" in frame else ():
            source = f"{paper} Section {row['section']}" if "section" in row else paper
            values[str(name)] = PublishedValue(source, str(name), row["value"])
    return values


def get_text_value(name: str) -> PublishedValue:
    """Return the number or formula of the text that has this name.

    >>> print(get_text_value("c_tube_hip"))
    JJ Section 3, c_tube_hip
    """
    check_choice("name", name, read_text_values())
    return read_text_values()[name]


def list_published_values() -> list[PublishedValue]:
    """List every printed number: the tables, then the text."""
    cells = [cell for name in PATHS if "table" in name for cell in read_table_cells(name).values()]
    return [*cells, *read_text_values().values()]


def format_heading(name: object) -> str:
    """Typeset the name of a column, a cell or a text value as HTML; any other name stays text.

    >>> format_heading("w_c at k=2")
    '<i>w<sub>c</sub></i> at <i>k</i> = 2'
    """
    headings = _read_headings()
    column, _, row = str(name).partition(" at ")
    if column in headings and row:
        index_name, _, label = row.partition("=")
        return f"{headings[column]} at {format_heading(index_name)} = {escape(label)}"
    return headings.get(str(name), escape(str(name)))


@cache
def _read_headings() -> dict[str, str]:
    return dict(pd.read_csv(PUBLISHED_DIRECTORY / "headings.csv").to_numpy())


def _count_decimals(text: str) -> int:
    return len(text.partition(".")[2])
