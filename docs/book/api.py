"""The API reference: an overview for each topic, and a page for each public name and result."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

from search_index import format_directives, read_synonyms

import tubelib
from tubelib._utils.result import Result

#: The title of each overview, and the packages whose names it lists.
TOPICS = {
    "inference": ("Bands and tests", ["bands", "nonlinear", "inputs", "error_models"]),
    "pursuit": ("Projection pursuit and tables", ["pursuit", "contingency"]),
    "shapes": ("Shapes and maxima", ["geometry", "maxima"]),
    "files": ("Files and data", ["datasets", "io"]),
}
# Members that a class inherits from these are documented by Python and scikit-learn.
EXTERNAL_BASES = (
    "object, tuple, BaseEstimator, _MetadataRequester, TransformerMixin, _SetOutputMixin, "
    "RegressorMixin, ClassifierMixin"
)
MANUAL_DIRECTORY = Path(__file__).resolve().parents[1]


def list_subclasses(parent: type) -> list[type]:
    """Return the direct and indirect subclasses of `parent`."""
    children = parent.__subclasses__()
    return children + [subclass for child in children for subclass in list_subclasses(child)]


def list_documented_objects() -> dict[str, object]:
    """Return the public names, then the results that they return, by qualified name."""
    for module in pkgutil.walk_packages(tubelib.__path__, "tubelib."):
        if module.name != "tubelib.__main__":
            importlib.import_module(module.name)
    public = {f"tubelib.{name}": getattr(tubelib, name) for name in tubelib.__all__}
    results = {
        f"{result.__module__}.{result.__name__}": result
        for result in list_subclasses(Result)
        if result.__module__.startswith("tubelib.")
        and not result.__name__.startswith("_")
        and not any(inspect.isclass(item) and issubclass(item, result) for item in public.values())
    }
    return public | results


def list_terms() -> dict[str, object]:
    """Return the built-in nonlinear terms by qualified name."""
    return {
        f"tubelib.terms.{name}": member
        for name, member in inspect.getmembers(tubelib.terms)
        if inspect.getmodule(member) is tubelib.terms and re.fullmatch(r"[a-z]\w+", name)
    }


def format_heading(title: str) -> str:
    """Return the title of a reStructuredText page."""
    return f"{title}\n{'=' * len(title)}\n"


def format_autodoc(name: str, item: object) -> str:
    """Return the directives that render an object's docstring."""
    if inspect.ismodule(item):
        entries = [f".. autoclass:: {term}\n" for term in list_terms()]
        return "\n".join([f".. automodule:: {name}\n", ".. currentmodule:: tubelib\n", *entries])
    if not inspect.isclass(item):
        return f".. autofunction:: {name}\n"
    signature = "()" if is_returned_only(item) else ""
    return (
        f".. autoclass:: {name}{signature}\n"
        f"   :members:\n   :inherited-members: {EXTERNAL_BASES}\n"
        "   :exclude-members: set_fit_request, set_score_request\n"
    )


def is_returned_only(item: type) -> bool:
    """Return whether users receive instances of a class and never call its constructor."""
    is_public = item.__name__ in tubelib.__all__
    return issubclass(item, tubelib.Band) or not is_public


def format_entry(name: str, item: object) -> str:
    """Return the page of one object, with the manual pages that mention it."""
    short_name = name.rpartition(".")[2]
    terms = read_synonyms().terms_by_name[short_name]
    parts = [format_heading(short_name), format_directives(terms)]
    pages = [
        f":doc:`/docs/{path.stem}`"
        for path in sorted(MANUAL_DIRECTORY.glob("*.md"))
        if path.stem not in ("terms", "measurements", "papers", "guide", "coming-from")
        and re.search(rf"(tl\.|`){short_name}\b", path.read_text("utf-8"))
    ]
    parts.append(format_autodoc(name, item))
    if pages:
        parts.append(f"**In the manual:** {', '.join(pages)}.\n")
    if terms:
        parts.append(f"**Related terms:** {', '.join(terms)}.\n")
    return "\n".join(parts)


def format_overview(title: str, items: dict[str, object]) -> str:
    """Return a table of names with their one-line summaries."""
    rows = []
    for name, item in items.items():
        summary = " ".join((inspect.getdoc(item) or "").split("\n\n")[0].split())
        short_name = name.rpartition(".")[2]
        rows.append(f":doc:`{short_name} <reference/{name}>`\n   {summary}\n")
    contents = "".join(f"   reference/{name}\n" for name in items)
    return "\n".join([format_heading(title), *rows, f".. toctree::\n   :hidden:\n\n{contents}"])


def build_pages() -> dict[str, str]:
    """Return the reStructuredText of every page, by its path below ``api/``."""
    objects = list_documented_objects()
    pages = {f"reference/{name}": format_entry(name, item) for name, item in objects.items()}
    for topic, (title, packages) in TOPICS.items():
        items = {
            name: item
            for name, item in objects.items()
            if inspect.getmodule(item).__name__.split(".")[1] in packages
        }
        pages[topic] = format_overview(title, items)
    return pages
