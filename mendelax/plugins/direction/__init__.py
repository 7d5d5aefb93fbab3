"""SPIV: the direction of causation between a biomarker and a disease, by comparing models.

`analysis` is the place to start. It reads a `study` (`inputs`), fits each model of the
`specification` (`model`, `likelihood`, `sampler`), reaches a `verdict`, and makes the `result`.
"""

import lazy_loader

from mendelax.kernel.hooks import hookimpl

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@hookimpl
def mendelax_commands() -> dict[str, object]:
    from mendelax.plugins.direction.command import direction

    return {"direction": direction}


@hookimpl
def mendelax_models() -> dict[str, type]:
    from mendelax.plugins.direction.model import SPIV

    return {"spiv": SPIV}


@hookimpl
def mendelax_designs() -> dict[str, type]:
    from mendelax.plugins.direction.design import DirectionDesign

    return {"direction": DirectionDesign}
