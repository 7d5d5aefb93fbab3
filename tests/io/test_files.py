"""Files as people have them: Excel's encodings, workbooks and archives."""

import gzip
import hashlib
import os
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import polars as pl
import pytest

import mendelax as mx
from mendelax.errors import InputError
from mendelax.io import files
from mendelax.io.files import file_behind, short_name
from mendelax.io.ld_matrix import read_matrix
from mendelax.io.plink_lists import variant_file
from mendelax.io.tables import numbers, read_table

FAULTS = Path(__file__).parents[1] / "faults"
OFFICE = "http://schemas.openxmlformats.org"


def write_workbook(path, sheets):
    """The least that makes an .xlsx. `sheets` has the rows of each sheet, by its name."""

    def cell(value, column, row):
        place = f"{chr(65 + column)}{row + 1}"
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "" if value is None else f'<c r="{place}"><v>{value!r}</v></c>'

    listing = links = ""
    with zipfile.ZipFile(path, "w") as book:
        for k, (name, rows) in enumerate(sheets.items(), start=1):
            data = "".join(
                f'<row r="{r + 1}">{"".join(cell(v, c, r) for c, v in enumerate(row))}</row>'
                for r, row in enumerate(rows)
            )
            sheet = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            book.writestr(f"xl/worksheets/sheet{k}.xml", sheet)
            listing += f'<sheet name="{name}" sheetId="{k}" r:id="r{k}"/>'
            links += (
                f'<Relationship Id="r{k}" Target="worksheets/sheet{k}.xml" '
                f'Type="{OFFICE}/officeDocument/2006/relationships/worksheet"/>'
            )
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{OFFICE}/officeDocument/2006/relationships">'
            f"<sheets>{listing}</sheets></workbook>",
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        book.writestr(
            "_rels/.rels",
            '<Relationships><Relationship Id="r0" Target="xl/workbook.xml" '
            f'Type="{OFFICE}/officeDocument/2006/relationships/officeDocument"/></Relationships>',
        )
    return path


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("seed", range(6))
def test_a_table_keeps_every_digit_and_letter_however_it_is_saved(tmp_path, seed):
    random = np.random.default_rng(seed)
    names = random.choice(["Sjögren", "Ménière’s", "µg/L", "IL–6", "Å", "+-?+", "007"], 5).tolist()
    values = (random.normal(size=5) * 10.0 ** random.integers(-30, 9, 5)).tolist()
    frame = pl.DataFrame({"name": names, "x": values})
    rows = [("Table S1, by name",), (), frame.columns, *frame.rows()]
    paths = [
        write_workbook(tmp_path / "a.xlsx", {"Notes": [("See",), ("S1",)], "S1": rows, "e": []}),
        write_zip(tmp_path / "a.zip", {"d/t.csv": frame.write_csv(), "README.txt": "x"}),
        write_zip(tmp_path / "b.zip", {"t.gz": gzip.compress(frame.write_csv().encode("cp1252"))}),
    ]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        text = frame.write_csv(separator=random.choice(list("\t,;")), line_terminator="\r\n")
        paths.append(tmp_path / f"{encoding}.xls")
        paths[-1].write_bytes(text.encode(encoding))
    for path in paths:
        back = read_table(path, expected=frame.columns)
        assert (back["name"].to_list(), numbers(back, "x", "t").tolist()) == (names, values), path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("start", range(60, 68))
def test_the_part_that_gives_the_encoding_may_end_anywhere(tmp_path, monkeypatch, encoding, start):
    monkeypatch.setattr(files, "_BYTES_FOR_ENCODING", start)
    (tmp_path / "t").write_bytes(("name,x\n" + "身高−×,1\n" * 30).encode(encoding))
    assert read_table(tmp_path / "t")["name"].to_list() == ["身高−×"] * 30


