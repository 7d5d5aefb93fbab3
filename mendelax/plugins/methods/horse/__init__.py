"""MR-Horse and MVMR-Horse (Grant and Burgess, 2024)."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.methods.horse.model import Horse


@hookimpl
def mendelax_models() -> dict[str, type[Horse]]:
    return {"horse": Horse}
