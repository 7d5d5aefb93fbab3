import numpy as np
import pytest

from mendelax.genetics.instruments import Pairs
from mendelax.plugins.mr.verdict import agreement, answers, diagnostic_notes
from mendelax.plugins.mr.views import Analysis, Effect
from tests.plugins.mr.support import instruments, pairs_of, run

PAIRS = pairs_of(exposures="BMI", outcome="CHD", binary_outcome=True)


def analysis(*intervals):
    return Analysis(PAIRS, [run(PAIRS, "ABCD"[k], *each) for k, each in enumerate(intervals)])


def test_the_answer_has_the_effect_its_interval_and_its_units():
    assert answers(analysis((np.log(2), 0.1))) == [
        "A finds a positive effect of BMI on CHD: 0.693 log odds per unit of BMI (95% interval "
        "0.497 to 0.889), an odds ratio of 2.00 (1.64 to 2.43)."
    ]
    pairs = pairs_of(width=2)
    first, second = answers(Analysis(pairs, [run(pairs, "A", [[0, -1]])], standardised=True))
    assert "no clear effect of exposure1" in first
    assert "negative effect of exposure2 on outcome, with the other exposures held fixed" in second
    assert "−1.00 SDs per SD of exposure2" in second


@pytest.mark.parametrize(
    ("intervals", "ending"),
    [
        ([(0.38, 0.02), (0.55, 0.02), (0.4, 0.1), (0.5, 0.1)], "all 3 other methods support this."),
        ([(0.4, 0.1), (0.4, 0.1), (0.2, 0.3)], "1 of the 2 other methods supports this."),
        (
            [(-0.3, 0.1), (-1, 0.02), (-0.6, 0.2), (-1, 0.02, "stuck")],
            "B and C support this; its size is in dispute (B −1.00).",
        ),
        ([(0, 0.1), (0.1, 0.1)], "B also finds none."),
        ([(0.15, 0.1), (0.2, 0.05), (0.1, 0.1)], "1 of the 2 other methods finds one."),
        ([(0.5, 0.1), (0, 0.1)], "B does not support this, and the methods disagree."),
        ([(0.5, 0.1), (-1, 0.1, "stuck")], "the other methods are flagged."),
        ([(0.5, 0.1, "stuck"), (0.5, 0.1)], "but this fit is flagged (stuck); B supports this."),
    ],
)
def test_only_a_conflict_that_changes_the_conclusion_is_a_disagreement(intervals, ending):
    found = analysis(*intervals)
    assert answers(found)[0].endswith(f"; {ending}")
    verdict = agreement(Effect(found, 0))
    codes = [each.code for each in diagnostic_notes(found)]
    assert (
        bool(verdict and verdict.warning) == ("methods-disagree" in codes) == ("disagree" in ending)
    )


def test_the_answer_says_when_the_effect_may_run_the_other_way():
    fit = run(PAIRS, "IVW", 0.5, steiger_z=-5.0, steiger_p_value=1e-6)
    assert answers(Analysis(PAIRS, [fit], ivw=fit))[0].endswith("may run the other way.")


def test_a_method_without_an_estimate_does_not_lead():
    assert answers(analysis((np.nan, np.nan, "too few"), (0.5, 0.1)))[0].startswith("B finds")


def test_many_effects_are_counted():
    pairs = Pairs.of([instruments()] * 10)
    fits = run(pairs, "A", np.array([[0.2] * 2 + [0.055] * 3 + [0] * 5]).T).with_doubt(0, "stuck")
    assert answers(Analysis(pairs, [fits])) == [
        "Of 10 effects, A finds 4 at p < 0.05, and 1 after Bonferroni's correction, leaving aside "
        "1 that it flags."
    ]
