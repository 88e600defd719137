"""Choosing notebooks, running them in order, and publishing their outputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

lazy import nbformat

from tubelib.compendium import staging
from tubelib.datasets import IN_CHECKOUT, ROOT
lazy from tubelib.compendium.execute import NotebookError, execute_notebook
lazy from tubelib.compendium.parameters import get_parameter_types, has_tag, inject_parameters
lazy from tubelib.compendium.scorecard import SCORES_VARIABLE, check_transcription
lazy from tubelib.compendium.verdicts import Score, UnexplainedDifference

NOTEBOOK_DIRECTORY = ROOT / "notebooks"
INTRODUCTION_PREFIX = "00_"  # That notebook gathers the scorecard, and so runs last.


class RunOutputs(NamedTuple):
    """The files that a run wrote, and the directory that keeps those it replaced, if any."""

    files: list[Path]
    backup_directory: Path | None


def list_notebooks() -> list[Path]:
    """List every notebook, in the order of running."""
    return _sort_notebooks(NOTEBOOK_DIRECTORY.glob("*.ipynb"))


def find_notebook(name: str) -> Path:
    """Find the notebook called "03_gait", "gait", "3" or "03_gait.ipynb", or the one at a path."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name).resolve()
    for path in list_notebooks():
        number, _, topic = path.stem.partition("_")
        if name in (path.name, path.stem, topic) or name.zfill(2) == number:
            return path
    known = ", ".join(sorted(path.stem for path in list_notebooks()))
    raise NotebookError(f"There is no notebook {name!r}; choose from: {known}.")


def plan_runs(
    names: Sequence[str], values: Mapping[str, str], output_directory: Path | None
) -> tuple[dict[Path, Mapping[str, str]], Path]:
    """Check a request before anything runs; return each notebook's values, and the directory.

    No `names` means every notebook that has the parameters in `values`. The introduction is
    preceded by the chapters whose scores are not in the output directory yet.
    """
    paths = list(map(find_notebook, names)) or [
        path
        for path in list_notebooks()
        if values.keys() <= get_parameter_types(_read_notebook(path, {})).keys()
    ]
    if not paths:
        raise NotebookError(f"No notebook has a parameter {' and '.join(map(repr, values))}.")
    for path in paths:
        _read_notebook(path, values)

    parents = {path.parent for path in paths}
    is_committed = IN_CHECKOUT and not values and parents == {NOTEBOOK_DIRECTORY}
    directory = (output_directory or (ROOT if is_committed else Path("build"))).resolve()
    if values and (_is_checkout(directory) or directory / "notebooks" in parents):
        raise NotebookError(f"A run with -p would write over sources in {directory}; change --out.")

    runs = dict.fromkeys(paths, values)
    if any(path.name.startswith(INTRODUCTION_PREFIX) for path in paths):
        pending = [p for p in list_notebooks() if not _get_scores_path(directory, p).exists()]
        runs = {path: {} for path in pending} | runs
    return {path: runs[path] for path in _sort_notebooks(runs)}, directory


def run_notebook(
    path: Path, values: Mapping[str, str], output_directory: Path, *, timeout: int
) -> RunOutputs:
    """Run one notebook, and write its outputs to `output_directory` only if every cell succeeds.

    Outside a checkout, where no version control has them, the outputs that it replaces are kept in
    ``previous/``: they may be another patient's report.
    """
    source = path.read_bytes()
    notebook = _read_notebook(path, values)
    scores_path = _get_scores_path(output_directory, path)
    is_checkout = _is_checkout(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    with _prefix_errors(path), staging.create_staging_directory() as name:
        directory = Path(name)
        staged_scores = directory / staging.SCORES_FILE
        staged_scores.write_text(",".join(Score._fields) + "\n", newline="\n")
        changes_path = directory / staging.CHANGES_FILE
        if values:
            changes_path.touch()
            notebook.cells = [cell for cell in notebook.cells if not has_tag(cell, "solution")]
        environment = {staging.STAGING_VARIABLE: name, SCORES_VARIABLE: str(scores_path.parent)}
        execute_notebook(notebook, environment, directory, timeout)

        files = sorted(file for file in (directory / "figures").rglob("*") if file.is_file())
        contents = {output_directory / f.relative_to(directory): f.read_bytes() for f in files}
        if not changes_path.exists():
            check_transcription(staged_scores, scores_path)
            contents[scores_path] = staged_scores.read_bytes()
        elif is_checkout:
            changes = changes_path.read_text()
            raise NotebookError(f"has {changes}. Restore its parameters cell, or use --out.")
        if path.read_bytes() != source:
            raise NotebookError("was edited while it ran; run it again.")
    contents[output_directory / "notebooks" / path.name] = f"{nbformat.writes(notebook)}\n".encode()
    backup_prefix = None if is_checkout else output_directory / "previous" / path.stem
    return RunOutputs(list(contents), staging.publish_outputs(contents, backup_prefix))


def _sort_notebooks(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (path.name.startswith(INTRODUCTION_PREFIX), path.name))


def _is_checkout(directory: Path) -> bool:
    return (directory / "data" / "published").is_dir()


def _get_scores_path(output_directory: Path, notebook_path: Path) -> Path:
    return output_directory / "figures" / "scores" / f"{notebook_path.stem}.csv"


def _read_notebook(path: Path, values: Mapping[str, str]) -> nbformat.NotebookNode:
    with _prefix_errors(path):
        try:
            notebook = nbformat.read(path, as_version=4)
            inject_parameters(notebook, values)
        except (ValueError, SyntaxError, nbformat.ValidationError) as error:
            raise NotebookError(f"cannot be read: {error}") from None
    return notebook


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    """Put the notebook's name at the start of an error message."""
    try:
        yield
    except NotebookError as error:
        raise NotebookError(f"{path.name} {error}") from None
    except UnexplainedDifference as error:
        raise NotebookError(f"{path.name} failed:\n{error}") from None
