"""Updating one trait's whole equation, given the other equations.

Its coefficients are then those of a regression, except that the likelihood has the further factor
t^n, where t is det(I - A) over its current value. t is linear in the coefficients, and stays
positive: a chain keeps the sign of the determinant that it starts with.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mendelax.plugins.network.system import solve_lower, solve_upper

Scalar = Float[Array, ""]
ByEntry = Float[Array, " entry"]

# The share of proposals for t that ignore the curvature of t^n. Their tails are heavier than the
# target's, so that no starting point can hold a chain.
_WIDE_SHARE = 0.02


class EquationDensity(NamedTuple):
    """The density of an equation's coefficients x, before each entry's own prior is applied.

    It is exp(linear·x - x·precision·x / 2) t^n, with t = offset + slope·x.
    """

    precision: Float[Array, "entry entry"]
    linear: ByEntry
    offset: Scalar
    slope: ByEntry
    n: Scalar


class RandomNumbers(NamedTuple):
    """All that one update uses.

    Attributes:
        choices: Uniforms that choose the order of the entries, the width of the proposal, and
            whether it is accepted.
    """

    normals: ByEntry
    uniforms: Float[Array, "3 entry"]
    choices: Float[Array, "3"]


class LaplaceApproximation(NamedTuple):
    """A normal approximation to the product of t^n and a normal density in t.

    Attributes:
        curvature: What t^n adds to the precision at the mode, relative to the normal's own.
    """

    mode: Scalar
    curvature: Scalar

    @classmethod
    def of(cls, mean: Scalar, variance: Scalar, n: Scalar) -> Self:
        """For a normal density with this mean and variance."""
        mode = (mean + jnp.sqrt(mean**2 + 4 * n * variance)) / 2
        return cls(mode, n * variance / mode**2)

    def log_mass(self, n: Scalar) -> Scalar:
        """The log of the product's integral."""
        return n * (jnp.log(self.mode) - self.curvature / 2) - jnp.log1p(self.curvature) / 2

    def log_weight(self, t: Scalar | float, n: Scalar) -> Scalar:
        """The log of the exact density over the one that `collapsed_update` proposes from."""
        gap = t / self.mode - 1
        narrow = (1 - _WIDE_SHARE) * jnp.exp(-n * gap**2 / 2)
        proposed = narrow + _WIDE_SHARE * lax.rsqrt(1 + self.curvature)
        return n * (jnp.log1p(gap) - gap) - jnp.log(proposed)


def collapsed_update(
    density: EquationDensity,
    precisions: Float[Array, "2 entry"],
    log_odds: ByEntry,
    visited: Int[np.ndarray, " proposal"],
    random: RandomNumbers,
) -> tuple[ByEntry, Bool[Array, " entry"], Bool[Array, ""]]:
    """Choose each entry's prior with the coefficients integrated out, and then draw them all.

    Both steps are reversible under Laplace's approximation in t, so one Metropolis test of the
    exact density against it makes the whole update exact.

    Args:
        density: Of the coefficients.
        precisions: Each entry's prior precision, and the one proposed in its place.
        log_odds: The prior's part in accepting each of those proposals.
        visited: The entries that have a proposal.
        random: The random numbers.

    Returns:
        The coefficients, which proposals were taken, and whether the whole is accepted.
    """
    gains_needed = (
        jnp.log(random.uniforms[0]) - log_odds - jnp.log(precisions[1] / precisions[0]) / 2
    )
    before, taken = _choose_priors(
        density, precisions, gains_needed, _in_random_direction(visited, random)
    )
    precision = density.precision + jnp.diag(jnp.where(taken, precisions[1], precisions[0]))
    factor, borders = solve_lower(precision, jnp.column_stack([density.slope, density.linear]))
    slope, linear = borders.T
    after = LaplaceApproximation.of(density.offset + slope @ linear, slope @ slope, density.n)
    # Draw from the normal part. Then, along t alone, shift the draw to the mode and narrow it.
    root = jnp.sqrt(1 + after.curvature)
    narrowing = (random.choices[1] > _WIDE_SHARE) / (after.mode * root * (1 + root))
    shift = density.n / after.mode * (1 - narrowing * (slope @ random.normals))
    white = linear + random.normals + shift * slope
    gain = after.log_weight(density.offset + slope @ white, density.n) - before.log_weight(
        1, density.n
    )
    return solve_upper(factor, white), taken, jnp.log(random.choices[2]) < gain


