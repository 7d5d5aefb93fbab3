"""The highest peak of a weighted Gaussian kernel density. Lengths are in bandwidths."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_STEP = 0.5
_NEWTON_STEPS = 6


class _Walk(NamedTuple):
    """A search along the grid. Its heading is 1, then -1, and 0 when it is over."""

    place: Array
    heading: Array
    best: Array
    best_height: Array
    steps: Array


def highest_peak(points: Array, weights: Array, offset: Array) -> tuple[Array, Array]:
    """Where the density is highest, and its height there.

    The best node of a grid is polished. A peak can lose to a rival that is at most 3% lower but
    nearer a node; trying n evenly spaced offsets divides that margin by n².

    Args:
        points: Centred, so that the search starts in their midst.
        offset: Where the grid starts, as a fraction of its step.
    """

    def polish(place: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        distances = points - place
        kernels = weights * jnp.exp(-0.5 * distances**2)
        height, first, second = jnp.stack([kernels * distances**n for n in range(3)]).sum(axis=1)
        slope = first / height
        bend = jnp.maximum(1 - second / height + slope**2, 1e-3)
        return place + jnp.clip(slope / bend, -_STEP / 2, _STEP / 2), (place, height)

    node = _best_node(points, weights, offset * _STEP)
    _, (places, heights) = jax.lax.scan(polish, node, length=_NEWTON_STEPS)
    return places[-1], heights[-1]


def _best_node(points: Array, weights: Array, start: Array) -> Array:
    """Walk right from `start`, then left, each until what lies beyond cannot beat the best."""
    # A point has at most five nodes within a bandwidth, and a jump may land short of them.
    most_steps = 8 * len(points)

    def visit(at: _Walk) -> _Walk:
        ahead = at.heading * (points - at.place)
        kernels = weights * jnp.exp(-0.5 * ahead**2)
        height, ceiling = kernels.sum(), jnp.where(ahead > 0, weights, kernels).sum()
        best_height = jnp.maximum(height, at.best_height)
        # A peak lies within one bandwidth of some point, so gaps can be jumped.
        nearest = jnp.where((ahead > -1) & (weights > 0), ahead, jnp.inf).min()
        stride = _STEP * jnp.maximum(jnp.floor((nearest - 1) / _STEP), 1)
        promising = (ceiling > best_height) & (nearest < jnp.inf)
        return _Walk(
            jnp.where(promising, at.place + at.heading * stride, start),
            jnp.where(promising, at.heading, jnp.where(at.heading > 0, -1, 0)),
            jnp.where(height > at.best_height, at.place, at.best),
            best_height,
            at.steps + 1,
        )

    first = _Walk(start, jnp.array(1), start, jnp.array(0.0), jnp.array(0))
    end = jax.lax.while_loop(lambda at: (at.heading != 0) & (at.steps < most_steps), visit, first)
    return jnp.where(end.heading == 0, end.best, jnp.nan)
