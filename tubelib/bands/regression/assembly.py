"""Label the band, or the intervals, of a contrast of a fitted model."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array
from tubelib.bands.band import Band, Observed
from tubelib.bands.distributions import CalibrationOptions
from tubelib.bands.estimate import LinearEstimate, build_band
from tubelib.bands.intervals import SimultaneousIntervals, build_intervals
from tubelib.bands.links import LOG_LINK, Link
from tubelib.bands.regression.contrasts import Contrast, format_setting
from tubelib.bands.regression.estimation import ModelInference
from tubelib.bands.regression.formula import ModelTerms
from tubelib.bands.regression.records import HeldRecord
from tubelib.bands.regression.tails import ContrastEstimate, choose_nodes
from tubelib.bands.spec import get_fields

DERIVATIVE_LABELS = ["", "slope of ", "second derivative of ", "third derivative of "]


class Response(NamedTuple):
    """The response of a model, and what its linear predictor describes."""

    name: str
    y: Array | None = None  # None if the observations are not on the scale of the curve
    offset: Array | float = 0.0
    quantity: str = "mean"
    is_relative: bool = False  # whether only ratios of the quantity are defined


def assemble_band(
    inference: ModelInference,
    contrast: Contrast,
    terms: ModelTerms,
    response: Response,
    options: CalibrationOptions,
    *,
    ratio: bool,
    label: str | None,
) -> Band | SimultaneousIntervals:
    """Calibrate the contrast on the scale of the response, of the link or of a ratio."""
    estimate, guarantee, details, notes = inference
    is_difference = bool(contrast.reference) and not contrast.options.derivative
    is_ratio = ratio or (response.is_relative and is_difference)
    link_name = _get_link_name(estimate.link)
    if is_ratio and not (is_difference and link_name in ("log", "logit")):
        raise ValueError(
            "ratio=True needs difference=, no derivative, and a log or logit link; the link is "
            f"{link_name}."
        )
    kind: Literal["difference", "ratio"] | None = None
    if contrast.is_mean:
        name = response.name + _describe_units(response, estimate.link)
        covers = label or f"the {response.quantity} of {name}"
    else:
        estimate = replace(estimate, link=LOG_LINK if is_ratio else None)
        if contrast.reference:
            kind = "ratio" if is_ratio else "difference"
        name = _describe_contrast(contrast, response, link_name, is_ratio=is_ratio)
        covers = label or f"the {name}"
    name = label or name
    defaults = frozenset(contrast.held) - {*contrast.options.at, *contrast.reference}
    details += (HeldRecord(contrast.held, defaults, bool(np.any(response.offset))),)
    domain = contrast.domain
    if not domain.axes:
        rows = pd.DataFrame(contrast.sample_rows(), _label_rows(contrast, kind))
        intervals = build_intervals(
            rows, estimate, options, guarantee, covers=covers, response=name, contrast=kind
        )
        return replace(intervals, details=details, notes=notes)
    band = build_band(estimate, domain, options, guarantee, covers=covers, response=name)
    nodes = choose_nodes(domain, terms.predictors)
    function = ContrastEstimate(
        **get_fields(estimate, LinearEstimate), contrast=contrast, nodes=nodes
    )
    is_drawn = contrast.is_mean and not contrast.held
    data = _build_observed(contrast, terms, response, estimate.link) if is_drawn else None
    return replace(band, function=function, contrast=kind, data=data, details=details, notes=notes)


def _get_link_name(link: Link | None) -> str:
    if link is None or link is LOG_LINK:
        return "log" if link else "identity"
    return type(link.to_link).__name__.lower()


def _describe_units(response: Response, link: Link | None) -> str:
    if _get_link_name(link) == "log" and np.any(response.offset):
        return " per unit of exposure"
    is_fractional = response.y is not None and (response.y % 1).any()
    return ", as a proportion" if link and max(link.bound_means) == 1 and is_fractional else ""


def _describe_contrast(
    contrast: Contrast, response: Response, link_name: str, *, is_ratio: bool
) -> str:
    """Return the name of a ratio, a difference, a derivative or a centred term."""
    reference = format_setting(contrast.reference)
    quantity = response.quantity if response.is_relative else f"{response.quantity} {response.name}"
    if is_ratio:
        name = f"odds ratio of {response.name}" if link_name == "logit" else f"ratio of {quantity}"
        return f"{f'{quantity} ratio' if response.is_relative else name} against {reference}"
    quantity = quantity if link_name == "identity" else f"{link_name} of {quantity}"
    quantity = DERIVATIVE_LABELS[contrast.options.derivative] + quantity
    if contrast.options.term:
        return f"centred effect of {contrast.options.term} on {quantity}"
    return f"difference from {reference} in {quantity}" if reference else quantity


def _label_rows(contrast: Contrast, kind: str | None) -> pd.Index:
    """Label each group, or each comparison as in "b - a"."""
    groups = contrast.domain.groups
    if not kind:
        labels = groups or [format_setting(contrast.held) or "mean"]
        return pd.Index(labels, name=contrast.domain.group_name)
    reference = ", ".join(map(str, contrast.reference.values()))
    labels = groups or [", ".join(str(contrast.held[name]) for name in contrast.reference)]
    return pd.Index([f"{label} {'/' if kind == 'ratio' else '-'} {reference}" for label in labels])


def _build_observed(
    contrast: Contrast, terms: ModelTerms, response: Response, link: Link | None
) -> Observed | None:
    """Return the observations with the offset removed, and the group of each."""
    y = response.y
    if y is None:
        return None
    if np.any(response.offset):
        with np.errstate(divide="ignore"):
            y = link.inverse(link.to_link(y) - response.offset) if link else y - response.offset
    x = terms.predictors[[axis.name for axis in contrast.domain.axes]].to_numpy()
    return Observed(x[:, 0] if x.shape[1] == 1 else x, y, contrast.find_groups(terms.predictors))
