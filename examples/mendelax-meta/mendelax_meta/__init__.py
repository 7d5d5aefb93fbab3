"""Two models and a command, which mendelax finds through this package's entry point."""

import mendelax as mx
from mendelax_meta.heterogeneity import Heterogeneity, heterogeneity
from mendelax_meta.meta import MetaAnalysis
from mendelax_meta.student import StudentMR

# `mendelax.load` looks for a command's result class here.
__all__ = ["Heterogeneity", "heterogeneity"]


@mx.hookimpl
def mendelax_models():
    return {"meta": MetaAnalysis, "student": StudentMR}


@mx.hookimpl
def mendelax_commands():
    return {"heterogeneity": heterogeneity}
