"""Weighted least squares of outcome effects on exposure effects, shared by the estimators.

Arrays here have the variants on their last axis, and zeros for variants that are left out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import betainc, erfc, gammaln, xlogy
from jaxtyping import Bool, Float

COLLINEAR = "[collinear-exposures] the exposure effects are zero or collinear"
SINGULAR_LD = "[singular-ld] the LD matrix is not positive definite"

# Past this variance inflation, rounding leaves fewer than six digits of the answer.
_MOST_INFLATION = 1e10
# Beyond this many exposures, a library's matrix product beats a sum that XLA fuses.
_MOST_FUSED = 8


class Regression(NamedTuple):
    """A fit with known error variances. Where the design is collinear, its numbers are NaN.

    Attributes:
        q: The weighted sum of squared residuals, Cochran's Q.
        collinear: The design is singular to working precision.
    """

    coefficients: Float[Array, " term"]
    covariance: Float[Array, "term term"]
    residuals: Float[Array, " variant"]
    q: Float[Array, ""]
    collinear: Bool[Array, ""]

    @property
    def se(self) -> Array:
        return jnp.sqrt(jnp.diag(self.covariance))


class Deletions(NamedTuple):
    """The fits that leave out one variant each.

    Attributes:
        residuals: Each variant's residual from the fit without it.
        residual_variances: Their variances, which include that fit's error.
    """

    coefficients: Float[Array, "term variant"]
    se: Float[Array, "term variant"]
    q: Float[Array, " variant"]
    residuals: Float[Array, " variant"]
    residual_variances: Float[Array, " variant"]


class Whitening(NamedTuple):
    """Makes correlated variants independent.

    Attributes:
        factor: The Cholesky factor of the LD matrix; None if there is no such matrix.
    """

    factor: Float[Array, "variant variant"] | None = None

    @classmethod
    def of(cls, ld: Array | None) -> "Whitening":
        return cls(None if ld is None else jnp.linalg.cholesky(ld))

    def __call__(self, z_scores: Array) -> Array:
        if self.factor is None:
            return z_scores
        return solve_triangular(self.factor, z_scores.T, lower=True).T

    def given_the_rest(self, whitened: Array) -> Array:
        """From whitened values, each variant's own part: what the others do not predict."""
        if self.factor is None:
            return whitened
        unmixing = solve_triangular(self.factor, jnp.eye(len(self.factor)), lower=True)
        return whitened @ unmixing / jnp.linalg.norm(unmixing, axis=0)

    @property
    def singular(self) -> Array:
        """Some variant is all but determined by the others."""
        if self.factor is None:
            return jnp.array(False)
        return ~(jnp.diag(self.factor) ** 2 > 1 / _MOST_INFLATION).all()


