import os
import subprocess
import sys

import numba
import pytest

import tubelib as tl
from tubelib.pursuit.jit import compile_kernel

FIT_SCRIPT = """
import tubelib as tl
quakes = tl.load_dataset("quakes")[:60]
for smoother in "spline", "running_lines", "hermite":
    model = tl.ProjectionPursuitRegressor(1, smoother=smoother, n_starts=2)
    print(model.fit(quakes[["mag", "depth"]], quakes.stations).deviance_)
"""


def test_fits_are_the_same_without_compilation(capsys):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", FIT_SCRIPT], env=environment)
    exec(FIT_SCRIPT)
    expected = list(map(float, capsys.readouterr().out.split()))
    assert list(map(float, output.split())) == pytest.approx(expected, rel=1e-6)


def test_compilation_is_announced_and_needs_no_cache_directory(monkeypatch, caplog):
    def increment(x):
        return x + 1

    increment.__module__ = f"{tl.__name__}.pursuit"
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    caplog.set_level("WARNING", "tubelib.pursuit.jit")  # a `Chapter` raises the level
    kernel = compile_kernel(increment)
    assert [kernel(1), kernel(2)] == [2, 3]
    assert len(caplog.messages) == 1
    assert "compiling increment" in caplog.text
