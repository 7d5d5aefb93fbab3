"""Running several Markov chains, while learning the posterior's scale during warm-up.

The scale is learned in standardised coordinates and from all chains together, so it has no floor
that depends on units, and warm-up and sampling are one loop that compiles once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, PyTree

from mendelax.kernel.density import Density
from mendelax.kernel.sampler import Draws
from mendelax.kernel.settings import require
from mendelax.kernel.space import Position
from mendelax.samplers.modes import (
    AffineMap,
    Modes,
    find_modes,
    standard_log_density,
    starting_positions,
)

SEGMENT = 25
_MOST_DENSE_DIMENSION = 64
_MOST_DRAWS = 1 << 22
# Where in the warm-up the scale is refitted. What follows the last only tunes the step size.
_WINDOW_ENDS = (0.06, 0.125, 0.25, 0.45, 0.8)
# So many draws would put ten in a mode of this share.
_DRAWS_FOR_MODES, _LEAST_MODE_SHARE = 500, 0.02
_MISSED_MODE = "[several-modes] the chains missed a mode"
# Fewer visits leave a mode's share uncertain by over a third. Only the heaviest modes' are counted.
_FEWEST_VISITS, _MODES_VISITED = 20, 3
_RARE_VISITS = "[several-modes] the chains seldom moved between modes"


class Phase(NamedTuple):
    """What a segment may do.

    Attributes:
        warming: Tune the sampler.
        restart: Start tuning afresh, because the scale has just been refitted.
    """

    warming: Bool[Array, ""]
    restart: Bool[Array, ""]


class Segment(NamedTuple):
    """`SEGMENT` steps of one chain, and counts of what happened in them."""

    positions: Float[Array, "step dimension"]
    tuning: PyTree
    events: dict[str, Array]


Advance = Callable[[Array, Position, AffineMap, PyTree, Phase], Segment]
"""Moves one chain, given a key, its position, the scale, its tuning and the phase."""


class _Window(NamedTuple):
    """What has been seen since the scale was last refitted, in standard coordinates."""

    steps: Array
    sums: Array
    products: Array


def check_lengths(name: str, chains: int, warmup: int, draws: int) -> None:
    """Refuse the settings of the sampler `name` if its chains would be too few, short or long."""
    require(chains >= 2, f"{name}.chains must be at least 2, so that they can be compared.")
    require(warmup >= 100 and draws >= 100, f"{name}.warmup and {name}.draws must be at least 100.")
    require(
        chains * (warmup + draws) <= _MOST_DRAWS,
        f"{name} would take over {_MOST_DRAWS:,} steps; lower chains, warmup or draws.",
    )


def _start_chains(
    density: Density, key: Array, chains: int
) -> tuple[Float[Array, "chain dimension"], AffineMap, Modes | None]:
    """Scatter the chains around the main mode, and put the last at a rival one if there is any.

    A chain that cannot leave the rival then shows in R-hat.

    Args:
        density: The posterior.
        key: The source of the scatter.
        chains: How many there are.

    Returns:
        Their first positions, a first guess at the posterior's scale, and its modes if they were
        searched for.
    """
    start_key, scatter_key = jax.random.split(key)
    starts, spreads = starting_positions(density, start_key)
    plain = starts[(np.arange(chains) * max(len(starts) // chains, 1)) % len(starts)]
    ones = jnp.ones(density.dimension)
    searchable = not any(slot.per_row or slot.discrete for slot in density.space.slots.values())
    if density.dimension > _MOST_DENSE_DIMENSION or not searchable:
        return plain, AffineMap(plain[0], ones if spreads is None else spreads[0]), None
    modes = find_modes(density, starts, spreads)
    rank = jnp.zeros(chains, int).at[-1].set(modes.rival_share > 0.001)
    scatter = jax.random.uniform(scatter_key, plain.shape, minval=-1.5, maxval=1.5)
    frames = jax.tree.map(lambda each: each[rank], modes.frames)
    # A hierarchical model may have no mode, only a density that rises into a funnel.
    positions, frame = jax.tree.map(
        lambda found, fallback: jnp.where(modes.converged[0], found, fallback),
        (jax.vmap(AffineMap.place)(frames, scatter), modes.frame(0)),
        (plain, AffineMap(plain[0], jnp.diag(ones))),
    )
    return positions, frame, modes


def run_chains(
    advance: Advance,
    density: Density,
    key: Array,
    tuning: PyTree,
    chains: int,
    warmup: int,
    draws: int,
) -> Draws:
    """Start the chains, warm them up and sample.

    Args:
        advance: Moves one chain by `SEGMENT` steps.
        density: The posterior.
        key: The source of all their random numbers.
        tuning: The first state of whatever `advance` tunes. Each chain gets a copy.
        chains: How many run side by side.
        warmup: Steps to discard from each chain.
        draws: Steps to keep from each.

    Returns:
        The draws, whose statistics are the total of each event among them.
    """
    start_key, key = jax.random.split(key)
    positions, frame, modes = _start_chains(density, start_key, chains)
    warm, kept = -(-warmup // SEGMENT), -(-draws // SEGMENT)
    index = np.arange(warm + kept)
    refits = np.isin(index + 1, np.ceil(np.multiply(_WINDOW_ENDS, warm)))
    phases = Phase(jnp.asarray(index < warm), jnp.roll(refits, 1))
    empty = _Window(jnp.zeros(()), jnp.zeros_like(positions), jnp.zeros_like(frame.factor))

    def one_segment(state: tuple, plan: tuple) -> tuple[tuple, tuple]:
        (positions, frame, tuning, window), (key, phase, refit) = state, plan
        segment = jax.vmap(advance, in_axes=(0, 0, None, 0, None))(
            jax.random.split(key, chains), positions, frame, tuning, phase
        )

        def learn() -> tuple[AffineMap, _Window]:
            seen = _observe(window, frame.standardise(segment.positions))
            return lax.cond(refit, lambda: (_refit(frame, seen), empty), lambda: (frame, seen))

        frame, window = lax.cond(phase.warming, learn, lambda: (frame, window))
        state = segment.positions[:, -1], frame, segment.tuning, window
        return state, (segment.positions, segment.events)

    tuning = jax.tree.map(lambda x: jnp.broadcast_to(x, (chains, *jnp.shape(x))), tuning)
    plans = jax.random.split(key, len(index)), phases, refits
    _, (visited, events) = lax.scan(one_segment, (positions, frame, tuning, empty), plans)
    by_chain = visited[warm:].swapaxes(0, 1).reshape(chains, -1, density.dimension)[:, :draws]
    positions = by_chain.reshape(-1, density.dimension)
    totals = jax.tree.map(lambda x: x[warm:].sum(), events)
    problems = {} if modes is None else _mode_problems(modes, positions)
    weights = jnp.full(len(positions), 1 / len(positions))
    return Draws(positions, weights, totals, problems, chains=chains)


def _mode_problems(modes: Modes, positions: Float[Array, "draw dimension"]) -> dict[str, Array]:
    modes = modes._replace(shares=jnp.where(modes.converged, modes.shares, 0))
    missed = _misses_a_mode(modes, positions)
    return {_MISSED_MODE: missed, _RARE_VISITS: ~missed & _seldom_visits_a_mode(modes, positions)}


def _misses_a_mode(modes: Modes, positions: Float[Array, "draw dimension"]) -> Bool[Array, ""]:
    """Whether some mode has far fewer draws than its share, by Laplace's rule, would give it.

    R-hat cannot see this if the long steps of warm-up carry every chain out of that mode.
    """
    some = positions[:: max(len(positions) // _DRAWS_FOR_MODES, 1)]
    found = _membership(modes, some).mean(axis=1)
    return ((modes.shares > _LEAST_MODE_SHARE) & (found < modes.shares / 10)).any()


def _seldom_visits_a_mode(
    modes: Modes, positions: Float[Array, "draw dimension"]
) -> Bool[Array, ""]:
    """Whether one of several modes was entered too seldom to tell its share.

    A few short visits to a light mode hardly change the ranks, and so pass R-hat and the ESS.
    """
    heaviest = jax.tree.map(lambda each: each[:_MODES_VISITED], modes)
    inside, matters = _membership(heaviest, positions), heaviest.shares > _LEAST_MODE_SHARE
    visits = (inside[:, 1:] & ~inside[:, :-1]).sum(axis=1)
    return (matters.sum() > 1) & (matters & (visits < _FEWEST_VISITS)).any()


def _membership(
    modes: Modes, positions: Float[Array, "draw dimension"]
) -> Bool[Array, "mode draw"]:
    """True where a mode is the likeliest to have given a draw."""

    def log_densities(frame: AffineMap) -> Float[Array, " draw"]:
        return standard_log_density(frame.standardise(positions)) - frame.log_volume

    # A search that failed may have left a frame of NaN, which argmax would take for the largest.
    heights = jax.vmap(log_densities)(modes.frames) + jnp.log(modes.shares)[:, None]
    likeliest = jnp.where(jnp.isnan(heights), -jnp.inf, heights).argmax(axis=0)
    return likeliest == jnp.arange(len(modes.shares))[:, None]


def _observe(window: _Window, standard: Float[Array, "chain step dimension"]) -> _Window:
    flat = standard.reshape(-1, standard.shape[-1])
    products = flat.T @ flat if window.products.ndim == 2 else (flat**2).sum(axis=0)
    return _Window(
        window.steps + SEGMENT, window.sums + standard.sum(axis=1), window.products + products
    )


def _refit(frame: AffineMap, window: _Window) -> AffineMap:
    """Use the spread within chains, which chains in different modes do not inflate."""
    means = window.sums / window.steps
    total = window.steps * len(means)
    floor = 1e-4
    if frame.is_dense:
        covariance = window.products / total - means.T @ means / len(means)
        variances = jnp.maximum(jnp.diag(covariance), floor)
        weight = total / (total + 10 * len(variances))
        blend = weight * covariance + (1 - weight) * jnp.diag(variances)
        factor = frame.factor @ jnp.linalg.cholesky(blend)
    else:
        variances = window.products / total - (means**2).mean(axis=0)
        factor = frame.factor * jnp.sqrt(jnp.maximum(variances, floor))
    new = AffineMap(frame.place(means.mean(axis=0)), factor)
    return jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(factor.sum()), a, b), new, frame)
