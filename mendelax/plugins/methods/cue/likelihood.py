"""MR-CUE's likelihood: each class's density, and correlated variants made independent."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mendelax.kernel.data import Data, Row
from mendelax.kernel.model import Parameters
from mendelax.kernel.numerics import iterate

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
