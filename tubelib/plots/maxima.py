"""The tail of a maximum beside its bounds."""

from matplotlib.axes import Axes

from tubelib._utils.typing import Array
from tubelib.plots.axes import get_axes

_STYLES = [("exact", "-"), ("tube formula", "--"), ("Scheffé's bound", ":")]


def plot_tails(levels: Array, tails: list[Array], log_x: bool, ax: Axes | None = None) -> Axes:
    """Draw P(T > c) at the `levels`: exact, by the tube formula and by Scheffe's bound."""
    ax = get_axes(ax)
    for tail, (label, style) in zip(tails, _STYLES, strict=True):
        ax.semilogy(levels, tail, style, label=label)
    ax.set(xlabel="level $c$", ylabel="$P(T > c)$", xscale="log" if log_x else "linear")
    ax.legend()
    return ax
