"""The commands ``tubelib norm`` and ``tubelib report``."""

import itertools
import shutil
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tubelib._utils.files import write_bytes_atomically
from tubelib.bands.functional.normative_band import PredictionBand, load_band
from tubelib.io.curves import read_curves
from tubelib.io.gait import describe_signal
from tubelib.io.header import SUBJECT_NAMES
from tubelib.io.parsing import match_column_name
from tubelib.io.tables import read_table
from tubelib.io.traces import SignalSelector
lazy from tubelib.bands.functional.prediction import prediction_band
lazy from tubelib.io.report import PatientReport

BAND_OPTIONS = ["formula", "level", "periodic", "center", "harmonics", "wrap", "missing"]
MAX_DEFAULT_SIGNAL_COUNT = 24  # A full-body model has 40 to 70, which would widen the band.


def save_norm(options: Namespace, reader_options: Mapping[str, Any]) -> None:
    """Read typical subjects, build their band and save it."""
    covariates = options.covariates and _read_covariates(options.covariates, options.formula)
    curves = read_curves(options.path, **reader_options)
    names = list(dict.fromkeys(signal.name for signal in curves.signals))
    profile_names = [name for name in names if describe_signal(str(name)).is_in_profile]
    if len(names) > MAX_DEFAULT_SIGNAL_COUNT and profile_names and not options.value:
        print(f"Using the {len(profile_names)} Gait Profile angles of {len(names)} signals.")
        print("To use others, name them with --value.")
        curves = curves.select(profile_names)
    band_options = {name: getattr(options, name) for name in BAND_OPTIONS}
    band = prediction_band(curves, covariates=covariates, **band_options)
    band.save(options.out)
    print(band, f"Wrote {options.out}", sep="\n")


def report_patient(options: Namespace, reader_options: Mapping[str, Any]) -> None:
    """Read a patient, and write the report. A different report at that path is kept as a copy."""
    band = load_band(options.norm)
    covariates = dict(_parse_covariate(text, band) for text in options.at)
    curves = read_curves(options.path, like=band, **reader_options).complete(options.missing)
    if options.value:  # The other signals were left out on purpose, and are not reported as absent.
        selector = SignalSelector(options.value)
        matches = [
            s for s in band.signals if selector.find_request(str(s.name), s.side) is not None
        ]
        band = band.select(matches or band.signals)
    report = PatientReport(band, curves, covariates or None)
    patient = options.patient or options.path.resolve().name
    reference = options.reference or options.norm.stem
    page = report.render(patient, reference, options.date).encode()
    if options.out.is_file() and options.out.read_bytes() != page:
        paths = (
            options.out.with_stem(f"{options.out.stem}.previous-{n}") for n in itertools.count(1)
        )
        backup_path = next(path for path in paths if not path.exists())
        shutil.copy2(options.out, backup_path)
        print(f"The earlier {options.out.name} is now {backup_path}")
    write_bytes_atomically(options.out, page)
    notes = [f"Note: {note}" for note in curves.notes]
    print(*notes, *report.describe_verdict(), f"Wrote {options.out}", sep="\n")


def _read_covariates(path: Path, formula: str | None) -> pd.DataFrame:
    """Read a table whose subjects, in the column so named or else the first, stay text."""
    names = read_table(path, formula=formula).columns.tolist()
    subject = next((name for name in names if match_column_name(SUBJECT_NAMES, name)), names[0])
    subject = next((name for name in names if name.lower() == "subject"), subject)
    return read_table(path, formula=formula, text=subject).rename(columns={subject: "subject"})


def _parse_covariate(text: str, band: PredictionBand) -> tuple[str, str]:
    name, separator, value = map(str.strip, text.partition("="))
    if not separator or name not in band.covariate_ranges:
        known = ", ".join(band.covariate_ranges) or "none"
        raise ValueError(f"--at {text} must be NAME=VALUE; the norm's covariates are: {known}.")
    return name, value
