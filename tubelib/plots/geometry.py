"""Pictures of curves, surfaces and tubes, from the polygons that their `discretize` returns."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_scalar, check_shape
from tubelib.plots.axes import get_axes

_COLORS = ["#c6dbef", "#e69f00"]  # covered once; covered more often
_PIXEL_COUNT = 300  # along each axis


def plot_lines(
    lines: Sequence[Array], ax: Axes | None = None, marks: Array | None = None, label: str = ""
) -> Axes:
    """Draw polygons and marked points; beyond two dimensions, on two principal axes."""
    ax = get_axes(ax)
    points = np.concatenate(lines)
    projection = np.eye(points.shape[1], 2)
    if points.shape[1] > 2:
        projection = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2][:2].T
    for line in lines:
        ax.plot(*(line @ projection).T, color="C0", linewidth=1.5 if len(lines) < 10 else 0.5)
    if marks is not None:
        ax.plot(*(marks @ projection).T, "o:", color="black", markersize=5, label=label)
        ax.legend()
    name = "principal axis" if points.shape[1] > 2 else "coordinate"
    ax.set(xlabel=f"{name} 1", ylabel=f"{name} 2", aspect="equal")
    return ax


def plot_flat_tube(arcs: Sequence[Array], r: float, ax: Axes | None = None) -> Axes:
    """Shade the tube of radius r about plane polygons, darker where it covers a point twice."""
    points = np.concatenate(arcs)
    check_shape("arcs", points, ("m", 2))
    check_scalar("r", r, 0)
    ax = get_axes(ax)
    x, y = np.linspace(points.min(axis=0) - 1.15 * r, points.max(axis=0) + 1.15 * r, _PIXEL_COUNT).T
    _shade_tube(ax, np.stack(np.meshgrid(x, y), axis=-1), arcs, r)
    for arc in arcs:
        ax.plot(*arc.T, color="black")
    ax.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
    return ax


def plot_sphere_tube(
    arcs: Sequence[Array], theta: float, ax: Axes | None = None, *, towards: ArrayLike | None = None
) -> Axes:
    """Shade the tube of angle theta on the globe, darker where it covers a point twice.

    The globe is seen from the direction `towards`, by default from above the polygons' centre.
    """
    points = np.concatenate(arcs)
    check_shape("arcs", points, ("m", 3))
    check_scalar("theta", theta, 0, np.pi, remedy="It is in radians.")
    ax = get_axes(ax)
    front = points.mean(axis=0) + 1e-9 if towards is None else np.asarray(towards, float)
    right = np.cross([0, 1e-6, 1], front)
    rotation = np.array([right, np.cross(front, right), front]).T
    rotation /= np.linalg.norm(rotation, axis=0)
    x, y = np.meshgrid(*2 * [np.linspace(-1, 1, _PIXEL_COUNT)])
    with np.errstate(invalid="ignore"):
        pixels = np.dstack([x, y, np.sqrt(1 - x**2 - y**2)])
    _shade_tube(ax, pixels, [arc @ rotation for arc in arcs], 2 * np.sin(theta / 2))

    turn = np.linspace(0, 2 * np.pi, 200)
    angles = np.radians(range(-60, 91, 30))[:, None]
    graticule = [*_convert_to_cartesian(turn, angles), *_convert_to_cartesian(angles, turn)]
    for lines, color, width in [(graticule, "0.75", 0.4), (arcs, "black", 1.5)]:
        for line in lines:
            x, y, depth = (line @ rotation).T
            ax.plot(np.where(depth > 0, x, np.nan), y, color=color, linewidth=width)
    ax.plot(np.cos(turn), np.sin(turn), color="0.3", linewidth=0.8)
    ax.set(aspect="equal", xlim=(-1.03, 1.03), ylim=(-1.03, 1.03))
    ax.set_axis_off()
    return ax


def _convert_to_cartesian(longitude: Array, latitude: Array) -> Array:
    x, y = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude)
    return np.stack(np.broadcast_arrays(x, y, np.sin(latitude)), axis=-1)


def _shade_tube(ax: Axes, pixels: Array, arcs: Sequence[Array], r: float) -> None:
    """Shade each pixel by the number of local minima, below r, of its distance along the arcs."""
    counts = np.zeros(pixels.shape[:2])
    for arc in arcs:
        is_closed = np.linalg.norm(arc[0] - arc[-1]) < 1e-7 * np.ptp(arc)
        points = arc[:-1] if is_closed else arc
        for row, row_counts in zip(pixels, counts, strict=True):
            squared = (row**2).sum(axis=1)[:, None] + (points**2).sum(axis=1) - 2 * row @ points.T
            before, after = np.roll(squared, 1, axis=1), np.roll(squared, -1, axis=1)
            if not is_closed:
                before[:, 0] = after[:, -1] = np.inf
            row_counts += ((squared < before) & (squared <= after) & (squared <= r**2)).sum(axis=1)
    ax.contourf(pixels[0, :, 0], pixels[:, 0, 1], counts, levels=[0.5, 1.5, 1e9], colors=_COLORS)
