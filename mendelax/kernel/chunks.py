"""Running one chunk of lanes, within the memory that its device has."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import jax
import numpy as np

from mendelax.errors import is_out_of_memory
from mendelax.findings import log
from mendelax.kernel.data import DataSets, Lanes, PaddedChunk
from mendelax.kernel.devices import memory_budget, power_of_two_below
from mendelax.kernel.held import on_device
from mendelax.kernel.programs import Program, program_for
from mendelax.kernel.task import Output, Task

# By kind of task and size, the most lanes to try after a wider chunk ran out of memory.
_widest: dict[tuple, int] = {}


class _MemoryLock:
    """Chunks run side by side, but one may ask for all the memory."""

    def __init__(self) -> None:
        self._entry, self._changed, self._running = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._entry, self._changed:
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._entry:
            with self._changed:
                self._changed.wait_for(lambda: not self._running)
            yield


_memory_lock = _MemoryLock()


class ChunkRunner:
    """Runs a task on up to `width` sets at a time, padded to `size` rows. Threads may share it.

    Attributes:
        width: The most lanes in a call of the program.
        cannot_compile: What the method raised as it was traced, which it would for any lanes.
    """

    def __init__(self, task: Task, sets: DataSets, keys: np.ndarray, size: int, width: int) -> None:
        self._task, self._sets, self._keys, self._size, self.width = task, sets, keys, size, width
        self._kind = (type(task), type(task.method), task.label, size, task.footprint(size))
        self._programs: dict[tuple[int, jax.Device], Program] = {}
        self._compiling = threading.Lock()
        self._too_large = False
        self.cannot_compile: Exception | None = None

    def __call__(self, lanes: Lanes, device: jax.Device) -> Output | None:
        """The lanes' output, or None if even one of them is too large for the device."""
        kind = (*self._kind, device)
        while not self._too_large:
            width = min(self.width, _widest.get(kind, self.width))
            if output := self._in_pieces(lanes, width, device, _memory_lock.shared):
                return output
            if width > 1:
                self._narrow(kind, width // 2)
            # Other threads' chunks may have held the memory.
            elif output := self._in_pieces(lanes, 1, device, _memory_lock.alone):
                return output
            else:
                self._too_large = True
        return None

    def fit_budget(self, lanes: Lanes, gpu: jax.Device) -> None:
        """Narrow `width` until the compiler says that a chunk of such lanes fits on the GPU."""
        budget = memory_budget(gpu)
        while self.width > 1:
            try:
                needed = self._program(*self._padded(lanes, self.width, gpu), gpu).memory
            except Exception as error:
                if self.cannot_compile or not is_out_of_memory(error):
                    # Each chunk will meet the error, and report it.
                    return
                needed = 4 * budget
            if needed <= budget:
                return
            self.width = power_of_two_below(self.width * budget // needed)

    def _narrow(self, kind: tuple, width: int) -> None:
        if width < _widest.get(kind, self.width):
            _widest[kind] = width
            name = type(self._task.method).__name__
            note = f"{name}: memory ran out, so going on with {width:,} at a time."
            log.info(note)

    def _in_pieces(
        self,
        lanes: Lanes,
        width: int,
        device: jax.Device,
        hold_memory: Callable[[], AbstractContextManager[None]],
    ) -> Output | None:
        try:
            with hold_memory():
                pieces = [
                    self._piece(lanes[start : start + width], width, device)
                    for start in range(0, len(lanes), width)
                ]
        except Exception as error:
            if is_out_of_memory(error):
                return None
            raise
        if len(pieces) == 1:
            return pieces[0]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)

    def _piece(self, lanes: Lanes, width: int, device: jax.Device) -> Output:
        chunk, keys = self._padded(lanes, width, device)
        output = self._program(chunk, keys, device)(chunk, keys)
        if len(lanes) < width:
            output = jax.tree.map(lambda values: values[: len(lanes)], output)
        return output

    def _padded(
        self, lanes: Lanes, width: int, device: jax.Device
    ) -> tuple[PaddedChunk, np.ndarray]:
        filled = np.resize(lanes, width)
        chunk = self._sets.padded(filled, self._size, self._task.method.precision)
        return chunk | {"columns": on_device(chunk["columns"], device)}, self._keys[filled]

    def _program(self, chunk: PaddedChunk, keys: np.ndarray, device: jax.Device) -> Program:
        with self._compiling:
            if self.cannot_compile:
                raise self.cannot_compile
            if (len(keys), device) not in self._programs:
                try:
                    self._programs[len(keys), device] = program_for(self._task, chunk, keys, device)
                except Exception as error:
                    self.cannot_compile = None if is_out_of_memory(error) else error
                    raise
            return self._programs[len(keys), device]
