import csv

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tubelib import read_table, write_table


def test_names_stay_text_and_numbers_stay_numbers(tmp_path):
    names = ["=1+1", "+hip", "-knee", "@SUM(A1)", " =2", "a;=3", "Hüfte", "-1.5", "-"]
    table = pd.DataFrame({"=joint": pd.Categorical(names), "y": -1.5}).rename_axis("@row")
    write_table(table, path := tmp_path / "band.csv", index=True)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    header, *rows = csv.reader(path.read_text(encoding="utf-8-sig").splitlines())
    assert header == ["'@row", "'=joint", "y"]
    assert [row[1] for row in rows] == [*("'" + name for name in names[:5]), "a;'=3", *names[6:]]
    assert {row[2] for row in rows} == {"-1.5"}
    assert list(table["=joint"]) == names


@pytest.mark.parametrize(
    "dtype", [object, "str", "string[pyarrow]", "category", pd.ArrowDtype(pa.string())]
)
def test_formulas_are_escaped_in_every_dtype_and_header_level(tmp_path, dtype):
    table = pd.DataFrame({("=a", "=b"): pd.Series(["=1+1", None], dtype=dtype), ("c", "d"): 1})
    write_table(table, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "'=a,c\n'=b,d\n'=1+1,1\n,1\n"


@pytest.mark.parametrize("build_frame", [pl.DataFrame, pa.table])
def test_polars_and_arrow_frames(tmp_path, build_frame):
    frame = build_frame({"name": ["=1+1", None], "count": [2**60 + 1, None], "y": [0.1, None]})
    write_table(frame, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == f"name,count,y\n'=1+1,{2**60 + 1},0.1\n,,\n"


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_floats_read_back_equal(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    times = [*values, *(1.7e9 + 3.001 * np.arange(200))]
    table = pd.DataFrame({"time": times, "single": np.float32(0.1)})
    write_table(table, path)
    pd.testing.assert_frame_equal(read_table(path), table.astype(float), check_exact=True)


def test_suffix_determines_the_format(tmp_path):
    table = pd.DataFrame({"x": [1], "y": [2]})
    with pytest.raises(ValueError, match=r"writes CSV, not \.xlsx"):
        write_table(table, tmp_path / "a.xlsx")
    write_table(table, tmp_path / "a.tsv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["x\ty\n1\t2\n"]
