"""Gibbs chains that are extended until they converge, for models with thousands of parameters.

`Gibbs` runs all its chains in one lane, ranks every parameter there, and starts again if they
fail. Here each chain is a lane, so the chains share out the cores or fill a GPU; they continue
from where they stopped; and only the model's derived quantities are kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm import tqdm

from mendelax.findings import Finding, doubt, split_code
from mendelax.kernel.data import Data, DataSets, identities_of
from mendelax.kernel.engine import Engine
from mendelax.kernel.model import ExactBlock, Model, Parameters
from mendelax.kernel.progress import progress
from mendelax.kernel.sampler import ChainDraws, Chains, Convergence, Sampler
from mendelax.kernel.settings import require
from mendelax.kernel.task import Buckets, Output, Task
from mendelax.samplers.convergence import failed_checks

_DRAWS_PER_CALL = 250
# Above this, the draws so far are taken to be warm-up.
_UNSETTLED_RHAT = 1.1
# Four lanes to a vectorised call on a CPU, as long as their states are small.
_LEAST_FOOTPRINT = 8192

Value = TypeVar("Value")
# A chain's parameters, and how often each element has moved.
_Progress = tuple[Parameters, Parameters]


def convergence_doubts(convergence: Convergence) -> list[Finding]:
    """A doubt for each of the usual bounds on ESS and R-hat that the chains miss."""
    checks = {name: np.asarray(getattr(convergence, name)) for name in ("least_ess", "worst_rhat")}
    return [doubt(*split_code(flag)) for flag, failed in failed_checks(checks).items() if failed]


class ExtendedGibbs(Sampler):
    """Doubles the length of its chains until they pass their checks, or reach `most_sweeps`.

    The model's exact blocks must cover all its parameters, and it must define `starts`.

    Attributes:
        warmup, most_sweeps: Sweeps per chain.
        draws: The most to keep per chain. Longer chains are thinned.
        mcse: Go on, even once converged, until the largest Monte Carlo error is below this.
    """

    name: ClassVar[str] = "gibbs"

    chains: int = 4
    warmup: int = 250
    draws: int = 2000
    most_sweeps: int = 16_000
    mcse: float = 0.006

    def __check_init__(self) -> None:
        require(2 <= self.chains <= 64, "gibbs.chains must be from 2 to 64, to compare them.")
        require(self.mcse > 0, "gibbs.mcse must be above zero.")
        least = 2 * _DRAWS_PER_CALL
        require(
            self.warmup >= 1 and min(self.draws, self.most_sweeps) >= least,
            f"gibbs.draws and gibbs.most_sweeps must be at least {least}, and gibbs.warmup 1.",
        )
        require(
            self.draws <= 100_000 and max(self.warmup, self.most_sweeps) <= 10_000_000,
            "gibbs.draws must be at most 100,000, and gibbs.warmup and most_sweeps 10,000,000.",
        )

    def run_chains(
        self,
        model: Model,
        sets: Sequence[DataSets],
        engine: Engine,
        judge: Callable[[ChainDraws], Convergence],
    ) -> Chains:
        """Warm up, and then double the chains while `judge` finds them wanting."""
        with progress(self.name, unit="sweep") as bar:
            states = _ChainStates(model, _copies(sets, self.chains), engine, bar)
            states.advance(1, -(-self.warmup // _DRAWS_PER_CALL))
            calls, thin = 2, 1
            draws = states.advance(calls, thin)
            while self._needs_more(convergence := judge(draws), calls * thin * _DRAWS_PER_CALL):
                if 2 * calls * _DRAWS_PER_CALL <= self.draws:
                    calls *= 2
                else:
                    thin *= 2
                    draws = {name: each[:, 1::2] for name, each in draws.items()}
                if convergence.worst_rhat > _UNSETTLED_RHAT:
                    draws = states.advance(calls, thin)
                else:
                    draws = _joined([draws, states.advance(calls // 2, thin)], axis=1)
        return Chains(draws, states.moved, convergence, states.sweeps)

    def _needs_more(self, convergence: Convergence, sweeps: int) -> bool:
        wanting = bool(convergence_doubts(convergence)) or convergence.largest_mcse > self.mcse
        return wanting and 2 * sweeps <= self.most_sweeps and not np.isnan(convergence.least_ess)


class _ChainTask(Task):
    """Starts a chain, or given `thin`, continues it from the constants called `state/NAME`.

    Attributes:
        size: How many numbers that state holds.
    """

    method: Model
    thin: np.ndarray | None = None
    size: int = 0

    def __call__(self, data: Data, key: Array) -> Output:
        data = self.method.prepare(data)
        thin = self.thin
        found = self._start(data, key) if thin is None else self._continue(data, key, thin)
        detail = {f"{kind}/{name}": each for kind in found for name, each in found[kind].items()}
        return Output(
            summary={}, row_summary={}, statistics={}, per_row={}, problems={}, cautions={},
            detail=detail,
        )  # fmt: skip

    @property
    def label(self) -> str:
        return ExtendedGibbs.name

    @property
    def buckets(self) -> Buckets:
        return Buckets(smallest=1, growth=2)

    def footprint(self, rows: int) -> int:
        return max(_LEAST_FOOTPRINT, 8 * self.size)

    def finish(self, summary: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return summary

    def _start(self, data: Data, key: Array) -> dict[str, Parameters]:
        starts = self.method.starts(data, key)
        require(starts is not None, "Chains that are extended need the model to define `starts`.")
        assert starts is not None
        return {"state": {name: each[0] for name, each in starts.values.items()}}

    def _continue(self, data: Data, key: Array, thin: np.ndarray) -> dict[str, Parameters]:
        blocks = [block for block in self.method.blocks() if isinstance(block, ExactBlock)]
        state = _with_prefix("state", data.constants)
        uncovered = sorted(state.keys() - {name for block in blocks for name in block.names})
        require(not uncovered, f"Chains that are extended need an exact block for {uncovered}.")

        def sweep(count: Array, carried: _Progress) -> _Progress:
            old, moves = carried
            new = old
            for place, block in enumerate(blocks):
                own = jax.random.fold_in(key, count * len(blocks) + place)
                new = new | block.draw(own, new, data)
            return new, {name: moves[name] + (new[name] != old[name]) for name in old}

        def draw(carried: _Progress, number: Array) -> tuple[_Progress, Parameters]:
            carried = lax.fori_loop(number * thin, (number + 1) * thin, sweep, carried)
            derived = self.method.derived(carried[0], data)
            return carried, {name: _single_precision(each) for name, each in derived.items()}

        still = {name: jnp.zeros(each.shape) for name, each in state.items()}
        (state, moves), draws = lax.scan(draw, (state, still), jnp.arange(_DRAWS_PER_CALL))
        moved = {name: each / (_DRAWS_PER_CALL * thin) for name, each in moves.items()}
        return {"state": state, "draws": draws, "moved": moved}


class _ChainStates:
    """The chains' current states, and the calls that move them on."""

    def __init__(self, model: Model, sets: DataSets, engine: Engine, progress: tqdm) -> None:
        self._model, self._sets, self._engine, self._progress = model, sets, engine, progress
        self._calls = self.sweeps = 0
        self.moved: ChainDraws = {}
        self._size = sum(each[0].size for each in self._call(_ChainTask(model)).values())

    def advance(self, calls: int, thin: int) -> ChainDraws:
        """Call the engine `calls` times, and keep one draw in every `thin` sweeps."""
        task, parts = _ChainTask(self._model, np.asarray(thin), self._size), []
        for _ in range(calls):
            found = self._call(task)
            parts.append(_with_prefix("draws", found))
            self.moved = {
                name: each.mean(axis=0) for name, each in _with_prefix("moved", found).items()
            }
            self.sweeps += _DRAWS_PER_CALL * thin
            self._progress.update(_DRAWS_PER_CALL * thin)
        return _joined(parts, axis=1)

    def _call(self, task: Task) -> ChainDraws:
        chunks = self._engine.stream(task, self._sets, np.arange(len(self._sets)), self._calls)
        found = _joined([dict(output["detail"]) for _, output in chunks], axis=0)
        state = {name: each for name, each in found.items() if name.startswith("state/")}
        self._sets = replace(self._sets, constants=self._sets.constants | state)
        self._calls += 1
        return found


def _copies(sets: Sequence[DataSets], count: int) -> DataSets:
    """A data set for each chain, with an identity, and so a random key, of its own."""
    each = [one for one in sets for _ in range(count)]
    return DataSets(
        _joined([dict(one.columns) for one in each], axis=0),
        np.concatenate([one.sizes for one in each]),
        identities_of((int(one.identities[0]), n) for one in sets for n in range(count)),
        _joined([dict(one.constants) for one in each], axis=0),
    )


def _with_prefix(prefix: str, arrays: dict[str, Value]) -> dict[str, Value]:
    """Those that are called `prefix/NAME`, by their NAME."""
    start = f"{prefix}/"
    return {key.removeprefix(start): each for key, each in arrays.items() if key.startswith(start)}


def _joined(parts: list[ChainDraws], axis: int) -> ChainDraws:
    """Empties the parts as it goes, so that the draws are never held twice."""
    return {name: np.concatenate([part.pop(name) for part in parts], axis) for name in [*parts[0]]}


def _single_precision(values: Array) -> Array:
    """Arrays in single precision. A lone number, such as a log likelihood, keeps its digits."""
    return values.astype(jnp.float32) if values.ndim and values.dtype.kind == "f" else values
