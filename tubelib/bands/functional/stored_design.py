"""A formula's design as plain data, from which a saved norm computes rows without running code."""

import ast
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
lazy from scipy.interpolate import CubicSpline

from tubelib._utils.typing import Array
from tubelib.bands.functional.covariates import CovariateModel
lazy from tubelib.inputs.formula import FormulaDesign, evaluate_design

#: A constant, or a list of an operation and its operands, as in ["log", ["covariate", "speed"]].
type Expression = float | str | list[Expression]
type Limits = dict[str, tuple[float, float]]
type Levels = dict[str, list[Hashable]]

OPERATORS: Mapping[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
FUNCTION_NAMES = ["abs", "sqrt", "exp", "log", "log2", "log10", "minimum", "maximum", "clip"]
OPERATIONS = {name: getattr(np, name) for name in [*OPERATORS.values(), *FUNCTION_NAMES]}
# A spline through 4 values is exact for a cubic, and through 2,049 has an error near 1e-10 for a
# logarithm or a regression spline.
TABLE_SIZES = (4, 2049)
TABLE_RTOL = 1e-7
PROBE_COUNT = 5000  # enough to find a discontinuity between two of a table's values


@dataclass(frozen=True, eq=False)
class StoredDesign:
    """A design whose columns are expressions, or products of one table for each covariate."""

    limits: Limits
    levels: Levels
    #: For each covariate, (values, p) factors: at its levels, or evenly spaced between its limits.
    tables: dict[str, Array]
    expressions: dict[int, Expression]  # by column, in place of its tables

    def __call__(self, points: pd.DataFrame) -> Array:
        factors = []
        for name, table in self.tables.items():
            if name in self.levels:
                indices = pd.Index(self.levels[name]).get_indexer(pd.Index(points[name]))
                factors.append(table[indices])
            else:
                knots = np.linspace(*self.limits[name], len(table))
                factors.append(CubicSpline(knots, table)(points[name]))
        rows: Array = np.prod(factors, axis=0)
        for column, expression in self.expressions.items():
            rows[:, column] = evaluate_expression(expression, points)
        if not np.isfinite(rows).all():
            raise ValueError("A term is not finite at these covariates.")
        return rows


def convert_design(model: CovariateModel) -> StoredDesign:
    """Replace a formula by expressions and tables, which are verified at random covariates."""
    design = model.design
    if isinstance(design, StoredDesign):
        return design
    assert isinstance(design, FormulaDesign)
    with suppress(ValueError):  # The formula is not defined at some of the probes.
        probes = draw_probes(model.limits, model.levels, PROBE_COUNT)
        expected = evaluate_design(design, probes)
        tolerances = TABLE_RTOL * np.abs(expected).max(axis=0)
        expressions = {}
        for column, name in enumerate(design.column_names):
            with suppress(LookupError, SyntaxError, TypeError):  # not arithmetic, as in a spline
                expression = _parse_column(name)
                errors = np.abs(evaluate_expression(expression, probes) - expected[:, column])
                if errors.max() <= tolerances[column]:
                    expressions[column] = expression
        pivots = probes.iloc[np.abs(expected).argmax(axis=0)]
        for size in TABLE_SIZES:
            tables = _tabulate_factors(model, pivots, size)
            stored = StoredDesign(model.limits, model.levels, tables, expressions)
            is_verified = (np.abs(stored(probes) - expected) < tolerances).all(axis=0)
            if set(np.flatnonzero(~is_verified)) <= set(expressions):
                return stored
    raise ValueError(
        f"The formula {model.formula!r} cannot be saved: a term is neither arithmetic nor a smooth "
        "function of one covariate, or is not defined for all their combinations. Compute that "
        "term as a column of covariates."
    )


def draw_probes(limits: Limits, levels: Levels, count: int) -> pd.DataFrame:
    """Return a fixed random sample of the permitted covariates."""
    generator = np.random.default_rng(0)
    numbers = {name: generator.uniform(*ends, count) for name, ends in limits.items()}
    for name, values in numbers.items():  # A term may treat an integer apart, as age == 10 does.
        values[::2] = np.clip(values[::2].round(), *limits[name])
    labels = {name: generator.choice(np.array(each), count) for name, each in levels.items()}
    return pd.DataFrame(numbers | labels)


def evaluate_expression(expression: Expression, points: pd.DataFrame) -> Array:
    """Evaluate an expression at each point. It can name nothing but `OPERATIONS` and covariates."""
    match expression:
        case ["covariate", str(name)]:
            return np.array(points[name].tolist())
        case ["has_level", operand, str(level)]:
            return np.asarray(evaluate_expression(operand, points).astype(str) == level, float)
        case [str(operation), *operands]:
            return np.asarray(
                OPERATIONS[operation](*(evaluate_expression(each, points) for each in operands))
            )
    return np.array(expression, str if isinstance(expression, str) else float)


def _parse_column(name: str) -> Expression:
    """Parse the name of a design column, such as "np.log(speed / leg):sex[T.m]"."""
    factors: list[Expression] = []
    for text, level in re.findall(r"([^:[]+)(?:\[(?:T\.)?(.*?)\])?(?::|$)", name):
        factor = _parse_node(ast.parse(text, mode="eval").body)
        factors.append(["has_level", factor, level] if level else factor)
    return reduce(lambda left, right: ["multiply", left, right], factors)


def _parse_node(node: ast.expr) -> Expression:
    match node:
        case ast.Name(name):
            return ["covariate", name]
        case ast.Constant(float() | int() | str() as value):
            return value
        case ast.UnaryOp(operator, operand):
            return [OPERATORS[type(operator)], _parse_node(operand)]
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            return [OPERATORS[type(operator)], _parse_node(left), _parse_node(right)]
        case ast.Call(ast.Name("I" | "C"), [operand, *_]):
            return _parse_node(operand)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), operands):
            return [name, *map(_parse_node, operands)]
    raise SyntaxError(f"{ast.unparse(node)} is not arithmetic.")


def _tabulate_factors(model: CovariateModel, pivots: pd.DataFrame, size: int) -> dict[str, Array]:
    """Vary each covariate from the point of `pivots` at which each column is largest."""
    peaks = np.diag(evaluate_design(model.design, pivots))
    peaks = np.where(peaks == 0, 1, peaks)
    grids = {name: np.linspace(*ends, size) for name, ends in model.limits.items()}
    tables: dict[str, Array] = {}
    for name, values in (grids | model.levels).items():
        points = pivots.drop(columns=name).merge(pd.DataFrame({name: values}), how="cross")
        rows = evaluate_design(model.design, points).reshape(len(pivots), len(values), -1)
        tables[name] = np.einsum("jij->ij", rows) / (peaks if tables else 1)
    return tables
