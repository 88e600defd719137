"""Descriptions of a sample of curves for a summary, and the detection of faulty curves."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np
lazy from scipy import ndimage

from tubelib._utils.typing import Array, BoolArray, IntArray
from tubelib.bands.functional.preprocessing import get_recorded_rows
from tubelib.inputs.curves import Curves, format_truncated_list

MIN_DIAGNOSED_COUNT = 6  # fewer subjects often agree by chance
# In robust standard deviations. Under 1% of the benchmark's Gaussian samples exceed them.
MIN_DROPOUT_DISTANCE = 3.0
MIN_OUTLIER_DISTANCE = 6.0
MIN_DROPOUT_SCALE = 0.02  # of the largest value; a force near contact is not a dropout
IQR_TO_SD = 1.349
# Curves agree if their median absolute deviation is below this fraction of the sd (Gaussian: 0.67).
MAX_AGREED_FRACTION = 0.25
# Fewer curves do so by chance; their transition starts where a third have reached the constant.
MIN_MEDIAN_COUNT = 19
LOW_SD_FRACTION = 0.05  # of the largest standard deviation


class Finding(Enum):
    """What can be wrong with a sample. Each value is the template of a note."""

    DROPOUT = "{}: exactly 0 where the others are not; if those are dropouts, mark them as missing"
    OUTLIER = "{}: far from the others, which widens the band; check the data"
    ISOLATED = (
        "{}: varies where all others agree; a typical new curve may too, and is then flagged, so "
        "consider leaving that interval out"
    )
    SD_FLOOR = (
        "the standard deviation approaches 0 at a point that differs between curves; the band is "
        "wider than their spread there"
    )


@dataclass(frozen=True)
class SampleNote:
    """A finding, with the names of the curves concerned; a saved band has no names."""

    finding: Finding
    names: tuple[Hashable, ...] = ()

    def __str__(self) -> str:
        curves = format_truncated_list([f"curve {name}" for name in self.names])
        return self.finding.value.format(curves or "a reference curve")


@dataclass(frozen=True)
class SampleSize:
    """The size of a sample of curves."""

    subject_count: int
    curve_count: int
    point_count: int
    label: str = "sample"

    def format_rows(self) -> dict[str, str]:
        """Return the summary's row."""
        shape = f"{self.curve_count} curves x {self.point_count} points"
        return {self.label: f"n = {self.subject_count} subjects; {shape}"}


def measure_sample(curves: Curves, label: str = "sample") -> SampleSize:
    """Count the subjects, curves and points."""
    return SampleSize(int(curves.subject_codes.max()) + 1, len(curves), len(curves.grid), label)


def diagnose_curves(
    curves: Curves, findings: Iterable[tuple[Finding, IntArray]] = ()
) -> list[SampleNote]:
    """Return a note for each kind of fault: dropouts, outliers and the caller's `findings`."""
    findings = list(findings)
    for signal_values in curves.values.transpose(2, 0, 1):
        indices, values = get_recorded_rows(signal_values)
        if len(values) >= MIN_DIAGNOSED_COUNT:
            has_dropout = _detect_dropouts(values)
            findings.append((Finding.DROPOUT, indices[has_dropout]))
            findings.append((Finding.OUTLIER, indices[_detect_outliers(values) & ~has_dropout]))
    rows: dict[Finding, set[int]] = {}
    for finding, indices in findings:
        if len(indices) or finding is Finding.SD_FLOOR:
            rows.setdefault(finding, set()).update(indices.tolist())
    return [SampleNote(key, tuple(curves.names[i] for i in sorted(rows[key]))) for key in rows]


def _detect_dropouts(values: Array) -> BoolArray:
    """Return which curves are exactly 0 where the others are far from 0."""
    if values.all():
        return np.zeros(len(values), dtype=bool)
    is_zero = values == 0
    counts = np.maximum(len(values) - is_zero.sum(axis=0), 1)
    means = values.sum(axis=0) / counts  # of the curves that are not 0
    sds = np.sqrt(np.sum((values - means) ** 2, axis=0, where=~is_zero) / counts)
    scales = np.maximum(sds, MIN_DROPOUT_SCALE * np.abs(values).max())
    is_suspect = is_zero & (np.abs(means) > MIN_DROPOUT_DISTANCE * scales)
    # An interval of zeros that reaches a point where most curves are 0 is a force after toe-off.
    is_common = is_zero & (2 * counts <= len(values))
    if is_suspect.any() and is_common.any():
        along_rows = [[0, 0, 0], [1, 1, 1], [0, 0, 0]]
        is_suspect &= ~ndimage.binary_propagation(is_common, along_rows, is_zero)
    return np.asarray(is_suspect.any(axis=1))


def _detect_outliers(values: Array) -> BoolArray:
    """Return which curves are far from the median, which several outliers cannot shift."""
    count = len(values)
    ordered = np.sort(values, axis=0)
    quartile = (count + 1) // 4
    scales = (ordered[-1 - quartile] - ordered[quartile]) / IQR_TO_SD
    # The floor prevents false detections at points where most curves happen to agree.
    scales = np.maximum(scales, scales.sum() / max(np.count_nonzero(scales), 1) or np.inf)
    limits = MIN_OUTLIER_DISTANCE * (1 + 8 / count) * scales
    return np.asarray((np.abs(values - ordered[count // 2]) > limits).any(axis=1))


def compute_sd_floor(values: Array, sd: Array, subject_count: int) -> Array:
    """Return a lower limit for `sd` where the curves reach a constant one by one, as at toe-off.

    In that transition most curves already agree, and `sd` falls much faster than the probability
    that a new curve still varies. So the transition's `sd` is extended outwards by its length.
    """
    is_low = sd < LOW_SD_FRACTION * sd.max()

    def detect_agreement(columns: BoolArray | slice) -> BoolArray:
        block = values[:, columns]
        if subject_count < MIN_MEDIAN_COUNT:
            return (np.isin(block, values[0, sd == 0]).mean(axis=0) > 0.33) & (sd[columns] > 0)
        deviations = np.median(np.abs(block - np.median(block, axis=0)), axis=0)
        return np.asarray(deviations < MAX_AGREED_FRACTION * sd[columns])

    # Medians are slow, and a transition must touch a point of low sd.
    if not (is_low.any() and detect_agreement(ndimage.binary_dilation(is_low)).any()):
        return np.zeros(len(sd))
    is_agreed = detect_agreement(slice(None))
    is_transition = is_agreed & ndimage.binary_propagation(is_low, mask=is_agreed | is_low)
    labels, _ = ndimage.label(is_transition)
    width = 2 * np.bincount(labels)[1:].max(initial=0) + 1
    return np.asarray(ndimage.maximum_filter1d(sd * is_transition, width))
