"""The typed details and notes of a regression band, each of which words its own summary."""

import math
from dataclasses import dataclass

from tubelib.bands.regression.contrasts import Setting, format_setting
from tubelib.bands.regression.families import Family, get_family_name, get_link_name


@dataclass(frozen=True)
class FitRecord:
    """The rows and the family of a fit."""

    row_count: int
    dropped_count: int = 0
    family: Family | None = None

    def format_rows(self) -> dict[str, str]:
        rows = {"data": f"{self.row_count:,} rows"}
        if self.dropped_count:
            rows["data"] += (
                f", after dropping {self.dropped_count:,} with missing values or weight 0"
            )
        if self.family:
            rows["family"] = f"{get_family_name(self.family)}, {get_link_name(self.family)} link"
        return rows


@dataclass(frozen=True)
class ScaleRecord:
    """The residual variance or the dispersion, and its degrees of freedom."""

    scale: float
    df: float

    def format_rows(self) -> dict[str, str]:
        source = "fixed" if self.df == math.inf else f"on {self.df:g} df"
        return {"scale": f"{self.scale:.4g}, {source}"}


@dataclass(frozen=True)
class SandwichRecord:
    """The type of a robust covariance, and its number of rows or clusters."""

    name: str
    unit_count: int

    def format_rows(self) -> dict[str, str]:
        name = f"CR2 on {self.unit_count:,} clusters" if self.name == "CR2" else self.name
        return {"scale": f"{name}, with Bell and McCaffrey's degrees of freedom at each point"}


@dataclass(frozen=True)
class HeldRecord:
    """The predictors that have one value throughout the band."""

    values: Setting
    defaults: frozenset[str]  # those that are held at their means
    has_offset: bool

    def format_rows(self) -> dict[str, str]:
        parts = [
            format_setting({name: value}) + (" (its mean)" if name in self.defaults else "")
            for name, value in self.values.items()
        ]
        rows = {"held at": ", ".join(parts)} if parts else {}
        return rows | ({"offset": "0, which is an exposure of 1"} if self.has_offset else {})


@dataclass(frozen=True)
class OverdispersionNote:
    """Pearson's test rejected the dispersion of 1 that the family implies."""

    dispersion: float

    def __str__(self) -> str:
        return (
            f"the data vary {self.dispersion:.2f} times as much as the family allows, so the band "
            "uses that scale; scale=1 overrides this"
        )


@dataclass(frozen=True)
class LostRankNote:
    """The statsmodels result is inaccurate, and the band is centred on the accurate fit."""

    def __str__(self) -> str:
        return (
            "statsmodels lost a column of the design to rounding error, so the band is centred on "
            "the accurate fit and not on the result's; centre the predictor to make them agree"
        )
