import numpy as np
import pytest

from mendelax.genetics.overlap import BLOCKS, error_correlations, is_evident
from tests.io.genomes import z_scores

SIZE = 20_000
IN_ORDER = np.arange(SIZE) * BLOCKS // SIZE


def estimates(**options):
    """For 20 pairs: the diagonal of all exposures against all outcomes."""
    x, y = np.stack([z_scores(seed, SIZE, **options) for seed in range(20)], axis=1)
    return [np.diag(each) for each in error_correlations(x, y, IN_ORDER)]


@pytest.mark.parametrize("overlap", [0.4, -0.3])
@pytest.mark.parametrize(
    "options", [{}, {"polygenic": 0.5, "rg": 0.6}, {"polygenic": 1, "theta": 0.5}]
)
def test_an_overlap_is_found_beside_true_effects(overlap, options):
    correlation, se = estimates(overlap=overlap, **options)
    assert is_evident(correlation, se).all()
    assert correlation.mean() == pytest.approx(overlap, abs=0.02)
    assert (np.abs(correlation - overlap) < 2 * se).mean() >= 0.8


@pytest.mark.parametrize("share", [0.05, 0.3, 1])
@pytest.mark.parametrize("options", [{"rg": 0.6}, {"theta": 1}])
def test_polygenic_correlation_is_not_taken_for_overlap(share, options):
    plain = np.corrcoef(z_scores(0, SIZE, polygenic=0.3, share=share, hits=0, **options))[0, 1]
    assert plain > 0.1
    # Normal effects on every variant look exactly like errors, so only their size gives them away.
    most = 3 if share == 1 else 1
    assert is_evident(*estimates(polygenic=0.3, share=share, **options)).sum() <= most


def test_variants_in_perfect_ld_add_no_precision():
    x, y = z_scores(0, SIZE // 5, overlap=0.2)[:, None]
    once = error_correlations(x, y, IN_ORDER[::5])
    again = error_correlations(x.repeat(5, axis=1), y.repeat(5, axis=1), IN_ORDER)
    np.testing.assert_allclose(again, once)


def test_a_missing_variant_counts_as_an_absent_one():
    x, y = z_scores(0, SIZE, overlap=0.2)[:, None]
    x[:, ::3], y[:, ::7] = np.nan, np.nan
    kept = np.isfinite(x + y)[0]
    alone = error_correlations(x[:, kept], y[:, kept], IN_ORDER[kept])
    np.testing.assert_allclose(error_correlations(x, y, IN_ORDER), alone)


def test_few_variants_and_those_chosen_by_p_value_give_no_estimate():
    x, y = z_scores(0, SIZE, overlap=0.4)
    studies = np.array([x, np.where(np.abs(x) > 1, x, np.nan), np.where(IN_ORDER < 4, x, np.nan)])
    found, _ = error_correlations(studies, y[None], IN_ORDER)
    assert np.isnan(found[:, 0]).tolist() == [False, True, True]
