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


class Visits(mx.Sampler):
    """Draws with 2% in the mode at -1, in so many visits."""

    name = "visits"
    count: int = 4

    def sample(self, density, key):
        def advance(key, position, frame, segment, phase):
            # Each chain keeps 40 segments, and spends 20 steps of them at -1.
            visits = self.count // 4
            away = (segment % (40 // visits) == 0) & (jnp.arange(SEGMENT) < 20 // visits)
            normal = priors.Normal(jnp.where(away, -1.0, 1.0)[:, None], 0.1)
            return Segment(normal.sample(key), segment + 1, {})

        return run_chains(advance, density, key, jnp.zeros((), int), 4, 100, 1000)


@pytest.mark.parametrize(
    ("count", "status"), [(4, "the chains seldom moved between modes"), (40, "ok")]
)
@pytest.mark.usefixtures("unoptimised")
def test_a_light_mode_needs_many_visits(count, status):
    fit = mx.fit(TwoModes(), {"minor": np.array([0.04])}, sampler=Visits(count))
    assert fit.status == status


@pytest.mark.slow
def test_chains_that_agree_but_miss_a_mode_are_flagged():
    data = [{"minor": np.array([share])} for share in (0.3, 0.05, 1e-4)]
    statuses = [fit.status for fit in mx.fit_many(TwoModes(), data, sampler=OneMode())]
    assert statuses == ["the chains missed a mode"] * 2 + ["ok"]
