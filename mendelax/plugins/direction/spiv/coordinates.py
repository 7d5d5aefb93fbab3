"""Coordinates for the link, the confounder and the precisions, in which tempering is easy.

The data pin down the biomarker's residual variance and the outcome's slope on it. Where `precx`
and `precy` are both free, those two are coordinates themselves, and the prior has the others.
Otherwise the fixed precisions leave few dimensions, and a stretch of each is enough.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.kernel.data import Row
from mendelax.kernel.model import Parameters
from mendelax.plugins.direction.spiv.regressions import Binary, Linear
from mendelax.plugins.direction.spiv.specification import PRECISIONS

DIMENSION = 7
_WAYS = ("causal", "reverse")


class Chart(NamedTuple):
    """A map from coordinates, (7, draw), to parameters, with a rough guess of where they lie."""

    known: Row
    biomarker: Linear
    outcome: Linear | Binary

    @property
    def separates(self) -> Array:
        return (self.known["fixed"][0] == 0) & (self.known["fixed"][2] == 0)

    def parameters(self, place: Array) -> tuple[Parameters, Array]:
        """The parameters, and the log Jacobian. It is not finite where there are none."""
        both = self._separated(place), self._stretched(place)
        (w, v, wz, own_x, own_y), log_jacobian = jax.tree.map(
            lambda a, b: jnp.where(self.separates, a, b), *both
        )
        free = 1 / own_x, jnp.exp(-place[4]), 1 / own_y, jnp.exp(-place[6])
        # The charts work with the confounder's effects per standard deviation of it.
        per_unit = self._variance(3, place[6]) ** -0.5
        p = {"free_w": w, "free_v": jnp.abs(v) * per_unit, "free_wz": jnp.sign(v) * wz * per_unit}
        p |= {f"free_{name}": each for name, each in zip(PRECISIONS, free, strict=True)}
        return p, log_jacobian + 2 * jnp.log(per_unit) + sum(map(jnp.log, free))

    def guess(self) -> tuple[Array, Array]:
        """The centres and scales of logistic distributions from which to temper."""
        log_variance = jnp.log(self.biomarker.variance)
        noise = jnp.log(self.known["rate"] / self.known["shape"])
        widths = 0.8 * self.known["shape"] ** -0.5
        precise = (2 / self.biomarker.people) ** 0.5 + 0.02
        remainder, vagueness = self._remainder(), precise
        if isinstance(self.outcome, Binary):
            vagueness = jnp.asarray(0.8)
        fit = self.outcome.at(remainder[None])
        slope, error = fit.mode[0, 0], fit.factor[0, 0] * fit.noise[0] ** 0.5
        small = jnp.where(self.known["fixed"][1] > 0, noise[1], log_variance - 1)
        separated = [
            (0, 1.0),
            (-0.7, 0.9),
            (slope, error + 0.03 * jnp.abs(slope)),
            (log_variance, precise),
            (jnp.minimum(noise[1], small), widths[1]),
            (jnp.log(remainder), vagueness),
        ]
        # Under vague priors the liability's scale, and these with it, grow as far as they allow.
        far = [1 + 0.5 * jnp.log1p(1 / self.known[name]) for name in ("gamw", "gam2")]
        stretched = [(0, far[0]), (log_variance / 2 - 0.7, 0.7), (0, far[1])]
        stretched += [(noise[i], widths[i]) for i in range(3)]
        last = [(noise[3], widths[3])]
        chosen = jnp.where(self.separates, jnp.array(separated + last), jnp.array(stretched + last))
        return chosen[:, 0], chosen[:, 1]

    def _remainder(self) -> Array:
        return self.outcome.variance if isinstance(self.outcome, Linear) else jnp.asarray(1.0)

    def _link_unit(self) -> Array:
        ratio = self._remainder() / self.biomarker.variance
        return ratio ** ((self.known["causal"] - self.known["reverse"]) / 2)

    def _variance(self, index: int, coordinate: Array) -> Array:
        fixed = self.known["fixed"][index]
        return jnp.where(fixed > 0, 1 / fixed, jnp.exp(coordinate))

    def _separated(self, place: Array) -> tuple[tuple[Array, ...], Array]:
        """From the scaled link, v's place in its range, the slope, and three log variances."""
        causal, reverse = self.known["causal"], self.known["reverse"] > 0
        confounder = self.known["confounder"] > 0
        variance, remainder = jnp.exp(place[3]), jnp.exp(place[5])
        scale = self.outcome.units(remainder)[1]
        shared = place[2] * scale * variance
        true, liability = variance - self._variance(1, place[4]), remainder + shared**2 / variance
        cause, effect = jnp.where(reverse, liability, true), jnp.where(reverse, true, liability)
        per_link = 0.3 * self._link_unit() * jnp.where(reverse, 1 / scale, scale)
        w = jnp.where(confounder, jnp.sinh(place[0]) * per_link, shared / cause)
        link = (causal + reverse) * w
        # What the confounder and each trait's own noise must make up, beside the link.
        confounding, rest = shared - link * cause, effect + link**2 * cause - 2 * link * shared
        room_x, room_y = jnp.where(reverse, rest, cause), jnp.where(reverse, cause, rest)
        least, share = jnp.abs(confounding) * room_y**-0.5, jax.nn.sigmoid(place[1])
        span = room_x**0.5 - least
        v = jnp.where(confounder, least + span * share, jnp.exp(place[1]))
        wz = jnp.where(confounder, confounding / v, place[0])
        own_x, own_y = room_x - confounder * v**2, room_y - confounder * wz**2
        with_confounder = per_link * jnp.cosh(place[0]) * span * share * (1 - share) / v
        stretch = (
            scale * variance**2 * remainder * jnp.where(confounder, with_confounder, v / cause)
        )
        return (w, v, wz, own_x, own_y), jnp.log(stretch) - jnp.log(own_x) - jnp.log(own_y)

    def _stretched(self, place: Array) -> tuple[tuple[Array, ...], Array]:
        """From the link, the confounder's whole effects on the two traits, and log variances."""
        forward, backward = (self.known[way] * self.known["confounder"] for way in _WAYS)
        link_unit, on_x = 0.2 * self._link_unit(), jnp.exp(place[1])
        w, own_x = link_unit * jnp.sinh(place[0]), self._variance(0, place[3])
        # The link, the confounder and the liability's noise can all grow together.
        unit = 0.4 * jnp.sqrt(self._remainder() + forward * w**2 * own_x / 3)
        wz = unit * jnp.sinh(place[2]) - forward * w * (on_x + own_x / on_x)
        stretch = jnp.log(link_unit * unit * jnp.cosh(place[0]) * jnp.cosh(place[2]) * on_x)
        return (w, on_x - backward * w * wz, wz, jnp.exp(place[3]), jnp.exp(place[5])), stretch
