"""Constrained maximum likelihood, with and without data perturbation."""

from mendelax.kernel.hooks import hookimpl
from mendelax.plugins.methods.cml.estimator import CML, PerturbedCML


@hookimpl
def mendelax_estimators() -> dict[str, type]:
    return {"cml": CML, "cml-dp": PerturbedCML}
