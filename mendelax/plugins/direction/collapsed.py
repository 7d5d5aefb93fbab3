"""The posterior of the link, the confounder and the precisions, with all else integrated out.

It is an approximation that costs nothing per person, and the only thing that is tempered. That is
done in coordinates that separate what the data fix from what the prior does.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from mendelax.kernel.data import Row
from mendelax.kernel.model import Parameters
from mendelax.plugins.direction.effects import EffectMap, log_marginals, mixtures
from mendelax.plugins.direction.likelihood import normal_log_density, residuals, structural_priors
from mendelax.plugins.direction.regressions import (
    BinaryRegression,
    ByDraw,
    LinearRegression,
    NormalLikelihood,
    Scalar,
)
from mendelax.plugins.direction.specification import PRECISIONS
from mendelax.samplers.weights import possible

DIMENSION = 7
_WAYS = ("causal", "reverse")

Positions = Float[Array, "7 draw"]
# The link w, the confounder's effects v and wz, and the variance of each trait's own noise.
_Structure = tuple[ByDraw, ByDraw, ByDraw, ByDraw, ByDraw]


class Coordinates(NamedTuple):
    """A map from seven coordinates to the link, the confounder's effects and the precisions.

    The data pin down the biomarker's residual variance and the outcome's slope on it. Where `precx`
    and `precy` are both free, those two are coordinates themselves, and the prior has the others.
    Otherwise the fixed precisions leave few dimensions, and a stretch of each is enough.
    """

    constants: Row
    biomarker: LinearRegression
    outcome: LinearRegression | BinaryRegression

    @property
    def separates(self) -> Bool[Array, ""]:
        """Whether `precx` and `precy` are both free."""
        return (self.constants["fixed"][0] == 0) & (self.constants["fixed"][2] == 0)

    def parameters(self, position: Positions) -> tuple[Parameters, ByDraw]:
        """The parameters, and the log Jacobian. It is not finite where there are none."""
        both = self._separated(position), self._stretched(position)
        (w, v, wz, noise_x, noise_y), log_jacobian = jax.tree.map(
            lambda a, b: jnp.where(self.separates, a, b), *both
        )
        free = 1 / noise_x, jnp.exp(-position[4]), 1 / noise_y, jnp.exp(-position[6])
        # Both maps work with the confounder's effects per standard deviation of it.
        per_unit = self._variance(3, position[6]) ** -0.5
        p = {"free_w": w, "free_v": jnp.abs(v) * per_unit, "free_wz": jnp.sign(v) * wz * per_unit}
        p |= {f"free_{name}": each for name, each in zip(PRECISIONS, free, strict=True)}
        return p, log_jacobian + 2 * jnp.log(per_unit) + sum(map(jnp.log, free))

    def guess(self) -> tuple[Float[Array, "7"], Float[Array, "7"]]:
        """The centres and scales of logistic distributions from which to temper."""
        constants, remainder = self.constants, self._remainder()
        log_variance = jnp.log(self.biomarker.variance)
        # How well the data fix a log variance. A binary outcome says little of the liability's.
        narrow = (2 / self.biomarker.people) ** 0.5 + 0.02
        remainder_width = 0.8 if isinstance(self.outcome, BinaryRegression) else narrow
        # Where the priors put the log variance that goes with each of `PRECISIONS`.
        prior_centres = jnp.log(constants["rate"] / constants["shape"])
        prior_widths = 0.8 * constants["shape"] ** -0.5
        from_priors = list(zip(prior_centres, prior_widths, strict=True))
        fit = self.outcome.at(remainder[None])
        slope, slope_se = fit.mode[0, 0], fit.factor[0, 0] * fit.noise[0] ** 0.5
        # The measurement error is only a part of the biomarker's residual variance.
        most_error = jnp.where(constants["fixed"][1] > 0, prior_centres[1], log_variance - 1)
        separated = [
            (0, 1.0),
            (-0.7, 0.9),
            (slope, slope_se + 0.03 * jnp.abs(slope)),
            (log_variance, narrow),
            (jnp.minimum(prior_centres[1], most_error), prior_widths[1]),
            (jnp.log(remainder), remainder_width),
            from_priors[3],
        ]
        # Under vague priors the liability's scale, and these with it, grow as far as they allow.
        wide = [1 + 0.5 * jnp.log1p(1 / constants[name]) for name in ("gamw", "gam2")]
        stretched = [(0, wide[0]), (log_variance / 2 - 0.7, 0.7), (0, wide[1]), *from_priors]
        chosen = jnp.where(self.separates, jnp.array(separated), jnp.array(stretched))
        return chosen[:, 0], chosen[:, 1]

    def _remainder(self) -> Scalar:
        """A typical residual variance of the liability."""
        if isinstance(self.outcome, LinearRegression):
            return self.outcome.variance
        return jnp.asarray(1.0)

    def _link_unit(self) -> Scalar:
        """The link that would move the effect by one residual SD per residual SD of the cause."""
        ratio = self._remainder() / self.biomarker.variance
        return ratio ** ((self.constants["causal"] - self.constants["reverse"]) / 2)

    def _variance(self, index: int, coordinate: ByDraw) -> ByDraw:
        """The variance that goes with one of `PRECISIONS`."""
        fixed = self.constants["fixed"][index]
        return jnp.where(fixed > 0, 1 / fixed, jnp.exp(coordinate))

    def _separated(self, position: Positions) -> tuple[_Structure, ByDraw]:
        """The map in which the residual variances and the slope are coordinates.

        They fix the traits' joint law. The link then takes its part of that, and the rest is
        shared between the confounder and the traits' own noise. Without a confounder the link
        takes all of the covariance, and the first two coordinates are the unused wz and v.
        """
        link_place, v_place, slope, log_variance, log_error, log_remainder, _ = position
        causal, reverse = self.constants["causal"], self.constants["reverse"] > 0
        confounder = self.constants["confounder"] > 0
        variance, remainder = jnp.exp(log_variance), jnp.exp(log_remainder)
        scale = self.outcome.liability_units(remainder)[1]

        # The covariance and the variances of the true biomarker and the liability.
        covariance = slope * scale * variance
        biomarker = variance - self._variance(1, log_error)
        liability = remainder + covariance**2 / variance
        cause = jnp.where(reverse, liability, biomarker)
        effect = jnp.where(reverse, biomarker, liability)

        link_unit = 0.3 * self._link_unit() * jnp.where(reverse, 1 / scale, scale)
        w = jnp.where(confounder, jnp.sinh(link_place) * link_unit, covariance / cause)
        link = (causal + reverse) * w

        # The same three, once the link's part is taken out.
        confounding = covariance - link * cause
        rest = effect + link**2 * cause - 2 * link * covariance
        rest_x, rest_y = jnp.where(reverse, rest, cause), jnp.where(reverse, cause, rest)

        # v wz must be that covariance, and both traits must keep some noise, which bounds v.
        least, share = jnp.abs(confounding) * rest_y**-0.5, jax.nn.sigmoid(v_place)
        span = rest_x**0.5 - least
        v = jnp.where(confounder, least + span * share, jnp.exp(v_place))
        wz = jnp.where(confounder, confounding / v, link_place)
        noise_x, noise_y = rest_x - confounder * v**2, rest_y - confounder * wz**2

        with_confounder = link_unit * jnp.cosh(link_place) * span * share * (1 - share) / v
        of_effects = jnp.where(confounder, with_confounder, v / cause)
        log_jacobian = jnp.log(scale * variance**2 * remainder * of_effects)
        return (w, v, wz, noise_x, noise_y), log_jacobian - jnp.log(noise_x) - jnp.log(noise_y)

    def _stretched(self, position: Positions) -> tuple[_Structure, ByDraw]:
        """The map from the link, the confounder's total effects, and log variances."""
        link_place, log_on_x, wz_place, log_noise_x, _, log_noise_y, _ = position
        forward, backward = (self.constants[way] * self.constants["confounder"] for way in _WAYS)
        link_unit, on_x = 0.2 * self._link_unit(), jnp.exp(log_on_x)
        w, noise_x = link_unit * jnp.sinh(link_place), self._variance(0, log_noise_x)
        # The link, the confounder and the liability's noise can all grow together.
        unit = 0.4 * jnp.sqrt(self._remainder() + forward * w**2 * noise_x / 3)
        wz = unit * jnp.sinh(wz_place) - forward * w * (on_x + noise_x / on_x)
        v = on_x - backward * w * wz
        jacobian = link_unit * unit * jnp.cosh(link_place) * jnp.cosh(wz_place) * on_x
        return (w, v, wz, jnp.exp(log_noise_x), jnp.exp(log_noise_y)), jnp.log(jacobian)


