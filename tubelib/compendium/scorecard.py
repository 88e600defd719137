"""The scorecard: every chapter's verdicts in one table, with no printed number left out."""

import os
from html import escape
from pathlib import Path

import pandas as pd

from tubelib.compendium.display import AnnotatedTable
from tubelib.compendium.published import format_heading, list_published_values
from tubelib.compendium.verdicts import VERDICTS, Score, UnexplainedDifference

SCORES_VARIABLE = "TUBELIB_SCORES"  # the directory of the chapters' scores, in `tubelib reproduce`


def read_scores(path: Path) -> pd.DataFrame:
    """Read a file of scorecard rows, as text."""
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def build_scorecard(directory: Path | None = None) -> pd.DataFrame:
    """Join the chapters' files in `directory`, and raise an error if a printed number has no row.

    A number that two chapters compare is counted once. The default directory is that of the
    current run, or else the one beside a notebook in JupyterLab.
    """
    directory = directory or Path(os.environ.get(SCORES_VARIABLE, "../figures/scores"))
    paths = sorted(directory.glob("*.csv"))
    parts = [read_scores(path).assign(notebook=path.stem) for path in paths]
    scorecard = pd.concat(parts) if parts else pd.DataFrame(columns=[*Score._fields, "notebook"])
    scorecard = scorecard.drop_duplicates(["source", "quantity"], ignore_index=True)
    compared = set(
        zip(scorecard["source"], scorecard["quantity"], scorecard["printed"], strict=True)
    )
    missing = [
        str(value)
        for value in list_published_values()
        if (value.source, value.quantity, value.text) not in compared
    ]
    if missing:
        heading = f"No chapter gives a verdict on {len(missing)} of the printed numbers:"
        raise UnexplainedDifference("\n".join([heading, *missing]))
    return scorecard


def count_verdicts(scorecard: pd.DataFrame) -> pd.Series[int]:
    """Count the rows that have each verdict."""
    return scorecard["verdict"].value_counts().reindex(list(VERDICTS), fill_value=0)


def format_scores(scores: pd.DataFrame) -> AnnotatedTable:
    """Show rows of the scorecard with typeset names, their reasons and links to their chapters."""
    frame = scores.set_index("source").rename(columns={"note": "reason"})
    columns = ["quantity", "printed", "ours", "reason"]
    if frame["verdict"].nunique() > 1:
        columns.insert(3, "verdict")
    cells = frame[columns].map(escape).assign(quantity=frame["quantity"].map(format_heading).array)
    if "notebook" in frame:
        links = [f' (<a href="{n}.ipynb">Chapter&nbsp;{int(n[:2])}</a>)' for n in frame["notebook"]]
        cells["reason"] += links
    return AnnotatedTable(frame[columns], cells, "scorecard")


def check_transcription(new_path: Path, old_path: Path) -> None:
    """Raise an error if a printed value differs from the one that the previous run read.

    This guards the numbers that no computation can: errata, and those whose data are not public.
    """
    if not old_path.exists():
        return
    merged = read_scores(new_path).merge(read_scores(old_path), on=["source", "quantity"])
    published = {(value.source, value.quantity) for value in list_published_values()}
    edits = [
        f"{row.source}, {row.quantity}: printed was {row.printed_y!r} and is now {row.printed_x!r}."
        for row in merged.itertuples()
        if row.printed_x != row.printed_y and (row.source, row.quantity) in published
    ]
    if edits:
        remedy = f"If data/published/ was corrected on purpose, delete {old_path} and run again."
        raise UnexplainedDifference("\n".join([*edits, remedy]))
