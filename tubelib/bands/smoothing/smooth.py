"""Simultaneous bands around a penalised spline or a local polynomial."""

from dataclasses import dataclass, replace
from datetime import timedelta
from enum import StrEnum
from numbers import Real
from typing import Literal, cast

import numpy as np
import pandas as pd
from scipy import spatial

from tubelib._utils.typing import Alternative, Array, Errors, Seed
from tubelib._utils.validation import check_choice, check_scalar
from tubelib.bands.band import Band, Observed
from tubelib.bands.distributions import CalibrationOptions, Guarantee, Method
from tubelib.bands.smoothing.bandwidth import BandwidthSelector, SmootherKind, compute_residuals
from tubelib.bands.smoothing.design import BinnedDesign
from tubelib.bands.smoothing.fit import TabulatedFit, build_interpolant, tabulate_fit
from tubelib.bands.smoothing.mesh import CHORDS, MeshSurface, trace_polyline
from tubelib.bands.smoothing.noise import NoiseOption, estimate_noise
from tubelib.bands.smoothing.smoothers import LocalPolynomial, PointFunction
from tubelib.geometry.shape import Shape
from tubelib.inputs.axis import Axis, Domain, subdivide_grid
from tubelib.inputs.dtypes import DAY
from tubelib.inputs.model_frame import ModelFrame, build_model_frame, encode_predictor

type Target = Literal["true", "smoothed"]
type Bandwidth = float | timedelta | np.timedelta64 | str

MIN_DISTINCT_COUNT = {1: 10, 2: 30}  # by dimension
MAX_EXACT_AREA = 50  # of a surface on the sphere; beyond it the exact value takes seconds
MAX_SPAN_ROW_COUNT = 5000  # a span's windows are measured on a systematic sample of this size


class SmoothingNote(StrEnum):
    """What a smoother's band assumes."""

    CURVE = "a feature under 5% of the range is assumed to show in the data, or to be small"
    SURFACE = "the surface is assumed to have no feature narrower than about 25% of each range"
    SMOOTHED = "smoothing flattens peaks, and the band does not allow for that bias"


@dataclass(frozen=True)
class SmoothingSummary:
    """The smoother and the data behind a band."""

    kind: SmootherKind
    df: float  # the trace of the hat matrix
    sd_range: tuple[float, float]  # of the noise; of a bin's mean, per unit weight, if binned
    row_count: int
    cell_count: int
    dropped_count: int

    def format_rows(self) -> dict[str, str]:
        """Return the rows of the band's summary."""
        data = f"{self.row_count:,} used, {self.dropped_count:,} dropped (missing, or of weight 0)"
        if self.cell_count < self.row_count:
            data += f"; the noise and errors are those of {self.cell_count:,} bins"
        return {
            "smoother": f"{self.kind}, {self.df:.1f} degrees of freedom",
            "rows": data,
            "noise sd": " to ".join(dict.fromkeys(f"{sd:.3g}" for sd in self.sd_range)),
        }