class DensityTerms(NamedTuple):
    """The pieces of the density at many positions.

    Attributes:
        outcome: The likelihood of the outcome's other coefficients, given its slope.
        marginals: What `log_marginals` gives.
    """

    parameters: Parameters
    effect_map: EffectMap
    biomarker: NormalLikelihood
    outcome: NormalLikelihood
    marginals: Float[Array, "coefficient draw"]
    log_density: ByDraw


class CollapsedDensity:
    """The `Target` that is tempered. Positions are standardised by `Coordinates.guess`."""

    dimension = DIMENSION

    def __init__(self, coordinates: Coordinates) -> None:
        self.coordinates = coordinates
        self.priors = mixtures(coordinates.constants)
        self._centre, self._scale = coordinates.guess()

    def draw_reference(self, key: Array) -> Float[Array, "7"]:
        return jax.random.logistic(key, (DIMENSION,))

    def log_probs(self, positions: Float[Array, "draw 7"]) -> tuple[ByDraw, ByDraw]:
        reference = -2 * jnp.log(2 * jnp.cosh(positions.T / 2))
        return possible(self.terms(positions).log_density), reference.sum(axis=0)

    def terms(self, positions: Float[Array, "draw 7"]) -> DensityTerms:
        """The log density, with the pieces that drawing the effects needs."""
        coordinates, constants = self.coordinates, self.coordinates.constants
        p, log_jacobian = coordinates.parameters((self._centre + self._scale * positions).T)
        found = residuals(p, constants)
        effect_map = EffectMap(found, *coordinates.outcome.liability_units(found.remainder))
        biomarker = coordinates.biomarker.at(found.variance)
        slope = found.slope / effect_map.scale
        outcome = _given_slope(coordinates.outcome.at(found.remainder), slope)
        marginals = log_marginals(self.priors, effect_map, biomarker, outcome)
        prior = sum(each.log_prob(p[name]) for name, each in structural_priors(constants).items())
        likelihood = biomarker.log_mass + outcome.log_mass + marginals.sum(axis=0)
        total = prior + likelihood + log_jacobian + jnp.log(self._scale).sum()
        if isinstance(fit := coordinates.outcome, BinaryRegression):
            total = jnp.where((slope - fit.edge) * fit.side < 0, -jnp.inf, total)
        return DensityTerms(p, effect_map, biomarker, outcome, marginals, total)


def _given_slope(fit: NormalLikelihood, slope: ByDraw) -> NormalLikelihood:
    """The likelihood of the other coefficients, with the first held at `slope`."""
    miss, column = slope - fit.mode[0], fit.factor[:, :1]
    return NormalLikelihood(
        fit.log_mass + normal_log_density(miss, fit.noise * column[0] ** 2),
        fit.mode[1:] + column[1:] / column[0] * miss,
        fit.factor[1:, 1:],
        fit.noise,
    )
