"""What nbval cannot see in the committed notebooks."""

import re
from itertools import groupby

import nbformat
import pytest

from tubelib.compendium import cli, parameters, reproduce


@pytest.mark.parametrize("path", reproduce.list_notebooks(), ids=lambda path: path.stem)
def test_a_notebook_is_stored_as_a_whole_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    assert parameters.get_parameter_types(notebook)
    cells = [
        cell
        for cell in notebook.cells
        if cell.cell_type == "code" and "skip-execution" not in cell.metadata.get("tags", [])
    ]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert [o.text for cell in cells for o in cell.outputs if o.get("name") == "stderr"] == []


def test_the_reading_order_links_every_chapter():
    *chapters, introduction = reproduce.list_notebooks()
    text = introduction.read_text(encoding="utf-8")
    assert [path.name for path in chapters if f"]({path.name})" not in text] == []


@pytest.mark.parametrize("path", reproduce.list_notebooks(), ids=lambda path: path.stem)
def test_a_chapter_has_aims_prerequisites_and_solved_exercises(path):
    cells = nbformat.read(path, as_version=4).cells
    assert "**Aims.**" in cells[0].source and "**Prerequisites.**" in cells[0].source
    start = [cell.source.strip() for cell in cells].index("## Exercises")
    runs = [list(run) for _, run in groupby(cells[start + 1 :], is_solution)]
    assert 3 <= len(runs) / 2 <= 5 and not any(map(is_solution, cells[:start]))
    for number, (exercise, solution) in enumerate(zip(runs[::2], runs[1::2], strict=True), 1):
        assert exercise[0].source.startswith(f"**Exercise {number}.**")
        assert solution[0].source.startswith("**Solution.**")
        assert any("assert" in cell.source for cell in solution if cell.cell_type == "code")


def is_solution(cell):
    return "solution" in cell.metadata.get("tags", [])


def test_the_students_copies_lack_the_solutions_and_nothing_else(tmp_path):
    assert cli.main(["students", str(tmp_path)]) == 0
    for path in reproduce.list_notebooks():
        copy = nbformat.read(tmp_path / "notebooks" / path.name, as_version=4)
        nbformat.validate(copy)
        kept = [cell for cell in nbformat.read(path, as_version=4).cells if not is_solution(cell)]
        assert [cell for cell in copy.cells if cell.source] == kept
        assert len(copy.cells) - len(kept) == sum("**Exercise " in cell.source for cell in kept)
        markdown_text = "".join(cell.source for cell in kept if cell.cell_type == "markdown")
        for link in re.findall(r"\]\(([^)#]+)", markdown_text):
            assert "://" in link or (tmp_path / "notebooks" / link).exists()


def test_the_students_copies_need_an_empty_directory(tmp_path, capsys):
    (tmp_path / "answers.txt").write_text("42")
    assert cli.main(["students", str(tmp_path)]) == 1
    assert "name a new directory" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["answers.txt"]
