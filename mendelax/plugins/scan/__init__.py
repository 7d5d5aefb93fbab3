"""Stephens' multi-trait association: the Bayes factors behind `scan`, and their simulations."""

from mendelax.kernel.design import Design
from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.scan.stephens.designs import FiveTraits, TwoTraits
from mendelax.plugins.scan.stephens.shared_effect import SharedEffect


@hookimpl
def mendelax_models() -> dict[str, type[SharedEffect]]:
    return {"shared-effect": SharedEffect}


@hookimpl
def mendelax_designs() -> dict[str, type[Design]]:
    return {"stephens-two": TwoTraits, "stephens-five": FiveTraits}
