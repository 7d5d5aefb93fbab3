"""The prior of the classes of variants: a choice among five patterns of pleiotropy.

Every quantity is a function of standard normal variables, and one more of them picks the pattern.
A sampler can then change the pattern without having to move anything else.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtri

from mendelax.kernel.model import Parameters

# Of the cluster's share over the valid variants' share. Below one, it says which of them is valid.
_LARGEST_CLUSTER = 0.8


class Pattern(NamedTuple):
    """One way in which variants can be invalid. A pair is the mean and SD of a normal.

    Attributes:
        probability: Before the data are seen.
        outliers: The logit of their share.
        pleiotropic: The logit of their share of the rest.
        cluster: The logit of its size, relative to the largest that it may have.
        tau: The log SD of the pleiotropy that every variant has, in outcome standard errors.
        sigma: The log size of a pleiotropic variant's own, in SDs of that pleiotropy plus error.
        growth: The logit of how far pleiotropy's variance grows with the effect on the exposure.
        rho: Of the part of σ that follows the exposure: its limit, and how hard it is pushed there.
        linearity: How far that part is proportional to the effect, and not just to its sign.
    """

    probability: float
    pleiotropic: tuple[float, float]
    sigma: tuple[float, float]
    growth: tuple[float, float]
    rho: tuple[float, float]
    linearity: float
    outliers: tuple[float, float] = (-10, 0.5)
    cluster: tuple[float, float] = (-8, 0.5)
    tau: tuple[float, float] = (-4, 0.5)


# The first was chosen by its evidence on real pairs of traits. The others are rarer there, and keep
# the interval wide wherever the data cannot rule them out. Neighbours here are the most alike.
PATTERNS = {
    "large": Pattern(
        0.08,
        outliers=(-6, 1.5),
        pleiotropic=(0, 1.2),
        cluster=(-4, 1.5),
        tau=(-2.5, 1.2),
        sigma=(1.8, 0.75),
        growth=(-2, 2),
        rho=(1, 1.2),
        linearity=0.2,
    ),
    "diffuse": Pattern(
        0.65,
        outliers=(-4.4, 0.9),
        pleiotropic=(-1.7, 0.8),
        cluster=(-2.6, 1.4),
        tau=(-0.9, 1.1),
        sigma=(0.1, 0.45),
        growth=(-0.5, 1.2),
        rho=(1, 0.1),
        linearity=0.4,
    ),
    "clustered": Pattern(
        0.1,
        pleiotropic=(-2, 0.8),
        cluster=(0, 0.8),
        sigma=(0.6, 0.55),
        growth=(4, 1),
        rho=(1, 30),
        linearity=1,
    ),
    "directional": Pattern(
        0.1,
        pleiotropic=(-0.1, 0.6),
        sigma=(0.65, 0.45),
        growth=(-2, 1.5),
        rho=(0.82, 20),
        linearity=0.2,
    ),
    "confounded": Pattern(
        0.07,
        pleiotropic=(1.2, 0.3),
        sigma=(0.8, 0.22),
        growth=(-6, 0.5),
        rho=(0.86, 20),
        linearity=1,
    ),
}
SCALARS = ("pattern", "outliers", "pleiotropic", "cluster", "tau", "sigma", "growth")


def pleiotropy(p: Parameters) -> Parameters:
    """The classes' shares and sizes, from the standard normal variables named `z_...`.

    Returns:
        The four shares; `tau`, `sigma`, `growth` and `linearity`; and for each exposure, `rho` and
        the cluster's `offset`. Sizes are in outcome standard errors.
    """
    edges = ndtri(np.cumsum([each.probability for each in PATTERNS.values()])[:-1])
    beyond = [p["z_pattern"] > edge for edge in edges.tolist()]

    def pick(values: list[float]) -> Array:
        picked = jnp.full_like(p["z_pattern"], values[0])
        for passed, value in zip(beyond, values[1:], strict=True):
            picked = jnp.where(passed, value, picked)
        return picked

    def chosen(name: str) -> list[Array]:
        table = np.vstack([getattr(each, name) for each in PATTERNS.values()])
        return [pick(column) for column in table.T.tolist()]

    def normal(name: str) -> Array:
        mean, sd = chosen(name)
        return mean + sd * p[f"z_{name}"]

    outliers = jax.nn.sigmoid(normal("outliers"))
    pleiotropic = (1 - outliers) * jax.nn.sigmoid(normal("pleiotropic"))
    ratio = _LARGEST_CLUSTER * jax.nn.sigmoid(normal("cluster"))
    valid = (1 - outliers - pleiotropic) / (1 + ratio)
    tau = jnp.exp(normal("tau"))
    sigma = jnp.exp(normal("sigma")) * jnp.sqrt(1 + tau**2)
    limit, push = chosen("rho")
    pushed = push * p["z_rho"]
    return {
        "valid_share": valid,
        "cluster_share": valid * ratio,
        "pleiotropic_share": pleiotropic,
        "outlier_share": outliers,
        "tau": tau,
        "sigma": sigma,
        "growth": jax.nn.sigmoid(normal("growth")),
        "linearity": chosen("linearity")[0],
        "rho": limit * pushed * lax.rsqrt(1 + (pushed**2).sum()),
        "offset": sigma * p["z_offset"] / len(pushed) ** 0.5,
    }
