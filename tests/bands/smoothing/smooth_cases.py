"""Curves, designs and errors for the smoother's bands, and the simulation of their coverage."""

import numpy as np
from scipy import special

import tubelib as tl
from tests.error_processes import PROCESSES, ErrorProcess


def evaluate_bump(x, centre=0.5, sd=0.02):
    return np.exp(-0.5 * ((x - centre) / sd) ** 2)


TRUTHS = {
    "line": lambda x: x,
    "sine": lambda x: np.sin(2 * np.pi * x),
    "bump": evaluate_bump,
    "Doppler": lambda x: np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05)),
    "four waves": lambda x: np.sin(8 * np.pi * x),
    "ten waves": lambda x: np.sin(20 * np.pi * x),
    "three peaks": lambda x: (
        evaluate_bump(x, 0.1, 0.03) - evaluate_bump(x, 0.62, 0.025) + evaluate_bump(x, 0.8, 0.06)
    ),
    "kink": lambda x: 4 * np.abs(x - 0.37),
    "steep rise": lambda x: special.expit((x - 0.3) / 0.015),
    "crash": lambda x: (
        -np.sin(16 * (x - 0.21)) * np.exp(-6 * (x - 0.21)) * special.expit((x - 0.23) / 0.012)
    ),
    "chirp": lambda x: np.sin(40 * x * x),
    "root": lambda x: 2 * np.sqrt(x),
    "edge bump": lambda x: evaluate_bump(x, 0.96),
    "Runge": lambda x: 1 / (1 + (40 * (x - 0.3)) ** 2),
    "spike": lambda x: evaluate_bump(x, sd=0.005),
    "plane": lambda u, v: u - v,
    "ripple": lambda u, v: np.sin(2 * np.pi * u) * np.cos(2 * np.pi * v),
    "hill": lambda u, v: evaluate_bump(u, 0.4, 0.12) * evaluate_bump(v, 0.6, 0.12),
}
#: Curves with a jump of 1, whose position is drawn afresh in each run.
JUMPS = {
    "jump": lambda x, position: 1.0 * (x > position),
    "sine with a jump": lambda x, position: np.sin(2 * np.pi * x) - (x > position),
}
DESIGNS = {
    "even": lambda n, rng: np.linspace(0, 1, n),
    "uniform": lambda n, rng: np.sort(rng.random(n)),
    "skewed": lambda n, rng: np.sort(rng.beta(1, 4, n)),
    "gap": lambda n, rng: np.sort((0.6 + 0.8 * rng.random(n)) % 1),
    "20 doses": lambda n, rng: np.sort(np.arange(n) % 20 / 19),
    "square": lambda n, rng: rng.random((n, 2)),
}
ERRORS = PROCESSES | {
    "AR(1) 0.3": ErrorProcess(ar=(0.3,)),
    "AR(1) 0.45": ErrorProcess(ar=(0.45,)),
    "AR(1) 0.6": ErrorProcess(ar=(0.6,)),
    "sd jumps tenfold": ErrorProcess(sd=lambda x: np.where(x < 0.22, 0.1, 1)),
}


def simulate_coverage(
    truth, sd, *, n=100, design="even", process="independent", runs=200, seed=1, **options
):
    """Return the percentage of bands that contain the whole truth, and their mean width over `sd`.

    The `options` go to `smooth_band`. For speed the critical value is the tube formula's, which is
    about 0.3% above the exact one. A curve is checked at 400 points, and a surface at 36 x 36.
    """
    rng = np.random.default_rng(seed)
    covered_count = width = 0
    for _ in range(runs):
        x = DESIGNS[design](n, rng).reshape(n, -1)
        extra = [rng.uniform(0.1, 0.9)] if truth in JUMPS else []
        f = (TRUTHS | JUMPS)[truth]
        y = f(*x.T, *extra) + sd * ERRORS[process](rng, x[:, 0])
        axes = np.linspace(x.min(axis=0), x.max(axis=0), 400 if x.shape[1] == 1 else 36).T
        grid = np.array([axis.ravel() for axis in np.meshgrid(*axes)])
        expected = f(*grid, *extra)
        if options.get("derivative"):
            expected = (f(grid[0] + 1e-6) - f(grid[0] - 1e-6)) / 2e-6
        band = tl.smooth_band(x, y, method="tube", **options)
        limits = band.compute_limits(grid.T.squeeze())
        covered_count += ((limits.lower <= expected) & (expected <= limits.upper)).all()
        width += (limits.upper - limits.lower).mean() / sd
    return 100 * covered_count / runs, width / runs
