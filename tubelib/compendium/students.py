"""The students' copies of the notebooks, with an empty cell in place of each solution."""

import shutil
from itertools import groupby
from pathlib import Path

import nbformat

from tubelib.compendium.parameters import has_tag
from tubelib.compendium.reproduce import list_notebooks
from tubelib.datasets import ROOT


def write_student_copies(directory: Path) -> Path:
    """Write the notebooks and the files that they refer to; return the notebooks' directory."""
    if directory.exists() and any(directory.iterdir()):
        raise FileExistsError(f"{directory} is not empty; name a new directory.")
    for name in ("data", "docs", "figures"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("book"))
    (directory / "notebooks").mkdir()
    for path in list_notebooks():
        notebook = nbformat.read(path, as_version=4)
        cells = []
        for is_solution, run in groupby(notebook.cells, lambda cell: has_tag(cell, "solution")):
            first, *rest = run
            cells += [nbformat.v4.new_code_cell(id=first.id)] if is_solution else [first, *rest]
        notebook.cells = cells
        nbformat.write(notebook, directory / "notebooks" / path.name)
    return directory / "notebooks"
