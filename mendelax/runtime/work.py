"""A long run as numbered chunks: kept on disk so that it resumes, and spread over machines.

A task is a function of no arguments that returns tables. It must depend on the run's inputs and
options alone, and it must survive pickling.
"""

import contextvars
import errno
import itertools
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mendelax.errors import InputError
from mendelax.findings import log
from mendelax.kernel.devices import choose_devices, first_device
from mendelax.kernel.threads import ahead
from mendelax.runtime.cluster import Cluster, connected
from mendelax.runtime.inputs import Input, Inputs, file_checksum
from mendelax.runtime.options import ClusterOptions, RunOptions
from mendelax.runtime.output import OutputFolder
from mendelax.runtime.store import Store, Tables

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")
Task = Callable[[], Tables]

MOST_AT_ONCE = 512
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class Shard(NamedTuple):
    """One of several jobs that share a run's chunks. They are numbered from one."""

    number: int
    total: int

    @classmethod
    def of(cls, given: Any) -> "Shard":
        text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise InputError(f"--shard is {given!r}; write it as i/N, with i from 1 to N.")
        return cls(int(found[1]), int(found[2]))

    def owns(self, chunk: int) -> bool:
        return chunk % self.total == self.number - 1


@dataclass(frozen=True)
class ShardResult:
    """What a command returns for one shard. The results come from the run without `shard`.

    Attributes:
        chunks: How many the shard is in charge of, all of which are now stored.
    """

    shard: Shard
    chunks: int

    @property
    def table(self) -> "pl.DataFrame":
        import polars as pl

        row = {"shard": self.shard.number, "shards": self.shard.total, "chunks": self.chunks}
        return pl.DataFrame([row | {"status": "ok"}])

    def printed(self, terminal: bool) -> "pl.DataFrame":
        return self.table


