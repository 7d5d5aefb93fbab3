"""CAUSE's first stage: the distribution of effect sizes, and the errors' correlation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from mendelax.findings import OK
from mendelax.genetics.mr import MR_COLUMNS
from mendelax.kernel.data import Data, DataSets
from mendelax.kernel.estimator import Estimate, Estimator
from mendelax.kernel.numerics import NOT_CONVERGED, iterate
from mendelax.plugins.methods.cause.likelihood import TINY, bivariate
from mendelax.plugins.methods.two_stage import FirstStageFit

_LEAST_WEIGHT = 5e-8
_MOST_TRIED = 48


def nuisance(sets: DataSets, fit: FirstStageFit) -> dict[str, np.ndarray]:
    """Fit the distribution of effect sizes to each pair of traits.

    Args:
        sets: Variants from the whole genome.
        fit: Runs an estimator.

    Returns:
        For each set, the components' `sd_x`, `sd_y` and `weight`, the errors' correlation `rho`,
        and `settled`, which says whether the fits converged.
    """
    (x, x_settled), (y, y_settled) = (candidates(sets, side, fit) for side in "xy")
    pairs = [np.stack(np.meshgrid(*own), axis=-1).reshape(-1, 2) for own in zip(x, y, strict=True)]
    kept, rho, settled = _fit_weights(sets, pairs, True, fit)
    sd_x, sd_y, weight = np.moveaxis(_padded(kept, 8), -1, 0)
    found = {"sd_x": sd_x, "sd_y": sd_y, "weight": weight, "rho": rho}
    return found | {"settled": settled & x_settled & y_settled}


def candidates(
    sets: DataSets, side: str, fit: FirstStageFit
) -> tuple[list[np.ndarray], np.ndarray]:
    """Choose the SDs to try for one trait: those that its effects need, and two larger.

    Args:
        sets: Variants from the whole genome.
        side: "x" for the exposure, or "y" for the outcome.
        fit: Runs an estimator.

    Returns:
        For each set, the SDs, and whether the fit behind them converged.
    """
    effects, errors = sets.columns[f"b{side}"], sets.columns[f"s{side}"]
    tried = [_trial_sds(effects[rows], errors[rows]) for rows in map(sets.rows, range(len(sets)))]
    # As the exposure of a pair whose outcome says nothing, so that one program serves both.
    alone = {"bx": effects, "sx": errors, "by": np.zeros_like(errors), "sy": np.ones_like(errors)}
    grids = [np.column_stack([sds, np.zeros_like(sds)]) for sds in tried]
    kept, _, settled = _fit_weights(replace(sets, columns=alone), grids, False, fit)
    sds = (np.union1d(0, each[:, 0]) for each in kept)
    return [np.union1d(each, each[-1] * np.array([2, 4])) for each in sds], settled


def _trial_sds(effects: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Zero, and steps of √2 from a tenth of the smallest error to twice the largest effect."""
    smallest = errors.min(initial=np.inf) / 10
    if not np.isfinite(smallest):
        return np.zeros(1)
    excess = (effects**2 - errors**2).max()
    largest = 2 * np.sqrt(excess) if excess > 64 * smallest**2 / 4 else 8 * smallest
    steps = int(np.ceil(2 * np.log2(largest / smallest)))
    powers = np.linspace(steps, 0, min(steps + 1, _MOST_TRIED - 1))
    return np.append(0, largest * 2 ** (-powers / 2))


