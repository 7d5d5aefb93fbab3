"""Graph recovery: how well the edges of random sparse networks are found."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mendelax.findings import OK
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import Batch, Design, FitMethod, Replicate
from mendelax.kernel.engine import Engine
from mendelax.kernel.metrics import Scores, average
from mendelax.kernel.sampler import ChainDraws, Convergence
from mendelax.kernel.settings import configure, require
from mendelax.plugins.network.rgm.model import Network
from mendelax.plugins.network.rgm.pull import pull_on
from mendelax.plugins.network.rgm.system import spectral_radius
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
        p, count, keys = self.traits, self.traits * self.instruments, jax.random.split(key, 4)
        present = (jax.random.uniform(keys[0], (p, p)) < self.density) & ~np.eye(p, dtype=bool)
        sizes = jax.random.normal(keys[1], (p, p))
        edges = self.effect * present * sizes
        edges *= jnp.minimum(1, _LARGEST_RADIUS / spectral_radius(edges))
        genotypes = (jax.random.uniform(keys[2], (2, count, self.people)) < 0.5).sum(axis=0) - 1.0
        scores = genotypes.reshape(p, self.instruments, -1).sum(axis=1) / (count / p / 2) ** 0.5
        noise = jax.random.normal(keys[3], (p + 1, self.people))
        shared = jnp.sign(jnp.diag(sizes))[:, None] * noise[p]
        errors = self.confounding**0.5 * shared + (1 - self.confounding) ** 0.5 * noise[:p]
        own = self.heritability**0.5 * scores + (1 - self.heritability) ** 0.5 * errors
        traits = jnp.linalg.solve(jnp.eye(p) - edges, own)
        sd, every = traits.std(axis=1), np.arange(count)
        constants = {
            "n": jnp.asarray(self.people, float),
            "own": jnp.asarray(every.reshape(p, -1) if self.known_map else np.tile(every, (p, 1))),
            "moments": jnp.corrcoef(jnp.vstack([traits, genotypes])),
        }
        return Replicate({"sd": sd}, {"A": edges * sd / sd[:, None]}, constants)

    def methods(self, registered: Mapping[str, Any], columns: Collection[str]) -> dict[str, Any]:
        return {
            "network": Network,
            "network-point-mass": Network(prior="point-mass"),
            "network-threshold": Network(prior="threshold"),
        }

    def usual_methods(self, accepted: Mapping[str, Any]) -> Sequence[str]:
        return ["network", "network-point-mass"]

    def assess(self, name: str, method: Any, batch: Batch, fit: FitMethod) -> Scores:
        model, lanes = method.specialise(batch.sets), range(len(batch.sets))
        gibbs = configure(ExtendedGibbs.name, _SAMPLER, fit.settings)
        groups = ([batch.sets.only(n) for n in lanes[at : at + _GROUP]] for at in lanes[::_GROUP])
        fits = [each for sets in groups for each in _fit_together(model, sets, gibbs, fit.engine)]
        pairs = ~np.eye(self.traits, dtype=bool)
        found = np.stack([each for each, _ in fits], 1)[:, :, pairs]
        (estimate, lower, upper, probability), (selected, shifted) = found[:4], found[4:] > 0
        truth = batch.truth["A"][:, pairs]
        present, status = truth != 0, np.array([status for _, status in fits], object)
        covered = (lower <= truth) & (truth <= upper)
        ahead = np.sign(probability[:, :, None] - probability[:, None]) / 2 + 0.5
        values = {
            "auc": _share(ahead, present[:, :, None] & ~present[:, None]),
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

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        """`calibration_error` is the mean gap between probability and truth, in five bins."""
        row: dict[str, Any] = {}
        excess = {name: each for name, each in scores.items() if name.startswith("excess_")}
        for name in (name for name in scores if name not in excess):
            defined = scores[name][~np.isnan(scores[name])]
            row |= average(name, defined if len(defined) else np.array([np.nan]))
        return [row | {"calibration_error": sum(abs(each.mean()) for each in excess.values())}]


def _fit_together(
    model: Network, sets: list[DataSets], gibbs: ExtendedGibbs, engine: Engine
) -> Iterator[tuple[np.ndarray, str]]:
    """For each set, a stack of matrices about its edges, and its status."""

    def apart(draws: ChainDraws) -> Iterator[ChainDraws]:
        for first in range(0, len(draws["A"]), gibbs.chains):
            yield {name: each[first : first + gibbs.chains] for name, each in draws.items()}

    def worst(draws: ChainDraws) -> Convergence:
        ess, rhat, mcse = np.array([model.judge(own) for own in apart(draws)]).T
        return Convergence(ess.min(), rhat.max(), mcse.max())

    for one, own in zip(
        sets, apart(gibbs.run_chains(model, sets, engine, worst).draws), strict=True
    ):
        yield (
            _edges(model, one, own),
            "; ".join(each.message for each in convergence_doubts(model.judge(own))) or OK,
        )


def _edges(model: Network, one: DataSets, draws: ChainDraws) -> np.ndarray:
    """The estimates, interval ends and probabilities, and which edges are selected and shifted."""
    ends = np.quantile(draws["A"], (0.025, 0.975), axis=(0, 1))
    estimate, probability = (draws[name].mean(axis=(0, 1)) for name in ("A", "A_probability"))
    pull = pull_on(model, draws, {name: each[0] for name, each in one.constants.items()})
    return np.stack([estimate, *ends, probability, pull.selected(probability, *ends), pull.flagged])


def _share(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each replicate, the mean of some of its values. NaN if there are none."""
    axes = tuple(range(1, values.ndim))
    with np.errstate(invalid="ignore"):
        return (values * among).sum(axis=axes) / among.sum(axis=axes)
