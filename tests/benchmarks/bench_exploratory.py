"""find_projection: the size of its test, and its time."""

from functools import partial

import numpy as np
from timing import cpu_time, report

import tubelib as tl
from tubelib._utils.resampling import compute_resampled_pvalue


def measure_size(n, p, dim, index):
    """The share of p-values up to 0.05. The null depends on n and p alone, so it is shared."""
    rng, search = np.random.default_rng(0), partial(tl.find_projection, dim=dim, index=index)
    repeats = 400 if index == "entropy" else 800
    null = search(rng.normal(size=(n, p)), n_resamples=5 * repeats // 2 - 1).null
    statistics = []
    for _ in range(repeats):
        x = rng.normal(size=(n, p)) @ (np.eye(p) + 0.5) + 10
        rounded = search((4 * x).round(), n_resamples=0, rng=rng)
        plain = search(x, n_resamples=0, rng=rng)
        x[:, 0] += 12 * rng.integers(2, size=n)
        second = search(x, n_resamples=0, rng=rng).next_view()
        statistics.append([plain.statistic, rounded.statistic, second.statistic])
    rates = np.mean(compute_resampled_pvalue(statistics, null) <= 0.05, axis=0)
    kinds = ("normal", "rounded", "after two clusters")
    return {"n": n, "p": p, "dim": dim, "index": index, **dict(zip(kinds, rates, strict=True))}


def time_search(n, p):
    search = partial(tl.find_projection, np.random.default_rng(0).normal(size=(n, p)))
    return {"n": n, "p": p} | {
        f"dim = {dim}": cpu_time(partial(search, dim=dim), repeat=1) for dim in (1, 2)
    }


if __name__ == "__main__":
    cases = [(100, 2, 1, "entropy"), (200, 8, 1, "entropy"), (100, 5, 2, "entropy")]
    cases += [(200, 8, 1, "moment"), (100, 5, 2, "moment")]
    report(
        "Rejections at level 0.05 (se 0.013; moment 0.009)", [measure_size(*case) for case in cases]
    )
    sizes = (150, 4), (400, 3), (1000, 10), (2000, 10), (20_000, 10)
    report("CPU seconds, with 199 resamples", [time_search(*shape) for shape in sizes])
