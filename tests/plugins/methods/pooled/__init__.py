"""A method's folder, laid out as a built-in one is."""

from mendelax.kernel.hooks import hookimpl
from tests.plugins.methods.pooled.estimator import Pooled


@hookimpl
def mendelax_estimators():
    return {"pooled": Pooled}
