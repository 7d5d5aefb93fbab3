import numpy as np
import pytest
from scipy.signal import lfilter

from mendelax.samplers.convergence import failed_checks, judge

NOISE = np.random.default_rng(0).normal(size=(4, 1000))


def failures(**quantities):
    checks = failed_checks(judge(quantities)[1])
    lanes = len(next(iter(checks.values())))
    return [[message for message, failed in checks.items() if failed[k]] for k in range(lanes)]


def test_each_lane_is_judged_by_its_own_chains():
    apart, wider = NOISE + np.eye(4)[0][:, None], NOISE * (1 + 2 * np.eye(4)[0][:, None])
    lanes = np.array([NOISE, apart, wider, 0 * NOISE, np.where(NOISE > 3, np.nan, NOISE)])
    both = ["ESS below 400", "R-hat above 1.01"]
    expected = [[], both, both[1:], both[:1], both]
    assert failures(v={"draws": lanes, "counts": np.ones(5, bool)}) == expected


def test_padded_rows_and_derived_quantities_fail_nothing():
    rows = np.tile(np.stack([NOISE, 0 * NOISE], axis=-1), (2, 1, 1, 1))
    counts = np.array([[True, False], [True, True]])
    found = failures(v={"draws": rows, "counts_per_row": counts}, derived={"draws": rows})
    assert found == [[], ["ESS below 100 for some rows"]]


@pytest.mark.parametrize("correlation", [0, 0.5, 0.8])
def test_ess_is_that_of_an_autoregression(correlation):
    draws = lfilter([1], [1, -correlation], np.random.default_rng(1).normal(size=(8, 4, 1000)))
    ess = judge({"v": {"draws": draws}})[0]["v"]["ess"]
    assert ess.mean() == pytest.approx(4000 * (1 - correlation) / (1 + correlation), rel=0.1)
