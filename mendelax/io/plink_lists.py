"""The files around genotypes: which belong together, and their lists of variants and people."""

import itertools
import re
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import polars as pl

from mendelax.errors import InputError
from mendelax.io.cells import looks_numeric
from mendelax.io.files import is_plain_utf8, open_text
from mendelax.io.header import split
from mendelax.io.identity import header_build
from mendelax.io.sources import open_table
from mendelax.io.tables import all_rows, headerless, positions
from mendelax.io.text import each_line, first_lines

MOST_PEOPLE = 5_000_000
VARIANT_COLUMNS = {
    "chromosome": "CHROM",
    "id": "ID",
    "position": "POS",
    "effect_allele": "ALT",
    "other_allele": "REF",
}
_BIM = ("CHROM", "ID", "CM", "POS", "ALT", "REF")
_PEOPLE = pl.Schema({"family": pl.String, "person": pl.String, "founder": pl.Boolean})
_NO_ID = re.compile("(?i)#|[FI]ID$")


def genotype_files(given: Path, suffixes: Collection[str]) -> list[tuple[Path, str]]:
    """The files of one kind that a prefix or a file's name stands for, each with its suffix."""
    stated = re.sub(r"\.(pvar(\.zst)?|psam)$", ".pgen", re.sub(r"\.(bim|fam)$", ".bed", given.name))
    folder = sorted(given.parent.iterdir()) if given.parent.is_dir() else []
    prefix = re.escape(given.name)
    patterns = [re.escape(stated), prefix + "{}", prefix + r"[._-]?(chr)?(\d\d?|X){}"]
    for pattern in patterns:
        for suffix in suffixes:
            wanted = re.compile(pattern.replace("{}", re.escape(suffix)))
            found = [p for p in folder if p.name.endswith(suffix) and wanted.fullmatch(p.name)]
            if found:
                return [(path, suffix) for path in found]
    return []


def beside(path: Path, *suffixes: str) -> Path:
    """The file with the same prefix and the first of these suffixes to exist."""
    for suffix in suffixes:
        if (found := path.with_name(path.stem + suffix)).is_file():
            return found
    message = f"{path} has no {suffixes[0]} file beside it. Put the three files together."
    raise InputError(message, "missing-file")


def variant_file(path: Path) -> tuple[pl.LazyFrame, str | None]:
    """The `VARIANT_COLUMNS` of a .bim, or of a .pvar with or without its header; and the build."""
    lines = first_lines(path)
    comments = [line for line in lines if line.startswith("#")]
    if len(comments) == len(lines):
        raise InputError(f"{path} lists no variants. Copy it again.", "no-rows")
    rows = _streamed(path, lines, comments)
    rows = _tidied(path).lazy() if rows is None else rows
    # R writes the position 100000 as 1e+05.
    position = pl.col("POS").cast(pl.Float64).cast(pl.Int64)
    return rows.with_columns(position).select(**VARIANT_COLUMNS), header_build(comments)


def _streamed(path: Path, lines: list[str], comments: list[str]) -> pl.LazyFrame | None:
    """A file that starts as PLINK writes it. These can be too large to hold."""
    names = comments[-1].lstrip("#").split() if comments else list(_BIM)
    if not set(VARIANT_COLUMNS.values()) <= set(names) or _ends_lines_with_cr(path):
        return None
    if not is_plain_utf8(path):
        return None
    separator = "\t" if "\t" in lines[len(comments)] else " "
    for cells in (line.split(separator) for line in lines[len(comments) :]):
        row = dict(zip(names, cells, strict=False))
        used = [row.get(name, "") for name in VARIANT_COLUMNS.values()]
        bare = all(cell == cell.strip('" ') for cell in used)
        if len(cells) != len(names) or not bare or not row["POS"].isdigit():
            return None
    rows = pl.scan_csv(
        path,
        has_header=False,
        separator=separator,
        skip_lines=len(comments),
        schema=dict.fromkeys(names, pl.String),
        quote_char=None,
        glob=False,
    )
    # A blank line is no variant.
    return rows.drop_nulls("POS")


def _ends_lines_with_cr(path: Path) -> bool:
    with open_text(path) as stream:
        stream.readline()
        return getattr(stream, "newlines", None) == "\r"


def _tidied(path: Path) -> pl.DataFrame:
    """A file that has been through an editor or a spreadsheet."""
    keys = {name.lower() for name in VARIANT_COLUMNS.values()}
    if table := headerless(path, lambda cells: len(cells) == len(_BIM) and looks_numeric(cells[3])):
        columns = dict(zip(_BIM, table.names, strict=False))
    else:
        table = open_table(path, keys.__contains__)
        columns = {key.upper(): column for key in keys if (column := table.find(key))}
    if not set(VARIANT_COLUMNS.values()) <= columns.keys():
        raise InputError(
            f"{path} is not a list of variants. Give it the columns {', '.join(_BIM)} in that "
            "order, or a header that names them.",
            "missing-column",
        )
    rows = all_rows(table).select(**columns)
    return rows.with_columns(positions(rows, "POS", str(path)))


def read_people(path: Path) -> pl.DataFrame:
    """The people in a .fam, a .psam or a BGEN file's .sample.

    Returns:
        Their `family`, which may be null, `person`, and whether they are a `founder`, with no
        parent named.
    """
    lines = (
        (number, line)
        for number, line in enumerate(each_line(path), start=1)
        if line.strip() and not line.startswith("##")
    )
    has_family, parents, widths = True, [2, 3], range(0)
    if path.suffix == ".sample":
        # The second line gives the columns' types.
        header = " ".join(line for _, line in itertools.islice(lines, 2)).upper().split()
        has_family, parents, widths = header[1:2] == ["ID_2"], [], range(1, sys.maxsize)
    rows = []
    for number, line in lines:
        cells = split(line, " ")
        if not widths and line.split()[0] in ("#FID", "#IID"):
            has_family = line.split()[0] == "#FID"
            parents = [place for place, name in enumerate(cells) if name in ("PAT", "MAT")]
            # Later columns may be empty or hold spaces.
            widths = range(max(parents, default=0) + 1, sys.maxsize)
            continue
        widths = widths or range(len(cells), len(cells) + 1)
        if len(cells) not in widths or len(cells) <= has_family or _NO_ID.match(cells[0]):
            raise _not_a_person(path, number, line)
        founder = all(cells[k] in ("0", "NA") for k in parents if k < len(cells))
        rows.append((cells[0] if has_family else None, cells[has_family], founder))
        if len(rows) > MOST_PEOPLE:
            message = f"{path} lists over {MOST_PEOPLE:,} people, the limit. Use a subset."
            raise InputError(message, "over-limit")
    if not rows:
        raise InputError(f"{path} lacks sample ids. Copy it again.", "no-sample-ids")
    return pl.DataFrame(rows, _PEOPLE, orient="row")


def people_named(ids: Sequence[str]) -> pl.DataFrame:
    """The same for a file that gives only an id for each person."""
    return pl.DataFrame([(None, each, True) for each in ids], _PEOPLE, orient="row")


def _not_a_person(path: Path, number: int, line: str) -> InputError:
    # A line too many would give everyone below it a neighbour's genotypes.
    return InputError(
        f"{path}: line {number} is not a person, or not as wide as the first line: "
        f"{line.strip()[:80]!r}. Give each person a line, with spaces or tabs between cells and "
        "none within them. Only a header that starts with #FID or #IID may come first.",
        "not-a-person",
    )
