"""Graph recovery: how well the edges of random sparse networks are found."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Shaped

from mendelax.findings import OK
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import Design, FitMethod, Replicate, ReplicateBatch, Scores, average
from mendelax.kernel.engine import Engine
from mendelax.kernel.sampler import ChainDraws, Convergence, Sampler
from mendelax.kernel.settings import configure, require
from mendelax.plugins.network.graphs import EdgeMask, Effects
from mendelax.plugins.network.model import Network
from mendelax.plugins.network.shift import prior_shift
from mendelax.plugins.network.system import spectral_radius
from mendelax.samplers.extended import ExtendedGibbs, convergence_doubts

_LARGEST_RADIUS = 0.8
_BINS = 5
# Replicates whose chains run side by side, until the slowest has converged.
_GROUP = 8
# Monte Carlo error averages out over replicates, so convergence is enough.
_SAMPLER = ExtendedGibbs(mcse=0.03, most_sweeps=2000)


class GraphRecovery(Design):
    """Random sparse networks with loops and hidden confounding.

    Attributes:
        instruments: Genotypes per trait.
        heritability: The share of a trait's own variation that they explain.
        density: The chance of each edge.
        effect: Edges are normal with this SD, so that some are too small to find.
        confounding: The share of each error's variance that comes from one hidden confounder.
        known_map: Tell the model whose instruments they are.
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

    def __check_init__(self) -> None:
        require(2 <= self.traits <= 20, "traits must be from 2 to 20.")
        require(1 <= self.instruments <= 10, "instruments must be from 1 to 10.")
        least = 10 * self.traits * (self.instruments + 1)
        require(least <= self.people <= 500_000, f"people must be from {least} to 500,000.")
        require(0 < self.heritability < 1, "heritability must lie between 0 and 1.")
        require(0 <= self.density <= 1, "density must be from 0 to 1.")
        require(0 <= self.confounding < 1, "confounding must be at least 0 and below 1.")
        require(0 < self.effect <= 1, "effect must be above 0 and at most 1.")

    def footprint(self) -> int:
        return self.people * self.traits

    def generate(self, key: Array) -> Replicate:
        traits, variants = self.traits, self.traits * self.instruments
        edge_key, size_key, genotype_key, noise_key = jax.random.split(key, 4)
        drawn = jax.random.uniform(edge_key, (traits, traits)) < self.density
        present = drawn & ~np.eye(traits, dtype=bool)
        sizes = jax.random.normal(size_key, (traits, traits))
        edges = self.effect * present * sizes
        edges *= jnp.minimum(1, _LARGEST_RADIUS / spectral_radius(edges))
        alleles = jax.random.uniform(genotype_key, (2, variants, self.people)) < 0.5
        genotypes = alleles.sum(axis=0) - 1.0
        scores = genotypes.reshape(traits, self.instruments, -1).sum(axis=1)
        scores /= (self.instruments / 2) ** 0.5
        noise = jax.random.normal(noise_key, (traits + 1, self.people))
        # The last row is the confounder. The unused diagonal of `sizes` gives it a sign per trait.
        shared = jnp.sign(jnp.diag(sizes))[:, None] * noise[traits]
        errors = self.confounding**0.5 * shared + (1 - self.confounding) ** 0.5 * noise[:traits]
        inputs = self.heritability**0.5 * scores + (1 - self.heritability) ** 0.5 * errors
        values = jnp.linalg.solve(jnp.eye(traits) - edges, inputs)
        sd, every = values.std(axis=1), np.arange(variants)
        own = every.reshape(traits, -1) if self.known_map else np.tile(every, (traits, 1))
        constants = {
            "n": jnp.asarray(self.people, float),
            "own": jnp.asarray(own),
            "moments": jnp.corrcoef(jnp.vstack([values, genotypes])),
        }
        return Replicate({"sd": sd}, {"A": edges * sd / sd[:, None]}, constants)

    def methods(
        self, registered: Mapping[str, object], columns: Collection[str]
    ) -> dict[str, object]:
        return {
            "network": Network,
            "network-point-mass": Network(prior="point-mass"),
            "network-threshold": Network(prior="threshold"),
        }

    def usual_methods(self, accepted: Mapping[str, object]) -> Sequence[str]:
        return ["network", "network-point-mass"]

    def assess(self, name: str, method: Network, batch: ReplicateBatch, fit: FitMethod) -> Scores:
        model = method.specialise(batch.sets)
        sampler = configure(ExtendedGibbs.name, _SAMPLER, fit.settings)
        sets = [batch.sets.only(lane) for lane in range(len(batch.sets))]
        groups = (sets[first : first + _GROUP] for first in range(0, len(sets), _GROUP))
        fits = [
            each for group in groups for each in _fit_together(model, group, sampler, fit.engine)
        ]
        status = np.array([status for _, status in fits], object)
        # From here on, arrays are (replicate, edge).
        pairs = ~np.eye(self.traits, dtype=bool)
        estimate, lower, upper, probability, selected, shifted = (
            np.stack(matrices)[:, pairs]
            for matrices in zip(*(edges for edges, _ in fits), strict=True)
        )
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
            "shifted": shifted.mean(axis=1),
            "missed_unshifted": _share(~covered & ~shifted, present),
            "mse": ((estimate - truth) ** 2).mean(axis=1),
            "brier": ((probability - present) ** 2).mean(axis=1),
        }
        bins = np.minimum(probability * _BINS // 1, _BINS - 1)
        for each in range(_BINS):
            values[f"excess_{each + 1}"] = ((probability - present) * (bins == each)).mean(axis=1)
        return Scores(values, status, ~np.isfinite(values["mse"]))

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, object]]:
        """`calibration_error` is the mean gap between probability and truth, in five bins."""
        row: dict[str, object] = {}
        excess = {name: each for name, each in scores.items() if name.startswith("excess_")}
        for name in (name for name in scores if name not in excess):
            defined = scores[name][~np.isnan(scores[name])]
            row |= average(name, defined if len(defined) else np.array([np.nan]))
        return [row | {"calibration_error": sum(abs(each.mean()) for each in excess.values())}]


