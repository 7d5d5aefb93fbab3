"""Studies as the MR workflow sees them: opened with the user's options, filtered, looked up."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Finding, Findings, note, routine
from mendelax.genetics.formats import Format
from mendelax.io import identity
from mendelax.io.cells import folded
from mendelax.io.chain import CHAIN_REMEDY, Chain, open_chain
from mendelax.io.fates import ALIVE, AMBIGUOUS, FILTERED, undecided, with_fate
from mendelax.io.gwas.checks import TraitInfo, caveat_findings
from mendelax.io.gwas.matching import Judge, Origin, align, compare_builds, frequency_findings
from mendelax.io.gwas.options import GwasOptions, TraitFileOptions, flag
from mendelax.io.gwas.reading import Hints, hints_for
from mendelax.io.gwas.scans import Region, Scan, rows_like
from mendelax.io.gwas.study import Study, check_usable_for_mr, open_study
from mendelax.io.harmonise import INFER_STRAND
from mendelax.io.panel import Panel
from mendelax.options import TableSource, listed_values

_FILTERS = {
    "min_maf": ("maf", "minor-allele frequency"),
    "min_info": ("info", "imputation quality"),
    "min_n_fraction": ("n", "sample size"),
}


@dataclass(frozen=True)
class Job:
    """What every step of one run shares, and what they have to tell the user.

    Attributes:
        by_source, refusals: Where each exposure is an analysis of its own, its findings and why it
            stopped are kept here, by `source`, without the routine ones. Otherwise they go to
            `findings`, and a stop is raised.
        backgrounds: If given, it gains a sample of each study that is read through, by trait.
    """

    options: GwasOptions
    panel: Panel | None
    findings: Findings
    by_source: dict[int, list[Finding]] | None = None
    refusals: dict[int, Finding] | None = None
    backgrounds: dict[str, pl.DataFrame] | None = None

    def needs_background(self, study: Study) -> bool:
        return self.backgrounds is not None and study.trait not in self.backgrounds

    def keep_background(self, study: Study, scan: Scan) -> None:
        if self.backgrounds is not None and scan.background is not None:
            self.backgrounds[study.trait] = scan.background

    @property
    def needs_sizes(self) -> bool:
        return bool(self.options.min_n_fraction)

    def report(self, source: int, finding: Finding | None) -> None:
        """Tell what was noticed about one exposure's variants. A stop ends its analysis."""
        if finding is None:
            return
        if finding.severity == "stop":
            if self.refusals is None:
                raise InputError(finding.message, finding.code)
            self.refusals.setdefault(source, finding)
        elif self.by_source is None:
            self.findings.add(finding)
        elif not finding.routine and finding not in self.by_source.setdefault(source, []):
            self.by_source[source].append(finding)

    def refuse(self, source: int, message: str, code: str = "no-instruments") -> None:
        """One exposure's analysis cannot go on."""
        self.report(source, Finding(code, "stop", message))

    def report_caveats(self, used: pl.DataFrame, origins: Sequence[Origin], side: str) -> None:
        """Tell of the `caveat` of each `variant` used, whose `source` indexes `origins`."""
        if not used["caveat"].count():
            return
        traits = [one.trait or TraitInfo(one.name, one.name, Hints(side)) for one in origins]
        for source, findings in caveat_findings(used, traits).items():
            for finding in findings:
                self.report(source, finding)

    def judge(
        self, wanted: pl.DataFrame, ours: Sequence[Origin], theirs: Sequence[Origin]
    ) -> Judge:
        """Compares each source's genome build with the other side's, and reports what it finds."""

        def comparable(linked: pl.DataFrame) -> list[bool]:
            each = compare_builds(linked, wanted, ours, theirs, self.options.chain is not None)
            for source, builds in enumerate(each):
                if builds.finding:
                    self.report(source, builds.finding)
            return [builds.comparable for builds in each]

        return comparable


