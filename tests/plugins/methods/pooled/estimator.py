import jax.numpy as jnp

from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.kernel.estimator import Estimate, Estimator


class Pooled(Estimator):
    """The ratio of the summed effects."""

    mr = MRMethod(
        title="Pooled ratio",
        default=True,
        assumption="pleiotropy cancels in the sum",
        citation="A paper on pooling.",
    )
    columns = MR_COLUMNS

    widening: float = 1.0

    def estimate(self, data, key):
        strength = data.sum(jnp.abs(data["bx"]))
        theta = data.sum(jnp.sign(data["bx"]) * data["by"]) / strength
        return Estimate(
            theta,
            self.widening * jnp.sqrt(data.sum(data["sy"] ** 2)) / strength,
            statistics={"strength": strength},
            per_row={"pleiotropy": data["by"] - theta * data["bx"]},
        )
