"""MR-CUE: correlated and uncorrelated pleiotropy, with or without LD."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.methods.cue.model import Cue


@hookimpl
def mendelax_models() -> dict[str, type[Cue]]:
    return {"cue": Cue}