def open_studies(
    exposures: Sequence[TableSource],
    outcome: TableSource | Sequence[TableSource] | None,
    options: GwasOptions,
    formats: Mapping[str, Format],
    effects: bool = True,
    taken: str | None = None,
) -> list[Study]:
    """The exposures and then any outcomes, with names unlike each other and unlike `taken`.

    Without `effects`, z-scores will do.
    """
    sides = {"exposure": exposures, "outcome": [] if outcome is None else listed_values(outcome)}
    studies = [
        open_study(source, formats, hints_for(options, side, number, len(sources)))
        for side, sources in sides.items()
        for number, source in enumerate(sources)
    ]
    for study in studies if effects else ():
        check_usable_for_mr(study)
    if options.chain is not None:
        chain = open_chain(options.chain)
        studies = [lifted(study, chain) for study in studies]
        if not any(study.decoder.chain for study in studies):
            builds = ", ".join(f"{one.name}: {one.build or 'not stated'}" for one in studies)
            raise InputError(
                f"There is nothing to lift: {chain}, and no file has positions that are known to "
                f"be on its first build ({builds}). {CHAIN_REMEDY}",
                "wrong-chain",
            )
    return with_distinct_traits(studies, taken)


def lifted(study: Study, chain: Chain) -> Study:
    """The study on the chain's second build if it is on its first, and otherwise as it was.

    Where either does not show its build, the chain is taken to be for the exposure.

    Raises:
        InputError: The study is an exposure on neither of the chain's builds.
    """
    is_exposure, builds = study.hints.side == "exposure", (chain.source, chain.target)
    if not study.has("position"):
        return study
    if is_exposure and study.build and all(builds) and study.build not in builds:
        raise InputError(
            f"{study.name} is on {study.build}, but {chain}. Give a chain from that build.",
            "wrong-chain",
        )
    if not (study.build == chain.source if study.build and chain.source else is_exposure):
        return study
    said = routine("lifted", f"{study.name}: its positions were lifted; {chain}.", study.name)
    return replace(
        study,
        decoder=replace(study.decoder, chain=chain),
        sample=chain.lift(study.sample),
        remarks=(*study.remarks, said),
    )


def open_trait_files(
    sources: Sequence[Any], options: TraitFileOptions, formats: Mapping[str, Format]
) -> list[Study]:
    """A study for each file, with distinct names. Their z-scores will do."""
    hints = [hints_for(options, "gwas", k, len(sources)) for k in range(len(sources))]
    pairs = zip(sources, hints, strict=True)
    return with_distinct_traits([open_study(source, formats, own) for source, own in pairs])


def with_distinct_traits(studies: list[Study], taken: str | None = None) -> list[Study]:
    """Tell apart studies of one trait name, by their files' names."""

    def by_file_name(number: int, trait: str) -> str:
        path = studies[number].table.path if number < len(studies) else None
        return beside_file(trait, path.name if path else trait)

    wanted = [study.trait for study in studies] + ([] if taken is None else [taken])
    names = distinguished(wanted, by_file_name)[: len(studies)]
    return [replace(study, trait=name) for study, name in zip(studies, names, strict=True)]


def distinguished(names: Sequence[str], *renames: Callable[[int, str], str]) -> list[str]:
    """Rename those that share a name, in each way in turn and at last by number, until none do."""
    for rename in (*renames, lambda number, name: f"{name} {number + 1}"):
        shared = pl.select(folded(pl.lit(pl.Series(names))).is_duplicated()).to_series().to_list()
        names = [rename(k, name) if shared[k] else name for k, name in enumerate(names)]
    return list(names)


def beside_file(trait: str, file: str) -> str:
    """A trait's name with its file's, unless that says the same."""
    return file if file.startswith(trait) else f"{trait} ({file})"


def parse_region(text: str) -> Region:
    """The region written as `CHR:FROM-TO`."""
    found = re.fullmatch(r"(\w+):(\d{1,12})[-–](\d{1,12})", re.sub(r"[\s,]", "", text))
    if not found or int(found[2]) > int(found[3]):
        raise InputError(
            f"--region is {text!r}; write it as CHR:FROM-TO, as in 1:55400000-55600000."
        )
    chromosome = pl.select(identity.chromosome(pl.lit(found[1]))).item()
    return Region(chromosome, int(found[2]), int(found[3]))


