"""The chance of disease when the liability is normal, for any variance of it."""

import jax.numpy as jnp
from jax import Array, jvp, lax

LOGISTIC_VARIANCE = jnp.pi**2 / 3

# The logistic function as a mixture of normal distribution functions (share, slope), to 2.2e-9.
# Each part integrates against a normal in closed form, so that error holds at every variance.
_PARTS = (
    (0.003246343272134, 1.365340806296348),
    (0.051517477033972, 1.059523971016916),
    (0.195077912673858, 0.830791313765644),
    (0.315569823632818, 0.650732166639391),
    (0.274149576158423, 0.508135425366489),
    (0.131076880695470, 0.396313345166341),
    (0.027912418727972, 0.308904252267995),
    (0.001449567805354, 0.238212616409306),
)


def log_chance(mean: Array, variance: Array) -> Array:
    """The log of E[logistic(η)], for η normal with this mean and variance."""
    # logistic(η) = exp(η) logistic(−η) reflects the far tail, which keeps its relative error small.
    far = mean < -variance / 2
    near = jnp.where(far, -mean - variance, mean)
    chance = sum(
        share / 2 * lax.erfc(-near * lax.rsqrt(2 * (variance + slope**-2)))
        for share, slope in _PARTS
    )
    return jnp.log(chance + jnp.finfo(near.dtype).tiny) + jnp.where(far, mean + variance / 2, 0)


def chance_derivatives(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """`log_chance`, with its first and second derivatives in the mean."""
    ones = jnp.ones_like(mean)

    def with_slope(mean: Array) -> tuple[Array, Array]:
        return jvp(lambda mean: log_chance(mean, variance), (mean,), (ones,))

    (value, slope), (_, curvature) = jvp(with_slope, (mean,), (ones,))
    return value, slope, curvature
