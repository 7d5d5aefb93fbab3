import numpy as np
import pytest

from mendelax.plugins.methods.cml import across_copies
from mendelax.plugins.methods.cml.path import FitPath


def test_one_diverged_copy_costs_only_itself():
    theta = np.random.default_rng(0).normal(size=(2, 50, 1))
    bic, usable = np.repeat([[0.0], [100.0]], 50, axis=1), np.ones((2, 50), bool)
    theta[1, 7], bic[1, 7], usable[1, 7] = np.nan, np.nan, False
    choice = across_copies(FitPath(theta, np.ones_like(theta), bic, usable), average=True)
    assert choice.theta[0] == pytest.approx(theta[0].mean(), abs=1e-5)
    assert choice.se[0] == pytest.approx(theta[0].std(ddof=1), rel=1e-5)
