"""The few matrix operations that the network's code shares."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular


def whiten(matrix: Array, columns: Array) -> tuple[Array, Array]:
    """The Cholesky factor L of a matrix, and L⁻¹ times some columns."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return factor, solve_triangular(factor, columns, lower=True)


def colour(factor: Array, white: Array) -> Array:
    """L⁻ᵀ times some columns, which completes the solution that `whiten` began."""
    return solve_triangular(factor, white, lower=True, trans="T")


def eliminate(matrix: Array) -> tuple[Array, Array]:
    """A symmetric matrix's log determinant, NaN unless it is positive definite, and its inverse.

    Over thousands of draws of a small matrix, this vectorises where LAPACK would loop.
    """

    def step(swept: Array, unit: Array) -> tuple[Array, Array]:
        column = swept @ unit
        pivot, change = column @ unit, jnp.where(unit, -1, column)
        kept = jnp.where(unit + unit[:, None], 0, swept)
        return kept - jnp.outer(change, change) / pivot, jnp.log(pivot)

    swept, logs = lax.scan(step, matrix, jnp.eye(len(matrix)))
    return logs.sum(), -swept
