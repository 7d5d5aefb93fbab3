"""How strongly the variants predict each exposure, and whether more strongly than the outcome."""

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.genetics.effects import mean_sample_size
from mendelax.genetics.regression import Whitening, combine, least_squares, normal_p
from mendelax.kernel.data import Data

_STEP_LENGTHS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)


def f_statistics(data: Data, whiten: Whitening) -> dict[str, Array]:
    """The mean F, and the conditional F in the conventions of MVMR and MendelianRandomization."""
    z = data.masked(data["bx"] / data["sx"]).T
    found = {"mean_f": (z**2).sum(axis=1) / data.count}
    if len(z) == 1:
        return found | {"conditional_f": (whiten(z) ** 2).sum(axis=1) / data.count}
    bx, sx = data.masked(data["bx"]).T, data["sx"].T
    plain = _unexplained(bx, sx, jnp.eye(len(z)), whiten, search=False)
    found["conditional_f"] = plain / data.count
    if "nx" in data:
        n = mean_sample_size(data["nx"], data.mask)[:, None]
        spread = jnp.sqrt(n * sx**2 + bx**2)
        correlations = whiten(bx / spread)
        residual = jnp.eye(len(z)) - correlations @ correlations.T
        errors = spread / jnp.sqrt(n - data.count + 1)
        searched = _unexplained(bx, errors, residual, whiten, search=True)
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


def _unexplained(bx: Array, sx: Array, covariance: Array, whiten: Whitening, search: bool) -> Array:
    """Per exposure, Cochran's Q for its unweighted regression on the others.

    Args:
        covariance: That of the errors of `bx`, once they are divided by `sx`.
        search: Move the slopes towards and past the weighted regression's, for as long as Q
            falls. Q's global minimum would not do: it is the same for every exposure.
    """

    def weighted(contrast: Array) -> Array:
        errors = contrast[:, None] * sx
        return whiten(bx / jnp.sqrt((errors * combine(covariance, errors)).sum(axis=0)))

    def q(contrast: Array) -> Array:
        return (combine(contrast, weighted(contrast)) ** 2).sum()

    def one_exposure(exposure: Array) -> Array:
        def regress(rows: Array) -> Array:
            rows = jnp.roll(rows, -exposure, axis=0)
            return jnp.roll(jnp.append(1, -least_squares(rows[1:], rows[0]).coefficients), exposure)

        start = regress(bx)
        if not search:
            return q(start)
        step = regress(weighted(start)) - start
        along = jax.lax.map(lambda length: q(start + length * step), jnp.array(_STEP_LENGTHS))
        return along[jnp.cumprod(jnp.diff(along) < 0).sum()]

    return jax.lax.map(one_exposure, jnp.arange(len(bx)))
