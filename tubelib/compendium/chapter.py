"""What a notebook needs: the plot style, the printed numbers, comparisons and saved outputs.

In the cell after the one tagged ``parameters``, state the parameter values under which the
comparisons hold. If a reader changes one of them, the comparisons are skipped. ::

    from tubelib.compendium import Chapter, Differs, Erratum, LastDigit
    chapter = Chapter(globals(), harmonics=6, level=0.95)

    chapter.published("jj_table3")      # as printed: text cells, numeric row labels
    chapter.printed("length_over_2pi")  # a number from the text, as a float

    # Tables. `ours` has row labels and columns of the printed table: all, or some at a time.
    # The result shows the table with the differing cells marked.
    chapter.compare_table("jj_table2", ours, explained={(15, "k1"): Erratum(0.4226, "by (5.3)")})
    chapter.compare_table("jj_table3", ours, on_grid=coarse, explained={(2, "w_c"): LastDigit("…")})
    chapter.compare_table("jj_table4", hotelling, tolerance=0.0006)
    chapter.compare_table("jj_table4", exact, se=np.sqrt(exact * (1 - exact) / 10_000))

    # The text, by the names in data/published/. A Python or numpy integer must match exactly.
    chapter.compare("theta_b_limit_deg", theta_b)
    chapter.compare("c_tube_hip", c, explained=Differs(2.98, "20 points a cycle, not 16"))
    chapter.confirm("andrews_length", np.allclose(lengths, formula), "equal for k = 1 to 16")
    chapter.not_public("speed_min", "speed_max", note="needs the ankle curves")
    chapter.not_public("F_hat", table="jj_table1", note="needs the ankle curves")

    # A printed formula that is wrong, and whether the notebook's computation shows it.
    chapter.correct("JJ Section 2E", "last line", printed="t(1 - eps)", right="t(1 - eps/2)",
                    shown=size > 2 * eps - 1e-9, note="two antipodal points")

    chapter.save_figure(fig, "jj_figure1")          # a figure or axes -> jj_figure1.png
    chapter.save_table(ours.round(4), "jj_table3")  # -> jj_table3.csv
    chapter.output_directory / "report.html"        # any other output

Under ``tubelib reproduce`` the outputs reach ``figures/`` once the whole notebook has run.
Anywhere else (JupyterLab, nbval) they go to ``build/figures/``.
"""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tubelib._utils.validation import check_choice
from tubelib.compendium import published, verdicts
from tubelib.compendium.display import AnnotatedTable, build_comparison
from tubelib.compendium.published import CellKey, get_text_value
from tubelib.compendium.staging import CHANGES_FILE, SCORES_FILE, STAGING_VARIABLE
from tubelib.compendium.verdicts import Explanation, Score, UnexplainedDifference
from tubelib.datasets import IN_CHECKOUT, ROOT
from tubelib.io.writing import write_table
from tubelib.plots import STYLE


