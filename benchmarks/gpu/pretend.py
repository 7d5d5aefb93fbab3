"""Making the engine believe in an H100, to see what it would compile and at what shapes."""

import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import jax

from mendelax.kernel import chunks, engine, held, programs, replicates
from mendelax.plugins.scan import analysis as scan
from mendelax.plugins.scan.fits import density
from mendelax.plugins.simulate import plan

MEMORY = 84_942_979_072


class Card:
    """What the engine asks of a device. JAX takes three quarters of a GPU's memory."""

    platform = "gpu"

    def memory_stats(self):
        return {"bytes_limit": int(0.75 * MEMORY)}


CARD = Card()


@contextmanager
def pretending(program_for, on_helper=lambda name, exported: None):
    """Send every batch to a `Card`, whose arrays really lie on the CPU.

    Args:
        program_for: From a task, a chunk and its keys, makes their program.
        on_helper: Told the name and the export of each call that moves replicates on the card.
    """
    cpu, default_device = jax.devices("cpu")[0], jax.default_device

    # A scan calls the engine from several threads, and watching loops patches JAX for them all.
    lock = threading.Lock()

    def in_turn(task, chunk, keys, _):
        with lock:
            program = program_for(task, chunk, keys)

        def run(chunk, keys):
            with lock:
                return program(chunk, keys)

        return replace(program, run=run)

    def helper(function, *arguments, **fixed):
        on_helper(function.__name__, _exported(partial(function, **fixed), *arguments))
        return function(*arguments, **fixed)

    with ExitStack() as stack:

        def swap(module, name, new):
            stack.enter_context(patch.object(module, name, new))

        for module in (engine, replicates, scan, density, plan):
            swap(module, "choose_devices", lambda _: [CARD])
        swap(jax, "default_device", lambda device: default_device(cpu))
        swap(engine, "worker_count", lambda _: 1)
        swap(chunks, "program_for", in_turn)
        swap(chunks, "on_device", lambda columns, _: held.on_device(columns, cpu))
        swap(held, "is_in_host_memory", lambda _: False)
        for function in (held.join_rows, held.gather_rows):
            swap(held, function.__name__, partial(helper, function))
        yield


def precision_of(task):
    return jax.enable_x64(task.method.precision == "float64")


def export_for_cuda(task, chunk, keys):
    """The program as it would be stored, which needs no driver and no plugin."""
    function, leaves = programs.batched(task, for_gpu=True)
    with precision_of(task):
        return _exported(function, leaves, chunk, keys)


def completed(task, output):
    """What the engine gets, if the card's program made these NumPy arrays."""
    with precision_of(task):
        output = task.fetch(jax.device_put(output))
    return task.complete(output) if isinstance(task, programs.TwoPartTask) else output


def _exported(function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments)
    return jax.export.deserialize(exported.serialize())
