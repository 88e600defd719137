"""Confidence bands for the mean of a sample of curves, and for the difference of two means."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice, check_level
from tubelib.bands.band import Band, Observed
from tubelib.bands.functional.diagnostics import SampleNote, diagnose_curves, measure_sample
from tubelib.bands.functional.fields import (
    Field,
    VarianceComponent,
    compute_mean_skewness_effect,
    estimate_field,
)
from tubelib.bands.functional.fit import MIN_SUBJECT_COUNT, average_rows, fit_curves, sum_squares
from tubelib.bands.functional.preprocessing import (
    CurvePreprocessor,
    CurveSample,
    convert_curves,
    get_recorded_rows,
)
from tubelib.bands.functional.tabulated import FIELD_METHODS, FieldMethod, build_field_band
from tubelib.inputs.curve_frames import Labels
from tubelib.inputs.curves import Curves, Missing, format_truncated_list


def mean_band(
    curves: CurveSample,
    other: CurveSample | None = None,
    *,
    paired: bool | None = None,
    grid: ArrayLike | None = None,
    subject: Labels | None = None,
    other_subject: Labels | None = None,
    periodic: bool | float = False,
    harmonics: int | None = None,
    center: bool = False,
    level: float = 0.95,
    method: FieldMethod = "auto",
    missing: Missing = "raise",
    wrap: float | None = None,
) -> Band:
    """Compute a simultaneous confidence band for a mean curve, or for the difference of two.

    A subject's strides are averaged first, and the subjects must be independent. The critical
    value comes from the tube formula for a t field (Worsley 1994).

    Parameters
    ----------
    curves : Curves, array_like, DataFrame or list of array_like
        The sample, in any form that `prediction_band` takes.
    other : Curves, array_like, DataFrame or list of array_like, default=None
        A second sample, whose mean is subtracted. Its variance may differ, as in Welch's test.
    paired : bool, default=None
        Whether both samples have the same subjects, matched by label or, in arrays, by position.
        It must be stated if the samples share a label.
    grid : array_like, default=None
        The point of each column; by default, percent of the cycle.
    subject : iterable or str, default=None
        The subject of each of `curves`, or the column or index level that holds it.
    other_subject : iterable or str, default=None
        The same for `other`.
    periodic : bool or float, default=False
        Whether the curves are cycles, or the length of the cycle; see `prediction_band`.
    harmonics : int, default=None
        Replace each curve by its Fourier fit with this many harmonics.
    center : bool, default=False
        Whether to subtract each curve's mean.
    level : float, default=0.95
        The probability that the band holds the whole mean curve.
    method : {"auto", "t-field"}, default="auto"
        "t-field" assumes Gaussian curves. "auto" widens that band for the sample's skewness.
    missing : {"raise", "drop", "fill"}, default="raise"
        The treatment of missing values and of subjects without a pair; see `Curves.complete`.
    wrap : float or False, default=None
        One full turn, such as 360, for angles that wrap; see `prediction_band`.

    Returns
    -------
    Band
        The band. Its `pvalue` tests whether the mean, or the difference, is zero everywhere.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> before = np.random.default_rng(0).normal(50, 10, size=(12, 20))
    >>> after = before + 1 + np.random.default_rng(1).normal(0, 0.2, size=(12, 20))
    >>> tl.mean_band(after, before, paired=True).pvalue < 0.05
    True
    """
    check_level(level)
    check_choice("method", method, FIELD_METHODS)
    if paired and other is None:
        raise ValueError("paired=True needs a second set of curves.")
    first = convert_curves(curves, grid, subject).complete(missing)
    samples = [first]
    pooled = first
    if other is not None:
        samples.append(_align(convert_curves(other, grid, other_subject), first).complete(missing))
        values = np.concatenate([sample.values for sample in samples])
        pooled = replace(first, values=values, names=tuple(range(len(values))), subjects=None)
    preprocessor = CurvePreprocessor.fit(pooled, periodic, harmonics, center, wrap)
    groups = [_average_strides(sample, preprocessor) for sample in samples]
    notes: list[SampleNote | str] = [*first.notes, *diagnose_curves(first)]
    details = [measure_sample(first)]
    covers = "the mean curve"
    if other is not None:
        second = samples[1]
        notes += [f"second set: {note}" for note in (*second.notes, *diagnose_curves(second))]
        details.append(measure_sample(second, "second set"))
        covers = "the mean paired difference" if paired else "the difference of two mean curves"
        if paired is None:
            _check_independent(first, second)
    if paired:
        first_rows, second_rows, unpaired = _match_pairs(first, samples[1], missing)
        groups = [groups[0][:, first_rows] - groups[1][:, second_rows]]
        if unpaired:
            notes.append(f"left out because they have no pair: {format_truncated_list(unpaired)}")
    estimates = [
        _estimate_mean([group[index] for group in groups], preprocessor.select([index]))
        for index in range(len(first.signals))
    ]
    band = build_field_band(estimates, preprocessor, level, method, covers)
    data = Observed(preprocessor.scan, groups[0].transpose(1, 0, 2)) if len(groups) == 1 else None
    band = replace(band, data=data, details=(*details, preprocessor), notes=tuple(notes))
    if other is None:
        return band
    response = f"difference in {band.response}"
    prepare = preprocessor.disable_unwrapping()
    return replace(band, response=response, contrast="difference", prepare=prepare)


def _average_strides(sample: Curves, preprocessor: CurvePreprocessor) -> Array:
    """Return each subject's mean curve as (signals, subjects, points); NaN if it has no signal."""
    values = preprocessor.transform(sample)
    subjects = sample.subject_codes
    means = np.full((len(values), subjects.max() + 1, values.shape[2]), np.nan)
    for signal_means, signal_values in zip(means, values, strict=True):
        rows, recorded = get_recorded_rows(signal_values)
        present, codes = np.unique(subjects[rows], return_inverse=True)
        signal_means[present] = average_rows(recorded, codes)
    return means


