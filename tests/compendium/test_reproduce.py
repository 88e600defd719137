"""The command line, on small notebooks in a temporary directory."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tubelib.compendium import reproduce, staging
from tubelib.compendium.cli import main

SETUP_CELL = "from tubelib.compendium import Chapter\nchapter = Chapter(globals(), n=39)"
# Writes as a chapter does, without the second that importing pandas and matplotlib takes.
WRITE_CELL = """import os, pathlib, sys, time
directory = pathlib.Path(os.environ["TUBELIB_STAGE"], "figures")
directory.mkdir()
size = (directory / "result.txt").write_text(str(time.time()))"""


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reproduce, "NOTEBOOK_DIRECTORY", tmp_path / "source")
    monkeypatch.setattr(reproduce, "IN_CHECKOUT", False)
    reproduce.NOTEBOOK_DIRECTORY.mkdir()


def write_notebook(name, *cells, parameters="n = 39"):
    first = new_code_cell(parameters, metadata={"tags": ["parameters"]})
    path = reproduce.NOTEBOOK_DIRECTORY / f"{name}.ipynb"
    nbformat.write(new_notebook(cells=[first, *map(new_code_cell, cells)]), path)
    return path


def read_tree(directory="build"):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def test_a_second_run_gives_the_same_bytes():
    plot = "import matplotlib.pyplot as plt\nchapter.save_figure(plt.subplots()[1], 'jj_figure9')"
    prints = "for word in {'a', 'b', 'c'}: print(word, flush=True)"
    write_notebook("01_small", SETUP_CELL, plot, prints, "chapter.compare('n_children', n)")
    assert main(["reproduce"]) == 0
    first = read_tree()
    assert first[Path("build/figures/jj_figure9.png")].startswith(b"\x89PNG")
    assert b"n_children,39,39,0,reproduced" in first[Path("build/figures/scores/01_small.csv")]
    assert main(["reproduce", "build/notebooks/01_small.ipynb"]) == 0
    assert read_tree() == first


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%no_such_magic", "%no_such_magic` not found"),
        ("sys.exit(0)", "called sys.exit"),
        ("exit()", "called exit"),
        ("os._exit(0)", "kernel died"),
        ("input()", "StdinNotImplementedError"),
        ("time.sleep(60)", "over 3 s"),
    ],
)
def test_a_failure_names_its_cell_and_writes_nothing(cell, message, capsys):
    write_notebook("01_small", WRITE_CELL, cell, "open('later', 'w').close()")
    Path("build/figures").mkdir(parents=True)
    Path("build/figures/result.txt").write_text("earlier")
    before = read_tree()
    assert main(["reproduce", "small", "--timeout", "3"]) == 1
    error = capsys.readouterr().err
    assert "01_small.ipynb failed in cell 3" in error
    assert message in error
    assert read_tree() == before
    assert not Path("later").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_an_interrupted_run_writes_nothing():
    path = write_notebook("01_small", WRITE_CELL, "open('started', 'w').close(); time.sleep(60)")
    with subprocess.Popen([sys.executable, "-m", "tubelib", "reproduce", path]) as process:
        while process.poll() is None and not Path("started").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=20) == 130
    assert read_tree() == {}


def test_parameters_skip_the_comparisons_and_paths_are_the_users(monkeypatch):
    kernel = Path("jupyter/kernels/python3/kernel.json")
    kernel.parent.mkdir(parents=True)
    kernel.write_text(json.dumps({"argv": ["no-such-python"], "display_name": "", "language": ""}))
    monkeypatch.setenv("JUPYTER_PATH", str(Path("jupyter").resolve()))
    Path("pandas.py").write_text("raise ImportError('a file that only shares the name')")
    Path("2024").write_text("mine")
    copy = "(chapter.output_directory / 'copy.txt').write_text(open(path).read())"
    write_notebook(
        "01_own", SETUP_CELL, "chapter.compare('k_min', n)", copy, parameters="n = 39\npath = ''"
    )
    assert main(["reproduce", "1", "-p", "path", "2024", "--out", "my results"]) == 0
    assert Path("my results/figures/copy.txt").read_text() == "mine"
    assert not Path("my results/figures/scores").exists()


def test_changed_parameters_never_reach_a_checkout(capsys):
    Path("data/published").mkdir(parents=True)
    write_notebook("01_small", SETUP_CELL, parameters="n = 40")
    assert main(["reproduce", "-p", "n", "41", "--out", "."]) == 1
    assert "would write over" in capsys.readouterr().err
    assert main(["reproduce", "--out", "."]) == 1
    assert "n=40 in place of 39" in capsys.readouterr().err
    assert not Path("notebooks").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["small", "large"], "no notebook 'large'; choose from: 01_small"),
        (["small", "-p", "m", "1"], "01_small.ipynb has no parameter 'm'"),
        (["-p", "m", "1"], "No notebook has a parameter 'm'"),
        (["broken.ipynb"], "broken.ipynb cannot be read"),
        (["small", "--out", "broken.ipynb"], "broken.ipynb"),
    ],
)
def test_a_bad_request_is_refused_before_anything_runs(arguments, message, capsys):
    write_notebook("01_small")
    Path("broken.ipynb").write_text("<<<<<<< HEAD")
    assert main(["reproduce", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert read_tree() == {}


def test_the_introduction_runs_last_and_brings_the_chapters_that_it_lacks():
    first, _, third = (write_notebook(name) for name in ("00_introduction", "01_done", "02_due"))
    Path("build/figures/scores").mkdir(parents=True)
    Path("build/figures/scores/01_done.csv").touch()
    runs, _ = reproduce.plan_runs(["introduction"], {"n": "1"}, None)
    assert list(runs.items()) == [(third, {}), (first, {"n": "1"})]


def test_a_run_with_parameters_leaves_out_the_solutions():
    Path("mine.ipynb").write_text(
        nbformat.writes(
            new_notebook(
                cells=[
                    new_code_cell("n = 39", metadata={"tags": ["parameters"]}),
                    new_code_cell("assert n == 39", metadata={"tags": ["solution"]}),
                ]
            )
        )
    )
    assert main(["reproduce", "mine.ipynb", "-p", "n", "40"]) == 0
    assert "assert" not in Path("build/notebooks/mine.ipynb").read_text()


def test_a_second_patient_does_not_destroy_the_first_report(capsys):
    copy = "(directory / 'result.txt').write_text(open(patient).read())"
    write_notebook("01_own", WRITE_CELL, f"size = {copy}", parameters="patient = ''")
    for name in ("Ann", "Bob", "Bob"):  # the same parameters each time, with other file contents
        Path("patient.csv").write_text(name)
        assert main(["reproduce", "own", "-p", "patient", "patient.csv"]) == 0
    assert Path("build/figures/result.txt").read_text() == "Bob"
    assert [path.name for path in Path("build/previous").iterdir()] == ["01_own-1"]
    assert Path("build/previous/01_own-1/figures/result.txt").read_text() == "Ann"
    assert capsys.readouterr().out.count("previous/01_own-1") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX modes")
def test_a_replaced_output_and_its_backup_keep_their_mode():
    Path("report").write_text("old")
    Path("report").chmod(0o600)
    backup_directory = staging.publish_outputs({Path("report"): b"new"}, Path("previous/run"))
    for path in Path("report"), backup_directory / "report":
        assert path.stat().st_mode & 0o777 == 0o600


def test_the_staging_directory_of_a_killed_run_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    code = "import os, tubelib.compendium.staging as s\n"
    code += "directory = s.create_staging_directory()\nos._exit(1)"
    subprocess.run([sys.executable, "-c", code], check=False)
    (stale,) = tmp_path.glob("tubelib-run-*")
    with staging.create_staging_directory() as first, staging.create_staging_directory():
        assert Path(first).exists()  # A running process keeps its own.
        assert not stale.exists()
