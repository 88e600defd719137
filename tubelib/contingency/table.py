"""A contingency table, from an array, a frame of counts or a frame of cases."""

import math
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice, check_max_size, check_shape
from tubelib.contingency.scaling import Margin, Shape, build_margin_labels
from tubelib.inputs.dtypes import to_data_frame, to_pandas

MAX_CELL_COUNT = 50_000_000
COUNT_NAME_PATTERN = re.compile(r"(^|[\W_])(counts?|freq|frequency|weights?)$", re.IGNORECASE)

type TableLike = ArrayLike | pd.DataFrame | pd.Series
#: A value for each cell: an array, or a function of a frame that lists the cells.
type CellValues = ArrayLike | Callable[[pd.DataFrame], ArrayLike]
#: Margins by the names of their variables, or the order of all margins.
type MarginsLike = int | Iterable[Hashable | Sequence[Hashable]]


class LongTable(NamedTuple):
    """The rows of a frame: their levels, their counts, and whether each is one case."""

    variables: pd.DataFrame
    counts: Array
    is_cases: bool


def read_long_table(data: TableLike, count: Hashable | None) -> LongTable | None:
    """Read a frame of any library, `value_counts` or `crosstab`; return None for an array."""
    data = to_pandas(data)
    if isinstance(data, pd.DataFrame) and count is None and _is_crosstab(data):
        data = data.stack(list(range(data.columns.nlevels)))
    if isinstance(data, pd.Series):
        variables = to_data_frame(data.index.to_frame())
    elif not isinstance(data, pd.DataFrame):
        if count is not None:
            raise ValueError(f"count={count!r} names a column of a frame; drop it for an array.")
        return None
    elif data.columns.has_duplicates:
        raise ValueError(f"The columns {list(data.columns)} repeat a name; rename one.")
    elif count is None:
        return LongTable(data, convert_counts(np.ones(len(data))), is_cases=True)
    else:
        check_choice("count", count, data.columns)
        variables = data.drop(columns=[count])
        data = data[count]
    counts = convert_counts(data)
    for name, label in product(variables, ["All", "Total"]):
        if math.isclose(2 * counts[variables[name].isin([label])].sum(), counts.sum()):
            raise ValueError(f"The level {label!r} of {name!r} is a sum; drop or rename it.")
    return LongTable(variables, counts, is_cases=False)


def _is_crosstab(frame: pd.DataFrame) -> bool:
    """Return whether the columns are the levels of a named variable, and hold numbers."""
    has_name = any(name is not None for name in frame.columns.names)
    return has_name and all(dtype.kind in "iuf" for dtype in frame.dtypes)


def check_variables(rows: LongTable, names: Collection[Hashable], exempt: Collection) -> None:
    """Refuse missing levels in the columns `names`, and counts in a frame that is read as cases.

    A numeric column that is not `exempt` holds counts if it is named so, if the other columns list
    most of their cells once, or if it is among `names` and most of its values are distinct.
    """
    frame = rows.variables
    for name in names:
        check_choice("variable", name, frame.columns)
        if frame[name].hasnans:
            raise ValueError(f"{name!r} has missing values; drop those rows, or label them.")
    # Other columns of objects, such as lists of answers, need not be hashable.
    frame = frame.loc[:, (frame.dtypes != "object") | frame.columns.isin(list(names))]
    level_counts = frame.nunique()
    for name in frame.drop(columns=list(exempt)).select_dtypes("number") if rows.is_cases else ():
        cell_count = math.prod(level_counts.drop([name]).tolist())
        lists_cells = 1 < len(frame) <= cell_count < 2 * len(frame)
        if (
            COUNT_NAME_PATTERN.search(str(name))
            or (lists_cells and not frame.drop(columns=[name]).duplicated().any())
            or (name in names and frame[name].nunique() > max(1, len(frame) / 2))
        ):
            raise ValueError(
                f"{name!r} looks like counts or weights. Pass count={name!r}, or to_numpy() if all "
                "columns are counts. Otherwise drop it, or convert it with astype('category')."
            )


