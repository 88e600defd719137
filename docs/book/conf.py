"""Sphinx's settings. `build.py` copies the sources and runs it."""

import html
import re
from importlib.metadata import version as installed
from typing import Any

from docutils import nodes
from search_index import CompoundSearch
from sphinx.application import Sphinx

import tubelib

MIN_PROSE_CELL_LENGTH = 16  # mean characters in a cell; tables of numbers have fewer

project = html_title = "tubelib"
author = "the tubelib developers"
release = installed("tubelib")

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.mathjax",
    "sphinx.ext.napoleon",
    "sphinx-mathjax-offline",
    "sphinx_copybutton",
]
include_patterns = ["index.md", "CHANGELOG.md", "api/**", "data/*.md", "docs/*.md", "notebooks/*"]
include_patterns += ["api", "data", "docs", "notebooks"]

nb_execution_mode = "off"  # the book shows the committed outputs, which nbval has checked
nb_code_prompt_show, nb_code_prompt_hide = "Show the code", "Hide the code"
nb_render_image_options = {"alt": "A figure; the text beside it says what to see."}
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "literal"
maximum_signature_line_length = 80
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "sphinx_book_theme"
html_theme_options = {
    "use_download_button": False,
    "use_fullscreen_button": False,
    "article_header_end": ["search-button"],  # the sidebar, with its search field, may be hidden
    "navbar_persistent": [],
    "footer_content_items": ["author"],
}
html_context = {"default_mode": "light"}  # the figures are drawn on white
html_static_path, html_css_files = ["static"], ["book.css"]
html_copy_source = html_show_copyright = html_use_index = html_domain_indices = False
html_show_search_summary = False  # a page opened from disk may not fetch the others
copybutton_exclude = ".gp, .go"


def number_equations(app: Sphinx, page: nodes.document) -> None:
    r"""Show a formula's \tag as its number, which then stays in view on a narrow screen."""
    for formula in page.findall(nodes.math_block):
        if tag := re.search(r"\\tag\{(.+?)\}", formula.astext()):
            formula[:] = [nodes.Text(formula.astext().replace(tag[0], ""))]
            formula["number"] = tag[1]


def escape_summary(app: Sphinx, what: str, name: str, *arguments: Any) -> None:
    """Prevent napoleon from reading the words before a colon in a property's summary as a type."""
    lines = arguments[-1]
    if what in ("property", "attribute") and lines:
        lines[0] = f": {lines[0]}"


def link_names(app: Sphinx, what: str, name: str, *arguments: Any) -> None:
    """In a docstring, link the public names in backticks, and unlink scikit-learn's labels."""
    lines = arguments[-1]
    public = rf"(?<!`)`({'|'.join(tubelib.__all__)})`(?!`)"
    for index, line in enumerate(lines):
        line = re.sub(r":(?:ref|term):`([^`<]+?)( <.+?>)?`", r"\1", line)
        lines[index] = re.sub(public, r":py:obj:`~tubelib.\1`", line)


def label_table_cells(app: Sphinx, page: nodes.document) -> None:
    """Mark a table of sentences, and repeat its headings in each cell, for narrow screens."""
    for table in page.findall(nodes.table):
        header, *rows = table.findall(nodes.row)
        cell_lengths = [len(cell.astext()) for row in rows for cell in row.children]
        if len(header) < 2 or sum(cell_lengths) < MIN_PROSE_CELL_LENGTH * len(cell_lengths):
            continue
        table["classes"].append("prose")
        for row in rows:
            for heading, cell in zip(header.children[1:], row.children[1:], strict=True):
                if heading.astext() and cell.astext():
                    label = f'<span class="column-label">{html.escape(heading.astext())}</span>'
                    cell.insert(0, nodes.raw("", label, format="html"))


def setup(app: Sphinx) -> None:
    app.add_search_language(CompoundSearch)
    app.connect("autodoc-process-docstring", escape_summary, priority=0)
    app.connect("autodoc-process-docstring", link_names)
    app.connect("doctree-read", number_equations)
    app.connect("doctree-read", label_table_cells)
