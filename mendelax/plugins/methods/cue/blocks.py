"""Correlated variants as independent combinations, block by block."""

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.kernel.data import Data
from mendelax.kernel.numerics import iterate

_LEAST_EIGENVALUE = 1e-6


def rotated(data: Data, rho: Array, shrinkage: float) -> Data:
    """Joint effects, along the principal axes of the outcome's errors within each block.

    The priors of the true effects are the same along any axes. The exposure's errors are
    independent along these too if the two traits' standard errors are proportional in a block;
    `uneven` is the largest correlation that is left, and ignored.

    Returns:
        Rows sorted by `block`. In the original order: each variant's `own_block`, both traits'
        `own_errors`, and the shrunk `ld`.
    """
    ld = (1 - shrinkage) * data["ld"] + shrinkage * jnp.eye(data.size)
    labels = _components(ld != 0)
    inverse = jnp.linalg.inv(ld)
    sx, sy = data["sx"], data["sy"]
    y_errors = inverse * jnp.outer(sy, sy)
    # Offsets keep the blocks' eigenvalues apart, so that no axis spans two blocks.
    sizes = jax.ops.segment_sum(jnp.abs(jnp.diag(y_errors)), labels, data.size)[labels]
    axes = jnp.linalg.eigh(y_errors / sizes[:, None] + jnp.diag(2.0 * labels))[1].T
    x_part, y_part = (axes * sx) @ inverse, (axes * sy) @ inverse
    x_errors = x_part @ (axes * sx).T
    new_sx, new_sy = jnp.sqrt(jnp.diag(x_errors)), jnp.sqrt((y_part * axes * sy).sum(axis=1))
    left = x_errors / jnp.outer(new_sx, new_sx) - jnp.eye(data.size)
    columns = {
        "bx": x_part @ (data["bx"] / sx),
        "sx": new_sx,
        "by": y_part @ (data["by"] / sy),
        "sy": new_sy,
        "rho": rho * (x_part * axes * sy).sum(axis=1) / (new_sx * new_sy),
        "block": jnp.sort(labels),
        "own_block": labels,
    }
    constants = {
        "blocks": data.sum(labels == jnp.arange(data.size)).astype(float),
        "own_errors": jnp.stack([sx, sy]),
        "overlap": rho,
        "uneven": jnp.abs(left).max(),
        "singular": ~(jnp.diag(jnp.linalg.cholesky(ld)).min() ** 2 > _LEAST_EIGENVALUE),
    }
    return Data(columns, data.mask, constants, {"ld": ld})


def _components(linked: Array) -> Array:
    """For each variant, the first one that a chain of correlations joins it to."""

    def spread(labels: Array) -> tuple[Array, Array]:
        least = jnp.where(linked, labels, len(labels)).min(axis=1)
        return least[least], (least != labels).any() * 1.0

    return iterate(spread, jnp.arange(len(linked)), 0.5, len(linked))[0]