def given_priors(
    density: EquationDensity, precisions: ByEntry, others: Float[Array, "*choice edge"]
) -> tuple[Float[Array, "*choice edge"], ...]:
    """Give each of the first entries another prior in turn, with the rest integrated out.

    Args:
        density: Of the coefficients.
        precisions: Each entry's prior precision.
        others: The precisions to try in their place.

    Returns:
        By Laplace's approximation, the log marginal likelihood (up to a constant for each entry),
        and the entry's posterior mean and variance.
    """
    count, size, n = others.shape[-1], len(precisions), density.n
    borders = jnp.column_stack([jnp.eye(size, count), density.slope, density.linear])
    _, white = solve_lower(density.precision + jnp.diag(precisions), borders)
    variance = (white[:, :count] ** 2).sum(axis=0)
    with_t, mean = white[:, count:].T @ white[:, :count]
    t_variance, t_mean = white[:, count] @ white[:, count:]
    added = others - precisions[:count]
    growth = 1 + added * variance
    weight = added / growth
    t = LaplaceApproximation.of(
        density.offset + t_mean - weight * with_t * mean, t_variance - weight * with_t**2, n
    )
    log_mass = t.log_mass(n) + (jnp.log(others / growth) - weight * mean**2) / 2
    pull = with_t / growth / t.mode
    return log_mass, mean / growth + n * pull, variance / growth - n * pull**2 / (1 + t.curvature)


def thresholded_update(
    density: EquationDensity,
    precisions: ByEntry,
    latent: Float[Array, " thresholded"],
    thresholds: Float[Array, " thresholded"],
    random: RandomNumbers,
) -> tuple[ByEntry, ByEntry]:
    """Move the first entries one by one with the others integrated out, and then draw those.

    Args:
        density: Of the coefficients.
        precisions: Each entry's prior precision.
        latent: The current values of the first entries.
        thresholds: Below these, they count as zero.
        random: The random numbers.

    Returns:
        The new values, and the coefficients that the likelihood sees.
    """
    count = len(latent)
    precision = density.precision[count:, count:] + jnp.diag(precisions[count:])
    bordered = jnp.column_stack([density.precision[:, :count], density.linear])
    factor, white = solve_lower(precision, bordered[count:])
    reduced = bordered[:count] - white[:, :count].T @ white
    marginal = density._replace(
        precision=reduced[:, :count], linear=reduced[:, count], slope=density.slope[:count]
    )

    def effects(latent: Array) -> Array:
        return jnp.where(jnp.abs(latent) > thresholds, latent, 0)

    def step(latent: Array, j: Array) -> tuple[Array, None]:
        others = effects(latent).at[j].set(0)
        entry = EquationDensity(
            marginal.precision[j, j],
            marginal.linear[j] - marginal.precision[j] @ others,
            marginal.offset + marginal.slope @ others,
            marginal.slope[j],
            density.n,
        )
        moved = _move_latent(entry, precisions[j], latent[j], thresholds[j], random.uniforms[:, j])
        return latent.at[j].set(moved), None

    latent, _ = lax.scan(step, latent, _in_random_direction(np.arange(count), random))
    centre = white[:, count] - white[:, :count] @ effects(latent)
    free = solve_upper(factor, centre + random.normals[count:])
    return jnp.concatenate([latent, free]), jnp.concatenate([effects(latent), free])


def _in_random_direction(entries: np.ndarray, random: RandomNumbers) -> Array:
    """Forwards or backwards at random, which makes a scan reversible without a shuffle."""
    return jnp.where(random.choices[0] < 0.5, entries, entries[::-1])


class _Changes(NamedTuple):
    """The changes of rank one that the proposals taken so far make to the posterior covariance.

    Attributes:
        columns, weights: Each change is a weight times the outer product of a column. The weight
            of a proposal that was not taken is zero.
        t_moments: The variance and the mean of t, less its offset, after those changes.
    """

    columns: Float[Array, "proposal entry+2"]
    weights: Float[Array, " proposal"]
    t_moments: Float[Array, "2"]


