"""Posteriors that mislead gradient samplers, as one model so that they share a program."""

import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from scipy import stats

import mendelax as mx
from mendelax import priors
from tests.targets import SCHOOLS

KINDS = ("schools", "funnel", "student", "correlated", "modes", "curved", "spike", "wall", "skewed")
_OTHERS = 13


class Hard(mx.Model):
    """The data's one row picks a kind and its `setting`. The marginal of `v` is known."""

    columns = ("kind", "setting")

    def parameters(self, data):
        return {"v": priors.Flat(), "x": priors.Flat(jnp.zeros(_OTHERS))}

    def log_likelihood(self, p, row):
        # Each kind sees harmless values unless it is chosen, so that no NaN reaches the gradient.
        total = 0.0
        for number, kind in enumerate(KINDS):
            chosen = row["kind"] == number
            values = (jnp.where(chosen, each, 0.5) for each in (p["v"], p["x"], row["setting"]))
            total += jnp.where(chosen, getattr(self, kind)(*values), 0)
        return total

    def schools(self, v, x, precision):
        """Centred eight schools, with `v` the log of their spread, and errors scaled down."""
        spread, mean, effects = jnp.exp(v), x[0], x[1:9]
        prior = v - jnp.log1p((spread / 5) ** 2) + _normal(mean, 5) + _normal(x[9:], 1)
        seen = _normal(SCHOOLS["y"] - effects, SCHOOLS["se"] / precision)
        return prior + _normal(effects - mean, spread) + seen

    def funnel(self, v, x, sd):
        return _normal(v, sd) + _normal(x, jnp.exp(v / 2))

    def student(self, v, x, df):
        return -(df + 1) / 2 * jnp.log1p(v**2 / df) + _normal(x, 1)

    def correlated(self, v, x, correlation):
        """An autoregression, in units that span six powers of ten."""
        series = jnp.append(v, x / np.logspace(-3, 3, _OTHERS))
        steps = series[1:] - correlation * series[:-1]
        return _normal(v, 1) + _normal(steps, jnp.sqrt(1 - correlation**2))

    def modes(self, v, x, sd):
        parts = -(((v - jnp.array([-1.0, 1.0])) / sd) ** 2) / 2
        return logsumexp(parts + np.log([0.3, 0.7])) + _normal(x, 1)

    def curved(self, v, x, bend):
        return _normal(v, 1) + _normal(x[0] - bend * v**2, 1) + _normal(x[1:], 1)

    def spike(self, v, x, sd):
        """A narrow peak on the side of a broad one, which a long step passes over."""
        return jnp.logaddexp(
            np.log(0.2) + _normal(v - 1, sd), np.log(0.8) + _normal(v, 1)
        ) + _normal(x, 1)

    def wall(self, v, x, place):
        """A normal cut off by the likelihood, with no gradient to warn of it."""
        return jnp.where(v > place, _normal(v, 1), -jnp.inf) + _normal(x, 1)

    def skewed(self, v, x, shape):
        """The log of a gamma: a long tail on one side, and a cliff on the other."""
        return shape * v - jnp.exp(v) + _normal(x, 1)


def _normal(value, sd):
    return jnp.sum(-((value / sd) ** 2) / 2 - jnp.log(sd))


def data_for(kind, setting):
    return {"kind": np.array([KINDS.index(kind)], float), "setting": np.array([setting], float)}


def share_below(kind, setting, v):
    """The exact distribution function of `v`."""
    if kind == "schools":
        grid = np.linspace(-14, 7, 4201)
        variances = (SCHOOLS["se"] / setting) ** 2 + np.exp(2 * grid)[:, None]
        precision = 1 / 25 + (1 / variances).sum(axis=1)
        logs = (SCHOOLS["y"] / variances).sum(axis=1) ** 2 / precision - np.log(precision)
        logs -= (SCHOOLS["y"] ** 2 / variances + np.log(variances)).sum(axis=1)
        weights = np.exp(logs / 2 + grid) * stats.halfcauchy.pdf(np.exp(grid), scale=5)
        return np.interp(v, grid, weights.cumsum() / weights.sum())
    if kind == "modes":
        return 0.3 * stats.norm.cdf(v, -1, setting) + 0.7 * stats.norm.cdf(v, 1, setting)
    if kind == "spike":
        return 0.2 * stats.norm.cdf(v, 1, setting) + 0.8 * stats.norm.cdf(v)
    if kind == "wall":
        return stats.truncnorm.cdf(v, setting, np.inf)
    if kind == "skewed":
        return stats.loggamma.cdf(v, setting)
    if kind == "student":
        return stats.t.cdf(v, setting)
    return stats.norm.cdf(v, scale=setting if kind == "funnel" else 1)
