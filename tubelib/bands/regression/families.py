"""The families of generalised linear models, as statsmodels objects."""

import numpy as np
lazy from statsmodels.genmod import families

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice

type Family = families.Family

FAMILY_NAMES = ("gaussian", "binomial", "poisson", "gamma")


def resolve_family(family: str | Family | None) -> Family | None:
    """Return the statsmodels family of a name, or None for least squares.

    "gamma" has the log link. Least squares does not import statsmodels.
    """
    if family in (None, "gaussian"):
        return None
    if not isinstance(family, families.Family):
        check_choice("family", family, FAMILY_NAMES)
        links = [families.links.Log()] if family == "gamma" else []
        return getattr(families, str(family).title())(*links)
    is_linear = (get_family_name(family), get_link_name(family)) == ("Gaussian", "identity")
    return None if is_linear else family


def get_family_name(family: Family | None) -> str:
    """Return the name of the family's class, such as "Binomial"."""
    return type(family).__name__ if family else "Gaussian"


def get_link_name(family: Family | None) -> str:
    """Return the name of the family's link in lower case, such as "logit"."""
    return type(family.link).__name__.lower() if family else "identity"


def get_mean_range(family: Family | None) -> tuple[float, float]:
    """Return the interval in which the family's mean lies."""
    ranges = {"Gaussian": (-np.inf, np.inf), "Binomial": (0.0, 1.0)}
    return ranges.get(get_family_name(family), (0.0, np.inf))


def check_response(family: Family | None, y: Array, name: str, *, has_weights: bool) -> None:
    """Raise ValueError unless the family can produce the response `y`."""
    family_name = get_family_name(family)
    low, high = y.min(), y.max()
    if family_name == "Binomial" and not 0 <= low <= high <= 1:
        constraint = "lie from 0 to 1; for counts write 'successes + failures ~ x'"
    elif family_name in ("Gamma", "InverseGaussian") and not low > 1e-12:
        constraint = "be positive, and above 1e-12; rescale it or choose another family"
    elif family_name != "Gaussian" and not (low >= 0 and high > 0):
        constraint = "be zero or more, and not all zero"
    elif family_name == "Binomial" and not has_weights and (y % 1).any():
        constraint = "be 0 or 1; for proportions pass the numbers of trials as weights="
    else:
        return
    raise ValueError(
        f"{name} runs from {low:g} to {high:g}. A {family_name} response must {constraint}."
    )
