"""One variant's likelihood, with its true effects, pleiotropy scale λ and ρ integrated out."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtri

from mendelax.kernel.data import Row
from mendelax.kernel.model import Parameters


class VariantTerms(NamedTuple):
    """All that the likelihood needs to know of a variant.

    Given the pleiotropy's scale λ and correlation ρ, the residual is normal, with mean ρλ`score`
    and variance `base` + ρλ`cross` + λ²(1 − ρ²`known`).

    Attributes:
        log_exposure: The log density of the exposure effects.
    """

    residual: Array
    base: Array
    cross: Array
    score: Array
    known: Array
    log_exposure: Array


def condition(p: Parameters, row: Row) -> VariantTerms:
    """Condition on the exposures one at a time.

    Written entry by entry, so that it fuses into one loop over draws. Terms that are zero for
    independent errors are left out of the program altogether.

    Args:
        p: `theta`, and the `mu` and `variance` of the true exposure effects.
        row: One variant.
    """
    count = len(row["bx"])
    theta, variance = p["theta"], p["variance"]
    errors = [*row["sx"], row["sy"]]
    correlated = "error_correlation" in row
    # The variables are the exposure estimates, then the outcome estimate without pleiotropy, then
    # the sum of the standardised true exposure effects, which pleiotropy correlates with.
    outcome, total = count, count + 1
    gap: list[Any] = [row["bx"][k] - p["mu"][k] for k in range(count)]
    gap += [row["by"] - sum(theta[k] * p["mu"][k] for k in range(count)), 0.0]
    spread = [jnp.sqrt(variance[k]) for k in range(count)]
    # The outcome is taken net of theta times the exposure estimates. Its variance then needs no
    # difference of large numbers, which float32 could not afford with strong instruments.
    gap[outcome] -= sum(theta[k] * gap[k] for k in range(count))
    loading: list[Any] = [*(-theta[k] for k in range(count)), 1.0]

    def noise(i: int, j: int) -> Array:
        return errors[i] * errors[j] * (row["error_correlation"][i, j] if i != j else 1)

    def linked(i: int) -> range:
        return range(count + 1) if correlated else range(i, i + 1)

    with_outcome = [sum(noise(i, j) * loading[j] for j in linked(i)) for i in range(count + 1)]
    cov: dict[tuple[int, int], Any]
    cov = {(i, j): noise(i, j) for i in range(count) for j in linked(i) if i <= j < count}
    for k in range(count):
        cov[k, k] += variance[k]
        cov[k, outcome], cov[k, total] = with_outcome[k], spread[k]
    cov[outcome, outcome] = sum(a * b for a, b in zip(loading, with_outcome, strict=True))
    cov[outcome, total] = cov[total, total] = 0.0

    log_exposure = -0.5 * count * jnp.log(2 * jnp.pi)
    for k in range(count):
        root = lax.rsqrt(cov[k, k])
        innovation = gap[k] * root
        log_exposure += jnp.log(root) - 0.5 * innovation**2
        later = {j: cov[k, j] * root for j in range(k + 1, total + 1) if (k, j) in cov}
        for i, slope in later.items():
            gap[i] -= slope * innovation
            for j in (j for j in later if j >= i):
                cov[i, j] -= slope * later[j]
    return VariantTerms(
        residual=gap[outcome],
        base=cov[outcome, outcome],
        cross=2 * cov[outcome, total],
        score=-gap[total],
        known=-cov[total, total],
        log_exposure=log_exposure,
    )


class QuadratureRule(NamedTuple):
    """How finely to integrate.

    Attributes:
        rho, weights: A Gauss rule for the prior of ρ.
        scales: Nodes for log λ.
        lowest: The first of them, in SDs of the variant's noise.
    """

    rho: tuple[float, ...]
    weights: tuple[float, ...]
    scales: int
    lowest: float


# Given the variant, λ, ρ, the standardised residual and the inverse of its SD: what to average.
Moments = Callable[[VariantTerms, Array, float, Array, Array], Array]


@functools.cache
def make_rule(a: float, b: float, exposures: int, fine: bool) -> QuadratureRule:
    """Choose the nodes for a prior on ρ.

    Args:
        a: The first shape of the beta distribution of (ρ + 1) / 2.
        b: Its second shape.
        exposures: How many there are, which limits ρ.
        fine: Use ten times as many nodes.
    """
    # The short rule leans on a prior that is symmetric and keeps ρ well away from ±1.
    fine = fine or a != b or a < 8
    count = 15 if fine else 5
    grid, weights = _prior_of_rho(a, b, exposures)
    # Golub and Welsch: the nodes are the eigenvalues of ρ among the orthonormal polynomials.
    centred = grid - np.average(grid, weights=weights)
    basis, _ = np.linalg.qr(np.sqrt(weights)[:, None] * np.vander(centred, count, increasing=True))
    nodes, vectors = np.linalg.eigh(basis.T @ (grid[:, None] * basis))
    sizes = (30, 0.02) if fine else (9, 0.35)
    return QuadratureRule(
        tuple(nodes.round(12).tolist()), tuple((vectors[0] ** 2).tolist()), *sizes
    )


def normal_scores(a: float, b: float, exposures: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal quantiles, and the same quantiles of ρ."""
    grid, weights = _prior_of_rho(a, b, exposures)
    levels = (np.cumsum(weights) - weights / 2) / weights.sum()
    resolved = np.abs(levels - 0.5) < 0.5 - 1e-9
    return ndtri(levels[resolved]), grid[resolved]