class ContingencyTable:
    """The counts of a table as an array, with its levels and the layout of the input.

    A partition of the cells is one more variable, numbered after the axes, so that any term of a
    model is a tuple of variables.

    Attributes
    ----------
    counts, support : ndarray
        Each cell's count, and False where the cell is a structural zero.
    levels : list of Index
        The levels of each variable, under its name.
    partitions : dict of ndarray
        The labels of each term that is not a margin.
    row_cells : Series or None
        For a frame of counts, the flat index of each row's cell.
    """

    def __init__(self, data: TableLike, count: Hashable | None, zeros: CellValues | None) -> None:
        self.partitions: dict[Margin, Array] = {}
        self.row_cells: pd.Series | None = None
        rows = read_long_table(data, count)
        self.is_array = rows is None
        if rows is None:
            self._set_levels([pd.RangeIndex(n, name=j) for j, n in enumerate(np.shape(data))])
            self.counts = convert_counts(data)
        else:
            self._tabulate(rows)
        is_zero = np.zeros(self.shape, bool) if zeros is None else self._evaluate("zeros", zeros)
        if is_zero.dtype != bool:
            raise ValueError(f"zeros has type {is_zero.dtype}; use True for an impossible cell.")
        if self.counts[is_zero].any():
            cell = self.list_cells()[(is_zero * self.counts > 0).ravel()].tolist()[0]
            raise ValueError(f"zeros rules out the cell {cell}, which has a count; set that to 0.")
        self.support = ~is_zero

    def parse_margins(self, margins: MarginsLike) -> list[Margin]:
        """Return the axes of each margin in a list, or of all those of one order."""
        known = [levels.name for levels in self.levels[: len(self.shape)]]
        if not isinstance(margins, Iterable):
            check_choice("margins", margins, range(len(known) + 1))
            return list(combinations(range(len(known)), int(margins)))
        listed = [margins] if isinstance(margins, str) else margins
        return [tuple(sorted(map(known.index, parse_margin(margin, known)))) for margin in listed]

    def add_partition(self, name: str, values: CellValues, shape: Shape | None = None) -> Margin:
        """Add a variable with these values on the cells, or on a margin of the given shape."""
        if any(name == str(levels.name) for levels in self.levels[: len(self.shape)]):
            raise ValueError(f"The partition {name!r} has the name of a variable; rename it.")
        labels, levels = pd.factorize(self._evaluate(name, values, shape).ravel(), sort=True)
        term = (len(self.levels),)
        self.partitions[term] = labels.reshape(shape or self.shape)
        self.levels.append(pd.Index(levels, name=name))
        return term

    def format_term(self, term: Margin, separator: str = ":") -> str:
        """Return the name of a term, such as "hair:eye"."""
        return separator.join(str(self.levels[j].name) for j in term) or "constant"

    def list_cells(self, term: Margin | None = None) -> pd.MultiIndex:
        """List the cells of the table, or the groups of one term, in the array's order."""
        return pd.MultiIndex.from_product([self.levels[j] for j in term or range(len(self.shape))])

    def get_labels(self, term: Margin) -> Array:
        """Return the group of each cell; axes that do not matter have length 1."""
        if term in self.partitions:
            return self.partitions[term]
        return build_margin_labels(self.shape, term)

    def format_like_input(self, values: Array, name: str) -> Array | pd.Series:
        """Return an array for an array, and a series by row for counts or by cell for cases."""
        if self.row_cells is not None:
            return pd.Series(values.ravel()[self.row_cells], self.row_cells.index, name=name)
        return values if self.is_array else pd.Series(values.ravel(), self.list_cells(), name=name)

    def _evaluate(self, name: str, values: CellValues, shape: Shape | None = None) -> Array:
        shape = shape or self.shape
        array = np.array(values(self.list_cells().to_frame(False)) if callable(values) else values)
        remedy = "Pass an array, or a function from a frame of the cells to a value for each row."
        check_shape(name, array, (self.counts.size,) if callable(values) else shape, remedy)
        if pd.isna(array).any():
            raise ValueError(f"{name} has a missing value; give every cell one.")
        return array.reshape(shape)

    def _set_levels(self, levels: list[pd.Index]) -> None:
        self.levels = levels
        self.shape = tuple(map(len, levels))
        if not levels:
            raise ValueError("The table has no variable; pass at least one beside the count.")
        remedy = "Every column but the count is a variable; select fewer, or merge levels."
        check_max_size("The cell count", math.prod(self.shape), MAX_CELL_COUNT, remedy)

    def _tabulate(self, rows: LongTable) -> None:
        frame = rows.variables
        coded = {name: pd.factorize(column, sort=True) for name, column in frame.items()}
        # Plain values: a categorical index would carry its unused categories along.
        self._set_levels([pd.Index(np.asarray(coded[name][1]), name=name) for name in coded])
        check_variables(rows, frame.columns, exempt=())
        cells = np.ravel_multi_index([codes for codes, _ in coded.values()], self.shape)
        self.counts = np.bincount(cells, rows.counts, math.prod(self.shape)).reshape(self.shape)
        if rows.is_cases:
            return
        self.row_cells = pd.Series(cells, frame.index)
        if len(repeated := frame[self.row_cells.duplicated().to_numpy()]):
            raise ValueError(
                f"The cell {repeated.iloc[0].to_dict()} is listed more than once. If its counts "
                f"should add, use groupby({list(frame)}) and sum()."
            )


def parse_margin(margin: object, known: Collection[Hashable]) -> list:
    """Return the names of one variable or of several, in the order given."""
    names = list(margin) if isinstance(margin, list | tuple | set | range) else [margin]
    for name in names:
        check_choice("variable", name, known)
    if len(set(names)) < len(names):
        raise ValueError(f"The margin {margin!r} names a variable twice; name it once.")
    return names


def convert_counts(values: TableLike, name: str = "counts") -> Array:
    """Return a new array of finite, non-negative floats, not all zero."""
    if np.ma.is_masked(values):
        raise ValueError(f"Some {name} are masked; fill them, and mark impossible cells in zeros=.")
    try:
        counts = np.array(to_pandas(values), dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"The {name} must be numbers, none of them missing: {error}.") from error
    is_valid = (counts >= 0) & (counts < np.inf)
    if not is_valid.all():
        index = tuple(np.argwhere(~is_valid)[0].tolist())
        label = values.index[index[0]] if isinstance(values, pd.Series) else index
        raise ValueError(f"{name} must be finite and at least 0; got {counts[index]} at {label}.")
    if not counts.max(initial=0):
        raise ValueError(f"The {name} are empty or all zero; there is nothing to fit.")
    return counts
