"""The options of MR from GWAS files. Light to import, because `--help` shows their defaults."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from mendelax.errors import InputError

GENOME_WIDE = 5e-8
TRAIT_TYPES = ("continuous", "binary")

Columns = Mapping[str, str] | str

# Both ends are allowed.
_RANGES = {
    "p_threshold": (5e-324, 1),
    "min_maf": (0, 0.5),
    "min_info": (0, 1),
    "min_n_fraction": (0, 1),
    "clump_r2": (0, 1),
    "clump_kb": (0.001, 1_000_000),
    "proxy_r2": (0.5, 1),
    "proxy_kb": (0.001, 10_000),
    "n": (1, math.inf),
    "case_fraction": (1e-9, 1 - 1e-9),
}


@dataclass(frozen=True, kw_only=True)
class GwasOptions:
    """How to read GWAS files, choose instruments and align them.

    Each `exposure_` option takes one value for all exposures, or a list with one for each.

    Attributes:
        exposure_format, outcome_format: A format's name, in place of recognising the header.
        exposure_columns, outcome_columns: A column for each role, as a dict or `role=name,...`.
        exposure_trait, outcome_trait: The trait, gene or population to read from the file.
            For a file of one unnamed trait, the name to give it.
        exposure_type, outcome_type: "binary" or "continuous", where the file does not say.
        exposure_build, outcome_build: The genome build, where the file does not say.
        exposure_n, outcome_n: The sample size, where the file does not say.
        exposure_case_fraction, outcome_case_fraction: Converts linear-scale effects to log odds.
        p_threshold: Largest p-value of an instrument. None is 5e-8, except that a short list with
            no positions and no panel is taken whole.
        region: `CHR:FROM-TO` on the exposure's build; instruments come only from there.
        min_maf, min_info: Drop variants with a lower minor-allele frequency or imputation quality.
        min_n_fraction: Drop variants with a sample size below this share of the study's 90th
            percentile.
        exclude_mhc: Drop chromosome 6 from 26 to 34 Mb.
        ld_panel: The prefix of PLINK files, or a VCF.
        clump: Thin the variants, by LD with a panel and else by distance.
        proxies: With a panel, find stand-ins for instruments that the outcome lacks.
        correlated: Give the methods the panel's LD matrix. None does so when the instruments are
            left correlated.
        harmonise_action: TwoSampleMR's: 1 trusts the letters, 2 infers the strand of palindromic
            variants from their frequencies, 3 drops them.
        both_directions: Also estimate the effect of the outcome on the exposure.
    """

    exposure_format: str | Sequence[str | None] | None = None
    exposure_columns: Columns | Sequence[Columns | None] | None = None
    exposure_trait: str | Sequence[str | None] | None = None
    exposure_type: str | Sequence[str | None] | None = None
    exposure_build: str | Sequence[str | None] | None = None
    exposure_n: float | Sequence[float | None] | None = None
    exposure_case_fraction: float | Sequence[float | None] | None = None
    outcome_format: str | None = None
    outcome_columns: Columns | None = None
    outcome_trait: str | None = None
    outcome_type: str | None = None
    outcome_build: str | None = None
    outcome_n: float | None = None
    outcome_case_fraction: float | None = None
    p_threshold: float | None = None
    region: str | None = None
    min_maf: float | None = None
    min_info: float | None = None
    min_n_fraction: float | None = None
    exclude_mhc: bool = False
    ld_panel: str | os.PathLike | None = None
    clump: bool = True
    clump_r2: float = 0.001
    clump_kb: float = 10_000
    proxies: bool = True
    proxy_r2: float = 0.8
    proxy_kb: float = 500
    correlated: bool | None = None
    harmonise_action: int = 2
    both_directions: bool = False

    def __post_init__(self) -> None:
        for option in fields(self):
            for value in listed_values(getattr(self, option.name)):
                _check(option.name, value)
        needs_panel = {"clump_r2", "proxy_r2", "proxy_kb"} & self.changed().keys()
        if self.ld_panel is None and (needs_panel or self.correlated):
            option_name = flag(min(needs_panel, default="correlated"))
            raise InputError(f"{option_name} needs genotypes. Give --ld-panel, or leave it out.")

    @classmethod
    def of(cls, given: Mapping[str, Any], command: str) -> "GwasOptions":
        """From the keywords that a command's function did not know by name."""
        if unknown := given.keys() - {option.name for option in fields(cls)}:
            raise InputError(
                f"{command} has no option {min(unknown)!r}. See help(mendelax.{command})."
            )
        return cls(**given)

    def recorded(self) -> dict[str, Any]:
        """Those that identify a run. The panel counts by its checksums, not by its path."""
        return {name: value for name, value in self.changed().items() if name != "ld_panel"}

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = {option: getattr(self, option.name) for option in fields(self)}
        return {o.name: value for o, value in values.items() if value not in (o.default, (), [])}

    def for_file(self, side: str, number: int = 0, files: int = 1) -> dict[str, Any]:
        """What was said about one of the `files` on a side, without the `side_` in the names."""
        own = {option.name: getattr(self, option.name) for option in fields(self)}
        return said_of_file(own, side, number, files)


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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def listed_values(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _check(name: str, value: Any) -> None:
    if value is None or value == "":
        return
    kind = name.removeprefix("exposure_").removeprefix("outcome_")
    choices = {"type": TRAIT_TYPES, "harmonise_action": (1, 2, 3)}.get(kind)
    if choices and value not in choices:
        raise InputError(f"{flag(name)} is {value!r}; choose from {', '.join(map(str, choices))}.")
    if kind in _RANGES:
        low, high = _RANGES[kind]
        if isinstance(value, str) or not low <= value <= high:
            span = f"between {round(low, 3):g} and {round(high, 3):g}"
            raise InputError(f"{flag(name)} is {value!r}; give a number {span}.")
