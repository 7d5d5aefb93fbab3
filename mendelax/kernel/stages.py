"""Cutting a program into stages that are compiled apart.

XLA spends some 15 ms and a megabyte on each kernel, however little it does, and keeps that memory
until the whole program is compiled. Half of a fit's kernels lie outside its loops and run once.
In stages of their own, they can be compiled with less care.
"""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxpr_as_fun, jaxprs_in_params
from jaxtyping import PyTree

RUNS_ONCE, LOOPS = "runs_once", "loops"
# Fewer steps than this are not worth a stage.
_FEWEST_STEPS = 60
_LONG_STEPS = ("while", "sort", "random_bits")


class Stage(NamedTuple):
    """A part of a program.

    Attributes:
        function: Named `RUNS_ONCE` or `LOOPS`. It takes a dict of numbered arrays: some of the
            program's arguments, and of what earlier stages returned. It returns another such dict,
            or if it is the last stage, the program's result.
        shapes: Those of the arrays that it takes.
    """

    function: Callable[[dict[str, Array]], PyTree]
    shapes: dict[str, Any]


def numbered(arguments: PyTree) -> dict[str, Any]:
    """A program's arguments, as its stages take them."""
    return {str(place): each for place, each in enumerate(jax.tree.leaves(arguments))}


def whole(function: Callable[..., PyTree], arguments: tuple[PyTree, ...]) -> Stage:
    """A program as a single stage."""
    shapes, layout = numbered(arguments), jax.tree.structure(arguments)

    def loops(given: dict[str, Array]) -> PyTree:
        return function(*jax.tree.unflatten(layout, [given[name] for name in shapes]))

    return Stage(loops, shapes)


def in_stages(function: Callable[..., PyTree], arguments: tuple[PyTree, ...]) -> list[Stage]:
    """Trace a program without side effects, and cut it before and after its long loops."""
    traced, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
    program = traced.jaxpr
    names = {each: str(place) for place, each in enumerate(program.invars)}
    constants = dict(zip(program.constvars, traced.consts, strict=True))
    runs, stages = list(_runs(_needed(program.eqns, program.outvars))), []
    for place, (kind, steps) in enumerate(runs):
        later = [step for _, steps in runs[place + 1 :] for step in steps]
        wanted = _variables([*program.outvars, *(x for step in later for x in step.invars)])
        last = place == len(runs) - 1
        made = [each for step in steps for each in step.outvars if each in wanted]
        returned = program.outvars if last else made
        used = _variables([*(each for step in steps for each in step.invars), *returned])
        given = {names[each]: each for each in used if each in names}
        fixed = [each for each in used if each in constants]
        names |= {each: str(len(names) + k) for k, each in enumerate(made)}
        about = program.debug_info.with_unknown_names()
        part = Jaxpr(fixed, [*given.values()], returned, steps, debug_info=about)
        layout = result if last else OrderedDict((names[each], 0) for each in made)
        run = jaxpr_as_fun(ClosedJaxpr(part, [constants[each] for each in fixed]))
        stages.append(_stage(kind, run, given, jax.tree.structure(layout)))
    return stages


def _stage(kind: str, run: Callable[..., list], given: dict[str, Var], layout: Any) -> Stage:
    """Random keys pass between stages as plain integers, since not every kind can be stored."""
    avals: dict[str, Any] = {name: each.aval for name, each in given.items()}

    def restored(array: Array, like: Any) -> Array:
        return jax.random.wrap_key_data(array, dtype=like.dtype) if _is_key(like) else array

    def function(arrays: dict[str, Array]) -> PyTree:
        results = run(*(restored(arrays[name], like) for name, like in avals.items()))
        plain = [jax.random.key_data(each) if _is_key(each) else each for each in results]
        return jax.tree.unflatten(layout, plain)

    def shape_of(like: Any) -> jax.ShapeDtypeStruct:
        shape = jax.ShapeDtypeStruct(like.shape, like.dtype)
        return jax.eval_shape(jax.random.key_data, shape) if _is_key(like) else shape

    function.__name__ = kind
    return Stage(function, {name: shape_of(like) for name, like in avals.items()})


def _is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)


def _variables(atoms: Sequence[Any]) -> dict[Var, None]:
    """In order, and without repeats or literals."""
    return dict.fromkeys(each for each in atoms if isinstance(each, Var))


def _needed(steps: Sequence[JaxprEqn], results: Sequence[Any]) -> list[JaxprEqn]:
    """XLA drops unused steps, but cannot see that another stage will not use them."""
    wanted, kept = _variables(results), []
    for step in reversed(steps):
        if any(each in wanted for each in step.outvars):
            wanted |= _variables(step.invars)
            kept.append(step)
    return kept[::-1]


def _runs(steps: list[JaxprEqn]) -> Iterator[tuple[str, list[JaxprEqn]]]:
    kinds = []
    for long, run in itertools.groupby(steps, _may_run_long):
        own = list(run)
        kinds += [LOOPS if long or sum(map(_size, own)) < _FEWEST_STEPS else RUNS_ONCE] * len(own)
    for kind, pairs in itertools.groupby(zip(kinds, steps, strict=True), lambda pair: pair[0]):
        yield kind, [step for _, step in pairs]


def _may_run_long(step: JaxprEqn) -> bool:
    """Whether unoptimised code for it would slow a fit."""
    own = step.primitive.name in _LONG_STEPS or _depth(step) > 1
    return own or any(map(_may_run_long, _inner_steps(step)))


def _inner_steps(step: JaxprEqn) -> Iterator[JaxprEqn]:
    return (each for part in jaxprs_in_params(step.params) for each in part.eqns)


def _size(step: JaxprEqn) -> int:
    return 1 + sum(map(_size, _inner_steps(step)))


def _depth(step: JaxprEqn) -> int:
    """How deeply its loops are nested."""
    is_loop = step.primitive.name in ("while", "scan")
    return is_loop + max(map(_depth, _inner_steps(step)), default=0)
