"""The file format of a saved norm: versioned JSON of numbers and labels, and nothing executable.

`docs/band-files.md` specifies it.
"""

import json
from collections.abc import Hashable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tubelib._utils.files import PathLike, write_bytes_atomically
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice, check_max_size, check_scalar, check_shape
from tubelib.bands.functional.covariates import CovariateModel
from tubelib.bands.functional.diagnostics import Finding, SampleNote, SampleSize
from tubelib.bands.functional.fields import Field
from tubelib.bands.functional.norm import GUARANTEES, Norm, SignalNorm, Variation
from tubelib.bands.functional.preprocessing import CurvePreprocessor
from tubelib.bands.functional.stored_design import StoredDesign, convert_design, draw_probes
from tubelib.inputs.axis import Axis
from tubelib.inputs.signals import SIDES, Side, Signal

type Record = dict[str, Any]

FORMAT_NAME = "tubelib prediction band"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 250 * 10**6
DECODING_ERRORS = ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError


def write_norm(norm: Norm, path: PathLike) -> None:
    """Write `norm`, without the notes on reading and the names of curves."""
    preprocessor = norm.preprocessor
    pairs = zip(norm.signals, norm.parts, strict=True)
    record = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "level": norm.level,
        "method": norm.method,
        "is_one_sided": norm.is_one_sided,
        "side_count": norm.side_count,
        "findings": [note.finding.name for note in norm.notes if isinstance(note, SampleNote)],
        "axis": {name: getattr(preprocessor.axis, name) for name in ("name", "grid", "period")},
        "preprocessing": {
            name: getattr(preprocessor, name)
            for name in ("points", "scan", "harmonics", "center", "turns", "means")
        },
        "mean_design_row": norm.mean_design_row,
        "covariates": _encode_covariates(norm.covariates) if norm.covariates else None,
        "subjects": norm.subjects,
        "signals": [{"signal": signal._asdict(), **asdict(part)} for signal, part in pairs],
    }
    text = json.dumps(_encode(record), allow_nan=False, separators=(",", ":"))
    write_bytes_atomically(path, f"{text}\n".encode())


def read_norm(path: PathLike) -> Norm:
    """Read a file of `write_norm`; a foreign, newer or damaged one raises ValueError."""
    file = Path(path).expanduser()
    check_max_size(f"The size of {file.name} in bytes", file.stat().st_size, MAX_FILE_BYTES)
    remedy = "Give a file that band.save or 'tubelib norm' wrote."
    try:
        record = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file.name} is truncated or is not JSON ({error}). {remedy}") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT_NAME:
        raise ValueError(f"{file.name} is not a saved prediction band. {remedy}")
    if record.get("version") != FORMAT_VERSION:
        raise ValueError(
            f"{file.name} has format version {record.get('version')!r}, but this tubelib reads "
            f"version {FORMAT_VERSION}. Upgrade tubelib to read a newer file."
        )
    try:
        return _decode_norm(record)
    except DECODING_ERRORS as error:
        raise ValueError(f"{file.name} is damaged ({error!r}). {remedy}") from None


def _encode_covariates(model: CovariateModel) -> Record:
    return {"formula": model.formula, "ranges": model.ranges} | asdict(convert_design(model))


def _encode(value: object) -> object:
    """Convert to the types of JSON, with null for NaN and text for any other kind of label."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, float):
        return None if np.isnan(value) else value
    return value if isinstance(value, int | None) else str(value)


def _decode_array(
    record: Record, key: str, shape: tuple[int | str, ...], *, allow_null: bool = False
) -> Array:
    array = np.array(record[key], dtype=float)
    check_shape(key, array, shape)
    if np.isinf(array).any() or (np.isnan(array).any() and not allow_null):
        raise ValueError(f"{key} must be finite.")
    return array


def _decode_norm(record: Record) -> Norm:
    check_choice("method", record["method"], GUARANTEES)
    check_choice("side_count", record["side_count"], (1, 2))
    check_scalar("level", record["level"], 0, 1, closed=(False, False))
    options = record["preprocessing"]
    grid = _decode_array(record["axis"], "grid", ("points",))
    period = record["axis"]["period"] and float(record["axis"]["period"])
    harmonics = options["harmonics"] and int(options["harmonics"])
    signals = tuple(_decode_signal(**part["signal"]) for part in record["signals"])
    preprocessor = CurvePreprocessor(
        signals,
        Axis(str(record["axis"]["name"]), grid, period, smooth=bool(harmonics)),
        _decode_array(options, "points", grid.shape),
        _decode_array(options, "scan", ("points",)),
        harmonics,
        bool(options["center"]),
        _decode_array(options, "turns", (len(signals),), allow_null=True),
        _decode_array(options, "means", (len(signals), len(grid))),
    )
    labels, subjects = np.unique(_decode_array(record, "subjects", ("n",)), return_inverse=True)
    size = SampleSize(len(labels), len(subjects), len(grid))
    row = _decode_array(record, "mean_design_row", ("p",))
    shape = (len(row), len(preprocessor.scan))
    return Norm(
        [_decode_part(part, shape, size) for part in record["signals"]],
        subjects,
        preprocessor,
        record["level"],
        record["method"],
        size,
        row,
        record["covariates"] and _decode_covariates(record["covariates"], len(row)),
        [SampleNote(Finding[name]) for name in record["findings"]],
        bool(record["is_one_sided"]),
        record["side_count"],
    )


def _decode_signal(name: Hashable, side: Side | None, unit: str) -> Signal:
    check_choice("side", side, SIDES)
    return Signal(tuple(name) if isinstance(name, list) else name, side, str(unit))


def _decode_part(record: Record, shape: tuple[int, int], size: SampleSize) -> SignalNorm:
    variations = []
    for key, row_count in [("strides", size.curve_count), ("means", size.subject_count)]:
        sd = _decode_array(record[key], "sd", shape[1:])
        field = Field(**{name: float(value) for name, value in record[key]["field"].items()})
        if sd.min() < 0 or field.length < 0 or min(field.df, field.scale, field.point_count) <= 0:
            raise ValueError(f"The sd and the field of {key} must be positive.")
        statistics = _decode_array(record[key], "statistics", ("k", row_count), allow_null=True)
        variations.append(Variation(sd, field, statistics))
    check_scalar("subject_count", record["subject_count"], 1, integer=True)
    check_scalar("inverse_stride_count", record["inverse_stride_count"], 0, 1, closed=(False, True))
    return SignalNorm(
        record["subject_count"],
        float(_decode_array(record, "toe_off", (), allow_null=True)),
        _decode_array(record, "coef", shape),
        _decode_array(record, "cov_factor", (shape[0], shape[0])),
        variations[0],
        variations[1],
        record["inverse_stride_count"],
    )


def _decode_covariates(record: Record, column_count: int) -> CovariateModel:
    ranges, limits = (
        {name: tuple(_decode_array(record[key], name, (2,)).tolist()) for name in record["ranges"]}
        for key in ("ranges", "limits")
    )
    levels = {name: list(values) for name, values in record["levels"].items()}
    lengths = dict.fromkeys(ranges, "values") | {name: len(each) for name, each in levels.items()}
    tables = {
        name: _decode_array(record["tables"], name, (length, column_count))
        for name, length in lengths.items()
    }
    expressions = {int(key): value for key, value in record.get("expressions", {}).items()}
    design = StoredDesign(limits, levels, tables, expressions)
    design(draw_probes(limits, levels, 1))  # raises an error if an expression is damaged
    return CovariateModel(str(record["formula"]), design, ranges, limits, levels)
