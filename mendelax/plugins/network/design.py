"""Graph recovery: how well the edges of random sparse networks are found."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jaxtyping import Bool, Float, Shaped

from mendelax.findings import OK
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import Design, FitMethod, Replicate, ReplicateBatch, Scores, average
from mendelax.kernel.engine import Engine
from mendelax.kernel.sampler import ChainDraws, Chains, Convergence, Sampler
from mendelax.kernel.settings import configure, require
from mendelax.plugins.network.checks import statuses
from mendelax.plugins.network.model import PUBLISHED, Network
from mendelax.plugins.network.moments import Moments, Names, numbered
from mendelax.plugins.network.people import RunningSums
from mendelax.plugins.network.pleiotropy import with_candidates
from mendelax.plugins.network.posterior import NetworkPosterior
from mendelax.plugins.network.system import spectral_radius
from mendelax.samplers.extended import ExtendedGibbs, convergence_doubts

_LARGEST_RADIUS = 0.8
_BINS = 5
# A case-control study is sampled from a population this many times its size.
_POOL = 10
# Replicates whose chains run side by side, until the slowest has converged.
_GROUP = 8
# Monte Carlo error averages out over replicates, so convergence is enough.
_SAMPLER = ExtendedGibbs(mcse=0.03, most_sweeps=8000)


class GraphRecovery(Design):
    """Random sparse networks with loops and hidden confounding.

    Attributes:
        instruments: Genotypes per trait.
        heritability: The share of a trait's own variation that they explain.
        density: The chance of each edge.
        effect: Edges are normal with this SD, so that some are too small to find.
        confounding: The share of each error's variance that comes from one hidden confounder.
        known_map: Tell the model whose instruments they are.
        even_confounding: The confounder moves every trait the same way, not each up or down.
        wrong_instruments: So many traits have an instrument that also acts on another trait, from
            a quarter as strongly to as strongly. The map does not say so.
        missing: The share of trait values that are missing. A fifth as many genotypes are.
        prevalence: Sample as many cases as controls of a disease this common, which the first two
            traits cause. The fit is given the sampling weights.
    """

    replicates: ClassVar[int] = 50
    generator: ClassVar[str] = "philox4x32"

    traits: int = 5
    people: int = 5000
    instruments: int = 3
    heritability: float = 0.15
    density: float = 0.25
    effect: float = 0.2
    confounding: float = 0.3
    known_map: bool = True
    even_confounding: bool = False
    wrong_instruments: int = 0
    missing: float | None = None
    prevalence: float | None = None

    def __check_init__(self) -> None:
        require(2 <= self.traits <= 20, "traits must be from 2 to 20.")
        require(1 <= self.instruments <= 10, "instruments must be from 1 to 10.")
        least = 10 * self.traits * (self.instruments + 1)
        require(least <= self.people <= 500_000, f"people must be from {least} to 500,000.")
        require(0 < self.heritability < 1, "heritability must lie between 0 and 1.")
        require(0 <= self.density <= 1, "density must be from 0 to 1.")
        require(0 <= self.confounding < 1, "confounding must be at least 0 and below 1.")
        require(0 < self.effect <= 1, "effect must be above 0 and at most 1.")
        require(
            0 <= self.wrong_instruments <= self.traits,
            "wrong_instruments must be from 0 to traits.",
        )
        require(0 <= (self.missing or 0) <= 0.5, "missing must be from 0 to 0.5.")
        require(
            self.prevalence is None or 0.5 / _POOL <= self.prevalence <= 0.5,
            f"prevalence must be from {0.5 / _POOL} to 0.5.",
        )

    def footprint(self) -> int:
        return self._population * self.traits

    def generate(self, key: Array) -> Replicate:
        traits, variants, people = self.traits, self.traits * self.instruments, self._population
        edge_key, size_key, genotype_key, noise_key = jax.random.split(key, 4)
        map_key, sampling_key = jax.random.split(jax.random.fold_in(edge_key, 1))
        drawn = jax.random.uniform(edge_key, (traits, traits)) < self.density
        present = drawn & ~np.eye(traits, dtype=bool)
        sizes = jax.random.normal(size_key, (traits, traits))
        edges = self.effect * present * sizes
        edges *= jnp.minimum(1, _LARGEST_RADIUS / spectral_radius(edges))
        alleles = jax.random.uniform(genotype_key, (2, variants, people)) < 0.5
        genotypes = alleles.sum(axis=0) - 1.0
        scores = self._instrument_effects(map_key) @ genotypes / (self.instruments / 2) ** 0.5
        noise = jax.random.normal(noise_key, (traits + 1, people))
        # The last row is the confounder. The unused diagonal of `sizes` gives it a sign per trait.
        signs = jnp.ones(traits) if self.even_confounding else jnp.sign(jnp.diag(sizes))
        shared = signs[:, None] * noise[traits]
        errors = self.confounding**0.5 * shared + (1 - self.confounding) ** 0.5 * noise[:traits]
        inputs = self.heritability**0.5 * scores + (1 - self.heritability) ** 0.5 * errors
        values = jnp.linalg.solve(jnp.eye(traits) - edges, inputs)
        sd, every = values.std(axis=1), np.arange(variants)
        own = every.reshape(traits, -1) if self.known_map else np.tile(every, (traits, 1))
        truth, constants = {"A": edges * sd / sd[:, None]}, {"own": jnp.asarray(own)}
        table = jnp.vstack([values / sd[:, None], genotypes])
        if self.missing is None and self.prevalence is None:
            constants |= {"n": jnp.asarray(people, float), "moments": jnp.corrcoef(table)}
            return Replicate({"sd": sd}, truth, constants)
        columns, sampled = self._observed(table.T, sampling_key)
        return Replicate(columns, truth, constants, keep=sampled)

    @property
    def _population(self) -> int:
        return self.people * (1 if self.prevalence is None else _POOL)

    def _instrument_effects(self, key: Array) -> Float[Array, "trait instrument"]:
        """Relative to an instrument's effect on its own trait."""
        effects = jnp.repeat(jnp.eye(self.traits), self.instruments, axis=1)
        source = np.arange(self.wrong_instruments)
        where, size, sign = jax.random.uniform(key, (3, len(source)))
        target = (source + 1 + (where * (self.traits - 1)).astype(int)) % self.traits
        wrong = (0.25 + 0.75 * size) * jnp.sign(sign - 0.5)
        return effects.at[target, source * self.instruments].set(wrong)

    def _observed(
        self, table: Float[Array, "person variable"], key: Array
    ) -> tuple[dict[str, Array], Bool[Array, " person"]]:
        """Everyone's values and weights as a study would record them, and who is in the study."""
        gap_key, risk_key, choice_key = jax.random.split(key, 3)
        chance = jnp.ones(len(table))
        if self.prevalence is not None:
            risk = table[:, :2].sum(axis=1) + jax.random.normal(risk_key, chance.shape)
            is_case = risk > risk.std() * ndtri(1 - self.prevalence)
            chance = 0.5 / _POOL / jnp.where(is_case, self.prevalence, 1 - self.prevalence)
        if self.missing is not None:
            rates = self.missing * np.where(np.arange(table.shape[1]) < self.traits, 1, 0.2)
            table = jnp.where(jax.random.uniform(gap_key, table.shape) < rates, jnp.nan, table)
        sampled = jax.random.uniform(choice_key, chance.shape) < chance
        return {"table": table, "weight": 1 / chance}, sampled

    def methods(
        self, registered: Mapping[str, object], columns: Collection[str]
    ) -> dict[str, object]:
        return {
            "network": Network,
            "network-published": configure("network", Network, PUBLISHED),
            "network-point-mass": Network(prior="point-mass"),
            "network-threshold": Network(prior="threshold"),
        }

    def usual_methods(self, accepted: Mapping[str, object]) -> Sequence[str]:
        return ["network", "network-published"]

    def own_samplers(self) -> Sequence[Sampler]:
        return [_SAMPLER]

    def assess(self, name: str, method: Network, batch: ReplicateBatch, fit: FitMethod) -> Scores:
        sampler = configure(ExtendedGibbs.name, _SAMPLER, fit.settings)
        fits = _fits(method, batch.sets, sampler, fit.engine)
        found = {lane: _findings(each) for lane, each in fits}
        # From here on, arrays are (replicate, edge).
        estimate, lower, upper, probability, selected, shifted, flagged, status = (
            np.stack([found[lane][name] for lane in sorted(found)]) for name in found[0]
        )
        pairs = ~np.eye(self.traits, dtype=bool)
        truth = batch.truth["A"][:, pairs]
        present = truth != 0
        covered = (lower <= truth) & (truth <= upper)
        ranks_higher = np.sign(probability[:, :, None] - probability[:, None]) / 2 + 0.5
        values = {
            "auc": _share(ranks_higher, present[:, :, None] & ~present[:, None]),
            "power": _share(selected, present),
            "false_selected": _share(selected, ~present),
            "false_above_half": _share(probability > 0.5, ~present),
            "absent_probability": _share(probability, ~present),
            "coverage": _share(covered, present),
            "flagged_edges": flagged.mean(axis=1),
            "shifted": shifted.mean(axis=1),
            "missed_unshifted": _share(~covered & ~shifted, present),
            "mse": ((estimate - truth) ** 2).mean(axis=1),
            "brier": ((probability - present) ** 2).mean(axis=1),
        }
        bins = np.minimum(probability * _BINS // 1, _BINS - 1)
        for each in range(_BINS):
            values[f"excess_{each + 1}"] = ((probability - present) * (bins == each)).mean(axis=1)
        return Scores(values, status.astype(object), ~np.isfinite(values["mse"]))

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, object]]:
        """`calibration_error` is the mean gap between probability and truth, in five bins."""
        row: dict[str, object] = {}
        excess = {name: each for name, each in scores.items() if name.startswith("excess_")}
        for name in (name for name in scores if name not in excess):
            defined = scores[name][~np.isnan(scores[name])]
            row |= average(name, defined if len(defined) else np.array([np.nan]))
        return [row | {"calibration_error": sum(abs(each.mean()) for each in excess.values())}]


