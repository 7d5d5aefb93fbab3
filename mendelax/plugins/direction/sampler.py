"""SPIV's samplers: tempering in seven dimensions, then exact weights for all the parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float, Int

from mendelax.kernel.data import Data, Row
from mendelax.kernel.density import Density
from mendelax.kernel.model import Parameters
from mendelax.kernel.priors import ProperPrior
from mendelax.kernel.sampler import Draws, Sampler
from mendelax.plugins.direction.collapsed import (
    DIMENSION,
    CollapsedDensity,
    Coordinates,
)
from mendelax.plugins.direction.effects import EffectMap, draw_effects, mixture_log_density
from mendelax.plugins.direction.likelihood import (
    effect_priors,
    has_effect,
    normal_log_density,
    outcome_log_density,
    structural_priors,
    sum_over_people,
)
from mendelax.plugins.direction.pooling import pool_runs
from mendelax.plugins.direction.regressions import (
    BinaryRegression,
    ByDraw,
    Coefficients,
    DesignMatrix,
    LinearRegression,
    NormalLikelihood,
    Scalar,
    expand_binary,
    fit_linear,
    liability_share,
    logistic_mode,
    outcome_design,
)
from mendelax.samplers.modes import fit_frame
from mendelax.samplers.smc import SMC
from mendelax.samplers.weights import kish_ess, possible, weigh

_MOST_EXPANSIONS = 8
_WANTED_EFFICIENCY = 0.5
_MOST_EVIDENCE_ERROR = 0.15
_CANDIDATES = 128
_MOST_STEPS = 2000
# In posterior standard deviations.
_TOLERANCE = 1e-3
# The Laplace priors' corners are rounded over this width, which bounds the error of a zero.
_CORNER = 1e-3


class _HasOutcomeType(Protocol):
    binary: bool


class _WeightedDraws(NamedTuple):
    """The outcome of one expansion of the likelihood.

    Attributes:
        log_ratios: The importance ratios, whose mean is the evidence.
        families: Draws with the same number share an ancestor.
        error: The tempering's part in the error of the log evidence.
        runs: How many runs were pooled.
        centre, share: The draws' mean outcome coefficients and `liability_share`, about which to
            expand next.
    """

    parameters: Parameters
    log_ratios: ByDraw
    families: Int[Array, " draw"]
    error: Scalar
    runs: Int[Array, ""]
    centre: Coefficients
    share: Scalar


class CollapsedSMC(SMC):
    """SMC on the `CollapsedDensity`. Each person is then visited once per draw, to weight it.

    It works for `SPIV` alone, and so is that model's preferred sampler and is not registered.
    """

    skips_padding: ClassVar[bool] = False
    moves_integers: ClassVar[bool] = False

    def stand_in_for(self, name: str) -> Sampler | None:
        return {each.name: each for each in (CollapsedMAP(), self)}.get(name)

    def sample(self, density: Density, key: Array) -> Draws:  # type: ignore[override]
        data, (key, spare_key) = density.data, jax.random.split(key)
        design = outcome_design(data)
        biomarker = fit_linear(design[:, 1:], data["biomarker"], data)
        if cast(_HasOutcomeType, density.model).binary:
            found = self._sample_binary(data, design, biomarker, key)
        else:
            outcome = fit_linear(design, data["disease"], data)
            found = self._sample_once(data, Coordinates(data.constants, biomarker, outcome), key)
        weights, statistics, problems = weigh(found.log_ratios)
        error = jnp.hypot(found.error, statistics["log_evidence_se"])
        problems["[imprecise-evidence] the evidence is imprecise"] = ~(
            error <= _MOST_EVIDENCE_ERROR
        )
        return Draws(
            _positions(density, found.parameters, spare_key),
            weights,
            statistics | {"log_evidence_se": error, "runs": found.runs},
            problems,
            families=found.families,
        )

    def _sample_binary(
        self, data: Data, design: DesignMatrix, biomarker: LinearRegression, key: Array
    ) -> _WeightedDraws:
        """Where the prior holds the posterior far from the best fit, expand again about it."""
        best = logistic_mode(design, data)

        def expand(state: tuple[Array, _WeightedDraws]) -> tuple[Array, _WeightedDraws]:
            done, last = state
            outcome = expand_binary(design, data, best, last.centre, last.share)
            coordinates = Coordinates(data.constants, biomarker, outcome)
            return done + 1, self._sample_once(data, coordinates, jax.random.fold_in(key, done))

        def unfinished(state: tuple[Array, _WeightedDraws]) -> Array:
            done, last = state
            efficiency = kish_ess(jax.nn.softmax(last.log_ratios)) / self.particles
            # After the second, only an expansion that is still far off is worth another.
            wanted = jnp.where(done < 2, _WANTED_EFFICIENCY, _WANTED_EFFICIENCY / 2)
            return (done == 0) | ((done < _MOST_EXPANSIONS) & (efficiency < wanted))

        count, zero = self.particles, jnp.zeros((), int)
        declared = structural_priors(data.constants) | effect_priors(data.constants)
        # Only the last two fields are read. The others give the loop its shapes.
        start = _WeightedDraws(
            parameters={name: jnp.zeros((count, *each.shape())) for name, each in declared.items()},
            log_ratios=jnp.zeros(count),
            families=jnp.arange(count),
            error=jnp.zeros(()),
            runs=zero,
            centre=best,
            share=jnp.full((), 0.35, float),
        )
        return lax.while_loop(unfinished, expand, (zero, start))[1]

    def _sample_once(self, data: Data, coordinates: Coordinates, key: Array) -> _WeightedDraws:
        """Pool runs on the approximation, and weight them by the exact prior and likelihood."""
        collapsed, size = CollapsedDensity(coordinates), len(coordinates.biomarker.coefficients)
        shape = self.particles, DIMENSION + 3 * size + 1
        pool = pool_runs(partial(self._run, collapsed), shape, key)
        ends = DIMENSION + size * np.arange(4)
        tempered, u, wg, errors, log_weights = jnp.split(pool.positions.T, ends)
        terms = collapsed.terms(tempered.T)
        p = terms.parameters | {"free_u": u[:-1].T, "free_wg": wg[:-1].T, "bx": u[-1], "by": wg[-1]}
        log_ratios = pool.log_evidence + log_weights[0] + _effects_log_prior(p, data.constants)
        log_ratios -= mixture_log_density(collapsed.priors, jnp.stack([u, wg], axis=1))
        residuals, outcome = terms.effect_map.residuals, terms.outcome
        slope = residuals.slope / terms.effect_map.scale
        coefficients = jnp.vstack([slope, outcome.mode + outcome.factor @ errors])
        if isinstance(coordinates.outcome, BinaryRegression):
            exact = _binary_log_likelihood(data, terms.effect_map, coefficients)
            log_ratios += exact - _expanded_log_likelihood(outcome, errors)
        return _WeightedDraws(
            p,
            possible(log_ratios),
            pool.families,
            pool.error,
            pool.runs,
            centre=coefficients.mean(axis=1),
            share=liability_share(residuals.remainder).mean(),
        )

    def _run(self, collapsed: CollapsedDensity, key: Array) -> Draws:
        """One run. A position is the coordinates, u, wg, the outcome's errors and a log weight."""
        key, effects_key = jax.random.split(key)
        tempered = SMC.sample(self, collapsed, key)
        terms = collapsed.terms(tempered.positions)
        likelihoods = terms.biomarker, terms.outcome
        drawn = draw_effects(
            collapsed.priors, terms.effect_map, *likelihoods, terms.marginals, effects_key
        )
        gained = jax.nn.logsumexp(drawn.log_weights) - np.log(self.particles)
        weights = jax.nn.softmax(drawn.log_weights)
        families = cast(Array, tempered.families)[drawn.parents]
        shares = jax.ops.segment_sum(weights, families, self.particles)
        statistics = {
            "log_evidence": tempered.statistics["log_evidence"] + gained,
            "log_evidence_se": jnp.sqrt(jnp.maximum(shares @ shares - 1 / self.particles, 0)),
        }
        parts = [tempered.positions[drawn.parents].T, *drawn.effects.swapaxes(0, 1)]
        positions = jnp.vstack([*parts, drawn.errors[:, 1], drawn.log_weights - gained]).T
        return Draws(positions, weights, statistics, {}, families=families)


