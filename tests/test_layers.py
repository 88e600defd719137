"""The import graph is acyclic, follows the documented layers, and is declared at module level."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import tubelib

PACKAGE_DIRECTORY = Path(tubelib.__file__).parent
LAYERS = [
    "_utils",
    "plots",
    "geometry",
    "maxima",
    "inputs",
    "error_models",
    "bands",
    "nonlinear",
    "contingency",
    "pursuit",
    "io",
    "datasets",
    "compendium",
    "__main__",
    "__init__",
]
FORBIDDEN_LIBRARIES = {layer: {"pandas"} for layer in ("_utils", "geometry", "maxima")}


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


TREES = {
    get_module_name(path): ast.parse(path.read_text("utf-8"))
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
}


def get_layer(module):
    return [*module.split("."), "__init__"][1]


def find_imports(tree, modules=TREES):
    """Return the modules that a tree imports, lazily or not."""
    imported = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "use absolute imports"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            imported |= {name if name in modules else node.module for name in names}
    return imported


def sort_modules(trees):
    graph = {name: find_imports(tree, trees) & set(trees) for name, tree in trees.items()}
    return list(TopologicalSorter(graph).static_order())


def test_the_import_graph_has_no_cycle():
    assert len(sort_modules(TREES)) == len(TREES)


def test_a_cycle_through_a_lazy_import_is_detected():
    sources = {"p.a": "from p import b", "p.b": "lazy from p.a import name"}
    with pytest.raises(CycleError):
        sort_modules({name: ast.parse(source) for name, source in sources.items()})


def test_each_layer_imports_only_from_earlier_ones():
    assert {get_layer(module) for module in TREES} == set(LAYERS)
    violations = [
        (module, imported)
        for module, tree in TREES.items()
        for imported in find_imports(tree)
        if imported.partition(".")[0] in FORBIDDEN_LIBRARIES.get(get_layer(module), ())
        or (
            imported in TREES
            and LAYERS.index(get_layer(imported)) > LAYERS.index(get_layer(module))
        )
    ]
    assert violations == []


def test_imports_are_at_module_level():
    nested = [
        (module, node.lineno)
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom) and node not in tree.body
    ]
    assert nested == []


def test_each_class_name_has_one_definition():
    counts = Counter(
        node.name.lstrip("_")
        for tree in TREES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []


def test_importing_the_package_loads_no_library():
    code = "import sys, tubelib; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
