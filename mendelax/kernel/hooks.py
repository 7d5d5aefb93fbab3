"""The hooks through which built-in and outside plugins register what they offer."""

from collections.abc import Mapping
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("mendelax")
hookimpl = pluggy.HookimplMarker("mendelax")


@hookspec
def mendelax_models() -> Mapping[str, Any] | None:
    """Return Bayesian models by name: `Model` classes, or instances that set other defaults."""


@hookspec
def mendelax_estimators() -> Mapping[str, Any] | None:
    """Return estimators by name: `Estimator` classes, or instances that set other defaults."""


@hookspec
def mendelax_designs() -> Mapping[str, Any] | None:
    """Return simulation designs by name: `Design` classes, or instances, which are one cell."""


@hookspec
def mendelax_formats() -> Mapping[str, Any] | None:
    """Return GWAS file formats by name."""


@hookspec
def mendelax_samplers() -> Mapping[str, Any] | None:
    """Return samplers by name: `Sampler` classes, or instances that set other defaults."""


@hookspec
def mendelax_commands() -> Mapping[str, Any] | None:
    """Return commands by name: functions made with `mendelax.command`."""
