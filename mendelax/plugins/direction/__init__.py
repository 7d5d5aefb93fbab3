"""SPIV: the direction of causation between a biomarker and a disease, by comparing models."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.direction.design import DirectionDesign
from mendelax.plugins.direction.spiv.model import SPIV


@hookimpl
def mendelax_models() -> dict[str, type[SPIV]]:
    return {"spiv": SPIV}


@hookimpl
def mendelax_designs() -> dict[str, type[DirectionDesign]]:
    return {"direction": DirectionDesign}
