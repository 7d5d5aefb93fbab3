"""CAUSE's first stage: the distribution of effect sizes, and the errors' correlation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mendelax.findings import OK
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import FitMethod
from mendelax.plugins.methods.cause.background import Background

_LEAST_WEIGHT = 5e-8
_MOST_TRIED = 48


def nuisance(sets: DataSets, fit: FitMethod) -> dict[str, np.ndarray]:
    """For each set: the components' `sd_x`, `sd_y` and `weight`, `rho`, and whether `settled`."""
    (x, x_settled), (y, y_settled) = (candidates(sets, side, fit) for side in "xy")
    pairs = [np.stack(np.meshgrid(*own), axis=-1).reshape(-1, 2) for own in zip(x, y, strict=True)]
    kept, rho, settled = _weigh(sets, pairs, True, fit)
    sd_x, sd_y, weight = np.moveaxis(_padded(kept, 8), -1, 0)
    found = {"sd_x": sd_x, "sd_y": sd_y, "weight": weight, "rho": rho}
    return found | {"settled": settled & x_settled & y_settled}


def candidates(sets: DataSets, side: str, fit: FitMethod) -> tuple[list[np.ndarray], np.ndarray]:
    """The SDs that one trait's effects need, with two larger, and whether that fit converged."""
    effects, errors = sets.columns[f"b{side}"], sets.columns[f"s{side}"]
    tried = [_ladder(effects[rows], errors[rows]) for rows in map(sets.rows, range(len(sets)))]
    # As the exposure of a pair whose outcome says nothing, so that one program serves both.
    alone = {"bx": effects, "sx": errors, "by": np.zeros_like(errors), "sy": np.ones_like(errors)}
    grids = [np.column_stack([sds, np.zeros_like(sds)]) for sds in tried]
    kept, _, settled = _weigh(replace(sets, columns=alone), grids, False, fit)
    sds = (np.union1d(0, each[:, 0]) for each in kept)
    return [np.union1d(each, each[-1] * np.array([2, 4])) for each in sds], settled


def _ladder(effects: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Zero, and steps of √2 from a tenth of the smallest error to twice the largest effect."""
    smallest = errors.min(initial=np.inf) / 10
    if not np.isfinite(smallest):
        return np.zeros(1)
    excess = (effects**2 - errors**2).max()
    largest = 2 * np.sqrt(excess) if excess > 64 * smallest**2 / 4 else 8 * smallest
    steps = int(np.ceil(2 * np.log2(largest / smallest)))
    powers = np.linspace(steps, 0, min(steps + 1, _MOST_TRIED - 1))
    return np.append(0, largest * 2 ** (-powers / 2))


def _weigh(
    sets: DataSets, grids: Sequence[np.ndarray], correlated: bool, fit: FitMethod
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
