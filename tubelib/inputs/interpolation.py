"""Interpolation of tabulated curves that may have gaps, or be angles that wrap around."""

from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import PchipInterpolator

from tubelib._utils.typing import Array


class AngleRange(NamedTuple):
    """An interval into which recorded angles are reduced."""

    low: float
    turn: float

    def contains(self, values: Array) -> bool:
        """Return whether all `values` lie in the range, up to the rounding of a printed pi."""
        offsets = np.array([values.min(), values.max()]) - self.low
        return bool(np.abs(offsets / self.turn - 0.5).max() <= 0.5001)


ANGLE_RANGES = (AngleRange(-180.0, 360.0), AngleRange(0.0, 360.0), AngleRange(-np.pi, 2 * np.pi))
# Fractions of a turn, chosen so that 9,000 samples of Gaussian noise give no false detection.
MIN_WRAP_JUMP = 0.9
MIN_WRAP_GAP = 0.4
MIN_WRAP_GAP_BELOW_10_CURVES = 0.75


def interpolate_curves(x: Array, values: Array, new_x: Array) -> Array:
    """Interpolate `values` of shape (..., len(x)) at `new_x`, with constant extrapolation.

    The interpolant is a monotone cubic, which does not overshoot. A point of `new_x` beside a
    missing value is missing. An angle passes from 179 to -179 through 180.
    """
    if len(x) == 1:
        return np.repeat(values, len(new_x), axis=-1)
    new_x = np.clip(new_x, x[0], x[-1])
    rows = values.reshape(-1, len(x))
    result = np.full((len(rows), len(new_x)), np.nan)
    is_known = np.isfinite(rows)
    # Rows without a gap or a jump across their whole range share one interpolant, for speed.
    rows = np.where(is_known, rows, np.nan)
    is_regular = np.abs(np.diff(rows)).max(axis=1) <= MIN_WRAP_JUMP * np.ptp(rows, axis=1)
    if is_regular.any():
        result[is_regular] = PchipInterpolator(x, rows[is_regular], axis=1)(new_x)
    for index in np.flatnonzero(~is_regular & is_known.any(axis=1)):
        known = is_known[index]
        filled = _interpolate_angles(x[known], rows[index, known], new_x)
        result[index] = np.where(np.interp(new_x, x, ~known) > 1e-9, np.nan, filled)
    return result.reshape(*values.shape[:-1], len(new_x))


def _interpolate_angles(x: Array, values: Array, new_x: Array) -> Array:
    """Interpolate one finite curve, unwrapped if it is an angle that wraps."""
    if len(x) == 1:
        return values
    angles = detect_angle_wrap(values[None])
    if angles is None:
        return np.asarray(PchipInterpolator(x, values)(new_x))
    unwrapped = PchipInterpolator(x, np.unwrap(values, period=angles.turn))(new_x)
    return np.asarray(angles.low + (unwrapped - angles.low) % angles.turn)


def detect_angle_wrap(values: Array) -> AngleRange | None:
    """Return the range of angles that the (curves, points) `values` wrap around, if they do.

    They do if they fill the range, and either an otherwise smooth curve jumps from one end of it
    to the other, or at some point the curves lie at both ends with none in between.
    """
    span = values.max() - values.min()
    for angles in ANGLE_RANGES:
        if not (MIN_WRAP_JUMP <= span / angles.turn < 1.001 and angles.contains(values)):
            continue
        fractions = values / angles.turn
        steps = np.abs(np.diff(fractions, axis=1))
        jumps = (steps > MIN_WRAP_JUMP).any(axis=1) & (np.abs(steps - 0.5) > 0.25).all(axis=1)
        gaps = np.diff(np.sort(fractions, axis=0), axis=0).max(axis=0, initial=0)
        min_gap = MIN_WRAP_GAP if len(values) >= 10 else MIN_WRAP_GAP_BELOW_10_CURVES
        is_split = (np.ptp(fractions, axis=0) > MIN_WRAP_JUMP) & (gaps > min_gap)
        if jumps.any() or is_split.any():
            return angles
    return None
