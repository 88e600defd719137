"""The progress bar of long computations."""

from collections.abc import Iterable

lazy from tqdm import tqdm

PROGRESS_DELAY_SECONDS = 2.0


def track_progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Iterate over `items`; after `PROGRESS_DELAY_SECONDS`, show a bar if stderr is a terminal."""
    return tqdm(items, label, total, delay=PROGRESS_DELAY_SECONDS, leave=False, disable=None)
