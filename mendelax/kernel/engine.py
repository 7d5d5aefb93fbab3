"""The batch engine: the only code that pads, vectorises and schedules fits."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mendelax.errors import InputError
from mendelax.findings import OK
from mendelax.kernel.chunks import ChunkRunner
from mendelax.kernel.data import DataSets
from mendelax.kernel.devices import (
    choose_devices,
    in_turn,
    lanes_per_chunk,
    serial_blas,
    worker_count,
)
from mendelax.kernel.progress import progress
from mendelax.kernel.results import Results
from mendelax.kernel.task import Buckets, Output, Task
from mendelax.kernel.threads import ahead

DEFAULT_SEED = 1

Chunk = tuple[np.ndarray, Output]
_Attempt = tuple[np.ndarray, Output | None]


@dataclass(frozen=True)
class Engine:
    """Runs tasks on many data sets.

    Attributes:
        chunk: Lanes per call, in place of the number that suits the device.
        workers: Threads, in place of one per core or two per GPU.
    """

    seed: int = DEFAULT_SEED
    device: str = "auto"
    chunk: int | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.seed, int | np.integer) or not 0 <= self.seed < 1 << 64:
            raise InputError(f"The seed is {self.seed!r}; give a whole number from 0 to 2^64 - 1.")
        choose_devices(self.device)

    def run(self, ladder: Sequence[Task], sets: DataSets) -> Results:
        """Run the first task on every set, and each later one on the sets that still fail.

        The ladder's tasks share one method.
        """
        results = Results(sets)
        lanes = _admit(ladder[0], sets, results)
        for attempt, task in enumerate(ladder):
            failed = np.zeros(len(sets), dtype=bool)
            title = f"{type(task.method).__name__} {task.label}".strip()
            with progress(title, len(lanes), "fit") as bar:
                for done, output in self._attempts(task, sets, lanes, attempt):
                    if output is None:
                        _mark_too_large(results, done)
                    else:
                        failed[done] = results.record(task, done, output)
                    bar.update(len(done))
            lanes = np.flatnonzero(failed)
            if not len(lanes):
                break
        return results

    def stream(
        self, task: Task, sets: DataSets, lanes: np.ndarray, attempt: int = 0
    ) -> Iterator[Chunk]:
        """Yield `(lanes, output)` chunk by chunk, holding only a few chunks at a time."""
        for done, output in self._attempts(task, sets, lanes, attempt):
            if output is None:
                raise InputError(
                    f"{type(task.method).__name__} does not fit in the device's memory, even one "
                    "fit at a time. Give the job more memory, or use less data or fewer draws."
                )
            yield done, output

    def _attempts(
        self, task: Task, sets: DataSets, lanes: np.ndarray, attempt: int
    ) -> Iterator[_Attempt]:
        """Chunks keep their bounds when memory is short. Lanes that never fit have no output."""
        devices = in_turn(choose_devices(self.device))
        keys = lane_keys(self.seed, sets.identities, attempt)
        jobs = (
            job
            for size, members in _bucketed(task.buckets, sets.sizes, lanes)
            for job in self._jobs(task, sets, keys, size, members, devices)
        )
        with serial_blas:
            if len(lanes) == 1:
                yield next(jobs)()
            else:
                yield from ahead(operator.call, jobs, self.workers or worker_count(devices), 4)

    def _jobs(
        self,
        task: Task,
        sets: DataSets,
        keys: np.ndarray,
        size: int,
        lanes: np.ndarray,
        devices: list[Any],
    ) -> Iterator[Callable[[], _Attempt]]:
        width = self.chunk or lanes_per_chunk(devices[0], task.footprint(size), len(lanes))
        runner = ChunkRunner(task, sets, keys, size, width)

        def job(lanes: np.ndarray, device: Any) -> _Attempt:
            return lanes, runner(lanes, device)

        for start, device in zip(range(0, len(lanes), width), itertools.cycle(devices)):
            yield partial(job, lanes[start : start + width], device)


def lane_keys(seed: int, identities: np.ndarray, attempt: int = 0) -> np.ndarray:
    """Raw JAX keys that depend only on the seed, the attempt and each lane's identity."""
    offset = np.random.SeedSequence([seed, attempt]).generate_state(1, np.uint64)
    # Counter-based generators give unrelated streams for any two different keys, however close.
    return (identities + offset).view(np.uint32).reshape(-1, 2)


def _admit(task: Task, sets: DataSets, results: Results) -> np.ndarray:
    """Give a status to the sets that cannot be fitted, and return the others."""
    method = task.method
    fewest = max(method.minimum_rows(sets), 1)
    needed = method.columns or [*sets.columns, *sets.constants]
    finite = sets.is_finite(name for name in needed if name not in method.optional_columns)
    most = method.maximum_rows(sets)
    few, many = sets.sizes < fewest, sets.sizes > most
    results.flag(~finite & ~few & ~many, "missing-values", "missing or infinite values in the data")
    results.flag(few, "too-few-rows", f"too few {method.rows_are}: needs at least {fewest}")
    results.flag(many, "too-many-rows", f"too many {method.rows_are}: takes at most {most:,}")
    return np.flatnonzero(finite & ~few & ~many)


def _mark_too_large(results: Results, lanes: np.ndarray) -> None:
    """An earlier try keeps its numbers and its problems."""
    untried = results.status[lanes] == OK
    results.flag(lanes[untried], "out-of-memory", "too large for the device's memory")
    results.flag(lanes[~untried], "out-of-memory", "no memory for a harder try")


def _bucketed(
    buckets: Buckets, sizes: np.ndarray, lanes: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    # Sorting puts sets of like size in one chunk, where the largest sets the cost.
    waiting = lanes[np.argsort(sizes[lanes], kind="stable")]
    size = buckets.smallest
    while len(waiting):
        members, waiting = np.split(waiting, [np.searchsorted(sizes[waiting], size, "right")])
        if len(members):
            step = max(size // 8, 8) if buckets.snug else size
            yield int(-(-sizes[members[-1]] // step) * step), members
        size *= buckets.growth
