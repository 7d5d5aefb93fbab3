"""Tracing and compiling a task for one shape of chunk, once."""

import gc
import threading
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from pathlib import Path
from typing import cast

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree, UInt32

from mendelax.kernel import cache, lapack
from mendelax.kernel.compiling import Options, compile_with, memory_needed, options_for
from mendelax.kernel.data import Data, PaddedChunk
from mendelax.kernel.devices import cpu_cores, tracing_for_gpu
from mendelax.kernel.method import SHARED_ROWS
from mendelax.kernel.progress import waiting
from mendelax.kernel.stages import Stage, in_stages, numbered, whole
from mendelax.kernel.task import Output, Task

# For each stage of a program: the numbers of the arrays that it takes, and its code.
_Stages = list[tuple[list[str], jax.stages.Compiled]]
_compiled: dict[tuple, _Stages] = {}
# Batches that run side by side often want the same program, and only one should compile it.
_compiling: dict[tuple, threading.Lock] = {}
_tracing = threading.Lock()
# Each compilation can take hundreds of megabytes.
_COMPILED_AT_ONCE = min(cpu_cores(), 3)
_room_to_compile = threading.Semaphore(_COMPILED_AT_ONCE)
_MAPPINGS, _MOST_MAPPINGS = Path("/proc/self/maps"), 40_000
# Up to this footprint, plain float32 sums keep four digits or more.
_MOST_SUMMED = 1 << 17


@dataclass(frozen=True)
class Program:
    """A compiled task. Call it with a chunk and its keys.

    Attributes:
        run: Does the call.
        memory: The bytes that a call needs on a GPU, by the compiler's own account.
    """

    run: Callable[[PaddedChunk, np.ndarray], Output]
    memory: int = 0

    def __call__(self, chunk: PaddedChunk, keys: UInt32[np.ndarray, "lane 2"]) -> Output:
        return self.run(chunk, keys)


class TwoPartTask(Task):
    """A task that ends in NumPy, where XLA would be slow to compile or to run the rest."""

    @abstractmethod
    def complete(self, output: PyTree) -> Output:
        """Turn what the program made of a chunk into its output. Runs on the chunk's thread."""


def compiled_count() -> int:
    """How many different programs this process has compiled or loaded."""
    return len(_compiling)


