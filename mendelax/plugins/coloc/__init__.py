"""Colocalisation by approximate Bayes factors."""

from typing import Any

import lazy_loader

from mendelax.kernel.hooks import hookimpl

# Without the lazy `__dir__`, which would make pluggy load every name as it looks for hooks.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@hookimpl
def mendelax_commands() -> dict[str, Any]:
    from mendelax.plugins.coloc.command import coloc

    return {"coloc": coloc}


@hookimpl
def mendelax_estimators() -> dict[str, Any]:
    from mendelax.plugins.coloc.estimator import Coloc

    return {"coloc": Coloc}
