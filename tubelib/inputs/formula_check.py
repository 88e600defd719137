"""Refusal of formulas whose meaning in formulaic differs from what they appear to say."""

import ast
import re
from collections.abc import Collection, Mapping

import numpy as np
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Token

from tubelib._utils.validation import check_max_size

MAX_BASIS_SIZE = 300  # columns of one spline or polynomial; the time grows with its cube
_BASIS_FUNCTIONS = ("bs", "cr", "cs", "cc", "poly")
# Names in a formula: `quoted`, Q("quoted") or bare. Other strings and keywords match nothing.
_NAME_PATTERN = re.compile(
    r"""`([^`]+)`|Q\(\s*['"](.+?)['"]\s*\)|'[^']*'|"[^"]*"|[\w.]+\s*(?:\(|=(?!=))|([\w.]+)"""
)

type Node = ASTNode | Token


def find_variable_names(formula: str) -> list[str]:
    """Return the words of a formula that may be variables, in order and with repeats.

    formulaic's ``required_variables`` omits the ``x`` of ``bs(x, df=5)``.
    """
    names = ["".join(match) for match in _NAME_PATTERN.findall(formula)]
    return [name for name in names if name] + re.findall(r"(\w+)\.\w+\(", formula)


def check_formula(
    response: str, terms: str, numeric_names: Collection[str], context: Mapping[str, object]
) -> None:
    """Raise ValueError for arithmetic that a formula would ignore, or an unusable basis.

    `response` and `terms` are the two sides of the formula, and `numeric_names` the variables
    that are not categorical.
    """
    parser = DefaultFormulaParser(include_intercept=False)
    for node in _walk(parser.get_ast(response)):
        is_operation = isinstance(node, ASTNode) and node.operator.symbol != "+"
        if is_operation or (isinstance(node, Token) and node.kind is Token.Kind.VALUE):
            raise ValueError(
                f"A formula does no arithmetic in the response {response!r}; write I({response})."
            )
    for node in _walk(parser.get_ast(terms)):
        if isinstance(node, ASTNode):
            _check_operation(node, numeric_names)
        elif node.kind is Token.Kind.PYTHON:
            _check_calls(node.token, context)


def _walk(node: Node | None) -> list[Node]:
    """Return a node and all of its descendants."""
    children = node.args if isinstance(node, ASTNode) else ()
    descendants = [descendant for child in children for descendant in _walk(child)]
    return [] if node is None else [node, *descendants]


def _list_factors(node: Node) -> set[str]:
    """Return the factors below a node, without numeric literals; a ``.`` counts as two."""
    factors = set()
    for part in _walk(node):
        if isinstance(part, Token) and part.kind is not Token.Kind.VALUE:
            factors.add(part.token)
        elif isinstance(part, ASTNode) and part.operator.symbol == ".":
            factors |= {".", ".."}
    return factors


def _format_node(node: Node, *, nested: bool = False) -> str:
    """Return a node as an expression."""
    if isinstance(node, Token):
        is_quoted = node.kind is Token.Kind.NAME and not node.token.isidentifier()
        return f"`{node.token}`" if is_quoted else node.token
    symbol = {"^": "**", ":": "*"}.get(node.operator.symbol, node.operator.symbol)
    expression = symbol.join(_format_node(child, nested=True) for child in node.args)
    return f"({expression})" if nested else expression


def _check_operation(node: ASTNode, numeric_names: Collection[str]) -> None:
    """Raise ValueError if an operator was evidently meant as arithmetic."""
    symbol = node.operator.symbol
    if symbol in ("|", "~"):
        raise ValueError(f"The formula has several parts; leave out the {symbol!r}.")
    if len(operands := list(node.args)) != 2:
        return
    left, right = map(_list_factors, operands)
    expression = _format_node(node)
    if symbol in ("**", "^") and len(left) < 2:
        meaning = f"means just {_format_node(operands[0])}"
    elif symbol in ("*", ":") and left & right:
        meaning = f"omits the square of {min(left & right)}"
    elif symbol == "/" and left and left | right <= set(numeric_names):
        meaning = "is a nested term, not a ratio"
    elif symbol == "-" and right - left and "." not in left:
        meaning = "removes a term and subtracts nothing"
        expression = f"... - {_format_node(operands[1])}"
    else:
        return
    raise ValueError(
        f"In a formula, {expression} {meaning}. For arithmetic, write I({expression})."
    )


def _check_calls(expression: str, context: Mapping[str, object]) -> None:
    """Raise ValueError for an offset, a cycle without bounds, or a basis above the size limit."""
    for call in ast.walk(ast.parse(re.sub(r"`[^`]*`", "_", expression))):
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            continue
        function = call.func.id
        if function == "offset":
            raise ValueError(f"The term {expression} is not supported; pass it as offset=.")
        if function not in _BASIS_FUNCTIONS or function in context:
            continue
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        if function == "cc" and not {"lower_bound", "upper_bound"} <= set(keywords):
            raise ValueError(
                f"{expression} would take the smallest and the largest value as one point of the "
                "cycle. Give its ends, such as lower_bound=0.5, upper_bound=12.5 for months."
            )
        size_arguments = [keywords[key] for key in ("df", "degree", "knots") if key in keywords]
        for argument in call.args[1:2] + size_arguments:
            try:
                value = eval(ast.unparse(argument), {"np": np, **context})
            except NameError:  # the argument refers to a column
                continue
            size = value if isinstance(value, int | np.integer) else np.size(value)
            remedy = "Use fewer terms, or smooth_band."
            check_max_size(f"The size of {expression}", int(size), MAX_BASIS_SIZE, remedy)
