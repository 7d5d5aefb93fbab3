"""Keeping JAX 0.10 from deadlocking on batches of matrices.

That version hands a large batch to XLA's thread pool and waits, from a thread of the same pool. Two
at once hang a two-core machine for good. Later versions do not, but Python 3.11 cannot have them.
So a traced program is rewritten, with a loop over small batches in place of each large one.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import PyTree

# Multiplications per call; well below the amount that JAX shares out.
_MOST_WORK = 50_000
_WORK_FACTORS = {"cholesky": 1, "triangular_solve": 1, "lu": 1, "eigh": 10, "svd": 20, "eig": 30}
_WORK_FACTORS |= {"qr": 2, "geqrf": 2, "householder_product": 2}


def in_small_batches(function: Callable[..., PyTree], device: jax.Device) -> Callable[..., PyTree]:
    """The same function of arrays, safe to compile for this device with this version of JAX."""
    if device.platform != "cpu" or jax.__version_info__ >= (0, 11):
        return function

    def rewritten(*arguments: PyTree) -> PyTree:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = jaxpr_as_fun(_rewrite(traced, {}))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _rewrite(part: Any, done: dict[int, Any]) -> Any:
    """Rewrite a program, or any that an operation's parameter holds. Return others themselves."""
    if id(part) not in done:
        new = part
        if isinstance(part, ClosedJaxpr):
            if (inner := _rewrite(part.jaxpr, done)) is not part.jaxpr:
                new = ClosedJaxpr(inner, part.consts)
        elif isinstance(part, Jaxpr):
            if _differ(steps := [_rewrite_step(each, done) for each in part.eqns], part.eqns):
                new = part.replace(eqns=steps)
        elif isinstance(part, tuple) and _differ(items := [_rewrite(x, done) for x in part], part):
            new = tuple(items) if type(part) is tuple else type(part)(*items)
        done[id(part)] = new
    return done[id(part)]


def _differ(new: Any, old: Any) -> bool:
    return any(a is not b for a, b in zip(new, old, strict=True))


def _rewrite_step(step: JaxprEqn, done: dict[int, Any]) -> JaxprEqn:
    if step.primitive.name in _WORK_FACTORS:
        return _as_loop(step)
    params = {name: _rewrite(value, done) for name, value in step.params.items()}
    return step.replace(params=params) if _differ(params.values(), step.params.values()) else step


def _as_loop(step: JaxprEqn) -> JaxprEqn:
    operands: list[Any] = [each.aval for each in step.invars]
    *batch, rows, columns = operands[0].shape
    longest = max(operands[-1].shape[len(batch) :])
    work = _WORK_FACTORS[step.primitive.name] * rows * columns * longest
    at_once, count = max(_MOST_WORK // max(work, 1), 1), math.prod(batch)
    if count <= at_once:
        return step

    def looped(*arrays: Array) -> PyTree:
        flat = [each.reshape(count, *each.shape[len(batch) :]) for each in arrays]
        found = lax.map(
            lambda one: step.primitive.bind(*one, **step.params), flat, batch_size=at_once
        )
        return jax.tree.map(lambda each: each.reshape(*batch, *each.shape[1:]), found)

    (call,) = jax.make_jaxpr(jax.jit(looped))(*operands).eqns
    return step.replace(primitive=call.primitive, params=call.params)
