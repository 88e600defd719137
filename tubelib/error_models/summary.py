"""What the error model found, as typed data and as one line of a summary."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ErrorSummary:
    """The departures from independent Gaussian errors that the residuals show clearly.

    Attributes
    ----------
    sd_ratio : float
        The largest sd divided by the smallest; 1 if the variance may be constant.
    variance_predictor : str
        The predictor along which the sd changes most; empty if that is between groups.
    autocorrelation : float
        The correlation at lag 1 along `serial_predictor`; 0 if the errors may be independent.
    serial_predictor : str
        The predictor that orders the series.
    has_correlated_ties : bool
        Whether rows with equal x share part of their error.
    skewness : float
        That of the standardised residuals; 0 if they may be symmetric.
    """

    sd_ratio: float = 1.0
    variance_predictor: str = ""
    autocorrelation: float = 0.0
    serial_predictor: str = ""
    has_correlated_ties: bool = False
    skewness: float = 0.0

    def format_rows(self) -> dict[str, str]:
        """Return the row of a result's summary."""
        return {"errors": str(self)}

    def __str__(self) -> str:
        parts = ["no heteroscedasticity", "no serial correlation"]
        if self.sd_ratio > 1:
            location = f"along {self.variance_predictor}" if self.variance_predictor else "by group"
            parts[0] = f"sd varies {self.sd_ratio:,.{int(self.sd_ratio < 3)}f}-fold {location}"
        if self.autocorrelation:
            strength = f"serial correlation {self.autocorrelation:.2f}"
            parts[1] = f"{strength} along {self.serial_predictor}"
        if self.has_correlated_ties:
            parts.append(f"correlated at equal {self.serial_predictor}")
        if self.skewness:
            parts.append(f"skewness {self.skewness:.1f}")
        return "; ".join(parts)
