import pytest

import mendelax as mx
from tests.samplers.hard_targets import Hard, data_for, share_below


class OneTry(mx.HMC):
    def harder(self):
        return ()


EASY = [("correlated", 0.999), ("funnel", 0.3), ("schools", 10)]
HARD = [
    *[("schools", precision) for precision in (1, 2, 3)],
    *[("funnel", sd) for sd in (1.5, 3)],
    *[("student", df) for df in (1, 2, 4)],
    ("modes", 0.1),
    ("curved", 3),
    ("spike", 0.01),
    ("wall", 0),
    ("skewed", 0.1),
]


@pytest.mark.slow
def test_hard_posteriors_are_right_or_flagged():
    cases = EASY + HARD
    fits = mx.fit_many(Hard(), [data_for(*case) for case in cases], sampler=OneTry())
    for case, fit in zip(cases, fits, strict=True):
        if case in EASY or fit.status == "ok":
            assert fit.status == "ok", case
            # Three standard errors at the least ESS that passes.
            for name, level, error in (("lower", 0.025, 0.023), ("upper", 0.975, 0.023)):
                found = share_below(*case, fit.summary["v"][name])
                assert found == pytest.approx(level, abs=error), case


@pytest.mark.parametrize("options", [{"steps": 0}, {"length": 0}, {"acceptance": 1}, {"chains": 1}])
def test_impossible_options_are_refused(options):
    with pytest.raises(mx.InputError, match=f"hmc.{next(iter(options))}"):
        mx.HMC(**options)
