"""Build the committed notebooks and the manual into a static site: `build.py [DIRECTORY]`."""

import re
import shutil
import sys
import tempfile
from itertools import groupby
from pathlib import Path

import api
import nbformat
from links import Links
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell
from search_index import format_directives, read_synonyms
from sphinx.cmd.build import build_main

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FOLDS = {"solution": "Solution", "skip-execution": "A slider, for JupyterLab"}


def _get_fold_title(cell: NotebookNode) -> str | None:
    """Return the title of the fold that a cell belongs in, if any."""
    return next((FOLDS[tag] for tag in cell.metadata.get("tags", []) if tag in FOLDS), None)


def _only_draws_or_imports(cell: NotebookNode) -> bool:
    draws = cell.outputs and all("image/png" in out.get("data", {}) for out in cell.outputs)
    long = len(cell.source.splitlines()) > 5  # a short cell shows how to call the library
    return bool(draws and long) or "import Chapter" in cell.source


def prepare_notebook(notebook: NotebookNode, number: int, links: Links) -> NotebookNode:
    """Number a notebook, link its text, and fold its solutions, sliders and plotting code."""
    if number:
        notebook.cells[0].source = notebook.cells[0].source.replace("# ", f"# {number}. ", 1)
    cells = []
    for title, run in groupby(notebook.cells, _get_fold_title):
        if title:
            cells.append(new_markdown_cell(f"<details class='fold'><summary>{title}</summary>"))
        for cell in run:
            if cell.cell_type == "markdown":
                cell.source = links(cell.source.removeprefix("**Solution.**").lstrip())
            elif not title and _only_draws_or_imports(cell):
                cell.metadata.tags = ["hide-input"]
            for data in (output.get("data", {}) for output in cell.get("outputs", [])):
                if "text/html" in data:  # Sphinx does not resolve links inside an output
                    data["text/html"] = re.sub(r'\.ipynb(?=["#])', ".html", data["text/html"])
            cells.append(cell)
        if title:
            cells.append(new_markdown_cell("</details>"))
    notebook.cells = cells
    return notebook


def copy_sources(source: Path) -> None:
    """Lay the book's sources out as in the checkout, so that relative links hold in both."""
    for name in ("data", "docs", "figures", "notebooks"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("book", ".*"))
    for file in (HERE / "index.md", ROOT / "CHANGELOG.md", ROOT / "CITATION.cff", ROOT / "LICENSE"):
        shutil.copy(file, source)
    (source / "api" / "reference").mkdir(parents=True)
    for name, text in api.build_pages().items():
        (source / "api" / f"{name}.rst").write_text(text, "utf-8")

    notebooks = {path: nbformat.read(path, 4) for path in source.glob("notebooks/*.ipynb")}
    pages = {path: path.read_text("utf-8") for path in source.rglob("*.md")}
    cells = [cell for notebook in notebooks.values() for cell in notebook.cells]
    texts = [cell.source for cell in cells if cell.cell_type == "markdown"]
    links = Links(texts, pages[source / "docs" / "bibliography.md"])
    for path, notebook in notebooks.items():
        nbformat.write(prepare_notebook(notebook, int(path.stem[:2]), links), path)
    terms_by_page = read_synonyms().terms_by_page
    for path, text in pages.items():
        title, _, body = links(text).partition("\n")
        directives = format_directives(terms_by_page[path.stem])
        keywords = f"\n```{{eval-rst}}\n{directives}```\n" if directives else ""
        path.write_text(f"{title}\n{keywords}{body}", "utf-8")


def build_book(out: Path) -> int:
    """Return Sphinx's exit status. `out` is replaced only by a build without a warning."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        source, site, cache = (
            Path(temporary_directory, name) for name in ("source", "site", "cache")
        )
        copy_sources(source)
        options = ["--fail-on-warning", "--quiet", "--conf-dir", HERE, "--doctree-dir", cache]
        if status := build_main([str(word) for word in (*options, source, site)]):
            return status
        if (out / ".buildinfo").exists():  # an earlier book
            shutil.rmtree(out)
        shutil.copytree(site, out, dirs_exist_ok=True)
    print(f"The book is at {out / 'index.html'}")
    return 0


if __name__ == "__main__":
    sys.exit(build_book(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "build" / "book"))
