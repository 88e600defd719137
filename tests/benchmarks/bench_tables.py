"""Log-linear fits beside R's loglin, and how often the searches find a term in noise."""

from functools import partial, reduce

import numpy as np
from peer_r import has_r, run_r
from timing import cpu_time, peak_memory, report

import tubelib as tl

TOL = 1e-8
R_CODE = """
margins <- combn(length(dim(x)), 2, simplify = FALSE)
time <- system.time(fit <- loglin(x, margins, eps = eps, iter = 1000, print = FALSE))
cat(time[[1]] + time[[2]], format(fit$lrt, digits = 15))
"""


def time_r(table):
    """CPU seconds and G^2. R's tolerance is absolute, so it gets ours at the largest marginal."""
    eps = TOL * table.sum(axis=tuple(range(2, table.ndim))).max()
    return map(float, run_r(R_CODE, x=table, eps=eps).split())


def compute_statistics(table):
    fit = tl.loglinear(table, 2, tol=TOL)
    return fit.g2, fit.pearson, fit.df


def time_fit(shape, strength, empty=0):
    rng = np.random.default_rng(0)
    axes = np.indices(shape, sparse=True)
    logs = sum(rng.normal(0, strength, shape[:2])[a, b] for a in axes for b in axes if a is not b)
    table = rng.poisson(5 * np.exp(logs) / np.exp(logs).mean()).astype(float)
    for pair in range(empty):
        np.moveaxis(table, (2 * pair, 2 * pair + 1), (0, 1))[0, 0] = 0
    seconds = cpu_time(partial(compute_statistics, table), repeat=15)
    row = {"table": f"{shape[0]}^{len(shape)}", "empty marginal cells": empty}
    row |= {"sweeps": tl.loglinear(table, 2).sweeps, "seconds": seconds}
    row["copies"] = peak_memory(partial(compute_statistics, table)) * 1e6 / table.nbytes
    if has_r():
        r_seconds, g2 = min(tuple(time_r(table)) for _ in range(5))
        row |= {
            "R": r_seconds,
            "ratio": r_seconds / seconds,
            "G^2 off": compute_statistics(table)[0] / g2 - 1,
        }
    return row


def measure_size(shape, mean, n_tables=200):
    """The share of tables of independent variables, with uneven margins, that yield a term."""
    rng = np.random.default_rng(0)
    means = reduce(np.multiply.outer, [np.linspace(0.7, 1.3, n) for n in shape]) * mean
    searches = {
        "forward": tl.stepwise_loglinear,
        "backward": partial(tl.stepwise_loglinear, direction="backward"),
        "pursuit": tl.discrete_pursuit,
    }
    rows = []
    for table in rng.poisson(means, (n_tables, *shape)):
        found = {name: run(table, n_resamples=39, rng=rng) for name, run in searches.items()}
        row = {name: result.fit.df < tl.loglinear(table, 1).df for name, result in found.items()}
        rows.append([*row.values(), found["pursuit"].path["naive_pvalue"][1] <= 0.05])
    shares = dict(zip([*searches, "naive pursuit"], np.mean(rows, axis=0), strict=True))
    return {"table": shape, "mean count": mean} | shares


if __name__ == "__main__":
    cases = [((10,) * 6, 0.05), *(((10,) * 6, 0.2, k) for k in (0, 1, 3)), ((100,) * 3, 0.2)]
    report("All two-way margins of 10^6 cells", [time_fit(*case) for case in cases])
    nulls = [((2, 2, 2, 2), 20), ((2, 2, 2, 2), 3), ((2, 3, 4), 20), ((4, 4, 4), 2)]
    report("Terms found in noise at level 0.05 (se 0.015)", [measure_size(*case) for case in nulls])
