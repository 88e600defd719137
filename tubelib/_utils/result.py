"""The base class that prints a result as a table."""

from html import escape


class Result:
    """Base class of results, which prints `_summarize()` as a short table, in text and in Jupyter.

    Subclass it with ``@dataclass(frozen=True, repr=False, eq=False)``.
    """

    def _summarize(self) -> tuple[str, dict[str, str]]:
        """Return the title and the labelled rows of the table."""
        raise NotImplementedError

    def __repr__(self) -> str:
        title, rows = self._summarize()
        width = max(map(len, rows))
        return "\n".join([title, *(f"  {key:<{width}}  {text}" for key, text in rows.items())])

    def _repr_html_(self) -> str:
        title, rows = self._summarize()
        left = 'style="text-align:left"'
        body = "".join(
            f"<tr><th {left}>{escape(key)}</th><td {left}>{escape(text)}</td></tr>"
            for key, text in rows.items()
        )
        # The classes keep MathJax away from a dollar sign in a user's label.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<caption {left}>{escape(title)}</caption>{body}</table>"
        )


def format_pvalue(pvalue: float) -> str:
    """Format a p-value to three digits, or as an upper bound if it underflowed."""
    return "< 1e-300" if pvalue < 1e-300 else f"{pvalue:.3g}"
