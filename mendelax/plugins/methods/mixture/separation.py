"""Whether the data single out the valid variants.

When pleiotropy is about as large as the noise, a few valid variants hide among many invalid ones,
and the posterior takes the crowd for the valid class. Its share of valid variants is then high, and
it has no rival mode, so neither can warn of this.
"""

import jax.numpy as jnp
from jax import Array

from mendelax.kernel.data import Data

BLURRED = "valid and pleiotropic variants cannot be told apart, so the interval may miss the effect"

_NORMAL_WIDTH = 3.92
_MOST_WIDENING = 3
_NEAR_ERRORS, _CROWD = 2, 0.6
_APART_SDS = 3


def is_blurred(theta: dict[str, Array], data: Data) -> Array:
    """The variants disagree, and doubt over which are valid sets the interval, yet none stand out.

    Valid variants stand out if many others are far from their line, or if their slope is far from
    that of all the variants together.
    """
    slope = theta["median"]
    overlap = data["error_correlation"][0, 1] if "error_correlation" in data else 0.0
    carried = slope * data["sx"] / data["sy"]
    error = data["sy"] * jnp.sqrt(1 - 2 * overlap * carried + carried**2)
    residual = (data["by"] - slope * data["bx"]) / error
    # How far each residual moves per posterior SD, which is free of the units.
    leverage = theta["se"] * data["bx"] / error
    information = data.sum(leverage**2)
    widening = (theta["upper"] - theta["lower"]) / theta["se"] * information**0.5 / _NORMAL_WIDTH
    disagree = data.mean(residual**2) > 1 + 2 * jnp.sqrt(2 / data.count)
    crowded = data.mean(jnp.where(jnp.abs(residual) < _NEAR_ERRORS, 1.0, 0.0)) > _CROWD
    apart = jnp.abs(data.sum(leverage * residual)) > _APART_SDS * information
    return disagree & (widening > _MOST_WIDENING) & crowded & ~apart
