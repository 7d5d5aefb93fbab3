"""A screen from end to end: select instruments, fit every pair, follow some up, and merge."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mendelax.errors import InputError
from mendelax.io.genes import read_genes
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.panel import open_panel
from mendelax.io.selection.studies import parse_region
from mendelax.kernel.devices import cpu_cores
from mendelax.kernel.engine import DEFAULT_SEED
from mendelax.kernel.sampler import Sampler
from mendelax.plugins.screen import instruments
from mendelax.plugins.screen.exposures import Selector
from mendelax.plugins.screen.files import WRITES
from mendelax.plugins.screen.fits import Fits
from mendelax.plugins.screen.options import CIS_KB, FDR, check_screen_options
from mendelax.plugins.screen.plan import Plan
from mendelax.plugins.screen.result import ScreenResult
from mendelax.plugins.screen.sources import input_contents, sources_of
from mendelax.plugins.screen.stages import Stages
from mendelax.plugins.screen.traits import Reader
from mendelax.runtime.checksums import table_content
from mendelax.runtime.folder import input_files
from mendelax.runtime.run import Run
from mendelax.runtime.work import ShardResult, working

_MOST_THREADS = 8


def screen(
    exposures: Any,
    outcomes: Any,
    *,
    out: str | Path,
    methods: Any = None,
    fdr: float = FDR,
    all_pairs: bool = False,
    genes: Any = None,
    cis_kb: float = CIS_KB,
    ld_scores: Any = None,
    ld_weights: Any = None,
    overlap: Any = None,
    standardise: bool = False,
    sampler: str | Sampler = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
    overwrite: bool = False,
    shard: str | tuple[int, int] | None = None,
    scheduler: Any = None,
    **gwas_options: Any,
) -> ScreenResult | ShardResult:
    """Estimate the effect of every exposure on every outcome. The same call again resumes it.

    Args:
        exposures, outcomes: GWAS files, folders of them, manifests or frames: one, a list, or a
            dict by trait name. A file with a trait column may hold any number of traits.
        out: The folder for the results, and for the chunks that a stopped run resumes from.
        methods: As for `mr`; by default, IVW, MR-Egger, MR-Horse and the mixture.
        fdr: Sampled and genome-wide methods run on the pairs whose q-value, by the first of the
            other methods, is at most this.
        all_pairs: Run every method on every pair.
        genes: A table of genes' positions. Each exposure's instruments then lie near its gene.
        cis_kb: How near.
        ld_scores, ld_weights: For the method `ldsc`.
        shard: "i/N" does only the i-th of N parts of the work, and returns a `ShardResult`.
        scheduler: A Dask `Client` or cluster, or a scheduler's address or file.
        **gwas_options: Those of `mr`. An `exposure_` option applies to all the exposures.

    The other arguments are those of `mr`.
    """
    run = Run.of(sampler, settings, seed, device, plugins, out, overwrite)
    options = _checked(gwas_options, out)
    check_screen_options(fdr, genes, cis_kb, options.region, overlap)
    fits = Fits({}, run.engine, sampler, run.settings, standardise, overlap)
    plan = Plan.of(run, methods, fits, None if all_pairs else fdr, ld_scores, ld_weights)
    places = None if genes is None else read_genes(genes)
    x = sources_of(exposures, "exposure", options, run.formats, Path(out), places is not None)
    y = sources_of(outcomes, "outcome", options, run.formats, Path(out), of_genes=False)
    if places is None and any(place.gene for each in x for place in each.places.values()):
        raise InputError("The manifest names genes. Give their positions with --genes.")
    record = options.recorded() | plan.record | {"fdr": fdr, "cis_kb": cis_kb}
    record |= {"exposures": [s.as_record() for s in x], "outcomes": [s.as_record() for s in y]}
    inputs = {**plan.inputs, **input_contents(x), **input_contents(y)}
    inputs |= input_files(panel=open_panel(options.ld_panel).files) if options.ld_panel else {}
    inputs |= {} if genes is None else {"genes": table_content(genes)}
    threads = min(cpu_cores(), _MOST_THREADS)
    result = ScreenResult(Path(out).absolute(), plan.names, fdr)
    with working(run, "screen", record, lambda: inputs, shard, scheduler, WRITES, threads) as work:
        if work.store is None:
            work.finish(dict)
            return work.shard_result([]) if work.shard else result
        reader = Reader(options, run.formats, work.store.path.name)
        selector = Selector(reader, places, round(1000 * cis_kb))
        try:
            return Stages(work, work.store, plan, selector, (x, y), run).run(result)
        finally:
            instruments.forget()


def _checked(given: Mapping[str, Any], out: Any) -> GwasOptions:
    options = GwasOptions.of(given, "screen")
    if out is None:
        raise InputError("A screen keeps its results in a folder. Give --out DIR.")
    if options.both_directions:
        raise InputError("For both directions, screen again with exposures and outcomes exchanged.")
    if options.region:
        parse_region(options.region)
    # Workers need not share this process's current folder.
    panel = options.ld_panel and str(Path(options.ld_panel).expanduser().absolute())
    return replace(options, ld_panel=panel)
