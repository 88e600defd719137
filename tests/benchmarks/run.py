"""Run the scripts bench_*.py, or those named, each in its own process on one thread."""

import argparse
import os
import platform
import subprocess
import sys
from pathlib import Path

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def get_short_name(name: str | Path) -> str:
    return Path(name).stem.removeprefix("bench_")


def main() -> None:
    scripts = {
        get_short_name(path): path for path in sorted(Path(__file__).parent.glob("bench_*.py"))
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", type=get_short_name, metavar="NAME", help=", ".join(scripts)
    )
    names = parser.parse_args().names or list(scripts)
    if unknown := [name for name in names if name not in scripts]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from: {', '.join(scripts)}")

    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    failed = []
    for name in names:
        print(f"\n=== {name} ===", flush=True)
        if subprocess.run([sys.executable, scripts[name]], env=os.environ | ONE_THREAD).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
