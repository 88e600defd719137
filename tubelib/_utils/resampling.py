"""The resampling loop behind every bootstrap, permutation test and simulation."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
lazy from joblib import Parallel, delayed
lazy from joblib.parallel import get_active_backend

from tubelib._utils.progress import track_progress
from tubelib._utils.typing import Array, Seed
from tubelib._utils.validation import check_scalar

TIE_RTOL = 1e-12  # statistics that differ by rounding error alone are tied


def resample(
    draw: Callable[[np.random.Generator, int], ArrayLike],
    n_resamples: int,
    *,
    batch: int = 100,
    rng: Seed = 0,
    n_jobs: int | None = None,
    label: str = "resampling",
) -> Array:
    """Stack `draw(generator, size)`, which returns `size` rows, until there are `n_resamples`.

    Each batch has its own stream of random numbers, so the result depends on `rng` and `batch` but
    not on `n_jobs` (joblib's: -1 for all cores, None for one or what `parallel_config` says, which
    may be a Dask cluster). For work that cannot be vectorised, pass a small batch.

    >>> resample(lambda generator, size: generator.normal(size=(size, 3)), 250).shape
    (250, 3)
    """
    check_scalar("n_resamples", n_resamples, 1, integer=True)
    sizes = [min(batch, n_resamples - start) for start in range(0, n_resamples, batch)]
    tasks = zip(np.random.default_rng(rng).spawn(len(sizes)), sizes, strict=True)
    backend, _ = get_active_backend()
    return_as = "generator" if backend.supports_return_generator else "list"
    # Workers share large arrays copy-on-write: read-only ones would make Numba compile again.
    parallel = Parallel(n_jobs, return_as=return_as, mmap_mode="c")
    results = parallel(delayed(draw)(*task) for task in tasks)
    return np.concatenate(list(track_progress(results, label, len(sizes))))


def compute_resampled_pvalue(observed: ArrayLike, resampled: ArrayLike) -> Array:
    """Return (1 + the count of resampled statistics at least as large) / (1 + their number).

    >>> float(compute_resampled_pvalue(2.5, [1, 2, 3]))
    0.5
    """
    ordered = np.sort(resampled, axis=None)
    value = np.asarray(observed, dtype=float)
    smaller_count = np.searchsorted(ordered, value * (1 - TIE_RTOL * np.sign(value)))
    return np.asarray((1 + len(ordered) - smaller_count) / (1 + len(ordered)))
