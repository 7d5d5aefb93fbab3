"""Built-in methods and formats, registered through the same hooks as outside ones."""

import sys
from types import ModuleType
from typing import Any

BUILT_INS = (
    "mendelax.plugins.methods.mixture",
    "mendelax.plugins.methods.horse",
    "mendelax.plugins.methods.mrmix",
    "mendelax.plugins.methods.ivw",
    "mendelax.plugins.methods.egger",
    "mendelax.plugins.methods.median",
    "mendelax.plugins.methods.mode",
    "mendelax.plugins.methods.cml",
    "mendelax.plugins.methods.raps",
    "mendelax.plugins.methods.bwmr",
    "mendelax.plugins.methods.presso",
    "mendelax.plugins.methods.grapple",
    "mendelax.plugins.methods.cause",
    "mendelax.plugins.methods.cue",
    "mendelax.plugins.ldsc",
    "mendelax.plugins.coloc",
    "mendelax.plugins.methods.designs",
    "mendelax.plugins.scan",
    "mendelax.plugins.network",
    "mendelax.plugins.direction",
    "mendelax.plugins.formats",
)


class _CallablePackage(ModuleType):
    """`mendelax.plugins` is this package, and also the function behind the command of that name."""

    def __call__(self, plugins: Any = ()) -> Any:
        return sys.modules["mendelax"].list_plugins(plugins)


sys.modules[__name__].__class__ = _CallablePackage
