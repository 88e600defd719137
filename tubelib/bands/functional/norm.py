"""A norm: the summary of a reference sample from which its prediction bands are computed.

It holds no curve, so a band can be saved, narrowed to some signals, or adapted to a patient's
sides, covariates and number of strides without the sample.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal, Self

import numpy as np

from tubelib._utils.typing import Array, IntArray
from tubelib.bands.distributions import Calibration, Guarantee, MaximumTail, NullDistribution
from tubelib.bands.functional.covariates import CovariateModel
from tubelib.bands.functional.diagnostics import SampleNote, SampleSize
from tubelib.bands.functional.fields import Field, FieldTail, correct_for_skewness
from tubelib.bands.functional.preprocessing import CurvePreprocessor
from tubelib.bands.functional.ranks import RankTail
from tubelib.inputs.curves import Curves
from tubelib.inputs.signals import Signal

type PredictionMethod = Literal["auto", "t-field", "leave-one-out", "tube", "bootstrap"]

GUARANTEES = {
    "auto": Guarantee("approximate", "or above it, Gaussian or not (by simulation)"),
    "t-field": Guarantee("approximate", "or above it, for Gaussian curves; lower for others"),
    "leave-one-out": Guarantee("approximate", "Gaussian or not (by simulation)"),
    "tube": Guarantee("asymptotic", "for Gaussian curves: it takes mean and covariance as known"),
    "bootstrap": Guarantee("asymptotic"),
}
MAX_BOOTSTRAP_CRITICAL_VALUE = 1e4  # above this, the quantile is a resample without variation


@dataclass(frozen=True, eq=False)
class Variation:
    """The variation of one signal among single strides, or among the subjects' mean strides."""

    sd: Array  # (points,)
    field: Field
    #: The largest deviation of each stride or subject, (resamples, rows); NaN if it has no signal.
    statistics: Array


@dataclass(frozen=True, eq=False)
class SignalNorm:
    """The fit for one signal."""

    subject_count: int
    toe_off: float
    coef: Array  # (p, points)
    cov_factor: Array  # (p, p), as in `CurveFit`
    strides: Variation
    means: Variation
    inverse_stride_count: float  # the mean over subjects of 1 / strides

    def compute_within_fraction(self, stride_count: float) -> float:
        """Return where a mean of `stride_count` strides lies, from `means` (0) to `strides` (1).

        Its variance is linear in 1 / `stride_count`, and is not extrapolated below that of `means`.
        """
        if stride_count == 1:
            return 1.0
        excess = 1 / stride_count - self.inverse_stride_count
        return excess / (1 - self.inverse_stride_count) if excess > 1e-12 else 0.0

    def compute_sd(self, stride_count: float) -> Array:
        """Return the standard deviation of a new subject's mean of `stride_count` strides."""
        fraction = self.compute_within_fraction(stride_count)
        if fraction == 1:
            return self.strides.sd
        return np.sqrt(fraction * self.strides.sd**2 + (1 - fraction) * self.means.sd**2)

    def compute_scales(self, design_rows: Array) -> Array:
        """Return the prediction error at each design row, relative to that without covariates."""
        leverages = np.square(design_rows @ self.cov_factor).sum(axis=-1)
        return np.sqrt((1 + leverages) / (1 + 1 / self.subject_count))


