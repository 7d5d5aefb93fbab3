"""The options for reading GWAS files and choosing instruments. Light to import, for `--help`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Union

from mendelax.errors import InputError
from mendelax.options import FilePath, Options, TableSource, flag, listed_values, option

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

GENOME_WIDE = 5e-8
SHARE = (1e-9, 1 - 1e-9)
TraitType = Literal["continuous", "binary", "hazard"]
Columns = Mapping[str, str] | str
Excluded = FilePath | Sequence[FilePath] | None


class FileOptions(Options):
    """What to assume of the exposures' files and the outcome's, where they do not say.

    Each option takes one value for all the files on its side, or a list with one for each.
    """

    heading = "reading GWAS files (once for all files on a side or, except in a screen, for each)"

    exposure_format: str | Sequence[str | None] | None = option(
        "a format from `mendelax plugins`, if it is not recognised", default=None, metavar="NAME"
    )
    exposure_columns: Columns | Sequence[Columns | None] | None = option(
        "the column of each role, such as effect_allele=A1,se=StdErr",
        default=None,
        metavar="ROLE=COLUMN,...",
    )
    exposure_trait: str | Sequence[str | None] | None = option(
        "the trait, gene or population to read, or a name for the only trait",
        default=None,
        metavar="NAME",
    )
    exposure_type: TraitType | Sequence[TraitType | None] | None = option(
        "the kind of trait, if the file does not say",
        default=None,
    )
    exposure_build: str | Sequence[str | None] | None = option(
        "GRCh37 or GRCh38, if the file does not say", default=None, metavar="BUILD"
    )
    exposure_n: float | Sequence[float | None] | None = option(
        "the sample size, if the file does not say",
        default=None,
        metavar="N",
        between=(1, math.inf),
    )
    exposure_case_fraction: float | Sequence[float | None] | None = option(
        "the share of cases, which turns linear effects into log odds",
        default=None,
        metavar="F",
        between=SHARE,
    )
    outcome_format: str | Sequence[str | None] | None = option(
        "a format from `mendelax plugins`, if it is not recognised", default=None, metavar="NAME"
    )
    outcome_columns: Columns | Sequence[Columns | None] | None = option(
        "the column of each role, such as effect_allele=A1,se=StdErr",
        default=None,
        metavar="ROLE=COLUMN,...",
    )
    outcome_trait: str | Sequence[str | None] | None = option(
        "the trait, gene or population to read, or a name for the only trait",
        default=None,
        metavar="NAME",
    )
    outcome_type: TraitType | Sequence[TraitType | None] | None = option(
        "the kind of trait, if the file does not say",
        default=None,
    )
    outcome_build: str | Sequence[str | None] | None = option(
        "GRCh37 or GRCh38, if the file does not say", default=None, metavar="BUILD"
    )
    outcome_n: float | Sequence[float | None] | None = option(
        "the sample size, if the file does not say",
        default=None,
        metavar="N",
        between=(1, math.inf),
    )
    outcome_case_fraction: float | Sequence[float | None] | None = option(
        "the share of cases, which turns linear effects into log odds",
        default=None,
        metavar="F",
        between=SHARE,
    )

    def for_file(self, side: str, number: int = 0, files: int = 1) -> dict[str, Any]:
        """What was said about one of the `files` on a side, without the `side_` in the names."""
        own = {each.name: getattr(self, each.name) for each in fields(FileOptions)}
        return said_of_file(own, side, number, files)


class TraitFileOptions(Options):
    """What to assume of GWAS files, one for each trait, that are neither exposures nor outcomes."""

    heading = "reading GWAS files (give a --gwas-… option once for all, or once for each)"

    gwas_format: str | Sequence[str | None] | None = option(
        "a format from `mendelax plugins`, if it is not recognised", default=None, metavar="NAME"
    )
    gwas_columns: Columns | Sequence[Columns | None] | None = option(
        "the column of each role, such as effect_allele=A1,eaf=Freq",
        default=None,
        metavar="ROLE=COLUMN,...",
    )
    gwas_trait: str | Sequence[str | None] | None = option(
        "the trait to read from the file, or the name to give it", default=None, metavar="NAME"
    )
    gwas_n: float | Sequence[float | None] | None = option(
        "the sample size", default=None, metavar="N", between=(1, math.inf)
    )

    def for_file(self, side: str, number: int, files: int) -> dict[str, Any]:
        """What was said about one of the `files`, without the `side_` in the names."""
        return said_of_file(vars(self), side, number, files)


class FilterOptions(Options):
    """Which variants are too poor to use."""

    heading = "filtering variants"

    min_maf: float | None = option(
        "the least minor-allele frequency", default=None, metavar="F", between=(0, 0.5)
    )
    min_info: float | None = option(
        "the least imputation quality", default=None, metavar="Q", between=(0, 1)
    )
    min_n_fraction: float | None = option(
        "the least sample size, as a share of the study's 90th percentile",
        default=None,
        metavar="F",
        between=(0, 1),
    )


class GwasOptions(FilterOptions, FileOptions):
    """How to read GWAS files, choose instruments and align them."""

    heading = "choosing instruments from GWAS files"

    p_threshold: float | None = option(
        f"the largest p-value of an instrument; by default {GENOME_WIDE:g}, but a short list with "
        "no positions is taken whole",
        default=None,
        metavar="P",
        between=(5e-324, 1),
    )
    region: str | None = option(
        "only variants here, on the exposure's build, as for a drug target; mr also takes a "
        "gene's name, with --genes",
        default=None,
        metavar="CHR:FROM-TO",
    )
    exclude_mhc: bool = option("leave out chromosome 6 from 26 to 34 Mb", default=False)
    exclude: Excluded = option(
        "instruments to leave out: ids and CHR:FROM-TO regions with commas between, or a file of "
        "them",
        default=None,
        metavar="LIST",
    )
    steiger_filter: bool | None = option(
        "leave out instruments that explain more of the outcome than of the exposure; by default, "
        "only with --both-directions",
        default=None,
    )
    ld_panel: FilePath | None = option(
        "PLINK 1 or 2 files, or a VCF, for LD and proxies",
        default=None,
        metavar="PREFIX",
        role="input",
    )
    ld: Union[TableSource, "ArrayLike", None] = option(
        "signed correlations between the variants, for a table or in place of --ld-panel",
        default=None,
        metavar="MATRIX",
        role="input",
    )
    chain: FilePath | None = option(
        "a chain file such as hg38ToHg19.over.chain.gz, to lift the files that are on its first "
        "genome build",
        default=None,
        metavar="FILE",
        role="input",
    )
    clump: bool = option("thin the variants, by LD with a panel and else by distance", default=True)
    clump_r2: float = option(
        "variants above this r² with a stronger one are clumped",
        default=0.001,
        metavar="R2",
        between=(0, 1),
    )
    clump_kb: float = option(
        "the window for clumping or pruning",
        default=10_000,
        metavar="KB",
        between=(0.001, 1_000_000),
    )
    proxies: bool = option(
        "find stand-ins in the panel for instruments that the outcome lacks", default=True
    )
    proxy_r2: float = option("the least r² of a proxy", default=0.8, metavar="R2", between=(0.5, 1))
    proxy_kb: float = option(
        "the window for proxies", default=500, metavar="KB", between=(0.001, 10_000)
    )
    correlated: bool | None = option(
        "give the methods the panel's LD; by default, if the instruments are correlated",
        default=None,
    )
    harmonise_action: Literal[1, 2, 3] = option(
        "for palindromic variants: 1 trusts the letters, 2 uses frequencies, 3 drops them",
        default=2,
    )
    both_directions: bool = option(
        "also estimate the effect of the outcome on the exposure", default=False
    )

    @property
    def filters_by_steiger(self) -> bool:
        return self.both_directions if self.steiger_filter is None else self.steiger_filter

    def __check__(self) -> None:
        if hasattr(self.exclude, "columns"):
            raise InputError("exclude takes one column of a frame: that of its ids.", "bad-option")
        if isinstance(self.exclude, Iterable) and not isinstance(self.exclude, str | list | tuple):
            # A frame's column, an array or a set.
            object.__setattr__(self, "exclude", sorted(map(str, self.exclude)))
        if self.ld is not None and self.ld_panel is not None:
            raise InputError("Give either --ld or --ld-panel, not both.")
        needs_panel = {"proxy_r2", "proxy_kb"} & self.changed().keys()
        if self.ld is None:
            needs_panel |= {"clump_r2"} & self.changed().keys()
            needs_panel |= {"correlated"} if self.correlated else set()
        if self.ld_panel is None and needs_panel:
            option_name = flag(min(needs_panel))
            raise InputError(f"{option_name} needs genotypes. Give --ld-panel, or leave it out.")


class OneWayOptions(GwasOptions):
    """For the commands that never exchange the exposure and the outcome."""

    heading = GwasOptions.heading

    # As a class variable, it is no longer an option.
    both_directions: ClassVar[bool] = False  # type: ignore[misc]
    steiger_filter: bool = option(
        "leave out instruments that explain more of the outcome than of the exposure", default=False
    )


def said_of_file(options: Mapping[str, Any], side: str, number: int, files: int) -> dict[str, Any]:
    """Each option that starts with `side_` is given once for all files, or once for each."""
    said = {}
    for name in (name for name in options if name.startswith(f"{side}_")):
        values = listed_values(options[name]) or [None]
        if len(values) not in (1, files):
            raise InputError(
                f"{flag(name)} was given {len(values)} times for {files} {side} file(s). Give it "
                "once for all, or once for each."
            )
        value = values[number % len(values)]
        said[name.removeprefix(f"{side}_")] = None if value == "" else value
    return said
