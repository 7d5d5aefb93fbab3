"""A variant's density in each class, with its true effects integrated out."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mendelax.kernel.data import Row
from mendelax.kernel.model import Parameters

_CLASSES = (("theta", "tau1"), ("beta2", "tau2"))


def outcome_classes(p: Parameters, row: Row) -> list[tuple[Array, Array]]:
    """The mean and variance of the outcome's z-score given the exposure's, in each class."""
    signal = (p["sigma"] / row["sx"]) ** 2
    noise = 1 / (1 + signal)
    zx, rho, found = row["bx"] / row["sx"], row["rho"], []
    for slope_name, tau in _CLASSES:
        slope = p[slope_name] * (row["sx"] / row["sy"])
        variance = signal * noise * (slope - rho) ** 2 + (p[tau] / row["sy"]) ** 2 + (1 - rho**2)
        found.append(((slope * signal + rho) * noise * zx, variance))
    return found


def _exponents_and_heights(p: Parameters, row: Row) -> list[tuple[Array, Array]]:
    """Each class's density of both z-scores, as exp(exponent) × height, without constants."""
    noise = 1 / (1 + (p["sigma"] / row["sx"]) ** 2)
    of_x = (row["bx"] / row["sx"]) ** 2 * noise
    found = []
    for mean, variance in outcome_classes(p, row):
        scale = lax.rsqrt(variance)
        of_y = ((row["by"] / row["sy"] - mean) * scale) ** 2
        found.append((-(of_x + of_y) / 2, scale * jnp.sqrt(noise)))
    return found


def log_densities(p: Parameters, row: Row) -> list[Array]:
    return [exponent + jnp.log(height) for exponent, height in _exponents_and_heights(p, row)]


def log_mixture(p: Parameters, row: Row) -> Array:
    """Of a variant that is a block by itself, with one exponential and one logarithm."""
    (first, a), (second, b) = _exponents_and_heights(p, row)
    a, b, lesser = a * (1 - p["omega"]), b * p["omega"], jnp.exp(-jnp.abs(first - second))
    total = jnp.where(first > second, a + b * lesser, a * lesser + b)
    return jnp.maximum(first, second) + jnp.log(total)


def chance_of_first(p: Parameters, first: Array, second: Array) -> Array:
    return jax.nn.sigmoid(first - second + jnp.log1p(-p["omega"]) - jnp.log(p["omega"]))
