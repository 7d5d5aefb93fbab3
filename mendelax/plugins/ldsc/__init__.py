"""LD score regression: heritability, genetic correlation and sample overlap."""

from collections.abc import Callable

import lazy_loader

from mendelax.kernel.hooks import hookimpl

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@hookimpl
def mendelax_commands() -> dict[str, Callable[..., object]]:
    from mendelax.plugins.ldsc.command import ldsc

    return {"ldsc": ldsc}


@hookimpl
def mendelax_estimators() -> dict[str, type]:
    from mendelax.plugins.ldsc.estimator import LDSC

    return {"ldsc": LDSC}