class Chapter:
    """One run of a notebook. Creating it applies the plot style and lets tables print in full.

    Parameters
    ----------
    namespace : mapping, default=None
        The notebook's ``globals()``.
    **expected : object
        The value of each parameter that the comparisons depend on.

    Attributes
    ----------
    comparing : bool
        False if a parameter was changed. Guard the notebook's own assertions with it.
    output_directory : Path
        The directory for figures, tables and other outputs.

    Examples
    --------
    >>> from tubelib.compendium import Chapter
    >>> Chapter.printed("n_children")
    39.0
    """

    def __init__(self, namespace: Mapping[str, object] | None = None, /, **expected: object):
        matplotlib.style.use(STYLE)
        for option in ("max_rows", "max_columns", "max_colwidth"):
            pd.set_option(f"display.{option}", None)
        pd.set_option("display.width", 200)
        # The notice of compilation would make the outputs depend on the state of Numba's cache.
        logging.getLogger("tubelib.pursuit.jit").setLevel(logging.ERROR)

        build_directory = (ROOT if IN_CHECKOUT else Path.cwd()) / "build"
        self._directory = Path(os.environ.get(STAGING_VARIABLE, build_directory))
        self._is_staged = STAGING_VARIABLE in os.environ
        self._scores: dict[tuple[str, str], Score] = {}
        self.output_directory = self._directory / "figures"
        self.output_directory.mkdir(parents=True, exist_ok=True)

        namespace = namespace or {}
        if missing := [name for name in expected if name not in namespace]:
            raise NameError(f"{missing[0]} is not defined; run the parameters cell first.")
        changes = ", ".join(
            f"{name}={namespace[name]!r} in place of {value!r}"
            for name, value in expected.items()
            if not np.array_equal(np.array(namespace[name], object), np.array(value, object))
        )
        if changes:
            print(f"Comparisons with the paper are skipped: {changes}.")
            if self._is_staged:
                (self._directory / CHANGES_FILE).write_text(changes)
        self.comparing = not changes and not (self._directory / CHANGES_FILE).exists()

    @staticmethod
    def published(table: str) -> pd.DataFrame:
        """Read a file of ``data/published/``, such as "jj_table3", with its cells as text."""
        return published.read_published_table(table)

    @staticmethod
    def printed(name: str) -> float:
        """Return a number printed in the text, such as "length_over_2pi"."""
        return get_text_value(name).value

    def compare(
        self,
        name: str,
        ours: float,
        *,
        se: float = 0.0,
        explained: Explanation | None = None,
        note: str = "",
    ) -> None:
        """Compare `ours` with the number `name` of the text, by `compare_published_value`."""
        value = get_text_value(name)
        if self.comparing:
            self._record(
                verdicts.compare_published_value(value, ours, se=se, explained=explained, note=note)
            )

    def compare_table(
        self,
        table: str,
        ours: pd.DataFrame,
        *,
        tolerance: float | None = None,
        se: pd.DataFrame | None = None,
        on_grid: pd.DataFrame | None = None,
        explained: Mapping[CellKey, Explanation] | None = None,
    ) -> AnnotatedTable:
        """Compare each cell of `ours` with the printed `table`, and return the two for display.

        `se` and `on_grid` are labelled like `ours`, and `explained` is keyed by (row, column).
        Cells that the paper does not print are shown and not compared.
        """
        printed = published.read_table_cells(table)
        values, errors, grid_values = map(_get_cells, [ours, se, on_grid])
        keys = [key for key in values if key in printed and self.comparing]
        if self.comparing and not keys:
            raise ValueError(f"No cell is labelled like those of {table}: {next(iter(printed))}.")
        scores = {}
        failures = []
        for key in keys:
            rules = tolerance, errors.get(key, 0), grid_values.get(key), (explained or {}).get(key)
            try:
                scores[key] = verdicts.compare_published_value(printed[key], values[key], *rules)
            except UnexplainedDifference as difference:
                failures.append(str(difference))
        if failures:
            raise UnexplainedDifference("\n".join(failures))
        self._record(*scores.values())
        return build_comparison(values, printed, scores, ours.index)

    def confirm(self, name: str, holds: bool | np.bool_, ours: str) -> None:
        """Record that the printed formula or claim `name` `holds`; `ours` says what was found."""
        claim = get_text_value(name)
        if self.comparing and not holds:
            raise UnexplainedDifference(f"{claim}: printed {claim.text}, which fails ({ours}).")
        self._record(Score(claim.source, name, claim.text, ours, "", verdicts.REPRODUCED, ""))

    def correct(
        self, source: str, quantity: str, *, printed: str, right: str, shown: bool, note: str
    ) -> None:
        """Record an erratum in a formula; `shown` says whether the computation confirmed it."""
        if self.comparing and not shown:
            raise UnexplainedDifference(f"{source}, {quantity}: the correction is not confirmed.")
        self._record(Score(source, quantity, printed, right, "", verdicts.ERRATUM, note))

    def not_public(self, *names: str, table: str | None = None, note: str) -> None:
        """Record numbers of the text, or columns of a `table`, whose data are not public."""
        if table is None:
            values = list(map(get_text_value, names))
        else:
            for name in names:
                check_choice("column", name, self.published(table).columns)
            values = [v for key, v in published.read_table_cells(table).items() if key[1] in names]
        verdict = verdicts.NOT_PUBLIC
        self._record(*(Score(v.source, v.quantity, v.text, "", "", verdict, note) for v in values))

    def scores(self) -> pd.DataFrame:
        """Return this chapter's rows of the scorecard, so far."""
        return pd.DataFrame(self._scores.values(), columns=list(Score._fields))

    def save_figure(self, figure: Figure | Axes, name: str) -> None:
        """Save a figure, or the figure that holds some axes, as `name`.png."""
        root = figure.get_figure(root=True)
        assert root is not None
        root.savefig(self.output_directory / f"{name}.png", metadata={"Software": None})

    def save_table(self, table: pd.DataFrame | AnnotatedTable, name: str) -> None:
        """Save a table as `name`.csv, with its row labels unless they only count the rows."""
        frame = table.frame if isinstance(table, AnnotatedTable) else table
        has_labels = frame.index.name is not None or not isinstance(frame.index, pd.RangeIndex)
        if isinstance(frame.columns, pd.MultiIndex):
            frame = frame.set_axis(["_".join(map(str, c)) for c in frame.columns], axis="columns")
        # Further digits differ between processors.
        frame = frame.map(lambda v: f"{v:.8g}" if isinstance(v, float) else v, na_action="ignore")
        write_table(frame, self.output_directory / f"{name}.csv", index=has_labels)

    def _record(self, *scores: Score) -> None:
        if self.comparing:
            self._scores |= {(score.source, score.quantity): score for score in scores}
        if self._is_staged:
            self.scores().to_csv(self._directory / SCORES_FILE, index=False, lineterminator="\n")


def _get_cells(frame: pd.DataFrame | None) -> dict[CellKey, float]:
    """Return the values by (row, column). Rounding lets labels from `arange` match printed ones."""
    return {
        (round(row, 9) if isinstance(row, float) else row, str(column)): value
        for column, values in (() if frame is None else frame.items())
        for row, value in values.items()
    }
