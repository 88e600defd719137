import logging
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from tubelib.compendium import Chapter, Erratum, published
from tubelib.compendium.scorecard import (
    build_scorecard,
    check_transcription,
    count_verdicts,
    format_scores,
)
from tubelib.compendium.staging import STAGING_VARIABLE
from tubelib.compendium.verdicts import UnexplainedDifference
from tubelib.datasets import ROOT

DEGREES = np.array([5, 10, 15, 20])
CIRCLE = pd.DataFrame({"k1": np.sqrt(8 / 3) * np.sin(np.radians(DEGREES))}, index=DEGREES)


@pytest.fixture(autouse=True)
def _isolate_settings(tmp_path, monkeypatch):
    monkeypatch.setenv(STAGING_VARIABLE, str(tmp_path))
    options = [f"display.{name}" for name in ("max_rows", "max_columns", "max_colwidth", "width")]
    with plt.rc_context():
        yield
    for option in options:
        pd.reset_option(option)
    logging.getLogger("tubelib.pursuit.jit").setLevel(logging.NOTSET)


def test_a_table_fails_by_its_cell_until_the_difference_is_explained():
    chapter = Chapter()
    with pytest.raises(UnexplainedDifference, match=r"JJ Table 2, k1 at theta_deg=15: .*0\.425"):
        chapter.compare_table("jj_table2", CIRCLE)
    explained = {(15, "k1"): Erratum(0.4226, "by (5.3)")}
    for _ in range(2):  # a cell that is run again adds no rows
        comparison = chapter.compare_table("jj_table2", CIRCLE, explained=explained)
    assert comparison.frame.loc[15].tolist() == ["0.425", "0.423"]
    assert count_verdicts(chapter.scores()).tolist() == [3, 0, 0, 1, 0, 0]


def test_rows_match_although_arange_rounds_them():
    chapter = Chapter()
    ours = chapter.published("jj_table1")[["k_ts"]].astype(float)
    chapter.compare_table("jj_table1", ours.set_axis(np.arange(2.6, 4.05, 0.1)))
    assert len(chapter.scores()) == 15


def test_a_table_with_other_labels_is_refused():
    with pytest.raises(ValueError, match="No cell is labelled"):
        Chapter().compare_table("jj_table2", CIRCLE.reset_index(drop=True))


def test_claims_and_corrections_must_hold():
    chapter = Chapter()
    with pytest.raises(UnexplainedDifference, match="andrews_length"):
        chapter.confirm("andrews_length", False, "unequal")
    with pytest.raises(UnexplainedDifference, match="last line"):
        chapter.correct("JJ", "last line", printed="a", right="b", shown=False, note="")


def test_an_edited_parameter_skips_the_comparisons(capsys):
    assert Chapter({"ks": (1, 2), "level": 0.95}, ks=[1, 2], level=0.95).comparing
    chapter = Chapter({"ks": [1, 2, 3]}, ks=[1, 2])
    chapter.compare("n_children", 7)
    assert chapter.compare_table("jj_table2", CIRCLE.set_axis([1, 2, 3, 5])).frame.shape == (4, 2)
    assert chapter.scores().empty
    assert "ks=[1, 2, 3] in place of [1, 2]" in capsys.readouterr().out


def test_outside_the_runner_outputs_avoid_the_committed_figures(monkeypatch):
    monkeypatch.delenv(STAGING_VARIABLE)
    assert Chapter().output_directory == ROOT / "build" / "figures"


def test_saved_tables_keep_only_labels_that_mean_something():
    chapter = Chapter()
    chapter.save_table(pd.DataFrame({"x": [0.5]}), "plain")
    chapter.save_table(pd.DataFrame({("x", "ours"): [0.5]}).rename_axis("k"), "labelled")
    assert (chapter.output_directory / "plain.csv").read_bytes() == b"x\n0.5\n"
    assert (chapter.output_directory / "labelled.csv").read_bytes() == b"k,x_ours\n0,0.5\n"


def test_the_scorecard_needs_a_row_for_every_number(tmp_path):
    chapter, directory = Chapter(), tmp_path / "scores"
    directory.mkdir()
    for table in (f"jj_table{number}" for number in (1, 2, 3, 4)):
        chapter.not_public(*chapter.published(table), table=table, note="")
    names = set(published.read_text_values())
    chapter.not_public(*names - {"k_min"}, note="")
    chapter.scores().to_csv(directory / "a.csv", index=False)
    with pytest.raises(UnexplainedDifference, match=r"1 of the .*\nJJ Section 3, k_min"):
        build_scorecard(directory)
    chapter.compare("k_min", 16)
    chapter.scores().to_csv(directory / "b.csv", index=False)
    assert len(build_scorecard(directory)) == 15 * 3 + 4 * 6 + 16 * 6 + 16 * 9 + len(names)


def test_a_number_that_nothing_recomputes_is_held_to_the_last_run(tmp_path):
    chapter, new, old = Chapter(), tmp_path / "scores.csv", tmp_path / "old.csv"
    chapter.not_public("speed_min", note="")
    old.write_text(new.read_text())
    check_transcription(new, old)
    new.write_text(new.read_text().replace("1.44", "1.45"))
    with pytest.raises(UnexplainedDifference, match=r"speed_min: printed was '1\.44'"):
        check_transcription(new, old)


def test_differing_cells_are_marked_with_their_reason():
    explained = {(15, "k1"): Erratum(0.4226, "1 < 2")}
    comparison = Chapter().compare_table("jj_table2", CIRCLE, explained=explained)
    for table in comparison, comparison.T:
        html = table._repr_html_()
        assert re.findall(r"<mark title=.*?>(.*?)</mark>", html) == ["0.425<br><b>0.423</b>"]
        assert "<sup>a</sup> Erratum: 1 &lt; 2" in html
        assert "<i>k</i> = 1" in html and "k1" not in html


def test_every_published_name_has_a_typeset_heading():
    for value in published.list_published_values():
        heading = published.format_heading(value.quantity)
        assert heading != value.quantity and "_" not in heading


def test_the_scorecard_shows_reasons_and_links_to_chapters():
    chapter = Chapter()
    chapter.not_public("speed_min", note="needs <ankle> curves")
    html = format_scores(chapter.scores().assign(notebook="03_gait"))._repr_html_()
    assert "least speed, ankle" in html
    assert 'needs &lt;ankle&gt; curves (<a href="03_gait.ipynb">' in html
