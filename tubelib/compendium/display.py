"""A paper's table beside ours, as text and as HTML with the differing cells marked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from html import escape

import pandas as pd

from tubelib.compendium.published import CellKey, PublishedValue, format_heading
from tubelib.compendium.verdicts import REPRODUCED, Score

DEFAULT_DECIMALS = 4  # for a cell that the paper does not print


@dataclass(frozen=True, repr=False, eq=False)
class AnnotatedTable:
    """A table that prints as `frame`, and that Jupyter and the book show as `html_cells`.

    `notes` are lines of HTML for a paragraph below it.
    """

    frame: pd.DataFrame
    html_cells: pd.DataFrame
    css_class: str
    notes: tuple[str, ...] = ()

    @property
    def T(self) -> AnnotatedTable:
        """The same table with rows and columns exchanged."""
        return replace(self, frame=self.frame.T, html_cells=self.html_cells.T)

    def __repr__(self) -> str:
        return self.frame.to_string()

    def _repr_html_(self) -> str:
        cells = self.html_cells
        corner = str(cells.index.name or cells.columns.name or "")  # saves a header row
        cells = cells.rename_axis(index=None, columns=corner)
        table = cells.to_html(classes=self.css_class, escape=False, border=0)
        return f'{table}<p class="comparison-notes">{"<br>".join(self.notes)}</p>'


def build_comparison(
    ours: Mapping[CellKey, float],
    printed: Mapping[CellKey, PublishedValue],
    scores: Mapping[CellKey, Score],
    index: pd.Index,
) -> AnnotatedTable:
    """Set `ours` beside `printed`. A cell that differs is marked, with a footnote from `scores`."""
    text_columns: dict[tuple[str, str], list[str]] = {}
    html_columns: dict[str, list[str]] = {}
    footnote_letters: dict[str, str] = {}
    for key, value in ours.items():
        cell = printed.get(key)
        text = f"{value:z.{cell.decimals if cell else DEFAULT_DECIMALS}f}"
        html = escape(cell.text or "~0") if cell else f"<b>{text}</b>"
        if cell and float(text) != cell.value:
            reason = escape(_format_reason(scores.get(key)))
            letter = footnote_letters.setdefault(reason, chr(ord("a") + len(footnote_letters)))
            html = f'<mark title="{reason}">{html}<br><b>{text}</b></mark><sup>{letter}</sup>'
        column = key[1]
        text_columns.setdefault((column, "printed"), []).append(cell.text if cell else "-")
        text_columns.setdefault((column, "ours"), []).append(text)
        html_columns.setdefault(format_heading(column), []).append(html)
    legend = "A plain number is both the paper's and ours."
    if footnote_letters:
        legend += " A <mark>marked</mark> cell differs: the paper's is above <b>ours</b>."
    footnotes = [f"<sup>{letter}</sup> {reason}" for reason, letter in footnote_letters.items()]
    html_cells = pd.DataFrame(html_columns, index.rename(format_heading(index.name or "")))
    frame = pd.DataFrame(text_columns, index)
    return AnnotatedTable(frame, html_cells, "comparison", (legend, *footnotes))


def _format_reason(score: Score | None) -> str:
    if score is None:
        return "Not compared, because a parameter was changed."
    if score.verdict == REPRODUCED:
        return f"Within the tolerance of {score.tolerance}."
    return f"{score.verdict.capitalize()}: {score.note}."
