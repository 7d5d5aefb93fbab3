"""A sampled network, summarised as matrices in standard deviations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mendelax.errors import InputError
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.kernel.sampler import ChainDraws, Chains
from mendelax.plugins.network.graphs import is_selected, spectral_radii, total_effects
from mendelax.plugins.network.moments import Moments
from mendelax.plugins.network.rgm.pull import Pull, pull_on
from mendelax.samplers.convergence import mixing_of
from mendelax.samplers.extended import ExtendedGibbs

Summary = dict[str, np.ndarray]

_RADII = 400


def data_set(data: Moments) -> DataSets:
    constants = {name: values[None] for name, values in data.constants().items()}
    return DataSets({}, np.ones(1, int), np.zeros(1, np.uint64), constants)


@dataclass(frozen=True)
class NetworkFit:
    """The draws, with what they were drawn from. Entry [i, j] is the effect of j on i.

    Attributes:
        as_published: Rebuilt moments were taken as observed.
    """

    data: Moments
    model: Any
    gibbs: ExtendedGibbs
    seed: int
    chains: Chains
    as_published: bool

    @classmethod
    def run(
        cls, data: Moments, model: Any, gibbs: ExtendedGibbs, engine: Engine, as_published: bool
    ) -> Self:
        sampled = model
        if data.rebuilt and not as_published:
            # Rebuilt covariances only repeat what the instruments say. Independent errors would
            # count them as new evidence and narrow every interval; a free covariance absorbs them.
            sampled = replace(model, errors="inverse-wishart")
        chains = gibbs.run_chains(sampled, [data_set(data)], engine, sampled.judge)
        if not np.isfinite(chains.draws["A"]).all():
            raise InputError(
                f"{data.source}: the sampler met numbers that are not finite. Remove nearly "
                "collinear variables, and return extreme settings to their defaults."
            )
        return cls(data, model, gibbs, engine.seed, chains, as_published and data.rebuilt)

    @property
    def draws(self) -> ChainDraws:
        return self.chains.draws

    def mean(self, name: str) -> np.ndarray:
        return self.draws[name].mean(axis=(0, 1), dtype=float)

    @cached_property
    def pull(self) -> Pull:
        return pull_on(self.model, self.draws, self.data.constants())

    @cached_property
    def edges(self) -> Summary:
        own, chance = (
            mixing_of(self.draws["A"], ranked=True),
            mixing_of(self.draws["A_probability"]),
        )
        found = self._coefficients("A")
        return found | {
            "selected": self.pull.selected(found["probability"], found["lower"], found["upper"]),
            "ess": np.minimum(own.ess, chance.ess),
            "rhat": np.maximum(own.rhat, chance.rhat),
            "probability_mcse": chance.mcse(self.draws["A_probability"]),
        }

    @cached_property
    def instruments(self) -> Summary:
        """As (trait, instrument), with zeros where the map allows no effect."""
        found = {}
        for name, by_slot in self._coefficients("B").items():
            found[name] = np.zeros(self.data.allowed.shape, by_slot.dtype)
            found[name][self.data.allowed] = by_slot[self.data.own >= 0]
        return found

    @cached_property
    def totals(self) -> Summary:
        return summarise(np.stack([total_effects(chain) for chain in self.draws["A"]]))

    @cached_property
    def covariates(self) -> Summary:
        """Their effects were integrated out, so they are drawn here given the rest."""
        mean = self.draws["C_mean"]
        noise = np.random.default_rng(self.seed).standard_normal(mean.shape, np.float32)
        drawn = summarise(mean + np.sqrt(self.draws["C_variance"]) * noise)
        return drawn | {"estimate": self.mean("C_mean")}

    @cached_property
    def radii(self) -> np.ndarray:
        """The spectral radius of some of the draws."""
        flat = self.draws["A"].reshape(-1, *self.draws["A"].shape[2:])
        return spectral_radii(flat[:: len(flat) // _RADII])

    def _coefficients(self, name: str) -> Summary:
        found = summarise(self.draws[name]) | {"probability": self.mean(f"{name}_probability")}
        found["selected"] = is_selected(found["probability"], found["lower"], found["upper"])
        if f"{name}_latent" in self.draws:
            found["latent"] = self.mean(f"{name}_latent")
        if f"{name}_variance" in self.draws:
            # Its posterior has no mean.
            found["slab_variance"] = np.median(self.draws[f"{name}_variance"], axis=(0, 1))
        return found


def summarise(draws: np.ndarray) -> Summary:
    """The mean, SD and central 95% interval of (chain, draw, row, column)."""
    rows = []
    for row in np.moveaxis(draws, 2, 0):
        values = row.reshape(-1, row.shape[-1]).T.astype(float, order="C")
        ends = np.quantile(values, (0.025, 0.975), axis=1)
        rows.append([values.mean(axis=1), values.std(axis=1), *ends])
    return dict(zip(("estimate", "se", "lower", "upper"), np.stack(rows, axis=1), strict=True))
