"""What XLA is told when it compiles a program."""

import ctypes
import functools
import platform
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mendelax.kernel.stages import RUNS_ONCE

Options = dict[str, str | int | bool]

_LEVEL = "xla_backend_optimization_level"
_NEWER_GENERATOR = "xla_cpu_use_fusion_emitters"
# The number of glibc's setting for the largest block that goes in a fast bin.
_M_MXFAST = 1


def options_for(device: jax.Device, stored: jax.export.Exported | None, quickly: bool) -> Options:
    """XLA's options for one program.

    Args:
        device: Where it will run.
        stored: Its trace, if it is one of our own tested programs.
        quickly: Leave out the optimisations that cost it more time than they save.
    """
    if device.platform != "cpu":
        # Atomic additions come in any order, so a run would not repeat exactly.
        repeatable: Options = {"xla_gpu_exclude_nondeterministic_ops": True}
        # cuBLAS multiplies matrices, since XLA's own code fails to compile for CAUSE's shapes.
        return repeatable | {"xla_gpu_enable_triton_gemm": False}
    # Cores take whole lanes. Splitting a lane's work among them too doubles the CPU time.
    skipped = ["cpu-parallel-task-assigner"]
    options: Options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    # XLA stops at 256-bit vectors unless asked. JAX 0.10 gets arctan wrong on wider ones.
    if stored and b"atan" not in stored.mlir_module_serialized:
        options["xla_cpu_prefer_vector_width"] = 512
    if stored and quickly:
        options |= _effort_for(stored)
        # The first makes three kernels of each sum, for an accuracy that only very long sums need.
        # The second makes a kernel of each cheap step that it can take out of a loop.
        skipped += ["tree_reduction_rewriter", "while-loop-invariant-code-motion"]
        # A library's matrix products gain on XLA's own only in float64.
        skipped += [] if _is_in_float64(stored) else ["dot-library-rewriter"]
    return options | {"xla_disable_hlo_passes": ",".join(skipped)}


def _effort_for(stage: jax.export.Exported) -> Options:
    """The least optimisation under which a stage of a single fit still runs quickly."""
    runs_once = stage.fun_name == RUNS_ONCE
    # JAX 0.10 still has an older generator of code. It is twice as quick, but only the newer one
    # vectorises the loops of float32 models.
    if (runs_once or _is_in_float64(stage)) and _is_accepted(_NEWER_GENERATOR, False):
        return {_NEWER_GENERATOR: False, _LEVEL: 0 if runs_once else 2}
    return {_LEVEL: 0 if runs_once else 1}


def _is_in_float64(stage: jax.export.Exported) -> bool:
    return any(each.dtype == np.float64 for each in stage.in_avals)


def compile_with(lowered: jax.stages.Lowered, options: Mapping[str, Any]) -> jax.stages.Compiled:
    """Compile with those of the XLA options that this version of JAX accepts.

    Args:
        lowered: The program.
        options: They may only tune it, since any that XLA refuses is left out.
    """
    _turn_off_fast_bins()
    try:
        return lowered.compile(dict(options))
    except Exception:
        accepted = {name: value for name, value in options.items() if _is_accepted(name, value)}
        if len(accepted) == len(options):
            raise
    return lowered.compile(accepted)


@functools.cache
def _turn_off_fast_bins() -> None:
    """LLVM frees millions of small blocks, and merging them takes a sixth of its time."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MXFAST, 0)


@functools.cache
def _is_accepted(option: str, value: Any) -> bool:
    try:
        jax.jit(abs).lower(0.0).compile({option: value})
    except Exception:
        return False
    return True


def memory_needed(executable: jax.stages.Compiled) -> int:
    """The bytes that a call needs on its device."""
    found = executable.memory_analysis()
    return sum(getattr(found, f"{part}_size_in_bytes") for part in ("argument", "temp", "output"))
