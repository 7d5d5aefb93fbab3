"""Compile every built-in program for an H100, and print what it would ask of one.

XLA can compile for a device that is only described. The commands run as usual, except that each
program is compiled for the H100 and then run on the CPU, on its first few lanes, to count the
passes of its loops. A batch's slowest lane sets those, so a full one would make somewhat more.
"""

import logging
import resource
import sys
import tempfile
import traceback
from pathlib import Path

import jax
import numpy as np
from jax.experimental import topologies

from benchmarks.gpu.jobs import jobs, registered_methods
from benchmarks.gpu.loops import Passes, counts_of
from benchmarks.gpu.pretend import (
    CARD,
    MEMORY,
    completed,
    export_for_cuda,
    precision_of,
    pretending,
)
from mendelax.kernel import lapack
from mendelax.kernel.compiling import compile_with, memory_needed, options_for
from mendelax.kernel.devices import memory_budget
from mendelax.kernel.programs import Program, batched, identity_of

COLUMNS = "program", "compile_s", "launches", "host_waits", "memory_mb", "budget_mb"
_LANES_RUN = 16
_H100 = f"""gpu_device_info {{ threads_per_block_limit: 1024 threads_per_warp: 32
 shared_memory_per_block: 49152 shared_memory_per_core: 233472 threads_per_core_limit: 2048
 core_count: 132 fpus_per_core: 128 block_dim_limit_x: 2147483647 block_dim_limit_y: 65535
 block_dim_limit_z: 65535 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
 clock_rate_ghz: 1.98 device_memory_size: {MEMORY} shared_memory_per_block_optin: 232448
 cuda_compute_capability {{ major: 9 }} registers_per_core_limit: 65536
 registers_per_block_limit: 65536 }}
platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 12 }}
device_description_str: "NVIDIA H100 80GB HBM3" """


def print_table(names=None):
    """Print a row for each program of the named jobs, or of all. Return whether any job failed."""
    # CUDA's plugin compiles without a driver only if JAX does not try to start it.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    logging.getLogger("mendelax").setLevel(logging.ERROR)
    offered = jobs()
    if unknown := set(names or ()) - offered.keys():
        sys.exit(f"Unknown job {', '.join(sorted(unknown))}; choose from {', '.join(offered)}.")
    gpu, made, failed = _described_h100(), {}, False
    print(*COLUMNS, "lanes", "rows", sep="\t", flush=True)
    for name in names or offered:

        def program_for(task, chunk, keys, job=name):
            if (identity := identity_of(task, chunk, keys)) not in made:
                made[identity] = _Reported(job, task, chunk, keys, gpu)
            return made[identity].program(task)

        def on_helper(helper, exported, job=name):
            if (identity := (helper, exported.in_avals, exported.out_avals)) not in made:
                made[identity] = executable, seconds = _compiled(exported, gpu)
                _print_row(f"{job} {helper}", executable, seconds, Passes(), "NA", "NA")

        with tempfile.TemporaryDirectory() as folder, pretending(program_for, on_helper):
            try:
                offered[name](Path(folder))
            except Exception:
                failed = True
                print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)
    return failed


def _described_h100():
    # Only later versions of JAX know of the runtime's version, and they need it.
    for more in ("runtime_version { major: 13 }", ""):
        try:
            described = {"target_config": _H100 + more, "topology": "1x1x1"}
            return topologies.get_topology_desc("h100", "cuda", **described).devices[0]
        except RuntimeError as error:
            failure = error
    sys.exit(f"JAX cannot compile for CUDA ({failure}). Run: pip install 'jax[cuda13]'")


class _Reported:
    """A program for the H100, which prints its row when it is first run."""

    def __init__(self, job, task, chunk, keys, gpu):
        self._name, self._passes, self._on_cpu = _name_of(job, task), Passes(), None
        with self._passes.watching(count=False):
            exported = export_for_cuda(task, chunk, keys)
        with precision_of(task):
            self._executable, self._seconds = _compiled(exported, gpu)

    def program(self, task):
        function, leaves = batched(task, for_gpu=True)

        def run(chunk, keys):
            few = jax.tree.map(lambda each: np.asarray(each)[:_LANES_RUN], (chunk, keys))
            first = self._on_cpu is None
            with precision_of(task):
                if first:
                    self._on_cpu = self._compiled_for_cpu(function, leaves, *few)
                output = jax.block_until_ready(self._on_cpu(leaves, *few))
            jax.effects_barrier()
            if first:
                shape = chunk["mask"].shape
                _print_row(self._name, self._executable, self._seconds, self._passes, *shape)
            repeated = np.arange(len(keys)) % _LANES_RUN
            return completed(task, jax.tree.map(lambda each: np.asarray(each)[repeated], output))

        return Program(run, memory_needed(self._executable))

    def _compiled_for_cpu(self, function, *arguments):
        cpu = jax.devices("cpu")[0]
        with self._passes.watching(count=True):
            lowered = jax.jit(lapack.in_small_batches(function, cpu)).lower(*arguments)
        return compile_with(lowered, options_for(cpu, None, quickly=False))


def _compiled(exported, gpu):
    """The H100's code for an exported program, and the CPU seconds that it took to compile."""
    on_gpu = jax.NamedSharding(jax.sharding.Mesh([gpu], "one"), jax.sharding.PartitionSpec())
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on_gpu) for x in exported.in_avals]
    lowered = jax.jit(exported.call).lower(*jax.tree.unflatten(exported.in_tree, shapes)[0])
    start = _cpu_seconds()
    executable = compile_with(lowered, options_for(CARD, exported, quickly=False))
    return executable, _cpu_seconds() - start


def _print_row(name, executable, seconds, passes, lanes, rows):
    counts = counts_of(executable.as_text(), passes.of)
    megabytes = memory_needed(executable) / 1e6, memory_budget(CARD) / 1e6
    numbers = [round(each) for each in (*counts, *megabytes)]
    print(name, f"{seconds:.1f}", *numbers, lanes, rows, sep="\t", flush=True)


def _name_of(job, task):
    """The job's name, and the method's and the sampler's where they add to it."""
    kind = type(task.method)
    names = [name for name, each in registered_methods().items() if each.item is kind]
    method = job if job in names else next(iter(names), kind.__name__)
    return " ".join([job, *(each for each in (method, task.label) if each not in job)])


def _cpu_seconds():
    # The assembler may run as a child process.
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)
