"""Multi-trait association, variant by variant, from summary statistics or genotypes."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from mendelax.errors import InputError
from mendelax.kernel.engine import DEFAULT_SEED
from mendelax.kernel.files import Content
from mendelax.kernel.sampler import Sampler
from mendelax.kernel.settings import check_all_used, configure
from mendelax.plugins.scan import inputs as scan_input
from mendelax.plugins.scan.genotypes import from_genotypes
from mendelax.plugins.scan.inputs import ScanInput
from mendelax.plugins.scan.known import read_known
from mendelax.plugins.scan.model import VariantModel
from mendelax.plugins.scan.options import FILES, TABLE, ScanOptions
from mendelax.plugins.scan.passes import CHUNKS_IN_MEMORY, Passes
from mendelax.plugins.scan.result import ScanResult
from mendelax.plugins.scan.stephens.method import Stephens
from mendelax.runtime.catalogue import as_list, look_up
from mendelax.runtime.checksums import table_content
from mendelax.runtime.run import Run
from mendelax.runtime.tabular import tsv_files
from mendelax.runtime.work import ShardResult, working

_SIDE_TABLES = ("leads.tsv", "correlation.tsv")
_FINAL = "variants"
_TABLES = ("correlation", "pheno", "covar", "known")


def scan(
    *data: Any,
    model: Any = None,
    sampler: str | Sampler = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
    out: str | Path | None = None,
    overwrite: bool = False,
    shard: str | tuple[int, int] | None = None,
    scheduler: Any = None,
    **options: Any,
) -> ScanResult | ShardResult:
    """Test every variant for association with several traits, and say which it affects.

    Args:
        data: A z table, or a GWAS file per trait: paths or frames. None with `genotypes=`.
        model: A per-variant model to fit as well: a registered name, a class or an instance.
        settings: `sigma`, `partitions` and `em_steps`, and those of the model and its sampler.
        options: The fields of `ScanOptions`.

    `shard` and `scheduler` are as for `screen`, and the other arguments are those of `mr`.
    """
    chosen = ScanOptions(**options)
    run = Run.of(sampler, settings, seed, device, plugins, out, overwrite)
    method, per_variant = configure("scan", Stephens, run.settings), _model(model, run)
    if chosen.empirical_bayes and not method.partitions:
        raise InputError("--empirical-bayes weighs partitions. Leave out it or partitions=false.")
    if chosen.format != "tsv" and out is None:
        raise InputError("--format is that of the saved table. Give --out DIR, or leave it out.")
    sources = [source for each in data for source in as_list(each)]
    source = _open(sources, chosen, method, per_variant is not None, run)
    known = None if chosen.known is None else read_known(chosen.known)
    record = {k: v for k, v in chosen.changed().items() if k not in (*_TABLES, "genotypes")}
    record |= {"method": method, "model": per_variant and per_variant.method}
    inputs = partial(_inputs, source, chosen, known)
    with working(run, "scan", record, inputs, shard, scheduler, _SIDE_TABLES) as work:
        source = scan_input.with_correlation(source, run.notes)
        source = source.stored() if chosen.empirical_bayes else source
        passes = Passes(source, method, chosen, known, run.engine, work, run.notes)
        weights = passes.fitted_weights() if chosen.empirical_bayes else None
        if work.shard:
            tasks = work.own(passes.tasks(weights, per_variant, partial(work.lacks, _FINAL)))
            return work.shard_result(work.complete(_FINAL, tasks, CHUNKS_IN_MEMORY))
        result = passes.whole(_FINAL, weights, per_variant)
        work.finish(lambda: _files(result, chosen))
    return result


def _model(model: Any, run: Run) -> VariantModel | None:
    if model is None:
        if run.sampler != "auto":
            raise InputError("The Bayes factors are exact, so --sampler needs a --model.")
        check_all_used(run.settings, [("scan", Stephens)])
        return None
    name, method = look_up(run.registry, model)
    run.check({"scan": Stephens, name: method})
    method = configure(name, method, run.settings)
    return VariantModel(name, method, run.engine, run.sampler, run.settings)


def _open(
    sources: Sequence[Any], options: ScanOptions, method: Stephens, has_model: bool, run: Run
) -> ScanInput:
    kind = options.kind_of_input(len(sources))
    if kind == TABLE:
        return scan_input.from_table(sources[0], options, method.check_traits)
    if kind == FILES:
        return scan_input.from_files(sources, options, method.check_traits, run.formats, run.notes)
    return from_genotypes(options, method.check_traits, method.partitions or has_model, run.notes)


def _inputs(source: ScanInput, options: ScanOptions, known: pl.DataFrame | None) -> dict[str, Any]:
    """What the run's record takes checksums of."""
    tables = source.inputs | {"pheno": options.pheno, "covar": options.covar, "known": known}
    inputs = {name: table_content(given) for name, given in tables.items() if given is not None}
    return inputs | ({} if options.correlation is None else {"correlation": source.correlation})


def _files(result: ScanResult, options: ScanOptions) -> dict[str, Content]:
    from mendelax.plugins.scan.page import Scanned, scan_files

    write = result.write_tsv if options.format == "tsv" else result.write_parquet
    sides = {"leads": result.leads, "correlation": result.correlation, "prior": result.prior}
    scanned = Scanned(
        result.overview,
        result.leads,
        result.correlation,
        result.prior,
        result.sigma,
        options.threshold,
        options.window_kb,
        result.notes.warnings,
        result.notes.remarks,
    )
    return {
        f"results.{options.format}": write,
        **tsv_files(**sides),
        **scan_files(scanned),
    }
