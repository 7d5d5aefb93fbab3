"""LD score regression: E[z₁z₂] = intercept + total × N × ℓ / M, with a block jackknife."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

BLOCKS = 200
_WEIGHT_UPDATES = 2

PerVariant = Float[Array, " variant"]
PerTrait = Float[Array, "2 variant"]
Jackknifed = Float[Array, " 1+block"]


class ScoredVariants(NamedTuple):
    """Variants in the genome's order.

    Attributes:
        score, weight: LD scores over all variants, and over those in the regression.
        common: M, the number of common variants.
        real: False for padding.
    """

    score: PerVariant
    weight: PerVariant
    common: Array | float
    real: Bool[Array, " variant"]


class Line(NamedTuple):
    """A heritability or genetic covariance, and its intercept.

    Each holds the estimate from all variants, and then one without each block.
    """

    total: Jackknifed
    intercept: Jackknifed


class _Problem(NamedTuple):
    """One regression of a product of z-scores on the LD scores.

    Attributes:
        others: For a covariance, each trait's own intercept, and its heritability times n.
    """

    variants: ScoredVariants
    product: PerVariant
    n: PerVariant
    others: tuple[Array, Array, Array, Array] | None

    def weights(self, total: Array, intercept: Array, score: Array) -> Array:
        share = jnp.maximum(score, 1) / self.variants.common
        variance = (
            intercept + jnp.clip(total, 0 if self.others is None else -1, 1) * self.n * share
        ) ** 2
        if self.others is not None:
            base_x, rise_x, base_y, rise_y = self.others
            variance += (base_x + rise_x * share) * (base_y + rise_y * share)
        return 1 / (jnp.maximum(self.variants.weight, 1) * variance)


def overlap_of_z_scores(z: PerTrait, n: PerTrait, score: PerVariant, common: float) -> Array:
    """The correlation of two studies' errors, for code that is already being traced."""
    variants = ScoredVariants(score, score, common, jnp.ones(len(score), bool))
    return error_correlation(*three_lines(variants, z, n))[0]


def standard_error(jackknifed: Jackknifed) -> Array:
    """From an estimate followed by those without each block."""
    return jnp.sqrt((BLOCKS - 1) * jackknifed[1:].var())


def heritability(
    variants: ScoredVariants,
    z: PerVariant,
    n: PerVariant,
    intercept: float | None = None,
    cut: float | None = None,
) -> Line:
    """With `cut`, the intercept comes from the variants whose z² is below it."""
    small = None if cut is None else z**2 < cut
    return _fit(_Problem(variants, z**2, n, None), 1.0, intercept, small)


def covariance(
    variants: ScoredVariants,
    z: PerTrait,
    n: PerTrait,
    own: tuple[Line, Line],
    intercept: float | None = None,
    cut: float | None = None,
) -> Line:
    """Of two traits, the first axis of `z` and `n`, given their heritabilities."""
    x, y = (
        (line.intercept[0], jnp.clip(line.total[0], 0, 1) * size)
        for line, size in zip(own, n, strict=True)
    )
    small = None if cut is None else (z[0] ** 2 < cut) & (z[1] ** 2 < cut)
    return _fit(
        _Problem(variants, z[0] * z[1], jnp.sqrt(n[0] * n[1]), (*x, *y)), 0.0, intercept, small
    )


def three_lines(
    variants: ScoredVariants,
    z: PerTrait,
    n: PerTrait,
    fixed: bool = False,
    cut: float | None = None,
) -> tuple[Line, Line, Line]:
    """Both heritabilities and the covariance. `fixed` assumes no confounding and no overlap."""
    both = lax.map(
        lambda own: heritability(variants, own[0], own[1], 1.0 if fixed else None, cut), (z, n)
    )
    x, y = (Line(both.total[k], both.intercept[k]) for k in range(2))
    return x, y, covariance(variants, z, n, (x, y), 0.0 if fixed else None, cut)


def error_correlation(x: Line, y: Line, both: Line) -> Array:
    """Between the two traits' estimation errors. An intercept below one is taken for noise."""
    return both.intercept / jnp.sqrt(jnp.maximum(x.intercept, 1) * jnp.maximum(y.intercept, 1))


def _fit(problem: _Problem, null: float, fixed: float | None, small: Array | None) -> Line:
    variants, real = problem.variants, problem.variants.real
    mean_n = problem.n.mean(where=real)
    u, to_total = problem.n * variants.score / mean_n, variants.common / mean_n
    guess = (problem.product.mean(where=real) - null) / u.mean(where=real) * to_total
    start = problem.weights(guess, jnp.asarray(null), variants.score)

    def regress(rows: Array, blocks: Array, score: Array, intercept: Array | float | None) -> Line:
        def solve(weights: Array, blocks: Array | None = None) -> Line:
            slope, base = _least_squares(u, problem.product, rows * weights, intercept, blocks)
            return Line(slope * to_total, base)

        last = lax.fori_loop(
            0, _WEIGHT_UPDATES, lambda _, w: problem.weights(*solve(w), score), start
        )
        return solve(last, blocks)

    if fixed is not None or small is None:
        return regress(real, _blocks(jnp.arange(1, len(u) + 1), real.sum()), variants.score, fixed)
    small &= real
    blocks = _blocks(jnp.cumsum(small), small.sum())
    first = regress(small, blocks, u, None)
    second = regress(real, blocks, variants.score, first.intercept[0])
    # The intercept's own error moves the slope by this much.
    leverage = (start * u).sum(where=real) / (start * u**2).sum(where=real) * to_total
    return Line(second.total - leverage * (first.intercept - first.intercept[0]), first.intercept)


def _blocks(counted: Array, count: Array) -> Array:
    return jnp.clip((counted * BLOCKS - 1) // jnp.maximum(count, 1), 0, BLOCKS - 1)


def _least_squares(
    u: Array, t: Array, w: Array, intercept: Array | float | None, blocks: Array | None
) -> tuple[Array, Array]:
    """The slope and intercept and, with `blocks`, those without each block after them."""

    def total(values: Array) -> Array:
        if blocks is None:
            return values.sum()
        parts = jax.ops.segment_sum(values, blocks, BLOCKS, indices_are_sorted=True)
        return parts.sum() - jnp.pad(parts, (1, 0))

    if intercept is not None:
        slope = total(w * u * (t - intercept)) / total(w * u * u)
        return slope, jnp.full_like(slope, intercept)
    ones, us, ts = total(w), total(w * u), total(w * t)
    slope = (total(w * u * t) - us * ts / ones) / (total(w * u * u) - us * us / ones)
    return slope, (ts - slope * us) / ones
