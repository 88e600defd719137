"""`write_report`: a printable page that says whether a patient is unusual, and where."""

import datetime
import re
from collections import Counter, defaultdict
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy import jinja2

from tubelib._utils.files import PathLike, write_bytes_atomically
from tubelib._utils.validation import check_max_size
from tubelib.bands.band import Band
from tubelib.bands.check import Check
from tubelib.bands.comparison import CurveLike, CurveTable
from tubelib.bands.functional.covariates import Covariates
from tubelib.bands.functional.diagnostics import Finding, SampleNote
from tubelib.bands.functional.normative_band import PredictionBand
from tubelib.inputs.curves import Curves, format_truncated_list
from tubelib.inputs.signals import Signal, normalize_unit
from tubelib.io.gait import compute_profile_scores, describe_phase, describe_signal
from tubelib.io.traces import is_percent_axis
from tubelib.plots.gait import PLOT_X, PLOT_Y, Panel, PanelCurve

MAX_SIGNAL_COUNT = 240
MAX_VERDICT_SIGNAL_COUNT = 4  # further signals are only counted, and listed in the table
#: The beginnings of the notes of `Curves` that concern the data and not the file format.
PATIENT_NOTE_PREFIXES = ("left out", "filled", "dropped", "took each")
CAUTIONS = {
    Finding.DROPOUT: "Some curves in the norm seem to have gaps that were recorded as zeros.",
    Finding.OUTLIER: "Some curves in the norm lie far from the rest, which widens its range.",
    Finding.ISOLATED: "The people in the norm hardly differ in part of the cycle, so a harmless "
    "difference there may be marked as outside.",
}

type PanelCell = tuple[Signal, Panel] | None


class ReportInterval(NamedTuple):
    """An interval in which one signal of the patient is outside the band."""

    signal: Signal
    title: str
    start: float
    end: float
    span: str  # the start and the end as text, with the unit of the axis
    phase: str  # empty unless the axis is a gait cycle
    direction: str
    excess: str  # with the unit of the signal


def write_report(
    band: Band,
    curves: CurveLike,
    path: PathLike,
    *,
    covariates: Covariates | None = None,
    patient: str = "patient",
    reference: str = "reference",
    date: datetime.date | str | None = None,
) -> Check:
    """Compare one patient's strides with a normative band, and write the finding as an HTML page.

    The page needs no other file and prints on A4. It gives one verdict for the mean of the
    strides, the intervals outside the band, and the Gait Profile Score (Baker et al., 2009).

    Parameters
    ----------
    band : PredictionBand
        The norm, from `prediction_band`, `load_band` or `prediction_band_from_model`.
    curves : Curves or array_like
        The strides of one patient, in any form that ``band.check`` accepts.
    path : str or path-like
        The HTML file, which is replaced atomically.
    covariates : dict, Series or DataFrame, default=None
        For an adjusted band, one value of each covariate, or one for each stride.
    patient : str, default="patient"
        The patient's label.
    reference : str, default="reference"
        A description of the people whom the norm describes.
    date : datetime.date or str, default=None
        The date to print; by default, today's.

    Returns
    -------
    PatientCheck
        The result of ``band.check``. Its attribute `patient` holds the verdict of the page.

    Examples
    --------
    >>> import tempfile
    >>> import tubelib as tl
    >>> from tubelib.datasets import ROOT
    >>> band = tl.prediction_band(tl.read_curves(ROOT / "data/examples/reference.csv"))
    >>> child = tl.read_curves(ROOT / "data/examples/patient.csv", like=band)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     tl.write_report(band, child, f"{directory}/report.html").patient.inside
    False
    """
    report = PatientReport(band, curves, covariates)
    write_bytes_atomically(path, report.render(patient, reference, date).encode())
    return report.stride_check


