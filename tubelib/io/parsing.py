"""Parsers for the text of cells: numbers, dates, labels and column names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import pandas as pd

MISSING_MARKERS = ["", "-", "--", "\u2013", "\u2014", ".", "?", "NA", "na", "N/A", "n/a", "n.a."]
MISSING_MARKERS += ["NaN", "nan", "NAN", "NULL", "null", "None"]
MISSING_MARKERS += ["#N/A", "#NV", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"]
EXCEL_CENTURY_PIVOT = 30  # Excel reads the years 00 to 29 as 20xx, and 30 to 99 as 19xx
TIME_UNITS = ["hours (h:mm)", "hours (h:mm:ss)"]

_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{thousands} '\u2019]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for mark, thousands in [(".", ","), (",", ".")]
}
_UNIT_PATTERN = re.compile(r"([$€£]?) ?(.*?\d\)?)( ?[%°$€£]C?| [^\W\d][\w/]{0,7}|)")
_TIME_PATTERN = re.compile(r"(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_DAY_AND_MONTH = r"^(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\b"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_PATTERN = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|[12]\d{3}-(0\d|1[012])|\d\d?([-/.]) ?\d\d?\4 ?\d{4}"
    rf"|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d|\d\d?\.?[- ]{_MONTH_NAME}[- ]\d\d(\d\d)?"
    rf"|{_MONTH_NAME}( \d\d?,)? \d{{4}})(,?[ T]\d\d?:.*)?",
    re.IGNORECASE,
)


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Put the name of a file or a column before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        kind = ValueError if isinstance(error, UnicodeError) else type(error)
        raise kind(f"{prefix}: {error}") from None


def to_list(names: Iterable[str] | None) -> list[str]:
    """Convert None, one name or several names to a list."""
    return [names] if isinstance(names, str) else list(() if names is None else names)


def normalize_text(text: str) -> str:
    """Return `text` in Unicode normal form, with single spaces and no invisible characters."""
    if not (text.isascii() and text.isprintable()):
        text = re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\u200b\ufeff]", "", text)
        # Superscripts, subscripts and fractions are exempt: NFKC turns 10² into 102.
        convertible = r"[^²³¹¼-¾\u2070-\u209f\u2150-\u215f]+"
        text = re.sub(convertible, lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return " ".join(text.replace("\u2212", "-").split())


def fold_name(name: str) -> str:
    """Return the key under which names match, whatever their case and Unicode form."""
    return unicodedata.normalize("NFKC", normalize_text(name)).casefold()


def match_column_name(pattern: str, name: str) -> bool:
    """Return whether `name` matches `pattern`, ignoring its case, punctuation and unit."""
    words = re.sub(r"(?<=.)[(\[].*|[\s_.:#-]+", " ", name.lower()).strip()
    return re.fullmatch(pattern, words) is not None


def parse_number(text: str) -> tuple[dict[str, float], str]:
    """Return the value of normalised `text` under each decimal mark that fits it, and its unit.

    >>> parse_number("1,234"), parse_number("(2,5) mg")
    (({'.': 1234.0, ',': 1.234}, ''), ({',': -2.5}, 'mg'))
    """
    if time := _TIME_PATTERN.fullmatch(text):
        hours = sum(float(part or 0) / 60**i for i, part in enumerate(time.groups()[1:]))
        return dict.fromkeys(".,", -hours if time[1] else hours), TIME_UNITS[bool(time[4])]
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return dict.fromkeys(".,", float(text)), ""
    unit = ""
    if parts := _UNIT_PATTERN.fullmatch(text):
        text = parts[2]
        unit = parts[1] + parts[3].strip()
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):
        text = "-" + text.strip("(-)")
    values = {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
        for mark, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }
    return values, unit


def detect_decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the only mark that some of `texts` require: 12,5 requires a comma, 1,250 does not."""
    # Only the arrangement of digits matters, which leaves few distinct texts to parse.
    digits = str.maketrans("23456789", "11111111")
    shapes = {text.translate(digits) for text in texts if "." in text or "," in text}
    parsed = (parse_number(normalize_text(shape))[0] for shape in shapes)
    marks = {mark for values in parsed if len(values) == 1 for mark in values}
    return marks.pop() if len(marks) == 1 else None


def expand_compact_date(text: str) -> str:
    """Convert 20240131 to 2024-01-31, and return any other text as it is."""
    return re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", text)


def parse_dates(texts: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Parse dates, with NaT for invalid ones. One such as 31/01/2024 sets the order for all."""
    parts = texts.str.extract(_DAY_AND_MONTH).dropna()
    if dayfirst is None and len(parts):
        dayfirst = _infer_dayfirst(parts)
    month = parts[2 if dayfirst else 0].astype(int).reindex(texts.index)
    texts = texts.str.replace(_DAY_AND_MONTH, r"\3/\1/\4" if dayfirst else r"\1/\3/\4", regex=True)
    texts = texts.str.replace(r"^(\d\d?/\d+/|\d+\.?[- ]\D+)(\d\d)\b", _add_century, regex=True)
    zones = texts.str.extract(r":\d\d(?:\.\d+)? ?(Z|UTC|[-+]\d\d:?\d*)$")[0]
    has_several_zones = zones[texts != ""].nunique(dropna=False) > 1
    texts = texts.mask(month > 12)
    return pd.to_datetime(texts, format="mixed", errors="coerce", utc=has_several_zones)


def _add_century(match: re.Match[str]) -> str:
    return match[1] + ("20" if int(match[2]) < EXCEL_CENTURY_PIVOT else "19") + match[2]


def _infer_dayfirst(parts: pd.DataFrame) -> bool:
    """Infer the order from the columns of `parts`: first number, separator, second, year."""
    first = parts[0].astype(int)
    second = parts[2].astype(int)
    examples = parts[0] + parts[1] + parts[2] + parts[1] + parts[3]
    if ((parts[1] == "-") & (second <= 12) & (parts[3].astype(int) <= 31)).all():
        raise ValueError(
            f"{examples.iloc[0]!r} may start with the year, the month or the day. Write the year "
            "with four digits, or if it comes last, pass dayfirst=True or dayfirst=False."
        )
    dayfirst = bool((first > 12).any() or ((parts[1] == ".").all() and (second <= 12).all()))
    if (first != second).any() and dayfirst == (second > 12).any():
        raise ValueError(
            f"{examples[first != second].iloc[0]!r} may start with the day or the month, and the "
            "other dates do not determine which. Pass dayfirst=True or dayfirst=False."
        )
    return dayfirst


def unify_labels(counts: Mapping[str, int], ignore_case: bool | None) -> dict[str, str]:
    """Map labels that differ only in case or a final full stop to their most frequent spelling.

    "Control" and "control" are one label, but "Aa" and "aa" may be two genotypes.
    """
    groups = defaultdict(list)
    for label in counts:
        groups[label.casefold().removesuffix(".")].append(label)
    replacements: dict[str, str] = {}
    for key, labels in groups.items():
        if len(labels) == 1 or ignore_case is False:
            continue
        labels.sort(key=lambda label: (counts[label], -len(label), label), reverse=True)
        is_regular = all(s in (s.lower(), s.upper(), s.title(), s.capitalize()) for s in labels)
        if not ignore_case and (len(key) < 3 or not is_regular):
            raise ValueError(
                f"{labels[0]!r} and {labels[1]!r} may be one label or two. Pass ignore_case=True "
                "or ignore_case=False."
            )
        replacements |= dict.fromkeys(labels[1:], labels[0])
    return replacements
