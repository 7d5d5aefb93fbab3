"""CAUSE: a causal effect against a shared factor, from genome-wide results."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.methods.cause.model import Cause


@hookimpl
def mendelax_models() -> dict[str, type[Cause]]:
    return {"cause": Cause}
