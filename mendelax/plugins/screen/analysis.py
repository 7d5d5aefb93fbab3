"""A screen from end to end: select instruments, fit every pair, follow some up, and merge.

Each stage is a set of chunks, and skips those that an earlier attempt or another shard has stored.
"""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import polars as pl

from mendelax.errors import InputError
from mendelax.io.chain import open_chain
from mendelax.io.genes import Genes, read_genes
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.on_disk import in_chunks
from mendelax.io.panel import open_panel
from mendelax.io.selection.exclusions import Exclusions
from mendelax.io.selection.studies import parse_region
from mendelax.kernel.devices import cpu_cores
from mendelax.kernel.method import Method
from mendelax.kernel.model import Model
from mendelax.kernel.progress import progress
from mendelax.kernel.settings import configure
from mendelax.options import FilePath, TableSource
from mendelax.plugins.coloc import Coloc
from mendelax.plugins.ldsc import read_ld_scores
from mendelax.plugins.methods import traits_of
from mendelax.plugins.mr import MethodSet, choose_methods
from mendelax.plugins.screen.colocalisation import Colocaliser, Hit
from mendelax.plugins.screen.exposures import InstrumentSelector
from mendelax.plugins.screen.fits import GenomeWideFitter, PairFitter
from mendelax.plugins.screen.merge import Merge
from mendelax.plugins.screen.outcomes import (
    AMPLE_CHUNKS,
    FEW_CHUNKS,
    FEWEST_PAIRS,
    MOST_PAIRS,
    PAIR_STAGE,
    SPLIT_STAGE,
    Outcome,
    OutcomeTasks,
    outcome_chunks,
)
from mendelax.plugins.screen.pairs import EXPOSURE_STAGE, Exposures, StoredExposures
from mendelax.plugins.screen.result import PROBLEMS, ScreenResult, part_name
from mendelax.plugins.screen.sources import TraitSource, add_to_inputs, sources_of
from mendelax.plugins.screen.summary import Summary
from mendelax.plugins.screen.traits import TraitReader
from mendelax.plugins.screen.variants import MOST_ROWS, variants_table
from mendelax.runtime.fitting import check_options
from mendelax.runtime.loading import load
from mendelax.runtime.run import Run
from mendelax.runtime.store import Store
from mendelax.runtime.work import ShardResult, Task, Work

T = TypeVar("T")

MOST_ROWS_WITHOUT_FOLDER = 1_000_000
_WRITES = (PROBLEMS, "traits.tsv", "instruments.tsv", "variants.tsv", part_name(0))
_MOST_THREADS = 8
# Each chunk searches the whole panel. It can take more files if only a region of each is used.
_FILES_PER_CHUNK, _REGIONS_PER_CHUNK = 32, 256
# Files this small are lists of instruments, and take less time to read than a chunk does to start.
_LIST_BYTES, _LISTS_PER_CHUNK = 1 << 16, 64
_PAIRS_COLOCALISED_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class ScreenMethods:
    """Which of a screen's methods run on every pair, and which wait for the q-values.

    Attributes:
        first: Those that run on every pair.
        sampled: Those that follow up the pairs that pass, from their instruments.
        genome_wide: Those that follow them up from their whole files.
        fdr: The q-value that makes a pair a hit.
        gated: Only hits are followed up.
        coloc: Colocalises pairs whose instruments come from one region.
        coloc_fdr: The q-value that those must reach.
    """

    first: PairFitter
    sampled: PairFitter
    genome_wide: GenomeWideFitter
    fdr: float
    gated: bool
    coloc: Coloc
    coloc_fdr: float

    @classmethod
    def of(
        cls,
        run: Run,
        methods: object,
        *,
        fdr: float,
        all_pairs: bool,
        standardise: bool,
        overlap: float | None,
        ld_scores: FilePath | None,
        ld_weights: FilePath | None,
    ) -> Self:
        """Look the methods up and configure them. The arguments are the options of `screen`."""
        chosen, _ = choose_methods(run.registry, methods)
        run.check(chosen | {"coloc": Coloc})
        chosen = {name: configure(name, each, run.settings) for name, each in chosen.items()}
        wide = {name: each for name, each in chosen.items() if traits_of(each).genome_wide}
        sampled = {
            n: each for n, each in chosen.items() if isinstance(each, Model) and n not in wide
        }
        can_gate = not all_pairs and len(sampled) + len(wide) < len(chosen)
        sampled = sampled if can_gate else {}
        first = {name: each for name, each in chosen.items() if name not in wide | sampled}
        if (ld_scores or ld_weights) and not (ld_scores and wide):
            raise InputError(
                "In a screen, --ld-scores and --ld-weights serve only --method ldsc. Sample "
                "overlap is estimated without them.",
                "bad-option",
            )
        if ld_scores:
            run.inputs.add("ld_scores", list(read_ld_scores(ld_scores, ld_weights).files))

        def fitter(own: Mapping[str, Method]) -> PairFitter:
            methods = MethodSet(own, run.engine, run.sampler, run.settings)
            return PairFitter(methods, standardise, overlap)

        scores = {"ld_scores": _absolute(ld_scores), "ld_weights": _absolute(ld_weights)}
        options = _options_of_mr(wide, run) | scores | {"standardise": standardise}
        gated = can_gate and bool(sampled or wide)
        fitters = fitter(first), fitter(sampled), GenomeWideFitter(wide, options)
        coloc = configure("coloc", Coloc, run.settings)
        return cls(*fitters, fdr, gated, coloc, 1.0 if all_pairs else fdr)

    @property
    def estimate_overlap(self) -> bool:
        return self.first.overlap is None and bool(self.first.names)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.first.names, *self.sampled.names, *self.genome_wide.methods)


