"""What the benchmarks share: one way to time a call, and one way to print the results."""

import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping

import pandas as pd


def cpu_time(call: Callable[[], object], *, repeat: int = 5) -> float:
    """The least CPU time of `repeat` calls, in seconds; other processes hardly disturb it."""
    times = []
    for _ in range(repeat):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def peak_memory(call: Callable[[], object]) -> float:
    """The most that a call holds at once in Python objects and numpy arrays, in megabytes."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def report(title: str, rows: Iterable[Mapping[str, object]] | pd.DataFrame) -> None:
    """Print a titled table, with one row for each mapping of column to value."""
    table = pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format)
    print(f"\n{title}\n{table}", flush=True)
