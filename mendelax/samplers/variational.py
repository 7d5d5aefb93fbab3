"""Normal approximations: variational inference, Pathfinder, and Laplace's at the mode.

Each is corrected by importance weights, whose Pareto k says whether it was close enough.
"""

from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, PyTree

from mendelax.kernel.density import Density
from mendelax.kernel.sampler import Draws, Sampler
from mendelax.kernel.settings import require
from mendelax.samplers.modes import (
    AffineMap,
    Modes,
    find_modes,
    standard_log_density,
    starting_positions,
)
from mendelax.samplers.weights import weigh

SEVERAL_MODES = "[several-modes] several modes, which one normal cannot cover"

_WINDOW = 50
_GRADIENT_DRAWS = 8
_LEARNING_RATE = 0.05

LogProb = Callable[[Array], Array]


class _Approximation(NamedTuple):
    standard: Float[Array, "draw dimension"]
    log_density: Float[Array, " draw"]
    converged: Bool[Array, ""]


class _Descent(NamedTuple):
    windows: Array
    state: PyTree
    average: PyTree
    change: Array


class VI(Sampler):
    """Fits a normal distribution, starting from the mode and in the units found there.

    Attributes:
        family: "fullrank", "meanfield" (independent coordinates) or "pathfinder".
        draws: How many are taken from the fit, and then weighted.
        tolerance: Stop when the fit, averaged over 50 steps, moves by fewer SDs than this.
        steps: The most steps of the optimiser.
    """

    name: ClassVar[str] = "vi"

    family: Literal["fullrank", "meanfield", "pathfinder"] = "fullrank"
    draws: int = 4096
    tolerance: float = 0.03
    steps: int = 5000

    def __check_init__(self) -> None:
        _check_draws(self.name, self.draws)
        require(
            2 * _WINDOW <= self.steps <= 10**6, f"vi.steps must be from {2 * _WINDOW} to 1,000,000."
        )

    def footprint(self, rows: int) -> int:
        return max(4 * self.draws, _GRADIENT_DRAWS * rows)

    def sample(self, density: Density, key: Array) -> Draws:
        start_key, key = jax.random.split(key)
        starts, spreads = starting_positions(density, start_key)
        modes = find_modes(density, starts, spreads)
        plain = AffineMap(starts[0], jnp.eye(density.dimension))
        frame = jax.tree.map(
            lambda a, b: jnp.where(modes.converged[0], a, b), modes.frame(0), plain
        )
        if self.family == "meanfield":
            # The best independent normal has each coordinate's conditional SD.
            precision = (frame.standardise(frame.centre + jnp.diag(frame.spreads)) ** 2).sum(axis=1)
            frame = AffineMap(frame.centre, frame.spreads * lax.rsqrt(precision))
        fit = self._pathfinder if self.family == "pathfinder" else self._descend
        found = fit(lambda z: density.log_prob(frame.place(z)), density.dimension, key)
        return _corrected(density, frame, found, modes)

    def _descend(self, log_prob: LogProb, dimension: int, key: Array) -> _Approximation:
        import blackjax
        import optax

        module = getattr(blackjax.vi, f"{self.family}_vi")
        optimiser = optax.adam(lambda step: _LEARNING_RATE * lax.rsqrt(1 + step / 100))
        # BlackJAX ignores starting values, so zero must mean the standard normal.
        state = jax.tree.map(jnp.zeros_like, module.init(jnp.zeros(dimension), optimiser))
        descent_key, draw_key = jax.random.split(key)

        def step(state: PyTree, key: Array) -> tuple[PyTree, PyTree]:
            state, _ = module.step(key, state, log_prob, optimiser, _GRADIENT_DRAWS)
            return state, state[:2]

        def window(old: _Descent) -> _Descent:
            keys = jax.random.split(jax.random.fold_in(descent_key, old.windows), _WINDOW)
            state, path = lax.scan(step, old.state, keys)
            average = tuple(each.mean(axis=0) for each in path)
            moved = jnp.concatenate(average) - jnp.concatenate(old.average)
            return _Descent(old.windows + 1, state, average, jnp.sqrt((moved**2).mean()))

        last = lax.while_loop(
            lambda now: (now.change > self.tolerance) & (now.windows * _WINDOW < self.steps),
            window,
            _Descent(jnp.zeros((), int), state, state[:2], jnp.asarray(jnp.inf, float)),
        )
        standard = module.sample(draw_key, type(state)(*last.average, None), self.draws)
        log_density = getattr(module, f"generate_{self.family}_logdensity")(*last.average)
        return _Approximation(
            standard, jax.vmap(log_density)(standard), last.change <= self.tolerance
        )

    def _pathfinder(self, log_prob: LogProb, dimension: int, key: Array) -> _Approximation:
        from blackjax.vi import pathfinder

        start_key, path_key, draw_key = jax.random.split(key, 3)
        # From the mode itself there is no path, and so no curvature to learn.
        start = jax.random.uniform(start_key, (dimension,), minval=-3, maxval=3)
        state, _ = pathfinder.approximate(path_key, log_prob, start, num_samples=32, maxls=30)
        standard, log_density = pathfinder.sample(draw_key, state, self.draws)
        return _Approximation(standard, log_density, jnp.isfinite(state.elbo))


class MAP(Sampler):
    """Reports the mode on the unconstrained scale, with the spread of its Laplace approximation.

    Attributes:
        draws: How many are taken from that approximation, and then weighted.
    """

    name: ClassVar[str] = "map"

    draws: int = 4096

    def __check_init__(self) -> None:
        _check_draws(self.name, self.draws)

    def footprint(self, rows: int) -> int:
        return max(4 * self.draws, 64 * rows)

    def sample(self, density: Density, key: Array) -> Draws:
        start_key, key = jax.random.split(key)
        # Without spreads the search uses exact derivatives, and so ends on the mode itself.
        modes = find_modes(density, starting_positions(density, start_key)[0], None)
        standard = jax.random.normal(key, (self.draws, density.dimension))
        found = _Approximation(standard, standard_log_density(standard), modes.converged[0])
        return _corrected(density, modes.frame(0), found, modes, mode=modes.frame(0).centre)


def _check_draws(name: str, draws: int) -> None:
    require(512 <= draws <= 1 << 22, f"{name}.draws must be from 512 to 4,194,304.")


def _corrected(
    density: Density,
    frame: AffineMap,
    found: _Approximation,
    modes: Modes,
    mode: Array | None = None,
) -> Draws:
    positions = frame.place(found.standard)
    log_ratios = density.log_probs(positions)[0] + frame.log_volume - found.log_density
    weights, statistics, problems = weigh(log_ratios)
    problems["[not-converged] the optimiser did not converge"] = ~found.converged
    problems[SEVERAL_MODES] = modes.rival_share > 0.005
    return Draws(positions, weights, statistics, problems, mode=mode)
