"""Seeded error processes for tests and benchmarks of ``errors="auto"``.

Each of `PROCESSES` maps a generator and increasing x in [0, 1] to errors of mean zero, whose
largest sd is about 1. Those in `HELD_OUT` played no part in tuning the error model's priors.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import signal

from tubelib._utils.typing import Array

BURN_IN = 100

INNOVATIONS = {
    "gaussian": lambda rng, size: rng.standard_normal(size),
    "t3": lambda rng, size: rng.standard_t(3, size) / np.sqrt(3),
    "exponential": lambda rng, size: rng.exponential(size=size) - 1,
    "lognormal": lambda rng, size: (rng.lognormal(size=size) - np.exp(0.5)) / 2.161,
}


@dataclass(frozen=True)
class ErrorProcess:
    """ARMA errors in the order of x, times a standard deviation that depends on x."""

    ar: tuple[float, ...] = ()
    ma: tuple[float, ...] = ()
    sd: Callable[[Array], Array] = np.ones_like
    innovations: str = "gaussian"

    def __call__(self, rng: np.random.Generator, x: Array) -> Array:
        filters = [1, *self.ma], [1, *np.negative(self.ar)]
        gain = np.linalg.norm(signal.lfilter(*filters, signal.unit_impulse(BURN_IN)))
        noise = INNOVATIONS[self.innovations](rng, len(x) + BURN_IN)
        return self.sd(x) * signal.lfilter(*filters, noise)[BURN_IN:] / gain


def build_falling_sd(ratio: float) -> Callable[[Array], Array]:
    """Return an sd that falls exponentially from 1 to 1 / ratio."""
    return lambda x: float(ratio) ** -x


TUNING = {
    "independent": ErrorProcess(),
    "AR(1) 0.2": ErrorProcess(ar=(0.2,)),
    "AR(1) 0.5": ErrorProcess(ar=(0.5,)),
    "AR(1) 0.8": ErrorProcess(ar=(0.8,)),
    "sd twofold": ErrorProcess(sd=build_falling_sd(2)),
    "sd tenfold": ErrorProcess(sd=build_falling_sd(10)),
    "t(3)": ErrorProcess(innovations="t3"),
    "exponential": ErrorProcess(innovations="exponential"),
    "AR(1) 0.5, sd tenfold": ErrorProcess(ar=(0.5,), sd=build_falling_sd(10)),
    "AR(1) 0.8, sd tenfold": ErrorProcess(ar=(0.8,), sd=build_falling_sd(10)),
    "AR(1) 0.5, t(3)": ErrorProcess(ar=(0.5,), innovations="t3"),
    "AR(1) 0.5, exponential": ErrorProcess(ar=(0.5,), innovations="exponential"),
    "sd tenfold, t(3)": ErrorProcess(sd=build_falling_sd(10), innovations="t3"),
    "sd tenfold, exponential": ErrorProcess(sd=build_falling_sd(10), innovations="exponential"),
}
HELD_OUT = {
    "ARMA(0.5, 0.3)": ErrorProcess(ar=(0.5,), ma=(0.3,)),
    "MA(1) 0.75": ErrorProcess(ma=(0.75,)),
    "AR(2) 0.4, 0.2": ErrorProcess(ar=(0.4, 0.2)),
    "sd steps fourfold": ErrorProcess(sd=lambda x: np.where(x < 0.6, 0.25, 1.0)),
    "sd peaks fivefold": ErrorProcess(sd=lambda x: 0.2 + 0.8 * np.exp(-((x - 0.5) ** 2) / 0.03)),
    "sd rises linearly tenfold": ErrorProcess(sd=lambda x: 0.1 + 0.9 * x),
    "lognormal": ErrorProcess(innovations="lognormal"),
}
PROCESSES = TUNING | HELD_OUT
