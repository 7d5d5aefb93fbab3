"""Bayesian causal inference in genetics, on JAX.

Names load on first use, so that importing the package is instant and changes no JAX setting.
"""

from importlib import import_module
from typing import Any

from mendelax.version import __version__

_MODULES = {"priors": "kernel.priors", "plugins": "plugins", "testing": "testing"}
_NAMES = {
    "errors": ("InputError",),
    "genetics.formats": ("Format",),
    "genetics.instruments": ("Instruments",),
    "genetics.mr": ("MRMethod",),
    "kernel.data": ("Data",),
    "kernel.design": ("Design", "Replicate"),
    "kernel.estimator": ("Estimate", "Estimator"),
    "kernel.hooks": ("hookimpl",),
    "kernel.metrics": ("Scores", "accuracy", "average"),
    "kernel.model": ("ExactBlock", "KernelBlock", "Model", "Starts"),
    "plugins.methods.designs.base": ("MRDesign",),
    "samplers.gibbs": ("Gibbs",),
    "samplers.importance": ("Importance",),
    "samplers.nuts": ("NUTS",),
    "samplers.smc": ("SMC",),
    "samplers.variational": ("MAP", "VI"),
    "runtime.catalogue": ("list_plugins",),
    "plugins.coloc.analysis": ("coloc",),
    "plugins.coloc.result": ("ColocResult",),
    "plugins.mr.demo": ("demo",),
    "plugins.direction.analysis": ("direction",),
    "plugins.direction.result": ("Direction",),
    "plugins.fit.analysis": ("fit", "fit_many"),
    "io.gwas.options": ("GwasOptions",),
    "plugins.ldsc.analysis": ("ldsc",),
    "plugins.ldsc.result": ("LdscResult",),
    "plugins.mr.analysis": ("mr",),
    "plugins.mr.result": ("MRResult",),
    "plugins.network.analysis": ("network",),
    "plugins.network.result": ("NetworkResult",),
    "plugins.fit.posterior": ("Posterior", "Posteriors"),
    "runtime.work": ("ShardResult",),
    "plugins.screen.analysis": ("screen",),
    "plugins.screen.result": ("ScreenResult",),
    "plugins.scan.analysis": ("scan",),
    "plugins.scan.options": ("ScanOptions",),
    "plugins.scan.result": ("ScanResult",),
    "plugins.simulate.analysis": ("simulate",),
    "plugins.simulate.result": ("Simulation",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = ["__version__", *_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"mendelax.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"mendelax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'mendelax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
