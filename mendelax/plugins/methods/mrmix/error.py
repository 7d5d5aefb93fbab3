"""MRMix's standard error, from the estimating equation dπ0/dθ = 0."""

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.plugins.methods.mrmix.spike import Spike, Variants, noise_variance


def standard_error(variants: Variants, peak: Spike) -> Array:
    """Propagate each effect's error through the equation, with the share and variance refitted."""
    found, pull_back = jax.vjp(
        lambda peak, x, y: _derivatives(variants._replace(x=x, y=y), peak),
        peak,
        variants.x,
        variants.y,
    )
    _, _, pp, ps, ss, pt, st = found

    def solve(first: Array, second: Array) -> tuple[Array, Array]:
        determinant = pp * ss - ps**2
        return (ss * first - ps * second) / determinant, (pp * second - ps * first) / determinant

    # The equation is ss * pt - ps * st = 0; this is its gradient in the derivatives.
    equation = jnp.array([0, 0, 0, -st, pt, ss, -ps])
    change, _, _ = pull_back(equation)
    steepness = change.slope - change.variance * solve(pt, st)[1]
    refitted = equation.at[:2].set(-jnp.array(solve(change.share, change.variance)))
    _, by_x, by_y = pull_back(refitted)
    from_x, from_y = by_x * variants.sx, by_y * variants.sy
    variance = (from_x**2 + from_y**2 + 2 * variants.overlap * from_x * from_y).sum()
    return jnp.sqrt(variance) / jnp.abs(steepness)


def least_error(variants: Variants, slope: Array) -> Array:
    """The standard error if every variant were known to be valid."""
    noise = noise_variance(slope, variants.sx, variants.sy, variants.overlap)
    return (variants.x**2 / noise).sum(where=variants.mask) ** -0.5


def _derivatives(variants: Variants, at: Spike) -> Array:
    """The log likelihood's derivatives p, s, pp, ps, ss, pt and st.

    The letters are the share, the variance and the slope. They are written out because three
    nested automatic derivatives take several times as long to compile.
    """
    x, y, sx, sy, overlap, mask = variants
    slope, share, variance = at
    residual, noise = y - slope * x, noise_variance(slope, sx, sy, overlap)
    in_spike, in_wide = residual**2 / noise, residual**2 / variance
    odds = share / (1 - share) * jnp.sqrt(variance / noise)
    valid = jax.nn.sigmoid(jnp.log(odds) + (in_wide - in_spike) / 2)
    doubt = valid * (1 - valid)

    p = (valid - share) / (share * (1 - share))
    wide_s = (in_wide - 1) / (2 * variance)
    # The derivatives of a variant's log odds of being in the spike.
    odds_p = 1 / (share * (1 - share))
    odds_t = residual * x * (1 / noise - 1 / variance)
    odds_t += (in_spike - 1) * sx * (slope * sx - overlap * sy) / noise
    terms = [
        p,
        (1 - valid) * wide_s,
        -(p**2),
        -doubt * odds_p * wide_s,
        doubt * wide_s**2 + (1 - valid) * (0.5 - in_wide) / variance**2,
        doubt * odds_p * odds_t,
        -doubt * wide_s * odds_t - (1 - valid) * residual * x / variance**2,
    ]
    return jnp.where(mask, jnp.stack(terms), 0).sum(axis=1)
