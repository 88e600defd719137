import io
import zipfile
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tubelib as tl
from tubelib.io import delimited

CLEAN = "group,dose,y\ncontrol,1.5,1234.5\ntreated,2,-0.25\ncontrol,3,7\ntreated,4,8\n"
EXPECTED = pd.read_csv(io.StringIO(CLEAN))
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tl.read_table(path, **options)

    return write_and_read


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


VARIANTS = {
    "semicolons and decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": EXPECTED.to_csv(index=False, quoting=1),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "UTF-8 with a mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows title": ("Größe, März;;\r\n\r\n" + GERMAN).encode("cp1252"),
    "numpy's header": "# " + CLEAN.replace(",", " "),
    "sep line": "sep=;\n" + GERMAN,
    "metadata": "# exported 2024-01-03\nRate,100\n" + CLEAN,
    "groups above names": "Details,Values,\n" + CLEAN,
    "units below names": CLEAN.replace("y\n", "y\n,mg,kg\n"),
    "empty rows and columns": CLEAN.replace("\n", ",\n,,,\n \n"),
    "totals and a footnote": CLEAN + "Total,10.5,1249.25\nSource: the lab\n",
    "remarks between rows": CLEAN.replace("control,3", "# day 2\n,,redone\ncontrol,3"),
    "header repeated": CLEAN.replace("control,3", "group,dose,y\ncontrol,3"),
    "header and units repeated": CLEAN.replace("y\n", "y\n,mg,kg\n").replace(
        "control,3", "group,dose,y\n,mg,kg\ncontrol,3"
    ),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands spaces": GERMAN.replace("1234,5", "1\u00a0234,5"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "accountant's minus": CLEAN.replace("-0.25", "(0.25)"),
    "unit in a cell": CLEAN.replace("1.5,", "1.5 mg,"),
    "line break in a cell": CLEAN.replace("dose,", '"dose\n",'),
    "letter case": CLEAN.replace("control,3", "CONTROL,3"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_resaved_file_equals_the_clean_one(read_content, variant):
    pd.testing.assert_frame_equal(read_content(VARIANTS[variant]), EXPECTED, check_dtype=False)


@pytest.mark.parametrize(
    "first, second",
    [
        ("2024-02-01", "2024-01-31"),
        ("01/02/2024", "31/01/2024"),
        ("2/1/24", "1/31/24"),
        ("01.02.2024", "31.01.2024"),
        ("2024/02/01", "2024-01-31 00:00"),
        ("1 Feb 2024", "January 31, 2024"),
        ("01-Feb-24", "31/01/2024"),
    ],
)
def test_date_spellings(read_content, first, second):
    days = read_content(f"day;y\n{first};1\n{second};2\n;3\n").day
    assert list(days) == [pd.Timestamp(2024, 2, 1), pd.Timestamp(2024, 1, 31), pd.NaT]


def test_dates_across_a_daylight_saving_transition(read_content):
    days = read_content("day,y\n2024-03-31T01:00+01:00,1\n2024-03-31T03:00+02:00,2\n").day
    assert days[1] - days[0] == pd.Timedelta(hours=1)


@pytest.mark.parametrize(
    "content, options, first",
    [
        ("x;y\n1,234;1\n12;2\n", {"decimal": ","}, 1.234),
        ("x;y\n1.234;1\n12;2\n", {"decimal": ","}, 1234),
        ('x,y\n"1,234",1\n12,2\n', {"decimal": "."}, 1234),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", {"dayfirst": True}, pd.Timestamp(2024, 2, 1)),
        ("x,y\n24-01-15,1\n25-01-15,2\n", {"dayfirst": True}, pd.Timestamp(2015, 1, 24)),
        ("x,y\nAa,1\naa,2\n", {"ignore_case": False}, "Aa"),
        ("x,y\nM,1\nm,2\nm,3\n", {"ignore_case": True}, "m"),
        ("x,y\n1,1\n2,2\n3a,3\n", {"text": "x"}, "1"),
        ("x,y\n1,1\nlost,2\n3,3\n", {"na_values": ["lost"]}, 1),
        ("7,3\n5,2\n", {"header": False}, 7),
        ("lab,Oslo\nx,y\n5,2\n6,1\n", {"header": 2}, 5),
        (
            "x;y\nЖизнь;1\nђ;2\n".encode("cp1251"),
            {"encoding": "cp1251"},
            "Жизнь",
        ),
    ],
)
def test_an_ambiguous_file_names_the_argument_that_resolves_it(
    read_content, content, options, first
):
    with pytest.raises(ValueError, match=f"data.csv: .*{next(iter(options))}="):
        read_content(content)
    assert read_content(content, **options).iloc[0, 0] == first


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "Row 2 has more cells"),
        ('x,y\n"a,1\nb,2\n', "quotation mark"),
        ("x,y\n59:30,1\n59:50,2\n1:00:10,3\n", "mixes the units"),
        ("x,y\n5,1\n7,2\n10²,3\n", "'10²' is not a number"),
        ("x,y\n" + "1,2\n" * 300 + "1,2,3\n", "Row 302 has more cells"),
        ("x,y\n2024-01-31,1\n2024,2\n2024-02-02,3\n", "'2024' is not a date"),
        ("x,x\n1,2\n", "2 columns are called 'x'"),
        ("x,y\n1,2\n\n2,<0.1\n3,4\n", "Row 4, column 'y': '<0.1' is not a number"),
        ("x,y\n2024-02-30,1\n2024-02-01,2\n", "'2024-02-30' is not a date"),
        ("x,y\n31/01/2024,1\n01/31/2024,2\n", "day or the month"),
        ("x,y\n1,2\n3,4\n\nu,v,w\n5,6,7\n", "data above a header in row 5"),
        (bytes(range(256)) * 8, "not text"),
    ],
)
def test_invalid_file_raises_value_error(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content)


