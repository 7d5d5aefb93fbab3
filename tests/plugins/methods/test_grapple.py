import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize

from mendelax.plugins.methods.grapple import GRAPPLE
from tests.plugins.methods.comparators import assert_converged_alike, blocks, fit, simulated


def tukey(t):
    return 1 - np.maximum(1 - (t / 4.685) ** 2, 0) ** 3


def test_it_minimises_the_loss_at_the_tau2_that_gives_the_expected_loss():
    data = simulated(60, (0.3, -0.2), outliers=12)
    found = fit(GRAPPLE(), data)

    def loss(theta):
        variances = data.sy**2 + data.sx**2 @ theta**2 + found.tau2
        return tukey((data.by - data.bx @ theta) / np.sqrt(variances)).sum()

    best = minimize(loss, [0.3, -0.2])
    np.testing.assert_allclose(found.estimate, best.x, atol=1e-5)
    assert best.fun == pytest.approx(59 * stats.norm.expect(tukey), 1e-5)


def test_reference(reference):
    for name, data, block in blocks(reference, "grapple"):
        found = fit(GRAPPLE(), data)
        assert found.status == "ok"
        assert_converged_alike(found, block, name)
        assert found.tau2 == pytest.approx(block["tau2"], 1e-3)
