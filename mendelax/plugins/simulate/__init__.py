"""Simulation studies: every chosen method on the same replicates of a design."""

from collections.abc import Callable

import lazy_loader

from mendelax.kernel.hooks import hookimpl

# Without the lazy `__dir__`, which would make pluggy load every name as it looks for hooks.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@hookimpl
def mendelax_commands() -> dict[str, Callable[..., object]]:
    from mendelax.plugins.simulate.command import simulate

    return {"simulate": simulate}
