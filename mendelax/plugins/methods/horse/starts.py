"""Where MR-Horse's posterior may have modes: the best few of many quick robust regressions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mendelax.genetics.winners_curse import given_selection
from mendelax.kernel.data import Data
from mendelax.kernel.model import Starts

_CANDIDATES = 24
_KEPT = 3
_STEPS = 8
_TAIL = 0.15
# The prior SD of a mean that is held at zero, in typical exposure effects.
PINNED_MEAN = 1e-4


class _Line(NamedTuple):
    theta: Array
    tau_squared: Array
    precision: Array
    score: Array


class _Exposures(NamedTuple):
    """The mean and variance of the true effects, and rough posterior SDs of those."""

    mu: Array
    variance: Array
    mu_spread: Array
    variance_spread: Array


def robust_starts(
    data: Data, key: Array, prior_precision: float, tau: float | None, margin: float
) -> Starts:
    """Each regression begins on a few variants, so any large cluster of slopes attracts one.

    One whose log score is more than `margin` below the best is not kept.
    """
    exposures = _exposures(data)
    mu, variance = exposures.mu, exposures.variance
    own = variance
    if "threshold" in data:
        rows = data.constants | {name: values.T for name, values in data.columns.items()}
        own = jnp.stack(given_selection(rows, variance, jnp.asarray(_TAIL))[0], axis=1)
    shrink = own / (own + data["sx"] ** 2)
    # Variants lie along the last axis, the one that is long enough to vectorise.
    x, doubt = (mu + shrink * (data["bx"] - mu)).T, (shrink * data["sx"] ** 2).T
    typical = data.count / data.sum(data["sy"] ** -2)
    y = data["by"]
    if "threshold" in data and "error_correlation" in data:
        # Selected variants' errors all point one way, and overlap passes them on.
        errors = (data["bx"] - x.T) / data["sx"]
        y -= (data["threshold"] > 0) * data["sy"] * (errors @ data["error_correlation"][-1, :-1])

    def refit(state: tuple[_Line, Array], _: None) -> tuple[tuple[_Line, Array], None]:
        line, weights = state
        precision = (x[:, None] * x * weights).sum(axis=-1)
        precision += jnp.diag(1e-4 * jnp.diag(precision) + prior_precision)
        theta = jnp.linalg.solve(precision, (x * y * weights).sum(axis=-1))
        residual = y - (theta[:, None] * x).sum(axis=0)
        # A Cauchy with this squared width is close to the horseshoe's marginal.
        width = data["sy"] ** 2 + (theta[:, None] ** 2 * doubt).sum(axis=0) + line.tau_squared
        closeness = width / (width + residual**2)
        wider = data.mean(1 - closeness) / data.mean(closeness)
        tau_squared = jnp.maximum(
            (line.tau_squared + typical / 2) * wider - typical / 2, typical / 25
        )
        score = (
            data.sum(jnp.log(closeness * lax.rsqrt(width))) - prior_precision * theta @ theta / 2
        )
        line = _Line(theta, tau_squared if tau is None else line.tau_squared, precision, score)
        return (line, data.masked(2 * closeness / width)), None

    def regress(luck: Array, sharpness: Array) -> _Line:
        luck = data.masked(luck)
        weights = data.masked((luck / luck.max()) ** sharpness + 1e-4 / data.count)
        weights *= data.count / weights.sum() / data["sy"] ** 2
        width = typical if tau is None else jnp.asarray(tau**2, float)
        blank = _Line(0 * mu, width, jnp.diag(0 * mu), jnp.zeros(()))
        return lax.scan(refit, (blank, weights), length=_STEPS)[0][0]

    sharpness = (jnp.arange(_CANDIDATES) > 0) * data.count / len(mu)
    luck = jax.random.uniform(key, (_CANDIDATES, data.size), minval=1e-6)
    lines = _best_distinct(jax.vmap(regress)(luck, sharpness), margin)

    def each(value: Array) -> Array:
        return jnp.broadcast_to(value, (_KEPT, *value.shape))

    values = {"theta": lines.theta, "mu": each(mu), "variance": each(variance)}
    spreads = {
        "theta": jnp.sqrt(2 * jnp.diagonal(jnp.linalg.inv(lines.precision), axis1=1, axis2=2)),
        "mu": each(exposures.mu_spread),
        "variance": each(exposures.variance_spread),
    }
    if tau is None:
        values["tau"] = jnp.sqrt(lines.tau_squared + typical / data.count)
        spreads["tau"] = jnp.minimum(
            jnp.sqrt((3 + 2 * typical / lines.tau_squared) / data.count), 1
        )
    if "threshold" in data:
        values["exposure_tail"], spreads["exposure_tail"] = jnp.full(_KEPT, _TAIL), jnp.ones(_KEPT)
    return Starts(values, spreads)


def _exposures(data: Data) -> _Exposures:
    noise = data.mean(data["sx"] ** 2)

    def given(mu: Array, seen: Array) -> _Exposures:
        variance = jnp.maximum(seen - noise, seen * jnp.sqrt(2 / data.count) / 2) + 0.01 * noise
        of_variance = jnp.minimum(jnp.sqrt(2 / data.count) * (1 + noise / variance), 1)
        return _Exposures(mu, variance, jnp.sqrt((variance + noise) / data.count), of_variance)

    mu = data.mean(data["bx"])
    plain = given(mu, data.mean((data["bx"] - mu) ** 2))
    if "threshold" not in data:
        return plain
    # Beyond a cut, a normal's square typically exceeds the cut's by about one variance. The
    # geometric mean keeps a few large effects out of it.
    squares, cuts = data["bx"] ** 2, (data["cut"][:, None] * data["sx"]) ** 2
    excess = jnp.where(squares >= cuts, squares - cuts, 2 * squares) + noise / 2
    chosen = given(0 * mu, jnp.exp(data.mean(jnp.log(excess))))
    chosen = chosen._replace(
        mu_spread=PINNED_MEAN * data["x_size"], variance_spread=1.5 * chosen.variance_spread
    )
    return jax.tree.map(lambda a, b: jnp.where(data["threshold"] > 0, a, b), chosen, plain)


def _best_distinct(lines: _Line, margin: float) -> _Line:
    def pick(score: Array, _: None) -> tuple[Array, Array]:
        best = jnp.argmax(score)
        gap = lines.theta - lines.theta[best]
        near = ((gap @ lines.precision[best]) * gap).sum(axis=1) < 9
        return jnp.where(near, -jnp.inf, score), best

    chosen = lax.scan(pick, jnp.nan_to_num(lines.score, nan=-jnp.inf), length=_KEPT)[1]
    chosen = jnp.where(lines.score[chosen] >= lines.score[chosen[0]] - margin, chosen, chosen[0])
    return jax.tree.map(lambda each: each[chosen], lines)
