"""Oversampled cases must not pass for reverse causation."""

import numpy as np
import pytest

import mendelax as mx
from mendelax.plugins.direction.verdict import OVERSAMPLED, reverse_z
from tests.plugins.direction.cohorts import arrays, case_control, cohort

NO_DIRECT_EFFECT = np.arange(8) > 2


def scores(truth, prevalence):
    samples = (arrays(case_control(truth, seed)) for seed in range(60))
    return np.array([reverse_z(each, NO_DIRECT_EFFECT, prevalence) for each in samples])


def test_only_a_real_link_survives_allowing_for_sampling():
    assert (scores("confounded", 0.4) > 2).mean() > 0.5
    assert (scores("confounded", None) > 2).mean() <= 0.025
    weighted = scores("confounded", 0.05)
    assert abs(weighted.mean()) < 0.4 and weighted.std() == pytest.approx(1, abs=0.25)
    assert max(scores("reverse", None).max(), scores("reverse", 0.05).max()) < -2


@pytest.mark.parametrize(
    ("binary", "prevalence"), [(True, 5), (True, 0), (True, np.nan), (True, "5%"), (False, 0.1)]
)
def test_a_bad_prevalence_is_refused(binary, prevalence):
    with pytest.raises(mx.InputError, match="--prevalence"):
        mx.direction(cohort(binary=binary), "biomarker", "disease", prevalence=prevalence)


@pytest.mark.slow
def test_oversampled_cases_give_no_reverse_verdict():
    def fitted(prevalence):
        table = case_control("confounded", seed=10)
        return mx.direction(table, "biomarker", "disease", prevalence=prevalence)

    # Taken for a cohort, this sample is fooled.
    assert fitted(0.4).verdict == "reverse"
    result = fitted(None)
    assert result.verdict == "undetermined" and OVERSAMPLED in result.reason
    assert result.table.filter(model="M8")["status"][0].startswith(OVERSAMPLED)
    assert set(result.findings.filter(severity="doubt")["code"]) == {"oversampled-cases"}

    corrected = fitted(0.05)
    reverse = corrected.table.row(1, named=True)
    assert corrected.verdict in ("confounded", "undetermined")
    assert reverse["lower"] < 0 < reverse["upper"] and reverse["status"] == "ok"
    assert reverse["pd"] == pytest.approx(10, abs=5) and reverse["conditional_dic"] is None
