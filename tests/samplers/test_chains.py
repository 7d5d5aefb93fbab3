import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import logsumexp

import mendelax as mx
from mendelax import priors
from mendelax.samplers.chains import SEGMENT, Segment, run_chains


class TwoModes(mx.Model):
    columns = ("minor",)

    def parameters(self, data):
        return {"v": priors.Flat()}

    def log_likelihood(self, p, row):
        shares = jnp.array([row["minor"], 1 - row["minor"]])
        return logsumexp(-(((p["v"] - jnp.array([-1, 1])) / 0.1) ** 2) / 2 + jnp.log(shares))


class OneMode(mx.Sampler):
    """Perfect chains in the mode at 1, wherever they start."""

    name = "one-mode"

    def sample(self, density, key):
        def advance(key, *_):
            return Segment(priors.Normal(1, 0.1).sample(key, (SEGMENT, 1)), (), {})

        return run_chains(advance, density, key, (), 4, 100, 1000)


@pytest.mark.slow
def test_chains_that_agree_but_miss_a_mode_are_flagged():
    data = [{"minor": np.array([share])} for share in (0.3, 0.05, 1e-4)]
    statuses = [fit.status for fit in mx.fit_many(TwoModes(), data, sampler=OneMode())]
    assert statuses == ["the chains missed a mode"] * 2 + ["ok"]
