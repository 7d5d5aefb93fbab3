from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import mendelax as mx
from mendelax.plugins.methods.ivw import IVW
from tests.plugins.methods.comparators import (
    assert_exact,
    blocks,
    fit,
    generalised_least_squares,
    simulated,
    subset,
    with_ld,
)

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "data", [simulated(outliers=2), with_ld(simulated()), simulated(effects=(0.3, -0.2))]
)
def test_it_is_generalised_least_squares(data):
    found = fit(IVW(), data)
    theta, se, q = generalised_least_squares(data.bx, data)
    df = len(data) - len(theta)
    np.testing.assert_allclose(found.estimate, theta)
    np.testing.assert_allclose(found.se, se * max(1, np.sqrt(q / df)))
    expected = q, stats.chi2.sf(q, df), max(0, 1 - df / q)
    np.testing.assert_allclose((found.q, found.q_p_value, found.i2), expected)
    for left_out in (0, 17):
        refit = fit(IVW(), subset(data, np.arange(30) != left_out))
        np.testing.assert_allclose(found.rows["leave_one_out"][left_out], refit.estimate)
        np.testing.assert_allclose(found.rows["leave_one_out_se"][left_out], refit.se)


def test_identity_ld_gives_the_independent_answer():
    data = simulated(outliers=2)
    plain, linked = fit(IVW(), data), fit(IVW(), replace(data, ld=np.eye(30)))
    for name in vars(plain).keys() - {"status", "rows", "curves"}:
        np.testing.assert_allclose(getattr(linked, name), getattr(plain, name), err_msg=name)


def test_singular_ld_gives_a_status():
    assert "LD matrix" in fit(IVW(), with_ld(simulated(), decay=1)).status


def test_one_variant_gives_the_wald_ratio():
    data = simulated(1)
    found = fit(IVW(), data)
    ratio, se = data.by[0] / data.bx[0, 0], data.sy[0] / abs(data.bx[0, 0])
    assert found.status == "ok"
    np.testing.assert_allclose([found.estimate, found.rows["ratio"]], ratio)
    np.testing.assert_allclose([found.se, found.rows["ratio_se"]], se)
    assert np.isnan([found.rows["leave_one_out"], found.q_p_value, found.i2]).all()


def test_outliers_are_the_variants_that_the_others_mispredict():
    data, z = simulated(100, outliers=3), []
    for row in range(100):
        others = subset(data, np.arange(100) != row)
        theta, se, _ = generalised_least_squares(others.bx, others)
        sd = np.linalg.norm([data.sy[row], data.sx[row] @ theta, data.bx[row] @ se])
        z.append((data.by[row] - data.bx[row] @ theta) / sd)
    marked = fit(IVW(), data).rows["outlier"]
    assert marked[:3].all()
    assert (marked == (2 * stats.norm.sf(np.abs(z)) < 0.05 / 100)).all()


def test_steiger_changes_sign_when_the_traits_are_swapped():
    data = simulated()
    swapped = replace(
        data, bx=data.by, sx=data.sy, nx=data.ny, by=data.bx[:, 0], sy=data.sx[:, 0], ny=5e4
    )
    forward = fit(IVW(), data).steiger_z
    assert forward > 10
    assert fit(IVW(), swapped).steiger_z == pytest.approx(-forward)
    assert np.isnan(fit(IVW(), replace(data, nx=None)).steiger_z)


def test_conditional_f_sees_exposures_that_cannot_be_told_apart():
    data = simulated(100, (0.3, -0.2))
    alike = np.random.default_rng(0).normal(data.bx[:, :1] * [1, 0.8], data.sx)
    found = fit(IVW(), replace(data, bx=alike))
    assert (found.mean_f > 100).all()
    np.testing.assert_allclose([found.conditional_f, found.conditional_f_gmm], 1, atol=0.4)


def test_many_exposures_each_get_the_conditional_f_of_their_own_regression():
    data = simulated(400, np.linspace(-0.1, 0.1, 200))
    found = fit(IVW(), data)
    np.testing.assert_allclose(found.estimate, generalised_least_squares(data.bx, data)[0], 1e-6)
    for k in (0, 77, 199):
        others, errors = np.delete(data.bx, k, axis=1), np.delete(data.sx, k, axis=1)
        slopes = np.linalg.lstsq(others, data.bx[:, k])[0]
        variances = data.sx[:, k] ** 2 + errors**2 @ slopes**2
        expected = ((data.bx[:, k] - others @ slopes) ** 2 / variances).mean()
        assert found.conditional_f[k] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("key", "effects"),
    [
        ("ivw_random", "random"),
        ("ivw_default_tsmr", "random"),
        ("ivw_ld_random", "random"),
        ("mv_ivw_random", "random"),
        ("ivw_fixed", "fixed"),
        ("ivw_default", "by-count"),
        ("ivw_random_unfloored_tsmr", "unfloored"),
        pytest.param("ivw_ld_fixed", "fixed", marks=slow),
        pytest.param("mv_ivw_fixed", "fixed", marks=slow),
    ],
)
def test_reference_estimates(reference, key, effects):
    for _, data, block in blocks(reference, key):
        assert_exact(fit(IVW(effects), data), block, q="Q", q_p_value="Q_p", mean_f="mean_F")


def test_reference_steiger(reference):
    for _, data, block in blocks(reference, "steiger"):
        found = fit(IVW(), data)
        sign = 1 if block["exposure_causes_outcome"] else -1
        expected = block | {"z": sign * block["abs_z"]}
        expected["tail"] = expected.pop("p")
        names = {name: name for name in ("r2_exposure", "r2_outcome")}
        assert_exact(found, expected, steiger_z="z", steiger_p_value="tail", **names)


def test_reference_conditional_f(reference):
    for _, data, block in blocks(reference, "conditional_f"):
        assert_exact(fit(IVW(), data), block, conditional_f="F")
    # The peer's value is wherever its optimiser, given an inexact gradient, gives up.
    for _, data, block in blocks(reference, "conditional_f_gmm"):
        np.testing.assert_allclose(fit(IVW(), data).conditional_f_gmm, block["F"], rtol=0.1)


@slow
def test_a_default_run_on_many_exposures_leaves_out_the_methods_that_would_not_end():
    table = mx.mr(simulated(400, np.linspace(-0.1, 0.1, 101))).table
    assert set(table.drop_nulls("estimate")["method"]) == {"ivw", "egger"}
