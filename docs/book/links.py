"""Cross-references, found in plain text so that the sources also read well in Jupyter and git.

"(2.3)" leads to the formula with that tag, "Naiman (1986)" to the bibliography, and a public name
in backticks to the API reference.
"""

import re
from collections.abc import Iterable

import tubelib

_FORMULA = re.compile(r"^\$\$(?:(?!\$\$).)*?\\tag\{(.+?)\}.*?\$\$", re.MULTILINE | re.DOTALL)
_WORK = re.compile(r"^\*\*(.+? \(\d{4}\))\.?\*\*", re.MULTILINE)
# Code blocks, formulas, headings and links are left as they are.
_KEPT = r"^```.*?^```|\$\$.*?\$\$|\$[^$]*\$|^#[^\n]*|\[[^\]]*\]\([^)]*\)"


def _make_label(name: str) -> str:
    return "ref-" + re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def _normalize_spelling(text: str) -> str:
    return " ".join(text.replace("&", "and").split())


class Links:
    """The formulas of `texts` and the works of `bibliography`, and how to link to them."""

    def __init__(self, texts: Iterable[str], bibliography: str) -> None:
        tags = [f"({tag})" for text in texts for tag in _FORMULA.findall(text)]
        if duplicates := {tag for tag in tags if tags.count(tag) > 1}:
            raise ValueError(f"Two formulas have the number {min(duplicates)}; untag one of them.")
        names = sorted([*tags, *_WORK.findall(bibliography)], key=len, reverse=True)
        mentions = "|".join(
            r"\s+".join("(?:and|&)" if word == "and" else re.escape(word) for word in name.split())
            for name in names
        )
        # In "95.8 (3.4)" the brackets hold a width, and no formula's number.
        pattern = rf"{_KEPT}|`(?P<code>[^`\n]+)`|(?<![\w*])(?<!\d )(?P<mention>{mentions})"
        self._pattern = re.compile(pattern, re.MULTILINE | re.DOTALL)

    def __call__(self, text: str) -> str:
        """MyST Markdown with a target on each formula and work, and a link on each mention."""
        text = self._pattern.sub(self._format_link, text)
        text = _FORMULA.sub(lambda match: f"({_make_label(match[1])})=\n{match[0]}", text)
        return _WORK.sub(lambda match: f"({_make_label(match[1])})=\n{match[0]}", text)

    @staticmethod
    def _format_link(match: re.Match[str]) -> str:
        if match["mention"]:
            return (
                f"[{_normalize_spelling(match[0])}](#{_make_label(_normalize_spelling(match[0]))})"
            )
        name = (match["code"] or "").removeprefix("tl.")
        if re.fullmatch(r"[\w.]+", name) and name.split(".")[0] in tubelib.__all__:
            return f"{{py:obj}}`{match['code']} <tubelib.{name}>`"
        return match[0]
