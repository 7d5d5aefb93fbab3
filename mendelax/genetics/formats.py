"""How a format of GWAS summary statistics is declared."""

import functools
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

ROLES = {
    "id": "variant name",
    "chromosome": "chromosome",
    "position": "base position",
    "effect_allele": "effect allele",
    "other_allele": "other allele",
    "beta": "effect",
    "odds_ratio": "odds ratio",
    "hazard_ratio": "hazard ratio",
    "se": "standard error",
    "ci_lower": "lower 95% limit",
    "ci_upper": "upper 95% limit",
    "z": "z-score",
    "p": "p-value",
    "log10_p": "log10 of the p-value, of either sign",
    "ln_p": "natural log of the p-value",
    "eaf": "frequency of the effect allele",
    "oaf": "frequency of the other allele",
    "maf": "frequency of the rarer allele",
    "allele_count": "copies of the effect allele",
    "allele_number": "copies of both alleles",
    "n": "sample size",
    "effective_n": "effective sample size",
    "half_effective_n": "half the effective sample size",
    "cases": "number of cases",
    "controls": "number of controls",
    "info": "imputation quality",
    "trait": "trait name",
    "trait_id": "study or trait identifier",
    "units": "units of the effect",
}


@functools.lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A column name without case and punctuation, which programs and people change freely."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Part:
    """A value inside a column.

    Attributes:
        pattern: A regular expression whose first group is the value.
        field: The value's key, where the format's `fields_in` column lists a row's keys.
    """

    column: str
    pattern: str | None = None
    field: str | None = None

    def __str__(self) -> str:
        if self.field:
            return f"{self.field} of {self.column}"
        return f"part of {self.column}" if self.pattern else self.column


@dataclass(frozen=True)
class Format:
    """A layout of summary statistics.

    Names are compared without case or punctuation, and `a|b` means the first that is present.
    A name may hold `{trait}`, for one of several sets of columns that the user picks from, or
    `{cases}` or `{controls}`, for a count written in the header.

    Attributes:
        title: What the user is told.
        signature: Columns that are all present. The longest matching signature wins, so make it
            long enough to prove which allele the effects belong to.
        columns: For each of `ROLES`, where it is.
        only: If given, the only columns allowed beside the signature.
        keep: Rows are read only if these columns hold one of these values, or none.
        flagged: A variant is dropped if one of these columns holds one of these values.
        refused: The file is refused if one of these columns matches its regular expression, which
            shows a model whose additive term is not the marginal effect.
        unsigned_hazards: As `flagged`, but only for rows whose effect is a hazard ratio.
        allele_pairs: Columns that hold a variant's two alleles, used when only the effect allele
            is named.
        allele_frequencies: For a column of alleles, the column with their frequency.
        allele_effects: For a role such as `beta`, names that hold `{allele}`. One that is present
            with a column of `allele_pairs` in that place shows that it is the effect allele.
        fields_in: The column listing each row's `:`-separated keys. Those after it are traits.
        binary_if, linear_if, hazard_if: Columns whose presence shows a binary trait, a linear
            model, or effects that are log hazard ratios.
        binary_file: A regular expression for the names of files that hold a binary trait.
        build: The genome build, if the format fixes it.
        build_of_ids: For a regular expression that variants' ids match, the build that it shows.
        chromosome_25: What the code 25 stands for.
        side: "exposure" or "outcome": preferred for that part when two formats match.
    """

    title: str
    signature: tuple[str, ...]
    columns: Mapping[str, str | Part | tuple[str | Part, ...]]
    _: KW_ONLY
    only: tuple[str, ...] | None = None
    keep: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    flagged: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=dict)
    unsigned_hazards: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    allele_pairs: tuple[tuple[str, str], ...] = ()
    allele_frequencies: Mapping[str, str] = field(default_factory=dict)
    allele_effects: Mapping[str, str] = field(default_factory=dict)
    fields_in: str | None = None
    binary_if: str = ""
    linear_if: str = ""
    hazard_if: str = ""
    binary_file: str = ""
    build: str | None = None
    build_of_ids: Mapping[str, str] = field(default_factory=dict)
    chromosome_25: str = "X"
    side: str | None = None

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.columns) - set(ROLES)):
            raise ValueError(
                f"Format {self.title!r} has unknown roles {unknown}; choose from {list(ROLES)}."
            )

    def parts(self, role: str) -> list[Part]:
        """Where a role may be, best first."""
        return list(self._parts.get(role, ()))

    @functools.cached_property
    def _parts(self) -> dict[str, list[Part]]:
        parts: dict[str, list[Part]] = {role: [] for role in self.columns}
        for role, given in self.columns.items():
            for one in given if isinstance(given, tuple) else (given,):
                parts[role] += [one] if isinstance(one, Part) else map(Part, one.split("|"))
        return parts

    @functools.cached_property
    def column_keys(self) -> frozenset[str]:
        """The `column_key` of every column that it mentions."""
        names = [name for choice in self.signature for name in choice.split("|")]
        names += [part.column for parts in self._parts.values() for part in parts]
        return frozenset(map(column_key, names))
