"""Invented exposures and outcomes with LD, gaps, swapped alleles and other strands."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import mendelax as mx
from mendelax.plugins.mr.example import simulate_genotypes
from tests.io.studies import disguised, save, with_z

RANDOM = np.random.default_rng(11)
LOCI, PER_LOCUS = 24, 12
COUNTS = simulate_genotypes(RANDOM, LOCI, PER_LOCUS, people=400)
_ALLELES = RANDOM.choice(["AG", "CT", "GA", "AC", "TG", "AT", "GC"], len(COUNTS))
_LOCUS, _PLACE = np.divmod(np.arange(len(COUNTS)), PER_LOCUS)
VARIANTS = pl.DataFrame(
    {
        "rsid": [f"rs{k + 1}" for k in range(len(COUNTS))],
        "chromosome": _LOCUS % 12 + 1,
        "position": 1_000_000 + _LOCUS // 12 * 50_000_000 + _PLACE * 5000,
        "effect_allele": [pair[0] for pair in _ALLELES],
        "other_allele": [pair[1] for pair in _ALLELES],
        "eaf": COUNTS.mean(axis=1) / 2,
        "n": 100_000,
    }
)
QUICK = {"methods": "ivw,egger"}


def traits(exposures=3, outcomes=3, seed=0):
    """By name. Exposure k acts on outcome k alone."""
    random = np.random.default_rng(seed)
    shape = exposures, len(VARIANTS)
    zx = random.normal(0, 7, shape) * (random.random((exposures, LOCI)) < 0.7)[:, _LOCUS]
    x = {f"x{k}": disguised(with_z(VARIANTS, z), seed + k) for k, z in enumerate(zx)}
    y = {}
    for k in range(outcomes):
        z = random.normal(size=len(VARIANTS)) + (0.3 * zx[k] if k < exposures else 0)
        y[f"y{k}"] = disguised(with_z(VARIANTS, z), 100 + k).sample(fraction=0.85, seed=k)
    return x, y


def in_folder(studies, folder, suffix=".tsv"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, study in studies.items():
        path = folder / f"{name}{suffix}"
        study.write_parquet(path) if suffix == ".parquet" else save(study, path)
    return folder


def as_long(studies):
    rows = pl.concat(study.with_columns(trait=pl.lit(name)) for name, study in studies.items())
    return rows.sort("rsid", maintain_order=True)


def by_mr(exposure, outcome, names, **options):
    named = dict(zip(("exposure_trait", "outcome_trait"), names, strict=True))
    return mx.mr(exposure=exposure, outcome=outcome, **named, **(QUICK | options)).table


def assert_same_rows(table, expected):
    """The screen's rows for the pairs of `expected` have all of its columns' values."""
    on = ["exposure", "outcome", "method"]
    own = expected[on].join(table, on=on, how="left", maintain_order="left")
    assert_frame_equal(own[expected.columns], expected, rel_tol=1e-9, abs_tol=1e-12)


def assert_as_mr(table, x, y, **options):
    for exposure in x:
        for outcome in y:
            expected = by_mr(x[exposure], y[outcome], (exposure, outcome), **options)
            assert_same_rows(table, expected)
