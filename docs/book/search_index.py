"""What the book's search finds: compound terms, and the synonyms listed in docs/terms.md."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from sphinx.search.en import SearchEnglish

TERMS_PAGE = Path(__file__).resolve().parents[1] / "terms.md"
_ROW = re.compile(r"^\| (.+?) \| `tl\.(\w+)` \| \[.+?\]\((.+?)\.md\) \|$", re.MULTILINE)


class CompoundSearch(SearchEnglish):
    """English in which "change-point", "change point" and "changepoint" are one term.

    The index holds each pair of adjacent words joined, and a hyphenated query looks up its pairs.
    """

    js_splitter_code = r"""
var splitQuery = (query) =>
  query.split(/[^\p{Letter}\p{Number}_\-–]+/u).flatMap((term) => {
    const parts = term.split(/[-–]/).filter(Boolean);
    return parts.length < 2 ? parts : parts.slice(1).map((part, index) => parts[index] + part);
  });
"""  # noqa: RUF001

    def split(self, input: str) -> list[str]:
        pairs = re.findall(r"(?=\b([^\W_]+)([-\u2013\s])([^\W_]+)\b)", input)
        compounds = [
            first + second
            for first, separator, second in pairs
            if not separator.isspace() or not {first.lower(), second.lower()} & self.stopwords
        ]
        return super().split(input) + compounds


@dataclass(frozen=True)
class Synonyms:
    """The rows of docs/terms.md, by public name and by manual page."""

    terms_by_name: dict[str, list[str]]
    terms_by_page: dict[str, list[str]]


def read_synonyms() -> Synonyms:
    """Parse the table of docs/terms.md."""
    synonyms = Synonyms(defaultdict(list), defaultdict(list))
    for terms, name, page in _ROW.findall(TERMS_PAGE.read_text("utf-8")):
        synonyms.terms_by_name[name] += terms.split(", ")
        synonyms.terms_by_page[page] += terms.split(", ")
    return synonyms


def format_directives(terms: list[str]) -> str:
    """Return reStructuredText that ranks its page first in a search for any of `terms`."""
    if not terms:
        return ""
    spellings = {re.sub(r"[- ]", mark, term) for term in terms for mark in ("-", " ", "")}
    entries = "".join(f"   ! {spelling}\n" for spelling in sorted({*terms, *spellings}))
    return f".. index::\n{entries}\n.. meta::\n   :keywords: {', '.join(terms)}\n"
