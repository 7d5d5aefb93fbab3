"""The weighted median estimator."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.methods.median.estimator import Median


@hookimpl
def mendelax_estimators() -> dict[str, type[Median]]:
    return {"median": Median}
