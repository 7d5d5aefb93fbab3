"""MR-Horse on variants in linkage disequilibrium.

The priors apply to joint effects, each adjusted for the other variants, so one pleiotropic variant
does not count again through its neighbours. The normal latents are integrated out together, and
each variant's scale and correlation are sampled.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

from mendelax.genetics.winners_curse import UNCORRECTED, is_cursed
from mendelax.kernel import priors
from mendelax.kernel.data import Data, DataSets, Flags
from mendelax.kernel.model import Model, Parameters, Starts, Summary
from mendelax.kernel.priors import Prior
from mendelax.kernel.sampler import Sampler
from mendelax.kernel.settings import require
from mendelax.plugins.methods.horse.shared import AbstractHorse
from mendelax.samplers.nuts import NUTS

MOST_VARIANTS = 200


class _Outcome(NamedTuple):
    """The outcome effects given the exposure effects, whose whitened axes come last."""

    residual: Array
    covariance: Array
    log_exposure: Array
    innovation: Array
    slopes: Array
    pleiotropy_slopes: Array


class CorrelatedHorse(AbstractHorse):
    """What `Horse` becomes when it is given an LD matrix."""

    def specialise(self, sets: DataSets) -> Model:
        errors = sets.constants.get("error_correlation")
        require(
            errors is None or not np.triu(errors[:, :-1, :-1], 1).any(),
            "horse cannot take an LD matrix and correlated exposure errors together. Prune to "
            "independent variants, or leave out the exposure correlation.",
        )
        return self

    def maximum_rows(self, sets: DataSets) -> float:
        return MOST_VARIANTS

    def preferred_sampler(self) -> Sampler:
        return NUTS(warmup=250, draws=600, acceptance=0.9, depth=6)

    def prepare(self, data: Data) -> Data:
        data, ld, sy = self._with_sizes(data), data["ld"], data["sy"]
        # One map serves every trait, so that proportional effects stay exactly proportional.
        adjust = sy[:, None] * jnp.linalg.inv(ld) / sy
        root_x = adjust * data["sx"].T[:, None, :] @ jnp.linalg.cholesky(ld)
        root_y = adjust * sy @ jnp.linalg.cholesky(ld)
        noise, axes = jnp.linalg.eigh(root_x @ root_x.mT)
        overlap = (
            data["error_correlation"][-1, :-1] if "error_correlation" in data else 0 * noise[:, 0]
        )
        return data.with_constants(
            log_ld=jnp.linalg.slogdet(ld)[1],
            joint_x=(adjust @ data["bx"]).T,
            joint_y=adjust @ data["by"],
            noise_x=noise,
            axes_x=axes,
            noise_y=root_y @ root_y.T,
            noise_yx=overlap[:, None, None] * (root_y @ root_x.mT @ axes),
        )

    def parameters(self, data: Data) -> dict[str, Prior]:
        return self._shared_priors(data) | {
            "local_scale": priors.PerRow(priors.HalfCauchy(1.0)),
            "rho_score": priors.PerRow(priors.Normal(0.0, 1.0)),
        }

    def starts(self, data: Data, key: Array) -> Starts:
        # A chain started in a far lesser mode would only stay there, and fail the fit.
        values, spreads = self._shared_starts(data, key, margin=6)
        assert spreads is not None
        ones = jnp.ones((len(values["theta"]), data.size))
        values |= {"local_scale": ones, "rho_score": 0 * ones}
        return Starts(values, spreads | {"local_scale": ones, "rho_score": ones})

    def joint_log_likelihood(self, p: Parameters, data: Data) -> Array:
        found = self._condition(p, data)
        constant = (0.5 * jnp.log(2 * jnp.pi) * data.count + data["log_ld"]) * (len(p["mu"]) + 1)
        return found.log_exposure + _log_normal(found.residual, found.covariance) - constant

    def cautions(self, summary: Summary, data: Data) -> Flags:
        return super().cautions(summary, data) | {UNCORRECTED: is_cursed(data, self.threshold)}

    def describe_jointly(self, p: Parameters, data: Data) -> dict[str, Array]:
        found, (scale, rho) = self._condition(p, data), self._local(p)
        own = scale**2 + scale * rho * (p["theta"] @ jnp.sqrt(p["variance"]))
        shared = jnp.diag(own) - found.pleiotropy_slopes @ found.slopes.T
        gain = jnp.linalg.solve(found.covariance, shared.T).T
        variance = scale**2 - (found.pleiotropy_slopes**2).sum(axis=1) - (gain * shared).sum(axis=1)
        return {
            "pleiotropy": found.pleiotropy_slopes @ found.innovation + gain @ found.residual,
            "pleiotropy_sd": jnp.sqrt(jnp.maximum(variance, 0)),
        }

    def simulate_jointly(self, key: Array, p: Parameters, data: Data) -> dict[str, Array]:
        true_key, error_key = jax.random.split(key)
        keys, traits = jax.random.split(true_key, data.size), len(p["mu"]) + 1
        joint = jax.vmap(self._true_effects, (0, None, 0, 0))(keys, p, *self._local(p))
        correlation = data.constants.get("error_correlation", jnp.eye(traits))
        errors = jax.random.multivariate_normal(
            error_key, jnp.zeros(traits), correlation, (data.size,)
        )
        sy = data["sy"][:, None]
        errors = jnp.hstack([data["sx"], sy]) * (jnp.linalg.cholesky(data["ld"]) @ errors)
        seen = sy * (data["ld"] @ (joint / sy)) + errors
        return {"bx": seen[:, :-1], "by": seen[:, -1]}

    def _local(self, p: Parameters) -> tuple[Array, Array]:
        scale = (self.tau or p["tau"]) * p["local_scale"]
        return scale, self._correlation(p["rho_score"], len(p["mu"]))

    def _condition(self, p: Parameters, data: Data) -> _Outcome:
        """Each exposure's covariance is diagonal in the axes of its noise, at any variance."""
        scale, rho = map(data.masked, self._local(p))
        theta, variance, axes = p["theta"], p["variance"][:, None], data["axes_x"]
        root = jax.lax.rsqrt(data["noise_x"] + variance)
        gap = (data["joint_x"] - p["mu"][:, None]) * data.mask
        innovation = (jnp.einsum("kj,kjl->kl", gap, axes) * root).ravel()
        with_pleiotropy = jnp.sqrt(variance) * scale * rho
        with_outcome = with_pleiotropy + theta[:, None] * variance

        def side_by_side(covariances: Array) -> Array:
            return data.masked(jnp.hstack(list(covariances * root[:, None])))

        slopes = side_by_side(with_outcome[:, :, None] * axes + data["noise_yx"])
        own = theta**2 @ p["variance"] + 2 * theta @ with_pleiotropy + scale**2
        covariance = data["noise_y"] + jnp.diag(own) - slopes @ slopes.T
        # Padded rows are copies of the first, unlinked to any other; take their terms back out.
        padding = (data.size - data.count) * jnp.log(data["sx"][0] ** 2 + p["variance"]).sum() / 2
        return _Outcome(
            residual=data.masked(data["joint_y"] - theta @ p["mu"] - slopes @ innovation),
            covariance=data.masked(covariance, jnp.eye(data.size)),
            log_exposure=jnp.log(root).sum() + padding - innovation @ innovation / 2,
            innovation=innovation,
            slopes=slopes,
            pleiotropy_slopes=side_by_side(with_pleiotropy[:, :, None] * axes),
        )


@jax.custom_jvp
def _log_normal(residual: Array, covariance: Array) -> Array:
    """Without its constant."""
    return _solved(residual, covariance)[0]


@_log_normal.defjvp
def _log_normal_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """One inverse, where differentiating through the factorisation costs several."""
    value, factor, pull = _solved(*primals)
    slope = (jnp.outer(pull, pull) - cho_solve((factor, True), jnp.eye(len(pull)))) / 2
    return value, (slope * tangents[1]).sum() - pull @ tangents[0]


def _solved(residual: Array, covariance: Array) -> tuple[Array, Array, Array]:
    factor = jnp.linalg.cholesky(covariance)
    pull = cho_solve((factor, True), residual)
    return -residual @ pull / 2 - jnp.log(jnp.diag(factor)).sum(), factor, pull
