"""Updating one trait's whole equation, given the other equations.

Its coefficients are then those of a regression, except that the likelihood has the further factor
t^n, where t is det(I - A) over its current value. t is linear in the coefficients, and stays
positive: a chain keeps the sign of the determinant that it starts with.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mendelax.plugins.network.rgm.algebra import colour, whiten

# The share of proposals for t that ignore the curvature of t^n. Their tails are heavier than the
# target's, so that no starting point can hold a chain.
_WIDE_SHARE = 0.02


class Conditional(NamedTuple):
    """exp(linear·x - x·precision·x / 2) (offset + slope·x)^n, before the entries' own priors."""

    precision: Array
    linear: Array
    offset: Array
    slope: Array
    n: Array


class Noise(NamedTuple):
    """The random numbers of one update.

    Attributes:
        normals: One per entry.
        uniforms: (3, entry).
        choices: Three more uniforms.
    """

    normals: Array
    uniforms: Array
    choices: Array


class Peak(NamedTuple):
    """Laplace's approximation to a normal density in t times t^n.

    Attributes:
        curvature: What t^n adds to the precision at the mode, relative to the normal's own.
    """

    mode: Array
    curvature: Array

    @classmethod
    def of(cls, mean: Array, variance: Array, n: Array) -> "Peak":
        mode = (mean + jnp.sqrt(mean**2 + 4 * n * variance)) / 2
        return cls(mode, n * variance / mode**2)

    def log_mass(self, n: Array) -> Array:
        return n * (jnp.log(self.mode) - self.curvature / 2) - jnp.log1p(self.curvature) / 2

    def log_weight(self, t: Array | float, n: Array) -> Array:
        """The exact density over the one that `collapsed_update` proposes from."""
        gap = t / self.mode - 1
        narrow = (1 - _WIDE_SHARE) * jnp.exp(-n * gap**2 / 2)
        proposed = narrow + _WIDE_SHARE * lax.rsqrt(1 + self.curvature)
        return n * (jnp.log1p(gap) - gap) - jnp.log(proposed)


def collapsed_update(
    row: Conditional, precisions: Array, log_odds: Array, visited: np.ndarray, noise: Noise
) -> tuple[Array, Array, Array]:
    """Choose each entry's prior with the coefficients integrated out, and then draw them all.

    Both steps are reversible under Laplace's approximation in t, so one Metropolis test of the
    exact density against it makes the whole update exact.

    Args:
        precisions: (2, entry): each entry's prior precision, and the one proposed in its place.
        log_odds: The prior's part in accepting each of those proposals.
        visited: The entries that have a proposal.

    Returns:
        The coefficients, which proposals were taken, and whether the whole is accepted.
    """
    bars = jnp.log(noise.uniforms[0]) - log_odds - jnp.log(precisions[1] / precisions[0]) / 2
    before, taken = _choose_priors(row, precisions, bars, _either_way(visited, noise))
    precision = row.precision + jnp.diag(jnp.where(taken, precisions[1], precisions[0]))
    factor, borders = whiten(precision, jnp.column_stack([row.slope, row.linear]))
    slope, linear = borders.T
    after = Peak.of(row.offset + slope @ linear, slope @ slope, row.n)
    root = jnp.sqrt(1 + after.curvature)
    narrowing = (noise.choices[1] > _WIDE_SHARE) / (after.mode * root * (1 + root))
    shift = row.n / after.mode * (1 - narrowing * (slope @ noise.normals))
    white = linear + noise.normals + shift * slope
    gain = after.log_weight(row.offset + slope @ white, row.n) - before.log_weight(1, row.n)
    return colour(factor, white), taken, jnp.log(noise.choices[2]) < gain


def thresholded_update(
    row: Conditional, precisions: Array, latent: Array, thresholds: Array, noise: Noise
) -> tuple[Array, Array]:
    """Move the first entries one by one with the others integrated out, and then draw those.

    Args:
        latent: The first entries, each of which counts as zero below its threshold.

    Returns:
        The new values, and the coefficients that the likelihood sees.
    """
    count = len(latent)
    precision = row.precision[count:, count:] + jnp.diag(precisions[count:])
    bordered = jnp.column_stack([row.precision[:, :count], row.linear])
    factor, white = whiten(precision, bordered[count:])
    reduced = bordered[:count] - white[:, :count].T @ white
    marginal = row._replace(
        precision=reduced[:, :count], linear=reduced[:, count], slope=row.slope[:count]
    )

    def effects(latent: Array) -> Array:
        return jnp.where(jnp.abs(latent) > thresholds, latent, 0)

    def step(latent: Array, j: Array) -> tuple[Array, None]:
        others = effects(latent).at[j].set(0)
        entry = Conditional(
            marginal.precision[j, j],
            marginal.linear[j] - marginal.precision[j] @ others,
            marginal.offset + marginal.slope @ others,
            marginal.slope[j],
            row.n,
        )
        moved = _move_latent(entry, precisions[j], latent[j], thresholds[j], noise.uniforms[:, j])
        return latent.at[j].set(moved), None

    latent, _ = lax.scan(step, latent, _either_way(np.arange(count), noise))
    centre = white[:, count] - white[:, :count] @ effects(latent)
    free = colour(factor, centre + noise.normals[count:])
    return jnp.concatenate([latent, free]), jnp.concatenate([effects(latent), free])


