"""The inverse-variance weighted estimator."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.methods.ivw.estimator import IVW


@hookimpl
def mendelax_estimators() -> dict[str, type[IVW]]:
    return {"ivw": IVW}
