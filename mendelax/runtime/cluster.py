"""Running a chunk on a Dask cluster. Dask does the scheduling, and repeats a dead worker's work."""

import logging
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from mendelax.errors import InputError, optional_import
from mendelax.kernel.registry import import_source
from mendelax.version import __version__

log = logging.getLogger("mendelax")
T = TypeVar("T")

_importing = threading.Lock()


@dataclass(frozen=True, eq=False)
class Cluster:
    """A client, and the text of the plugin files that its workers need, by path."""

    client: Any
    plugins: Mapping[Path, bytes]
    _futures: set[Any] = field(default_factory=set)
    _stopped: threading.Event = field(default_factory=threading.Event)

    def run(self, task: Callable[[], T]) -> T:
        """Wait for the task's result. Any number of threads may wait at once."""
        import cloudpickle
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        # As bytes, the task is opened only on the worker, and only once its plugins are there.
        payload = cloudpickle.dumps(task)
        future = self.client.submit(_unpacked, __version__, self.plugins, payload, pure=False)
        self._futures.add(future)
        try:
            if self._stopped.is_set():
                future.cancel()
            return future.result()
        except KilledWorker as error:
            raise ConnectionError(
                f"A chunk killed every worker that tried it; they may need more memory. {error}"
            ) from None
        except FutureCancelledError as error:
            raise ConnectionError(
                f"The cluster dropped a chunk ({error.reason}). Run the same command again."
            ) from None
        finally:
            self._futures.discard(future)

    def stop(self) -> None:
        """Cancel what has been sent, which frees the threads that wait for it."""
        self._stopped.set()
        if self._futures:
            self.client.cancel(list(self._futures))


@contextmanager
def connected(scheduler: Any, plugins: Mapping[Path, bytes]) -> Iterator[Cluster]:
    """`scheduler` is an address, the path of a scheduler file, a `Client` or a Dask cluster."""
    distributed = optional_import("distributed", extra="dask")
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, distributed.Client):
            client = stack.enter_context(_client(distributed, scheduler))
        if not client.nthreads():
            log.info("The cluster has no workers yet; waiting for them.")
        yield Cluster(client, plugins)


def _client(distributed: Any, scheduler: Any) -> Any:
    is_file = isinstance(scheduler, str | Path) and (
        Path(scheduler).is_file() or Path(scheduler).suffix == ".json"
    )
    if is_file and not Path(scheduler).exists():
        log.info(f"Waiting for a scheduler to write {scheduler}.")
    where = {"scheduler_file": str(scheduler)} if is_file else {"address": scheduler}
    try:
        return distributed.Client(**where, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Give the address that "
            "`dask scheduler` printed, such as tcp://HOST:8786, or its --scheduler-file."
        ) from None


def _unpacked(version: str, plugins: Mapping[Path, bytes], payload: bytes) -> Any:
    if version != __version__:
        raise ConnectionError(
            f"A worker has mendelax {__version__}, not {version}. Use one environment throughout."
        )
    with _importing:
        for path, source in plugins.items():
            import_source(path, source)
        try:
            task = pickle.loads(payload)
        except ImportError as error:
            raise ConnectionError(
                f"A worker cannot load the run's code ({error}). Install the plugin there, or "
                "give its file with --plugin."
            ) from None
    return task()
