"""What `mr` learns from whole GWAS files without being told."""

import numpy as np
import polars as pl
import pytest

import mendelax as mx
from tests.io.genomes import genome_pair

X, Y = genome_pair(0, 10_000, overlap=0.5, hits=400)


def fit(exposure=X, outcome=Y, **options):
    return mx.mr(exposure=exposure, outcome=outcome, **{"methods": "ivw", "clump": False} | options)


def test_an_overlap_is_found_said_and_flagged():
    result = fit(both_directions=True, p_threshold=1e-5)
    np.testing.assert_allclose(result.pairs.error_correlation[:, 0, 1], 0.5, atol=0.04)
    assert {"overlap", "sample-overlap"} <= set(result.findings["code"])
    assert "sample overlap" in result.table["status"][0]


def test_a_stated_overlap_wins_and_separate_samples_are_left_alone():
    assert fit(overlap=0.1).pairs.error_correlation[0, 0, 1] == 0.1
    apart = fit(*genome_pair(0, 10_000, polygenic=0.3, rg=0.6))
    assert apart.pairs.error_correlation is None
    assert "no-overlap-found" in apart.findings["code"]


def test_several_exposures_get_the_correlations_that_are_not_stated():
    other = genome_pair(0, 10_000, overlap=0.5, hits=400, theta=0.5)[1]
    unrelated = X.with_columns(beta=pl.col("beta").shuffle(1), se=pl.col("se").shuffle(1)).drop("p")
    found = fit([X, unrelated], other, exposure_correlation=0.2).pairs.error_correlation[0]
    np.testing.assert_allclose(found, [[1, 0.2, 0.5], [0.2, 1, 0], [0.5, 0, 1]], atol=0.04)


def test_a_study_against_itself_has_the_largest_overlap():
    assert fit(X, X).pairs.error_correlation[0, 0, 1] == 0.95


def replicates(count, **options):
    """The instruments of whole studies, with the overlap that `mr` found."""
    studies = (genome_pair(seed, 20_000, hits=2000, spread=2.5, **options) for seed in range(count))
    return [fit(x, y, outcome_trait=f"y{k}").pairs[0] for k, (x, y) in enumerate(studies)]


def coverage(pairs, theta, **options):
    table = mx.mr(pairs, methods="mixture", **options).table
    return ((table["lower"] < theta) & (theta < table["upper"])).mean()


@pytest.mark.slow
def test_mixture_covers_with_an_overlap_that_nobody_stated():
    pairs = replicates(100, overlap=0.4, polygenic=0.2, theta=0.1)
    assert coverage(pairs, 0.1) >= 0.92
    assert coverage(pairs[:40], 0.1, overlap=0) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.2, 1])
def test_polygenic_correlation_without_overlap_costs_no_coverage(share):
    """Only the studies in which an overlap was found can have another interval."""
    pairs = replicates(50, polygenic=0.3, rg=0.6, share=share, theta=0.1)
    misled = [each for each in pairs if each.error_correlation is not None]
    lost = len(misled) and len(misled) * (coverage(misled, 0.1, overlap=0) - coverage(misled, 0.1))
    assert lost < 1.5
