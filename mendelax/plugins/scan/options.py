"""The options of a scan. Light to import, because `--help` shows their defaults."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from mendelax.errors import InputError
from mendelax.io.gwas.options import Columns, flag, listed_values, said_of_file

TABLE, FILES, GENOTYPES = "a z table", "GWAS files", "--genotypes"
CHOICES = {
    "empirical_bayes": ("known", "discovered"),
    "format": ("tsv", "parquet"),
    "harmonise_action": (1, 2, 3),
}
PER_FILE = ("gwas_format", "gwas_columns", "gwas_trait", "gwas_build", "gwas_n")
_LEAST = {"threshold": -math.inf, "window_kb": 0.001, "novel_kb": 0.001, "min_n": 0, "gwas_n": 1}
_ONLY_WITH = {
    **dict.fromkeys(("correlation", "t_statistics"), (TABLE, FILES)),
    **dict.fromkeys((*PER_FILE, "harmonise_action"), (FILES,)),
    **dict.fromkeys(("pheno", "covar", "covariates", "rank_normalise"), (GENOTYPES,)),
}


@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    """What to scan and how to choose leads. Tables may be paths or frames.

    Attributes:
        traits: The traits to use, in this order. By default, all.
        correlation: The z-scores' null correlation, matched by name. By default it is estimated.
        t_statistics: The z-scores are t statistics of linear regressions, which matters in small
            studies.
        gwas_format, gwas_columns, gwas_trait, gwas_build, gwas_n: As the `exposure_` options of
            `mr`: one value for all the files, or a list with one for each.
        harmonise_action: For palindromic variants: 1 trusts the letters, 2 uses frequencies and
            what other variants show of the strand, 3 gives them a status.
        genotypes: The prefix of PLINK files, a VCF or a BGEN file.
        pheno, covar: Tables with an IID column.
        covariates: The columns of `covar` to use; without `covar`, columns of `pheno`.
        rank_normalise: Replace each trait by the normal quantiles of its ranks.
        known: Known hits: ids, or a table of them. Leads far from all of them are novel.
        empirical_bayes: Fit the prior weights to the "known" hits or to the "discovered" leads.
        threshold: A lead's log10 BFav is above this.
        window_kb: A lead is the strongest variant less than this far away.
        novel_kb: A novel lead is at least this far from every known hit.
        min_n: Only variants with a larger sample size compete to be leads.
        format: Of the table of all variants in `out`: "tsv" or "parquet".
    """

    traits: str | Sequence[str] | None = None
    correlation: Any = None
    t_statistics: bool = False
    gwas_format: str | Sequence[str | None] | None = None
    gwas_columns: Columns | Sequence[Columns | None] | None = None
    gwas_trait: str | Sequence[str | None] | None = None
    gwas_build: str | Sequence[str | None] | None = None
    gwas_n: float | Sequence[float | None] | None = None
    harmonise_action: int = 2
    genotypes: Any = None
    pheno: Any = None
    covar: Any = None
    covariates: str | Sequence[str] | None = None
    rank_normalise: bool = False
    known: Any = None
    empirical_bayes: str | None = None
    threshold: float = 5.0
    window_kb: float = 500.0
    novel_kb: float = 1000.0
    min_n: float = 0.0
    format: str = "tsv"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if name in self.changed() and (value := getattr(self, name)) not in choices:
                known = ", ".join(map(str, choices))
                raise InputError(f"{flag(name)} is {value!r}; choose from {known}.")
        for name, least in _LEAST.items():
            for value in listed_values(getattr(self, name)):
                unsaid = name in PER_FILE and value is None
                if not unsaid and not (isinstance(value, Real) and float(value) >= least):
                    raise InputError(f"{flag(name)} is {value!r}; give a number from {least:g} up.")
        if self.empirical_bayes == "known" and self.known is None:
            raise InputError("--empirical-bayes known needs the hits. Give --known FILE.")

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = ((option, getattr(self, option.name)) for option in fields(self))
        return {
            option.name: value
            for option, value in values
            if value is not option.default and (option.default is None or value != option.default)
        }

    def kind_of_input(self, sources: int) -> str:
        """Which of the three inputs this is. Options that it would ignore are refused."""
        if bool(sources) == (self.genotypes is not None):
            raise InputError(
                "Give one of: a z table, a GWAS file per trait, or --genotypes with --pheno."
            )
        kind = (GENOTYPES, TABLE, FILES)[min(sources, 2)]
        for name in self.changed():
            if kind not in (kinds := _ONLY_WITH.get(name, (kind,))):
                raise InputError(
                    f"{flag(name)} goes with {' or '.join(kinds)}, not with {kind}. Leave it out."
                )
        if kind == GENOTYPES and self.pheno is None:
            raise InputError("--genotypes needs the traits. Give --pheno FILE.")
        return kind

    def names(self, option: str) -> list[str] | None:
        """An option that lists names, which may be one text with commas."""
        value = getattr(self, option)
        if isinstance(value, str):
            return [name.strip() for name in value.split(",")]
        return None if value is None else list(value)

    def for_file(self, number: int, files: int) -> dict[str, Any]:
        """What was said about one GWAS file, without the `gwas_` in the names."""
        return said_of_file({name: getattr(self, name) for name in PER_FILE}, "gwas", number, files)
