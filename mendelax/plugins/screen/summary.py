"""A finished screen's result: its side tables, and its findings in a number that stays small."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from mendelax.findings import Finding, Findings, Severity, note, routine
from mendelax.io.files import printable
from mendelax.io.gwas.background import IMPRECISE_OVERLAP
from mendelax.io.tsv import write_tsv
from mendelax.kernel.files import write_whole
from mendelax.kernel.threads import ahead
from mendelax.plugins.screen.merge import Merge
from mendelax.plugins.screen.pairs import Exposures
from mendelax.plugins.screen.result import PROBLEMS, ScreenResult, part_name
from mendelax.plugins.screen.sources import TraitSource
from mendelax.plugins.screen.traits import ScreenTrait, note_text
from mendelax.report.words import counted
from mendelax.text_lists import listed

_PROBLEM_COLUMNS = dict.fromkeys(("exposure", "outcome", "file", "problem", "code"), pl.String)
_TRAIT_COLUMNS = {
    **dict.fromkeys(("side", "trait", "file", "format", "effect_allele"), pl.String),
    **dict.fromkeys(("scale", "build"), pl.String),
    "rows_read": pl.Int64,
    "instruments": pl.UInt32,
    "note": pl.String,
}
_MOST_TOLD = 5
_PROBLEMS_IN_REPORT = 100
_PARTS_AT_ONCE = 3


@dataclass(eq=False)
class _Tally:
    """The findings of one code and severity, on exposures, on outcomes or on pairs.

    Attributes:
        counts: For each of the first few messages, how many have it.
        first: For each of those, the first that has it.
        others: How many have some other message.
    """

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)
    others: int = 0

    def add(self, message: str, name: str) -> None:
        if message in self.counts or len(self.counts) < _MOST_TOLD:
            self.counts[message] += 1
            self.first.setdefault(message, name)
        else:
            self.others += 1

    def findings(self, kind: str, code: str, severity: Severity) -> Iterator[Finding]:
        for message, count in self.counts.items():
            name = self.first[message]
            concerns = name if count == 1 else f"{counted(count, kind)}, such as {name}"
            yield Finding(code, severity, message, concerns)
        if self.others:
            where = "the column note" if kind == "pair" else "traits.tsv"
            where = PROBLEMS if severity == "stop" else where
            more = counted(self.others, f"more {kind}")
            yield Finding(code, severity, f"The same ({code}) holds for {more}; see {where}.", more)


@dataclass(frozen=True, eq=False)
class Summary:
    """Makes the result of a screen whose chunks are all stored.

    Attributes:
        merge: With the follow-up added.
        exposures: With their instruments.
        sources: Those of the exposures, and those of the outcomes.
    """

    merge: Merge
    exposures: Exposures
    sources: tuple[Sequence[TraitSource], Sequence[TraitSource]]

    def result(
        self,
        methods: tuple[str, ...],
        fdr: float,
        more: Sequence[str],
        variants: pl.DataFrame | None,
    ) -> ScreenResult:
        """Write the large tables beside the chunks, and give a view of them there.

        Args:
            methods: Their names.
            fdr: The q-value that makes a pair a hit.
            more: Which of the columns `cis`, `h3` and `h4` to give.
            variants: The pairs' harmonised instruments.
        """
        passed_over = f"the q-value by {methods[0]} is above {fdr:g}"
        folder, table = self.merge.store.path, self.merge.tables(methods, passed_over, more)

        def write_part(chunk: int) -> int:
            write_whole(folder / part_name(chunk), (rows := table(chunk)).write_parquet)
            return len(rows)

        part_rows = tuple(ahead(write_part, range(self.merge.chunks), _PARTS_AT_ONCE))
        failures = list[pl.DataFrame]()

        def noting_failures(rows: pl.DataFrame) -> pl.DataFrame:
            if sum(map(len, failures)) < _PROBLEMS_IN_REPORT:
                failures.append(rows.filter(~pl.col("code").is_in(self._usual_stops)))
            return rows

        write_whole(folder / PROBLEMS, partial(write_tsv, map(noting_failures, self._problems())))
        first = pl.concat(failures).head(_PROBLEMS_IN_REPORT)
        tables = self._trait_table(), self._instruments()
        return ScreenResult(
            methods, fdr, *tables, part_rows, first, variants=variants, folder=folder
        )

    @property
    def _usual_stops(self) -> tuple[str, ...]:
        """Most screens have pairs without instruments. That is a failure only if all are such."""
        return ("no-instruments", "no-usable-instrument") * bool(
            self.merge.overlap_counts["fitted"]
        )

    def tell(self, findings: Findings) -> None:
        """Add a few findings of each code. Each doubt is already in the status of its own pairs."""
        tallies: dict[tuple[str, str, Severity], _Tally] = defaultdict(_Tally)
        for side, trait, _ in self._traits():
            for each in trait.findings:
                tallies[side, each.code, each.severity].add(each.message, trait.name)
        lost = Counter[str]()
        for rows in self.merge.pair_findings():
            names = pl.concat_str("exposure", "outcome", separator=" on ")
            lost.update(rows.filter(code="no-usable-instrument")["outcome"])
            for name, code, severity, message in rows.select(
                names, "code", "severity", "message"
            ).iter_rows():
                tallies["pair", code, severity].add(message, name)
        for (kind, code, severity), tally in tallies.items():
            if code not in self._usual_stops:
                findings.add_flagged(*tally.findings(kind, code, severity))
        if self._usual_stops:
            findings.add(*self._without_instruments(lost))
        findings.add_flagged(*self.merge.flags())

    def _without_instruments(self, lost: Counter[str]) -> Iterator[Finding]:
        """One line for the exposures, and one for the pairs, given how many each outcome lost."""
        traits, where = self.exposures.traits, f"They are not tested; see {PROBLEMS}."
        if none := [t.name for t in traits if any(f.code == "no-instruments" for f in t.findings)]:
            message = f"No instrument for {counted(len(none), 'exposure')}: {listed(none, 3)}."
            yield note("no-instruments", f"{message} {where}")
        if lost:
            message = f"The outcome has no usable instrument for {counted(lost.total(), 'pair')}."
            able = sum(not trait.fault for trait in traits)
            if bare := [name for name, count in lost.items() if count == able]:
                message += f" {listed(bare, 3)} had none at all: check the ids and genome builds."
            yield note("no-usable-instrument", f"{message} {where}")

    def overlap_findings(self) -> Iterator[Finding]:
        """What was made of sample overlap, where the user did not state it."""
        counts = self.merge.overlap_counts
        if estimated := counts["estimated"]:
            evident = counts["evident"]
            yield routine(
                "overlap" if evident else "no-overlap-found",
                f"The correlation of the errors was estimated across the genome for "
                f"{counted(estimated, 'pair')}. It shows sample overlap in {evident or 'none'}"
                + (", and methods that can allow for it do so" if evident else "")
                + "; see the column overlap.",
            )
        if imprecise := counts["imprecise"]:
            yield note(
                "imprecise-overlap",
                f"Shared polygenic effects make the overlap imprecise (SE above "
                f"{IMPRECISE_OVERLAP}) for {counted(imprecise, 'pair')}. For a pair that matters, "
                "mr with --ld-scores or --overlap settles it.",
            )
        if unknown := counts["fitted"] - estimated:
            yield routine(
                "overlap-not-estimated",
                f"The samples of {counted(unknown, 'pair')} are taken to be separate, as only "
                "whole GWAS files of one trait each can show an overlap. If they are not, give "
                "--overlap.",
            )

    def _traits(self) -> Iterator[tuple[str, ScreenTrait, str | None]]:
        """Each one with its side and the path of its file."""
        outcomes = (each for k in range(self.merge.chunks) for each in self.merge.outcomes(k))
        sides: tuple[Iterable[ScreenTrait], ...] = (self.exposures.traits, outcomes)
        for traits, sources in zip(sides, self.sources, strict=True):
            for trait in traits:
                source = sources[trait.file]
                yield source.hints.side, trait, printable(source.path) if source.path else None

    def _trait_table(self) -> pl.DataFrame:
        instruments = Counter(self.exposures.rows["source"])
        rows = [
            (side, t.name, file, t.format, t.effect_allele, t.scale, t.build, t.rows_read)  # noqa: RUF005
            + (instruments[number] if side == "exposure" else None, note_text(t.findings))
            for number, (side, t, file) in enumerate(self._traits())
        ]
        return pl.DataFrame(rows, _TRAIT_COLUMNS, orient="row")

    def _instruments(self) -> pl.DataFrame:
        rows, names = self.exposures.rows, [trait.name for trait in self.exposures.traits]
        return rows.select(
            pl.Series("exposure", names)[rows["source"]],
            *("variant", "chromosome", "position", "effect_allele", "other_allele", "eaf"),
            **{name: f"{name}_0" for name in ("beta", "se", "n")},
            neg_log10_p="log_p",
        )

    def _problems(self) -> Iterator[pl.DataFrame]:
        """A trait that failed is listed once, not once for each of its pairs."""
        of_traits = [
            {side: trait.name, "file": file, "problem": each.message, "code": each.code}
            for side, trait, file in self._traits()
            for each in trait.findings
            if each.severity == "stop"
        ]
        yield pl.DataFrame(of_traits, _PROBLEM_COLUMNS)
        for rows in self.merge.pair_findings():
            stops = rows.filter(severity="stop").rename({"message": "problem"})
            yield stops.with_columns(file=pl.lit(None, pl.String)).select(*_PROBLEM_COLUMNS)
