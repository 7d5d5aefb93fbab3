"""The programs that a GPU would be given, without one."""

import contextlib
import inspect
from dataclasses import fields

import equinox as eqx
import jax
import numpy as np
import pytest

from benchmarks.gpu.jobs import jobs
from benchmarks.gpu.loops import counts_of
from benchmarks.gpu.pretend import completed, export_for_cuda, pretending
from mendelax.kernel import programs
from mendelax.kernel.design import Design
from mendelax.kernel.method import Method
from mendelax.kernel.programs import Program, identity_of
from mendelax.kernel.sampler import Sampler

# A wrapper of users' code, two that make another method to run, and a loop on the host.
NOT_TRACED = {"NumPyroModel", "DefaultAnalysis", "Stephens", "ExtendedGibbs"}

COMPILED = """
%test (x: f32[]) -> pred[] {
  ROOT %less = pred[] fusion(%x), calls=%f
}

%inner (x: f32[]) -> f32[] {
  %a = f32[] fusion(%x), calls=%f
  ROOT %b = f32[] copy(%a)
}

%outer (x: f32[]) -> f32[] {
  ROOT %w = f32[] while(%x), condition=%test, body=%inner, config={"known_trip_count":{"n":"5"}}
}

ENTRY %main (x: f32[]) -> f32[] {
  %x = f32[] parameter(0)
  ROOT %w = f32[] while(%x), condition=%test, body=%outer
}
"""


def test_only_a_loop_of_unknown_length_makes_the_host_wait():
    assert counts_of(COMPILED, lambda line: 3) == (3 * 5 * 2 + 4, 4)


def kinds_in(value):
    """The classes of a task and of its parts, since a scan wraps its model."""
    if isinstance(value, eqx.Module):
        yield type(value)
        for each in fields(value):
            yield from kinds_in(getattr(value, each.name))


def built_in(base):
    """The package's own finished subclasses."""
    for kind in base.__subclasses__():
        yield from built_in(kind)
        unfinished = inspect.isabstract(kind) or kind.__name__.startswith("_Abstract")
        if kind.__module__.startswith("mendelax.") and not unfinished:
            yield kind


@pytest.mark.slow
def test_every_built_in_program_exports_for_cuda(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.gpu.jobs.PAIRS", 64)
    exported, errors, kinds = {}, {}, []

    def program_for(task, chunk, keys):
        if (identity := identity_of(task, chunk, keys)) not in exported:
            try:
                exported[identity] = export_for_cuda(task, chunk, keys)
            except Exception as error:
                errors[type(task.method).__name__] = error
                raise
        kinds.extend(kinds_in(task))
        if hasattr(task.method, "wanted"):
            # A scan of people goes on to its later programs only if these give real numbers.
            return programs.program_for(task, chunk, keys, jax.devices("cpu")[0])
        stored = exported[identity]
        output = jax.tree.unflatten(stored.out_tree, stored.out_avals)
        output = jax.tree.map(lambda each: np.ones(each.shape, each.dtype), output)
        for flags in output["problems"].values():
            flags[:] = False
        return Program(lambda *_: completed(task, output))

    for name, call in jobs().items():
        before = len(kinds)
        # Its outputs are all ones, which the rest of a command may well refuse.
        with (
            pretending(program_for, exported.__setitem__),
            contextlib.suppress(Exception),
            np.errstate(all="ignore"),
        ):
            call(tmp_path)
        assert not errors
        assert len(kinds) > before, f"{name} asked for no program"
    assert {each.platforms for each in exported.values()} == {("cuda",)}
    assert {"join_rows", "gather_rows"} <= exported.keys()
    bases = Method, Sampler, Design
    left = {each for base in bases for each in built_in(base) if each not in kinds}
    # A base class that is not registered runs only as its subclasses.
    left = {each for each in left if not (each.__name__[0] == "_" and each.__subclasses__())}
    assert {each.__name__ for each in left} == NOT_TRACED, "each program needs a job"
