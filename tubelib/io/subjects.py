"""Finding subjects, joints and sides in the names of files and curves."""

import posixpath
import re
from collections.abc import Mapping

from tubelib.inputs.curves import format_truncated_list
from tubelib.inputs.signals import parse_sides
from tubelib.io.header import SUBJECT_NAMES
from tubelib.io.parsing import match_column_name
from tubelib.io.traces import QUANTITY_NAMES, Trace, find_bilateral_names, split_side

_TRIAL_WORDS = r"(?i:trial|stride|walk|gait|run|rep|cycle|step)"
_TRIAL_PATTERN = re.compile(rf"^(.+?)(/.*|([ _.-]+|(?<=\d)){_TRIAL_WORDS}[ _-]?\d.*)$")
_SUFFIX_PATTERN = re.compile(r"[_.-][^_.-]*$| \S*\d\S*$|(?<=\d)[a-zA-Z]+\d*$")
_TRIAL_TAIL_PATTERN = re.compile(
    rf"(?i)[\W_]*(?<![a-z])({_TRIAL_WORDS}|curve|row|column|dynamic)(s|n?ing)?(?![a-z]).*|/.*"
)
MAX_TRIAL_COUNT = 20  # of one patient; more files such as boy1, boy2, ... are numbered subjects


def assign_subjects(
    traces: list[Trace],
    recorded: Mapping[str, str],
    pattern: str | None,
    is_patient: bool,
    notes: list[str],
) -> list[Trace]:
    """Take subjects from a column, or else from the `recorded` subject of each name, or names."""
    if all(trace.subject for trace in traces):
        return traces
    if is_patient and not pattern:
        return _assign_patients(traces, recorded, notes)
    # The subjects that recordings name count only if they group the files of a flat directory.
    is_grouping = all(recorded.values()) and 1 < len(set(recorded.values())) < len(recorded)
    if is_grouping and not pattern and not any("/" in name for name in recorded):
        notes.append("subjects are those that the files record")
        return [trace._replace(subject=recorded[trace.name]) for trace in traces]
    traces = _parse_names(traces, pattern)
    example = next((trace for trace in reversed(traces) if trace.subject != trace.name), None)
    if example:
        notes.append(f"subjects come from names: {example.subject!r} for {example.name!r}")
    return traces


def _parse_names(traces: list[Trace], pattern: str | None) -> list[Trace]:
    """Find subjects in names such as S01/walk or S01_trial2. S01_a needs the caller's `pattern`."""
    try:
        compiled = re.compile(pattern) if pattern else _TRIAL_PATTERN
    except re.error as error:
        raise ValueError(f"pattern={pattern!r} is not a regular expression: {error}.") from None
    directories = {posixpath.dirname(trace.name.lstrip("/")) for trace in traces}
    common_directory = posixpath.commonpath(directories) + "/"
    names = [trace.name.lstrip("/").removeprefix(common_directory) for trace in traces]
    has_sides = "side" not in compiled.groupindex and bool(find_bilateral_names(names))
    labelled = [
        _label_trace(trace._replace(name=name), compiled, has_sides)
        for trace, name in zip(traces, names, strict=True)
    ]
    if not pattern:
        _check_directories({trace.name for trace in labelled})
        _check_subjects({str(trace.subject) for trace in labelled})
    return labelled


def _assign_patients(
    traces: list[Trace], recorded: Mapping[str, str], notes: list[str]
) -> list[Trace]:
    """Give all traces one subject, unless their recordings or their names show several."""
    subjects = [recorded.get(trace.name, "") for trace in traces]
    traces = _parse_names(traces, "(.*)")
    names = sorted({str(trace.subject) for trace in traces})
    if len(names) == 1:
        return traces
    if len(set(subjects) - {""}) < 2:
        subjects = [_find_patient(str(trace.subject), len(names)) for trace in traces]
    if len(set(subjects)) == 1:
        notes.append(f"took each of {format_truncated_list(names, 5)} as a trial of one patient")
    pairs = zip(traces, subjects, strict=True)
    return [trace._replace(subject=subject or "patient") for trace, subject in pairs]


def _find_patient(name: str, name_count: int) -> str:
    """Return "S01" for S01 and S01_walk2, "Ann" for Ann/visit and Ann02, and "" for walk2."""
    if _TRIAL_TAIL_PATTERN.search(name):
        return _TRIAL_TAIL_PATTERN.sub("", name)
    stem = re.sub(r"[ _.-]*\d+$", "", name)
    is_subject_number = stem and match_column_name(f"{SUBJECT_NAMES}|s|p|pt|sub", stem)
    return name if is_subject_number or name_count > MAX_TRIAL_COUNT else stem


def _label_trace(trace: Trace, pattern: re.Pattern[str], has_sides: bool) -> Trace:
    """Move the subject, the side and the joint from the name of a trace to its fields."""
    name = trace.name
    side = trace.side
    if has_sides and not side:
        name, side = split_side(name)
    if pattern is _TRIAL_PATTERN:
        subject = pattern.sub(r"\1", name)
        return trace._replace(name=name, subject=trace.subject or subject, side=side)
    match = pattern.search(trace.name)
    if not (match and match.lastindex):
        raise ValueError(
            f"pattern={pattern.pattern!r} has no group, ( ), that matches {trace.name!r}."
        )
    groups = match.groupdict()
    subject = groups.get("subject", match[1])
    if side != trace.side:
        subject = split_side(subject)[0]
    spans = [range(*match.span(role)) for role in ("joint", "side") if groups.get(role)]
    if spans:
        kept = (c for i, c in enumerate(trace.name) if not any(i in span for span in spans))
        name = "".join(kept).strip(" _/-")
    if groups.get("side"):
        (side,) = parse_sides([groups["side"]])
    if groups.get("joint"):
        joints = [f"{groups['joint']} {joint}" for joint in trace.joints]
        trace = trace._replace(joints=tuple(joints if len(joints) > 1 else [groups["joint"]]))
    return trace._replace(name=name, subject=trace.subject or subject, side=side)


def _check_directories(paths: set[str]) -> None:
    """Refuse directories whose entries have unique names, as subjects do and trials do not."""
    pairs = {tuple(path.split("/")[:2]) for path in paths if "/" in path}
    own_names = {
        name
        for directory, name in pairs
        if not re.search(rf"{_TRIAL_WORDS}|{re.escape(directory)}(?!\d)", name)
    }
    if len(own_names) == len(pairs) > len({directory for directory, _ in pairs}):
        raise ValueError(
            f"In names such as {min(paths)!r} the directory may be a subject or a group of them. "
            "Pass pattern='([^/]*)/' for the first, or pattern='([^/]*/[^/]*)' for the second."
        )


def _check_subjects(subjects: set[str]) -> None:
    """Refuse names that may be joints, or several curves of each subject, as Ann_a or Ann2 may."""
    stems = {_SUFFIX_PATTERN.sub("", name) for name in subjects}
    prefixes = {name.rstrip("0123456789") for name in subjects}  # Two, as boy and girl, are groups.
    are_joints = len(subjects) > 1 and all(match_column_name(QUANTITY_NAMES, s) for s in subjects)
    if 1 < len(stems) < len(subjects) or 2 < len(prefixes) <= len(subjects) / 2 or are_joints:
        raise ValueError(
            f"Names such as {sorted(subjects)[:4]} may be subjects, or several curves of each. "
            "Pass pattern='(.*)' for the first, or one whose group is the subject, such as "
            "'(.*)_'; a group (?P<joint>...) finds joints. If a column holds them, pass subject=."
        )
