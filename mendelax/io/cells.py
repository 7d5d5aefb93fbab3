"""What a cell of a table means: a number, a yes or no, a label, or nothing."""

import math
import re
from string import ascii_lowercase

import polars as pl

from mendelax.errors import InputError

MISSING = (
    *("", ".", "-", "--", "–", "—", "?", "na", "n/a", "n.a.", "nan", "-nan", "nr", "nd"),
    *("null", "none", "missing", "#na", "#n/a", "<na>", "\\n"),
)
LOG_HAZARD = r"(?i)^((log[ _-]?)?hazard.*|(log|ln)[ _(]*hr\)?)$"
LOG_ODDS = r"(?i)^(binary|log[ _-]?odds.*|(log|ln)[ _(]*or\)?)$"
_YES = ("true", "t", "yes", "y", "1", "1.0")
_NO = ("false", "f", "no", "n", "0", "0.0")

# The spaces that mean nothing in a name. One between digits stays: "chr1 12" is not "chr11 2".
SPACED_NON_DIGIT = r" ?([^\d ]) ?"
# Such as aa, a/a and aabb, in lower case.
_GENOTYPE = "^(({})[,;_-]?)+$".format("|".join(f"{each}[/|]?{each}" for each in ascii_lowercase))
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eEdD][-+−]?\d+)?%?")
# "1,234" and "1.234" are the only spellings that can be read two ways.
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({decimal}\d+)?$"


def looks_numeric(cell: str) -> bool:
    """Whether a cell is a number in some spelling, such as `1,5` or `20%`."""
    return _NUMBER.fullmatch(cell) is not None


def is_missing(text: pl.Expr) -> pl.Expr:
    """True for nulls, and for every spelling of a missing value."""
    return text.is_null() | text.str.to_lowercase().is_in(MISSING)


def label(column: pl.Expr) -> pl.Expr:
    """A column as text, with null for every spelling of a missing value."""
    text = column.cast(pl.String).str.strip_chars()
    return pl.when(~is_missing(text)).then(text)


def folded(name: pl.Expr) -> pl.Expr:
    """Equal for spellings of a name that differ only in case, spacing or a last full stop."""
    spaced = name.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.strip_chars()
    bare = spaced.str.replace_all(SPACED_NON_DIGIT, "${1}").str.strip_suffix(".")
    lower = bare.str.to_lowercase()
    # The genotypes AA, Aa and aa differ by case alone.
    return pl.when(lower.str.contains(_GENOTYPE)).then(bare).otherwise(lower)


def respellings(labels: pl.Series) -> dict[str, str]:
    """For each label that is an earlier one typed another way, the earlier spelling."""
    own = pl.col("own")
    spellings = labels.drop_nulls().unique(maintain_order=True).to_frame("own")
    spellings = spellings.with_columns(first=own.first().over(folded(own)))
    return dict(spellings.filter(own != pl.col("first")).rows())


def decimal_mark(frame: pl.DataFrame) -> str | None:
    """The decimal mark of most of a table's unambiguous numbers, or None if there are none."""
    columns = [each for each in frame.head(1000).get_columns() if each.dtype == pl.String][:200]
    if not columns:
        return None
    cells = pl.concat(columns, rechunk=True)
    if not cells.str.contains("[.,]").any():
        return None
    cells = cells.filter(~cells.str.contains(_EITHER_WAY))
    points, commas = (
        cells.str.contains(rf"^[-+−]?\d*[{mark}]\d+([eE][-+]?\d+)?$").sum() for mark in ".,"
    )
    if points == commas:
        return None
    return "." if points > commas else ","


def plain_spelling(text: pl.Expr, mark: str | None) -> pl.Expr:
    """Respell numbers as programs write them. What stays ambiguous is left unchanged."""
    text = (
        text.str.replace_all(r"[−–]", "-")
        .str.replace(r"(\d)\s*(?:[x×*]\s*10\^?|[dD])([-+]?\d+)$", "${1}e${2}")
        .str.replace(r"^([-+]?[\d.,]+)\s*%$", "${1}e-2")
    )
    either_way = text.str.contains(_EITHER_WAY)

    def grouped(group: str, decimal: str) -> pl.Expr:
        pattern = _GROUPED.format(group=group, decimal=f"[{decimal}]")
        return text.str.contains(pattern) & (~either_way | pl.lit(mark == decimal))

    return (
        pl.when(grouped(",", "."))
        .then(text.str.replace_all(",", ""))
        .when(grouped("[.]", ","))
        .then(text.str.replace_all(r"\.", "").str.replace(",", "."))
        .when(text.str.contains(_GROUPED.format(group=r"[\s'’]", decimal="[.,]")))
        .then(text.str.replace_all(r"[\s'’]", "").str.replace(",", "."))
        .when(either_way & pl.lit(mark is None))
        .then(text)
        .otherwise(text.str.replace(",", "."))
    )


def parse_numbers(column: pl.Series, mark: str | None) -> tuple[pl.Series, int | None]:
    """A column as float64 with null for missing, and the first row that is no number, if any."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return _nan_as_null(column.cast(pl.Float64)), None
    text = column.cast(pl.String)
    values = None if mark == "," else text.cast(pl.Float64, strict=False)
    if values is not None and values.null_count() == text.null_count():
        return _nan_as_null(values), None
    if mark == "," or (mark and text.head(1000).str.contains(",", literal=True).any()):
        # Tables that were pasted together can differ by column.
        mark = decimal_mark(text.to_frame()) or mark
    if values is None or mark == ",":
        pointed = text.str.replace(",", ".", literal=True) if mark == "," else text
        values = pointed.cast(pl.Float64, strict=False)
    # Only the cells that the plain cast cannot settle take the slow way.
    odd = values.is_null() & text.is_not_null() & ~text.is_in(["NA", "#NA", "."])
    if mark == ",":
        odd = odd | text.str.contains(".", literal=True)
    rows = odd.arg_true()
    if rows.is_empty():
        return _nan_as_null(values), None
    cell = label(pl.col("cell"))
    value = plain_spelling(cell, mark).cast(pl.Float64, strict=False)
    cells = text.gather(rows).to_frame("cell").lazy()
    read = cells.select(value=value, bad=cell.is_not_null() & value.is_null()).collect(
        engine="in-memory"
    )
    bad = rows.filter(read["bad"])
    return values.scatter(rows, read["value"]).fill_nan(None), bad[0] if len(bad) else None


def _nan_as_null(values: pl.Series) -> pl.Series:
    # Any NaN makes the sum one, and this is the quickest way to ask.
    return values.fill_nan(None) if math.isnan(values.sum()) else values


def not_a_number(source_name: str, column: str, place: str, value: str) -> InputError:
    """The error for a `value` in a column of numbers. `place` says which row it is in."""
    found = f"{source_name}: column {column!r} has {value[:60]!r} in {place}"
    if re.match(_EITHER_WAY, value):
        return InputError(
            f"{found}, where the comma may mark decimals or thousands. "
            "Write numbers with a decimal point and no thousands separator."
        )
    return InputError(f"{found}, which is not a number. Correct it, or write NA if it is missing.")


def flags(frame: pl.DataFrame, column: str, source_name: str) -> pl.Series:
    """A yes-or-no column as booleans, with null for missing."""
    text = frame.select(label(pl.col(column)).str.to_lowercase()).to_series()
    bad = (~text.is_in([*_YES, *_NO])).arg_true()
    if len(bad):
        raise InputError(
            f"{source_name}: column {column!r} has {frame[column][bad[0]]!r} in data row "
            f"{bad[0] + 1}. Write TRUE or FALSE."
        )
    return text.is_in(_YES)
