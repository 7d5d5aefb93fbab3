from types import SimpleNamespace

import numpy as np
import pytest

from mendelax.plugins.direction.specification import DEFAULT, PRESETS, Gamma, plan_sweep
from mendelax.plugins.direction.verdict import Comparison, Verdict, confirmed


def verdict(evidence, error=0.05, flagged=(), least_confounding=0.1):
    """For the evidence of M7, M8 and M6 under each of two priors."""
    status = np.array(["ESS below 400" if i in flagged else "ok" for i in range(6)], dtype=object)
    results = SimpleNamespace(
        status=status,
        statistics={"log_evidence": np.ravel(evidence) - 5e3, "log_evidence_se": np.full(6, error)},
        summary={
            "confounding": {"lower": np.full(6, least_confounding), "upper": np.ones(6)},
            "w": {"lower": -np.ones(6), "upper": np.ones(6)},
        },
    )
    return Comparison(DEFAULT, results).verdict.name


@pytest.mark.parametrize(
    ("evidence", "options", "expected"),
    [
        ([[9, 0, 5], [3, 0, 1]], {}, "causal"),
        ([[0, 9, 5], [0, 3, 1]], {}, "reverse"),
        ([[0, 0, 2], [0, 0, 2]], {}, "confounded"),
        ([[9, 0, 0], [0, 9, 0]], {}, "undetermined"),
        ([[9, 0, 0], [9, 0, 8]], {}, "undetermined"),
        ([[9, 0, 5], [3, 0, 1]], {"error": 0.15}, "undetermined"),
        ([[9, 0, 0], [9, 0, 0]], {"flagged": [4]}, "undetermined"),
        ([[9, 0, 0], [9, np.nan, 0]], {}, "undetermined"),
        ([[0, 0, 2], [0, 0, 2]], {"least_confounding": -0.1}, "undetermined"),
    ],
)
def test_a_verdict_needs_every_prior_and_every_fit(evidence, options, expected):
    assert verdict(evidence, **options) == expected


def test_other_priors_cannot_overrule_the_default_analysis():
    reverse, causal = Verdict("reverse", ""), Verdict("causal", "")
    assert confirmed(reverse, causal).name == "undetermined"
    assert confirmed(causal, causal).name == "causal"


def test_the_presets_are_the_papers_experiments():
    assert [len(sweep.fits) for sweep in (DEFAULT, *PRESETS.values())] == [6, 9, 9, 70]
    second = PRESETS["experiment1"].priors[1]
    assert (second.precxt, second.precx, second.precy, second.gam1) == (1000, 1000, 0.1, 0.025)
    assert not any(prior.sparsity for sweep in PRESETS.values() for prior in sweep.priors)


def test_settings_change_the_sweep():
    fixed = {"precx": "2", "precxt": 10, "precy": "gamma:3:1"}
    sweep = plan_sweep(["M2"], None, fixed | {"gam1": "1,4"})
    assert [each.settings["gam2"] for each in sweep.priors] == [1, 4]
    assert {(each.sparsity, each.precy) for each in sweep.priors} == {(0, Gamma(3, 1))}
    assert all(each.sparsity for each in plan_sweep([], None, fixed).priors)
