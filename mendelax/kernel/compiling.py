"""What XLA is told when it compiles a program."""

import functools
from collections.abc import Mapping
from typing import Any

import jax

from mendelax.kernel.stages import RUNS_ONCE

Options = dict[str, str | int | bool]

_NEWER_GENERATOR = "xla_cpu_use_fusion_emitters"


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
        options["xla_backend_optimization_level"] = 1
        # It makes three kernels of each sum, for an accuracy that only very long sums need.
        skipped.append("tree_reduction_rewriter")
        # JAX 0.10 still has an older generator of code: twice as quick, but it vectorises less.
        if stored.fun_name == RUNS_ONCE and _is_accepted(_NEWER_GENERATOR, False):
            options[_NEWER_GENERATOR] = False
    return options | {"xla_disable_hlo_passes": ",".join(skipped)}


def compile_with(lowered: jax.stages.Lowered, options: Mapping[str, Any]) -> jax.stages.Compiled:
    """Compile with those of the XLA options that this version of JAX accepts.

    Args:
        lowered: The program.
        options: They may only tune it, since any that XLA refuses is left out.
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


def memory_needed(executable: jax.stages.Compiled) -> int:
    """The bytes that a call needs on its device."""
    found = executable.memory_analysis()
    return sum(getattr(found, f"{part}_size_in_bytes") for part in ("argument", "temp", "output"))