class _Edges(NamedTuple):
    """What one replicate's fit says of each edge."""

    estimate: Effects
    lower: Effects
    upper: Effects
    probability: Effects
    selected: EdgeMask
    shifted: EdgeMask


def _fit_together(
    model: Network, sets: list[DataSets], sampler: Sampler, engine: Engine
) -> Iterator[tuple[_Edges, str]]:
    """Sample until the slowest data set has converged, and give each one's edges and status."""

    def by_set(draws: ChainDraws) -> Iterator[ChainDraws]:
        chains = len(draws["A"]) // len(sets)
        for first in range(0, len(draws["A"]), chains):
            yield {name: each[first : first + chains] for name, each in draws.items()}

    def worst(draws: ChainDraws) -> Convergence:
        ess, rhat, mcse = np.array([model.judge(own) for own in by_set(draws)]).T
        return Convergence(ess.min(), rhat.max(), mcse.max())

    together = sampler.run_chains(model, sets, engine, worst).draws
    for one, draws in zip(sets, by_set(together), strict=True):
        doubts = convergence_doubts(model.judge(draws))
        yield _edges(model, one, draws), "; ".join(each.message for each in doubts) or OK


def _edges(model: Network, one: DataSets, draws: ChainDraws) -> _Edges:
    lower, upper = np.quantile(draws["A"], (0.025, 0.975), axis=(0, 1))
    estimate, probability = (
        draws[name].mean(axis=(0, 1)).astype(float) for name in ("A", "A_probability")
    )
    shift = prior_shift(model, draws, {name: each[0] for name, each in one.constants.items()})
    selected = shift.selected(probability, lower, upper)
    return _Edges(estimate, lower, upper, probability, selected, shift.flagged)


def _share(
    values: Shaped[np.ndarray, " replicate *edge"], among: Bool[np.ndarray, " replicate *edge"]
) -> Float[np.ndarray, " replicate"]:
    """For each replicate, the mean of some of its values. NaN if there are none."""
    axes = tuple(range(1, values.ndim))
    with np.errstate(invalid="ignore"):
        return (values * among).sum(axis=axes) / among.sum(axis=axes)