def _moments(one: DataSets) -> Moments:
    """One replicate, as the command would read it."""
    own = one.constants["own"][0]
    names = Names(numbered("traits", len(own)), numbered("instruments", own.max() + 1), ())
    allowed = (own[:, :, None] == np.arange(own.max() + 1)).any(axis=1)
    if "table" not in one.columns:
        n, matrix = int(one.constants["n"][0]), one.constants["moments"][0]
    else:
        with RunningSums(len(names.all), len(own)) as sums:
            sums.add(one.columns["table"], one.columns["weight"])
            matrix, n, _ = sums.estimate()
    return Moments("replicate", names, n, matrix, allowed)


def _fits(
    method: Network, sets: DataSets, sampler: Sampler, engine: Engine
) -> Iterator[tuple[int, NetworkPosterior]]:
    """Each replicate's position and fit. Those of one shape are sampled side by side."""
    cohorts = [with_candidates(_moments(sets.only(lane)), method) for lane in range(len(sets))]
    for shape in dict.fromkeys(each.slots.shape for each in cohorts):
        alike = [lane for lane, each in enumerate(cohorts) if each.slots.shape == shape]
        model = method.specialise(cohorts[alike[0]].data_set())
        for first in range(0, len(alike), _GROUP):
            lanes = alike[first : first + _GROUP]
            group = [replace(cohorts[i].data_set(), identities=sets.identities[[i]]) for i in lanes]
            for lane, own in zip(lanes, _sample(model, group, sampler, engine), strict=True):
                yield lane, NetworkPosterior(cohorts[lane], model, engine.seed, own, False)