class PatientReport:
    """The comparison of one patient with a band, in the form that report.html presents."""

    def __init__(self, band: Band, curves: CurveLike, covariates: Covariates | None):
        if band.kind != "prediction":
            raise ValueError(f"A patient needs a prediction band, but this is a {band.kind} band.")
        check_max_size(
            "The signal count", band.domain.n_groups, MAX_SIGNAL_COUNT, "Use band.select."
        )
        self.band = band
        if isinstance(curves, Curves):
            _check_one_subject(curves)
        self.stride_check: Check
        self.check: Check  # of the mean stride
        if isinstance(band, PredictionBand):
            self.stride_check = check = band.check(curves, covariates=covariates)
            self.check = check.patient
            self.signals = check.band.signals
            self.toe_off = check.toe_off
            missing = [signal for signal in band.signals if signal.label in check.missing_signals]
        else:  # A model has no variance between strides, so its band for one stride applies.
            self.stride_check = band.check(curves)
            mean_stride = self.stride_check.values.mean(axis=0, keepdims=True)
            self.check = band.compare(CurveTable(self.stride_check.axes, mean_stride))
            self.signals = (Signal(band.response),)
            self.toe_off = np.array([np.nan])
            missing = []
        self.axis = band.domain.axes[0]
        self.is_percent = is_percent_axis(self.axis.name) and self.axis.grid[-1] > 1
        names = [signal.name for signal in (*self.signals, *missing)]
        self.descriptions = {name: describe_signal(str(name)) for name in names}
        title_counts = Counter(description.title for description in self.descriptions.values())
        self.titles = {
            name: description.title if title_counts[description.title] == 1 else str(name)
            for name, description in self.descriptions.items()
        }
        self.missing_labels = list(map(self._format_label, missing))
        notes = curves.notes if isinstance(curves, Curves) else ()
        self.notes = [note for note in notes if note.startswith(PATIENT_NOTE_PREFIXES)]

    def render(self, patient: str, reference: str, date: datetime.date | str | None) -> str:
        """Return the HTML page. The template escapes all text."""
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(loader=loader, autoescape=True)
        environment.filters |= {"with_unit": _format_with_unit, "join_first": format_truncated_list}
        (x,) = self.check.axes
        squares = np.square(self.check.values[0] - self.check.limits.estimate)
        rms_differences = np.sqrt(np.trapezoid(squares, x) / np.ptp(x))
        differences = dict(zip(self.signals, rms_differences, strict=True))
        scored = {
            signal: difference
            for signal, difference in differences.items()
            if self.descriptions[signal.name].is_in_profile
            if normalize_unit(signal.unit) in ("", "deg")
        }
        findings = {note.finding for note in self.band.notes if isinstance(note, SampleNote)}
        return environment.get_template("report.html").render(
            report=self,
            patient=patient,
            reference=reference,
            date=date or datetime.date.today(),
            differences={(s.name, s.side): value for s, value in differences.items()},
            scored_names={signal.name for signal in scored},
            scores=compute_profile_scores(scored) if scored else {},
            score_unit="°" if all(signal.unit for signal in scored) else "",
            # CSS escapes, since HTML escapes have no effect in a style sheet.
            page_label="".join(f"\\{ord(character):06x}" for character in str(patient)[:80]),
            cautions=[text for finding, text in CAUTIONS.items() if finding in findings],
            plot_x=PLOT_X,
            plot_y=PLOT_Y,
        )

    def describe_verdict(self) -> list[str]:
        """Return the verdict, and a sentence for each of the most deviant signals."""
        if self.check.inside:
            return ["The patient is within the norm."]
        sentences: dict[Signal, str] = {}
        for signal, title, _, _, span, phase, direction, excess in self.intervals:
            location = f"{phase} ({span})" if phase else f"at {span}"
            sentence = f"{title} is {direction} the norm {location}, by up to {excess}."
            sentences.setdefault(signal, sentence)
        lines = ["The patient is outside the norm."]
        lines += list(sentences.values())[:MAX_VERDICT_SIGNAL_COUNT]
        if len(sentences) > MAX_VERDICT_SIGNAL_COUNT:
            lines.append(f"In all, {len(sentences)} curves leave the norm; the table lists them.")
        return lines

    @cached_property
    def intervals(self) -> list[ReportInterval]:
        """The excursions of the mean stride, from the most to the least deviant."""
        digits = max(0, round(2 - np.log10(np.ptp(self.axis.grid))))
        is_cycle = self.is_percent and not re.search("(?i)stance|recording", self.axis.name)
        groups = [region.group for region in self.check.excursion_regions]
        table = self.check.excursions.assign(index=groups).sort_values("deviation", ascending=False)
        intervals = []
        columns = ["index", "start", "end", "direction", "excess"]
        for index, start, end, direction, excess in table[columns].itertuples(index=False):
            signal = self.signals[index]
            is_gait = self.descriptions[signal.name].row or np.isfinite(self.toe_off[index])
            phase = describe_phase(start, end, self.toe_off[index]) if is_gait and is_cycle else ""
            span = f"{start:.{digits}f} to {end:.{digits}f}"
            span = f"{span}%" if self.is_percent else f"{self.axis.name} {span}"
            size = _format_with_unit(excess, signal.unit)
            title = self._format_label(signal)
            intervals.append(
                ReportInterval(signal, title, start, end, span, phase, direction, size)
            )
        return intervals

    @cached_property
    def panel_rows(self) -> list[list[PanelCell]]:
        """A panel for each signal: joints in rows, planes in columns, and the rest below."""
        _, _, lower, upper = self.check.limits
        curves = defaultdict(list)
        for i, signal in enumerate(self.signals):
            curve = PanelCurve(
                signal.side or "", self.check.values[0, i], lower[i], upper[i], self.toe_off[i]
            )
            curves[signal._replace(side=None)].append(curve)
        low, high = self.axis.grid[[0, -1]]
        x_limits = (0, 100) if self.is_percent and 0 <= low < 10 < 90 < high <= 100 else (low, high)
        grid: dict[tuple[int, int], list[PanelCell]] = defaultdict(lambda: [None] * 3)
        others: list[PanelCell] = []
        # Foot and ankle angles share a row, in which those of the score take precedence.
        for signal in sorted(curves, key=lambda s: not self.descriptions[s.name].is_in_profile):
            cell = signal, Panel(self.check.axes[0], curves[signal], x_limits)
            _, row, column, _ = self.descriptions[signal.name]
            if row is None or grid[row][column]:
                others.append(cell)
            else:
                grid[row][column] = cell
        rows = [grid[row] for row in sorted(grid)]
        if not any(row[1] or row[2] for row in rows):  # One plane would leave two columns empty.
            others = [row[0] for row in rows] + others
            rows = []
        width = 2 if not rows and len(others) in (1, 2, 4) else 3
        return rows + [[*row, None, None][:width] for row in batched(others, width, strict=False)]

    def _format_label(self, signal: Signal) -> str:
        title = self.titles[signal.name]
        if signal.side and title != signal.name:
            title = title.lower()
        return f"{signal.side.capitalize()} {title}" if signal.side else title


def _check_one_subject(curves: Curves) -> None:
    subjects = list(dict.fromkeys(map(str, curves.subjects or ())))
    if len(subjects) > 1:
        raise ValueError(
            f"A report is for one patient, but the curves have the subjects {subjects[:5]}. Keep "
            "one. If they are trials of one person, read the files with pattern='()', or name the "
            "column that labels them as stride=."
        )


def _format_with_unit(value: float, unit: str) -> str:
    if normalize_unit(unit) == "deg":
        return f"{value:.1f}°" if value >= 0.1 else f"{value:.2g}°"
    return (f"{value:.1f} {unit}" if value >= 1 else f"{value:.2g} {unit}").strip()
