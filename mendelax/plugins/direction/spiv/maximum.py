"""The maximum a posteriori estimate, beside the full posterior."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from mendelax.kernel.density import Density
from mendelax.kernel.model import Parameters
from mendelax.kernel.sampler import Draws
from mendelax.plugins.direction.spiv.sampler import CollapsedSMC
from mendelax.samplers.gaussians import fit_frame

_CANDIDATES = 128
_MOST_STEPS = 2000
# In posterior standard deviations.
_TOLERANCE = 1e-3
# The Laplace priors' corners are rounded over this width, which bounds the error of a zero.
_CORNER = 1e-3


class CollapsedMAP(CollapsedSMC):
    """Climbs from the best of the draws. Intervals and evidence are still the posterior's."""

    name: ClassVar[str] = "map"

    def sample(self, density: Density, key: Array) -> Draws:
        draws = CollapsedSMC.sample(self, density, key)
        searched = _logs(jax.vmap(density.parameters)(draws.positions), jnp.log)
        points = jax.vmap(lambda p: ravel_pytree(p)[0])(searched)
        unravel = ravel_pytree(jax.tree.map(lambda x: x[0], searched))[1]
        frame = fit_frame(points, draws.weights)

        def parameters(standard: Array) -> Parameters:
            return _logs(unravel(frame.place(standard)), jnp.exp)

        def loss(standard: Array) -> Array:
            return -_log_posterior(density, parameters(standard))

        candidates = frame.standardise(points[:: len(points) // _CANDIDATES])
        best, converged = _minimise(loss, candidates[jnp.nanargmin(lax.map(loss, candidates))])
        p = parameters(best)
        sign = jnp.where(p["free_v"] < 0, -1, 1)
        p |= {"free_v": sign * p["free_v"], "free_wz": sign * p["free_wz"]}
        problems = draws.problems | {"the optimiser did not converge": ~converged}
        return replace(draws, mode=density.space.unconstrain(p), problems=problems)


def _logs(p: Parameters, function: Any) -> Parameters:
    return {name: function(x) if name.startswith("free_prec") else x for name, x in p.items()}


def _log_posterior(density: Density, p: Parameters) -> Array:
    """On the parameters' own scales, with no Jacobian."""
    declared = density.model.parameters(density.data).items()
    prior = sum(each.log_prob(jnp.hypot(p[name], _CORNER)).sum() for name, each in declared)
    return prior + density.log_likelihood(p)


def _minimise(loss: Any, start: Array) -> tuple[Array, Array]:
    import optax

    solver, evaluate = optax.lbfgs(memory_size=30), optax.value_and_grad_from_state(loss)

    def step(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        point, state = carry
        value, gradient = evaluate(point, state=state)
        move, state = solver.update(
            gradient, state, point, value=value, grad=gradient, value_fn=loss
        )
        return point + move, state

    def settled(state: Any) -> Array:
        slope = jnp.abs(optax.tree.get(state, "grad")).max()
        return (optax.tree.get(state, "count") > 0) & (slope < _TOLERANCE)

    def unfinished(carry: tuple[Array, Any]) -> Array:
        return ~settled(carry[1]) & (optax.tree.get(carry[1], "count") < _MOST_STEPS)

    point, state = lax.while_loop(unfinished, step, (start, solver.init(start)))
    return point, settled(state)
