from dataclasses import replace

import numpy as np
import pytest

from mendelax.plugins.methods.raps import RAPS
from tests.plugins.methods.comparators import assert_converged_alike, blocks, fit, simulated


def test_it_solves_both_estimating_equations():
    data = simulated(60, outliers=20)
    found = fit(RAPS(), data)
    bx, vx, vy = data.bx[:, 0], data.sx[:, 0] ** 2, data.sy**2 + found.tau2
    v = vy + found.estimate**2 * vx
    t = (data.by - found.estimate * bx) / np.sqrt(v)
    psi = t.clip(-1.345, 1.345)
    true_bx = (bx / vx + found.estimate * data.by / vy) / (1 / vx + found.estimate**2 / vy)
    for terms in (true_bx * psi / np.sqrt(v), (t * psi - 0.821375) / v):
        assert abs(terms.sum()) < 1e-5 * np.abs(terms).sum()


def test_weak_instruments_do_not_dilute_it():
    data = simulated(400)
    weak = np.random.default_rng(0).normal(data.bx, 0.04)
    found = fit(RAPS(), replace(data, bx=weak, sx=np.hypot(data.sx, 0.04)))
    assert abs(found.estimate - 0.3) < 2.5 * found.se < 0.04


@pytest.mark.parametrize(
    ("key", "method"),
    [
        ("raps_default", RAPS()),
        ("raps_huber", RAPS(overdispersion=False)),
        ("raps_l2", RAPS("l2", overdispersion=False)),
        ("raps_l2_overdispersed", RAPS("l2")),
    ],
)
def test_reference(reference, key, method):
    for name, data, block in blocks(reference, key):
        found = fit(method, data)
        assert found.status == "ok", name
        assert_converged_alike(found, block, name)
        assert found.tau2 == pytest.approx(block["tau2"], rel=1e-3, abs=1.5e-8), name