@dataclass(frozen=True, eq=False)
class ScreenInputs:
    """What a screen reads.

    Attributes:
        exposures: Their files and frames.
        outcomes: Likewise.
        options: How to read them and choose instruments.
        genes: If given, each exposure's instruments must lie near its gene.
        cis_kb: How near.
        trans: They may lie anywhere, though the genes are known.
        exclusions: The variants to leave out.
    """

    exposures: Sequence[TraitSource]
    outcomes: Sequence[TraitSource]
    options: GwasOptions
    genes: Genes | None
    cis_kb: float
    trans: bool
    exclusions: Exclusions

    @classmethod
    def of(
        cls,
        run: Run,
        exposures: object,
        outcomes: object,
        genes: TableSource | None,
        cis_kb: float,
        trans: bool,
    ) -> Self:
        """Find every file and add it to the run's inputs, given these options of `screen`."""
        options, out = _gwas_options(run), _absolute(run.options.out)
        if options.region:
            parse_region(options.region)
        exclusions = Exclusions.of(options.exclude)
        run.inputs.add("exclude", exclusions.files)
        if exclusions.files:
            # Workers need not see the files.
            options = replace(options, exclude=" ".join(exclusions.items["item"]))
        places = None if genes is None else read_genes(genes)
        x = sources_of(exposures, "exposure", options, run.formats, out, places is not None)
        y = sources_of(outcomes, "outcome", options, run.formats, out, of_genes=False)
        if places is None and any(place.gene for each in x for place in each.places.values()):
            raise InputError(
                "The manifest names genes. Give their positions with --genes.", "genes-needed"
            )
        add_to_inputs([*x, *y], run.inputs)
        if options.ld_panel:
            run.inputs.add("ld_panel", list(open_panel(options.ld_panel).files))
        if options.chain is not None:
            # A faulty chain stops the run, and not each file in turn.
            open_chain(options.chain)
        return cls(x, y, options, places, cis_kb, trans, exclusions)

    @property
    def regional(self) -> bool:
        """Whether any exposure has a region, in which its hits can be colocalised."""
        given = self.genes or self.options.region
        return bool(given) or any(each.regional for each in self.exposures)


