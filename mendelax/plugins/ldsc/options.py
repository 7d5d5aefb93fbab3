"""The options of `ldsc`."""

from collections.abc import Sequence

from mendelax.errors import InputError
from mendelax.io.gwas.options import SHARE, FilterOptions, TraitFileOptions
from mendelax.options import FilePath, TableSource, argument, flag, listed_values, option
from mendelax.runtime.options import RunOptions
from mendelax.text_lists import split_list

Shares = float | Sequence[float | None] | None


def shares(text: str) -> list[float | None]:
    """Read a value for each file from the command line, where NA skips one."""
    parts = split_list(text, keep_empty=True)
    return [None if part.upper() in ("", "NA") else float(part) for part in parts]


class LdscOptions(TraitFileOptions, FilterOptions, RunOptions):
    """One or two GWAS files, and LD scores. The filters default to 0.01, 0.9 and 2/3."""

    first: TableSource = argument("genome-wide results", metavar="FILE", role="input")
    second: TableSource | None = argument(
        "those of a second trait", default=None, metavar="FILE2", role="input"
    )
    ld_scores: FilePath = option(
        "LD score files, by their prefix or folder", metavar="PREFIX", role="input"
    )
    ld_weights: FilePath | None = option(
        "the scores to weight by; by default, the same",
        default=None,
        metavar="PREFIX",
        role="input",
    )
    prevalence: Shares = option(
        "of a binary trait in the population, for the liability scale; one for all files, or one "
        "for each, where NA or None skips a file",
        default=None,
        metavar="K,K",
        between=SHARE,
        cli={"type": shares, "action": "extend"},
    )
    case_fraction: Shares = option(
        "the share of cases in the study, if the file does not say; given like the prevalence",
        default=None,
        metavar="F,F",
        between=SHARE,
        cli={"type": shares, "action": "extend"},
    )

    def __check__(self) -> None:
        pairs = zip(self.per_file("prevalence"), self.per_file("case_fraction"), strict=True)
        if any(fraction and not prevalence for prevalence, fraction in pairs):
            message = "A file has a --case-fraction, so give its --prevalence too."
            raise InputError(message, "bad-option")

    @property
    def sources(self) -> list[TableSource]:
        """The one or two GWAS files."""
        return [self.first] if self.second is None else [self.first, self.second]

    def per_file(self, name: str) -> list[float | None]:
        """Each file's `prevalence` or `case_fraction`."""
        values, files = listed_values(getattr(self, name)), len(self.sources)
        if len(values) not in (1, files):
            message = f"{flag(name)} has {len(values)} values for {files} file(s)."
            raise InputError(message, "bad-option")
        return [value or None for value in values] * (files // len(values))