def _effects_log_prior(p: Parameters, constants: Row) -> ByDraw:
    each = {name: prior.log_prob(p[name]) for name, prior in effect_priors(constants).items()}
    slopes = jnp.where(
        has_effect(constants), jnp.stack([each["free_u"], each["free_wg"]], axis=1), 0
    )
    return slopes.sum(axis=(1, 2)) + each["bx"] + each["by"]


def _expanded_log_likelihood(
    fit: NormalLikelihood, errors: Float[Array, "coefficient draw"]
) -> ByDraw:
    """The outcome's log likelihood as the quadratic expansion has it."""
    standard = normal_log_density(errors, jnp.ones(())).sum(axis=0)
    return fit.log_mass + standard - jnp.log(jnp.diag(fit.factor)).sum()


def _binary_log_likelihood(
    data: Data, effect_map: EffectMap, index: Float[Array, "coefficient draw"]
) -> ByDraw:
    """The exact log likelihood, at the coefficients `index` of the outcome's regression."""
    coefficients = (effect_map.scale * index).at[-1].add(effect_map.offset)
    # Each person's term is good to 1e-7 in float32, and the sum is kept in float64.
    variance = effect_map.residuals.remainder.astype(jnp.float32)
    columns = {"design": outcome_design(data), "disease": data["disease"].astype(jnp.float32)}

    def block(people: Row) -> Array:
        mean = (people["design"] @ coefficients).astype(jnp.float32)
        return outcome_log_density(True, people["disease"][:, None], mean, variance, data.constants)

    return sum_over_people(block, Data(columns, data.mask), len(variance))


