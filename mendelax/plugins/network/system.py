"""The equations y = A y + B x + e as matrices, their sufficient statistics, and starting values.

Every equation has a slot for each trait and for as many instruments as any trait has. The slots
that it does not use (its own trait, and padding) follow their prior and never meet the data, so
that all equations have one shape.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float, Int

from mendelax.genetics.regression import invert_with_log_determinant
from mendelax.kernel.data import Data
from mendelax.kernel.model import Parameters
from mendelax.plugins.network.coefficient_priors import CoefficientPrior, PriorState
from mendelax.plugins.network.error_priors import ErrorPrior

Value = TypeVar("Value")

_SQUARINGS = 10
# In standard errors, so that chains that agree have forgotten where they began.
_SCATTER = 2.0
_STABLE_RADIUS = 0.9


class NetworkPriors(NamedTuple):
    """The three priors of a network. A parameter is called after its prior, as in `edge_scale`.

    Attributes:
        selects_instruments: The instruments' prior decides which of them are in the model.
        stable: The prior is restricted to a spectral radius below one.
        candidates: How many of each equation's last slots hold instruments from outside the map.
    """

    edge: CoefficientPrior
    instrument: CoefficientPrior
    error: ErrorPrior
    selects_instruments: bool
    stable: bool
    candidates: int

    @property
    def by_name(self) -> dict[str, CoefficientPrior | ErrorPrior]:
        return {"edge": self.edge, "instrument": self.instrument, "error": self.error}

    def coefficients(self, p: Parameters, data: Data) -> Float[Array, "trait slot"]:
        """A, beside each trait's own part of B, with zeros in the slots that are not used."""
        edges = self.edge.effect(parameters_of(p, "edge"))
        instruments = self.instrument.effect(parameters_of(p, "instrument"))
        return jnp.where(data["used"], jnp.hstack([edges, instruments]), 0)

    def covariance(self, p: Parameters) -> Float[Array, "trait trait"]:
        """That of the errors."""
        return self.error.matrix(parameters_of(p, "error"))


def parameters_of(p: Parameters, name: str) -> PriorState:
    """The parameters of the prior called `name`, under its own names for them."""
    prefix = f"{name}_"
    return {key.removeprefix(prefix): value for key, value in p.items() if key.startswith(prefix)}


def with_prefix(name: str, state: Mapping[str, Value]) -> dict[str, Value]:
    """The reverse of `parameters_of`."""
    return {f"{name}_{key}": value for key, value in state.items()}


