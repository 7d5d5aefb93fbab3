"""The mixture posterior: MRMix's generative model, extended and fitted whole."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.methods.mixture.model import Mixture


@hookimpl
def mendelax_models() -> dict[str, type[Mixture]]:
    return {"mixture": Mixture}
