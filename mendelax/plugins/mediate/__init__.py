"""Mediation: how much of an exposure's effect passes through other traits."""

from typing import Any

import lazy_loader

from mendelax.kernel.hooks import hookimpl

# Without the lazy `__dir__`, which would make pluggy load every name as it looks for hooks.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@hookimpl
def mendelax_commands() -> dict[str, Any]:
    from mendelax.plugins.mediate.command import mediate

    return {"mediate": mediate}


@hookimpl
def mendelax_designs() -> dict[str, Any]:
    from mendelax.plugins.mediate.design import Mediation

    return {"mediation": Mediation}