def solve_lower(
    matrix: Float[Array, "row row"], columns: Float[Array, " row *column"]
) -> tuple[Float[Array, "row row"], Float[Array, " row *column"]]:
    """The Cholesky factor L of a matrix, and L⁻¹ times some columns."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return factor, solve_triangular(factor, columns, lower=True)


def solve_upper(
    factor: Float[Array, "row row"], columns: Float[Array, " row *column"]
) -> Float[Array, " row *column"]:
    """L⁻ᵀ times some columns, which completes the solution that `solve_lower` began."""
    return solve_triangular(factor, columns, lower=True, trans="T")


def residual_weights(
    coefficients: Float[Array, "trait slot"], data: Data
) -> Float[Array, "trait variable"]:
    """[I - A, -B], which takes the traits and instruments to the errors."""
    traits, variables = len(coefficients), len(data["gram"])
    rows = jnp.arange(traits)[:, None]
    return jnp.eye(traits, variables).at[rows, data["slots"]].add(-coefficients)


def spectral_radius(edges: Float[Array, "trait trait"]) -> Float[Array, ""]:
    """By Gelfand's formula at the power 1,024, as a GPU has no general eigenvalue routine."""

    def square(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        power, log_radius = state
        size = jnp.maximum(jnp.abs(power).max(), 1e-100)
        return (power / size) @ (power / size), log_radius + jnp.log(size) * 0.5**step

    return jnp.exp(lax.fori_loop(0, _SQUARINGS + 1, square, (edges, jnp.zeros(())))[1])


def with_sufficient_statistics(data: Data, covariate_variance: float) -> Data:
    """Add what the likelihood and the sweep read, with the covariates' effects integrated out.

    Args:
        data: The constants of `Moments.constants`, or columns from which to compute them.
        covariate_variance: The prior variance of a covariate's effect, over that of the error.

    Returns:
        The data, with these constants among others. `gram` holds the sums of products of the
        traits and instruments, less what the covariates explain. `slots` is the variable in each
        slot of each equation, and `used` marks the real ones. `slot_grams` and `slot_products` are
        the parts of `gram` that each equation's regression needs.
    """
    data = data if "moments" in data else _with_moments(data)
    n, own, traits = data["n"], data["own"], len(data["own"])
    if "candidates" in data:
        own = jnp.hstack([own, data["candidates"]])
    crossed = n * data.constants.get("covariate_cross", jnp.zeros((len(data["moments"]), 0)))
    inner = n * data.constants.get("covariate_moments", jnp.zeros((0, 0)))
    precision = inner + jnp.eye(len(inner)) / covariate_variance
    inverse, log_determinant = invert_with_log_determinant(precision)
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


def is_standardised(data: Data) -> Bool[Array, ""]:
    """Whether the data are close enough to centred and scaled for the model's priors."""
    if "table" not in data:
        return jnp.asarray(True)
    mean, square = data.mean(data["table"]), data.mean(data["table"] ** 2)
    traits = square[: len(data["own"])]
    centred = (mean**2 <= 0.01 * (square - mean**2)).all()
    return centred & (traits >= 0.01).all() & (traits <= 100).all()


def _with_moments(data: Data) -> Data:
    """The constants of `Moments.constants`, from columns with a row per person."""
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


def starting_point(priors: NetworkPriors, data: Data, key: Array) -> Parameters:
    """A point near the two-stage least squares estimate. It is stable if the instruments allow."""
    traits, slots = data["used"].shape
    keys = jax.random.split(key, 3)
    normals = jax.random.normal(keys[0], (2, traits, slots))
    explained, used = _first_stage(priors, data, normals[0, :, traits:])
    # With all the candidates in, the edges might not be identified. The first fits the map worst.
    used &= np.arange(slots) <= slots - priors.candidates
    centre, scatter = jax.vmap(_second_stage, in_axes=(None, 0, 0, 0, 0))(
        explained, jnp.arange(traits), data["slots"], used, normals[1]
    )
    drawn = centre + _SCATTER * scatter
    radii = jax.vmap(spectral_radius)(jnp.stack([centre, drawn])[:, :, :traits])
    shrink = (priors.stable | (radii[0] < 1)) & (radii[1] > _STABLE_RADIUS)
    drawn *= jnp.where(shrink & (jnp.arange(slots) < traits), _STABLE_RADIUS / radii[1], 1)
    p = with_prefix("edge", priors.edge.start(drawn[:, :traits], jnp.asarray(0.1), keys[1]))
    p |= with_prefix(
        "instrument", priors.instrument.start(drawn[:, traits:], data["n"] ** -0.5, keys[2])
    )
    weights = residual_weights(priors.coefficients(p, data), data)
    covariance = weights @ data["gram"] @ weights.T / data["n"]
    return p | with_prefix("error", priors.error.state(covariance, jnp.full_like(covariance, 0.5)))


def _first_stage(
    priors: NetworkPriors, data: Data, normals: Float[Array, "trait instrument_slot"]
) -> tuple[Float[Array, "variable variable"], Bool[Array, "trait slot"]]:
    """The sums of products of what the instruments explain, and the slots to start with.

    Selected instruments start on the trait that they move most. Of the mirrored solutions, that
    is the one whose effects fade along each path.
    """
    gram, used, traits = data["gram"], data["used"], len(normals)
    if len(gram) == traits:
        return jnp.zeros_like(gram), used
    slopes = solve_upper(
        *solve_lower(gram[traits:, traits:] + jnp.eye(len(gram) - traits), gram[traits:])
    )
    if priors.selects_instruments:
        rows, own = jnp.arange(traits)[:, None], jnp.maximum(data["own"], 0)
        sizes = jnp.abs(slopes[own, rows] + normals * data["n"] ** -0.5) * used[:, traits:]
        largest = jnp.zeros(len(slopes)).at[own].max(sizes)
        used = used & jnp.hstack([used[:, :traits], sizes >= largest[own]])
    return gram[:, traits:] @ slopes, used


def _second_stage(
    explained: Float[Array, "variable variable"],
    trait: Int[Array, ""],
    slots: Int[Array, " slot"],
    used: Bool[Array, " slot"],
    normals: Float[Array, " slot"],
) -> tuple[Float[Array, " slot"], Float[Array, " slot"]]:
    """One equation's estimate, and a draw of its error. A ridge keeps both finite."""
    precision = explained[slots][:, slots] * jnp.outer(used, used) + 4 * jnp.eye(len(slots))
    factor, white = solve_lower(precision, explained[trait, slots] * used)
    centre, error = solve_upper(factor, jnp.column_stack([white, normals])).T
    return centre, error * used
