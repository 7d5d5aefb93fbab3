"""One spelling for variants' names, chromosomes, alleles and builds, in studies and panels."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from mendelax.io.cells import label

# Such as 1:12345, chr1_12345_A_G_b38 or X-12345-A-G.
POSITIONAL = r"^(?i:chr)?(?<chromosome>\d{1,2}|[XYxy]|MT?)[:_-](?<position>\d+)(?:$|[:_-])"
ALLELES = ("effect_allele", "other_allele")
LETTERS = r"^([ACGT]+|[ID])$"
SPELLED_OUT = pl.concat_str(
    "chromosome", "position", "other_allele", "effect_allele", separator=":", ignore_nulls=True
)
_AUTOSOMES = frozenset(map(str, range(1, 23)))
_RSID = r"rs\d+"
_BUILDS = {
    "GRCh38": "grch38|hg38|b38|38",
    "GRCh37": "grch37|hg19|b37|hs37d5|37",
    "NCBI36": "ncbi36|grch36|hg18|b36|36",
}


def genome_build(text: str) -> str | None:
    """The build that a name such as `hg19` or `HG19/GRCh37` stands for."""
    for build, names in _BUILDS.items():
        if re.search(rf"(?<![a-z\d])({names})(?![a-z\d])", text.lower()):
            return build
    return None


def header_build(lines: Sequence[str]) -> str | None:
    """The build named by a VCF's contig lines, or by the PGC's line for it."""
    named = re.search(
        r"^##(?:contig=.*assembly|genomeReference)=([^,>\n]+)", "\n".join(lines), re.MULTILINE
    )
    return genome_build(named[1]) if named else None


def _respelled(written: pl.Series, respelling: pl.Expr, plain: frozenset[str]) -> pl.Series:
    """Respell a column's few distinct values rather than every row."""
    values = written.unique()
    if len(values) <= len(plain) and plain.issuperset(values):
        return written
    standard = values.to_frame().select(respelling).to_series()
    if standard.equals(values):
        return written
    return written.replace_strict(values, standard, return_dtype=pl.String)


def chromosomes(text: pl.Expr, code_25: str = "X") -> pl.Expr:
    """As `chromosome`, and quicker on many rows."""
    respell = partial(_respelled, respelling=chromosome(pl.first(), code_25), plain=_AUTOSOMES)
    return text.cast(pl.String).map_batches(respell, pl.String, is_elementwise=True)


def alleles(written: pl.Series) -> pl.Series:
    """As `allele`, and quicker on many rows."""
    return _respelled(written, _ALLELE, frozenset("ACGT"))


def chromosome(text: pl.Expr, code_25: str = "X") -> pl.Expr:
    """One of 1 to 22, X, Y and MT. Formats differ on what the code 25 stands for."""
    bare = label(text).str.to_uppercase().str.replace_all(r"^(CHR)?0*|\.0$", "")
    codes = {"23": "X", "XY": "X", "PAR1": "X", "PAR2": "X", "24": "Y", "26": "MT", "M": "MT"}
    return bare.replace({**codes, "25": code_25, "": None})


def names(text: pl.Expr) -> pl.Expr:
    """What a variant can be matched by: its rsIDs, or else a name that is not just a position."""
    rsids = text.str.to_lowercase().str.extract_all(_RSID)
    is_rsid = text.str.contains(rf"(?i)(^|[^a-z]){_RSID}")
    return (
        pl.when(is_rsid).then(rsids).when(~text.str.contains(POSITIONAL)).then(pl.concat_list(text))
    )


def are_plain_rsids(ids: list[pl.Series]) -> bool:
    """Whether there is one column of ids and none needs respelling, as in most large files."""
    if len(ids) != 1 or ids[0].dtype != pl.String or ids[0].has_nulls():
        return False
    return bool(ids[0].str.contains(r"^rs[0-9]+$").all())


def among(wanted: pl.Series) -> Callable[[pl.Series], pl.Series]:
    """As `is_in`, but with its table made once, however many blocks and files are tested."""
    hashes = np.unique(wanted.drop_nulls().hash().to_numpy())
    mask = np.uint64((1 << (16 * len(hashes)).bit_length()) - 1)
    possible = np.zeros(int(mask) + 1, bool)
    possible[hashes & mask] = True

    def test(values: pl.Series) -> pl.Series:
        own = values.hash().to_numpy()
        found = possible.take((own & mask).view(np.int64))
        # A binary search is several times as quick if what it looks for is in order.
        rows = np.flatnonzero(found)[np.argsort(own[found])]
        found[rows] = hashes.take(np.searchsorted(hashes, own[rows]), mode="clip") == own[rows]
        return pl.Series(found)

    return test


def named_among(wanted: pl.Series) -> Callable[[pl.Series], pl.Series]:
    """A quick test of whether raw ids hold one of the `names` wanted."""
    choices, is_wanted = wanted.implode(), among(wanted)

    def test(ids: pl.Series) -> pl.Series:
        found = is_wanted(ids)
        # Lists and decorated rsIDs are rare, so only they are taken apart.
        unusual = ids.str.contains(r"R[sS]|rS|.rs\d|rs\d+[^0-9]").arg_true()
        if unusual.is_empty():
            return found
        any_wanted = names(pl.first()).list.eval(pl.element().is_in(choices)).list.any()
        more = ids.gather(unusual).to_frame().select(any_wanted.fill_null(False)).to_series()
        return found.scatter(unusual, more)

    return test


def allele(text: pl.Expr) -> pl.Expr:
    """Upper case, with `I2` as `I`. A dash is kept: it is the short allele of an indel."""
    letters = text.cast(pl.String).str.strip_chars().str.to_uppercase()
    # R and spreadsheets turn a column of T into TRUE.
    letters = letters.str.replace(r"^([ID])\d+$|^(T)RUE$", "${1}${2}")
    return pl.when(letters == "-").then(letters).when(letters != "0").then(label(letters))


def _without_dash(own: str, partner: str) -> pl.Expr:
    short, long = pl.col(own) == "-", pl.col(partner) == "-"
    recoded = pl.when(short).then(pl.lit("D")).when(long).then(pl.lit("I"))
    return recoded.otherwise(own).alias(own)


_ALLELE = allele(pl.first())
WITHOUT_DASHES = [_without_dash(*ALLELES), _without_dash(*ALLELES[::-1])]
"""Recodes an indel written as `-` and a sequence to `D` and `I`."""
