"""Conversion of the curves that `Band.check` accepts to values at points."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeIs, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array
from tubelib.bands.spec import BandSpec
from tubelib.inputs.axis import Domain, build_mesh
from tubelib.inputs.curves import Curves, is_ragged, to_float_array
from tubelib.inputs.dtypes import to_pandas

type CurveFunction = float | Callable[[Array], ArrayLike] | Mapping[Hashable, CurveFunction]
type CurveLike = CurveFunction | ArrayLike | pd.DataFrame | Curves | Mapping[Hashable, ArrayLike]
type Points = ArrayLike | pd.DataFrame | Mapping[str, ArrayLike] | None

# Each refinement shrinks the spacing around a maximum tenfold.
REFINEMENT_POINT_COUNT = 21
REFINEMENT_COUNTS = {1: 3, 2: 1}  # for a curve and for a surface


class CurveTable(NamedTuple):
    """Curves at common points."""

    axes: list[Array]  # the values on each axis of a mesh, or one (m, 2) array of points
    values: Array  # (curves, groups, m)
    names: tuple[Hashable, ...] | None = None  # None for a single curve


def is_function(curve: CurveLike) -> TypeIs[CurveFunction]:
    """Return whether `curve` is a constant, a function, or a mapping of groups to those."""
    if isinstance(curve, Mapping):
        return all(map(is_function, curve.values()))
    return not isinstance(curve, Curves | list | tuple) and (callable(curve) or np.ndim(curve) == 0)


def evaluate_curve(domain: Domain, curve: CurveFunction, x: Array) -> Array:
    """Return the (1, groups, m) values of `curve` at the points `x`."""
    curves = _order_groups(domain, curve) if isinstance(curve, Mapping) else [curve]
    points = domain.axes[0].from_numeric(x) if x.ndim == 1 else x
    values = np.empty((len(curves), len(x)))
    for row, function in zip(values, curves, strict=True):
        result = np.asarray(function(points) if callable(function) else function, dtype=float)
        if result.shape not in [(), row.shape]:
            raise ValueError(f"The curve returned shape {result.shape}; expected {row.shape}.")
        row[:] = result
    return np.broadcast_to(values, (1, domain.n_groups, len(x)))


def refine_maxima(domain: Domain, compute_statistics: Callable[[Array], Array]) -> list[Array]:
    """Return the scan grid, with more points around each group's largest statistic."""
    axes = domain.build_scan_grid()
    local_axes = list(axes)
    is_smooth = all(axis.smooth for axis in domain.axes)
    for _ in range(REFINEMENT_COUNTS[len(axes)] if is_smooth else 0):
        peaks = compute_statistics(build_mesh(local_axes)).argmax(axis=1)
        for dim, indices in enumerate(np.unravel_index(peaks, [len(x) for x in local_axes])):
            low, high = local_axes[dim].take([indices - 1, indices + 1], mode="clip")
            local_axes[dim] = np.unique(np.linspace(low, high, REFINEMENT_POINT_COUNT))
            axes[dim] = np.union1d(axes[dim], local_axes[dim])
    return axes


def read_values(
    spec: BandSpec, curve: CurveLike, grid: Points, default_points: Array
) -> tuple[Points, Array, tuple[Hashable, ...] | None]:
    """Return the grid of tabulated curves, if any, their (curves, groups, m) values and names."""
    domain = spec.domain
    groups = domain.groups
    names = None
    converted = to_pandas(curve)
    if isinstance(converted, pd.Series | pd.DataFrame):
        curve = converted
    if is_ragged(curve):
        curve = Curves.from_strides(cast(list[Array], curve), joints=groups or None)
    if isinstance(curve, Curves):
        has_grid = curve.given_grid is not None or len(curve.grid) != len(default_points)
        if grid is None and has_grid:
            grid = curve.grid
        values = curve.select(groups or _match_joint(spec, curve)).values
        return grid, values.transpose(0, 2, 1), curve.names if len(curve) > 1 else None
    if isinstance(curve, pd.Series | pd.DataFrame):
        if isinstance(curve, pd.DataFrame) and groups and set(groups) <= set(curve.columns):
            curve = curve[list(groups)]
        elif isinstance(curve, pd.DataFrame):
            names = tuple(curve.index)
        labels = curve.axes[0 if names is None else 1]
        if grid is None and _is_grid(labels, domain, default_points, is_header=names is not None):
            grid = labels
    if isinstance(curve, Mapping):
        columns = _order_groups(domain, cast(Mapping[Hashable, ArrayLike], curve))
        curve = np.stack(np.broadcast_arrays(*columns), axis=-1)
    values = to_float_array(cast(ArrayLike, curve))
    shape = values.shape
    is_single_point = grid is not None and len(domain.table(grid)) == 1
    has_group_axis = bool(groups) or (shape[-1] == 1 and (values.ndim == 3 or not is_single_point))
    if values.ndim == 1 or not has_group_axis:
        values = np.broadcast_to(values[..., None], (*shape, domain.n_groups))
    if values.ndim > 3 or values.shape[-1] != domain.n_groups or not values.size:
        last_axis = f", {len(groups)} groups" if groups else ""
        raise ValueError(f"The curves have shape {shape}; expected ([curves,] points{last_axis}).")
    if values.ndim == 2:
        return grid, values.T[None], None
    return grid, values.transpose(0, 2, 1), names or tuple(range(len(values)))


def _order_groups[T](domain: Domain, curves: Mapping[Hashable, T]) -> list[T]:
    if not domain.groups or any(group not in curves for group in domain.groups):
        raise ValueError(f"The band is for {list(domain.groups)}, the curves for {list(curves)}.")
    return [curves[group] for group in domain.groups]


def _match_joint(spec: BandSpec, curves: Curves) -> Hashable:
    """Return the joint of `curves` that a band without groups describes."""
    for joint in curves.joints:
        if str(joint).casefold() == spec.response.casefold():
            return joint
    is_unnamed = {spec.response, *curves.joints} & {"value", "response"}
    if len(curves.joints) > 1 or (spec.kind == "prediction" and not is_unnamed):
        raise ValueError(
            f"The band is for {spec.response!r}, the curves for {list(curves.joints)}. Choose one "
            "with .select(joint) or read_curves(value=); if only its name differs, rename it."
        )
    return curves.joints[0]


def _is_grid(labels: pd.Index, domain: Domain, points: Array, *, is_header: bool) -> bool:
    """Return whether `labels` are points. Integer row labels are only if they are the band's."""
    if labels.dtype.kind in "fM" or labels.name == domain.axes[0].name:
        return True
    if labels.dtype.kind in "iu":
        is_default = labels.equals(pd.RangeIndex(len(labels)))
        return not is_default and (is_header or np.array_equal(np.sort(labels), np.sort(points)))
    is_text = labels.inferred_type == "string"
    return is_text and bool(pd.to_numeric(labels.to_series(), errors="coerce").notna().all())
