"""Any model on any table."""

from typing import Any

import lazy_loader

from mendelax.kernel.hooks import hookimpl

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@hookimpl
def mendelax_commands() -> dict[str, Any]:
    from mendelax.plugins.fit.command import fit

    return {"fit": fit}
