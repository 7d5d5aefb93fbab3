"""Drawing only the variants that pass a threshold, with the distribution that they would have."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

SIGNIFICANT = 5e-8


def open_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Uniform draws whose logarithms are finite."""
    return jax.random.uniform(key, shape, minval=1e-300)


def threshold_of(p_value: Any) -> Array:
    """The |z| of a two-sided p-value."""
    return -ndtri(p_value / 2)


def successes(uniform: Array, chance: Any) -> Array:
    """Where the first successes fall in a run of trials, counting from one."""
    return jnp.cumsum(jnp.floor(jnp.log(uniform) / jnp.log1p(-chance)) + 1)


def beyond(uniform: Array, p_value: Any) -> Array:
    """Standard normal draws, given that their two-sided p-values are below `p_value`."""
    tail = jnp.minimum(uniform, 1 - uniform)
    return jnp.copysign(ndtri(tail * p_value), uniform - 0.5)


def observed(zx: Array, zy: Array, nx: Any, ny: Any, dosage: Any = 1.0) -> dict[str, Array]:
    """The columns for z-scores on standardised traits. `dosage` is the genotypes' variance."""
    nx, ny = jnp.full_like(zx, nx), jnp.full_like(zy, ny)
    sx, sy = (nx * dosage) ** -0.5, (ny * dosage) ** -0.5
    return {"bx": zx * sx, "sx": sx, "by": zy * sy, "sy": sy, "nx": nx, "ny": ny}
