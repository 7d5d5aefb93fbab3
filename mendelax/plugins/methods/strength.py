"""How strongly the variants predict each exposure, and whether more strongly than the outcome."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mendelax.genetics.effects import mean_sample_size
from mendelax.genetics.regression import Whitening, combine, cross_products, invert, normal_p
from mendelax.kernel.data import Data

_STEP_LENGTHS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
# The search costs a regression for each exposure.
_MOST_SEARCHED = 250
_RIDGE = 1e-15


def f_statistics(data: Data, whiten: Whitening) -> dict[str, Array]:
    """The mean F, and the conditional F in the conventions of MVMR and MendelianRandomization."""
    z = data.masked(data["bx"] / data["sx"]).T
    found = {"mean_f": (z**2).sum(axis=1) / data.count}
    if len(z) == 1:
        return found | {"conditional_f": (whiten(z) ** 2).sum(axis=1) / data.count}
    bx, sx = data.masked(data["bx"]).T, data["sx"].T
    contrasts = _contrasts(bx)
    unexplained = combine(contrasts, bx) / jnp.sqrt(combine(contrasts**2, sx**2))
    found["conditional_f"] = (whiten(unexplained) ** 2).sum(axis=1) / data.count
    if "nx" in data and len(z) <= _MOST_SEARCHED:
        n = mean_sample_size(data["nx"], data.mask)[:, None]
        spread = jnp.sqrt(n * sx**2 + bx**2)
        correlations = whiten(bx / spread)
        residual = jnp.eye(len(z)) - correlations @ correlations.T
        errors = spread / jnp.sqrt(n - data.count + 1)
        searched = _searched_q(bx, errors, residual, contrasts, whiten)
        found["conditional_f_gmm"] = searched / (data.count - len(z) + 1)
    return found


def steiger_test(data: Data, whiten: Whitening) -> dict[str, Array]:
    """Compare the variance that the variants explain in each exposure and in the outcome."""
    if "nx" not in data or "ny" not in data:
        return {}
    nx, r2_exposure = _explained(data, "x", whiten)
    ny, r2_outcome = _explained(data, "y", whiten)
    gap = jnp.arctanh(jnp.sqrt(r2_exposure)) - jnp.arctanh(jnp.sqrt(r2_outcome))
    z = gap / jnp.sqrt(1 / (nx - 3) + 1 / (ny - 3))
    return {
        "r2_exposure": r2_exposure,
        "r2_outcome": r2_outcome,
        "steiger_z": z,
        "steiger_p_value": normal_p(z),
    }


def _explained(data: Data, trait: str, whiten: Whitening) -> tuple[Array, Array]:
    """A trait's mean sample size, which also stands in for missing ones, and its R²."""
    mean = mean_sample_size(data[f"n{trait}"], data.mask)
    n = jnp.where(data[f"n{trait}"] > 0, data[f"n{trait}"], mean)
    z = data[f"b{trait}"] / data[f"s{trait}"]
    correlations = data.masked(z / jnp.sqrt(z**2 + n - 2))
    return mean, (whiten(correlations.T) ** 2).sum(axis=-1)


def _contrasts(bx: Float[Array, "exposure variant"]) -> Float[Array, "exposure exposure"]:
    """Row k turns the exposures into the residual of exposure k, regressed on the others.

    The rows of one inverse hold all these regressions.
    """
    inverse = invert(_gram(bx))
    return inverse / jnp.diag(inverse)[:, None]


def _gram(rows: Float[Array, "exposure variant"]) -> Float[Array, "exposure exposure"]:
    """With a ridge, so that exactly collinear exposures have a conditional F of zero, not NaN."""
    return cross_products(rows, rows) * (1 + _RIDGE * jnp.eye(len(rows)))


def _searched_q(
    bx: Float[Array, "exposure variant"],
    sx: Float[Array, "exposure variant"],
    covariance: Float[Array, "exposure exposure"],
    starts: Float[Array, "exposure exposure"],
    whiten: Whitening,
) -> Float[Array, " exposure"]:
    """Per exposure, Cochran's Q for its regression on the others, after a downhill search.

    The slopes move from `starts` towards and past the weighted regression's, for as long as Q
    falls. Q's global minimum would not do: it is the same for every exposure.

    Args:
        covariance: That of the errors of `bx`, once they are divided by `sx`.
    """
    lengths = jnp.array(_STEP_LENGTHS)[:, None]

    def one_exposure(exposure: Array) -> Array:
        start = starts[exposure]
        errors = start[:, None] * sx
        mixed = combine(covariance, errors)
        variances = (errors * mixed).sum(axis=0)
        unit = jnp.eye(len(bx))[exposure]
        target = jnp.linalg.solve(_gram(whiten(bx / jnp.sqrt(variances))), unit)
        step = target / target[exposure] - start
        # Along the step, the residuals are linear and their variances quadratic.
        moved = step[:, None] * sx
        linear, square = 2 * moved * mixed, moved * combine(covariance, moved)
        variances += lengths * linear.sum(axis=0) + lengths**2 * square.sum(axis=0)
        residuals = combine(start, bx) + lengths * combine(step, bx)
        q = (whiten(residuals / jnp.sqrt(variances)) ** 2).sum(axis=1)
        return q[jnp.cumprod(jnp.diff(q) < 0).sum()]

    return jax.lax.map(one_exposure, jnp.arange(len(bx)))