def _positions(density: Density, p: Parameters, key: Array) -> Float[Array, "draw dimension"]:
    """Effects that the model lacks were held at zero. They now get draws of their prior."""
    has = has_effect(density.data.constants)
    spare = jax.random.normal(key, (2, *p["free_u"].shape), jnp.float32)
    for trait, name in enumerate(("free_u", "free_wg")):
        p = p | {name: jnp.where(has[trait], p[name], spare[trait])}
    return jax.vmap(density.space.unconstrain)(p)


class CollapsedMAP(CollapsedSMC):
    """Climbs from the best of the draws. Intervals and evidence are still the posterior's."""

    name: ClassVar[str] = "map"

    def sample(self, density: Density, key: Array) -> Draws:  # type: ignore[override]
        draws = CollapsedSMC.sample(self, density, key)
        searched = _map_precisions(jax.vmap(density.parameters)(draws.positions), jnp.log)
        points = jax.vmap(lambda p: ravel_pytree(p)[0])(searched)
        unravel = ravel_pytree(jax.tree.map(lambda x: x[0], searched))[1]
        frame = fit_frame(points, draws.weights)

        def parameters(standard: Array) -> Parameters:
            return _map_precisions(unravel(frame.place(standard)), jnp.exp)

        def loss(standard: Array) -> Array:
            return -_log_posterior(density, parameters(standard))

        candidates = frame.standardise(points[:: len(points) // _CANDIDATES])
        best, converged = _minimise(loss, candidates[jnp.nanargmin(lax.map(loss, candidates))])
        p = parameters(best)
        sign = jnp.where(p["free_v"] < 0, -1, 1)
        p |= {"free_v": sign * p["free_v"], "free_wz": sign * p["free_wz"]}
        problems = draws.problems | {"[not-converged] the optimiser did not converge": ~converged}
        return replace(draws, mode=density.space.unconstrain(p), problems=problems)


def _map_precisions(p: Parameters, function: Callable[[Array], Array]) -> Parameters:
    """The search is on the precisions' logs, and on the other parameters as they are."""
    return {name: function(x) if name.startswith("free_prec") else x for name, x in p.items()}


def _log_posterior(density: Density, p: Parameters) -> Scalar:
    """On the parameters' own scales, with no Jacobian."""
    declared = cast(dict[str, ProperPrior], density.model.parameters(density.data)).items()
    prior = sum(each.log_prob(jnp.hypot(p[name], _CORNER)).sum() for name, each in declared)
    return prior + density.log_likelihood(p)


def _minimise(
    loss: Callable[[Array], Scalar], start: Float[Array, " dimension"]
) -> tuple[Float[Array, " dimension"], Bool[Array, ""]]:
    """The point that L-BFGS reaches, and whether it converged."""
    import optax

    solver, evaluate = optax.lbfgs(memory_size=30), optax.value_and_grad_from_state(loss)

    def step(carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        point, state = carry
        value, gradient = evaluate(point, state=state)
        move, state = solver.update(
            gradient, state, point, value=value, grad=gradient, value_fn=loss
        )
        return point + move, state

    def settled(state: optax.OptState) -> Array:
        slope = jnp.abs(optax.tree.get(state, "grad")).max()
        return (optax.tree.get(state, "count") > 0) & (slope < _TOLERANCE)

    def unfinished(carry: tuple[Array, optax.OptState]) -> Array:
        return ~settled(carry[1]) & (optax.tree.get(carry[1], "count") < _MOST_STEPS)

    point, state = lax.while_loop(unfinished, step, (start, solver.init(start)))
    return point, settled(state)
