"""Fine-mapping, from the command's inputs to its result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
import polars as pl
from scipy.special import logsumexp

from mendelax.errors import InputError
from mendelax.findings import OK, Finding, Findings, doubt, note, routine, with_doubt
from mendelax.io import fates
from mendelax.io.fates import ALIVE, with_fate
from mendelax.io.gwas.checks import caveat_findings
from mendelax.io.gwas.matching import without_duplicates
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.gwas.study import Study
from mendelax.io.panel import open_panel
from mendelax.io.selection.studies import Job, check_filters
from mendelax.kernel.settings import check_all_used, configure
from mendelax.plugins.finemap.correlations import LdSource, ld_source
from mendelax.plugins.finemap.estimator import Susie
from mendelax.plugins.finemap.fitting import Fit, Locus, fine_map
from mendelax.plugins.finemap.inputs import Loci, loci_of, open_traits
from mendelax.plugins.finemap.lost import lost_leads
from mendelax.plugins.finemap.options import FinemapOptions, LdOptions
from mendelax.plugins.finemap.result import SET_COLUMNS, VARIANT_COLUMNS, FinemapResult
from mendelax.runtime.run import Run

_NO_LD = "no LD for this variant"


def analyse(options: FinemapOptions, run: Run) -> FinemapResult:
    """Read each trait's loci, and fine-map them a batch at a time."""
    check_all_used(run.settings, [("susie", Susie)])
    method = configure("susie", Susie, run.settings)
    studies, leads = open_traits(options, run)
    source = open_ld(options, run)
    assert source is not None
    run.open_folder(["credible_sets.tsv"])
    check_filters(studies, Job(options.part(GwasOptions), None, run.findings))
    variants, sets, guarded = [], [], 0
    for study in studies:
        run.findings.add(*study.findings)
        for loci in loci_of(study, leads, options):
            for rows, fit in _fits(loci, source, method, run):
                place = {"trait": study.trait, "region": loci.names[rows["locus"][0]]}
                status = _status(rows, fit, study, place["region"], run.findings)
                variants.append(_variant_rows(rows, fit, place, status))
                sets += _set_rows(rows, fit, place | {"status": status})
                guarded += fit.ld_error > 0
    table = pl.concat([pl.DataFrame(schema=VARIANT_COLUMNS), *variants])
    run.findings.add(*_notes(table, guarded, source))
    return FinemapResult(table, pl.DataFrame(sets, SET_COLUMNS), method.coverage)


def open_ld(options: LdOptions, run: Run) -> LdSource | None:
    """The LD that the options name, if any. A panel's files become inputs of the run."""
    if options.ld_panel is None:
        return None if options.ld is None else ld_source(options.ld)
    panel = open_panel(options.ld_panel)
    run.inputs.add("ld_panel", panel.files)
    return ld_source(panel)


def _fits(
    loci: Loci, source: LdSource, method: Susie, run: Run
) -> Iterator[tuple[pl.DataFrame, Fit]]:
    """Each locus's rows, and a fit of those that have no fate."""
    is_alone = len(loci.names) == 1
    rows = loci.rows.hstack(source.locate(loci.rows, loci.origin, run.findings))
    rows = with_fate(
        without_duplicates(rows), ~pl.col("z").is_finite(), fates.UNUSABLE, "no effect"
    )
    rows = with_fate(rows, pl.col("sign").is_null(), fates.NOT_IN_PANEL, _NO_LD)
    each = rows.partition_by("locus")
    usable = [own.filter(ALIVE) for own in each]
    refusals = [_refusal(*own, source) for own in zip(each, usable, strict=True)]
    if is_alone and refusals[0]:
        raise InputError(f"{loci.origin.name}: {refusals[0].message}.", refusals[0].code)
    wanted = (own for own, refusal in zip(usable, refusals, strict=True) if not refusal)
    fits = fine_map((_locus(own, source) for own in wanted), method, run.engine)
    for own, kept, refusal in zip(each, usable, refusals, strict=True):
        yield own, Fit.failed(len(kept), [refusal]) if refusal else next(fits)