def _sample(
    model: Network, sets: list[DataSets], sampler: Sampler, engine: Engine
) -> Iterator[Chains]:
    """Sample until the slowest data set has converged, and give each one's chains."""

    def by_set(draws: ChainDraws) -> Iterator[ChainDraws]:
        chains = len(draws["A"]) // len(sets)
        for first in range(0, len(draws["A"]), chains):
            yield {name: each[first : first + chains] for name, each in draws.items()}

    def worst(draws: ChainDraws) -> Convergence:
        ess, rhat, mcse = np.array([model.judge(own) for own in by_set(draws)]).T
        return Convergence(ess.min(), rhat.max(), mcse.max())

    together = sampler.run_chains(model, sets, engine, worst)
    for draws in by_set(together.draws):
        yield Chains(draws, together.moved, model.judge(draws), together.sweeps)


def _findings(fit: NetworkPosterior) -> dict[str, np.ndarray]:
    """What one fit says of each edge, in the units of the truth, and the status of its chains."""
    sd = fit.data.sd_of("traits")
    found = {name: fit.edges[name] * sd[:, None] / sd for name in ("estimate", "lower", "upper")}
    found |= {name: fit.edges[name] for name in ("probability", "selected")}
    found |= {"shifted": fit.shift.flagged, "flagged": statuses(fit, []).edges != OK}
    status = "; ".join(each.message for each in convergence_doubts(fit.chains.convergence))
    pairs = ~np.eye(len(sd), dtype=bool)
    return {name: each[pairs] for name, each in found.items()} | {"status": np.array(status or OK)}


def _share(
    values: Shaped[np.ndarray, " replicate *edge"], among: Bool[np.ndarray, " replicate *edge"]
) -> Float[np.ndarray, " replicate"]:
    """For each replicate, the mean of some of its values. NaN if there are none."""
    axes = tuple(range(1, values.ndim))
    with np.errstate(invalid="ignore"):
        return (values * among).sum(axis=axes) / among.sum(axis=axes)
