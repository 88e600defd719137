"""The prediction band of a norm, and the check of a patient against it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from tubelib._utils.files import PathLike
from tubelib._utils.typing import Array, IntArray
from tubelib.bands.band import Band, Observed
from tubelib.bands.check import Check
from tubelib.bands.comparison import CurveLike, CurveTable, Points
from tubelib.bands.functional.covariates import Covariates, DesignPoint, match_covariates
from tubelib.bands.functional.norm import Norm, average_toe_off
from tubelib.bands.functional.tabulated import TabulatedEstimate
from tubelib.bands.spec import get_fields
from tubelib.inputs.curve_frames import Labels
from tubelib.inputs.curves import Curves
from tubelib.inputs.dtypes import to_pandas
from tubelib.inputs.interpolation import interpolate_curves
from tubelib.inputs.signals import Signal, find_signals, list_requests
lazy from tubelib.bands.functional.serialization import read_norm, write_norm


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PredictionBand(Band):
    """A normative band, as returned by `prediction_band` and `load_band`.

    Attributes
    ----------
    signals : tuple of Signal
        The `name`, `side` and `unit` of each signal.
    subject_count, curve_count : int
        The size of the reference sample.
    toe_off : ndarray of shape (signals,)
        The mean toe-off of the reference sample; NaN where it is unknown.
    formula : str or None
        The terms that the band is adjusted for.
    covariate_ranges : dict
        The (lowest, highest) value of each covariate in the reference sample, or a list of levels.
    covariates : dict
        The values for which the band was evaluated by `at` or `check`; otherwise empty.

    Examples
    --------
    >>> import tubelib as tl
    >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
    >>> tl.prediction_band(knees).subject_count
    39
    """

    norm: Norm
    point: DesignPoint | None  # None unless covariates have been given

    @property
    def signals(self) -> tuple[Signal, ...]:
        """The name, side and unit of each signal."""
        return self.norm.signals

    @property
    def subject_count(self) -> int:
        """The number of reference subjects."""
        return self.norm.size.subject_count

    @property
    def curve_count(self) -> int:
        """The number of reference curves."""
        return self.norm.size.curve_count

    @property
    def toe_off(self) -> Array:
        """The mean toe-off of each signal in the reference sample; NaN where it is unknown."""
        return np.array([part.toe_off for part in self.norm.parts])

    @property
    def formula(self) -> str | None:
        """The terms that the band is adjusted for."""
        return self.norm.covariates.formula if self.norm.covariates else None

    @property
    def covariate_ranges(self) -> dict[str, tuple[float, float] | list[Hashable]]:
        """The range or the levels of each covariate in the reference sample."""
        model = self.norm.covariates
        return {**model.ranges, **model.levels} if model else {}

    @property
    def covariates(self) -> dict[str, Hashable]:
        """The covariates for which the band was evaluated."""
        return self.point.values if self.point else {}

    def select(self, joints: Hashable | Labels) -> PredictionBand:
        """Narrow the band to some signals, which must be chosen before the patient is seen.

        Parameters
        ----------
        joints : label or list of labels
            The signals to keep. "knee" selects both sides, and "knee left" one. A patient's
            other side is then left out, even if the reference sample has one side only.

        Returns
        -------
        PredictionBand
            The band whose false alarm rate covers these signals alone.

        Examples
        --------
        >>> import tubelib as tl
        >>> band = tl.prediction_band(tl.read_curves(tl.datasets.ROOT / "data" / "gait.csv"))
        >>> band.select("knee").critical_value < band.critical_value
        True
        """
        requests = list_requests(joints)
        indices = find_signals(self.signals, requests)
        data = self.data and self.data._replace(y=self.data.y[:, indices])
        norm = self.norm.select(indices)
        if any(s.side and s.label in requests for s in norm.signals):
            norm = replace(norm, is_one_sided=False)
        return build_prediction_band(norm, self.point, data=data)

    def at(self, covariates: Covariates | None) -> PredictionBand:
        """Evaluate an adjusted band for one subject, to plot or tabulate it.

        Parameters
        ----------
        covariates : dict, Series or DataFrame
            One value of each covariate.

        Returns
        -------
        PredictionBand
            The band for subjects with these covariates.

        Examples
        --------
        >>> import numpy as np
        >>> import tubelib as tl
        >>> age = np.arange(5, 25)
        >>> curves = age[:, None] + np.random.default_rng(0).normal(0, 0.1, (20, 11))
        >>> band = tl.prediction_band(curves, covariates={"age": age})
        >>> round(band.at({"age": 9}).to_frame().estimate.mean())
        9
        """
        return build_prediction_band(self.norm, self._find_point(covariates, 1))

    def to_frame(
        self, points: Points = None, *, covariates: Covariates | None = None
    ) -> pd.DataFrame:
        """Tabulate the band.

        Parameters
        ----------
        points : array_like, default=None
            The points of the cycle; by default the reference sample's grid.
        covariates : dict, Series or DataFrame, default=None
            One value of each covariate, if the band is adjusted.

        Returns
        -------
        DataFrame
            For each signal and point, the mean ``estimate``, a new curve's standard deviation
            ``se``, and the limits ``lower`` and ``upper``.
        """
        is_fixed = covariates is None and (self.point or not self.formula)
        return Band.to_frame(self if is_fixed else self.at(covariates), points)

    def check(
        self, curve: CurveLike = 0.0, *, grid: Points = None, covariates: Covariates | None = None
    ) -> PatientCheck:
        """Compare a patient's strides with the band, singly and together.

        Parameters
        ----------
        curve : Curves, array_like, Series, DataFrame, dict, callable or float, default=0.0
            One stride or several, in any form that `Band.check` takes. Each side is compared with
            the norm's same side, or with its only one. Signals that are absent are left out.
        grid : array_like, default=None
            The points of the values; by default those of the reference sample.
        covariates : dict, Series or DataFrame, default=None
            For an adjusted band, one value of each covariate, or one for each stride.

        Returns
        -------
        PatientCheck
            The verdict of each stride, and in `patient` one verdict for all of them.

        Examples
        --------
        >>> import tubelib as tl
        >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
        >>> check = tl.prediction_band(knees).check([knees.mean() + 25, knees.mean() + 30])
        >>> check.inside.tolist(), check.patient.inside
        ([False, False], False)
        """
        curves = self._convert_labelled(to_pandas(curve))
        band = self
        missing: list[Hashable] = []
        ignored: list[Hashable] = []
        subjects = None
        toe_off = np.full(len(self.signals), np.nan)
        if isinstance(curves, Curves):
            norm, curves, missing, ignored = self.norm.match_curves(curves)
            band = build_prediction_band(norm, self.point)
            subjects = curves.subjects
            toe_off = average_toe_off(curves)
        table = band.tabulate(curves, grid, allow_missing=True)
        is_recorded = ~np.isnan(table.values[:, :, 0])
        if not is_recorded.any(axis=1).all():
            name = (table.names or [0])[is_recorded.any(axis=1).argmin()]
            raise ValueError(f"Curve {name} has only missing values for this band; leave it out.")
        present = np.flatnonzero(is_recorded.any(axis=0)).tolist()
        missing += [each.label for i, each in enumerate(band.signals) if i not in present]
        table = table._replace(values=table.values[:, present])
        if table.names and isinstance(covariates, pd.DataFrame) and len(covariates) > 1:
            covariates = match_covariates(covariates, table.names, subjects)
        point = self._find_point(covariates, len(table.values))
        band = build_prediction_band(band.norm.select(present), point, x=table.axes[0])
        adjusted, mean_stride = _adjust_strides(band, table)
        return PatientCheck(
            **band._compare_fields(table._replace(values=adjusted)),
            mean_stride=mean_stride,
            stride_counts=is_recorded[:, present].sum(axis=0),
            toe_off=toe_off[present],
            missing_signals=tuple(missing),
            ignored_signals=tuple(ignored),
        )

    def save(self, path: PathLike) -> None:
        """Write the band to a JSON file, which holds no subject's label or curve.

        Parameters
        ----------
        path : str or Path
            The file. An earlier one is replaced only once the new one is complete.

        Examples
        --------
        >>> import tempfile
        >>> import tubelib as tl
        >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     tl.prediction_band(knees).save(f"{directory}/norm.json")
        """
        write_norm(self.norm, path)

    def _compare_fields(self, table: CurveTable) -> dict[str, Any]:
        return get_fields(replace(self.compare(table), spec=self), Check)

    def _find_point(self, covariates: Covariates | None, curve_count: int) -> DesignPoint | None:
        """Return the point of `covariates` or else the band's own; None if it is not adjusted."""
        if not self.norm.covariates:
            if covariates is not None and len(covariates):
                raise ValueError("The band is not adjusted for covariates; leave them out.")
            return None
        if covariates is None and self.point:
            return self.point._replace(rows=self.point.rows.mean(axis=0, keepdims=True))
        point = self.norm.covariates.build_point(covariates)
        if len(point.rows) not in (1, curve_count):
            raise ValueError(
                f"covariates has {len(point.rows)} rows for {curve_count} curves; give one value "
                "of each covariate, or one for each curve (a pair of left and right strides)."
            )
        return point

    def _convert_labelled(self, curve: CurveLike) -> CurveLike:
        """Convert a frame with sides to `Curves`, and fill in absent signals with NaN."""
        groups = self.domain.groups
        if isinstance(curve, pd.DataFrame):
            if "side" in [str(name).casefold() for name in (*curve.index.names, *curve.columns)]:
                return Curves.of(curve)
            if set(curve) & set(groups):
                return curve.reindex(columns=groups)
        elif isinstance(curve, Mapping) and set(curve) & set(groups):
            return cast(CurveLike, dict.fromkeys(groups, np.nan) | dict(curve))
        return curve


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PatientCheck(Check):
    """The comparison of a patient with a normative band, as returned by `PredictionBand.check`.

    `inside`, `pvalue` and `excursions` describe each stride alone, and `patient` all together.

    Attributes
    ----------
    patient : PatientCheck
        One verdict, with the false alarm rate 1 - level for the patient: the mean stride against
        the band for a mean of that many strides.
    band : PredictionBand
        The band that was used: for the patient's signals, sides and mean covariates. Strides with
        other covariates are adjusted to those in `values`.
    mean_stride : ndarray of shape (signals, m)
        The mean of the strides.
    stride_counts : ndarray of shape (signals,)
        The number of strides that have each signal.
    rms_differences : Series
        The root mean square of the mean stride less the norm's mean, for each signal.
    toe_off : ndarray of shape (signals,)
        The patient's mean toe-off; NaN where it is unknown.
    missing_signals, ignored_signals : tuple
        The signals that only the band has, and that only the patient has.

    Examples
    --------
    >>> import tubelib as tl
    >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
    >>> check = tl.prediction_band(knees).check([knees.mean() + 2, knees.mean() + 4])
    >>> check.patient.inside, check.rms_differences.round(6).tolist()
    (True, [3.0])
    """

    spec: PredictionBand = field(kw_only=False)
    mean_stride: Array
    stride_counts: IntArray
    toe_off: Array
    missing_signals: tuple[Hashable, ...]
    ignored_signals: tuple[Hashable, ...]

    @property
    def band(self) -> PredictionBand:
        """The band that was used, for the patient's signals, sides and covariates."""
        return self.spec

    @cached_property
    def patient(self) -> PatientCheck:
        """The check of the mean stride, which is the one verdict for the patient."""
        if self.names is None:
            return self
        band = build_prediction_band(
            self.band.norm, self.band.point, self.stride_counts.tolist(), x=self.axes[0]
        )
        return replace(self, **band._compare_fields(CurveTable(self.axes, self.mean_stride[None])))

    @property
    def rms_differences(self) -> pd.Series:
        """The root mean square of the mean stride less the norm's mean, for each signal."""
        (x,) = self.axes
        squares = np.square(self.mean_stride - self.estimates.estimate)
        labels = pd.Index([signal.label for signal in self.band.signals], tupleize_cols=False)
        return pd.Series(np.sqrt(np.trapezoid(squares, x) / np.ptp(x)), labels)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        title, rows = super()._summarize()
        if self.names is not None:
            verdict = "inside everywhere" if self.patient.inside else "leaves the band"
            rows["as one patient"] = f"{verdict}; p-value {self.patient.format_pvalue()}"
        if self.missing_signals:
            rows["not measured"] = ", ".join(map(str, self.missing_signals))
        if self.ignored_signals:
            rows["not in the band"] = ", ".join(map(str, self.ignored_signals))
        return title, rows


