"""Tracing and compiling a task for one shape of chunk, once."""

import functools
import gc
import threading
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, cast

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree, UInt32

from mendelax.kernel import cache, lapack
from mendelax.kernel.data import Data, PaddedChunk
from mendelax.kernel.task import Output, Task

Program = Callable[[PaddedChunk, UInt32[np.ndarray, "lane 2"]], Output]

_compiled: dict[tuple, jax.stages.Compiled] = {}
# Batches that run side by side often want the same program, and only one should compile it.
_compiling: dict[tuple, threading.Lock] = {}
_tracing = threading.Lock()
_MAPPINGS, _MOST_MAPPINGS = Path("/proc/self/maps"), 40_000


class TwoPartTask(Task):
    """A task that ends in NumPy, where XLA would be slow to compile or to run the rest."""

    @abstractmethod
    def complete(self, output: PyTree) -> Output:
        """Turn what the program made of a chunk into its output. Runs on the chunk's thread."""


def compiled_count() -> int:
    """How many different programs this process has compiled or loaded."""
    return len(_compiling)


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
    arrays, static = eqx.partition(task, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    in_float64 = task.method.precision == "float64"

    def one_lane(leaves: list[Array], lane: PyTree, key: Array) -> PyTree:
        whole = eqx.combine(jax.tree.unflatten(structure, leaves), static)
        output = whole(Data(**lane), jax.random.wrap_key_data(key, impl=task.method.generator))
        # JAX sorts the keys of plain dicts, and tables should keep the order of declaration.
        return {name: OrderedDict(part) for name, part in cast(dict, output).items()}

    def many_lanes(leaves: list[Array], chunk: PaddedChunk, keys: Array) -> Output:
        # A GPU would otherwise multiply float32 matrices with ten bits of mantissa.
        with jax.default_matmul_precision("highest"):
            if len(keys) > 1:
                return jax.vmap(one_lane, in_axes=(None, 0, 0))(leaves, chunk, keys)
            alone = one_lane(leaves, *jax.tree.map(lambda x: x[0], (chunk, keys)))
            return jax.tree.map(lambda x: jax.numpy.asarray(x)[None], alone)

    shapes = str(jax.tree.map(lambda x: f"{x.dtype}{x.shape}", (leaves, chunk, keys)))
    options, layout = jax.tree.flatten(static)
    identity = (layout, tuple((type(each), each) for each in options), shapes, device)
    with _compiling.setdefault(identity, threading.Lock()):
        if (executable := _compiled.get(identity)) is None:
            _make_room()
            stored_as = f"{layout} {options} {shapes} {device.platform}" if _is_ours(task) else None
            with jax.enable_x64(in_float64), jax.default_device(device):
                arguments, name = (leaves, chunk, keys), type(task.method).__name__
                executable = _compile(many_lanes, arguments, device, name, stored_as)
            _compiled[identity] = executable

    def run(chunk: PaddedChunk, keys: np.ndarray) -> Output:
        with jax.enable_x64(in_float64), jax.default_device(device):
            output = jax.tree.map(np.asarray, executable(leaves, chunk, keys))
        return task.complete(output) if isinstance(task, TwoPartTask) else output

    return run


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
) -> jax.stages.Compiled:
    """With a `description`, the trace is kept on disk under it."""
    # Tracing holds the interpreter anyway; one thread at a time also keeps its imports apart.
    with _tracing:
        cache.folder()
        function = lapack.in_small_batches(function, device)
        options: dict[str, str | int] = {}
        if device.platform == "cpu":
            # Cores take whole lanes. Splitting each small loop among them too doubles the CPU time.
            options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
        if description is not None:
            platform = "cpu" if device.platform == "cpu" else jax.export.default_export_platform()
            export = jax.export.export(jax.jit(function), platforms=[platform])
            exported = cache.stored(description, lambda: export(*arguments))
            function = exported.call
            # XLA stops at 256-bit vectors unless asked. JAX 0.10 gets arctan wrong on wider ones,
            # so they are kept to our own tested programs, and to those without it.
            if device.platform == "cpu" and b"atan" not in exported.mlir_module_serialized:
                options["xla_cpu_prefer_vector_width"] = 512

        def program(*arguments: PyTree) -> Output:
            return function(*arguments)

        # Cache entries and profiles are named after the function.
        program.__name__ = name
        lowered = jax.jit(program).lower(*arguments)
    return compile_with(lowered, options)


def compile_with(lowered: jax.stages.Lowered, options: Mapping[str, Any]) -> jax.stages.Compiled:
    """Compile with those of the XLA options that this version of JAX accepts.

    Args:
        lowered: The program.
        options: They may only tune its speed, since any that XLA refuses is left out.
    """
    try:
        return lowered.compile(dict(options))
    except Exception:
        accepted = {name: value for name, value in options.items() if _is_accepted(name, value)}
        if len(accepted) == len(options):
            raise
    return lowered.compile(accepted)


@functools.cache
def _is_accepted(option: str, value: Any) -> bool:
    try:
        jax.jit(abs).lower(0.0).compile({option: value})
    except Exception:
        return False
    return True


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
