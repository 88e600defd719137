"""Turning ``-p NAME VALUE`` into a cell of assignments. A value is data, and is never run.

papermill's own inspection skips a line with a second "=", such as a formula with ``df=5``.
"""

import ast
import math
from collections.abc import Mapping

from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from tubelib.compendium.execute import NotebookError

KEYWORDS = {"true": True, "false": False, "none": None, "inf": math.inf}
#: The types of a default, which are also those of its replacement, and their description.
EXPECTED_VALUES = {
    (bool,): "true or false",
    (int, float): "a number",
    (list, tuple): "a list such as '[1, 2]'",
    (dict,): """a dict such as "{'a': True}\"""",
}


def has_tag(cell: NotebookNode, tag: str) -> bool:
    """Return whether the cell has this tag."""
    return tag in cell.metadata.get("tags", [])


def get_parameter_types(notebook: NotebookNode) -> dict[str, type]:
    """Return the type of each default in the cell tagged ``parameters``.

    An annotation of `str` overrides it, and it is `object` if the default is no literal.
    """
    source = next((cell.source for cell in notebook.cells if has_tag(cell, "parameters")), "")
    types: dict[str, type] = {}
    for statement in ast.parse(TransformerManager().transform_cell(source)).body:
        match statement:
            case ast.AnnAssign(ast.Name(name), hint) if ast.unparse(hint) in ("str", "str | None"):
                types[name] = str
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                try:
                    types[name] = type(ast.literal_eval(value or "None"))
                except ValueError:
                    types[name] = object
    return types


def inject_parameters(notebook: NotebookNode, values: Mapping[str, str]) -> None:
    """Add a cell that overrides the defaults, where papermill would put it."""
    types = get_parameter_types(notebook)
    if unknown := [name for name in values if name not in types]:
        known = ", ".join(types) or "none"
        raise NotebookError(f"has no parameter {unknown[0]!r}; its parameters are: {known}.")
    if values:
        lines = [f"{name} = {_format_literal(name, values[name], types[name])}" for name in values]
        cell = new_code_cell("\n".join(lines), metadata={"tags": ["injected-parameters"]})
        cell.id = "injected"
        notebook.cells = [c for c in notebook.cells if not has_tag(c, "injected-parameters")]
        index = [has_tag(c, "parameters") for c in notebook.cells].index(True)
        notebook.cells.insert(index + 1, cell)


def _format_literal(name: str, text: str, default_type: type) -> str:
    """Return Python source for the value that `text` stands for."""
    if default_type is str:
        return repr(text)
    try:
        value = KEYWORDS[text.lower()] if text.lower() in KEYWORDS else ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError:
        value = text
    for types, description in EXPECTED_VALUES.items():
        if default_type in types and type(value) not in types:
            raise NotebookError(f"needs {description} for {name}, not {text!r}.")
    if default_type is int and isinstance(value, float) and value.is_integer():
        value = int(value)  # as in 1e5 draws
    return 'float("inf")' if value == math.inf else repr(value)