def _choose_priors(
    density: EquationDensity,
    precisions: Float[Array, "2 entry"],
    gains_needed: ByEntry,
    order: Int[Array, " proposal"],
) -> tuple[LaplaceApproximation, Bool[Array, " entry"]]:
    """Test the proposed prior precisions in turn, with the coefficients integrated out.

    The changes are stored, and applied only to the column that is needed next. With 50 traits that
    is seven times as fast as applying each to the whole matrix.

    Args:
        gains_needed: A proposal is taken if it raises the log marginal likelihood by more.

    Returns:
        The approximation in t before any proposal, and which proposals were taken.
    """
    size = len(density.linear)
    borders = jnp.column_stack([jnp.eye(size), density.slope, density.linear])
    _, white = solve_lower(density.precision + jnp.diag(precisions[0]), borders)
    # The covariance of the entries and of t, with their means as a last column.
    moments = white.T @ white

    def approximate(t_moments: Array) -> LaplaceApproximation:
        return LaplaceApproximation.of(density.offset + t_moments[1], t_moments[0], density.n)

    def log_mass(t_moments: Array) -> Array:
        return approximate(t_moments).log_mass(density.n)

    def test(changes: _Changes, proposal: tuple[Array, ...]) -> tuple[_Changes, None]:
        columns, weights, t_moments = changes
        turn, entry, added_precision, gain_needed = proposal
        column = _at(moments, entry) - (weights * _at(columns, entry, axis=1)) @ columns
        growth = 1 + added_precision * _at(column, entry)
        weight = added_precision / growth
        moved = t_moments - weight * column[size] * column[size:]
        gain = log_mass(moved) - log_mass(t_moments)
        taken = gain - (jnp.log(growth) + weight * column[-1] ** 2) / 2 > gain_needed
        columns = lax.dynamic_update_index_in_dim(columns, column, turn, 0)
        weights = lax.dynamic_update_index_in_dim(weights, jnp.where(taken, weight, 0), turn, 0)
        return _Changes(columns, weights, jnp.where(taken, moved, t_moments)), None

    count, added = len(order), precisions[1] - precisions[0]
    unchanged = _Changes(jnp.zeros((count, size + 2)), jnp.zeros(count), moments[size, size:])
    proposals = jnp.arange(count), order, added[order], gains_needed[order]
    changes, _ = lax.scan(test, unchanged, proposals)
    taken = jnp.zeros(size, bool).at[order].set(changes.weights != 0)
    return approximate(unchanged.t_moments), taken


def _at(values: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(values, index, axis, keepdims=False)


def _move_latent(
    entry: EquationDensity,
    prior_precision: Scalar,
    latent: Scalar,
    threshold: Scalar,
    uniforms: Float[Array, "3"],
) -> Scalar:
    """A Metropolis step that proposes, equally often, a value below the threshold or a good fit."""
    variance = 1 / (entry.precision + prior_precision)
    mean = variance * entry.linear
    approximation = LaplaceApproximation.of(
        entry.offset + entry.slope * mean, entry.slope**2 * variance, entry.n
    )
    centre = mean + variance * entry.slope * entry.n / approximation.mode
    # A logistic of this width is close to the normal, and has the heavier tails.
    width = 0.6 * jnp.sqrt(variance / (1 + approximation.curvature))
    fitting = centre + width * jnp.log(uniforms[1] / (1 - uniforms[1]))
    proposed = jnp.where(uniforms[0] < 0.5, fitting, threshold * (2 * uniforms[1] - 1))
    both = jnp.stack([latent, proposed])
    included = jnp.abs(both) > threshold
    effect, distance = jnp.where(included, both, 0), jnp.abs(both - centre) / width
    target = effect * (entry.linear - entry.precision * effect / 2) - prior_precision * both**2 / 2
    target += entry.n * jnp.log(entry.offset + entry.slope * effect)
    logistic = -distance - 2 * jnp.log1p(jnp.exp(-distance)) - jnp.log(width)
    weights = target - jnp.logaddexp(
        logistic, jnp.where(included, -jnp.inf, -jnp.log(2 * threshold))
    )
    return jnp.where(jnp.log(uniforms[2]) < weights[1] - weights[0], proposed, latent)
