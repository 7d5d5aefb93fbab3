"""Gibbs sampling over the blocks that a model declares, with slice sampling for the rest."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mendelax.errors import InputError
from mendelax.kernel.density import Density
from mendelax.kernel.model import ExactBlock, KernelBlock
from mendelax.kernel.sampler import Draws, Sampler
from mendelax.kernel.space import Position
from mendelax.samplers.chains import SEGMENT, Phase, Segment, check_lengths, run_chains
from mendelax.samplers.modes import AffineMap
from mendelax.samplers.weights import MOST_UNDEFINED_SHARE, UNDEFINED_DENSITY

# In posterior SDs: about the length of a normal's typical slice.
_SLICE_WIDTH = 4.0

Update = Callable[[Array, Position, AffineMap], Position]


class Gibbs(Sampler):
    """Sweeps over the model's blocks, then slice samples every parameter that is in none.

    Attributes:
        chains: How many run side by side.
        warmup: Sweeps to discard from each chain.
        draws: Sweeps to keep from each.
    """

    name: ClassVar[str] = "gibbs"
    moves_integers: ClassVar[bool] = True

    chains: int = 4
    warmup: int = 300
    draws: int = 1000

    def __check_init__(self) -> None:
        check_lengths(self.name, self.chains, self.warmup, self.draws)

    def footprint(self, rows: int) -> int:
        return self.chains * max(rows, 256)

    def harder(self) -> tuple[Sampler, ...]:
        return (replace(self, warmup=max(self.warmup, 1500), draws=max(self.draws, 6000)),)

    def sample(self, density: Density, key: Array) -> Draws:
        advance = partial(_advance, _updates(density))
        found = run_chains(advance, density, key, (), self.chains, self.warmup, self.draws)
        # Slice sampling silently avoids a NaN density, so look for one just beyond the draws.
        some = found.positions[:: max(len(found.positions) // 256, 1)]
        beyond = density.log_probs(some + 0.5 * (some - some.mean(axis=0)))[0]
        problems = {UNDEFINED_DENSITY: jnp.isnan(beyond).mean() > MOST_UNDEFINED_SHARE}
        return replace(found, problems=found.problems | problems)


def _advance(
    updates: list[Update],
    key: Array,
    position: Position,
    frame: AffineMap,
    tuning: tuple,
    phase: Phase,
) -> Segment:
    def sweep(position: Position, keys: Array) -> tuple[Array, Array]:
        for update, key in zip(updates, keys, strict=True):
            position = update(key, position, frame)
        return position, position

    keys = jax.random.split(key, (SEGMENT, len(updates)))
    return Segment(lax.scan(sweep, position, keys)[1], tuning, {})


def _updates(density: Density) -> list[Update]:
    blocks, declared = density.model.blocks(), density.space.slots
    covered = {name for block in blocks for name in block.names}
    if unknown := covered - declared.keys():
        raise InputError(f"A block names {sorted(unknown)}; the parameters are {list(declared)}.")
    updates: list[Update] = [
        partial(_exact, density, block)
        if isinstance(block, ExactBlock)
        else partial(_by_kernel, density, block)
        for block in blocks
    ]
    if rest := [name for name in declared if name not in covered]:
        updates.append(partial(_by_slices, density, density.space.indices(rest)))
    return updates


def _exact(
    density: Density, block: ExactBlock, key: Array, position: Position, frame: AffineMap
) -> Position:
    current = density.parameters(position)
    drawn = block.draw(key, current, density.data)
    if drawn.keys() != set(block.names):
        raise InputError(f"The block for {list(block.names)} returned {list(drawn)}.")
    return density.space.unconstrain(current | drawn, like=position)


def _by_kernel(
    density: Density, block: KernelBlock, key: Array, position: Position, frame: AffineMap
) -> Position:
    where = density.space.indices(block.names)
    algorithm = block.algorithm(lambda own: density.log_prob(position.at[where].set(own)))
    # The state is built anew, since the density it caches went stale when other blocks moved.
    state, _ = algorithm.step(key, algorithm.init(position[where]))
    return position.at[where].set(state.position)


def _by_slices(
    density: Density, where: np.ndarray, key: Array, position: Position, frame: AffineMap
) -> Position:
    """Slice along the posterior's own axes, so that correlated parameters still mix."""
    import blackjax
    from blackjax.mcmc.slice import fixed_order, stepping_out

    whole = len(where) == density.dimension and frame.is_dense
    along = AffineMap(position[where], frame.factor if whole else frame.spreads[where])

    def placed(standard: Array) -> Array:
        return position.at[where].set(along.place(standard))

    algorithm = blackjax.coordinate_slice(
        lambda standard: density.log_prob(placed(standard)),
        initial_widths=_SLICE_WIDTH,
        interval=stepping_out,
        coordinate_order=fixed_order,
    )
    state, _ = algorithm.step(key, algorithm.init(jnp.zeros(len(where))))
    return placed(state.position)
