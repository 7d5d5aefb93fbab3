"""The sufficient statistics of a network, laid out for its equations."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from mendelax.kernel.data import Data
from mendelax.plugins.network.rgm.algebra import eliminate


def prepared(data: Data, covariate_variance: float) -> Data:
    """Add what the likelihood and the sweep read.

    `gram` holds the sums of products of the traits and instruments, less what the covariates
    explain. `slots` is the variable in each slot of each equation, and `used` marks the real ones.
    """
    data = data if "moments" in data else _with_moments(data)
    n, own, traits = data["n"], data["own"], len(data["own"])
    crossed = n * data.constants.get("covariate_cross", jnp.zeros((len(data["moments"]), 0)))
    inner = n * data.constants.get("covariate_moments", jnp.zeros((0, 0)))
    precision = inner + jnp.eye(len(inner)) / covariate_variance
    log_determinant, inverse = eliminate(precision)
    gram = n * data["moments"] - crossed @ inverse @ crossed.T
    slots = jnp.hstack([np.tile(np.arange(traits), (traits, 1)), (traits + own) * (own >= 0)])
    used = jnp.hstack([~np.eye(traits, dtype=bool), own >= 0])
    log_volume = n * jnp.log(2 * jnp.pi) + log_determinant + len(inner) * np.log(covariate_variance)
    return data.with_constants(
        gram=gram,
        slots=slots,
        used=used,
        slot_grams=gram[slots[:, :, None], slots[:, None]] * (used[:, :, None] & used[:, None]),
        slot_products=jnp.take_along_axis(gram[:traits], slots, axis=1) * used,
        covariate_slopes=crossed @ inverse,
        covariate_variances=jnp.diag(inverse),
        log_constant=-traits * log_volume / 2,
    )


def is_standardised(data: Data) -> Array:
    """Whether the data are close enough to centred and scaled for the model's priors."""
    if "table" not in data:
        return jnp.asarray(True)
    mean, square = data.mean(data["table"]), data.mean(data["table"] ** 2)
    traits = square[: len(data["own"])]
    centred = (mean**2 <= 0.01 * (square - mean**2)).all()
    return centred & (traits >= 0.01).all() & (traits <= 100).all()


def _with_moments(data: Data) -> Data:
    none = jnp.zeros((data.size, 0))
    instruments, covariates = (
        data.columns.get(name, none) for name in ("instruments", "covariates")
    )
    traits, count = data["traits"].shape[1], instruments[0].size
    every = np.arange(count) if count else np.array([-1])
    own = every.reshape(traits, -1) if instruments.ndim == 3 else np.tile(every, (traits, 1))
    table = jnp.column_stack([data["traits"], instruments.reshape(data.size, count), covariates])
    moments, split = data.masked(table).T @ table / data.count, traits + count
    return data.with_columns(table=table).with_constants(
        n=data.count.astype(table.dtype),
        own=jnp.asarray(own),
        moments=moments[:split, :split],
        covariate_cross=moments[:split, split:],
        covariate_moments=moments[split:, split:],
    )