def _prior_of_rho(a: float, b: float, exposures: int) -> tuple[np.ndarray, np.ndarray]:
    """ρ = 2r − 1 with r ~ Beta(a, b) on a grid, cut to where the joint prior is a covariance."""
    angles, weights = np.polynomial.legendre.leggauss(400)
    grid = np.sin(angles * np.pi / 2) / np.sqrt(exposures)
    log_prior = (a - 1) * np.log1p(grid) + (b - 1) * np.log1p(-grid)
    weights = weights * np.cos(angles * np.pi / 2) * np.exp(log_prior - log_prior.max())
    return grid, weights


def integrate(
    variant: VariantTerms, tau: Array, rule: QuadratureRule, moments: Moments | None = None
) -> Array:
    """The density of the residual times √(2π), or the integral of `moments` against it.

    The trapezoid rule runs over log λ, whose prior is sech(log λ − log τ)/π. Its nodes follow the
    variant: they span only the scales at which the integrand has any shape, so nine of them serve
    an outlier of any size. Below and above, the integrand is simple and is summed in closed form.

    Args:
        variant: What `condition` returned.
        tau: The global scale of pleiotropy.
        rule: The nodes.
        moments: What to integrate, if not the density alone.
    """
    squared = variant.residual**2
    low = jnp.sqrt(rule.lowest**2 * variant.base + (rule.lowest / 4) ** 2 * squared)
    high = 1.4 / rule.lowest**0.75 * jnp.sqrt(variant.base + squared + tau**2)
    # Nodes that followed the parameters' gradient would add nothing but error and work to it.
    low, high = lax.stop_gradient((low, high))
    step = jnp.log(high / low) / (rule.scales - 1)
    ratio = jnp.exp(step)

    def given(scale: Array, rho: float) -> Array:
        slope = rho * variant.cross + scale * (1 - rho**2 * variant.known)
        root = lax.rsqrt(variant.base + scale * slope)
        standard = (variant.residual - rho * scale * variant.score) * root
        density = root * jnp.exp(-0.5 * standard**2)
        return density * moments(variant, scale, rho, standard, root) if moments else density

    def mass(scale: Array) -> Array:
        return (2 / np.pi) * step * scale * tau / (scale**2 + tau**2)

    # Below the grid the integrand moves from its value at zero in proportion to λ², so a part of
    # the prior's mass there belongs to the first node.
    below, further = mass(low / ratio), mass(low / ratio**2)
    lent = below / (ratio**2 - further / below)
    # Above it, the integrand falls as 1/λ and the prior as a nearly geometric series.
    beyond = mass(high * ratio) / (ratio - mass(high * ratio**2) / mass(high * ratio))

    def add_node(carry: tuple[Array, Array], ends: Array) -> tuple[tuple[Array, Array], None]:
        scale, total = carry
        mixed = sum(w * given(scale, rho) for rho, w in zip(rule.rho, rule.weights, strict=True))
        weight = mass(scale) + ends[0] * lent + ends[1] * beyond
        return (scale * ratio, total + weight * mixed), None

    at_zero = (_mass_below(low, tau, step) - lent) * given(jnp.zeros_like(low), 0.0)
    ends = jnp.eye(rule.scales)[:, [0, -1]]
    # This loop shape compiles in seconds on a GPU, where unrolling every node takes minutes.
    return lax.scan(add_node, (low, at_zero), ends, unroll=3 if len(rule.rho) == 5 else 1)[0][1]


def _mass_below(low: Array, tau: Array, step: Array) -> Array:
    """The prior weight of all nodes below `low`: the half-Cauchy's CDF, with Euler's correction."""
    edge = low * jnp.exp(-step / 2) / tau
    slope = edge * (1 - edge**2) / (1 + edge**2) ** 2
    return (2 / np.pi) * (_arctan(edge) - step**2 / 24 * slope)


def _arctan(x: Array) -> Array:
    """To 1e-4, by a Padé form of the half angle. XLA's own would rule out wide vectors."""
    half = x / (1 + jnp.sqrt(1 + x**2))
    square = half**2
    numerator = 945 + square * (735 + 63.584 * square)
    return 2 * half * numerator / (945 + square * (1050 + 225 * square))


def pleiotropy_moment(
    order: Array, variant: VariantTerms, scale: Array, rho: float, standard: Array, root: Array
) -> Array:
    """The moment of order 0, 1 or 2 of the direct effect, given λ and ρ."""
    prior_variance = scale**2 * (1 - rho**2 * variant.known)
    slope = (prior_variance + rho * scale * variant.cross / 2) * root
    mean = rho * scale * variant.score + slope * standard
    return (order == 0) + (order == 1) * mean + (order == 2) * (mean**2 + prior_variance - slope**2)
