from dataclasses import replace

import numpy as np

from mendelax.plugins.methods.bwmr import BWMR
from tests.plugins.methods.comparators import assert_converged_alike, blocks, fit, simulated


def test_outliers_lose_their_weight():
    found = fit(BWMR(), simulated(100, outliers=3))
    assert np.flatnonzero(found.rows["weight"] < 0.5).tolist() == [0, 1, 2]
    assert abs(found.estimate - 0.3) < 3 * found.se


def test_other_units_are_flagged_with_or_without_sample_sizes():
    data = simulated()
    unsized = replace(data, nx=None, ny=None)
    assert fit(BWMR(), unsized).status == "ok"
    for each, unit in ((data, 0.1), (data, 100), (unsized, 0.01), (unsized, 20)):
        assert (
            "standardised"
            in fit(BWMR(), replace(each, by=each.by * unit, sy=each.sy * unit)).status
        )


def test_reference(reference):
    for name, data, block in blocks(reference, "bwmr"):
        found = fit(BWMR(), data)
        assert found.status == "ok", name
        assert_converged_alike(found, block, name)
        # The peer stops early, which shows most in weights near one half.
        np.testing.assert_allclose(found.rows["weight"], block["weights"], atol=0.02, err_msg=name)
        np.testing.assert_allclose(np.sqrt(found.sigma2), block["sigma"], 0.01, err_msg=name)