def run_screen(
    inputs: ScreenInputs, methods: ScreenMethods, run: Run
) -> ScreenResult | ShardResult:
    """Do whatever is left of a screen, or of one shard of it."""
    _check_size(len(inputs.exposures) * len(inputs.outcomes), methods, run)
    work = run.spread(_WRITES, min(cpu_cores(), _MOST_THREADS))
    if work.folder and work.finished:
        return work.shard_result([]) if work.shard else load(work.folder.path)
    store = work.store
    if store is None:
        scratch = run.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mendelax-"))
        work = replace(work, store=(store := Store(Path(scratch))))
    run.cleanup.callback(StoredExposures.forget)

    reader = TraitReader(inputs.options, run.formats, store.path.name)
    colocalises = inputs.regional and bool(methods.first.names)
    near = inputs.genes, round(1000 * inputs.cis_kb), inputs.trans
    selector = InstrumentSelector(
        reader, *near, store if colocalises else None, methods.estimate_overlap
    )
    stored = _select_instruments(inputs, selector, work, store)
    exposures = stored.load()
    _check_size(len(exposures.traits) * len(inputs.outcomes), methods, run)
    if inputs.options.exclude:
        candidates = filter(len, store.each(EXPOSURE_STAGE, stored.chunks, "candidates"))
        run.findings.add(*inputs.exclusions.findings(pl.concat(candidates)))
    tasks = OutcomeTasks(reader, stored, methods.first, methods.coloc_fdr)
    split = _split_long_files(inputs.outcomes, tasks, work, store)
    sampled = any(isinstance(each, Model) for each in methods.first.methods.methods.values())
    chunks = outcome_chunks(inputs.outcomes, split, len(exposures.traits), sampled)
    pairs = len(exposures.traits) * sum(map(len, chunks))
    _check_size(pairs, methods, run)
    tasks = replace(tasks, keep_all=len(exposures.rows) * sum(map(len, chunks)) <= MOST_ROWS)
    done = _complete(PAIR_STAGE, list(work.own(partial(tasks.pair, c) for c in chunks)), work)
    if work.shard:
        return work.shard_result(done)

    selective = methods.names[len(methods.first.names) :] if methods.gated else ()
    merge = Merge(store, len(chunks), pairs, selective)
    _follow_up(merge, exposures, inputs, methods, work)
    if colocalises:
        colocaliser = Colocaliser(methods.coloc, run.engine, reader, store)
        batches = _hits(
            merge.passing(methods.names[0], methods.coloc_fdr), merge, exposures, chunks
        )
        done_with = work.results("coloc", (partial(colocaliser.fit, hits) for hits in batches))
        merge.add(_with_progress("colocalisation", done_with))
    summary = Summary(merge, exposures, (inputs.exposures, inputs.outcomes))
    summary.tell(run.findings)
    if methods.estimate_overlap:
        run.findings.add(*summary.overlap_findings())
    more = ["cis"] * bool(inputs.genes) + ["h3", "h4"] * colocalises
    kept = merge.instruments() if tasks.keep_all else merge.passing(methods.names[0], methods.fdr)
    result = summary.result(methods.names, methods.fdr, more, variants_table(kept, exposures))
    return result if work.folder else replace(result.in_memory(), folder=None)


def _check_size(pairs: int, methods: ScreenMethods, run: Run) -> None:
    """`pairs` is the fewest that there can be, from what has been read so far."""
    if run.options.out is None and pairs * len(methods.names) > MOST_ROWS_WITHOUT_FOLDER:
        raise InputError(
            f"This screen has at least {pairs:,} pairs, and so over {MOST_ROWS_WITHOUT_FOLDER:,} "
            "rows, which is too many to hold. Give --out DIR.",
            "needs-folder",
        )


