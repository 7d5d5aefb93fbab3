"""cML fits for every plausible number of invalid variants, and how they are combined."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.genetics.effects import Effects
from mendelax.plugins.methods.cml.descent import are_strong, descend

# A fit whose BIC is this far above the best has a weight under 1e-6 of the best's.
_NEGLIGIBLE_BIC = 30
_MOST_LOST_WEIGHT = 0.05


class Path(NamedTuple):
    """Fits by number of invalid variants, on the first axis. Those not tried have infinite BIC.

    Attributes:
        usable: The fit converged to a minimum.
    """

    theta: Array
    se: Array
    bic: Array
    usable: Array

    @property
    def scores(self) -> Array:
        return jnp.where(self.usable, self.bic, jnp.inf)


class Choice(NamedTuple):
    """An estimate from the usable fits; NaN if there are none.

    Attributes:
        doubtful: The fits that were not usable would have counted.
    """

    theta: Array
    se: Array
    doubtful: Array


def trace_paths(effects: Effects, bx: Array, by: Array, log_n: Array) -> tuple[Path, Array]:
    """Fit copies of the data, whose effects lie along the first axis of `bx` and `by`.

    Returns:
        The paths, with the copies on their second axis, and the invalid variants of the first
        copy's best fit.
    """
    copies, width, size = bx.shape
    count, strong = effects.mask.sum(), are_strong(effects)
    last = count - 2 if width == 1 else jnp.minimum((count + 1) // 2, count - width - 1)

    def extend(state: tuple) -> tuple:
        n_invalid, path, invalid, best = state
        fit = jax.vmap(lambda bx, by: descend(effects._replace(bx=bx, by=by), n_invalid, strong))(
            bx, by
        )
        usable = fit.converged & (fit.se > 0).all(axis=1)
        here = Path(fit.theta, fit.se, fit.deviance + n_invalid * log_n, usable)
        path = jax.tree.map(lambda whole, part: whole.at[n_invalid].set(part), path, here)
        invalid = jnp.where(here.scores[0] < best[0], fit.invalid[0], invalid)
        return n_invalid + 1, path, invalid, jnp.minimum(best, here.scores)

    def promising(state: tuple) -> Array:
        # The penalty alone is a floor under the BIC, so the long tail of the path can be skipped.
        n_invalid, _, _, best = state
        return (n_invalid <= last) & (n_invalid * log_n < best.max() + _NEGLIGIBLE_BIC)

    blank, worst = jnp.zeros((size, copies, width)), jnp.full((size, copies), jnp.inf)
    empty = Path(blank, blank, worst, jnp.zeros((size, copies), bool))
    start = (jnp.array(0), empty, jnp.zeros(size, bool), worst[0])
    return jax.lax.while_loop(promising, extend, start)[1:3]


def choose(path: Path, average: bool) -> Choice:
    """Take the fit with the lowest BIC, or average the fits by their BIC weights."""
    best = path.scores.argmin()
    weights = jax.nn.softmax(-path.scores / 2)
    if not average:
        weights = jnp.where(jnp.isnan(weights), jnp.nan, jnp.arange(len(weights)) == best)

    def mean(values: Array) -> Array:
        return (weights[:, None] * jnp.where(path.usable[:, None], values, 0)).sum(axis=0)

    theta = mean(path.theta)
    all_weights = jax.nn.softmax(-jnp.where(jnp.isnan(path.bic), jnp.inf, path.bic) / 2)
    doubtful = ~((all_weights * ~path.usable).sum() < _MOST_LOST_WEIGHT)
    return Choice(theta, mean(jnp.hypot(path.se, path.theta - theta)), doubtful)