@dataclass(frozen=True, eq=False)
class Norm:
    """The fits of all signals, and the options that turn them into a band."""

    parts: Sequence[SignalNorm]
    subjects: IntArray  # the index of the subject of each stride in `Variation.statistics`
    preprocessor: CurvePreprocessor
    level: float
    method: PredictionMethod
    size: SampleSize
    mean_design_row: Array
    covariates: CovariateModel | None
    notes: Sequence[SampleNote | str]
    is_one_sided: bool  # whether the reference sample has one side only, or none
    side_count: int = 1  # 2 if one fit stands for both sides of a patient

    @property
    def signals(self) -> tuple[Signal, ...]:
        return self.preprocessor.signals

    def select(self, indices: list[int]) -> Self:
        """Return the norm of some signals."""
        parts = [self.parts[index] for index in indices]
        return replace(self, parts=parts, preprocessor=self.preprocessor.select(indices))

    def match_curves(self, curves: Curves) -> tuple[Self, Curves, list[Hashable], list[Hashable]]:
        """Return the norm and a patient's curves with the same signals, in the same order.

        Also returns the labels of the signals that only the norm has, and only the patient.
        """
        recorded = list(compress(curves.signals, curves.is_recorded.any(axis=0)))
        matches = {signal: self._find_part(signal, curves.signals) for signal in recorded}
        pairs = [(index, signal) for signal, index in matches.items() if index is not None]
        if not pairs:
            labels = ", ".join(repr(signal.label) for signal in self.signals)
            raise ValueError(
                f"The band is for {labels}, the curves for {[each.label for each in recorded]}. "
                "Choose with .select(joint) or read_curves(value=); if only a name differs, "
                "rename it."
            )
        pairs.sort(key=lambda pair: (pair[0], pair[1].side or ""))
        indices = [index for index, _ in pairs]
        signals = tuple(
            self.signals[index]._replace(side=signal.side or self.signals[index].side)
            for index, signal in pairs
        )
        norm = self.select(indices)
        side_count = max(self.side_count, *Counter(indices).values())
        preprocessor = replace(norm.preprocessor, signals=signals)
        norm = replace(norm, preprocessor=preprocessor, side_count=side_count)
        matched = replace(curves.select([signal for _, signal in pairs]), signals=norm.signals)
        missing = [each.label for index, each in enumerate(self.signals) if index not in indices]
        ignored = [signal.label for signal, index in matches.items() if index is None]
        return norm, matched, missing, ignored

    def calibrate(self, stride_counts: Sequence[float], *, is_refined: bool) -> Calibration:
        """Calibrate the band for a mean of so many strides of each signal.

        If the curve `is_refined`, it is also compared between the points of the grid.
        """
        pairs = zip(self.parts, stride_counts, strict=True)
        fractions = [part.compute_within_fraction(count) for part, count in pairs]
        options = []
        if max(fractions) > 0:
            options.append(([part.strides for part in self.parts], self.subjects))
        if min(fractions) < 1:
            means = [part.means for part in self.parts]
            options.append((means, np.arange(self.size.subject_count)))
        calibrations = [self._calibrate(*option, is_refined) for option in options]
        if len(calibrations) == 1:
            return calibrations[0]
        tail = MaximumTail([calibration.distribution for calibration in calibrations])
        return replace(max(calibrations, key=lambda each: each.critical_value), distribution=tail)

    def _calibrate(
        self, variations: Sequence[Variation], subjects: IntArray, is_refined: bool
    ) -> Calibration:
        alpha = 1 - self.level
        fields = [variation.field for variation in variations]
        if is_refined:
            fields = [replace(field, point_count=math.inf) for field in fields]
        t_field = FieldTail(fields)
        tube = t_field.gaussian
        subject_count = min(part.subject_count for part in self.parts)
        required_count = math.ceil(self.side_count / alpha - 1 - 1e-9)
        method: str = self.method
        distribution: NullDistribution
        if method in ("tube", "t-field"):
            distribution = tube if method == "tube" else t_field
        elif method != "bootstrap" and subject_count < required_count:
            reason = f"n = {subject_count} is too small for leave-one-out, which needs "
            reason += f"{required_count} subjects"
            if method == "leave-one-out":
                raise ValueError(f"{reason} at level {self.level:g}; use method='auto'.")
            distribution = correct_for_skewness(fields)
            method = f"t-field times {distribution.inflation:.3f} for skewness ({reason})"
        else:
            distribution = RankTail.from_statistics(
                np.array([variation.statistics for variation in variations]),
                subjects,
                interpolate=method == "auto",
                side_count=self.side_count,
            )
            if method == "auto":
                method = "the wider of t-field and leave-one-out"
                distribution = MaximumTail((t_field, distribution))
        if method == "bootstrap" and (
            distribution.min_pvalue > alpha + 1e-12
            or distribution.isf(alpha) > MAX_BOOTSTRAP_CRITICAL_VALUE
        ):
            raise ValueError(
                f"The bootstrap gives no finite band from {subject_count} subjects: there are too "
                "few subjects or resamples, or too many without variation. Use method='auto'."
            )
        return Calibration(
            self.level,
            distribution,
            method,
            GUARANTEES[self.method],
            tube_value=tube.isf(alpha),
            marginal=t_field.marginal,
        )

    def _find_part(self, signal: Signal, signals: Sequence[Signal]) -> int | None:
        """Return the index of the fit for a patient's signal: of its side, or of the only one."""
        names = {each.name for each in self.signals}
        patient_names = {each.name for each in signals}
        is_unnamed = len(names) == len(patient_names) == 1 and "value" in names | patient_names
        name = str(signal.name).casefold()
        indices = [
            index
            for index, each in enumerate(self.signals)
            if is_unnamed or name in (str(each.name).casefold(), str(each.label).casefold())
        ]
        same_side = [i for i in indices if self.signals[i].side in (signal.side, None)]
        if same_side or (signal.side and not self.is_one_sided):
            indices = same_side
        if not indices:
            return None
        if len(indices) > 1:
            raise ValueError(
                f"The band has a left and a right {signal.name!r}, but the curves have no side. "
                "Give the file a column 'side', or pass sides= to Curves.of."
            )
        self.signals[indices[0]].check_unit(signal)
        return indices[0]


def average_toe_off(curves: Curves) -> Array:
    """Return the mean toe-off of each signal, or NaN where it is unknown."""
    if curves.toe_off is None:
        return np.full(len(curves.signals), np.nan)
    return np.asarray(np.ma.masked_invalid(curves.toe_off).mean(axis=0).filled(np.nan))
