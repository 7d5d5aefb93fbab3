"""From GWAS files and LD scores to the variants of an LD score regression."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Finding, doubt, note
from mendelax.io.gwas.study import Study
from mendelax.io.gwas.whole import once_each, shared, sound_rows
from mendelax.io.harmonise import DROP_PALINDROMES
from mendelax.io.selection.studies import Job, discordance_warning, passing_filters
from mendelax.kernel.data import DataSets
from mendelax.plugins.ldsc.scores import LdScores

FEWEST_VARIANTS = 1000
ADVISED_VARIANTS = 200_000
# As in the published cleaning step. Files that it has cleaned pass them unchanged.
_USUAL_FILTERS = {"min_maf": 0.01, "min_info": 0.9, "min_n_fraction": 2 / 3}
_SMALLEST_SHARE = 0.5


def scored_rows(study: Study, scores: LdScores, job: Job) -> pl.DataFrame:
    """The study's variants that have a score, in the genome's order. `row` is the score's."""
    if not study.has("n"):
        raise InputError(
            f"{study.name} has no sample size, which LD score regression needs. "
            f"Give {study.hints.option('n')}."
        )
    known = scores.rows
    # Numbers are joined several times as fast as text, and 64 bits leave no room for chance.
    places = known.select(key=pl.col("name").hash()).with_row_index("row")

    def scored(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.filter(pl.col("n") > 0).with_columns(key=pl.col("name").hash())
        return rows.drop("name", "chromosome", "position").join(places, on="key").drop("key")

    rows = sound_rows(study, scored).sort("row")
    matched = len(rows)
    if matched < FEWEST_VARIANTS:
        raise InputError(
            f"Only {matched:,} variants of {study.name} match the {len(known):,} LD scores in "
            f"{scores.name}, too few: it needs genome-wide results with the same ids, such as "
            f"{known['name'][0]}. The file has {study.sample['variant'][0]}."
        )
    rows = once_each(_filtered(rows, job), ["row"], "z")
    job.notes.remark(
        f"{study.name}: {matched:,} variants have an LD score, and {len(rows):,} of them are "
        "distinct and pass the filters on frequency, imputation quality and sample size."
    )
    return rows


def _filtered(rows: pl.DataFrame, job: Job) -> pl.DataFrame:
    usual: dict = {
        k: value for k, value in _USUAL_FILTERS.items() if getattr(job.options, k) is None
    }
    return passing_filters(rows, replace(job.options, **usual))


def scored_pair(rows: Sequence[pl.DataFrame], studies: Sequence[Study], job: Job) -> pl.DataFrame:
    """Aligned, and without palindromes, since a wrong strand would pass for a lower correlation."""
    both = shared(rows[0], rows[1], ["row"], DROP_PALINDROMES)
    names = studies[0].name, studies[1].name
    if len(both) < FEWEST_VARIANTS:
        raise InputError(
            f"{' and '.join(names)} share only {len(both):,} variants with LD scores and matching "
            "alleles, too few. Give genome-wide results with both alleles."
        )
    share = both.select(pl.col("discordance").max()).item() or 0
    job.notes.warn(discordance_warning(share, *names, job))
    return both


def scarcity(count: int, scores: LdScores, job: Job) -> str | None:
    """A status, if the scores seem not to be meant for these data."""
    if count < ADVISED_VARIANTS:
        job.notes.warn(
            f"LD score regression has only {count:,} variants. With fewer than "
            f"{ADVISED_VARIANTS:,} it is imprecise and may be biased."
        )
    if count < min(ADVISED_VARIANTS, _SMALLEST_SHARE * len(scores.rows)):
        return f"few variants match the LD scores: {count:,} of {len(scores.rows):,}"
    return None


def in_standard_deviations(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace effects by those that the z-scores and sample sizes imply."""
    for end in ("", "_2")[: 1 + ("z_2" in rows.columns)]:
        se = pl.col(f"n{end}") ** -0.5
        rows = rows.with_columns(se.alias(f"se{end}"), (se * pl.col(f"z{end}")).alias(f"beta{end}"))
    return rows


def trait_columns(rows: pl.DataFrame) -> dict[str, np.ndarray]:
    """The first trait as x and, if there is one, the second as y."""
    names = {"bx": "beta", "sx": "se", "nx": "n", "by": "beta_2", "sy": "se_2", "ny": "n_2"}
    return {name: rows[own].to_numpy() for name, own in names.items() if own in rows.columns}


def with_scores(columns: dict[str, np.ndarray], rows: pl.DataFrame, scores: LdScores) -> DataSets:
    """One data set, from its traits' columns and the `row` of each variant's score."""
    own = {
        name: scores.rows[name].gather(rows["row"]).to_numpy() for name in ("ld_score", "ld_weight")
    }
    constants = {"common": np.array([scores.common])}
    return DataSets(columns | own, np.array([len(rows)]), np.zeros(1, np.uint64), constants)


def scarcity_findings(count: int, scores: LdScores) -> list[Finding]:
    """What to say of a regression on `count` variants.

    Returns:
        A note if they are few, and a doubt too if the scores seem not to be meant for these data.
    """
    if count >= ADVISED_VARIANTS:
        return []
    few = note(
        "few-variants",
        f"LD score regression has only {count:,} variants. With fewer than "
        f"{ADVISED_VARIANTS:,} it is imprecise and may be biased.",
    )
    if count >= _SMALLEST_SHARE * len(scores.rows):
        return [few]
    unmatched = f"few variants match the LD scores: {count:,} of {len(scores.rows):,}"
    return [few, doubt("unmatched-ld-scores", unmatched, scores.name)]