def regression_footprint(rows: int) -> int:
    """A fit's weight in a chunk: enough that a chunk of LD matrices stays under 40 MB."""
    return max(rows, rows**2 // 128)


def combine(coefficients: Array, rows: Array) -> Array:
    """`coefficients @ rows` over a short axis, in a form that XLA fuses with its neighbours."""
    if rows.ndim == 2 and len(rows) > _MOST_FUSED:
        return coefficients @ rows
    return (coefficients[..., None] * rows).sum(axis=-2)


def cross_products(left: Array, right: Array) -> Array:
    """`left @ right.T`, likewise."""
    if len(right) > _MOST_FUSED:
        return left @ right.T
    return (left[:, None] * right).sum(axis=-1)


def invert(matrix: Float[Array, "row row"]) -> Float[Array, "row row"]:
    """The inverse of a symmetric positive definite matrix."""
    return invert_with_log_determinant(matrix)[0]


def invert_with_log_determinant(
    matrix: Float[Array, "row row"],
) -> tuple[Float[Array, "row row"], Float[Array, ""]]:
    """Invert a symmetric matrix by the sweep operator.

    Over a batch of small matrices this vectorises, where LAPACK would loop.

    Returns:
        The inverse, and the log determinant, which is NaN unless the matrix is positive definite.
    """
    if len(matrix) <= 1:
        return 1 / matrix, jnp.log(matrix).sum()

    def sweep(swept: Array, index: Array) -> tuple[Array, Array]:
        row, pivot = swept[index], swept[index, index]
        here = jnp.arange(len(swept)) == index
        edge = jnp.where(here, -1, row)
        kept = jnp.where(here[:, None] | here, 0, swept)
        return kept - edge[:, None] * edge / pivot, jnp.log(pivot)

    swept, log_pivots = jax.lax.scan(sweep, matrix, jnp.arange(len(matrix)))
    return -swept, log_pivots.sum()


def least_squares(
    design: Float[Array, "term variant"], response: Float[Array, " variant"]
) -> Regression:
    """Regress a response on some terms, with no intercept.

    Args:
        design: The terms, each divided by the response's standard errors.
        response: Divided likewise, so that its errors have unit variance.

    Returns:
        The coefficients with their covariance, and the residuals.
    """
    gram = cross_products(design, design)
    inverse = invert(gram)
    inflation = jnp.diag(inverse) * jnp.diag(gram)
    collinear = ~((inflation > 0) & (inflation < _MOST_INFLATION)).all()
    covariance = jnp.where(collinear, jnp.nan, inverse)
    coefficients = (covariance * (design * response).sum(axis=-1)).sum(axis=-1)
    residuals = response - combine(coefficients, design)
    return Regression(coefficients, covariance, residuals, (residuals**2).sum(), collinear)


def leave_one_out(
    fit: Regression, design: Float[Array, "term variant"], residuals: Float[Array, " variant"]
) -> Deletions:
    """Update a fit for the deletion of each variant in turn.

    Args:
        fit: What `least_squares` gave for this design.
        design: The terms of that fit.
        residuals: Each variant's own part of the fit's residuals.

    Returns:
        The fits. A variant that the fit cannot do without gets NaN.
    """
    influence = combine(fit.covariance, design)
    free = 1 - (influence * design).sum(axis=0)
    variances = jnp.where(free > 1 / _MOST_INFLATION, 1 / free, jnp.nan)
    deleted = residuals * variances
    return Deletions(
        fit.coefficients[:, None] - influence * deleted,
        jnp.sqrt(jnp.diag(fit.covariance)[:, None] + influence**2 * variances),
        jnp.maximum(fit.q - residuals * deleted, 0),
        deleted,
        variances,
    )


def residual_sd(q: Array, df: Array) -> Array:
    """The factor by which residuals exceed their standard errors; one if the fit is exact."""
    return jnp.where(df > 0, jnp.sqrt(q / df), 1)


def heterogeneity(fit: Regression, df: Array) -> dict[str, Array]:
    """Cochran's Q, its p-value, and I², the share of Q beyond chance."""
    p_value = _chi_squared_p(fit.q, df, most_df=len(fit.residuals))
    return {"q": fit.q, "q_p_value": p_value, "i2": i_squared(fit.q, df)}


def i_squared(q: Array, df: Array) -> Array:
    return jnp.where(df > 0, jnp.maximum(1 - df / q, 0), jnp.nan)


def _chi_squared_p(statistic: Array, df: Array, most_df: int) -> Array:
    """The finite series for a whole `df`, which compiles far faster than `gammaincc`."""
    half, powers = statistic / 2, df / 2 - 1 - jnp.arange(most_df // 2)
    terms = jnp.exp(xlogy(powers, half) - half - gammaln(powers + 1))
    tail = jnp.where(powers >= 0, terms, 0).sum() + df % 2 * erfc(jnp.sqrt(half))
    return jnp.where(df > 0, jnp.minimum(tail, 1), jnp.nan)


def normal_p(z: Array) -> Array:
    return erfc(jnp.abs(z) * 0.5**0.5)


def student_p(t: Array, df: Array) -> Array:
    return betainc(df / 2, 0.5, df / (df + t**2))
