"""Per-variant models, and the simulation designs."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import mendelax as mx
from mendelax.plugins.scan.designs import FiveTraits, TwoTraits
from tests.plugins.scan.support import z_table

R2 = np.array([[1, 0.7], [0.7, 1]])


def by_quadrature(beta, se):
    """The shared-effect model's log evidence and posterior mean of `mean`."""
    mean, spread = np.meshgrid(np.linspace(-0.3, 0.3, 1201), (np.arange(600) + 0.5) / 2000)
    variance, covariance = se**2 + spread**2, 0.7 * se**2
    a, b, determinant = beta[0] - mean, beta[1] - mean, variance**2 - covariance**2
    form = (variance * (a**2 + b**2) - 2 * covariance * a * b) / determinant
    joint = np.exp(-form / 2) / (2 * np.pi * np.sqrt(determinant))
    joint *= stats.norm.pdf(mean, 0, 0.05) * stats.halfnorm.pdf(spread, 0, 0.05)
    return np.log(joint.sum() / 2000**2), (joint * mean).sum() / joint.sum()


@pytest.mark.parametrize("sampler", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_model_is_fitted_to_every_usable_variant(sampler):
    table = z_table(4, R2, effects={1: [6, 5], 2: [-4, 4]}).with_columns(n=5000)
    table[0, "maf"] = 0.0
    found = mx.scan(table, correlation=R2, model="shared-effect", sampler=sampler).table
    assert found["status"].to_list() == ["monomorphic", "ok", "ok", "ok"]
    assert found["mean_estimate"][0] is None
    se = (5000 * 2 * 0.3 * 0.7) ** -0.5
    for row in found[1:].iter_rows(named=True):
        evidence, mean = by_quadrature(np.array([row["z_T1"], row["z_T2"]]) * se, se)
        assert row["mean_estimate"] == pytest.approx(mean, abs=0.15 * row["mean_se"])
        if sampler == "auto":
            assert row["log_evidence"] == pytest.approx(evidence, abs=0.05)


class Pooled(mx.Estimator):
    columns = ("beta", "se")

    def estimate(self, data, key):
        beta = data["beta"][0]
        return mx.Estimate(beta.mean(), data["se"][0, 0], problems={"negative": beta.mean() < 0})


def test_a_users_method_flags_only_its_own_variants():
    found = mx.scan(z_table(300, R2), correlation=R2, model=Pooled).table
    mean = (found["z_T1"] + found["z_T2"]) / 2
    np.testing.assert_allclose(found["theta_estimate"] / found["theta_se"], mean)
    assert (found["status"] == "pooled: negative").equals(mean < 0, check_names=False)


@pytest.mark.slow
def test_the_shared_effect_model_passes_its_checks():
    data = {"beta": [[0.01, 0.03]], "se": [[0.02, 0.02]], "correlation": R2[None]}
    assert mx.testing.check_model("shared-effect", data) is not None


def test_power_of_the_classical_test_matches_theory():
    design = TwoTraits(first="unassociated", correlation=0.4, effect=0.1)
    table = mx.simulate(design, replicates=1000).table.filter(size="0.05")
    power = dict(table["method", "power"].rows())
    shift = 1000 * 2 * 0.2 * 0.8 * 0.1**2 / (1 - 0.4**2)
    error = table.filter(method="multivariate-p")["power_mcse"].item()
    assert 0.015 < error < 0.04
    assert power["multivariate-p"] == pytest.approx(stats.ncx2.sf(5.991, 2, shift), abs=3 * error)
    assert power["bf-true"] > power["bf-av"] > power["bf-uni"]


@pytest.mark.slow
def test_multivariate_tests_win_except_when_the_rest_are_indirect():
    table = mx.simulate(FiveTraits, replicates=2000).table.filter(size="0.01")
    power = table.pivot("method", index="scenario", values="power")
    indirect = pl.col("scenario") == "rest-indirect"
    assert power.filter(indirect).select(pl.col("bf-uni") > pl.col("bf-all")).item()
    for scenario in ("rest-unassociated", "mixed", "two-direct"):
        assert power.filter(scenario=scenario).select(pl.col("bf-av") > pl.col("bf-uni")).item()
