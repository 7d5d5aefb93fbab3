"""A sampled network, summarised as matrices in standard deviations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy.special import ndtri

from mendelax.errors import InputError
from mendelax.kernel.engine import Engine
from mendelax.kernel.sampler import ChainDraws, Chains, Sampler
from mendelax.plugins.network.graphs import is_selected, spectral_radii, total_effects
from mendelax.plugins.network.model import Network
from mendelax.plugins.network.moments import InstrumentMap, Moments, exclusive
from mendelax.plugins.network.shift import PriorShift, prior_shift
from mendelax.samplers.convergence import mixing_of

# By the name of a table's column, such as "estimate".
Summary = dict[str, Shaped[np.ndarray, "target source"]]

_INTERVAL = ("estimate", "se", "lower", "upper")
_RADII = 400


@dataclass(frozen=True)
class NetworkPosterior:
    """The draws, with what they were drawn from. Entry [i, j] is the effect of j on i.

    Attributes:
        as_published: Rebuilt moments were taken as observed.
    """

    data: Moments
    model: Network
    seed: int
    chains: Chains
    as_published: bool

    @classmethod
    def sample(
        cls, data: Moments, model: Network, sampler: Sampler, engine: Engine, as_published: bool
    ) -> Self:
        """Sample a network's posterior.

        Args:
            data: Checked moments.
            model: Specialised to them.
            sampler: One that defines `run_chains`.
            engine: Runs the chains, and holds the seed.
            as_published: If the moments were rebuilt, take them as observed.

        Returns:
            The posterior, whether or not its chains converged.
        """
        sampled = model
        if data.rebuilt and not as_published:
            # Rebuilt covariances only repeat what the instruments say. Independent errors would
            # count them as new evidence and narrow every interval; a free covariance absorbs them.
            sampled = replace(model, errors="inverse-wishart")
        chains = sampler.run_chains(sampled, [data.data_set()], engine, sampled.judge)
        if not np.isfinite(chains.draws["A"]).all():
            raise InputError(
                f"{data.source}: the sampler met numbers that are not finite. Remove nearly "
                "collinear variables, and return extreme settings to their defaults.",
                "undefined-density",
            )
        return cls(data, model, engine.seed, chains, as_published and data.rebuilt)

    @property
    def draws(self) -> ChainDraws:
        """Those of `Network.derived`."""
        return self.chains.draws

    def mean(self, name: str) -> Float[np.ndarray, "..."]:
        """The posterior mean of one of them."""
        return self.draws[name].mean(axis=(0, 1), dtype=float)

    @cached_property
    def shift(self) -> PriorShift:
        """How far the error prior moves each edge."""
        return prior_shift(self.model, self.draws, self.data)

    @cached_property
    def edges(self) -> Summary:
        """The direct effects of the traits on each other."""
        of_effects = mixing_of(self.draws["A"], ranked=True)
        of_probabilities = mixing_of(self.draws["A_probability"])
        found = self._coefficients("A", self._effects)
        return found | {
            "selected": self.shift.selected(found["probability"], found["lower"], found["upper"]),
            "ess": np.minimum(of_effects.ess, of_probabilities.ess),
            "rhat": np.maximum(of_effects.rhat, of_probabilities.rhat),
            "probability_mcse": of_probabilities.mcse(self.draws["A_probability"]),
        }

    @cached_property
    def instruments(self) -> Summary:
        """The instruments' effects, with zeros where the model allows none."""
        by_slot = self._coefficients("B", self.draws["B"])
        return {name: self.data.by_instrument(each) for name, each in by_slot.items()}

    @cached_property
    def totals(self) -> Summary:
        """The traits' effects by all paths, each given that the pair's own edge is present."""
        chains = zip(self.draws["A"], self._effects, strict=True)
        return summarise(np.stack([total_effects(*chain) for chain in chains]))

    @cached_property
    def covariates(self) -> Summary:
        """The covariates' effects. They were integrated out, so are drawn here given the rest."""
        if not self.data.names.covariates:
            return dict.fromkeys(_INTERVAL, np.zeros((len(self.data.names.traits), 0)))
        mean = self.draws["C_mean"]
        noise = np.random.default_rng(self.seed).standard_normal(mean.shape, np.float32)
        drawn = summarise(mean + np.sqrt(self.draws["C_variance"]) * noise)
        return drawn | {"estimate": self.mean("C_mean")}

    @property
    def error_variances(self) -> Float[np.ndarray, " trait"]:
        """Each over its trait's own variance."""
        return np.diag(self.mean("Sigma")).copy()

    @cached_property
    def radius(self) -> float:
        """The spectral radius of the estimated edges."""
        return float(spectral_radii(self.mean("A")))

    @cached_property
    def radii(self) -> Float[np.ndarray, " draw"]:
        """The spectral radius of some of the draws."""
        flat = self.draws["A"].reshape(-1, *self.draws["A"].shape[2:])
        return spectral_radii(flat[:: max(len(flat) // _RADII, 1)])

    @property
    def acting(self) -> InstrumentMap:
        """The map that the fit rests on: the one selected, or the given one and its exceptions."""
        if self.model.select_instruments:
            return self.instruments["selected"]
        return self.data.allowed | self.exceptions

    @property
    def exceptions(self) -> InstrumentMap:
        """The effects outside the map that are more likely than not."""
        return ~self.data.allowed & (self.instruments["probability"] > 0.5)

    @property
    def own_instruments(self) -> Int[np.ndarray, " trait"]:
        """How many instruments act on each trait alone."""
        return exclusive(self.acting).sum(axis=1)

    @cached_property
    def instrument_f(self) -> Float[np.ndarray, " trait"]:
        """Each trait's F statistic. NaN for selected instruments, which were chosen as strong."""
        unknown = np.full(len(self.data.allowed), np.nan)
        return unknown if self.model.select_instruments else self.data.instrument_f()

    @cached_property
    def _effects(self) -> Float[np.ndarray, "chain draw target source"]:
        """Draws of each edge, given that it is present.

        The point mass's own draws would give a small true edge an interval of just zero. So each
        zero is replaced from the mixture of normals that the sampler gives for a present edge.
        """
        if "A_mean_if_present" not in self.draws:
            return self.draws["A"]
        rng, effects = np.random.default_rng(self.seed), self.draws["A"].copy()
        for edge in zip(*np.nonzero(~np.eye(effects.shape[2], dtype=bool)), strict=True):
            included, weight, mean, variance = (
                self.draws[f"A_{name}"][:, :, *edge]
                for name in ("included", "probability", "mean_if_present", "variance_if_present")
            )
            count, total = int((~included).sum()), np.cumsum(weight, dtype=float)
            # Evenly spaced quantiles add less Monte Carlo error than random ones.
            even = (np.arange(count) + 0.5) / max(count, 1)
            chosen = np.searchsorted(total, even * total[-1])
            sd = np.sqrt(np.maximum(variance.flat[chosen], 0))
            filled = mean.flat[chosen] + sd * rng.permutation(ndtri(even))
            effects[:, :, *edge][~included] = rng.permutation(filled)
        return effects

    def _coefficients(self, name: str, draws: np.ndarray) -> Summary:
        found = summarise(draws) | {"probability": self.mean(f"{name}_probability")}
        found["selected"] = is_selected(found["probability"], found["lower"], found["upper"])
        if f"{name}_latent" in self.draws:
            found["latent"] = self.mean(f"{name}_latent")
        if f"{name}_variance" in self.draws:
            # Its posterior has no mean.
            found["slab_variance"] = np.median(self.draws[f"{name}_variance"], axis=(0, 1))
        return found


def summarise(draws: Float[np.ndarray, "chain draw target source"]) -> Summary:
    """The mean, SD and central 95% interval, a row at a time to save memory."""
    rows = []
    for row in np.moveaxis(draws, 2, 0):
        values = row.reshape(-1, row.shape[-1]).T.astype(float, order="C")
        ends = np.quantile(values, (0.025, 0.975), axis=1)
        rows.append([values.mean(axis=1), values.std(axis=1), *ends])
    return dict(zip(_INTERVAL, np.stack(rows, axis=1), strict=True))
