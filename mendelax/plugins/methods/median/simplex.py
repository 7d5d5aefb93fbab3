"""Weighted median regression, solved exactly by walking between vertices.

At a vertex, as many variants as there are exposures are fitted exactly. Releasing one of them
opens an edge, and the best point on that edge is a weighted median, where another takes its place.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.genetics.effects import Effects
from mendelax.kernel.numerics import crossing

_MOST_STEPS_PER_EXPOSURE = 100
# In standard errors. Moving each outcome effect by this little keeps the walk from circling
# among variants that lie on one plane.
_JITTER = 1e-9


class _Vertex(NamedTuple):
    """Where the walk stands.

    Attributes:
        edges: (edge, exposure), the change in theta along each edge.
        slopes: (edge, variant), the change in the fitted values along each edge.
        anchors: Per edge, the exactly fitted variant that it releases; -1 before there is one.
    """

    theta: Array
    residuals: Array
    edges: Array
    slopes: Array
    anchors: Array
    optimal: Array
    steps: Array


def least_absolute_deviations(effects: Effects) -> tuple[Array, Array]:
    """Minimise the sum of |by - theta . bx| / sy², and say whether the minimum was reached."""
    width, size = effects.bx.shape
    rows = jnp.arange(size)
    weights = effects.mask / effects.sy**2

    def step(at: _Vertex) -> _Vertex:
        anchored = (rows == at.anchors[:, None]).any(axis=0)
        pull = (jnp.where(anchored, 0, weights * jnp.sign(at.residuals)) * at.slopes).sum(axis=1)
        stakes = weights * jnp.abs(at.slopes)
        hold = jnp.where(at.anchors < 0, -stakes.sum(axis=1), weights[at.anchors])
        gain = (jnp.abs(pull) - hold) / stakes.sum(axis=1)
        edge = gain.argmax()
        slope, stake = at.slopes[edge], stakes[edge]
        lengths = jnp.where(slope == 0, jnp.inf, at.residuals / slope)
        length = crossing(lengths, stake, stake.sum() / 2)
        anchor = jnp.abs(lengths - length).argmin()
        # Turn the other edges so that they keep the new anchor fitted.
        turn = jnp.where(jnp.arange(width) == edge, slope[anchor] - 1, at.slopes[:, anchor])
        turn = turn[:, None] / slope[anchor]
        moved = _Vertex(
            at.theta + length * at.edges[edge],
            at.residuals - length * slope,
            at.edges - turn * at.edges[edge],
            at.slopes - turn * slope,
            at.anchors.at[edge].set(anchor),
            gain[edge] < 1e-12,
            at.steps + 1,
        )
        return moved._replace(theta=jnp.where(moved.optimal, at.theta, moved.theta))

    start = _Vertex(
        jnp.zeros(width),
        effects.by + _JITTER * effects.sy * jnp.sin(rows**2 + 1.0),
        jnp.eye(width),
        effects.bx,
        jnp.full(width, -1),
        jnp.array(False),
        jnp.array(0),
    )
    most = _MOST_STEPS_PER_EXPOSURE * width
    end = jax.lax.while_loop(lambda at: ~at.optimal & (at.steps < most), step, start)
    return end.theta, end.optimal
