"""The reciprocal graphical model y = A y + B x + C u + e, with C integrated out."""

from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from mendelax.genetics.regression import invert_with_log_determinant
from mendelax.kernel.data import Data, DataSets
from mendelax.kernel.model import ExactBlock, Model, Parameters, Starts
from mendelax.kernel.sampler import ChainDraws, Convergence
from mendelax.kernel.settings import require
from mendelax.plugins.network.coefficient_priors import (
    CoefficientPrior,
    Declarations,
    Horseshoe,
    MapWithExceptions,
    PointMass,
    SpikeAndSlab,
    Threshold,
)
from mendelax.plugins.network.error_priors import Diagonal, InverseWishart, Sparse
from mendelax.plugins.network.sweep import edges_if_present, sweep
from mendelax.plugins.network.system import (
    NetworkPriors,
    is_standardised,
    parameters_of,
    residual_weights,
    spectral_radius,
    starting_point,
    with_prefix,
    with_sufficient_statistics,
)
from mendelax.samplers.convergence import mixing_of
from mendelax.samplers.gibbs import Gibbs

_POSITIVE = (
    *("a_rho", "b_rho", "nu1", "a_psi", "b_psi", "nu2", "tau_c"),
    *("omega1", "omega2", "lam", "a_sigma", "b_sigma", "effect_scale"),
)
_STARTS = 4
# The priors of the MR.RGM manual.
PUBLISHED: dict[str, object] = {"prior": "spike-and-slab", "errors": "sparse", "strict_map": True}
# The quantities that must converge. Effects are ranked, as unidentified ones have heavy tails.
_JUDGED_BY_RANKS = dict.fromkeys(("A", "B", "Sigma"), True)
_JUDGED_BY_RANKS |= dict.fromkeys(("A_probability", "B_probability", "log_likelihood"), False)


class _BatchGibbs(Gibbs):
    """For batches of fits. A lane holds all its draws, which grow as the traits squared."""

    draws: int = 1500

    def footprint(self, rows: int) -> int:
        # The rows may be people, and not traits. A GPU's compiler corrects too low a guess.
        return self.chains * self.draws * min(rows, 8) ** 2


