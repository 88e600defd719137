"""Running the notebooks, and comparing their results with the numbers that the papers print."""

lazy from tubelib.compendium.chapter import Chapter
lazy from tubelib.compendium.verdicts import Differs, Erratum, LastDigit

__all__ = ["Chapter", "Differs", "Erratum", "LastDigit"]