def _select_instruments(
    inputs: ScreenInputs, selector: InstrumentSelector, work: Work, store: Store
) -> StoredExposures:
    files = list(enumerate(inputs.exposures))
    most = _REGIONS_PER_CHUNK if inputs.regional and not inputs.trans else _FILES_PER_CHUNK
    size = min(len(files) // AMPLE_CHUNKS + 1, most)
    if all(source.is_under(_LIST_BYTES) for source in inputs.exposures):
        size = max(size, min(len(files) // FEW_CHUNKS + 1, _LISTS_PER_CHUNK))
    tasks = [partial(selector.select, files[k : k + size]) for k in range(0, len(files), size)]
    _complete(EXPOSURE_STAGE, work.shared(tasks), work)
    return StoredExposures(store, len(tasks), tuple(source.path for _, source in files))


def _split_long_files(
    outcomes: Sequence[TraitSource], tasks: OutcomeTasks, work: Work, store: Store
) -> dict[int, pl.DataFrame]:
    long = {file: source for file, source in enumerate(outcomes) if source.long}
    _complete(
        SPLIT_STAGE, work.shared([partial(tasks.split, *each) for each in long.items()]), work
    )
    return dict(zip(long, store.each(SPLIT_STAGE, len(long), "traits"), strict=True))


def _follow_up(
    merge: Merge, exposures: Exposures, inputs: ScreenInputs, methods: ScreenMethods, work: Work
) -> None:
    def chosen() -> Iterator[pl.DataFrame]:
        return merge.passing(methods.names[0], methods.fdr) if methods.gated else merge.usable()

    def genome_wide_tasks() -> Iterator[Task]:
        for pairs in filter(len, chosen()):
            outcomes = merge.outcomes(pairs["chunk"][0])
            for chunk, pair in pairs["chunk", "pair"].rows():
                outcome, exposure = divmod(pair, len(exposures.traits))
                x, y = exposures.traits[exposure], outcomes[outcome]
                sides = (inputs.exposures[x.file], x), (inputs.outcomes[y.file], y)
                yield partial(methods.genome_wide.fit, chunk, pair, sides)

    if methods.sampled.names:
        size = min(max(sum(map(len, chosen())) // AMPLE_CHUNKS, FEWEST_PAIRS), MOST_PAIRS)
        batches = in_chunks(chosen(), size)
        tasks = (partial(methods.sampled.follow_up, pairs) for pairs in batches)
        merge.add(_with_progress("follow-up", work.results("follow-up", tasks)))
    if methods.genome_wide.methods:
        merge.add(_with_progress("genome-wide", work.results("genome-wide", genome_wide_tasks())))


def _hits(
    passing: Iterable[pl.DataFrame],
    merge: Merge,
    exposures: Exposures,
    chunks: Sequence[Sequence[Outcome]],
) -> Iterator[list[Hit]]:
    """Those of the passing pairs that can be colocalised, a few at a time."""

    def each() -> Iterator[Hit]:
        for pairs in passing:
            outcomes = merge.outcomes(pairs["chunk"][0])
            for chunk, pair in pairs.filter("in_region")["chunk", "pair"].rows():
                place, source = divmod(pair, len(exposures.traits))
                traits = exposures.traits[source], outcomes[place]
                yield Hit(chunk, pair, source, chunks[chunk][place].number, *traits)

    hits = each()
    return iter(lambda: list(itertools.islice(hits, _PAIRS_COLOCALISED_AT_ONCE)), [])


def _complete(stage: str, tasks: Sequence[tuple[int, Task]], work: Work) -> list[int]:
    return list(_with_progress(stage, work.complete(stage, tasks), len(tasks)))


def _with_progress(title: str, chunks: Iterable[T], total: int | None = None) -> Iterator[T]:
    with progress(title, total, "chunk") as bar:
        for each in chunks:
            yield each
            bar.update()


def _gwas_options(run: Run) -> GwasOptions:
    options = run.options.part(GwasOptions)
    if isinstance(options.ld, str | os.PathLike):
        options = replace(options, ld=_absolute(options.ld))
    return replace(options, ld_panel=_absolute(options.ld_panel), chain=_absolute(options.chain))


def _options_of_mr(methods: Mapping[str, Method], run: Run) -> dict[str, object]:
    """The run's options that `mr` needs in order to fit only these methods."""

    def is_theirs(setting: str) -> bool:
        try:
            check_options(methods, run.sampler, {setting: None})
        except InputError:
            return False
        return True

    return _gwas_options(run).changed() | {
        "seed": run.engine.seed,
        "device": run.engine.device,
        "sampler": run.sampler,
        "settings": {key: value for key, value in run.settings.items() if is_theirs(key)},
        "plugins": list(run.registry.files),
    }


def _absolute(path: FilePath | None) -> Path | None:
    """Workers need not share this process's current folder."""
    return None if path is None else Path(path).expanduser().absolute()