class Network(Model):
    """A causal network with feedback loops and hidden confounding (MR.RGM); see `network`.

    It takes the constants of `Moments.constants`, or centred and scaled columns `traits`,
    `covariates` and `instruments`. Those last are (person, instrument) if they are to be
    selected, and (person, trait, instrument) if each trait has its own.

    Attributes:
        prior: On the edges, and on the instruments' effects if they are selected.
        errors: The prior on the error covariance.
        select_instruments: By default, where no map rules any effect out.
        stable: Keep the spectral radius below one. By default, where there is no such map.
        a_rho, b_rho: The Beta prior on the rate of edges: 3 and 1, or 1 and 4 for point-mass.
        a_psi, b_psi: The same for instruments' effects.
        nu1, nu2: The spike's variance over the slab's, for edges and for instruments.
        tau_c: The variance of a covariate's effect, over that of the error.
        omega1, omega2, varpi, lam: For sparse errors, the variances of a covariance's slab and
            spike, the slab's weight, and twice the rate of each variance's exponential prior.
        a_sigma, b_sigma: For diagonal errors, the shape and rate of the inverse gamma prior.
        effect_scale: Multiplies the scale of the edges' prior.
        strict_map: Instruments act only where the map says.
        pleiotropy: Otherwise, the prior probability that one acts on a given other trait.
        candidates: How many such instruments each equation tries. By default, all that might.
    """

    generator: ClassVar[str] = "philox4x32"
    settings_family: ClassVar[str] = "network"
    rows_are: ClassVar[str] = "people"

    prior: Literal["spike-and-slab", "threshold", "point-mass"] = "point-mass"
    errors: Literal["sparse", "inverse-wishart", "diagonal"] = "inverse-wishart"
    select_instruments: bool | None = None
    stable: bool | None = None
    a_rho: float | None = None
    b_rho: float | None = None
    nu1: float = 0.001
    a_psi: float = 0.5
    b_psi: float = 0.5
    nu2: float = 0.0001
    tau_c: float = 2.0
    omega1: float = 5.0
    omega2: float = 0.005
    varpi: float = 0.5
    lam: float = 1.0
    a_sigma: float = 0.01
    b_sigma: float = 0.01
    effect_scale: float = 1.0
    strict_map: bool = False
    pleiotropy: float = 0.02
    candidates: int | None = None

    def __check_init__(self) -> None:
        for name in _POSITIVE:
            value = getattr(self, name)
            message = f"network.{name} is {value}; give a finite number above zero."
            require(value is None or 0 < value < np.inf, message)
        for name in ("varpi", "pleiotropy"):
            value = getattr(self, name)
            require(0 < value < 1, f"network.{name} is {value}; give a value between 0 and 1.")
        require(0 <= (self.candidates or 0) <= 300, "network.candidates must be from 0 to 300.")
        require(
            self.errors != "sparse" or self.omega1 > self.omega2,
            f"network.omega1 ({self.omega1}) is the slab's variance, so it must exceed the "
            f"spike's, omega2 ({self.omega2}).",
        )

    @property
    def keeps_to_map(self) -> bool:
        """No instrument may act outside the map. The threshold prior has no move to let one in."""
        by_prior = self.prior == "threshold" or bool(self.select_instruments)
        return self.strict_map or self.candidates == 0 or by_prior

    @property
    def priors(self) -> NetworkPriors:
        selects_instruments = bool(self.select_instruments)
        edge = self._selection_prior(self.effect_scale, *self._edge_rate, self.nu1)
        instrument = self._selection_prior(1.0, self.a_psi, self.b_psi, self.nu2)
        error = {
            "sparse": Sparse(self.omega1, self.omega2, self.varpi, self.lam),
            "inverse-wishart": InverseWishart(),
            "diagonal": Diagonal(self.a_sigma, self.b_sigma),
        }[self.errors]
        if candidates := self.candidates or 0:
            instrument = MapWithExceptions(1.0, candidates, self.pleiotropy)
        elif not selects_instruments:
            instrument = Horseshoe(1.0)
        return NetworkPriors(
            edge, instrument, error, selects_instruments, bool(self.stable), candidates
        )

    def specialise(self, sets: DataSets) -> "Network":
        """Settle the settings whose defaults depend on whether there is a map."""
        if "moments" in sets.constants:
            own, variables = sets.constants["own"], sets.constants["moments"].shape[1]
            count = variables - own.shape[1]
            mapped = bool((own >= 0).sum(axis=2).min() < count)
        else:
            require(
                sets.columns.get("traits", np.zeros(0)).ndim == 2,
                "The network model needs a matrix `traits`. For a table, use `mendelax network`.",
            )
            count = "instruments" in sets.columns
            mapped = bool(count) and sets.columns["instruments"].ndim == 3
        selects_instruments = (
            not mapped if self.select_instruments is None else self.select_instruments
        )
        return replace(
            self,
            select_instruments=selects_instruments and bool(count),
            stable=not mapped if self.stable is None else self.stable,
            candidates=sets.constants.get("candidates", np.zeros(0)).shape[-1],
            a_rho=self._edge_rate[0],
            b_rho=self._edge_rate[1],
        )

    def prepare(self, data: Data) -> Data:
        return with_sufficient_statistics(data, self.tau_c)

    def parameters(self, data: Data) -> Declarations:
        priors, (traits, slots) = self.priors, data["used"].shape
        declared = {
            "edge": priors.edge.declare((traits, traits)),
            "instrument": priors.instrument.declare((traits, slots - traits)),
            "error": priors.error.declare(traits),
        }
        return {
            key: prior for name, own in declared.items() for key, prior in _named(name, own).items()
        }

    def joint_log_likelihood(self, p: Parameters, data: Data) -> Array:
        coefficients, covariance = self._matrices(p, data)
        traits, weights = len(covariance), residual_weights(coefficients, data)
        system, squares = weights[:, :traits], weights @ data["gram"] @ weights.T
        # The log determinant of the first is twice that of I - A, whatever the sign of that.
        both = jnp.stack([system @ system.T, covariance])
        inverses, logs = jax.vmap(invert_with_log_determinant)(both)
        value = (data["n"] * (logs[0] - logs[1]) - (inverses[1] * squares).sum()) / 2
        possible = jnp.isfinite(logs).all()
        if self.stable:
            possible &= spectral_radius(jax.lax.stop_gradient(coefficients[:, :traits])) < 1
        return jnp.where(possible, value + data["log_constant"], -jnp.inf)

    def starts(self, data: Data, key: Array) -> Starts:
        return Starts(
            jax.vmap(partial(starting_point, self.priors, data))(jax.random.split(key, _STARTS))
        )

    def blocks(self) -> list[ExactBlock]:
        priors = self.priors
        names = [f"{name}_{key}" for name, each in priors.by_name.items() for key in each.names]
        return [ExactBlock(names, partial(sweep, priors))]

    def preferred_sampler(self) -> Gibbs:
        return _BatchGibbs()

    def derived(self, p: Parameters, data: Data) -> Parameters:
        """`A[i, j]` is the effect of j on i. `B` has a column for each of a trait's instruments."""
        priors, (coefficients, covariance) = self.priors, self._matrices(p, data)
        traits = len(covariance)
        found = {"A": coefficients[:, :traits], "Sigma": covariance}
        found |= with_prefix("A", priors.edge.describe(parameters_of(p, "edge")))
        if self.prior == "point-mass":
            found |= with_prefix("A", edges_if_present(priors, p, data))
        found["B"] = coefficients[:, traits:]
        found |= with_prefix("B", priors.instrument.describe(parameters_of(p, "instrument")))
        if data["covariate_slopes"].size:
            found["C_mean"] = residual_weights(coefficients, data) @ data["covariate_slopes"]
            found["C_variance"] = jnp.outer(jnp.diag(covariance), data["covariate_variances"])
        found |= priors.error.describe(parameters_of(p, "error"))
        found["log_likelihood"] = self.joint_log_likelihood(p, data)
        return found | _without_unused(found, data)

    def judge(self, draws: ChainDraws) -> Convergence:
        """How well some chains have mixed, for `Sampler.run_chains`.

        They are compared on the effects too, as mirrored solutions have the same likelihood.
        """
        lower = np.tril_indices(draws["Sigma"].shape[-1])
        draws = draws | {"Sigma": draws["Sigma"][:, :, *lower]}
        mixed = {name: mixing_of(draws[name], ranked) for name, ranked in _JUDGED_BY_RANKS.items()}
        return Convergence(
            least_ess=float(np.min([each.ess.min() for each in mixed.values()])),
            worst_rhat=float(np.max([each.rhat.max() for each in mixed.values()])),
            largest_mcse=float(mixed["A_probability"].mcse(draws["A_probability"]).max()),
        )

    def cautions(self, summary: dict[str, dict[str, Array]], data: Data) -> dict[str, Array]:
        flag = "[not-standardised] the data are not centred and scaled: use `network`"
        return {flag: ~is_standardised(data)}

    def simulate_jointly(self, key: Array, p: Parameters, data: Data) -> dict[str, Array]:
        coefficients, covariance = self._matrices(p, data)
        traits, weights = len(covariance), residual_weights(coefficients, data)
        given, covariates = jnp.split(data["table"][:, traits:], [weights.shape[1] - traits], 1)
        normals = jax.random.normal(key, (data.size + covariates.shape[1], traits))
        errors, effects = jnp.split(normals @ jnp.linalg.cholesky(covariance).T, [data.size])
        inputs = errors + self.tau_c**0.5 * covariates @ effects - given @ weights[:, traits:].T
        return {"traits": jnp.linalg.solve(weights[:, :traits], inputs.T).T}

    def for_calibration(self) -> "Network":
        """Small edges, so that the determinant is positive, and errors that can be drawn."""
        errors = "diagonal" if self.errors == "sparse" else self.errors
        return replace(self, errors=errors, a_sigma=3, b_sigma=2, effect_scale=0.03, stable=False)

    @property
    def _edge_rate(self) -> tuple[float, float]:
        present, absent = (1.0, 4.0) if self.prior == "point-mass" else (3.0, 1.0)
        return self.a_rho or present, self.b_rho or absent

    def _matrices(
        self, p: Parameters, data: Data
    ) -> tuple[Float[Array, "trait slot"], Float[Array, "trait trait"]]:
        """The coefficients, and the errors' covariance."""
        return self.priors.coefficients(p, data), self.priors.covariance(p)

    def _selection_prior(
        self, unit: float, present: float, absent: float, ratio: float
    ) -> CoefficientPrior:
        return {
            "spike-and-slab": SpikeAndSlab(unit, present / (present + absent), ratio),
            "threshold": Threshold(unit),
            "point-mass": PointMass(unit, present, absent),
        }[self.prior]


def _named(name: str, declared: Declarations) -> Declarations:
    """One prior's declarations, under the model's names for its parameters."""
    found = with_prefix(name, declared)
    for key, prior in found.items():
        if not hasattr(prior, "log_prob"):
            found[key] = partial(lambda given, p: given(parameters_of(p, name)), prior)
    return found


def _without_unused(found: Parameters, data: Data) -> Parameters:
    """Zeros in the slots that are no part of the network."""
    used = dict(zip("AB", jnp.split(data["used"], [len(data["used"])], axis=1), strict=True))
    return {
        key: jnp.where(used[key[0]], value, jnp.zeros_like(value))
        for key, value in found.items()
        if key[0] in used and value.ndim
    }