@dataclass(frozen=True, eq=False)
class Work:
    """Where one run's tasks are carried out, and where their tables are kept, if anywhere.

    Attributes:
        threads: Tasks at a time, without a cluster.
    """

    threads: int = 1
    shard: Shard | None = None
    cluster: Cluster | None = None
    folder: OutputFolder | None = None
    store: Store | None = None
    inputs: Inputs = field(default_factory=Inputs)

    @property
    def finished(self) -> bool:
        """The folder already holds this run's results."""
        return self.folder is not None and self.store is None

    def results(
        self, stage: str, tasks: Iterable[Task], most: int = MOST_AT_ONCE
    ) -> Iterator[Tables]:
        """Every task's tables, in order. A cluster gets at most `most` tasks at a time."""

        def result(item: tuple[int, Task]) -> Tables:
            if self.store and self.store.has(stage, item[0]):
                return self.store.get(stage, item[0])
            return self._compute(stage, *item)

        return self._map(result, enumerate(tasks), most)

    def complete(
        self, stage: str, tasks: Iterable[tuple[int, Task]], most: int = MOST_AT_ONCE
    ) -> Iterator[int]:
        """Store those of the numbered tasks that are missing, and yield every number."""

        def stored(item: tuple[int, Task]) -> int:
            if not (self.finished or (self.store and self.store.has(stage, item[0]))):
                self._compute(stage, *item)
            return item[0]

        return self._map(stored, tasks, most)

    def own(self, tasks: Iterable[Task]) -> Iterator[tuple[int, Task]]:
        """The numbered tasks of this shard, or all."""
        return (item for item in enumerate(tasks) if not self.shard or self.shard.owns(item[0]))

    def shared(self, items: Sequence[T]) -> list[tuple[int, T]]:
        """All the numbered items, for a stage that every shard needs whole.

        Each shard starts at its own place, and soon meets what the others have stored.
        """
        start = len(items) * (self.shard.number - 1) // self.shard.total if self.shard else 0
        numbered = list(enumerate(items))
        return numbered[start:] + numbered[:start]

    def lacks(self, stage: str, number: int) -> bool:
        """Whether a task that is split among shards will be carried out by this run."""
        if self.shard and (self.finished or not self.shard.owns(number)):
            return False
        return not (self.store and self.store.has(stage, number))

    def shard_result(self, done: Iterable[int]) -> ShardResult:
        assert self.shard is not None
        result = ShardResult(self.shard, sum(1 for _ in done))
        log.info("This shard is done. Once all are, run the same command without --shard.")
        return result

    def take_checksums(self) -> None:
        """Of the input files, side by side. Large ones are remembered, so shards share the work."""

        def take(item: tuple[int, Input]) -> None:
            number, each = item
            assert each.path is not None
            # A worker may not see a file that only this process reads. That one is left for later.
            each.sha256 = self._call(number, partial(file_checksum, each.path))

        files = [each for each in self.inputs.all if each.path and not each.sha256]
        list(self._map(take, self.shared(files), MOST_AT_ONCE))

    def _compute(self, stage: str, number: int, task: Task) -> Tables:
        tables = self._call(number, task)
        if self.store:
            self.inputs.check_unchanged(patient=True)
            self.store.put(stage, number, tables)
        return tables

    def _call(self, number: int, function: Callable[[], T]) -> T:
        if self.cluster:
            return self.cluster.run(function)
        context = contextvars.copy_context()
        context.run(first_device.set, number // (self.shard.total if self.shard else 1))
        return context.run(function)

    def _map(self, function: Callable[[Any], T], items: Iterable[Any], most: int) -> Iterator[T]:
        if not self.cluster:
            return ahead(function, items, self.threads)
        return ahead(function, items, most, abandon=self.cluster.stop)


@contextmanager
def joined(
    options: RunOptions,
    inputs: Inputs,
    plugin_files: Mapping[Path, bytes],
    open_folder: Callable[[], OutputFolder | None],
    threads: int,
) -> Iterator[Work]:
    """Join the run that the folder holds, or begin it. `Run.spread` is the way to call this."""
    devices = choose_devices(options.device)
    # A GPU gets two tasks, so that one can prepare its data while the other's are fitted.
    threads = max(threads, len(devices) * (1 if devices[0].platform == "cpu" else 2))
    work, shared = Work(threads, inputs=inputs), options.part(ClusterOptions)
    if shared.shard is not None:
        if options.out is None:
            raise InputError("Shards keep their work in a folder that they share. Give --out DIR.")
        work = replace(work, shard=Shard.of(shared.shard))
    with ExitStack() as stack:
        if shared.scheduler is not None:
            cluster = stack.enter_context(connected(shared.scheduler, plugin_files))
            work = replace(work, cluster=cluster)
        if options.out is not None:
            work.take_checksums()
        if folder := open_folder():
            store = stack.enter_context(_store(folder, alone=work.shard is None))
            work = replace(work, folder=folder, store=store)
        yield work


@contextmanager
def _store(folder: OutputFolder, alone: bool) -> Iterator[Store | None]:
    """None if the run is finished. One process at a time may finish it."""
    with ExitStack() as stack:
        if alone and not folder.is_finished:
            stack.enter_context(_lock(folder))
            folder.check()
        if folder.is_finished:
            yield None
            return
        folder.begin()
        try:
            yield Store(folder.unfinished)
        except InputError as error:
            if alone and error.code != "occupied":
                folder.set_aside()
            raise


@contextmanager
def _lock(folder: OutputFolder) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(folder.unfinished / "lock")
    for attempt in itertools.count():
        try:
            folder.unfinished.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
            break
        except (Timeout, FileNotFoundError):
            # The holder removes the lock's folder as it finishes.
            if not attempt:
                log.info(f"Another process is running this in {folder.path}; waiting for it.")
            time.sleep(0.5)
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            # Chunks and results are written whole, so a second process would only waste its time.
            log.info(f"The file system of {folder.path} has no locks; going on without one.")
            break
    try:
        yield
    finally:
        lock.release()
