"""Causal networks with feedback loops (Ni, Ji and Müller, 2018; Sarkar and Ni, 2025)."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.network.design import GraphRecovery
from mendelax.plugins.network.rgm.model import Network


@hookimpl
def mendelax_models() -> dict[str, type[Network]]:
    return {"network": Network}


@hookimpl
def mendelax_designs() -> dict[str, type[GraphRecovery]]:
    return {"graph-recovery": GraphRecovery}
