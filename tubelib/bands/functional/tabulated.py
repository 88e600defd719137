"""Bands that interpolate an estimate and a standard error, tabulated for each signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tubelib._utils.typing import Array
from tubelib.bands.band import Band
from tubelib.bands.distributions import Calibration, Guarantee
from tubelib.bands.functional.fields import FLOAT32_RTOL, Field, FieldTail, correct_for_skewness
from tubelib.bands.functional.preprocessing import CurvePreprocessor
from tubelib.bands.pointwise import PointEstimates

type FieldMethod = Literal["auto", "t-field"]

FIELD_METHODS = {
    "auto": Guarantee("approximate", "or above it, for Gaussian or skewed curves (by simulation)"),
    "t-field": Guarantee("approximate", "or above it, for Gaussian curves"),
}


@dataclass(frozen=True, eq=False)
class TabulatedEstimate:
    """The function of a band: straight lines between (signals, len(x)) values."""

    x: Array
    estimate: Array
    se: Array

    def __call__(self, x: Array) -> PointEstimates:
        estimate = np.array([np.interp(x, self.x, row) for row in self.estimate])
        return PointEstimates(estimate, np.array([np.interp(x, self.x, row) for row in self.se]))


def build_field_band(
    estimates: Sequence[tuple[Array, Array, Field]],
    preprocessor: CurvePreprocessor,
    level: float,
    method: FieldMethod,
    covers: str,
) -> Band:
    """Return the confidence band from each signal's estimate, standard error and field."""
    estimate, se, fields = zip(*estimates, strict=True)
    # Where nothing varies, an estimate within the rounding error of the data is zero.
    tolerance = FLOAT32_RTOL * np.abs(preprocessor.means).max(axis=1, keepdims=True)
    is_zero = (np.array(se) == 0) & (np.abs(estimate) <= tolerance)
    tail = correct_for_skewness(fields) if method == "auto" else FieldTail(fields)
    name = "t-field" if max(field.rank for field in fields) == 1 else "F-field"
    calibration = Calibration(
        level,
        tail,
        name if tail.inflation < 1.0005 else f"{name} times {tail.inflation:.3f} for skewness",
        FIELD_METHODS[method],
        tube_value=FieldTail(fields).isf(1 - level),
        marginal=tail.marginal,
    )
    function = TabulatedEstimate(preprocessor.scan, np.where(is_zero, 0, estimate), np.array(se))
    return Band(
        preprocessor.domain,
        calibration,
        function,
        covers=covers,
        response=preprocessor.response,
        panels=True,
        prepare=preprocessor,
    )
