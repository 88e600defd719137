"""Running the peers that are written in R."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

# clock(call, times) is the CPU time of one call, from the faster of two batches.
CLOCK = """
clock <- function(call, times) min(replicate(2,
  sum(system.time(for (i in 1:times) call(), gcFirst=FALSE)[1:2]))) / times
"""


@cache
def has_r(*packages):
    """Whether R and these packages are installed. If not, say once what is skipped."""
    check = ["Rscript", "-e", "; ".join(f"library({name})" for name in ("stats", *packages))]
    if shutil.which("Rscript") and not subprocess.run(check, capture_output=True).returncode:
        return True
    print(f"\nSkipped the comparison with R, which needs {', '.join(['Rscript', *packages])}.")
    return False


def run_r(code, **variables):
    """What R prints, given text, numbers and arrays as variables."""
    with tempfile.TemporaryDirectory() as directory:
        lines = [CLOCK]
        for name, value in variables.items():
            if isinstance(value, str):
                lines.append(f"{name} <- {value!r}")
                continue
            array = np.atleast_1d(np.asarray(value, float))
            array.T.tofile(Path(directory, name))
            read = f'readBin("{name}", "double", {array.size})'
            shape = ", ".join(map(str, array.shape))
            lines.append(f"{name} <- {read if array.ndim == 1 else f'array({read}, c({shape}))'}")
        Path(directory, "run.R").write_text("\n".join([*lines, code]))
        return subprocess.check_output(["Rscript", "run.R"], cwd=directory, text=True, timeout=600)
