"""One variant's density under each class, with its true effects integrated out.

Everything here is in units of each trait's typical effect, so that no unit can overflow float32.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import erfcx

from mendelax.kernel.data import Row
from mendelax.kernel.model import Parameters

_MOST_CLUSTER = 0.8
_MOST_TAIL = 0.3
_MOST_SHARED = 0.5
_TAIL_VARIANCE = 9


class Normal(NamedTuple):
    """A class of variants: its share, and the normal of the outcome effect given the exposure's."""

    share: Array
    mean: Array
    variance: Array


def shaped(p: Parameters) -> Parameters:
    """ρ, κ, τ and ω, from the standard variables that are sampled in their place."""
    return {
        "rho": jnp.tanh(p["atanh_rho"]),
        "kappa": _MOST_TAIL * p["u_kappa"] ** 2,
        "tau": _MOST_SHARED * p["sigma"] * p["u_tau"] ** 3,
        "omega": _MOST_CLUSTER * p["u_omega"] ** 3,
    }


def exposure_variance(p: Parameters, row: Row) -> Array:
    """Of the estimated exposure effect, before selection."""
    return (p["exposure_sd"] * (1 / row["x_size"])) ** 2 + (row["sx"] / row["x_size"]) ** 2


def outcome_classes(p: Parameters, row: Row) -> tuple[Normal, ...]:
    """The valid class, then the second cluster, the pleiotropic class and its heavy tail."""
    p = p | shaped(p)
    per_x, per_y = 1 / row["x_size"], 1 / row["y_size"]
    x, sx, sy = row["bx"] * per_x, row["sx"] * per_x, row["sy"] * per_y
    sigma, shared = p["sigma"] * per_y, (p["tau"] * per_y) ** 2
    spread = p["exposure_sd"] * per_x
    reliability = spread**2 * lax.rsqrt(exposure_variance(p, row)) ** 2
    # With overlap, the outcome's error is `leak` times the exposure's plus a part of its own.
    overlap = row["error_correlation"][0, 1] if "error_correlation" in row else 0.0
    leak, noise = overlap * sy / sx, (1 - overlap**2) * sy**2

    def along(slope: Array, share: Array, pleiotropy: Array) -> Normal:
        net = (slope - leak) * reliability
        return Normal(share, (net + leak) * x, noise + net * (slope - leak) * sx**2 + pleiotropy)

    theta, eta = p["theta"] * (per_y / per_x), p["eta"] * (per_y / per_x)
    confounded = theta + p["rho"] * sigma / spread
    valid, wide = p["pi"] / (1 + p["omega"]), 1 - p["pi"]
    return (
        along(theta, valid, shared),
        along(theta + eta, valid * p["omega"], shared),
        along(confounded, wide * (1 - p["kappa"]), sigma**2 * (1 - p["rho"] ** 2) + shared),
        along(confounded, wide * p["kappa"], _TAIL_VARIANCE * sigma**2),
    )


def class_densities(p: Parameters, row: Row) -> tuple[list[Array], Array]:
    """Each class's share times its density, as `√(2π) density = height * exp(shift)`."""
    classes = outcome_classes(p, row)
    roots = [lax.rsqrt(each.variance) for each in classes]
    exponents = [
        -0.5 * ((row["by"] / row["y_size"] - each.mean) * root) ** 2
        for each, root in zip(classes, roots, strict=True)
    ]
    shift = lax.stop_gradient(functools.reduce(jnp.maximum, exponents))
    heights = [
        each.share * root * jnp.exp(exponent - shift)
        for each, root, exponent in zip(classes, roots, exponents, strict=True)
    ]
    return heights, shift


def exposure_density(p: Parameters, row: Row) -> tuple[Array, Array]:
    """The density of the exposure effect given that it passed the threshold, in the same form."""
    root = lax.rsqrt(exposure_variance(p, row))
    x, cut = jnp.abs(row["bx"]) / row["x_size"], row["threshold"] * row["sx"] / row["x_size"]
    return root * _inverse_erfcx(cut * root * 0.5**0.5), -0.5 * (x - cut) * (x + cut) * root**2


def _inverse_erfcx(z: Array) -> Array:
    """1 / (exp(z²) erfc(z)) for z ≥ 0, to 1e-6. It never underflows and needs no exponential."""
    place = (z - 2) / (z + 2)
    return (z + 2) * functools.reduce(
        lambda total, term: total * place + term, _erfcx_terms(), 0 * z
    )


@functools.cache
def _erfcx_terms() -> list[float]:
    def smooth(place: Any) -> Any:
        z = 2 * (1 + place) / (1 - place)
        return 1 / ((z + 2) * erfcx(z))

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, 9))[::-1].tolist()
