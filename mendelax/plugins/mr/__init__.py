"""Mendelian randomisation, and its demonstration."""

from typing import Any

import lazy_loader

from mendelax.kernel.hooks import hookimpl

# Without the lazy `__dir__`, which would make pluggy load every name as it looks for hooks.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@hookimpl
def mendelax_commands() -> dict[str, Any]:
    from mendelax.plugins.mr.command import demo, mr

    return {"mr": mr, "demo": demo}
