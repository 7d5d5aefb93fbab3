"""LD scores in the standard files: one pair for the genome, or a pair per chromosome."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key
from mendelax.io import identity
from mendelax.io.sources import open_table
from mendelax.io.tables import all_rows, listed, numbers
from mendelax.io.text import whole_text

_SCORES = r"\.l2\.ldscore(\.gz|\.bz2)?"
_COUNT = ".l2.M_5_50"
_LONGEST_COUNT = 100_000
_NOT_SCORES = {"chr", "snp", "bp", "cm", "maf"}


@dataclass(frozen=True, eq=False)
class LdScores:
    """Scores for one ancestry.

    Attributes:
        rows: `name`, `ld_score` and `ld_weight`, in the genome's order.
        common: How many common variants the scores sum over, which the rows need not list.
    """

    name: str
    rows: pl.DataFrame
    common: float
    files: tuple[Path, ...]


def read_ld_scores(scores: str | os.PathLike, weights: str | os.PathLike | None = None) -> LdScores:
    """Read a prefix or a folder. The regression's weights default to the same scores."""
    paths = _score_files(scores)
    counts = [Path(re.sub(f"{_SCORES}$", _COUNT, str(path))) for path in paths]
    common = sum(map(_count, counts))
    rows = _read(paths)
    if weights is None:
        rows = rows.with_columns(ld_weight="ld_score")
    else:
        paths += (more := _score_files(weights))
        others = _read(more).rename({"ld_score": "ld_weight"})
        rows = rows.join(others, on="name", maintain_order="left")
    if rows.is_empty():
        raise InputError(
            f"{scores} has no variant with both a score and a weight. Check the files."
        )
    return LdScores(str(scores), rows, common, (*paths, *counts))


def _score_files(source: str | os.PathLike) -> list[Path]:
    given = Path(source).expanduser()
    folder, stem = (given, "") if given.is_dir() else (given.parent, given.name)
    stem = re.escape(re.sub(f"{_SCORES}$", "", stem))
    names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    for pattern in (stem, stem + r"[._]?\d\d?") if stem else (r"\d\d?", r".*\D\d\d?", ".+"):
        found = {
            re.sub(f"{_SCORES}$", "", n): n for n in names if re.fullmatch(pattern + _SCORES, n)
        }
        if len({re.sub(r"\d\d?$", "", each) for each in found}) == 1:
            return [folder / name for name in found.values()]
    raise InputError(
        f"{source}: no single set of LD scores is there. Give the prefix P of P.l2.ldscore.gz and "
        f"P{_COUNT}, or a folder with such a pair for each chromosome."
    )


def _count(path: Path) -> float:
    if not path.is_file():
        raise InputError(f"{path} is missing. It comes with the LD scores: put it beside them.")
    text = whole_text(path, _LONGEST_COUNT).strip()
    if not re.fullmatch(r"[1-9]\d*(\.\d*)?([eE]\+?\d\d?)?", text):
        raise InputError(
            f"{path} must hold one count of variants. Scores split by annotation are not supported."
        )
    return float(text)


def _read(paths: list[Path]) -> pl.DataFrame:
    rows = pl.concat(map(_read_one, paths)).drop_nulls().filter(pl.col("ld_score").is_finite())
    # The jackknife drops stretches of the genome, so the order matters.
    rows = rows.sort("chromosome", "position", maintain_order=True).select("name", "ld_score")
    return rows.filter(pl.col("name").hash().is_first_distinct())


def _read_one(path: Path) -> pl.DataFrame:
    table = open_table(path, {*_NOT_SCORES, "l2"}.__contains__)
    chromosome, name, position = (table.find(key) for key in ("chr", "snp", "bp"))
    scores = [each for each in table.names if column_key(each).endswith("l2")]
    if not (chromosome and name and position) or len(scores) != 1:
        raise InputError(
            f"{path} must have the columns CHR, SNP, BP and one L2; it has {listed(table.names)}. "
            "Scores split by annotation are not supported."
        )
    raw = all_rows(table)
    number = identity.chromosomes(pl.col(chromosome))
    text = pl.col(name).str.strip_chars()
    return raw.select(
        name=pl.when(text.str.contains("^R[Ss]")).then(text.str.to_lowercase()).otherwise(text),
        chromosome=number.cast(pl.Int8, strict=False).fill_null(23),
        position=numbers(raw, position, table.name),
        ld_score=numbers(raw, scores[0], table.name),
    )
