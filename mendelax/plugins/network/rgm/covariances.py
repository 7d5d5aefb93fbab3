"""Priors on the covariance of the errors, whose off-diagonal entries are hidden confounding.

The sampler sees one column at a time: the covariances w of one error with the others, and its
variance v given them. `inverse` is always the inverse covariance of those others, with zeros in
the row and column that are left out.
"""

from abc import abstractmethod
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mendelax.kernel import priors
from mendelax.plugins.network.rgm.coefficients import State


class AbstractErrors(eqx.Module):
    """A prior on the error covariance.

    Attributes:
        names: Those of its parameters.
        confounded: Errors may be correlated.
        has_links: Each covariance has an indicator.
    """

    names: eqx.AbstractClassVar[tuple[str, ...]]
    confounded: ClassVar[bool] = True
    has_links: ClassVar[bool] = False

    @abstractmethod
    def declare(self, traits: int) -> dict[str, Any]:
        """The priors by name. One that is a function takes this part's earlier parameters."""

    @abstractmethod
    def matrix(self, state: State) -> Array:
        """The covariance."""

    @abstractmethod
    def state(self, matrix: Array, uniforms: Array) -> State:
        """The state with this covariance. Anything else in it is drawn given the covariance."""

    @abstractmethod
    def variance_shape(self, n: Array, traits: int) -> Array:
        """The shape of the gamma variate that `variance` takes."""

    @abstractmethod
    def variance(self, old: Array, squares: Array, slopes: Array, gamma: Array, u: Array) -> Array:
        """A new v, from the residual sum of squares, the slopes on the other errors, and noise."""

    def precision(self, inverse: Array, variance: Array) -> Array:
        """The prior precision of w, apart from what its links add."""
        raise NotImplementedError

    def link_precisions(self, column: Array, uniforms: Array) -> Array:
        """What the links add to it: as drawn given w, and as proposed from their prior."""
        return jnp.zeros((2, len(column)))

    def describe(self, state: State) -> State:
        """What is reported beside the covariance."""
        return {}


class Diagonal(AbstractErrors):
    """Independent errors, with inverse gamma variances."""

    names: ClassVar[tuple[str, ...]] = ("variances",)
    confounded: ClassVar[bool] = False

    shape: float
    rate: float

    def declare(self, traits: int) -> dict[str, Any]:
        return {"variances": priors.InverseGamma(jnp.full(traits, self.shape), self.rate)}

    def matrix(self, state: State) -> Array:
        return jnp.diag(state["variances"])

    def state(self, matrix: Array, uniforms: Array) -> State:
        return {"variances": jnp.diag(matrix)}

    def variance_shape(self, n: Array, traits: int) -> Array:
        return self.shape + n / 2

    def variance(self, old: Array, squares: Array, slopes: Array, gamma: Array, u: Array) -> Array:
        return (self.rate + squares / 2) / gamma


class InverseWishart(AbstractErrors):
    """Any covariance: one more degree of freedom than traits, and the identity as scale."""

    names: ClassVar[tuple[str, ...]] = ("matrix",)

    def declare(self, traits: int) -> dict[str, Any]:
        return {"matrix": priors.InverseWishart(traits + 1.0, jnp.eye(traits))}

    def matrix(self, state: State) -> Array:
        return state["matrix"]

    def state(self, matrix: Array, uniforms: Array) -> State:
        return {"matrix": matrix}

    def variance_shape(self, n: Array, traits: int) -> Array:
        return n / 2 + traits

    def variance(self, old: Array, squares: Array, slopes: Array, gamma: Array, u: Array) -> Array:
        return (squares + 1 + slopes @ slopes) / 2 / gamma

    def precision(self, inverse: Array, variance: Array) -> Array:
        return inverse @ inverse / variance


class Sparse(AbstractErrors):
    """Each covariance is from a normal spike or slab (Wang, 2015).

    The likelihood rules out matrices that are not positive definite.

    Attributes:
        slab, spike: Their variances.
        weight: The slab's weight.
        penalty: Twice the rate of the exponential prior on each variance.
    """

    names: ClassVar[tuple[str, ...]] = ("variances", "links", "covariances")
    has_links: ClassVar[bool] = True

    slab: float
    spike: float
    weight: float
    penalty: float

    def declare(self, traits: int) -> dict[str, Any]:
        return {
            "variances": priors.Exponential(jnp.full(traits, self.penalty / 2)),
            "links": priors.Bernoulli(jnp.full(traits * (traits - 1) // 2, self.weight)),
            "covariances": lambda state: priors.Normal(
                0, jnp.where(state["links"], self.slab, self.spike) ** 0.5
            ),
        }

    def matrix(self, state: State) -> Array:
        traits, pairs = len(state["variances"]), len(state["covariances"])
        place = np.zeros((traits, traits), int)
        place[np.triu_indices(traits, 1)] = traits + np.arange(pairs)
        place += place.T + np.diag(np.arange(traits))
        return jnp.concatenate([state["variances"], state["covariances"]])[place]

    def state(self, matrix: Array, uniforms: Array) -> State:
        upper = np.triu_indices(len(matrix), 1)
        links = (uniforms < self._probability(matrix)).astype(int)
        return {"variances": jnp.diag(matrix), "links": links[upper], "covariances": matrix[upper]}

    def variance_shape(self, n: Array, traits: int) -> Array:
        return n / 2 - 1

    def variance(self, old: Array, squares: Array, slopes: Array, gamma: Array, u: Array) -> Array:
        # The likelihood proposes and the prior accepts, which spares an inverse Gaussian draw.
        new = squares / 2 / gamma
        return jnp.where(jnp.log(u) < self.penalty * (old - new) / 2, new, old)

    def precision(self, inverse: Array, variance: Array) -> Array:
        return self.penalty * inverse

    def link_precisions(self, column: Array, uniforms: Array) -> Array:
        chances = jnp.stack([self._probability(column), jnp.full_like(column, self.weight)])
        return jnp.where(uniforms < chances, 1 / self.slab, 1 / self.spike)

    def describe(self, state: State) -> State:
        return {"link_probability": self._probability(self.matrix(state))}

    def _probability(self, covariance: Array) -> Array:
        at_zero = np.log(self.weight / (1 - self.weight) * (self.spike / self.slab) ** 0.5)
        return jax.nn.sigmoid(at_zero + covariance**2 * (1 / self.spike - 1 / self.slab) / 2)
