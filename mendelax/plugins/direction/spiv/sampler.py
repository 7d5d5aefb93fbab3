"""Tempering in seven dimensions, then exact importance weights for all the parameters."""

from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mendelax.kernel.data import Data, Row
from mendelax.kernel.density import Density
from mendelax.kernel.model import Parameters
from mendelax.kernel.sampler import Draws
from mendelax.plugins.direction.spiv.coefficients import draw_effects, mixture_log_density
from mendelax.plugins.direction.spiv.collapsed import Collapsed, Terms
from mendelax.plugins.direction.spiv.coordinates import DIMENSION, Chart
from mendelax.plugins.direction.spiv.islands import pool_runs
from mendelax.plugins.direction.spiv.link import log_chance
from mendelax.plugins.direction.spiv.people import sum_over_people
from mendelax.plugins.direction.spiv.priors import effect_priors, structural_priors
from mendelax.plugins.direction.spiv.reduced import normal_log_density, present
from mendelax.plugins.direction.spiv.regressions import (
    Binary,
    Linear,
    Normal,
    expand_binary,
    least_squares,
    liability_share,
    logistic_mode,
    outcome_design,
)
from mendelax.samplers.smc import SMC
from mendelax.samplers.weights import kish_ess, possible, weigh

_MOST_EXPANSIONS = 8
_WANTED_EFFICIENCY = 0.5
_MOST_EVIDENCE_ERROR = 0.15


class _Pass(NamedTuple):
    """Weighted draws, and where they put a binary outcome's coefficients and link."""

    parameters: Parameters
    log_ratios: Array
    families: Array
    error: Array
    runs: Array
    centre: Array
    share: Array


class CollapsedSMC(SMC):
    """SMC on the `Collapsed` density. Each person is then visited once per draw, to weight it."""

    skips_padding: ClassVar[bool] = False
    moves_integers: ClassVar[bool] = False

    def sample(self, density: Density, key: Array) -> Draws:
        data, (key, spare_key) = density.data, jax.random.split(key)
        design = outcome_design(data)
        biomarker = least_squares(design[:, 1:], data["biomarker"], data)
        if cast(Any, density.model).binary:
            found = self._with_binary(data, design, biomarker, key)
        else:
            outcome = least_squares(design, data["disease"], data)
            found = self._once(data, Chart(data.constants, biomarker, outcome), key)
        weights, statistics, problems = weigh(found.log_ratios)
        error = jnp.hypot(found.error, statistics["log_evidence_se"])
        problems["the evidence is imprecise"] = ~(error <= _MOST_EVIDENCE_ERROR)
        return Draws(
            _positions(density, found.parameters, spare_key),
            weights,
            statistics | {"log_evidence_se": error, "runs": found.runs},
            problems,
            families=found.families,
        )

    def _with_binary(self, data: Data, design: Array, biomarker: Linear, key: Array) -> _Pass:
        """Where the prior holds the posterior far from the best fit, expand again about it."""
        best = logistic_mode(design, data)

        def again(state: tuple[Array, _Pass]) -> tuple[Array, _Pass]:
            done, last = state
            outcome = expand_binary(design, data, best, last.centre, last.share)
            chart = Chart(data.constants, biomarker, outcome)
            return done + 1, self._once(data, chart, jax.random.fold_in(key, done))

        def unfinished(state: tuple[Array, _Pass]) -> Array:
            done, last = state
            efficiency = kish_ess(jax.nn.softmax(last.log_ratios)) / self.particles
            # After the second, only an expansion that is still far off is worth another.
            wanted = jnp.where(done < 2, _WANTED_EFFICIENCY, _WANTED_EFFICIENCY / 2)
            return (done == 0) | ((done < _MOST_EXPANSIONS) & (efficiency < wanted))

        count, none = self.particles, jnp.zeros((), int)
        declared = structural_priors(data.constants) | effect_priors(data.constants)
        blank = {name: jnp.zeros((count, *prior.shape())) for name, prior in declared.items()}
        nothing = blank, jnp.zeros(count), jnp.arange(count), jnp.zeros(()), none
        start = _Pass(*nothing, best, jnp.full((), 0.35, float))
        return lax.while_loop(unfinished, again, (none, start))[1]

    def _once(self, data: Data, chart: Chart, key: Array) -> _Pass:
        collapsed, size = Collapsed(chart), len(chart.biomarker.coefficients)
        shape = self.particles, DIMENSION + 3 * size + 1
        pool = pool_runs(partial(self._approximate, collapsed), shape, key)
        place, u, wg, errors, log_weights = jnp.split(
            pool.positions.T, DIMENSION + size * np.arange(4)
        )
        terms = collapsed.terms(place.T)
        p = terms.parameters | {"free_u": u[:-1].T, "free_wg": wg[:-1].T, "bx": u[-1], "by": wg[-1]}
        log_ratios = pool.log_evidence + log_weights[0] + _effects_log_prior(p, chart.known)
        log_ratios -= mixture_log_density(collapsed.priors, jnp.stack([u, wg], axis=1))
        found, fit = terms.setting.residuals, terms.outcome
        index = jnp.vstack([found.slope / terms.setting.scale, fit.mode + fit.factor @ errors])
        if isinstance(chart.outcome, Binary):
            log_ratios += _binary_log_likelihood(data, terms, index) - _expanded(fit, errors)
        centre, share = index.mean(axis=1), liability_share(found.remainder).mean()
        return _Pass(p, possible(log_ratios), pool.families, pool.error, pool.runs, centre, share)

    def _approximate(self, collapsed: Collapsed, key: Array) -> Draws:
        """One run. A position is the coordinates, u, wg, the outcome's errors and a log weight."""
        key, effects_key = jax.random.split(key)
        tempered = SMC.sample(self, collapsed, key)
        terms = collapsed.terms(tempered.positions)
        drawn = draw_effects(collapsed.priors, *terms[1:5], effects_key)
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


def _effects_log_prior(p: Parameters, known: Row) -> Array:
    each = {name: prior.log_prob(p[name]) for name, prior in effect_priors(known).items()}
    slopes = jnp.where(present(known), jnp.stack([each["free_u"], each["free_wg"]], axis=1), 0)
    return slopes.sum(axis=(1, 2)) + each["bx"] + each["by"]


def _expanded(fit: Normal, errors: Array) -> Array:
    """The outcome's log likelihood as the quadratic expansion has it."""
    standard = normal_log_density(errors, jnp.ones(())).sum(axis=0)
    return fit.log_mass + standard - jnp.log(jnp.diag(fit.factor)).sum()


def _binary_log_likelihood(data: Data, terms: Terms, index: Array) -> Array:
    setting = terms.setting
    coefficients = (setting.scale * index).at[-1].add(setting.offset)
    # Each person's term is good to 1e-7 in float32, and the sum is kept in float64.
    variance = setting.residuals.remainder.astype(jnp.float32)
    signed = outcome_design(data) * (2 * data["disease"] - 1)[:, None]

    def block(people: Row) -> Array:
        return log_chance((people["signed"] @ coefficients).astype(jnp.float32), variance)

    return sum_over_people(block, Data({"signed": signed}, data.mask), len(variance))


def _positions(density: Density, p: Parameters, key: Array) -> Array:
    """Effects that the model lacks were held at zero. They now get draws of their prior."""
    has = present(density.data.constants)
    spare = jax.random.normal(key, (2, *p["free_u"].shape), jnp.float32)
    for trait, name in enumerate(("free_u", "free_wg")):
        p = p | {name: jnp.where(has[trait], p[name], spare[trait])}
    return jax.vmap(density.space.unconstrain)(p)