def test_labels_stay_labels_and_gaps_stay_gaps(read_content):
    table = read_content("id,run,region,y\n007,1_2,NA,#DIV/0!\n7,1_3,EU,2\n008,2_1,EU,\n")
    assert table.iloc[0, :3].tolist() == ["007", "1_2", "NA"]
    np.testing.assert_array_equal(table.y, [np.nan, 2, np.nan])


@pytest.mark.parametrize("last", ["SD,1,a", "Bob Ray,,", "Bob,1,average"])
def test_a_last_row_is_not_mistaken_for_a_total_or_a_footnote(read_content, last):
    assert len(read_content(f"name,y,grade\nAnn,1,low\nCy,2,high\n{last}\n")) == 3


def test_booleans_compact_dates_and_clock_times(read_content):
    table = read_content("ok,Date,t\nTRUE,20240131,08:30\nfalse,20240201,9:00\n")
    assert table.iloc[0].tolist() == [True, pd.Timestamp(2024, 1, 31), 8.5]


def test_a_code_for_missing_values(read_content):
    assert read_content("x,y\n1,-999\n2,5\n", na_values=[-999]).y.isna().tolist() == [True, False]


def test_a_formula_finds_its_columns_in_any_case_and_ignores_errors_elsewhere(read_content):
    content = "DOSE (MG),Y,c,age\n1,2,a,4\n2,3,b,5 or 6\n3,5,a,7\n"
    table = read_content(content, formula="y ~ bs(`Dose (mg)`, df=3) + C(c)")
    assert list(table) == ["Dose (mg)", "y", "c", "age"]
    assert table.y.tolist() == [2, 3, 5]
    with pytest.raises(ValueError, match="'5 or 6' is not a number"):
        read_content(content, formula="y ~ Age")


def test_excel(tmp_path):
    day = pd.Timestamp(2024, 2, 1)
    rows = [["Trial 7"], [], [None, "day", "y"], [None, day, 1.234], [None, day, "2,5"]]
    path = write_workbook(tmp_path / "a.XLSX", notes=[["About"], ["this file"]], data=rows)
    assert tl.read_table(path).to_dict("list") == {"day": [day, day], "y": [1.234, 2.5]}
    write_workbook(path, first=rows, second=rows)
    with pytest.raises(ValueError, match=r"\['first', 'second'\].*sheet="):
        tl.read_table(path)
    assert tl.read_table(path, sheet="second", decimal=",").y[0] == 1.234
    path.write_text("not a workbook")
    with pytest.raises(ValueError, match="cannot be opened"):
        tl.read_table(path)


def test_size_limits(read_content, tmp_path, monkeypatch):
    with (path := tmp_path / "large.csv").open("wb") as file:
        file.truncate(delimited.MAX_BYTE_COUNT + 1)
    with pytest.raises(ValueError, match="above the limit of 250,000,000"):
        tl.read_table(path)
    with pytest.raises(ValueError, match="cell count"):
        read_content("x,y\n" + "1,2\n" * 1000 + "," * 90_000)

    book = openpyxl.Workbook()
    book.active["A1"] = "x"
    book.active["XFD1048576"] = "distant"
    book.save(path := tmp_path / "corner.xlsx")
    with pytest.raises(ValueError, match="up to XFD1048576"):
        tl.read_table(path)

    monkeypatch.setattr(delimited, "MAX_BYTE_COUNT", 10**4)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 10**5)
    with pytest.raises(ValueError, match="unpacked size"):
        tl.read_table(path)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.lists(st.tuples(*[st.floats(-1e9, 1e9).map(lambda x: round(x, 3))] * 2), min_size=1),
    st.sampled_from([",.", ";,", "\t,", "\t.", ";.", ",,"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "Messung März\n\n", "Knee, left; 100 Hz\n\n"]),
)
def test_numbers_round_trip_or_the_decimal_mark_is_requested(
    tmp_path_factory, rows, marks, code, title
):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    table = pd.DataFrame(rows, columns=["x", "y"])
    path.write_text(title + table.to_csv(sep=marks[0], decimal=marks[1], index=False), code)
    try:
        result = tl.read_table(path)
    except ValueError as error:
        assert "decimal=" in str(error)
        result = tl.read_table(path, decimal=marks[1])
    pd.testing.assert_frame_equal(result, table, check_exact=True)