def smooth_band(
    x: object,
    y: object,
    smoother: SmootherKind | None = None,
    *,
    data: object = None,
    target: Target | None = None,
    df: float | None = None,
    bandwidth: Bandwidth | None = None,
    span: float | None = None,
    degree: int = 2,
    weights: object = None,
    errors: Errors = "auto",
    noise: NoiseOption = "varying",
    derivative: int = 0,
    level: float = 0.95,
    alternative: Alternative = "two-sided",
    method: Method | None = None,
    rng: Seed = 0,
) -> Band:
    """Compute a simultaneous band for the mean of y given x, with no formula for its shape.

    By default the band is for the true curve. The fit is rougher than one that is meant to look
    best, and rougher still near points where the data show a bias or a jump. No such band can
    cover every curve: this one assumes that a feature narrower than about 5% of the range is either
    strong enough to show in the data or small beside the band. Its coverage is known from
    simulation, not from a theorem.

    Parameters
    ----------
    x : array_like of shape (n,) or (n, 2), str or list of str
        The predictor, as numbers or dates, or two predictors for a surface.
    y : array_like of shape (n,) or str
        The response. Series are matched by label, and rows with a missing value are dropped.
    smoother : {"spline", "local"}, optional
        A penalised cubic spline, or a local polynomial with tricube weights. By default a spline,
        unless there are two predictors or a `bandwidth` or `span` is given.
    data : DataFrame, optional
        The frame whose columns `x`, `y` and `weights` name.
    target : {"true", "smoothed"}, optional
        The true curve, or the expected value of the fit, whose band is narrower but can miss the
        true curve at every peak. By default "true", unless the smoothness is given.
    df : float, optional
        The spline's effective degrees of freedom.
    bandwidth : float or Timedelta, optional
        The radius of the local fit's window in units of x (for dates, days or a Timedelta). Two
        predictors are first scaled to run from 0 to 1.
    span : float, optional
        The fraction of the data in each window, in place of `bandwidth`.
    degree : {2, 1, 3}, default=2
        The degree of the local polynomial, with a given `bandwidth` or `span`.
    weights : array_like of shape (n,) or str, optional
        Precisions: a row's variance is that of the noise divided by its weight.
    errors : {"auto", "iid"}, default="auto"
        "auto" allows for heteroscedasticity, serial correlation along x and skewness, as estimated
        from the residuals. "iid" assumes independent Gaussian errors of one variance.
    noise : {"varying", "constant"} or float, default="varying"
        "varying" leaves the noise to `errors`. "constant" is the same as ``errors="iid"``, and a
        number is the known standard deviation of independent Gaussian errors.
    derivative : {0, 1}, default=0
        1 for the slope of a curve (for dates, per day).
    level : float, default=0.95
        The simultaneous coverage.
    alternative : {"two-sided", "greater", "less"}, default="two-sided"
        "greater" gives a lower limit alone, and "less" an upper limit alone.
    method : {"exact", "tube", "naiman", "scheffe"}, optional
        The method for the critical value. By default "exact", but "tube" for a surface so large
        that the exact value would take many seconds.
    rng : int or numpy.random.Generator, default=0
        The seed of the exact critical value.

    Returns
    -------
    Band
        The band, whose summary gives the smoothness and what was found about the errors.

    Notes
    -----
    The critical value is that of Johansen and Johnstone (1990), Section 2B(ii), for the curve that
    the smoother's weights trace on the sphere. The bandwidth is chosen by Lepski's method.

    Examples
    --------
    >>> import tubelib as tl
    >>> band = tl.smooth_band("times", "accel", data=tl.load_dataset("mcycle"))
    >>> bool(band.to_frame([20]).upper.item() < 0), band.check(0).inside
    (True, False)
    """
    options = CalibrationOptions(level, method or "exact", alternative, rng)
    frame = build_model_frame(data, y=y, x=x, weights=weights)
    points, axes = _read_predictors(frame)
    smoothness = {"df": df, "bandwidth": bandwidth, "span": span}
    given = [name for name, value in smoothness.items() if value is not None]
    kind, target = _resolve_smoother(smoother, target, given, len(axes), degree, derivative)
    noise = _resolve_noise(errors, noise)

    response = frame.get_vector("y")
    box = np.array([points.min(axis=0), np.ptp(points, axis=0)])
    unit_x = ((points - box[0]) / box[1]).round(10)  # values that differ by rounding are ties
    design = BinnedDesign(unit_x, response, frame.get_weights())
    scores = design.compute_scores(response - response.mean())
    selector = BandwidthSelector(design, kind)
    # Whatever the target, the noise is measured about a curve as rough as the true one.
    adaptation = selector.select_levels(scores, None if isinstance(noise, str) else noise)
    names = [axis.name for axis in axes]
    noise_fit = estimate_noise(selector, adaptation, scores, noise, names)
    if target == "true":
        fit = selector.build_smoother(adaptation.levels, kind)
    elif df is not None:
        fit = selector.select_by_df(df)
    elif given:
        fit = LocalPolynomial(design, _build_radius(axes, unit_x, bandwidth, span), int(degree))
    else:
        fit = selector.select_by_cp(scores, noise_fit.sd**2)

    def compute_loadings(x: Array) -> Array:
        return fit.compute_loadings(x, derivative).matrix

    grids = design.axes
    shape: Shape
    if design.dim == 2:
        shape = MeshSurface(compute_loadings, grids)
    else:
        shape, vertices = trace_polyline(compute_loadings, grids[0], CHORDS[kind])
        if kind == "local" and len(vertices) > 2 * len(grids[0]):  # its windows are narrow
            grids = [np.union1d(vertices[:-1:2], 1)]
    if method is None and shape.tube_coefficients()[2] > MAX_EXACT_AREA:
        options = replace(options, method="tube")
    allowance = adaptation if target == "true" else None
    mesh, table = tabulate_fit(selector, fit, scores, noise_fit, allowance, derivative, grids)
    table[:, 0] = table[:, 0] / box[1, 0] if derivative else table[:, 0] + response.mean()
    table[:, 1] -= derivative * np.log(box[1, 0])

    guarantee, note = _describe_coverage(target, design.dim, bool(given), noise)
    trace = compute_residuals(design, fit, scores)[1].sum()
    sd_range = noise_fit.sd.min(), noise_fit.sd.max()
    summary = SmoothingSummary(kind, trace, sd_range, len(frame), len(scores), frame.dropped_count)
    name = frame.get_name("y")
    return Band(
        _build_domain(axes, design, box),
        options.calibrate([shape], guarantee, noise_fit.df),
        TabulatedFit(build_interpolant(mesh, table), box),
        covers=f"the {'slope of the ' if derivative else ''}{target} mean of {name}",
        response=f"slope of {name}" if derivative else name,
        alternative=alternative,
        data=None if derivative else Observed(points.squeeze(), response),
        details=(summary, noise_fit.model.summary) if noise_fit.model else (summary,),
        notes=(note,),
    )