def _either_way(entries: np.ndarray, noise: Noise) -> Array:
    """Forwards or backwards at random, which makes a scan reversible without a shuffle."""
    return jnp.where(noise.choices[0] < 0.5, entries, entries[::-1])


def _choose_priors(
    row: Conditional, precisions: Array, bars: Array, order: Array
) -> tuple[Peak, Array]:
    """Test the proposals in turn. Each is a change of rank one to the posterior covariance.

    The changes are stored, and applied only to the column that is needed next. With 50 traits that
    is seven times as fast as applying each to the whole matrix.
    """
    size = len(row.linear)
    borders = jnp.column_stack([jnp.eye(size), row.slope, row.linear])
    _, white = whiten(row.precision + jnp.diag(precisions[0]), borders)
    # The covariance of the entries and of t, with their means as a last column.
    moments = white.T @ white

    def step(state: Any, plan: Any) -> tuple[Any, None]:
        (columns, weights, of_t), (turn, j, change, bar) = state, plan
        column = _at(moments, j) - (weights * _at(columns, j, axis=1)) @ columns
        growth = 1 + change * _at(column, j)
        weight = change / growth
        moved = of_t - weight * column[size] * column[size:]
        gain = peak(moved).log_mass(row.n) - peak(of_t).log_mass(row.n)
        taken = gain - (jnp.log(growth) + weight * column[-1] ** 2) / 2 > bar
        columns = lax.dynamic_update_index_in_dim(columns, column, turn, 0)
        weights = lax.dynamic_update_index_in_dim(weights, jnp.where(taken, weight, 0), turn, 0)
        return (columns, weights, jnp.where(taken, moved, of_t)), None

    def peak(of_t: Array) -> Peak:
        return Peak.of(row.offset + of_t[1], of_t[0], row.n)

    start = jnp.zeros((len(order), size + 2)), jnp.zeros(len(order)), moments[size, size:]
    plans = jnp.arange(len(order)), order, (precisions[1] - precisions[0])[order], bars[order]
    (_, weights, _), _ = lax.scan(step, start, plans)
    return peak(start[2]), jnp.zeros(size, bool).at[order].set(weights != 0)


def _at(values: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(values, index, axis, keepdims=False)


def _move_latent(
    entry: Conditional, prior: Array, latent: Array, threshold: Array, uniforms: Array
) -> Array:
    """Propose a value below the threshold or one that fits the data, with equal chances."""
    variance = 1 / (entry.precision + prior)
    mean = variance * entry.linear
    peak = Peak.of(entry.offset + entry.slope * mean, entry.slope**2 * variance, entry.n)
    centre = mean + variance * entry.slope * entry.n / peak.mode
    # A logistic of this width is close to the normal, and has the heavier tails.
    width = 0.6 * jnp.sqrt(variance / (1 + peak.curvature))
    fitting = centre + width * jnp.log(uniforms[1] / (1 - uniforms[1]))
    proposed = jnp.where(uniforms[0] < 0.5, fitting, threshold * (2 * uniforms[1] - 1))
    both = jnp.stack([latent, proposed])
    included = jnp.abs(both) > threshold
    effect, distance = jnp.where(included, both, 0), jnp.abs(both - centre) / width
    target = effect * (entry.linear - entry.precision * effect / 2) - prior * both**2 / 2
    target += entry.n * jnp.log(entry.offset + entry.slope * effect)
    logistic = -distance - 2 * jnp.log1p(jnp.exp(-distance)) - jnp.log(width)
    weights = target - jnp.logaddexp(
        logistic, jnp.where(included, -jnp.inf, -jnp.log(2 * threshold))
    )
    return jnp.where(jnp.log(uniforms[2]) < weights[1] - weights[0], proposed, latent)
