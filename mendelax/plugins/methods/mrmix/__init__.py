"""MRMix (Qi and Chatterjee, 2019)."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.methods.mrmix.estimator import MRMix


@hookimpl
def mendelax_estimators() -> dict[str, type[MRMix]]:
    return {"mrmix": MRMix}