def _estimate_mean(
    groups: Sequence[Array], preprocessor: CurvePreprocessor
) -> tuple[Array, Array, Field]:
    """Return the first group's mean less the second's, its standard error and its t field."""
    recorded = [get_recorded_rows(group)[1] for group in groups]
    fits = [fit_curves(preprocessor.response, rows, np.arange(len(rows))) for rows in recorded]
    components = [
        VarianceComponent(fit.between / np.sqrt(fit.subject_count * fit.df), fit.df) for fit in fits
    ]
    se, field = estimate_field(components, preprocessor)
    effect = 0.0
    for fit, component in zip(fits, components, strict=True):
        # Squared fractions of the variance allow for groups that are skewed in opposite directions.
        weight = np.mean((sum_squares(component.rows)[se > 0] / se[se > 0] ** 2) ** 2)
        residuals = fit.between[:, se > 0]
        effect += weight * compute_mean_skewness_effect(residuals, fit.df, fit.subject_count)
    estimate = fits[0].coef[0] - sum(fit.coef[0] for fit in fits[1:])
    return estimate, se, replace(field, skewness_effect=effect)


def _align(second: Curves, first: Curves) -> Curves:
    """Return the second sample with the first one's signals, or refuse it if its grid differs."""
    if len(first.signals) > 1 or len(second.signals) > 1:
        second = second.select(first.joints)
    if len(second.grid) != len(first.grid) or not np.allclose(second.grid, first.grid):
        raise ValueError(
            f"The two sets need one grid; they have {len(first.grid)} points from "
            f"{first.grid[0]:g} to {first.grid[-1]:g}, and {len(second.grid)} from "
            f"{second.grid[0]:g} to {second.grid[-1]:g}. Curves.from_strides resamples."
        )
    for one, other in zip(first.signals, second.signals, strict=True):
        one.check_unit(other)
    return second


def _index_subjects(curves: Curves) -> dict[Hashable, int]:
    labels = dict.fromkeys(curves.subjects or curves.names)
    if not curves.subjects and len(labels) < len(curves):
        raise ValueError("Some curves share a name; give the subject of each with subject=.")
    return {label: index for index, label in enumerate(labels)}


def _match_pairs(
    first: Curves, second: Curves, missing: Missing
) -> tuple[list[int], list[int], list[str]]:
    """Return the indices of the shared subjects in each sample, and the labels of the others."""
    first_indices = _index_subjects(first)
    second_indices = _index_subjects(second)
    shared = [label for label in first_indices if label in second_indices]
    unpaired = sorted(map(str, first_indices.keys() ^ second_indices.keys()))
    if len(shared) < MIN_SUBJECT_COUNT or (unpaired and missing == "raise"):
        raise ValueError(
            f"paired=True needs each subject in both sets, and at least 3; {unpaired[:10]} are in "
            "only one. Label them with subject= and other_subject=, or pass missing='drop'."
        )
    return [first_indices[key] for key in shared], [second_indices[key] for key in shared], unpaired


def _check_independent(first: Curves, second: Curves) -> None:
    """Refuse two samples that name the same subjects, since they are probably paired."""
    first_labels, second_labels = (
        set(each.subjects or (name for name in each.names if isinstance(name, str)))
        for each in (first, second)
    )
    shared = sorted(map(str, first_labels & second_labels))
    if shared:
        raise ValueError(
            f"Subjects {shared[:5]} are in both sets. Pass paired=True if they are the same "
            "people, or paired=False if they only share labels."
        )
