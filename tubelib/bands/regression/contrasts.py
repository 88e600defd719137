"""What a band is for: which predictors vary, which are held, and what is subtracted."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_choice
from tubelib.bands.estimate import DEFAULT_GRID_SIZE, Basis
from tubelib.bands.regression.derivative import differentiate_basis
from tubelib.bands.regression.formula import ModelTerms
from tubelib.inputs.axis import Axis, Domain
from tubelib.inputs.formula import Design, evaluate_design

#: A value for each of some predictors: a number, a date, a level, or a sequence of these.
type Setting = Mapping[str, Any]

MAX_GROUP_COUNT = 50
MAX_BATCH_ROW_COUNT = 6000  # of the design, in one evaluation of the formula


@dataclass(frozen=True)
class ContrastOptions:
    """The arguments of `confidence_band` that choose the quantity."""

    over: Setting
    at: Setting
    difference: Setting
    derivative: int = 0
    breaks: ArrayLike = ()
    term: str | None = None


@dataclass(frozen=True, eq=False)
class Contrast:
    """A linear function of the coefficients for each group, along 0, 1 or 2 axes."""

    domain: Domain
    bases: list[Basis]  # one for each group
    compute_rows: Callable[[pd.DataFrame, Array], Array] | None  # for several settings at once
    settings: pd.DataFrame  # the value of each predictor that is not an axis, for each group
    reference: Setting  # the point that is subtracted, in the user's units
    held: Setting  # the predictors that have one value, in the user's units
    options: ContrastOptions

    @property
    def is_mean(self) -> bool:
        """Whether this is the fitted curve itself, and not a derivative or a difference."""
        return not (self.options.derivative or self.reference or self.options.term)

    def iterate_rows(self, x: Array) -> Iterator[Array]:
        """Yield each group's rows at `x`. A formula is slow to call, so groups share the calls."""
        if self.compute_rows is None:
            yield from (basis(x) for basis in self.bases)
            return
        batch_size = max(1, MAX_BATCH_ROW_COUNT // len(x))
        for start in range(0, len(self.bases), batch_size):
            settings = self.settings[start : start + batch_size]
            yield from np.split(self.compute_rows(settings, x), len(settings))

    def sample_rows(self) -> Array:
        """Return the rows of every group at the default points."""
        x = self.domain.grid if self.domain.axes else np.empty((1, 0))
        return np.concatenate(list(self.iterate_rows(x)))

    def find_groups(self, predictors: pd.DataFrame) -> IntArray | None:
        """Return the index of the group of each observation, or -1; None without groups."""
        if self.settings.empty:
            return None
        observed = pd.MultiIndex.from_frame(predictors[self.settings.columns])
        return pd.MultiIndex.from_frame(self.settings).get_indexer(observed)


def build_contrast(
    terms: ModelTerms,
    options: ContrastOptions,
    *,
    freq_weights: Array | None = None,
    is_relative: bool = False,
) -> Contrast:
    """Make each predictor an axis, a set of groups or one held value.

    If only differences of the model are defined (`is_relative`), the default reference is the
    median of each axis.
    """
    data = terms.predictors
    at, reference = _split_difference(options)
    for option, names in {"over": options.over, "difference": reference, "at": at}.items():
        for name in names:
            check_choice(option, name, data.columns)
    candidates = {*terms.find_continuous_names(), *options.over} - set(at)
    continuous = [name for name in terms.axes if name in candidates]
    axes = _build_axes(terms, options, at, continuous)
    axis_names = [axis.name for axis in axes]
    if is_relative and not (reference or options.derivative or options.term):
        if not axes:
            raise ValueError("This model gives only ratios; name a reference level in difference=.")
        reference = {name: _decode(terms, name, data[name].median()) for name in axis_names}
    held = {
        name: _decode(terms, name, np.average(data[name], weights=freq_weights))
        for name in continuous
        if name not in axis_names
    }
    held |= {name: value for name, value in at.items() if not np.ndim(value)}
    factors = [name for name in data.columns if name not in {*at, *continuous, *axis_names}]
    groups = _list_groups(data[factors], {k: v for k, v in at.items() if np.ndim(v)}, reference)
    origin = _encode_setting(terms, reference)
    if len(axes) == 2:  # a difference from a point has no variance there, so the surface is cut
        axes = [replace(axis, breaks=origin.get(axis.name, ())) for axis in axes]
    settings = pd.DataFrame([_encode_setting(terms, held | group) for group in groups])
    dtypes = {name: data[name].dtype for name in data.columns if name not in terms.axes}
    settings = settings.astype(dtypes)
    compute_rows = partial(_compute_rows, terms.design, dtypes, axis_names, origin)
    bases: list[Basis] = [partial(compute_rows, settings.iloc[[i]]) for i in settings.index]
    if options.term:
        bases = [_center_basis(basis, data[options.term].to_numpy()) for basis in bases]
    if options.derivative:
        bases = [differentiate_basis(basis, options.derivative, axes[0]) for basis in bases]
    values = [list(group.values()) for group in groups if group]
    labels = [row[0] if len(row) == 1 else ", ".join(map(_format_value, row)) for row in values]
    domain = Domain(tuple(axes), tuple(labels), ", ".join(groups[0]) or "group")
    batched = None if options.term or options.derivative else compute_rows
    contrast = Contrast(domain, bases, batched, settings, reference, held, options)
    return _merge_equal_groups(contrast) if axes and (is_relative or options.term) else contrast


def format_setting(setting: Setting) -> str:
    """Format a setting as in "age = 40, arm = placebo"."""
    return ", ".join(f"{name} = {_format_value(value)}" for name, value in setting.items())


def _format_value(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def _split_difference(options: ContrastOptions) -> tuple[Setting, Setting]:
    """Return `at` and the reference, with each pair (a, b) of `difference` divided between them."""
    at = dict(options.at)
    reference = dict(options.difference)
    for name, value in options.difference.items():
        if np.ndim(value):
            if len(value) != 2 or name in at or name in options.over:
                raise ValueError(
                    f"difference={options.difference} needs one reference value, or else a pair "
                    "(a, b) for a minus b, of a predictor that is in neither at= nor over=."
                )
            at[name], reference[name] = value
    return at, reference


def _build_axes(
    terms: ModelTerms, options: ContrastOptions, at: Setting, continuous: list[str]
) -> list[Axis]:
    """Return the axes in `over`, or by default those of the numeric predictors not in `at`."""
    numeric = [name for name in terms.axes if name not in at]
    over = options.over or dict.fromkeys(continuous or numeric)
    if len(over) > 2 or not set(over) <= set(numeric):
        raise ValueError(
            f"A band runs over one or two numeric predictors, not {list(over)}. Choose with "
            f"over= from {numeric}; the others are held at their means, or by at=. If a "
            "predictor holds numbers or dates as text, convert it."
        )
    if options.derivative and len(over) != 1:
        raise ValueError("A derivative needs one predictor: name it in over=, or use at=.")
    axes = []
    for name, ends in over.items():
        if ends is not None and np.shape(ends) != (2,):
            raise ValueError(f"over needs (low, high) for {name}; got {ends!r}.")
        axis = terms.axes[name]
        low, high = axis.ends if ends is None else axis.to_numeric(ends)
        grid = Axis.over(name, low, high, size=DEFAULT_GRID_SIZE[len(over)]).grid
        axes.append(replace(axis, grid=grid))
    if len(axes) == 1:
        return [replace(axes[0], breaks=terms.knots).with_breakpoints(options.breaks)]
    return axes


def _merge_equal_groups(contrast: Contrast) -> Contrast:
    """Return one curve if the groups cancel from the contrast, as in an additive model."""
    first, *others = contrast.iterate_rows(contrast.domain.grid)
    tolerance = 1e-8 * np.abs(first).max(axis=0)  # for each column, in its own units
    if not (others and np.allclose(others, first, atol=tolerance)):
        return contrast
    domain = Domain(contrast.domain.axes)
    return replace(
        contrast, domain=domain, bases=contrast.bases[:1], settings=contrast.settings[:1]
    )


def _decode(terms: ModelTerms, name: str, value: float) -> object:
    return terms.axes[name].from_numeric(np.array([value]))[0]


def _encode_setting(terms: ModelTerms, setting: Setting) -> Setting:
    """Return the user's values as the design takes them."""
    values = dict(setting)
    for name, value in setting.items():
        if name not in terms.axes:
            check_choice(name, value, terms.predictors[name].unique().tolist())
        elif isinstance(value, str) and terms.axes[name].origin is None:
            raise ValueError(f"{name} is numeric, so give a number for it, not {value!r}.")
        else:
            values[name] = terms.axes[name].to_numeric([value])[0]
    return values


def _list_groups(factors: pd.DataFrame, lists: Setting, reference: Setting) -> list[dict[str, Any]]:
    """Combine each observed row of `factors` with each of the listed values, less the reference."""
    names = list(factors.columns)
    observed = factors.drop_duplicates().sort_values(names).to_numpy(object) if names else [()]
    groups = [
        dict(zip([*names, *lists], [*levels, *values], strict=True))
        for levels, *values in product(observed, *map(dict.fromkeys, lists.values()))
    ]
    groups = [group for group in groups if not (reference and reference.items() <= group.items())]
    if not 0 < len(groups) <= MAX_GROUP_COUNT:
        raise ValueError(
            f"{[*names, *lists]} make {len(groups)} groups, and a band takes 1 to "
            f"{MAX_GROUP_COUNT}. Choose some with at=, or if that is a number stored as text, "
            "convert it."
        )
    return groups


def _compute_rows(
    design: Design,
    dtypes: Setting,
    names: list[str],
    origin: Setting,
    settings: pd.DataFrame,
    x: Array,
) -> Array:
    """Return the design at `x` for each row of `settings` in turn, less the design at `origin`.

    `names` are the predictors in `x`, and `dtypes` those of the categorical predictors.
    """
    points = settings.iloc[np.repeat(np.arange(len(settings)), len(x))].reset_index(drop=True)
    for name, values in zip(names, np.atleast_2d(x.T), strict=True):
        points[name] = np.tile(values, len(settings))
    if origin:  # one call of the design serves both sets of points
        reference_points = pd.DataFrame({**points, **origin}, points.index).astype(dtypes)
        both = evaluate_design(design, pd.concat([points, reference_points], ignore_index=True))
        rows = both[: len(points)] - both[len(points) :]
    else:
        rows = evaluate_design(design, points)
    is_finite = np.isfinite(rows).all(axis=1)
    if not is_finite.all():
        position = format_setting(dict(points.iloc[is_finite.argmin()]))
        raise ValueError(f"The formula is not finite at {position}. Change over= or at=.")
    return rows


def _center_basis(basis: Basis, x: Array) -> Basis:
    """Return `basis` less its mean over `x`; a constant column becomes exactly 0."""
    rows = basis(x)
    return partial(_subtract_row, basis, rows[0] + (rows - rows[0]).mean(axis=0))


def _subtract_row(basis: Basis, row: Array, x: Array) -> Array:
    return basis(x) - row
