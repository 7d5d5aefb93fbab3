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
    "plugins.designs.base": ("MRDesign",),
    "samplers.gibbs": ("Gibbs",),
    "samplers.importance": ("Importance",),
    "samplers.nuts": ("NUTS",),
    "samplers.smc": ("SMC",),
    "samplers.variational": ("MAP", "VI"),
    "workflows.running.catalogue": ("list_plugins",),
    "workflows.coloc.command": ("coloc",),
    "workflows.coloc.result": ("ColocResult",),
    "workflows.demo": ("demo",),
    "workflows.direction.command": ("direction",),
    "workflows.direction.result": ("Direction",),
    "workflows.fit.command": ("fit", "fit_many"),
    "workflows.gwas.options": ("GwasOptions",),
    "workflows.ldsc.command": ("ldsc",),
    "workflows.ldsc.result": ("LdscResult",),
    "workflows.mr.command": ("mr",),
    "workflows.mr.result": ("MRResult",),
    "workflows.network.command": ("network",),
    "workflows.network.result": ("NetworkResult",),
    "workflows.fit.posterior": ("Posterior", "Posteriors"),
    "workflows.running.work": ("ShardResult",),
    "workflows.screen.command": ("screen",),
    "workflows.screen.result": ("ScreenResult",),
    "workflows.scan.command": ("scan",),
    "workflows.scan.options": ("ScanOptions",),
    "workflows.scan.result": ("ScanResult",),
    "workflows.simulate.command": ("simulate",),
    "workflows.simulate.result": ("Simulation",),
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