def _refusal(rows: pl.DataFrame, usable: pl.DataFrame, source: LdSource) -> Finding | None:
    if usable.is_empty():
        message = (
            f"{source.name} has no LD for any usable variant, such as {rows['variant'][0]}: both "
            "need the same alleles, and the same ids or genome build"
        )
        return doubt("not-in-panel", message)
    if len(usable) > source.most_variants:
        message = (
            f"the region has {len(usable):,} variants, and the limit is {source.most_variants:,}: "
            "narrow it, or give --min-maf"
        )
        return doubt("too-many-variants", message)
    return None


def _locus(rows: pl.DataFrame, source: LdSource) -> Locus:
    z, n = (rows["z"] * rows["sign"]).to_numpy(), rows["n"].to_numpy()
    return Locus(rows["variant"].to_numpy(), z, n, source.region(rows["place"].to_numpy()))


def _status(rows: pl.DataFrame, fit: Fit, study: Study, region: str, findings: Findings) -> str:
    """That of a locus. Its findings join the run's."""
    own = [each for each in fit.findings if not findings.is_covered(each)] + lost_leads(rows, fit)
    if rows["caveat"].count() and fit.signals:
        members = np.concatenate([signal.members for signal in fit.signals])
        in_sets = rows.filter(ALIVE)[members].with_columns(source=0)
        own += caveat_findings(in_sets, [study.info]).get(0, ())
    findings.add_flagged(*(replace(each, concerns=f"{study.trait}, {region}") for each in own))
    own += [each for each in findings.input_doubts if each.applies_to([study.trait])]
    return reduce(with_doubt, (each.message for each in own if each.severity == "doubt"), OK)


def _variant_rows(rows: pl.DataFrame, fit: Fit, place: dict[str, str], status: str) -> pl.DataFrame:
    kept = rows["fate"].is_null().to_numpy()

    def spread(values: np.ndarray) -> pl.Series:
        whole = np.full(len(rows), np.nan)
        whole[kept] = values
        return pl.Series(whole, nan_to_null=True)

    pip, numbers, r2 = map(spread, fit.per_variant())
    table = rows.with_columns(
        **{name: pl.lit(value) for name, value in place.items()},
        pip=pip,
        credible_set=numbers,
        r2=r2,
        status=pl.coalesce("reason", pl.lit(status)),
    )
    return table.select(pl.col(name).cast(kind) for name, kind in VARIANT_COLUMNS.items())


def _set_rows(rows: pl.DataFrame, fit: Fit, shared: dict[str, str]) -> list[dict[str, object]]:
    names = rows["variant"].filter(rows["fate"].is_null()).fill_null("").to_numpy()
    return [
        {
            "credible_set": number,
            "lead": names[signal.lead],
            "lead_pip": fit.pip[signal.lead],
            "n_variants": len(signal.members),
            "coverage": signal.chances[signal.members].sum(),
            "min_r": signal.min_r,
            "log10_bf": (logsumexp(signal.log_bf) - np.log(len(names))) / np.log(10),
            "variants": ",".join(names[signal.members]),
            **shared,
        }
        for number, signal in enumerate(fit.signals, start=1)
    ]


def _notes(table: pl.DataFrame, guarded: int, source: LdSource) -> Iterator[Finding]:
    if table.is_empty():
        message = "There is no locus to fine-map. Give --region, or a larger --p-threshold."
        yield note("no-loci", message)
    if lost := (table["status"] == _NO_LD).sum():
        message = f"{source.name} has no LD for {lost:,} of {len(table):,} variants."
        yield note("not-in-panel", f"{message} They were left out.", source.name)
    if guarded:
        message = (
            f"In {guarded:,} region(s) the z-scores show that {source.name} is not the study's own "
            "LD, so signals beside a strong one needed more evidence."
        )
        yield routine("ld-error-allowed-for", message, source.name)