def check_filters(studies: Sequence[Study], job: Job) -> None:
    """A filter must have something to act on, and the user must know where it has not."""
    for option, (column, words) in _FILTERS.items():
        if getattr(job.options, option) and not any(study.has(column) for study in studies):
            names = " or ".join(study.name for study in studies)
            raise InputError(
                f"{flag(option)} cannot be applied: there is no {words} in {names}. "
                f"Name the column with {studies[0].hints.option('columns')} {column}=COLUMN, or "
                "leave the filter out."
            )
    for study in studies:
        job.findings.add(*unusable_filters(study, job.options))


def unusable_filters(study: Study, options: GwasOptions) -> list[Finding]:
    """A note for each filter whose column the study lacks."""
    return [
        note(
            "filter-skipped",
            f"{study.name} has no {words}, so {flag(option)} skipped it.",
            study.name,
        )
        for option, (column, words) in _FILTERS.items()
        if getattr(options, option) and not study.has(column)
    ]


def with_quality_fates(scan: Scan, options: GwasOptions) -> pl.DataFrame:
    """The rows of a pass, with a fate for those that fail a quality filter."""
    rows = scan.rows
    for option, (column, words) in _FILTERS.items():
        least = (getattr(options, option) or 0) * ((scan.large_n or 0) if column == "n" else 1)
        if least:
            # 1 - 0.95 must pass a limit of 0.05.
            low = pl.col(column) < least * (1 - 1e-12)
            rows = with_fate(rows, low, FILTERED, f"its {words} is below {least:g}")
    return rows


def passing_filters(rows: pl.DataFrame, options: GwasOptions) -> pl.DataFrame:
    """Those of a study's sound rows that pass the quality filters."""
    scan = Scan(undecided(rows), len(rows), cast(float | None, rows["n"].quantile(0.9)))
    return with_quality_fates(scan, options).filter(ALIVE).select(rows.columns)


@dataclass(frozen=True)
class Found:
    """The rows of a study that may be the variants wanted, from one pass through it."""

    rows: pl.DataFrame
    origin: Origin
    trait: str

    @classmethod
    def of(cls, study: Study, wanted: pl.DataFrame, job: Job) -> "Found":
        """Read a study through, for the `names` and `position` of each row of `wanted`."""
        scan = rows_like(study, wanted, job.needs_sizes, job.needs_background(study))
        job.keep_background(study, scan)
        origin = study.origin(scan.seen)
        return cls(with_quality_fates(scan, job.options), origin, study.trait)

    @property
    def seen(self) -> int:
        return self.origin.size

    def aligned(
        self, wanted: pl.DataFrame, origins: Sequence[Origin], action: int, job: Job
    ) -> pl.DataFrame:
        """As `matching.align`, with each row's `caveat`, and reasons that name the trait.

        Args:
            wanted: As for `align`.
            origins: One for each `source` in it.
            action: As for `harmonise`.
            job: Is told about builds and frequencies that differ.
        """
        judge = job.judge(wanted, origins, [self.origin] * len(origins))
        aligned = align(wanted, self.rows, action, judge)
        for source, finding in frequency_findings(aligned, origins, self.origin).items():
            job.report(source, finding)
        if action == INFER_STRAND:
            aligned = self._without_unfounded_flips(aligned, origins)
        return aligned.with_columns(
            reason=pl.lit(f"in {self.trait}: ") + pl.col("reason"),
            caveat=self.rows["caveat"].gather(aligned["row"]),
        )

    def _without_unfounded_flips(
        self, aligned: pl.DataFrame, origins: Sequence[Origin]
    ) -> pl.DataFrame:
        """A column of minor-allele frequencies makes half the palindromes look like strand flips.

        So where a study's could be such, a flip needs a plain variant on the other strand too.
        """
        every = self.origin.only_minor
        suspects = [k for k, one in enumerate(origins) if every or one.only_minor]
        if not suspects:
            return aligned
        palindromic, flipped = pl.col("palindromic"), pl.col("other_strand")
        shown = (flipped & ~palindromic).any().over("source")
        unfounded = (palindromic & flipped & ~shown & pl.col("source").is_in(suspects)).fill_null(
            False
        )
        reason = "palindromic, and the frequencies may be those of the minor allele"
        aligned = with_fate(aligned, unfounded, AMBIGUOUS, reason)
        return aligned.with_columns(pl.when(ALIVE).then(pl.col("beta", "se", "n", "eaf")))