def _read_predictors(frame: ModelFrame) -> tuple[Array, list[Axis]]:
    """Return the predictors as (n, d) numbers with their axes, if the data can be smoothed."""
    table = frame.tables["x"]
    if table.shape[1] not in MIN_DISTINCT_COUNT:
        raise ValueError(f"x has {table.shape[1]} columns; a smoother takes 1 or 2.")
    default_names = ["x"] if table.shape[1] == 1 else ["x1", "x2"]
    encoded = [
        encode_predictor(column, label if isinstance(label, str) else default_name)
        for (label, column), default_name in zip(table.items(), default_names, strict=True)
    ]
    points = np.column_stack([values for values, _ in encoded])
    distinct_count = len(pd.unique(points @ [1, 1j][: len(encoded)]))
    if distinct_count < MIN_DISTINCT_COUNT[len(encoded)] or not np.ptp(points, axis=0).all():
        raise ValueError(
            f"There are only {distinct_count} distinct x in the {len(frame)} complete rows; a "
            f"smoother needs {MIN_DISTINCT_COUNT[len(encoded)]}, and no constant predictor. Fit a "
            "formula with confidence_band."
        )
    y = frame.get_vector("y")
    if np.isin(y, [y.min(), y.max()]).all():
        raise ValueError(
            f"{frame.get_name('y')} takes only the values {np.unique(y).tolist()}. For binary "
            'outcomes use confidence_band with family="binomial".'
        )
    return points, [axis for _, axis in encoded]


