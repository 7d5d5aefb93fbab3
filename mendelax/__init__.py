"""Bayesian causal inference in genetics, on JAX.

`__init__.pyi` lists the public names. They load on first use, so that importing the package is
instant and changes no JAX setting.
"""

import lazy_loader

# `mendelax.plugins` is the function behind the command of that name. Python would put the
# subpackage in its place when it first imported that, so it is imported here, once and for all.
from mendelax import plugins

del plugins

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
