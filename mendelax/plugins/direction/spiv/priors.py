"""The priors of all eight models.

So that they share one density, a parameter that a model lacks or fixes is still declared, with
"free_" before its name. It keeps its prior, which changes neither posterior nor evidence.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mendelax.kernel import priors
from mendelax.kernel.data import Row
from mendelax.plugins.direction.spiv.coefficients import negligible_shares
from mendelax.plugins.direction.spiv.reduced import present
from mendelax.plugins.direction.spiv.specification import INTERCEPT_SD, NEGLIGIBLE_SD, PRECISIONS


def structural_priors(known: Row) -> dict[str, Any]:
    """Of the link, the confounder's effects and the precisions."""
    link = jnp.where(known["causal"] + known["reverse"] > 0, known["gamw"], 2.0)
    confounding = jnp.where(known["confounder"] > 0, known["gam2"], 2.0)
    return {
        "free_w": priors.Laplace(0.0, 1 / link),
        # Changing the signs of v and wz together changes nothing, so v is taken to be positive.
        "free_v": priors.Exponential(confounding),
        "free_wz": priors.Laplace(0.0, 1 / confounding),
    } | {
        f"free_{name}": priors.Gamma(known["shape"][i], known["rate"][i])
        for i, name in enumerate(PRECISIONS)
    }


def effect_priors(known: Row) -> dict[str, Any]:
    """Of the predictors' direct effects, and the intercepts."""

    def effects(has: Array) -> Any:
        normal = jnp.where(has, negligible_shares(known), 1.0)
        parts = [
            priors.Normal(0.0, jnp.where(has, NEGLIGIBLE_SD, 1.0)),
            priors.Laplace(jnp.zeros(len(has)), 1 / known["gam1"]),
        ]
        shares = jnp.stack([normal, 1 - normal], axis=-1)
        return priors.MixtureGeneral(priors.Categorical(shares), parts)

    has = present(known)
    intercept = priors.Normal(0.0, INTERCEPT_SD)
    return {"free_u": effects(has[0]), "free_wg": effects(has[1]), "bx": intercept, "by": intercept}
