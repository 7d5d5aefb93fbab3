"""A variant's density, with its true effects integrated out."""

import jax.numpy as jnp
from jax import Array, lax

from mendelax.kernel.data import Row

# Keeps the logarithm finite where every component underflows.
TINY = 1e-300


def bivariate(x: Array, y: Array, xx: Array, xy: Array, yy: Array) -> Array:
    """The zero-mean normal density with these variances and covariance."""
    scale = lax.rsqrt(xx * yy - xy**2)
    form = (yy * x**2 - 2 * xy * x * y + xx * y**2) * scale**2
    return jnp.exp(-form / 2) * scale / (2 * jnp.pi)


def at_slope(slope: Array, row: Row) -> Array:
    """The density of a row whose effect on the exposure reaches the outcome with this slope."""
    x, y, sx, sy = (row[name] for name in ("bx", "by", "sx", "sy"))

    def add(total: Array, component: tuple[Array, Array, Array]) -> tuple[Array, None]:
        sd_x, sd_y, weight = component
        # Given x, the outcome is normal. Only its mean and variance depend on the slope.
        xx = sd_x**2 + sx**2
        mean = (slope * sd_x**2 + row["rho"] * sx * sy) * (x / xx)
        unexplained = sd_x**2 * (slope * sx - row["rho"] * sy) ** 2 / xx
        scale = lax.rsqrt(unexplained + sd_y**2 + sy**2 * (1 - row["rho"] ** 2))
        height = weight * jnp.exp(-(x**2) / (2 * xx)) * lax.rsqrt(xx) / (2 * jnp.pi)
        return total + height * scale * jnp.exp(-(((y - mean) * scale) ** 2) / 2), None

    return lax.scan(add, jnp.full_like(slope, TINY), (row["sd_x"], row["sd_y"], row["weight"]))[0]


def likelihood(theta: Array, eta: Array, q: Array, row: Row) -> Array:
    return (1 - q) * at_slope(theta, row) + q * at_slope(theta + eta, row)
