"""Causal networks with feedback loops (Ni, Ji and Müller, 2018; Sarkar and Ni, 2025).

`analysis` is the place to start. It reads `Moments` (`inputs`, `people`, `moments_file`), looks for
`pleiotropy`, samples the `model` (`sweep`, `equation`), summarises the `posterior`, `checks` it,
and makes the `result`.
"""

import lazy_loader

from mendelax.kernel.hooks import hookimpl

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@hookimpl
def mendelax_commands() -> dict[str, object]:
    from mendelax.plugins.network.command import network

    return {"network": network}


@hookimpl
def mendelax_models() -> dict[str, type]:
    from mendelax.plugins.network.model import Network

    return {"network": Network}


@hookimpl
def mendelax_designs() -> dict[str, type]:
    from mendelax.plugins.network.design import GraphRecovery

    return {"graph-recovery": GraphRecovery}
