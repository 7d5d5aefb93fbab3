import numpy as np
import pytest
from scipy.signal import lfilter

from mendelax.samplers.convergence import check_chains, failed_checks, mixing_of

NOISE = np.random.default_rng(0).normal(size=(4, 1000))


def failures(**quantities):
    checks = failed_checks(check_chains(quantities)[1])
    lanes = len(next(iter(checks.values())))
    return [[message for message, failed in checks.items() if failed[k]] for k in range(lanes)]


def test_each_lane_is_judged_by_its_own_chains():
    apart, wider = NOISE + np.eye(4)[0][:, None], NOISE * (1 + 2 * np.eye(4)[0][:, None])
    lanes = np.array([NOISE, apart, wider, 0 * NOISE, np.where(NOISE > 3, np.nan, NOISE)])
    both = ["[low-ess] ESS below 400", "[high-rhat] R-hat above 1.01"]
    expected = [[], both, both[1:], both[:1], both]
    assert failures(v={"draws": lanes, "counts": np.ones(5, bool)}) == expected


def test_padded_rows_and_derived_quantities_fail_nothing():
    rows = np.tile(np.stack([NOISE, 0 * NOISE], axis=-1), (2, 1, 1, 1))
    counts = np.array([[True, False], [True, True]])
    found = failures(v={"draws": rows, "counts_per_row": counts}, derived={"draws": rows})
    assert found == [[], ["[low-ess] ESS below 100 for some rows"]]


@pytest.mark.parametrize("correlation", [0, 0.5, 0.8])
def test_ess_is_that_of_an_autoregression(correlation):
    draws = lfilter([1], [1, -correlation], np.random.default_rng(1).normal(size=(8, 4, 1000)))
    ess = check_chains({"v": {"draws": draws}})[0]["v"]["ess"]
    assert ess.mean() == pytest.approx(4000 * (1 - correlation) / (1 + correlation), rel=0.1)


def chains_of_kind(kind, length):
    rng = np.random.default_rng(length)
    noise = rng.standard_cauchy((4, length)) if kind == "heavy" else rng.normal(size=(4, length))
    draws = lfilter([1], [1, -{"slow": 0.9, "antithetic": -0.4}.get(kind, 0.5)], noise)
    first = np.eye(4)[0][:, None]
    changed = {
        "apart": draws + first,
        "wider": draws * (1 + 2 * first),
        "drifting": draws + np.linspace(0, 1, length),
        "tied": np.round(draws),
    }
    return changed.get(kind, draws)


KINDS = ["plain", "slow", "antithetic", "heavy", "apart", "wider", "drifting", "tied"]


@pytest.mark.parametrize("length", [1000, 1501])
@pytest.mark.parametrize("kind", KINDS)
def test_rhat_and_ess_agree_with_arviz(kind, length):
    arviz = pytest.importorskip("arviz_stats.base").array_stats
    draws = chains_of_kind(kind, length)
    ranked, plain = mixing_of(draws, ranked=True), mixing_of(draws)
    assert ranked.rhat == pytest.approx(arviz.rhat(draws, method="rank"), rel=1e-9)
    assert plain.rhat == pytest.approx(arviz.rhat(draws, method="split"), rel=1e-9)
    # ArviZ lets the ESS exceed the number of draws, and ends its sum of correlations differently.
    for ours, method in ((ranked, "bulk"), (plain, "mean")):
        theirs = min(arviz.ess(draws, method=method), 4 * (length - length % 2))
        assert ours.ess == pytest.approx(theirs, rel=0.02)
