"""A scan from end to end: open its input, fit a prior if asked, and score every chunk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import OK, Finding, note, routine
from mendelax.io.genotypes import Genotypes
from mendelax.kernel.devices import choose_devices, serial_blas
from mendelax.kernel.method import Method
from mendelax.kernel.model import Model
from mendelax.kernel.progress import progress
from mendelax.kernel.settings import check_all_used, configure
from mendelax.options import listed_values
from mendelax.plugins.scan import people, summaries
from mendelax.plugins.scan.leads import LeadFinder, ScanOverview, is_known, read_known
from mendelax.plugins.scan.models import GENOTYPE, Columns, ScanMethod, expecting_people
from mendelax.plugins.scan.options import FILES, GENOTYPES, ScanOptions
from mendelax.plugins.scan.result import ScanResult
from mendelax.plugins.scan.scored_rows import ScoredRows
from mendelax.plugins.scan.scoring import Scorer, VariantModel, flag_rows, scored_chunk
from mendelax.plugins.scan.stretches import open_genotypes
from mendelax.plugins.scan.traits import CohortTraits
from mendelax.plugins.scan.variants import ChunkReader, ScanInput, choose
from mendelax.runtime.catalogue import look_up
from mendelax.runtime.run import Run
from mendelax.runtime.store import Store, Tables
from mendelax.runtime.work import ShardResult, Task, Work

_CHUNKS_IN_MEMORY = 64
# A table with more is not held in memory.
MOST_CELLS_HELD = 1 << 20
_AMPLE_HITS = 50
_FINAL_STAGE = "variants"
_PLAIN = str | int | float | tuple

_ChunkWork = Callable[[ChunkReader], Tables]


def analyse(options: ScanOptions, run: Run) -> ScanResult | ShardResult:
    """The body of the command `scan`."""
    if options.model is not None:
        name, kind = look_up(run.registry, options.model)
        kind = expecting_people(kind, options.names("traits"))
        if GENOTYPE in kind.columns:
            run.check({name: kind})
            return _analyse_people(name, configure(name, kind, run.settings), options, run)
    method, model = _methods(options, run)
    source = _open(options, method, method.uses_correlation or model is not None, run)
    known = _known(options, run)
    work = run.spread(writes=("leads.tsv", "correlation.tsv"))
    source = summaries.with_correlation(source, run.findings)
    source = source.stored() if options.empirical_bayes else source
    assert source.correlation is not None
    scorer = Scorer(source.traits, source.correlation, source.covariates, method, run.engine)
    passes = _Passes(source, options, known, work, run)
    if options.empirical_bayes:
        scorer = replace(scorer, prior=passes.fitted_prior(scorer))
    score = partial(scored_chunk, scorer=scorer, model=model)
    if work.shard:
        return passes.shard_result(score)
    result = passes.result(score, method, method.evidence, method.describe(), scorer.traits)
    prior = None if scorer.prior is None else pl.DataFrame(scorer.prior)
    return replace(result, null_correlation=scorer.correlation, prior=prior)


def _analyse_people(
    name: str, model: Method, options: ScanOptions, run: Run
) -> ScanResult | ShardResult:
    """A scan by a model of people, whose own Bayes factors choose the leads."""
    from mendelax.plugins.scan.fits.columns import model_columns
    from mendelax.plugins.scan.fits.scanner import EVIDENCE, Scanner, fitted_chunk

    if not isinstance(model, Model):
        message = f"{name} reads the genotype, so it must be a mendelax.Model, with a likelihood."
        raise InputError(message, "unsuitable-method")
    options.check_for_people(name)
    sets = _genotypes(options, run)
    given = model_columns(name, model, options, sets[0].people, run.findings)
    scanner = Scanner.of(name, model, given, options.threshold, run)
    source = scanner.scan_input(str(options.genotypes), sets, given)
    known = _known(options, run)
    passes = _Passes(source, options, known, run.spread(writes=("leads.tsv",)), run)
    if passes.work.shard:
        return passes.shard_result(partial(fitted_chunk, name))
    description = (
        f"The model {name} was fitted at each variant, and compared with its null, in which every "
        "genotype is 0."
    )
    result = passes.result(partial(fitted_chunk, name), model, EVIDENCE, description, [])
    return replace(result, model=name)


def _known(options: ScanOptions, run: Run) -> pl.DataFrame | None:
    known = None if options.known is None else read_known(options.known)
    if isinstance(options.known, list | tuple):
        # The run took these ids for the names of files.
        run.inputs.add("known", known)
    return known


def _genotypes(options: ScanOptions, run: Run) -> list[Genotypes]:
    assert options.genotypes is not None
    sets = open_genotypes(options.genotypes)
    run.inputs.add("genotypes", [path for each in sets for path in each.files])
    return sets


def _methods(options: ScanOptions, run: Run) -> tuple[ScanMethod, VariantModel | None]:
    name, kind = look_up(run.registry, options.method)
    method = configure(name, kind, run.settings)
    if not isinstance(method, ScanMethod):
        raise InputError(
            f"{name} is not a mendelax.ScanMethod, so it cannot choose a scan's leads. To fit it "
            "to each variant, give it with --model.",
            "unsuitable-method",
        )
    if options.empirical_bayes and not method.fits_prior:
        raise InputError(
            f"With these settings, {name} has no prior weights for --empirical-bayes to fit. Leave "
            "out the option, or a setting such as partitions=false.",
            "bad-option",
        )
    if options.model is None:
        if run.sampler != "auto":
            message = "The scan itself samples nothing, so --sampler needs a --model."
            raise InputError(message, "bad-option")
        check_all_used(run.settings, [(name, kind)])
        return method, None
    model_name, model = look_up(run.registry, options.model)
    run.check({name: kind, model_name: model})
    model = configure(model_name, model, run.settings)
    return method, VariantModel(model_name, model, run.engine, run.sampler, run.settings)


def _open(options: ScanOptions, method: ScanMethod, keep_correlation: bool, run: Run) -> ScanInput:
    kind, wanted = options.kind_of_input(), options.names("traits")
    sources = listed_values(options.data)
    if kind == GENOTYPES:
        return _open_genotypes(options, method, keep_correlation, run)
    if kind == FILES:
        # The readers of GWAS files are slow to import, and no other input needs them.
        from mendelax.io.selection.studies import open_trait_files
        from mendelax.plugins.scan.gwas_files import from_studies

        method.check_traits(len(wanted or sources))
        studies = open_trait_files(sources, options, run.formats)
        offered = [study.trait for study in studies]
        studies = [studies[k] for k in choose(offered, wanted, "The list of files")]
        found = from_studies(
            studies, options.harmonise_action, run.findings, options.model is not None
        )
    else:
        table = summaries.ZTable.open(sources[0], wanted)
        method.check_traits(len(table.z))
        found, offered = ScanInput(table.table.name, list(table.z), table.frames()), table.unused
    if options.t_statistics:
        found = summaries.from_t_statistics(found)
    if options.correlation is None:
        return found
    correlation = summaries.read_correlation(options.correlation, found.traits, offered)
    return replace(found, correlation=correlation)


def _open_genotypes(
    options: ScanOptions, method: ScanMethod, keep_correlation: bool, run: Run
) -> ScanInput:
    assert options.pheno is not None
    pheno, covar = people.read_tables(
        options.pheno, options.names("traits"), options.covar, options.names("covariates")
    )
    traits, name = pheno.values.columns, str(options.genotypes)
    method.check_traits(len(traits))
    sets = _genotypes(options, run)
    cohort = people.matched_cohort(pheno, covar, sets[0].people, name, run.findings)
    if options.rank_normalise:
        cohort = cohort._replace(traits=people.rank_normalised(cohort.traits))
    with serial_blas:
        regressions = CohortTraits.of(cohort, traits, pheno.name, run.findings)
    analysed = (
        f"{len(cohort.places):,} of {len(sets[0].people):,} genotyped people were analysed, with "
        f"{len(traits)} traits and {regressions.covariates} covariates."
    )
    run.findings.add(routine("people-analysed", analysed))
    return regressions.scan_input(name, sets, keep_correlation)


@dataclass(frozen=True, eq=False)
class _Passes:
    """Passes through an input that is ready to score: to fit the prior, and for the results."""

    source: ScanInput
    options: ScanOptions
    known: pl.DataFrame | None
    work: Work
    run: Run

    def shard_result(self, score: _ChunkWork) -> ShardResult:
        tasks = self.work.own(self._tasks(self.work, _FINAL_STAGE, score))
        return self.work.shard_result(self.work.complete(_FINAL_STAGE, tasks, _CHUNKS_IN_MEMORY))

    def result(
        self, score: _ChunkWork, method: Method, evidence: str, description: str, tested: list[str]
    ) -> ScanResult:
        """With no correlation or prior yet. The `tested` traits have their own p-values."""
        rows, overview = self._score_all(_FINAL_STAGE, score, evidence, tested)
        if flagged := rows.count - overview.statuses.get(OK, 0):
            message = f"{flagged:,} of {rows.count:,} variants have a status other than ok."
            self.run.findings.add(routine("variants-not-ok", message))
        leads = rows.leads()
        small = rows.count * leads.width <= MOST_CELLS_HELD
        return ScanResult(
            traits=self.source.traits,
            null_correlation=np.empty((0, len(self.source.traits))),
            leads=leads.sort(overview.evidence, descending=True, maintain_order=True),
            prior=None,
            settings={k: v for k, v in vars(method).items() if isinstance(v, _PLAIN)},
            description=description,
            overview=overview,
            threshold=self.options.threshold,
            window_kb=self.options.window_kb,
            format=self.options.format,
            rows=pl.concat(rows) if small else None,
            staged=None if small else rows,
        )

    def fitted_prior(self, scorer: Scorer) -> Columns:
        kind = self.options.empirical_bayes
        if self.known is not None and kind == "known":
            hits = pl.concat(chunk.filter(is_known(self.known)) for chunk in self.source.chunks())
        else:
            score = partial(scored_chunk, scorer=scorer, model=None)
            scored, _ = self._score_all("unweighted", score, scorer.method.evidence, [])
            hits = pl.concat(_rows_numbered(self.source.chunks(), scored.marks["lead"]))
        columns = scorer.usable(hits)[1] if len(hits) else {}
        columns = {name: each[columns["has"].all(axis=1)] for name, each in columns.items()}
        if not (count := len(columns.get("n", ()))):
            raise InputError(
                f"{self.source.name}: there is no {kind} hit with every trait to fit the weights "
                "to. Check --known or --threshold, or leave out --empirical-bayes.",
                "no-hits",
            )
        prior = scorer.fit_prior(columns)
        fitted = f"The prior weights were fitted to {count:,} {kind} hits."
        self.run.findings.add(routine("fitted-prior", fitted))
        if count < _AMPLE_HITS:
            message = (
                f"Weights fitted to only {count} hits rule out the patterns that those hits lack, "
                "and overstate class probabilities. Compare with the default prior."
            )
            self.run.findings.add(note("few-hits", message))
        return prior

    def _tasks(self, work: Work, stage: str, score: _ChunkWork) -> Iterator[Task]:
        return (partial(score, read) for read in self.source.readers(partial(work.lacks, stage)))

    def _score_all(
        self, stage: str, score: _ChunkWork, evidence: str, tested: list[str]
    ) -> tuple[ScoredRows, ScanOverview]:
        """Other threads or machines score each chunk, while this thread reads the next."""
        work, options, findings = replace(self.work, shard=None), self.options, self.run.findings
        stage, passes = self._for_device(stage)
        tasks = passes._tasks(work, stage, score)
        rule = options.threshold, options.min_n, options.window_kb, options.novel_kb
        leads = LeadFinder(evidence, self.known, *rule)
        overview, scored = ScanOverview.empty(evidence, tested), ScoredRows(leads.may_lead)
        with progress("scanning", self.source.size) as bar:
            for number, tables in enumerate(work.results(stage, tasks, _CHUNKS_IN_MEMORY)):
                rows = tables["rows"]
                findings.add_flagged(*(Finding(**each) for each in tables["findings"].to_dicts()))
                # Every result uses every trait, so a doubt about any input applies to them all.
                for each in findings.input_doubts:
                    rows = flag_rows(rows, pl.col(evidence).is_not_null(), each)
                leads.add(rows, scored.count)
                overview.add(rows, scored.count)
                store = None if findings.input_doubts else work.store
                scored.add(rows, partial(_stored_rows, store, stage, number) if store else None)
                bar.update(len(rows))
        if not scored.count:
            message = f"{self.source.name} holds no variants. Check that it is whole."
            raise InputError(message, "no-rows")
        scored.marks = leads.marks(findings)
        return scored, overview

    def _for_device(self, stage: str) -> tuple[str, "_Passes"]:
        """A GPU gets larger chunks of summary statistics, unless other machines share the work."""
        work, source = self.work, self.source
        shared = work.cluster or (work.store and work.store.has(stage, 0))
        if shared or source.own_readers or self.options.model is not None:
            return stage, self
        if choose_devices(self.options.device)[0].platform == "cpu":
            return stage, self
        return f"{stage}-large", replace(self, source=replace(source, large_chunks=True))


def _rows_numbered(chunks: Iterator[pl.DataFrame], numbers: pl.Series) -> Iterator[pl.DataFrame]:
    start = 0
    for rows in chunks:
        yield rows[numbers.filter(numbers.is_between(start, start + len(rows) - 1)) - start]
        start += len(rows)


def _stored_rows(store: Store, stage: str, number: int) -> pl.DataFrame:
    return store.get(stage, number, "rows")["rows"]