def _fit_weights(
    sets: DataSets, grids: Sequence[np.ndarray], correlated: bool, fit: FirstStageFit
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Each set's components that have weight, as rows of both SDs and the weight."""
    padded = _padded(grids, 16)
    used = np.arange(padded.shape[1]) < np.array([len(grid) for grid in grids])[:, None]
    constants = {"sd_x": padded[..., 0], "sd_y": padded[..., 1], "used": used}
    constants["correlated"] = np.full(len(sets), correlated)
    results = fit(Background(), replace(sets, constants=constants, pairwise={}))
    weights = results.statistics.get("weight", np.zeros(used.shape))
    kept = [
        np.column_stack([grid, own])[own > _LEAST_WEIGHT]
        for grid, own in zip(padded, weights, strict=True)
    ]
    rho = results.summary["rho"]["estimate"] if results.summary else np.full(len(sets), np.nan)
    return kept, rho, results.status == OK


def _padded(tables: Sequence[np.ndarray], step: int) -> np.ndarray:
    """Filled with zeros to one of a few lengths, since each length is a compilation."""
    length = max(-(-max(map(len, tables)) // step), 2) * step
    return np.stack([np.pad(table, ((0, length - len(table)), (0, 0))) for table in tables])


# The prior counts as this many variants with no effect on either trait.
_NULL_PRIOR = 9
_ROWS_AT_ONCE = 512
_MOST_PASSES = 100
_TOLERANCE = 1e-6


class _Iterate(NamedTuple):
    """The weights and, last, Fisher's transform of the correlation, with the loss there."""

    position: Float[Array, " unknown"]
    loss: Float[Array, ""]
    gradient: Float[Array, " unknown"]
    curvature: Float[Array, "unknown unknown"]


class Background(Estimator):
    """A mixture of zero-mean normal effects. The estimate is the errors' correlation.

    Its constants are each component's `sd_x` and `sd_y`, the first being the null; which are
    `used`; and whether the errors may be `correlated`.
    """

    parameter: ClassVar[str] = "rho"
    columns: ClassVar[tuple[str, ...]] = MR_COLUMNS

    def footprint(self, rows: int) -> int:
        return 1 << 20

    def estimate(self, data: Data, key: Array) -> Estimate:
        used = data["used"]
        movable = jnp.append(used, data["correlated"])
        start = jnp.append((0.2 * used / used.sum()).at[0].add(0.8), 0)
        size = len(start)

        def improve(
            state: tuple[_Iterate, Array, Array],
        ) -> tuple[tuple[_Iterate, Array, Array], Array]:
            best, step, gain = state
            trial = _loss_and_derivatives(data, best.position + step)
            better = trial.loss < best.loss + _TOLERANCE
            best = jax.tree.map(lambda new, old: jnp.where(better, new, old), trial, best)
            # Far from the optimum, Newton's step would zero weights that outliers depend on.
            floor = jnp.where(gain > 10, 0.1, 0) * best.position
            newton = _bounded_step(best, floor.at[-1].set(-jnp.inf), movable)
            gain = -best.gradient @ newton
            # The first step without the floor is always taken, so that small weights reach zero.
            unsettled = jnp.where(floor.any(), jnp.inf, gain)
            return (best, jnp.where(better, newton, step / 2), gain), unsettled

        nowhere = _Iterate(start, jnp.array(jnp.inf), jnp.zeros(size), jnp.eye(size))
        state = nowhere, jnp.zeros(size), jnp.array(jnp.inf)
        (best, step, _), converged = iterate(improve, state, _TOLERANCE, _MOST_PASSES)
        end = best.position + step
        rho = jnp.tanh(end[-1])
        return Estimate(
            rho,
            (1 - rho**2) * lax.rsqrt(best.curvature[-1, -1]),
            statistics={"weight": end[:-1] / end[:-1].sum()},
            problems={NOT_CONVERGED: ~converged},
        )


def _loss_and_derivatives(data: Data, position: Array) -> _Iterate:
    """One pass through the variants, in pieces that stay in the cache.

    A penalty on the weights' sum replaces the constraint that it is one, and has the same optimum.
    The curvature is the scores' outer product: exact for the weights, and close for the rest.
    """
    weights, fisher = position[:-1], position[-1]
    rho, piece = jnp.tanh(fisher), min(_ROWS_AT_ONCE, data.size)
    piece = piece if data.size % piece == 0 else data.size

    def add(index: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, sx, y, sy, real = (
            lax.dynamic_slice_in_dim(values, index * piece, piece)
            for values in (*(data[name] for name in MR_COLUMNS), data.mask)
        )
        xx, yy = data["sd_x"][:, None] ** 2 + sx**2, data["sd_y"][:, None] ** 2 + sy**2
        xy = rho * sx * sy
        heights = bivariate(x, y, xx, xy, yy)
        inverse = 1 / (xx * yy - xy**2)
        by_covariance = inverse * (xy + (yy * x - xy * y) * (xx * y - xy * x) * inverse)
        total = weights @ heights + TINY
        by_fisher = weights @ (heights * by_covariance) * sx * sy * (1 - rho**2)
        scores = jnp.vstack([heights, by_fisher]) * (real / total)
        log_likelihood = jnp.where(real, jnp.log(total), 0).sum()
        return sums[0] + log_likelihood, sums[1] + scores.sum(axis=1), sums[2] + scores @ scores.T

    size, count = len(position), data.count + _NULL_PRIOR
    zeros = jnp.zeros(()), jnp.zeros(size), jnp.zeros((size, size))
    value, score, outer = lax.fori_loop(0, (data.count + piece - 1) // piece, add, zeros)
    null = weights[0]
    slope = jnp.full(size, count * 1.0).at[0].add(-_NULL_PRIOR / null).at[-1].set(4 * fisher)
    bend = jnp.zeros(size).at[0].set(_NULL_PRIOR / null**2).at[-1].set(4)
    loss = count * weights.sum() - value - _NULL_PRIOR * jnp.log(null) + 2 * fisher**2
    return _Iterate(position, loss, slope - score, outer + jnp.diag(bend))


def _bounded_step(point: _Iterate, floor: Array, movable: Array) -> Array:
    """Minimise the quadratic above `floor`, by a primal active-set method."""
    scale = lax.rsqrt(jnp.diag(point.curvature) + 1e-6)
    identity = jnp.eye(len(scale))
    # Neighbouring components are almost collinear.
    matrix = point.curvature * jnp.outer(scale, scale) + 1e-11 * identity
    gradient, least = point.gradient * scale, (floor - point.position) / scale

    def improve(state: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        step, free = state
        own = jnp.where(jnp.outer(free, free), matrix, identity)
        move = -jax.scipy.linalg.solve(own, free * (gradient + matrix @ step), assume_a="pos")
        room = jnp.where(free & (move < 0), (least - step) / move, jnp.inf)
        blocked = room.min() < 1
        step += jnp.clip(room.min(), 0, 1) * move
        pull = jnp.where(movable & ~free, gradient + matrix @ step, 0)
        changed = jnp.where(blocked, room.argmin(), pull.argmin())
        again = blocked | (pull.min() < -1e-7)
        free = free.at[changed].set(free[changed] ^ again)
        return (jnp.where(free | ~movable, step, least), free), again * 1.0

    start = jnp.zeros_like(scale), movable & (least < 0)
    (step, _), _ = iterate(improve, start, 0.5, 10 * len(scale))
    return jnp.maximum(step * scale, floor - point.position)
