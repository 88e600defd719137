"""The private directory in which a run writes its outputs, and their publication on success."""

import os
import shutil
import signal
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

lazy import psutil

from tubelib._utils.files import write_bytes_atomically

#: The environment variable that names the directory. A chapter writes its outputs in figures/
#: there, and its rows of the scorecard in SCORES_FILE.
STAGING_VARIABLE = "TUBELIB_STAGE"
SCORES_FILE = "scores.csv"
CHANGES_FILE = "changed"  # exists if a parameter was changed, so that comparisons are skipped


def create_staging_directory() -> TemporaryDirectory[str]:
    """Create a directory named for this process, and remove those of processes that were killed."""
    for path in Path(gettempdir()).glob("tubelib-run-*-*"):
        pid = path.name.split("-")[2]
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            shutil.rmtree(path, ignore_errors=True)
    return TemporaryDirectory(prefix=f"tubelib-run-{os.getpid()}-", ignore_cleanup_errors=True)


def publish_outputs(contents: Mapping[Path, bytes], backup_prefix: Path | None) -> Path | None:
    """Write the files whose bytes differ from `contents`; an interrupt waits for the whole set.

    If that replaces a file, first copy the earlier set to a new numbered directory that starts
    with `backup_prefix`, two levels below the output directory, and return that directory.
    """
    existing = [path for path in contents if path.exists()]
    unchanged = {path for path in existing if path.read_bytes() == contents[path]}
    backup_directory = None
    if backup_prefix and len(unchanged) < len(existing):
        candidates = (Path(f"{backup_prefix}-{number}") for number in count(1))
        backup_directory = next(path for path in candidates if not path.exists())
        backup_directory.mkdir(parents=True)
        for path in existing:
            copy = backup_directory / path.relative_to(backup_prefix.parents[1])
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
    for path in contents:
        path.parent.mkdir(parents=True, exist_ok=True)
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, frame: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        for path in contents.keys() - unchanged:
            write_bytes_atomically(path, contents[path])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt
    return backup_directory
