"""Priors on the covariance of the errors, whose off-diagonal entries are hidden confounding.

The sampler updates one error at a time. It draws that error's covariances with the others, and then
its conditional variance given them.
"""

from abc import abstractmethod
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from mendelax.kernel import priors
from mendelax.plugins.network.coefficient_priors import Declarations, PriorState

Scalar = Float[Array, ""]
ByTrait = Float[Array, " trait"]
Covariance = Float[Array, "trait trait"]


class ErrorPrior(eqx.Module):
    """A prior on the error covariance.

    Attributes:
        names: Those of its parameters.
        confounded: Errors may be correlated.
        has_links: Each covariance has an indicator of whether that pair is confounded.
    """

    names: eqx.AbstractClassVar[tuple[str, ...]]
    confounded: ClassVar[bool] = True
    has_links: ClassVar[bool] = False

    @abstractmethod
    def declare(self, traits: int) -> Declarations:
        """The distribution of each of its parameters, for this many traits."""

    @abstractmethod
    def matrix(self, state: PriorState) -> Covariance:
        """The covariance that a state stands for."""

    @abstractmethod
    def state(self, matrix: Covariance, uniforms: Covariance) -> PriorState:
        """The state with this covariance. Anything else in it is drawn given the covariance."""

    @abstractmethod
    def variance_shape(self, n: Scalar, traits: int) -> Scalar:
        """The shape of the gamma variate that `variance` takes, for `n` people."""

    @abstractmethod
    def variance(
        self, old: Scalar, squares: Scalar, slopes: ByTrait, gamma: Scalar, uniform: Scalar
    ) -> Scalar:
        """Draw one error's variance, conditional on the other errors.

        Args:
            old: Its current value.
            squares: The residual sum of squares of this error on the others.
            slopes: The slopes of that regression.
            gamma, uniform: Random numbers.

        Returns:
            The new value.
        """

    def precision(self, others_precision: Covariance, variance: Scalar) -> Covariance:
        """The prior precision of one error's covariances, apart from what its links add.

        Args:
            others_precision: The inverse covariance of the other errors, with zeros in this
                error's row and column.
            variance: This error's conditional variance.
        """
        raise NotImplementedError

    def link_precisions(
        self, column: ByTrait, uniforms: Float[Array, "2 trait"]
    ) -> Float[Array, "2 trait"]:
        """What the links add to `precision`.

        Args:
            column: One error's current covariances.
            uniforms: Random numbers.

        Returns:
            A row for links drawn given `column`, and one for links proposed from their prior.
        """
        return jnp.zeros((2, len(column)))

    def current_link_precisions(self, state: PriorState) -> Covariance:
        """What the links of a state add to `precision`, for every error."""
        return jnp.zeros_like(self.matrix(state))

    def describe(self, state: PriorState) -> PriorState:
        """What is reported beside the covariance."""
        return {}


class Diagonal(ErrorPrior):
    """Independent errors, with inverse gamma variances."""

    names: ClassVar[tuple[str, ...]] = ("variances",)
    confounded: ClassVar[bool] = False

    shape: float
    rate: float

    def declare(self, traits: int) -> Declarations:
        return {"variances": priors.InverseGamma(jnp.full(traits, self.shape), self.rate)}

    def matrix(self, state: PriorState) -> Covariance:
        return jnp.diag(state["variances"])

    def state(self, matrix: Covariance, uniforms: Covariance) -> PriorState:
        return {"variances": jnp.diag(matrix)}

    def variance_shape(self, n: Scalar, traits: int) -> Scalar:
        return self.shape + n / 2

    def variance(
        self, old: Scalar, squares: Scalar, slopes: ByTrait, gamma: Scalar, uniform: Scalar
    ) -> Scalar:
        return (self.rate + squares / 2) / gamma


class InverseWishart(ErrorPrior):
    """Any covariance: one more degree of freedom than traits, and the identity as scale."""

    names: ClassVar[tuple[str, ...]] = ("matrix",)

    def declare(self, traits: int) -> Declarations:
        return {"matrix": priors.InverseWishart(traits + 1.0, jnp.eye(traits))}

    def matrix(self, state: PriorState) -> Covariance:
        return state["matrix"]

    def state(self, matrix: Covariance, uniforms: Covariance) -> PriorState:
        return {"matrix": matrix}

    def variance_shape(self, n: Scalar, traits: int) -> Scalar:
        return n / 2 + traits

    def variance(
        self, old: Scalar, squares: Scalar, slopes: ByTrait, gamma: Scalar, uniform: Scalar
    ) -> Scalar:
        return (squares + 1 + slopes @ slopes) / 2 / gamma

    def precision(self, others_precision: Covariance, variance: Scalar) -> Covariance:
        return others_precision @ others_precision / variance


class Sparse(ErrorPrior):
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

    def declare(self, traits: int) -> Declarations:
        return {
            "variances": priors.Exponential(jnp.full(traits, self.penalty / 2)),
            "links": priors.Bernoulli(jnp.full(traits * (traits - 1) // 2, self.weight)),
            "covariances": lambda state: priors.Normal(
                0, jnp.where(state["links"], self.slab, self.spike) ** 0.5
            ),
        }

    def matrix(self, state: PriorState) -> Covariance:
        traits, pairs = len(state["variances"]), len(state["covariances"])
        place = np.zeros((traits, traits), int)
        place[np.triu_indices(traits, 1)] = traits + np.arange(pairs)
        place += place.T + np.diag(np.arange(traits))
        return jnp.concatenate([state["variances"], state["covariances"]])[place]

    def state(self, matrix: Covariance, uniforms: Covariance) -> PriorState:
        upper = np.triu_indices(len(matrix), 1)
        links = (uniforms < self._probability(matrix)).astype(int)
        return {"variances": jnp.diag(matrix), "links": links[upper], "covariances": matrix[upper]}

    def variance_shape(self, n: Scalar, traits: int) -> Scalar:
        return n / 2 - 1

    def variance(
        self, old: Scalar, squares: Scalar, slopes: ByTrait, gamma: Scalar, uniform: Scalar
    ) -> Scalar:
        # A Metropolis step that proposes from the likelihood. It is cheaper than an exact draw.
        new = squares / 2 / gamma
        return jnp.where(jnp.log(uniform) < self.penalty * (old - new) / 2, new, old)

    def precision(self, others_precision: Covariance, variance: Scalar) -> Covariance:
        return self.penalty * others_precision

    def link_precisions(
        self, column: ByTrait, uniforms: Float[Array, "2 trait"]
    ) -> Float[Array, "2 trait"]:
        chances = jnp.stack([self._probability(column), jnp.full_like(column, self.weight)])
        return jnp.where(uniforms < chances, 1 / self.slab, 1 / self.spike)

    def current_link_precisions(self, state: PriorState) -> Covariance:
        precisions = jnp.where(state["links"], 1 / self.slab, 1 / self.spike)
        return self.matrix(state | {"covariances": precisions})

    def describe(self, state: PriorState) -> PriorState:
        return {"link_probability": self._probability(self.matrix(state))}

    def _probability(self, covariance: Float[Array, " *pair"]) -> Float[Array, " *pair"]:
        """Of the slab, given a covariance."""
        at_zero = np.log(self.weight / (1 - self.weight) * (self.spike / self.slab) ** 0.5)
        return jax.nn.sigmoid(at_zero + covariance**2 * (1 / self.spike - 1 / self.slab) / 2)
