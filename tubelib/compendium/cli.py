"""The ``tubelib`` command. Every import of the library is lazy, so that ``--help`` is fast."""

import argparse
import re
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
lazy from importlib.metadata import version

from tubelib.compendium import reproduce
lazy from tubelib.compendium import clinic, scorecard, students
lazy from tubelib.compendium.execute import NotebookError


class _VersionAction(argparse.Action):
    """Looks the version up only on request, so that ``--help`` need not import the metadata."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(version("tubelib"))
        parser.exit()


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


def _parse_header(text: str) -> int:
    return int(text) if text.isdecimal() else _parse_boolean(text)


def _parse_timeout(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of seconds above 0")
    return int(text)


#: The commands' arguments for `read_curves`: metavar, type (list if repeatable), help.
READER_OPTIONS: dict[str, tuple[str, Callable[[str], object], str]] = {
    "value": ("SIGNAL", list, "a signal to use, such as KneeAngles; may be repeated"),
    "events": ("FILE", Path, "a table of foot strikes, with the columns file, side and time"),
    "unit": ("UNIT", str, "the unit of signals whose files state none, such as deg"),
    "pattern": ("REGEX", str, "a group that finds the subject in the names of files or curves"),
    "stretch": ("true|false", _parse_boolean, "whether each curve is one whole cycle"),
    "layout": ("LAYOUT", str, "long, rows, columns or visual3d"),
    "subject": ("COLUMN", str, "the column of subjects"),
    "time": ("COLUMN", str, "the column of the horizontal axis"),
    "side": ("COLUMN", str, "the column of left and right"),
    "stride": ("COLUMN", list, "a column that distinguishes repetitions; may be repeated"),
    "joint": ("COLUMN", list, "a column that names signals; may be repeated"),
    "sheet": ("NAME", str, "the sheet of a workbook"),
    "header": ("ROW", _parse_header, "the row number of the header, or false"),
    "sep": ("CHARACTER", str, "the separator of cells"),
    "decimal": ("CHARACTER", str, "the decimal mark"),
    "encoding": ("NAME", str, "the encoding of text files"),
    "na_values": ("TEXT", list, "a marker of missing values; may be repeated"),
    "ignore_case": ("true|false", _parse_boolean, "whether labels ignore letter case"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    options = _build_parser().parse_args(arguments)
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # to clean up
    try:
        options.run(options)
    except KeyboardInterrupt:
        print("tubelib: interrupted; existing outputs are unchanged.", file=sys.stderr)
        return 130
    except (OSError, ValueError) as error:
        print(f"tubelib: {_rewrite_arguments(str(error), options)}", file=sys.stderr)
        return 1
    except NotebookError as error:
        print(f"tubelib: {error}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _rewrite_arguments(message: str, options: argparse.Namespace) -> str:
    """Replace advice such as ``missing='fill'`` by the option ``--missing 'fill'``."""
    if options.command == "report":
        message = re.sub(r"covariates=(\{.*?\})?", "--at NAME=VALUE", message)
    for name in vars(options):
        flag = "--" + name.replace("_", "-")
        message = re.sub(rf"\b{name}=(?:\[('[^']*')\])?", rf"{flag} \1", message)
    return re.sub(r"(--[a-z-]+) (?=[ ,;]|\.(?: |$))", r"\1", message)


def _get_reader_options(options: argparse.Namespace) -> dict[str, object]:
    return {name: value for name in READER_OPTIONS if (value := getattr(options, name)) is not None}


def _run_norm(options: argparse.Namespace) -> None:
    clinic.save_norm(options, _get_reader_options(options))


def _run_report(options: argparse.Namespace) -> None:
    clinic.report_patient(options, _get_reader_options(options))


def _run_reproduce(options: argparse.Namespace) -> None:
    runs, directory = reproduce.plan_runs(options.notebooks, dict(options.parameter), options.out)
    written_files = []
    for path, values in runs.items():
        print(f"Running {path.stem}", flush=True)
        start = time.perf_counter()
        outputs = reproduce.run_notebook(path, values, directory, timeout=options.timeout)
        heading = f"Finished {path.stem} in {time.perf_counter() - start:.0f} s"
        print(heading, *map(_format_path, outputs.files), sep="\n  ", flush=True)
        if outputs.backup_directory:
            print(f"The replaced outputs are in {_format_path(outputs.backup_directory)}")
        written_files += outputs.files
    if options.record:
        lines = [f"{_format_path(file)}\n" for file in written_files]
        options.record.write_text("".join(lines), "utf-8")
    scorecard_path = directory / "figures" / "scorecard.csv"
    if scorecard_path in written_files:
        print(f"\nScorecard ({_format_path(scorecard_path)})")
        counts = scorecard.count_verdicts(scorecard.read_scores(scorecard_path))
        for verdict, count in counts.items():
            print(f"{count:6}  {verdict}")


def _run_students(options: argparse.Namespace) -> None:
    directory = students.write_student_copies(options.directory)
    print(f"The notebooks without solutions are in {directory}")


def _format_path(path: Path) -> str:
    current = Path.cwd().resolve()
    return (path.relative_to(current) if path.is_relative_to(current) else path).as_posix()


def _build_parser() -> argparse.ArgumentParser:
    description = "Simultaneous inference by the volume of tubes."
    parser = argparse.ArgumentParser(prog="tubelib", description=description)
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version")
    add_command = parser.add_subparsers(dest="command", required=True).add_parser
    _configure_norm(add_command("norm", help="build a normative band from typical subjects' files"))
    _configure_report(add_command("report", help="compare a patient's files with a saved norm"))
    _configure_reproduce(add_command("reproduce", help="run the notebooks against the papers"))
    command = add_command("students", help="write the notebooks without their solutions")
    command.add_argument("directory", type=Path, metavar="DIR", help="a new or empty directory")
    command.set_defaults(run=_run_students)
    return parser


def _configure_norm(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("path", type=Path, metavar="TYPICAL", help="a file or a directory of typical subjects")
    add("--out", type=Path, required=True, metavar="FILE", help="the JSON file to write")
    add("--covariates", type=Path, metavar="FILE", help="a table with a row for each subject")
    add("--formula", help='the covariates to adjust for, such as "speed + age"')
    add("--level", type=float, default=0.95, help="the coverage (default: %(default)s)")
    add("--periodic", action="store_true", help="treat the curves as closed cycles")
    add("--center", action="store_true", help="remove each curve's own mean")
    add("--harmonics", type=int, metavar="COUNT", help="smooth closed cycles to these harmonics")
    add("--wrap", type=float, metavar="TURN", help="the period of angles that wrap, such as 360")
    _add_reader_options(command)
    command.set_defaults(run=_run_norm)


def _configure_report(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("norm", type=Path, metavar="NORM", help="a file that 'tubelib norm' wrote")
    add("path", type=Path, metavar="PATIENT", help="a file or a directory of one patient")
    add("--out", type=Path, required=True, metavar="FILE", help="the HTML file to write")
    add("--at", action="append", default=[], metavar="NAME=VALUE", help="a covariate's value")
    add("--patient", metavar="LABEL", help="the patient's label (default: the name of PATIENT)")
    add("--reference", metavar="LABEL", help="whom the norm describes (default: the name of NORM)")
    add("--date", help="the date to print (default: today)")
    _add_reader_options(command)
    command.set_defaults(run=_run_report)


def _add_reader_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading files").add_argument
    choices = ["raise", "drop", "fill"]
    add("--missing", choices=choices, default="raise", help="what to do with curves that have gaps")
    for name, (metavar, kind, text) in READER_OPTIONS.items():
        flag = "--" + name.replace("_", "-")
        if kind is list:
            add(flag, action="append", metavar=metavar, help=text)
        else:
            add(flag, type=kind, metavar=metavar, help=text)


def _configure_reproduce(command: argparse.ArgumentParser) -> None:
    command.description = (
        "Run notebooks, and write them to DIR/notebooks and their figures and tables to "
        "DIR/figures. A notebook that fails writes nothing."
    )
    names = sorted(path.stem for path in reproduce.list_notebooks())
    command.epilog = "Notebooks: " + ", ".join(names)
    add = command.add_argument
    add(
        "notebooks", nargs="*", metavar="NOTEBOOK", help="03_gait, gait, 3 or a path (default: all)"
    )
    add(
        "-p",
        "--parameter",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="change a value of the parameters cell, which skips the comparisons; may be repeated",
    )
    default_directory = "default: the checkout, or ./build with -p or from an installed package"
    add("--out", type=Path, metavar="DIR", help=default_directory)
    timeout_help = "the time allowed for each cell (default: %(default)s)"
    add("--timeout", type=_parse_timeout, default=600, metavar="SECONDS", help=timeout_help)
    add("--record", type=Path, metavar="FILE", help="list the outputs, for make")
    command.set_defaults(run=_run_reproduce)