def load_band(path: PathLike) -> PredictionBand:
    """Read a band that `PredictionBand.save` wrote. No code or formula in the file is run.

    Parameters
    ----------
    path : str or Path
        The JSON file.

    Returns
    -------
    PredictionBand
        A band with the same limits, verdicts and p-values as the saved one.

    Examples
    --------
    >>> import tempfile
    >>> import tubelib as tl
    >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     tl.prediction_band(knees).save(f"{directory}/norm.json")
    ...     band = tl.load_band(f"{directory}/norm.json")
    >>> band.check(knees.loc["boy1"]).inside
    True
    """
    return build_prediction_band(read_norm(path))


def build_prediction_band(
    norm: Norm,
    point: DesignPoint | None = None,
    stride_counts: Sequence[int] | None = None,
    *,
    x: Array | None = None,
    data: Observed | None = None,
) -> PredictionBand:
    """Return the band for a mean of so many strides (by default one), to be compared at `x`."""
    counts = stride_counts or [1] * len(norm.parts)
    row = point.rows.mean(axis=0) if point else norm.mean_design_row
    scan = norm.preprocessor.scan
    estimate = np.array([row @ part.coef for part in norm.parts])
    pairs = zip(norm.parts, counts, strict=True)
    se = np.array([part.compute_sd(count) * part.compute_scales(row) for part, count in pairs])
    function = TabulatedEstimate(scan, estimate, se)
    points = scan if x is None else np.union1d(scan, x)
    if len(points) > len(scan):
        # A chord between two points of a coarse grid would cut off the peaks of the mean.
        smooth_estimate = interpolate_curves(scan, estimate, points)
        function = TabulatedEstimate(points, smooth_estimate, function(points).se)
    covers = "a new curve"
    if max(counts) > 1:
        covers = f"the mean of {max(counts)} curves of a new subject"
    elif norm.size.curve_count > norm.size.subject_count:
        covers = "one curve of a new subject"
    if norm.covariates:
        covers += f" with the {'given' if point else 'mean'} covariates"
    return PredictionBand(
        norm.preprocessor.domain,
        norm.calibrate(counts, is_refined=len(points) > len(scan)),
        function,
        covers=covers,
        kind="prediction",
        response=norm.preprocessor.response,
        null=None,
        panels=True,
        data=data,
        details=tuple(filter(None, [norm.size, norm.covariates, norm.preprocessor])),
        notes=tuple(norm.notes),
        prepare=norm.preprocessor,
        norm=norm,
        point=point,
    )


def _adjust_strides(band: PredictionBand, table: CurveTable) -> tuple[Array, Array]:
    """Return strides whose covariates differ as if at the mean design row, and their mean."""
    if not band.point or len(band.point.rows) == 1:
        return table.values, np.nanmean(table.values, axis=0)
    rows = band.point.rows
    (x,) = table.axes
    parts = band.norm.parts
    scan = band.norm.preprocessor.scan
    center = band.evaluate(x).estimate
    row = rows.mean(axis=0)
    offsets = [(rows - row) @ interpolate_curves(scan, part.coef, x) for part in parts]
    residuals = table.values - center - np.stack(offsets, axis=1)
    ratios = [part.compute_scales(row) / part.compute_scales(rows) for part in parts]
    adjusted = center + residuals * np.transpose(ratios)[..., None]
    return adjusted, center + np.nanmean(residuals, axis=0)
