"""The three layouts of curves in a plain table: long, a row for each, or a column for each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array, BoolArray, IntArray
from tubelib.inputs.signals import Side, parse_side
from tubelib.io.header import SUBJECT_NAMES, UNIT_NAMES, find_summaries
from tubelib.io.parsing import match_column_name, parse_number
from tubelib.io.tables import TypedTable, has_fractions
from tubelib.io.traces import (
    FRAME,
    PERCENT_NAMES,
    POINT,
    QUANTITY_NAMES,
    TIME_NAMES,
    SignalSelector,
    Trace,
)

type Layout = Literal["long", "rows", "columns", "visual3d"]

LABEL_ROLES = ("subject", "stride", "joint", "side")
FRAME_NAMES = r"(frame|sample|item|point)s?( ?(no|nr|number))?"
CLOCK_NAMES = [PERCENT_NAMES, TIME_NAMES, FRAME_NAMES]  # by priority; never signals
OTHER_AXIS_NAMES = ["hours?|minutes?|cycle", "age|day|week|month|year|x"]
STRIDE_NAMES = r"(trial|stride|cycle|step|rep(etition)?|curve|file)( ?(id|no|nr|number|name))?"
JOINT_NAMES = r"joint|variable|signal|channel|measure|gelenk|axis|component|plane"
SIDE_NAMES = r"side|seite|leg|limb|context"


class CurveKey(NamedTuple):
    """The labels that the rows of one curve share."""

    name: str
    subject: str | None
    side: Side | None
    joint: str


class LayoutReader:
    """A table with the role of each column: as the caller says, or else as its name does.

    Attributes
    ----------
    roles : dict
        The indices of the columns for "subject", "time", "stride", "joint" and "side".
    points : dict
        The stem and the number of each header such as 2.5 or knee_10, by index.
    measured, unassigned : list of int
        The numeric columns that have no role, and the text columns that have none.
    """

    def __init__(
        self, table: TypedTable, selector: SignalSelector, given: Mapping[str, list[str]]
    ) -> None:
        self.table = table
        requests = enumerate(map(selector.find_request, table.names))
        self._requested = {index for index, request in requests if request is not None}
        self.roles = {role: list(map(table.find_column, names)) for role, names in given.items()}
        taken = {index for indices in self.roles.values() for index in indices}
        self._free = {i: name for i, name in enumerate(table.names) if i not in taken}
        self._is_numeric = list(map(table.is_mostly_numeric, range(len(table.names))))
        self.points = self._find_points()
        self._assign_roles()
        if table.names[0] == "column 1" and table.names[-1] != f"column {len(table.names)}":
            self._free.pop(0, None)  # the index of a data frame, saved without a name
        self.measured = [index for index in self._free if self._is_numeric[index]]
        self.unassigned = [index for index in self._free if not self._is_numeric[index]]

    def _find_points(self) -> dict[int, tuple[str, float]]:
        points = {}
        for index, name in self._free.items():
            match = re.fullmatch(r"(\D*?)(-?\d[\d.,:eE+-]*) ?%?", name)
            if match and self._is_numeric[index] and match[1] != "column ":
                for number in sorted(parse_number(match[2])[0].values())[:1]:
                    points[index] = match[1].strip(" _"), number
        counts = Counter(stem for stem, _ in points.values())
        return {index: point for index, point in points.items() if counts[point[0]] >= 3}

    def _claim_columns(self, role: str, pattern: str, is_numeric: bool | None = None) -> None:
        for index, name in list(self._free.items()):
            is_signal = index in self.points or index in self._requested
            has_type = is_numeric in (None, self._is_numeric[index])
            if has_type and not is_signal and match_column_name(pattern, name):
                self.roles[role].append(index)
                del self._free[index]

    def _assign_roles(self) -> None:
        roles = self.roles
        names = self.table.names
        if not roles["subject"]:  # A bare ID may number the rows, so any other name precedes it.
            self._claim_columns("subject", f"(?!id$){SUBJECT_NAMES}")
        self._claim_columns("subject", "id")
        for index in [i for i in roles["subject"][1:] if not match_column_name("id", names[i])]:
            if not self._is_numeric[index]:
                self._free[index] = names[index]
        for pattern in CLOCK_NAMES:
            self._claim_columns("time", pattern, is_numeric=True)
        # Beside points and subjects, age is a covariate; beside z, x is a coordinate.
        if not ((self.points and roles["subject"]) or "z" in map(str.lower, names)):
            for pattern in OTHER_AXIS_NAMES:
                if not roles["time"]:
                    self._claim_columns("time", pattern, is_numeric=True)
        self._claim_columns("stride", STRIDE_NAMES)
        self._claim_columns("joint", JOINT_NAMES, is_numeric=False)
        self._claim_columns("side", SIDE_NAMES, is_numeric=False)
        self._claim_columns("side", "side")
        if not roles["subject"]:
            self._infer_subject_column()

    def _infer_subject_column(self) -> None:
        """Take the only text column as the subjects, unless it merely groups the rows."""
        table = self.table
        has_repeats = self.roles["stride"] or self.roles["side"] or self.roles["joint"]
        # In a row for each curve, up to 5 labels are more likely groups, such as sexes or sites.
        min_count = min(len(table), 3 if has_repeats else 6) if self.points else 2
        counts = {i: table.get_text(i).nunique() for i in self._free if not self._is_numeric[i]}
        candidates = [index for index, count in counts.items() if count >= min_count]
        if len(candidates) == 1:
            self.roles["subject"] = candidates
            del self._free[candidates[0]]
        elif self.points and any(counts[index] < len(table) for index in candidates):
            names = [table.names[index] for index in candidates]
            raise ValueError(f"Any of the columns {names} may hold the subjects; pass subject=.")

    def infer_layout(self, is_one_trial: bool) -> Layout:
        """Return the layout, or raise ValueError if the table is ambiguous."""
        table = self.table
        names = [table.names[index] for index in self.measured]
        has_labels = any(self.roles[role] for role in LABEL_ROLES)
        if table.names[0].upper() == "ITEM" and len(table.preamble) >= 4:
            return "visual3d"
        if repeated := [name for name, count in Counter(table.names).items() if count > 1]:
            raise ValueError(f"Several columns are called {repeated[0]!r}; give each its own name.")
        has_bare_points = any(not stem for stem, _ in self.points.values())
        if has_labels and (has_bare_points or (self.points and not self.roles["time"])):
            return "rows"
        if self.roles["time"]:
            has_quantities = any(re.search(QUANTITY_NAMES, name.lower()) for name in names)
            is_numbered = sum(bool(re.search(r"\d", name)) for name in names) > len(names) / 2
            is_requested = not self._requested.isdisjoint(self.measured)
            has_signals = is_requested or len(names) <= 1 or (has_quantities and not is_numbered)
            if has_labels or has_signals or pd.Index(self._read_axis()[1]).has_duplicates:
                return "long"
            other_count = len(names) - len(self.points) - len(find_summaries(names))
            is_quantity = re.match(QUANTITY_NAMES, names[0].lower())
            if is_numbered and not (has_bare_points and other_count > 0) and not is_quantity:
                return "columns"
            if is_one_trial:
                return "long"
        elif not has_labels and (is_one_trial or len(names) == 1):
            return "long"
        raise ValueError(
            f"The columns {table.names[:8]} do not determine the layout. Pass layout='rows' or "
            "layout='columns' if each row or column is a curve, or layout='long' if each row is a "
            "point and each column a joint; time= and subject= name those columns."
        )

    def read_long(self, file_name: str) -> Iterator[Trace]:
        """Read a row for each point, with a column for each joint or one that names the joint."""
        table = self.table
        axis, times = self._read_axis()
        groups = self._group_rows(file_name)
        if not self.roles["time"]:
            self._check_labels_are_constant(groups, self.unassigned)
        requested = [index for index in self._free if index in self._requested]
        columns = {index: table.to_numbers(index) for index in requested or self.measured}
        for index in list(columns) if len(columns) > 1 and not requested else []:
            if not any(np.ptp(np.nan_to_num(columns[index][rows])) for rows in groups.values()):
                table.notes.append(f"left out {table.names[index]!r}, constant along each curve")
                del columns[index]
        values = np.array(list(columns.values()), float).T
        units = tuple(self._find_unit(index) for index in columns)
        for key, rows in groups.items() if columns else ():
            rows = rows[np.argsort(times[rows], kind="stable")]
            is_repeated = np.diff(times[rows]) == 0
            if is_repeated.any():
                pair = rows[is_repeated.argmax() :][:2]
                raise ValueError(
                    f"Rows {table.row_numbers[pair].tolist()} both give curve {key.name!r} at "
                    f"{axis} = {times[pair[0]]:g}. Remove one, or name the column of "
                    f"{table.names[:8]} that distinguishes them as subject=, stride= or joint=."
                )
            joints = tuple(f"{key.joint} {table.names[index]}".strip() for index in columns)
            if self.roles["joint"] and len(columns) == 1:
                joints = (key.joint,)
            yield Trace(
                key.name, axis, times[rows], values[rows], joints, units, key.subject, key.side
            )

    def read_columns(self) -> Iterator[Trace]:
        """Read a column for each curve."""
        axis, times = self._read_axis()
        order = np.argsort(times)
        for index in self.measured:
            values = self.table.to_numbers(index)[order, None].astype(float)
            unit = self._find_unit(index)
            yield Trace(self.table.names[index], axis, times[order], values, ("",), (unit,))

    def read_rows(self) -> Iterator[Trace]:
        """Read a row for each curve, under a header of points such as 2.5 or knee_1."""
        table = self.table
        groups = self._group_rows("")
        points = self.points or {index: ("x", index) for index in self.measured}
        others = [index for index in self.measured if index not in points]
        if others:
            names = [table.names[index] for index in others[:8]]
            table.notes.append(f"left out {names}, which are not points of a curve")
        self._check_labels_are_constant(groups, [*self.unassigned, *others])
        columns_by_stem = defaultdict(list)
        for index in sorted(points, key=lambda index: points[index][1]):
            columns_by_stem[points[index][0]].append(index)
        for stem, columns in columns_by_stem.items():
            times = np.array([points[index][1] for index in columns], float)
            values = np.array([table.to_numbers(index) for index in columns], float).T
            axis = FRAME if stem and np.ptp(times) == len(times) - 1 else POINT
            axis = "percent" if "%" in table.names[columns[0]] else axis
            for key, rows in groups.items():
                joint = f"{key.joint} {stem}".strip() if len(columns_by_stem) > 1 else key.joint
                for number, row in enumerate(rows, 1):
                    name = f"{key.name} {number}" if len(rows) > 1 else key.name
                    name = name if key.name else f"row {table.row_numbers[row]}"
                    curve = values[row, :, None]
                    yield Trace(name, axis, times, curve, (joint,), ("",), key.subject, key.side)

    def _find_unit(self, index: int) -> str:
        """Return the unit in the row below the header, or in a name such as "knee (deg)"."""
        match = re.search(r"[(\[](.+)[)\]]$", self.table.names[index])
        is_unit = match and re.fullmatch(UNIT_NAMES, match[1].lower())
        return self.table.units[index].strip("([-])") or (match[1] if match and is_unit else "")

    def _read_axis(self) -> tuple[str, Array]:
        if not self.roles["time"]:
            return FRAME, np.arange(len(self.table), dtype=float)
        index = self.roles["time"][0]
        times = self.table.to_numbers(index).astype(float)
        self._check_no_missing(index, np.isfinite(times))
        name = self.table.names[index]
        return FRAME if match_column_name(FRAME_NAMES, name) else name, times

    def _group_rows(self, file_name: str) -> dict[CurveKey, IntArray]:
        """Return the rows of each curve, in the order of the file."""
        subjects, strides, joints, sides = map(self.roles.__getitem__, LABEL_ROLES)
        labels = {i: self.table.to_labels(i) for i in [*subjects[:1], *strides, *joints, *sides]}
        if not labels:
            return {CurveKey(file_name, None, None, ""): np.arange(len(self.table))}
        for index, column in labels.items():
            self._check_no_missing(index, pd.notna(column))
        frame = pd.DataFrame(labels)
        rows_by_labels = frame.groupby(list(labels), sort=False).indices
        row_sets = sorted(rows_by_labels.values(), key=lambda rows: rows[0])
        first_rows = frame.iloc[[rows[0] for rows in row_sets]].to_dict("records")
        groups: dict[CurveKey, IntArray] = {}
        for rows, cells in zip(row_sets, first_rows, strict=True):
            subject = cells[subjects[0]] if subjects else None
            parts = [f"{self.table.names[index].lower()} {cells[index]}" for index in strides]
            name = " ".join([subject or ("" if parts else file_name), *parts]).strip()
            side = parse_side(cells[sides[0]]) if sides else None
            # Sides such as "affected" are still separate signals, under their own names.
            joint = " ".join(cells[index] for index in [*joints, *sides[bool(side) :]])
            key = CurveKey(name, subject, side, joint)
            groups[key] = np.union1d(groups[key], rows) if key in groups else np.asarray(rows)
        return groups

    def _check_labels_are_constant(
        self, groups: dict[CurveKey, IntArray], columns: list[int]
    ) -> None:
        """Refuse to pool rows that a column of text or integers distinguishes."""
        for index in columns:
            numbers = self.table.get_parsed(index)
            if numbers is not None and has_fractions(numbers):
                continue  # a measurement, such as the speed of each stride
            codes, _ = self.table.get_text(index).factorize()
            for key, rows in groups.items():
                if key.name and np.ptp(codes[rows]):
                    name = self.table.names[index]
                    raise ValueError(
                        f"The rows of {key.name!r} differ in the column {name!r}. Pass "
                        f"joint={name!r} or side={name!r} if it distinguishes signals, "
                        f"stride={name!r} if it distinguishes repetitions, or subject={name!r}."
                    )

    def _check_no_missing(self, index: int, is_present: BoolArray) -> None:
        if not is_present.all():
            row_number = self.table.row_numbers[is_present.argmin()]
            name = self.table.names[index]
            raise ValueError(f"Row {row_number} has no {name!r}; fill it in, or remove the row.")