def test_one_of_several_tables_is_named_after_the_path(tmp_path):
    book = write_workbook(
        tmp_path / "b.xlsx", {"S1": [("x", "y"), (1, 2)], "LD #1.5": [(1, -0.5), (-0.5, 1)]}
    )
    archive = write_zip(tmp_path / "d.zip", {"a.csv": "x,y\n1,2\n", "d/b.csv": "x,y\n3,4\n"})
    with pytest.raises(InputError, match=r'2 tables.*"b\.xlsx#S1".*S1, LD #1\.5'):
        read_table(book)
    with pytest.raises(InputError, match=r'"d\.zip#a\.csv"'):
        read_table(archive)
    with pytest.raises(InputError, match="has no sheet 'S2'"):
        read_table(f"{book}#S2")
    assert read_table(f"{book}#s1").rows() == [("1", "2")]
    assert read_table(f"{archive}#d/b.csv").rows() == [("3", "4")]
    assert read_matrix(sheet := Path(f"{book}#LD #1.5")).values.tolist() == [[1, -0.5], [-0.5, 1]]
    assert (file_behind(sheet), short_name(sheet)) == (book, "LD #1.5")


@pytest.mark.parametrize("name", ["supplement.xlsx", "download.zip"])
def test_a_download_that_was_cut_short_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes((FAULTS / "spreadsheet-files" / name).read_bytes()[:200])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_table(tmp_path / name)


def test_a_workbook_past_the_limit_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "MOST_WORKBOOK_BYTES", 100)
    with pytest.raises(InputError, match="limit for a workbook"):
        read_table(write_workbook(tmp_path / "b.xlsx", {"S1": [("x", "y"), (1, 2)]}))


def test_a_list_of_variants_may_be_unicode_text(tmp_path):
    (tmp_path / "a.bim").write_bytes("1\trs1\t0\t400\tA\tG\n".encode("utf-16"))
    assert variant_file(tmp_path / "a.bim")[0].collect().rows() == [("1", "rs1", 400, "A", "G")]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_name_need_not_be_utf8(tmp_path, suffix):
    path = tmp_path / os.fsdecode(b"gr\xf6\xdfe." + suffix.encode())
    with path.open("wb") as file:
        getattr(pl.DataFrame({"x": ["a"], "y": ["1"]}), f"write_{suffix}")(file)
    assert read_table(path).rows() == [("a", "1")]
    assert short_name(path) == r"gr\xf6\xdfe"


def test_a_run_records_the_workbook_behind_a_sheet(command, tmp_path):
    rows = [
        ["Title"],
        ["bx", "sx", "by", "sy"],
        *([k / 10, 0.001, k / 20, 0.01] for k in (1, 2, 3)),
    ]
    path = tmp_path / os.fsdecode(b"caf\xe9.xlsx")
    book = write_workbook(path, {"Other": rows[:3], "Table 2": rows})
    _, table, _ = command("mr", f"{book}#Table 2", "--method", "ivw", "--out", tmp_path / "out")
    assert table.select("n_variants", "estimate").row(0) == (3, pytest.approx(0.5))
    assert hashlib.sha256(book.read_bytes()).hexdigest() in (tmp_path / "out/run.json").read_text()


def test_gwas_files_may_be_sheets_of_one_workbook(command, tmp_path):
    x, y = (
        pl.read_csv(FAULTS / f"trait-column-unknown-name/{k}.tsv", separator="\t") for k in "xy"
    )
    sheets = {"P1": x[:3].drop("Target"), "P2": x[3:].drop("Target"), "CHD": y}
    book = write_workbook(
        tmp_path / "b.xlsx", {k: [v.columns, *v.rows()] for k, v in sheets.items()}
    )
    p1, p2, chd = (f"{book}#{name}" for name in sheets)
    _, one, _ = command("mr", "--exposure", p2, "--outcome", chd, "--method", "ivw")
    assert one.select("exposure", "estimate").row(0) == ("P2", pytest.approx(-0.5))
    both = mx.screen([p1, p2], chd, methods="ivw", out=tmp_path / "out").table.sort("exposure")
    assert both["estimate"].to_list() == pytest.approx([0.5, -0.5])
    assert hashlib.sha256(book.read_bytes()).hexdigest() in (tmp_path / "out/run.json").read_text()
