"""The weighted mode estimator."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.methods.mode.estimator import Mode


@hookimpl
def mendelax_estimators() -> dict[str, type[Mode]]:
    return {"mode": Mode}
