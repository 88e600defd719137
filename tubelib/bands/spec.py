"""What a band and a check have in common: the rules that turn estimates into limits."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from scipy import special

from tubelib._utils.typing import Alternative, Array
from tubelib.bands.distributions import Calibration
from tubelib.bands.links import Link
from tubelib.bands.pointwise import PointEstimates, StudentT
from tubelib.inputs.axis import Domain

FLOAT32_RTOL = 2 * np.finfo(np.float32).eps
BOUND_LABELS = {"two-sided": "band", "greater": "lower bound", "less": "upper bound"}


class Detail(Protocol):
    """A typed record of how a band was fitted, such as its sample size."""

    def format_rows(self) -> dict[str, str]:
        """Return the labelled rows that the record adds to a summary."""


#: A caveat, as an enum member or a frozen dataclass. Its `str` is the sentence to print.
type Note = Hashable


class Limits(NamedTuple):
    """A band at m points, on the response scale. Each array is (groups, m)."""

    estimate: Array
    se: Array
    lower: Array
    upper: Array


@dataclass(frozen=True, repr=False, eq=False)
class BandSpec:
    """The domain, calibration, scale and labels of a band, without its function or its data."""

    domain: Domain
    calibration: Calibration | tuple[Calibration, ...]  # joint, or one for each group
    _: KW_ONLY
    covers: str  # such as "the mean of accel" or "a new curve"
    kind: Literal["confidence", "prediction", "credible"] = "confidence"
    response: str = "response"  # the label of the vertical axis
    alternative: Alternative = "two-sided"
    link: Link | None = None
    null: float | None = 0.0  # the constant that the p-value tests, on the response scale
    contrast: Literal["difference", "ratio"] | None = None  # draws a line at `null`
    panels: bool = False  # whether each group always has a panel of its own

    @property
    def joint(self) -> bool:
        """Whether one error rate holds over all groups together."""
        return isinstance(self.calibration, Calibration)

    @property
    def calibrations(self) -> tuple[Calibration, ...]:
        """The calibration of each group."""
        if isinstance(self.calibration, Calibration):
            return (self.calibration,) * self.domain.n_groups
        return self.calibration

    @property
    def critical_values(self) -> Array:
        """The critical value of each group, as a (groups, 1) array."""
        return np.array([[calibration.critical_value] for calibration in self.calibrations])

    @property
    def level(self) -> float:
        """The nominal coverage."""
        return self.calibrations[0].level

    @property
    def title(self) -> str:
        """The level and the kind, as in "95% simultaneous confidence band"."""
        return f"{100 * self.level:g}% simultaneous {self.kind} {BOUND_LABELS[self.alternative]}"


def get_fields(instance: object, base: type) -> dict[str, Any]:
    """Return the fields that `instance` has from the dataclass `base`, to convert its class."""
    return {field.name: getattr(instance, field.name) for field in fields(base)}


def convert_to_limits(
    spec: BandSpec, estimates: PointEstimates, *, pointwise: bool = False
) -> Limits:
    """Return the simultaneous or pointwise limits that belong to `estimates`."""
    estimate, se, distribution = estimates
    multipliers = spec.critical_values
    if pointwise:
        tail = (1 - spec.level) / (2 if spec.alternative == "two-sided" else 1)
        multipliers = _stack_marginals(spec).from_scores(
            np.full_like(multipliers, -special.ndtri(tail))
        )
    multipliers = np.array([-multipliers, multipliers])
    if distribution:
        multipliers = distribution.from_scores(_stack_marginals(spec).to_scores(multipliers))
    ends = estimate + se * np.where(se > 0, multipliers, 0.0)
    extremes = np.full_like(ends, np.inf) * [[[-1]], [[1]]]
    if spec.link:
        ends = np.sort(spec.link.to_response(ends, estimate), axis=0)
        extremes = np.sort(spec.link.to_response(extremes, estimate), axis=0)
        with np.errstate(all="ignore"):
            se = se * np.abs(spec.link.inverse_derivative(estimate))
        estimate = spec.link.to_response(estimate, estimate)
    lower = extremes[0] if spec.alternative == "less" else ends[0]
    upper = extremes[1] if spec.alternative == "greater" else ends[1]
    return Limits(estimate, se, lower, upper)


def compute_deviations(spec: BandSpec, estimates: PointEstimates, values: Array) -> Array:
    """Return (values - estimate) / se on the scale of the critical value; positive if above."""
    estimate, se, distribution = estimates
    with np.errstate(all="ignore"):
        errors = (spec.link.to_link(values) if spec.link else values) - estimate
        errors[np.isnan(errors)] = np.inf  # a value that the response cannot take
        # Where the band has no width, a curve equals the estimate to rounding or is outside.
        max_se = se.max(axis=1, keepdims=True)
        tolerance = 1e-9 * max_se + FLOAT32_RTOL * np.abs(estimate)
        is_equal = (se <= 1e-10 * max_se) & (np.abs(errors) <= tolerance)
        is_equal |= np.isnan(values)  # a group that the curve lacks
        deviations = np.where(is_equal, 0.0, errors / se)
    if distribution:
        deviations = _stack_marginals(spec).from_scores(distribution.to_scores(deviations))
        deviations[is_equal] = 0.0
    if not spec.link:
        return deviations
    is_increasing = errors * (values - spec.link.to_response(estimate, estimate)) >= 0
    return np.where(is_increasing, deviations, -deviations)


def orient_deviations(spec: BandSpec, deviations: Array) -> Array:
    """Return the deviations with the sign that is positive towards the band's limits."""
    if spec.alternative == "two-sided":
        return np.abs(deviations)
    return deviations if spec.alternative == "less" else -deviations


def _stack_marginals(spec: BandSpec) -> StudentT:
    marginals = [calibration.marginal for calibration in spec.calibrations]
    df = np.array([[marginal.df] for marginal in marginals])
    return StudentT(df, np.array([[marginal.scale] for marginal in marginals]))
