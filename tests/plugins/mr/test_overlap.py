from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import mendelax as mx
from mendelax.genetics.winners_curse import given_selection, is_cursed, with_threshold

slow = pytest.mark.slow
PASSING = np.linspace(5.5, 9, 20)


def chosen(seed, count=300, exposures=1, overlap=0.6):
    """No effect on the outcome, heavy-tailed effects on the exposure, and alleles that raise it."""
    random = np.random.default_rng(seed)
    errors = np.where(np.eye(exposures + 1), 1, overlap)
    z = random.multivariate_normal(np.zeros(exposures + 1), errors, 50_000)
    z[:, :-1] += 1.3 * random.standard_t(4, (len(z), exposures))
    z = z[np.abs(z[:, :-1]).max(axis=1) > 5.45][:count]
    s = np.tile(random.uniform(0.003, 0.006, (count, 1)), exposures + 1)
    b = z * s * np.sign(z[:, :1])
    return mx.Instruments(
        b[:, :-1], s[:, :-1], b[:, -1], s[:, -1], error_correlation=errors, outcome=str(seed)
    )


def data_of(z, overlap):
    constants = {"error_correlation": jnp.array([[1, overlap], [overlap, 1]])}
    columns = {"bx": -0.01 * jnp.array(z), "sx": jnp.full(len(z), 0.01)}
    return mx.Data(columns, jnp.ones(len(z), bool), constants)


@pytest.mark.parametrize(
    ("z", "overlap", "stated", "threshold", "cursed"),
    [
        (PASSING, 0.3, None, 5.5, True),
        (PASSING, -0.05, None, 5.5, False),
        (PASSING, 0.0, None, 0, False),
        (PASSING, 0.0, 5.0, 5, True),
        ([*PASSING[:-1], 1.2], 0.3, None, 5.5, True),
        (PASSING - 1, 0.3, None, 4.5, True),
        (PASSING + 5, 0.3, None, 6.11, True),
        (PASSING - 4, 0.3, None, 0, False),
    ],
)
def test_the_threshold_is_read_from_overlapping_data(z, overlap, stated, threshold, cursed):
    data = data_of(z, overlap)
    assert with_threshold(data, stated)["threshold"] == pytest.approx(threshold, rel=1e-5)
    assert is_cursed(data, stated) == cursed


def test_a_selected_variant_has_a_density_and_shrinks_by_tweedies_formula():
    x, sx = np.linspace(5, 160, 20_000) * 0.02, 0.02
    row = {"bx": x[None], "sx": np.array([sx]), "cut": 5.0, "threshold": 5.0}
    with jax.enable_x64(True):
        [variance], added = jax.tree.map(np.asarray, jax.jit(given_selection)(row, 0.003, 0.3))
    log_density = norm.logpdf(x, 0, np.sqrt(variance + sx**2)) + added
    assert 2 * np.trapezoid(np.exp(log_density), x) == pytest.approx(1, abs=1e-4)
    slope = np.gradient(log_density, x, edge_order=2)
    assert -x / (variance + sx**2) == pytest.approx(slope, rel=1e-3)


@slow
@pytest.mark.parametrize(
    ("method", "exposures", "replicates"), [("horse", 1, 100), ("horse", 2, 60), ("cue", 1, 40)]
)
def test_selection_among_heavy_tailed_effects_leaves_no_bias(method, exposures, replicates):
    sets = [chosen(seed, exposures=exposures) for seed in range(replicates)]
    table = mx.mr(sets, methods=method).table
    assert (table["status"] == "ok").mean() > 0.95
    assert ((table["lower"] < 0) & (table["upper"] > 0)).mean() >= 0.87
    assert abs(table["estimate"].mean()) < 0.5 * table["se"].mean()


@slow
def test_only_overlap_or_a_stated_threshold_changes_the_published_model():
    one = chosen(0)
    apart = replace(one, error_correlation=None)

    def fit(data, **settings):
        return mx.mr(data, methods="horse", settings=settings).table.row(0, named=True)

    plain, beside_overlap = fit(apart), fit([apart, chosen(1)])
    assert beside_overlap["estimate"] == pytest.approx(plain["estimate"], abs=4 * plain["mcse"])
    assert fit(one, threshold=0)["lower"] > 0 > fit(one)["lower"]
    assert fit(one, threshold=8)["status"] == "many variants do not pass horse.threshold"


@slow
@pytest.mark.parametrize("method", ["horse", "cue"])
def test_correlated_variants_are_flagged_as_uncorrected(method):
    data = replace(chosen(0, count=10), ld=np.kron(np.eye(5), [[1, 0.2], [0.2, 1]]))
    assert "winner's curse" in mx.mr(data, methods=method).table["status"][0]


@slow
def test_the_estimated_overlap_restores_coverage():
    def coverage(method, invalid):
        settings = {"theta": 0, "estimated": True, "invalid": invalid}
        table = mx.simulate("overlap", methods=method, replicates=200, settings=settings).table
        shared = table.filter(pl.col("overlap") > 0).sort("stated")["coverage"]
        return *shared, table.filter(overlap=0, stated=False)["coverage"].mean()

    untold, told, _ = coverage("horse", 0)
    assert untold < 0.8
    assert told > 0.9
    # Correlated pleiotropy biases MR-Horse in separate samples too. It gets that coverage back.
    untold, told, apart = coverage("horse", 0.2)
    assert untold < 0.15
    assert told == pytest.approx(apart, abs=0.12)