def batched(task: Task, for_gpu: bool) -> tuple[Callable[..., Output], list[np.ndarray]]:
    """A task as a function of many lanes, ready to trace.

    Args:
        task: What to do in each lane.
        for_gpu: Give its loops the shapes that suit a GPU.

    Returns:
        A function of the task's arrays, a chunk and its raw keys; and those arrays.
    """
    arrays, static = eqx.partition(task, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    def one_lane(leaves: list[Array], lane: PyTree, key: Array) -> PyTree:
        whole = eqx.combine(jax.tree.unflatten(structure, leaves), static)
        output = whole(Data(**lane), jax.random.wrap_key_data(key, impl=task.method.generator))
        # JAX sorts the keys of plain dicts, and tables should keep the order of declaration.
        return {name: OrderedDict(part) for name, part in cast(dict, output).items()}

    def many_lanes(leaves: list[Array], chunk: PaddedChunk, keys: Array) -> Output:
        token = tracing_for_gpu.set(for_gpu)
        try:
            # A GPU would otherwise multiply float32 matrices with ten bits of mantissa.
            with jax.default_matmul_precision("highest"):
                if len(keys) > 1:
                    return jax.vmap(one_lane, in_axes=(None, 0, 0))(leaves, chunk, keys)
                alone = one_lane(leaves, *jax.tree.map(lambda x: x[0], (chunk, keys)))
                return jax.tree.map(lambda x: jax.numpy.asarray(x)[None], alone)
        finally:
            tracing_for_gpu.reset(token)

    return many_lanes, leaves


def identity_of(task: Task, chunk: PaddedChunk, keys: np.ndarray) -> tuple:
    """What two calls must have in common to share a program: fixed fields, and shapes."""
    arrays, static = eqx.partition(task, eqx.is_array)
    options, layout = jax.tree.flatten(static)
    arguments = jax.tree.leaves(arrays), chunk, keys
    shapes = str(jax.tree.map(lambda x: f"{x.dtype}{x.shape}", arguments))
    return layout, tuple((type(each), each) for each in options), shapes


def program_for(task: Task, chunk: PaddedChunk, keys: np.ndarray, device: jax.Device) -> Program:
    """Compile a task, unless this process or the cache on disk has done so already.

    Args:
        task: Arrays among its fields are arguments of the program, and other fields are fixed in
            it.
        chunk: An example of the data, which gives their shapes.
        keys: An example of the raw random keys, one for each lane.
        device: Where it will run.

    Returns:
        A function that runs `task` on any chunk and keys of these shapes.
    """
    many_lanes, leaves = batched(task, for_gpu=device.platform != "cpu")
    in_float64 = task.method.precision == "float64"
    identity = (*identity_of(task, chunk, keys), device)
    with _compiling.setdefault(identity, threading.Lock()):
        if (stages := _compiled.get(identity)) is None:
            _make_room()
            stored_as = f"{identity[:-1]} {device.platform}" if _is_ours(task) else None
            name = type(task.method).__name__
            quickly = device.platform == "cpu" and _is_for_first_runs(task, chunk)
            with (
                waiting(f"Compiling {name}, which later runs will skip"),
                jax.enable_x64(in_float64),
                jax.default_device(device),
            ):
                arguments = leaves, chunk, keys
                stages = _compile(many_lanes, arguments, device, name, stored_as, quickly)
            _compiled[identity] = stages

    def run(chunk: PaddedChunk, keys: np.ndarray) -> Output:
        with jax.enable_x64(in_float64), jax.default_device(device):
            arrays = numbered((leaves, chunk, keys))
            for names, executable in stages:
                made = executable({name: arrays[name] for name in names})
                arrays |= made
            output = task.fetch(made)
        return task.complete(output) if isinstance(task, TwoPartTask) else output

    return Program(run, 0 if device.platform == "cpu" else memory_needed(stages[0][1]))


def _is_for_first_runs(task: Task, chunk: PaddedChunk) -> bool:
    """Whether it is one of our programs that serve every usual size, which users wait for."""
    if task.buckets.shared is None or chunk["mask"].shape != (1, SHARED_ROWS):
        return False
    accurate = task.method.precision == "float64" or task.footprint(SHARED_ROWS) <= _MOST_SUMMED
    return accurate and _is_ours(task)


def _make_room() -> None:
    """Drop the programs in memory before they use up the process's memory mappings.

    On a CPU each takes hundreds. Linux allows 65,530 by default, and XLA then aborts the process.
    """
    if _MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > _MOST_MAPPINGS:
        _compiled.clear()
        jax.clear_caches()
        gc.collect()


def _compile(
    function: Callable[..., Output],
    arguments: tuple[PyTree, ...],
    device: jax.Device,
    name: str,
    description: str | None,
    quickly: bool,
) -> _Stages:
    """With a `description`, the trace is kept on disk under it."""
    function = lapack.in_small_batches(function, device)
    platform = "cpu" if device.platform == "cpu" else jax.export.default_export_platform()

    def trace() -> list[jax.export.Exported]:
        stages = in_stages(function, arguments) if quickly else [whole(function, arguments)]
        return [jax.export.export(jax.jit(f), platforms=[platform])(shapes) for f, shapes in stages]

    # Tracing holds the interpreter anyway; one thread at a time also keeps its imports apart.
    with _tracing:
        cache.folder()
        stored = cache.stored(description, trace) if description else []
        stages = [Stage(each.call, _shapes_taken(each)) for each in stored]
        stages = stages or [whole(function, arguments)]
        lowered = [jax.jit(_named(name, f)).lower(shapes) for f, shapes in stages]
    options = [options_for(device, each, quickly) for each in stored]
    options = options or [options_for(device, None, quickly)]
    with ThreadPoolExecutor(_COMPILED_AT_ONCE) as pool:
        compiled = pool.map(_compile_in_turn, lowered, options)
        return [(list(stage.shapes), each) for stage, each in zip(stages, compiled, strict=True)]


def _compile_in_turn(lowered: jax.stages.Lowered, options: Options) -> jax.stages.Compiled:
    with _room_to_compile:
        return compile_with(lowered, options)


def _shapes_taken(exported: jax.export.Exported) -> dict[str, jax.ShapeDtypeStruct]:
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in exported.in_avals]
    return jax.tree.unflatten(exported.in_tree, shapes)[0][0]


def _named(name: str, function: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
    """Cache entries and profiles are named after the function."""

    def program(arrays: PyTree) -> PyTree:
        return function(arrays)

    program.__name__ = name
    return program


def _is_ours(value: object) -> bool:
    """Whether all the code behind `value` is in this package.

    Only then can a stored trace be known to be current: outside code may read any file or
    global. Outside methods are traced on each run, and still find their compiled code on disk.
    """
    if isinstance(value, eqx.Module):
        inside = type(value).__module__.startswith("mendelax.")
        return inside and all(_is_ours(getattr(value, each.name)) for each in fields(value))
    if isinstance(value, tuple | list):
        return all(map(_is_ours, value))
    return value is None or isinstance(value, str | int | float) or eqx.is_array(value)
