"""A per-variant model for `scan --model`, which also shows how to write one."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mendelax.kernel import priors
from mendelax.kernel.data import Data, DataSets, Row
from mendelax.kernel.model import Model, Parameters
from mendelax.kernel.settings import require


class SharedEffect(Model):
    """A variant's effects on the traits, in their SDs, scattered around one mean.

    Attributes:
        mean_sd, spread_sd: The scales of the priors on the mean and on the effects' SD.
    """

    columns = ("beta", "se", "correlation")

    mean_sd: float = 0.05
    spread_sd: float = 0.05

    def __check_init__(self) -> None:
        require(min(self.mean_sd, self.spread_sd) > 0, "mean_sd and spread_sd must be above 0.")

    def maximum_rows(self, sets: DataSets) -> float:
        return 1

    def parameters(self, data: Data) -> dict:
        return {"mean": priors.Normal(0, self.mean_sd), "spread": priors.HalfNormal(self.spread_sd)}

    def prepare(self, data: Data) -> Data:
        """Rotate the effects once to axes on which they are independent, whatever the spread."""
        se = data["se"][0]
        correlation = data["correlation"].reshape(-1, len(se), len(se))[0]
        variances, axes = jnp.linalg.eigh(correlation * jnp.outer(se, se))
        return data.with_constants(variances=variances, axes=axes)

    def log_likelihood(self, p: Parameters, row: Row) -> Array:
        return self._rotated(p, row).log_prob(row["beta"] @ row["axes"]).sum()

    def simulate(self, key: Array, p: Parameters, row: Row) -> Row:
        return {"beta": row["axes"] @ self._rotated(p, row).sample(key)}

    def _rotated(self, p: Parameters, row: Row) -> Any:
        scale = jnp.sqrt(row["variances"] + p["spread"] ** 2)
        return priors.Normal(p["mean"] * row["axes"].sum(axis=0), scale)
