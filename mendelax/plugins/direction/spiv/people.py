"""Sums over a cohort for many draws at once, in blocks that stay in the cache."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from mendelax.kernel.data import Data, Row

_PEOPLE_PER_BLOCK = 16


def sum_over_people(function: Callable[[Row], Array], data: Data, width: int) -> Array:
    """Add up `function`, which maps a block of the columns to (person, `width`)."""
    block = math.gcd(_PEOPLE_PER_BLOCK, data.size)

    def add(index: Array, total: Array) -> Array:
        def select(values: Array) -> Array:
            return lax.dynamic_slice_in_dim(values, index * block, block)

        found = function({name: select(values) for name, values in data.columns.items()})
        return total + jnp.where(select(data.mask)[:, None], found, 0)

    blocks = (data.count + block - 1) // block
    return lax.fori_loop(0, blocks, add, jnp.zeros((block, width))).sum(axis=0)
