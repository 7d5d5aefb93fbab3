import functools
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of other people's reference data, which is not part of the project."""
    folder = os.environ.get("MENDELAX_REFERENCE")
    if not folder:
        pytest.skip("MENDELAX_REFERENCE is not set")
    return Path(folder).resolve()


@pytest.fixture
def unoptimised(request, monkeypatch):
    """Compile in a third of the time, for a quick test whose toy model hardly runs.

    Tests of built-in methods, and slow tests, must see the machine code that users get.
    """
    if request.node.get_closest_marker("slow"):
        yield
        return
    import jax

    compile_, quicker = jax.stages.Lowered.compile, _older_emitters()
    monkeypatch.setattr(
        jax.stages.Lowered,
        "compile",
        lambda self, options=None: compile_(self, (options or {}) | quicker),
    )
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@functools.cache
def _older_emitters():
    """The option that selects XLA's quicker code generator, where it still has one."""
    import jax

    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(abs).lower(0.0).compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


@pytest.fixture
def command(capsys):
    """Run the command line in this process: its exit code, table and standard error."""
    import polars as pl

    from mendelax.cli import main

    def run(*arguments):
        code = main([str(each) for each in arguments])
        out, err = capsys.readouterr()
        table = pl.read_csv(out.encode(), separator="\t", null_values="NA") if out else None
        return code, table, err

    return run
