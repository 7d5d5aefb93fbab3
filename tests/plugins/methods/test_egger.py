from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from mendelax.plugins.methods.egger import Egger
from tests.plugins.methods.comparators import (
    assert_exact,
    blocks,
    fit,
    generalised_least_squares,
    simulated,
    with_ld,
)


@pytest.mark.parametrize(
    "data", [simulated(outliers=8), with_ld(simulated()), simulated(effects=(0.3, -0.2))]
)
def test_it_is_a_regression_on_turned_variants(data):
    turn = np.sign(data.bx[:, 0])
    ld = None if data.ld is None else data.ld * np.outer(turn, turn)
    turned = replace(data, bx=data.bx * turn[:, None], by=data.by * turn, ld=ld)
    theta, se, q = generalised_least_squares(np.column_stack([np.ones(30), turned.bx]), turned)
    df = 30 - len(theta)
    se *= max(1, np.sqrt(q / df))
    found = fit(Egger(), data)
    np.testing.assert_allclose(np.append(found.intercept, found.estimate), theta)
    np.testing.assert_allclose(np.append(found.intercept_se, found.se), se)
    p_values = np.append(found.intercept_p_value, found.p_value)
    np.testing.assert_allclose(p_values, 2 * stats.t.sf(np.abs(theta / se), df))


def test_identity_ld_gives_the_independent_answer():
    data = simulated()
    plain, linked = fit(Egger(), data), fit(Egger(), replace(data, ld=np.eye(30)))
    np.testing.assert_allclose((linked.se, linked.i2_gx), (plain.se, plain.i2_gx))


def test_effects_of_one_size_have_no_slope():
    data = simulated()
    found = fit(Egger(), replace(data, bx=0.07 * np.sign(data.bx)))
    assert "one size" in found.status
    assert np.isnan(found.estimate)


@pytest.mark.parametrize(
    ("key", "distribution"),
    [
        ("egger_tsmr", "t"),
        ("egger", "normal"),
        pytest.param("egger_ld", "normal", marks=pytest.mark.slow),
        pytest.param("mv_egger", "normal", marks=pytest.mark.slow),
    ],
)
def test_reference(reference, key, distribution):
    names = {"intercept": "intercept", "intercept_se": "intercept_se", "i2_gx": "I2_GX"}
    names |= {"intercept_p_value": "intercept_p", "q": "Q", "q_p_value": "Q_p"}
    for _, data, block in blocks(reference, key):
        assert_exact(fit(Egger(distribution), data), block, **names)
