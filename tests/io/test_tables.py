import gzip
import shutil
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mendelax.errors import InputError
from mendelax.io import text
from mendelax.io.tables import numbers, read_table
from mendelax.io.tsv import to_tsv

CLEAN = "name,x,y\na,0.5,-1e-3\nb,NA,2\nc,1.25,3\n"
SAVED_AS = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "aligned": "  name     x      y \n     a   0.5  -1e-3 \n     b    NA      2 \n c 1.25\t3\n",
    "padded": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "title": "Table 1: x and y, by name\n\n" + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN + ",,\n",
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "comments": "# by hand\n" + CLEAN.replace("b,", "# z,9,9\nb,") + "# end\n",
    "commented header": "# " + CLEAN,
    "footnote": CLEAN + "\nSource: supplement 2\n",
    "note of two lines": 'name,x,y,note\na,0.5,-1e-3,"one\ntwo"\nb,NA,2,"x"\nc,1.25,3,\n',
    "upper case": CLEAN.replace("name,x,y", "Name,X,Y"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "header twice": CLEAN.replace("c,", "name,x,y\nc,"),
    "R row names": '"name" "x" "y"\n"1" "a" 0.5 -1e-3\n"2" "b" NA 2\n"3" "c" 1.25 3\n',
    "typographic minus": CLEAN.replace("-1e-3", "−1×10−3"),
}


def write(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_is_clean_table(frame):
    assert frame["name"].to_list() == ["a", "b", "c"]
    np.testing.assert_array_equal(numbers(frame, "x", "t"), [0.5, np.nan, 1.25])
    np.testing.assert_array_equal(numbers(frame, "y", "t"), [-0.001, 2, 3])


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, way):
    assert_is_clean_table(read_table(write(tmp_path, SAVED_AS[way]), expected=["name", "x", "y"]))


def test_compressed_parquet_and_frames_read_like_text(tmp_path):
    frame = pd.read_csv(write(tmp_path, CLEAN))
    polars = pl.read_csv(CLEAN.encode(), null_values="NA")
    polars.write_parquet(tmp_path / "t.parquet")
    members = gzip.compress(CLEAN[:14].encode()) + gzip.compress(CLEAN[14:].encode())
    packed = write(tmp_path, members, "t.csv.gz")
    for source in (frame, frame.set_index("name"), polars, tmp_path / "t.parquet", packed):
        assert_is_clean_table(read_table(source))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells but the header has 3"),
        ("x,y,z\n1,2,3\n4,5,6,7\n8,9\n1,2,3\n", "line 3 has 4 cells"),
        ("x,y,z\n1,2,3\n4,5,6\n7,8", "truncated"),
        ("x,y\n1,2\n3,oops\n", "column 'y' has 'oops' in data row 2"),
        ('x,y\n1,"1,234"\n', "decimals or thousands"),
        ("x,y,y\n1,2,3\n", "twice"),
        (b"x,y\n\x81\x8d,2\n", "not text in UTF-8"),
        ("x,y\n1,2\n".encode("utf-16-le"), "NUL bytes"),
        (gzip.compress(CLEAN.encode() * 50, mtime=0)[:-12], "truncated"),
    ],
)
def test_bad_tables_are_refused_by_file_and_cause(tmp_path, content, cause):
    path = write(tmp_path, content, "bad.txt")
    with pytest.raises(InputError, match=rf"bad\.txt.*{cause}"):
        numbers(read_table(path, expected=["x", "y"]), "y", str(path))


@pytest.mark.skipif(not shutil.which("bgzip"), reason="needs bgzip")
def test_bgzip_cut_between_blocks_is_refused(tmp_path):
    whole = subprocess.run(["bgzip"], input=CLEAN.encode(), capture_output=True, check=True).stdout
    assert_is_clean_table(read_table(write(tmp_path, whole, "t.bgz")))
    with pytest.raises(InputError, match="end-of-file marker"):
        read_table(write(tmp_path, whole[:-28], "t.bgz"))


def test_a_faulty_line_is_numbered_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text.blocks, "__defaults__", (50,))
    lines = ["x,y", *(f"{k},{k}" for k in range(100))]
    assert numbers(read_table(write(tmp_path, "\n".join(lines))), "y", "t").sum() == 4950
    lines[80] = "1,2,3"
    with pytest.raises(InputError, match="line 81 has 3 cells"):
        read_table(write(tmp_path, "\n".join(lines)))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0.25", "1,234", "1,234,567.5"], [0.25, 1234, 1234567.5]),
        (["0,25", "1,234", "1.234", "1.234.567,5"], [0.25, 1.234, 1234, 1234567.5]),
        (["1.234", "12 345", "5%", "1.5D-3", "#N/A"], [1.234, 12345, 0.05, 0.0015, np.nan]),
    ],
)
def test_other_numbers_settle_what_a_comma_means(cells, values):
    np.testing.assert_array_equal(numbers(pl.DataFrame({"x": cells}), "x", "t"), values)


def test_formulas_are_written_as_text():
    frame = pl.DataFrame({"=a": ["=cmd", "@x", "-1+2", None], "b": [-1.5, np.nan, 0.1, 2.0]})
    assert to_tsv(frame) == "'=a\tb\n'=cmd\t-1.5\n'@x\tNA\n'-1+2\t0.1\nNA\t2.0\n"


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.text("=+-@'\"<>#, \té1a", min_size=1, max_size=6).map(str.strip).filter(bool),
            st.floats(allow_nan=False),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_what_is_written_reads_back_exactly(tmp_path_factory, rows):
    frame = pl.DataFrame(rows, schema=["name", "x"], orient="row")
    back = read_table(write(tmp_path_factory.mktemp("t"), to_tsv(frame)), expected=["name", "x"])
    assert list(zip(back["name"], numbers(back, "x", "t"), strict=True)) == rows
