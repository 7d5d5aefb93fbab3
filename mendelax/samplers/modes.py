"""Finding a posterior's modes, and the affine maps that standardise it around them.

Newton's method is used because it does not care about units, and needs few evaluations.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from mendelax.kernel.density import Density

_Points = Float[Array, "... dimension"]


class AffineMap(NamedTuple):
    """Maps standard coordinates z to positions `centre + factor @ z`.

    Attributes:
        centre: Where z = 0 lies.
        factor: A lower-triangular matrix, or the diagonal of one.
    """

    centre: Float[Array, " dimension"]
    factor: Float[Array, "dimension ..."]

    @property
    def is_dense(self) -> bool:
        """Whether `factor` is a matrix."""
        return self.factor.ndim == 2

    @property
    def spreads(self) -> Array:
        """The SD of each coordinate of the position, if z is standard normal."""
        return jnp.sqrt((self.factor**2).sum(axis=1)) if self.is_dense else self.factor

    @property
    def log_volume(self) -> Array:
        """The log determinant of `factor`."""
        return jnp.log(jnp.diag(self.factor) if self.is_dense else self.factor).sum()

    @property
    def inverse(self) -> Array:
        """The inverse of a dense `factor`."""
        return solve_triangular(self.factor, jnp.eye(len(self.centre)), lower=True)

    def place(self, standard: _Points) -> _Points:
        """From standard coordinates to positions."""
        return self.centre + (standard @ self.factor.T if self.is_dense else standard * self.factor)

    def standardise(self, positions: _Points) -> _Points:
        """From positions to standard coordinates."""
        if not self.is_dense:
            return (positions - self.centre) / self.factor
        return (positions - self.centre) @ self.inverse.T


def weighted_moments(
    points: Float[Array, "draw dimension"], weights: Float[Array, " draw"]
) -> tuple[Array, Array]:
    """The mean and covariance under weights that sum to one."""
    mean = weights @ points
    centred = points - mean
    return mean, (centred * weights[:, None]).T @ centred


def fit_frame(points: Float[Array, "draw dimension"], weights: Float[Array, " draw"]) -> AffineMap:
    """The map that gives these weighted points a mean of zero and an identity covariance."""
    mean, covariance = weighted_moments(points, weights)
    rounding = 100 * jnp.finfo(points.dtype).eps
    return AffineMap(
        mean, jnp.linalg.cholesky(covariance + rounding * jnp.diag(jnp.diag(covariance)))
    )


def standard_log_density(standard: _Points) -> Array:
    """The log density of the standard normal, over the last axis."""
    return -0.5 * ((standard**2).sum(axis=-1) + standard.shape[-1] * jnp.log(2 * jnp.pi))


_STARTS = 12
_PRIOR_DRAWS_PER_START = 8
_MOST_TERMS_AT_ONCE = 20_000
_MOST_STEPS = 150
_MOST_STEPS_FROM_GOOD_STARTS = 12
# Differences are taken this many posterior SDs apart, far above float32 rounding.
_SPACING = 0.7

# Value, gradient and Hessian at each centre, in the coordinates that its axes span.
Expansion = Callable[[Array, Array], tuple[Array, Array, Array]]


class Modes(NamedTuple):
    """One entry per start, the heaviest first.

    Attributes:
        shares: Each mode's share of the posterior by Laplace's rule. Zero for a repeat.
        converged: Whether the search stopped at a maximum.
    """

    frames: AffineMap
    shares: Array
    converged: Array

    def frame(self, rank: int) -> AffineMap:
        return AffineMap(self.frames.centre[rank], self.frames.factor[rank])

    @property
    def rival_share(self) -> Array:
        return self.shares[1:].sum()


class _Search(NamedTuple):
    position: Array
    value: Array
    axes: Array
    step: Array
    reach: Array
    converged: Array


def starting_positions(density: Density, key: Array) -> tuple[Array, Array | None]:
    """The model's starts and spreads, or else the likelier of some draws from the prior."""
    starts = density.model.starts(density.data, key)
    if starts is None:
        keys = jax.random.split(key, _STARTS * _PRIOR_DRAWS_PER_START)
        draws = jax.vmap(density.space.draw)(keys)
        # Vague priors put their draws where the density overflows; the origin seldom does.
        tame = jnp.tanh(draws) * 2
        draws = jnp.where((jnp.arange(len(draws)) < len(draws) // 4)[:, None], tame, draws)
        values = _finite(density.log_probs(draws)[0]).reshape(_STARTS, -1)
        best = jnp.arange(_STARTS) * _PRIOR_DRAWS_PER_START + values.argmax(axis=1)
        return draws[jnp.where(values.max(axis=1) > -jnp.inf, best, values.argmax())], None
    positions = jax.vmap(density.space.unconstrain)(starts.values)
    if starts.spreads is None:
        return positions, None
    return positions, jax.vmap(density.space.flatten)(starts.spreads)


def find_modes(density: Density, positions: Array, spreads: Array | None) -> Modes:
    """Climb from every start. With `spreads`, the density is never differentiated."""
    if spreads is None:
        expand, spreads = partial(_by_derivatives, density), jnp.ones_like(positions)
        limit, tolerance = _MOST_STEPS, 0.01
    else:
        expand = partial(_by_differences, density)
        limit, tolerance = _MOST_STEPS_FROM_GOOD_STARTS, 0.7
    found = _climb(expand, positions, spreads, limit, tolerance)
    return _rank(found)


def _climb(
    expand: Expansion, positions: Array, spreads: Array, limit: int, tolerance: float
) -> _Search:
    count = len(positions)
    start = _Search(
        position=positions,
        value=jnp.full(count, -jnp.inf),
        axes=spreads[:, :, None] * jnp.eye(positions.shape[1]),
        step=jnp.zeros_like(positions),
        reach=jnp.ones(count),
        converged=jnp.zeros(count, bool),
    )

    def unfinished(state: tuple[Array, _Search]) -> Array:
        steps, search = state
        searching = ~search.converged & (search.reach > 1e-12)
        return (steps < limit) & searching.any()

    def advance(state: tuple[Array, _Search]) -> tuple[Array, _Search]:
        steps, search = state
        trial = search.position + search.reach[:, None] * search.step
        update = jax.vmap(partial(_newton_update, tolerance))
        return steps + 1, update(search, trial, *expand(trial, search.axes))

    return lax.while_loop(unfinished, advance, (jnp.zeros((), int), start))[1]


def _newton_update(
    tolerance: float, search: _Search, trial: Array, value: Array, gradient: Array, hessian: Array
) -> _Search:
    finite = jnp.isfinite(value + gradient.sum() + hessian.sum())
    # A search that has ended waits for the others, and zeros take no time to decompose.
    curvature, directions = jnp.linalg.eigh(jnp.where(finite & ~search.converged, -hessian, 0))
    # Absolute values climb away from saddles; the floor bounds a step across a plateau.
    rescale = directions * lax.rsqrt(jnp.maximum(jnp.abs(curvature), 0.04))
    axes, newton = search.axes @ rescale, gradient @ rescale
    settled = (curvature.min() > 0.3) & (curvature.max() < 3) & (newton @ newton < tolerance**2)
    moved = _Search(trial, value, axes, axes @ newton, jnp.minimum(2 * search.reach, 1), settled)
    # A little slack keeps rounding and rough differences from stalling the last steps.
    accept = finite & (value > search.value - 0.1) & ~search.converged
    stayed = search._replace(reach=search.reach / 4)
    return jax.tree.map(partial(jnp.where, accept), moved, stayed)


def _by_derivatives(density: Density, centres: Array, axes: Array) -> tuple[Array, Array, Array]:
    def at(centre: Array, axes: Array) -> tuple[Array, Array, Array]:
        def slope(z: Array) -> tuple[Array, tuple[Array, Array]]:
            value, gradient = jax.value_and_grad(lambda z: density.log_prob(centre + axes @ z))(z)
            return gradient, (value, gradient)

        hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(jnp.zeros_like(centre))
        return value, gradient, hessian

    # Large data take their starts in turn, so that memory holds one Hessian's terms and not all.
    if density.data.size * density.dimension > _MOST_TERMS_AT_ONCE:
        return lax.map(lambda start: at(*start), (centres, axes))
    return jax.vmap(at)(centres, axes)


def _by_differences(density: Density, centres: Array, axes: Array) -> tuple[Array, Array, Array]:
    count, dimension = centres.shape
    offsets, to_gradient, to_hessian = _stencil(dimension)
    points = centres[:, None] + jnp.einsum("pj,sij->spi", offsets, axes)
    # A multiple of the widest vector keeps the row loop free of slow remainders.
    spare = -(count * len(offsets)) % 16
    filled = jnp.pad(points.reshape(-1, dimension), ((0, spare), (0, 0)), mode="edge")
    values = density.log_probs(filled)[0][: count * len(offsets)].reshape(count, -1)
    changes = values - values[:, :1]
    return values[:, 0], changes @ to_gradient, jnp.tensordot(changes, to_hessian, axes=1)


def _stencil(dimension: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points around the origin, and the linear maps from values there to a quadratic's terms."""
    unit = np.eye(dimension)
    half = [*unit, *((a + b) / np.sqrt(2) for a, b in itertools.combinations(unit, 2))]
    offsets = _SPACING * np.array([0 * unit[0], *half, *np.negative(half)])
    squares = 0.5 * np.einsum("pi,pj->pij", offsets, offsets).reshape(len(offsets), -1)
    to_hessian = np.linalg.pinv(squares).T.reshape(-1, dimension, dimension)
    return offsets, np.linalg.pinv(offsets).T, to_hessian


def _rank(found: _Search) -> Modes:
    centres = found.position + jnp.where(found.converged[:, None], found.step, 0)
    frames = AffineMap(centres, jnp.linalg.cholesky(found.axes @ found.axes.mT))
    log_mass = _finite(found.value + jax.vmap(lambda frame: frame.log_volume)(frames))
    # A search that never settled counts only if none did, or if it stands higher than all that did.
    best_settled = jnp.where(found.converged, found.value, -jnp.inf).max()
    counts = found.converged | (found.value > best_settled + 1)
    log_mass = jnp.where(counts, log_mass, -jnp.inf)
    distances = (jax.vmap(lambda frame: frame.standardise(centres))(frames) ** 2).sum(axis=-1)
    earlier = jnp.tri(len(centres), k=-1, dtype=bool).T & jnp.isfinite(log_mass)[:, None]
    repeats = (earlier & (jnp.maximum(distances, distances.T) < 4)).any(axis=0)
    log_mass = jnp.where(repeats, -jnp.inf, log_mass)
    order = jnp.argsort(-log_mass)
    return Modes(
        frames=AffineMap(centres[order], frames.factor[order]),
        shares=jax.nn.softmax(log_mass)[order],
        converged=found.converged[order],
    )


def _finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, -jnp.inf)
