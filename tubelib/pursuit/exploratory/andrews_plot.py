"""Andrews plots of a data frame: the choice of its columns and rows, and the note on both."""

from collections.abc import Hashable, Iterable, Sequence
from textwrap import fill, shorten

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like

from tubelib._utils.typing import Array, IntArray, Seed
from tubelib._utils.validation import check_choice, check_scalar
from tubelib.inputs.model_frame import build_model_frame
from tubelib.plots.projections import plot_andrews_curves, plot_group_means
from tubelib.pursuit.exploratory.andrews import MAX_DIMENSION, evaluate_andrews_basis
from tubelib.pursuit.exploratory.columns import encode_groups, select_numeric_columns

BLOCK_ROW_COUNT = 2000  # rows whose curves are held at a time in the search for extremes


def andrews_plot(
    data: pd.DataFrame | ArrayLike,
    *,
    group: Hashable | ArrayLike | None = None,
    columns: Sequence[Hashable] | None = None,
    standardize: bool = False,
    constant_speed: bool = False,
    max_rows: int = 1000,
    ax: Axes | None = None,
    rng: Seed = 0,
) -> Axes:
    """Draw each row x of the data as f_x(t) = x_1/sqrt(2) + x_2 sin t + x_3 cos t + ...

    This is the plot of Andrews (1972). A note above it names the variables and all that was left
    out.

    Parameters
    ----------
    data : DataFrame or array_like of shape (n, d)
        The rows. Those with a missing value are dropped and counted.
    group : str or array_like, default=None
        A column's name, or a label for each row (a pandas series is matched by its index). Each
        group, up to 20, has its own colour and line style, and a heavy line for its mean.
    columns : list of str, default=None
        The variables, lowest frequency first; by default all numeric columns but `group`.
    standardize : bool, default=False
        Give each variable mean 0 and standard deviation 1, as different units require.
    constant_speed : bool, default=False
        For even d, use cos t, sin t, ..., cos kt, sin kt with k = d/2, and no constant term.
    max_rows : int, default=1000
        Beyond this many rows, draw a random sample, shared equally among the groups, and every row
        that is highest or lowest in its group at some t. Means use all complete rows.
    ax : Axes, default=None
        The axes to draw on; by default those of a new figure.
    rng : int, Generator or None, default=0
        The seed of the sample and of the order of drawing.

    Returns
    -------
    Axes
        The axes of the plot.

    Examples
    --------
    >>> import tubelib as tl
    >>> ax = tl.andrews_plot(tl.load_dataset("iris"), group="species")
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['setosa', 'versicolor', 'virginica']
    """
    check_scalar("max_rows", max_rows, 1, integer=True)
    frame, labels = _select_columns(data, group, columns)
    frame, other_names = select_numeric_columns(frame, MAX_DIMENSION)
    if other_names and columns is not None:
        raise ValueError(f"Not numeric: {_format_names(other_names)}. Use pandas.to_numeric.")
    is_complete = frame.notna().all(axis=1).to_numpy()
    x = frame.to_numpy()[is_complete]
    if infinite_names := _format_names(frame.columns[np.isinf(x).any(axis=0)]):
        raise ValueError(f"Infinite values in {infinite_names}; use NaN to drop those rows.")
    if len(x) <= standardize:
        raise ValueError(
            f"{len(x)} of {len(frame)} rows are complete; pass at least {1 + standardize}. "
            f"{frame.isna().sum().idxmax()!r} has most missing values: fill it or leave it out."
        )
    if standardize:
        varies = np.ptp(x, axis=0) > 4 * np.spacing(np.abs(x).max(axis=0))
        x = (x - x.mean(axis=0)) / np.where(varies, x.std(axis=0, ddof=1), np.inf)
    codes, names = encode_groups(labels[is_complete])

    t = np.linspace(0, 2 * np.pi, max(201, 8 * x.shape[1] + 1))
    basis = evaluate_andrews_basis(t, x.shape[1], constant_speed=constant_speed).T
    rows = _select_rows(x, codes, basis, max_rows, np.random.default_rng(rng))
    units = "standard deviations" if standardize else "units of the data"
    ax = plot_andrews_curves(t, x[rows] @ basis, codes[rows], units, ax)
    if group is not None:
        means = [x[codes == code].mean(axis=0) @ basis for code in range(len(names))]
        title = f"Mean by {labels.name}" if isinstance(labels.name, str) else "Group means"
        plot_group_means(t, means, names, title, ax)
    note = f"Variables: {_format_names(frame)}. Rows: {len(x):,}."
    note += f" Drawn: {len(rows):,}, a sample and the extremes." if len(rows) < len(x) else ""
    note += f" Incomplete rows dropped: {len(frame) - len(x):,}." if len(x) < len(frame) else ""
    note += f" Not numeric, left out: {_format_names(other_names)}." if other_names else ""
    ax.set_title(fill(note, 75), loc="left", fontsize="small", parse_math=False)
    return ax


def _select_columns(
    data: object, group: object, columns: Sequence[Hashable] | None
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the requested columns, less any that holds the groups, and each row's group."""
    is_name = isinstance(group, tuple) or not (group is None or is_list_like(group))
    inputs = build_model_frame(data=data, group=None if is_name else group, missing="keep")
    frame = inputs.tables["data"]
    if frame.columns.has_duplicates:
        raise ValueError(f"The columns {_format_names(frame)} repeat a name; rename one.")
    labels = inputs.get_series("group") if "group" in inputs else pd.Series(0, frame.index)
    if is_name:
        check_choice("group", group, frame.columns)
        labels = frame[group]
    if group is not None and labels.name in frame and frame[labels.name].equals(labels):
        frame = frame.drop(columns=[labels.name])
    if columns is None:
        return frame, labels
    names = list(columns) if is_list_like(columns) else [columns]
    for name in names:
        check_choice("columns", name, frame.columns)
    return frame[names], labels


def _select_rows(
    x: Array, codes: IntArray, basis: Array, max_count: int, rng: np.random.Generator
) -> IntArray:
    """Return all rows, or a sample with each group's envelope; shuffled, so none hides another."""
    if len(x) <= max_count:
        return rng.permutation(len(x))
    group_count = codes.max() + 1
    selected = []
    for members in (np.flatnonzero(codes == code) for code in range(group_count)):
        envelope = members[:0]
        for block in np.array_split(members, len(members) // BLOCK_ROW_COUNT + 1):
            candidates = np.r_[envelope, block]
            values = basis.T @ x[candidates].T
            envelope = candidates[np.union1d(values.argmin(axis=1), values.argmax(axis=1))]
        selected += [rng.permutation(members)[: max_count // group_count], envelope]
    return rng.permutation(np.unique(np.concatenate(selected)))


def _format_names(names: Iterable[Hashable]) -> str:
    texts = [str(name) for name in names]
    return shorten(", ".join(texts), 140, placeholder=f" ... ({len(texts)} in all)")