def test_unicode_full_of_symbols_is_not_taken_for_windows_text(read_content):
    table = read_content("x,y\n" + "".join(f"{i},\u2212{i}\n" for i in range(300)))
    assert table.y.tolist() == list(range(0, -300, -1)) and not table.attrs["notes"]
    assert read_content("x,unit\n0,°C\n1,°C\n").unit.tolist() == ["°C", "°C"]


def test_superscripts_are_not_digits(read_content):
    table = read_content(
        "dilution,area (m²)\n10²,1\n10³,2\n1½,3\n", columns=["dilution", "area (m2)"]
    )
    assert table.dilution.tolist() == ["10²", "10³", "1½"]


@pytest.mark.parametrize("texts", [("7/22/65", "7/22/29"), ("22-Jul-65", "22 Jul 29")])
def test_two_digit_years_follow_excel(read_content, texts):
    days = read_content("day,y\n{},1\n{},2\n".format(*texts)).day
    assert days.tolist() == [pd.Timestamp(1965, 7, 22), pd.Timestamp(2029, 7, 22)]


def test_excel_durations_above_24_hours(tmp_path):
    rows = [["t", "y"], *([timedelta(hours=hours), 1] for hours in (1.5, 23, 26.25, 120))]
    table = tl.read_table(write_workbook(tmp_path / "a.xlsx", data=rows))
    assert table.t.tolist() == [1.5, 23, 26.25, 120]


@pytest.mark.parametrize("position", [0, 30, 400])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [("01234", "01234"), ("1.234,5", 1234.5), ("3 mg", 3), ("1" * 25, "1" * 25)],
)
def test_conversion_does_not_depend_on_the_row_order(read_content, position, cell, expected):
    cells = [str(10_000 + number) for number in range(400)]
    cells.insert(position, cell)
    assert read_content("x;y\n" + "".join(f"{x};1\n" for x in cells)).x[position] == expected


def test_decimal_mark_is_found_below_the_first_rows(read_content):
    table = read_content("x;y\n" + "1,250;1\n" * 300 + "2;0,5\n")
    assert table.x[0] == 1.25


def test_declared_separator_is_obeyed(read_content):
    table = read_content("sep=,\nname,y\na;b,1\nc;d,2\ne;f,3\n")
    assert table.to_dict("list") == {"name": ["a;b", "c;d", "e;f"], "y": [1, 2, 3]}


def test_rows_of_missing_markers_are_data(read_content):
    table = read_content("group,y\na,1\na,2\na,3\nb,NA\n\n,NA\na,4\n")
    np.testing.assert_array_equal(table.y, [1, 2, 3, np.nan, np.nan, 4])


def test_clean_file_equals_the_result_of_pandas(read_content):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": rng.integers(99, size=500), "y": rng.normal(size=500)})
    frame["group"] = rng.choice(["low", "high", None], 500)
    frame["day"] = pd.date_range("2024-01-01", periods=500, freq="h")
    content = frame.to_csv(index=False)
    expected = pd.read_csv(io.StringIO(content), parse_dates=["day"])
    pd.testing.assert_frame_equal(read_content(content), expected, check_exact=True)


def test_unknown_option_raises_type_error(read_content):
    with pytest.raises(TypeError, match="delimiter"):
        read_content(CLEAN, delimiter=",")


@pytest.mark.parametrize(
    ("cell", "expected"), [("id7", "ID7"), ("ID7.", "ID7"), (" ID7", "ID7"), ("ID\u200b7", "ID7")]
)
def test_a_late_variant_among_distinct_labels_is_unified(read_content, cell, expected):
    labels = [*(f"ID{number}" for number in range(500)), "ID7", cell]
    table = read_content("name,y\n" + "".join(f"{label},1\n" for label in labels))
    assert table.name.tolist() == [*labels[:-1], expected]


def test_type_of_a_sparse_column_is_inferred_from_its_few_cells(read_content):
    table = read_content("x,y\n" + "1,2\n" * 150 + "1,\n" * 50_000 + "1,3 mg\n")
    assert table.y.sum() == 303
    assert read_content("x,y\n" + "1,\n" * 50_000 + "1,low\n").y.dropna().tolist() == ["low"]


def test_mixed_line_ends(read_content):
    assert read_content("x,y\r\n1,2\r3,4\n5,6\n").y.tolist() == [2, 4, 6]
