"""The posterior of the link, the confounder and the precisions, with all else integrated out.

It is an approximation that costs nothing per person, and the only thing that is tempered.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.kernel.model import Parameters
from mendelax.plugins.direction.spiv.coefficients import Setting, log_marginals, mixtures
from mendelax.plugins.direction.spiv.coordinates import DIMENSION, Chart
from mendelax.plugins.direction.spiv.priors import structural_priors
from mendelax.plugins.direction.spiv.reduced import normal_log_density, residuals
from mendelax.plugins.direction.spiv.regressions import Binary, Normal
from mendelax.samplers.weights import possible


class Terms(NamedTuple):
    """The pieces of the density at many places.

    Attributes:
        outcome: The likelihood of the outcome's other coefficients, given its slope.
    """

    parameters: Parameters
    setting: Setting
    biomarker: Normal
    outcome: Normal
    marginals: Array
    log_density: Array


class Collapsed:
    """Offers what `SMC` asks of a `Density`."""

    dimension = DIMENSION

    def __init__(self, chart: Chart) -> None:
        self.chart = chart
        self.priors = mixtures(chart.known)
        self._centre, self._scale = chart.guess()

    def draw_reference(self, key: Array) -> Array:
        return jax.random.logistic(key, (DIMENSION,))

    def log_probs(self, positions: Array) -> tuple[Array, Array]:
        reference = -2 * jnp.log(2 * jnp.cosh(positions.T / 2))
        return possible(self.terms(positions).log_density), reference.sum(axis=0)

    def terms(self, positions: Array) -> Terms:
        chart, known = self.chart, self.chart.known
        p, log_jacobian = chart.parameters((self._centre + self._scale * positions).T)
        found = residuals(p, known)
        setting = Setting(found, *chart.outcome.units(found.remainder))
        biomarker = chart.biomarker.at(found.variance)
        slope = found.slope / setting.scale
        outcome = _given_slope(chart.outcome.at(found.remainder), slope)
        marginals = log_marginals(self.priors, setting, biomarker, outcome)
        prior = sum(each.log_prob(p[name]) for name, each in structural_priors(known).items())
        likelihood = biomarker.log_mass + outcome.log_mass + marginals.sum(axis=0)
        total = prior + likelihood + log_jacobian + jnp.log(self._scale).sum()
        if isinstance(fit := chart.outcome, Binary):
            total = jnp.where((slope - fit.edge) * fit.side < 0, -jnp.inf, total)
        return Terms(p, setting, biomarker, outcome, marginals, total)


def _given_slope(fit: Normal, slope: Array) -> Normal:
    miss, column = slope - fit.mode[0], fit.factor[:, :1]
    return Normal(
        fit.log_mass + normal_log_density(miss, fit.noise * column[0] ** 2),
        fit.mode[1:] + column[1:] / column[0] * miss,
        fit.factor[1:, 1:],
        fit.noise,
    )
