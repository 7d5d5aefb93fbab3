"""Affine maps that standardise a posterior, and the weighted moments they are fitted from."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

_Points = Float[Array, "... dimension"]


class Frame(NamedTuple):
    """Maps standard coordinates z to positions `centre + factor @ z`.

    Attributes:
        centre: Where z = 0 lies.
        factor: A lower-triangular matrix, or the diagonal of one.
    """

    centre: Float[Array, " dimension"]
    factor: Float[Array, "dimension ..."]

    @property
    def is_dense(self) -> bool:
        """Whether `factor` is a matrix."""
        return self.factor.ndim == 2

    @property
    def spreads(self) -> Array:
        """The SD of each coordinate of the position, if z is standard normal."""
        return jnp.sqrt((self.factor**2).sum(axis=1)) if self.is_dense else self.factor

    @property
    def log_volume(self) -> Array:
        """The log determinant of `factor`."""
        return jnp.log(jnp.diag(self.factor) if self.is_dense else self.factor).sum()

    @property
    def inverse(self) -> Array:
        """The inverse of a dense `factor`."""
        return solve_triangular(self.factor, jnp.eye(len(self.centre)), lower=True)

    def place(self, standard: _Points) -> _Points:
        """From standard coordinates to positions."""
        return self.centre + (standard @ self.factor.T if self.is_dense else standard * self.factor)

    def standardise(self, positions: _Points) -> _Points:
        """From positions to standard coordinates."""
        if not self.is_dense:
            return (positions - self.centre) / self.factor
        return (positions - self.centre) @ self.inverse.T


def weighted_moments(
    points: Float[Array, "draw dimension"], weights: Float[Array, " draw"]
) -> tuple[Array, Array]:
    """The mean and covariance under weights that sum to one."""
    mean = weights @ points
    centred = points - mean
    return mean, (centred * weights[:, None]).T @ centred


def fit_frame(points: Float[Array, "draw dimension"], weights: Float[Array, " draw"]) -> Frame:
    """The map that gives these weighted points a mean of zero and an identity covariance."""
    mean, covariance = weighted_moments(points, weights)
    rounding = 100 * jnp.finfo(points.dtype).eps
    return Frame(mean, jnp.linalg.cholesky(covariance + rounding * jnp.diag(jnp.diag(covariance))))


def standard_log_density(standard: _Points) -> Array:
    """The log density of the standard normal, over the last axis."""
    return -0.5 * ((standard**2).sum(axis=-1) + standard.shape[-1] * jnp.log(2 * jnp.pi))
