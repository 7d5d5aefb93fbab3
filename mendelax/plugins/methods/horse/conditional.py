"""One variant's outcome effect given its exposure effects, with the true effects integrated out."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mendelax.kernel.data import Row
from mendelax.kernel.model import Parameters


class Conditional(NamedTuple):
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


def condition(p: Parameters, row: Row) -> Conditional:
    """Condition on the exposures one at a time.

    Written entry by entry, so that it fuses into one loop over draws. Terms that are zero for
    independent errors are left out of the program altogether.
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
        surprise = gap[k] * root
        log_exposure += jnp.log(root) - 0.5 * surprise**2
        later = {j: cov[k, j] * root for j in range(k + 1, total + 1) if (k, j) in cov}
        for i, slope in later.items():
            gap[i] -= slope * surprise
            for j in (j for j in later if j >= i):
                cov[i, j] -= slope * later[j]
    return Conditional(
        residual=gap[outcome],
        base=cov[outcome, outcome],
        cross=2 * cov[outcome, total],
        score=-gap[total],
        known=-cov[total, total],
        log_exposure=log_exposure,
    )