def _resolve_smoother(
    kind: SmootherKind | None,
    target: Target | None,
    given: list[str],
    dim: int,
    degree: int,
    derivative: int,
) -> tuple[SmootherKind, Target]:
    """Return the kind of smoother and the target, given the names of the smoothness arguments."""
    has_window = "bandwidth" in given or "span" in given
    kind = kind or ("local" if has_window or dim == 2 else "spline")
    target = target or ("smoothed" if given else "true")
    check_choice("smoother", kind, ["spline", "local"])
    check_choice("target", target, ["true", "smoothed"])
    check_choice("degree", degree, [1, 2, 3])
    check_scalar("derivative", derivative, 0, 1, integer=True, closed=(True, True))
    conflicts = {
        f"Give only one of {' and '.join(given)}.": len(given) > 1,
        f'target="true" chooses the smoothness; omit {given}.': given and target == "true",
        "df is for a spline; give a bandwidth or a span.": kind == "local" and "df" in given,
        'A spline takes df; for a window use smoother="local".': kind == "spline" and has_window,
        'Two predictors need smoother="local".': kind == "spline" and dim == 2,
        "derivative=1 needs one predictor; x has two.": derivative and dim == 2,
        f"degree={degree} needs a bandwidth or a span.": degree != 2 and not has_window,
    }
    for message, has_conflict in conflicts.items():
        if has_conflict:
            raise ValueError(message)
    return kind, target


def _resolve_noise(errors: Errors, noise: NoiseOption) -> NoiseOption:
    check_choice("errors", errors, ["auto", "iid"])
    if isinstance(noise, str):
        check_choice("noise", noise, ["varying", "constant"])
        return "constant" if errors == "iid" else noise
    check_scalar("noise", noise, 0, closed=(False, False), remedy='Or use "varying" or "constant".')
    return noise


def _build_radius(
    axes: list[Axis], unit_x: Array, bandwidth: Bandwidth | None, span: float | None
) -> PointFunction:
    """Return the radius of the user's window, in the unit box."""
    if span is None:
        if axes[0].origin is not None and bandwidth and not isinstance(bandwidth, Real):
            bandwidth = pd.Timedelta(bandwidth) / DAY
        check_scalar("bandwidth", bandwidth, 0, closed=(False, False))
        radius = cast(float, bandwidth) / (np.ptp(axes[0].grid) if len(axes) == 1 else 1)
        return lambda x: np.full(len(x), radius)
    check_scalar("span", span, 0, closed=(False, False))
    tree = spatial.KDTree(unit_x[np.lexsort(unit_x.T)][:: 1 + len(unit_x) // MAX_SPAN_ROW_COUNT])
    neighbour_count = np.clip(int(span * tree.n + 1e-9), 1, tree.n)
    factor = max(span, 1) ** (1 / len(axes))
    return lambda x: factor * np.maximum(tree.query(x, [neighbour_count])[0][:, 0], 1e-9)


def _build_domain(axes: list[Axis], design: BinnedDesign, box: Array) -> Domain:
    """Return the domain whose default points are the nodes, subdivided to at least 200."""
    grids = [subdivide_grid(grid, 1 + 200 // len(design.nodes)) for grid in design.axes]
    scaled = zip(axes, grids, *box, strict=True)
    return Domain(tuple(replace(a, grid=np.unique(low + size * t)) for a, t, low, size in scaled))


def _describe_coverage(
    target: Target, dim: int, is_fixed: bool, noise: NoiseOption
) -> tuple[Guarantee, SmoothingNote]:
    """Return what the summary says of the coverage; `is_fixed` if the user gave the smoothness."""
    condition = "" if noise == "varying" else "if the errors are independent and Gaussian"
    if target == "true":
        note = SmoothingNote.CURVE if dim == 1 else SmoothingNote.SURFACE
        return Guarantee("approximate", condition or "as checked by simulation"), note
    is_exact = is_fixed and not isinstance(noise, str)
    return Guarantee("exact" if is_exact else "asymptotic", condition), SmoothingNote.SMOOTHED
