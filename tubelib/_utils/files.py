"""Atomic replacement of files."""

import errno
import glob
import os
import secrets
import shutil
from pathlib import Path

type PathLike = str | os.PathLike[str]


def write_bytes_atomically(path: PathLike, content: bytes) -> None:
    """Write `content` to `path`, so that a failure leaves an existing file unchanged.

    An existing file keeps its mode, and a symbolic link is followed. Temporary files that a
    killed process left for the same `path` are removed.
    """
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # A device or a pipe, such as /dev/stdout, cannot be replaced.
        return
    target = path.resolve()
    if not target.parent.is_dir():
        message = "The output directory does not exist"
        raise FileNotFoundError(errno.ENOENT, message, str(target.parent))
    prefix = f".{target.name[:50]}.tubelib-"  # truncated to respect the limit on file names
    for stale_file in target.parent.glob(f"{glob.escape(prefix)}*"):
        stale_file.unlink(missing_ok=True)
    temporary_file = target.with_name(prefix + secrets.token_hex(4))
    try:
        with temporary_file.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary_file)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary_file.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_file.unlink(missing_ok=True)
