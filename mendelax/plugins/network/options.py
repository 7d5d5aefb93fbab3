"""A network's settings, under our names or those of the MR.RGM manual."""

from collections.abc import Mapping
from typing import Any

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.genetics.formats import column_key
from mendelax.kernel.settings import check_all_used, configure, option_names, settings_for
from mendelax.plugins.network.fit import data_set
from mendelax.plugins.network.moments import Moments
from mendelax.samplers.extended import ExtendedGibbs

_OPTIONS = {"sigmastarmodel": "errors", "selectb": "select_instruments", "lambda": "lam"}
_VALUES = {
    "spikeandslab": "spike-and-slab",
    "pointmass": "point-mass",
    "sssl": "sparse",
    "iw": "inverse-wishart",
}


def configured(
    model: Any, data: Moments, stored: Mapping[str, Any], given: Mapping[str, Any], notes: Findings
) -> tuple[Any, ExtendedGibbs]:
    """The model for these data, and its sampler. The user's settings win over stored ones."""
    stored, given = _in_our_names(model, stored), _in_our_names(model, given)
    check_all_used(given, [("network", model), (ExtendedGibbs.name, ExtendedGibbs)])
    usable, own = settings_for("network", model, stored), settings_for("network", model, given)
    if taken := [f"{key}={value}" for key, value in usable.items() if key not in own]:
        notes.remark(f"Settings from {data.source}: {', '.join(taken)}.")
    if ignored := [key for key in stored if key.removeprefix("network.") not in usable]:
        notes.warn(f"{data.source}: the settings {', '.join(ignored)} do not apply and are unused.")
    chosen = ({"errors": "diagonal"} if data.rebuilt else {}) | usable | own
    model = configure("network", model, chosen)
    if data.rebuilt and model.errors != "diagonal":
        raise InputError(
            f"{data.source}: marginal regressions say nothing of confounding, so they need "
            "errors=diagonal. To model confounding, give a cohort or the second moments."
        )
    if model.select_instruments is not None and not data.names.instruments:
        notes.warn("select_instruments is unused, as no instruments were given.")
    for ratio in ("nu1", "nu2"):
        if getattr(model, ratio) >= 1:
            notes.warn(f"{ratio} is 1 or more, so the spike is no narrower than the slab.")
    return model.specialise(data_set(data)), configure(ExtendedGibbs.name, ExtendedGibbs, given)


def _in_our_names(model: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    options = _OPTIONS | {column_key(name): name for name in option_names(model)}
    found = {}
    for key, value in settings.items():
        owner, dot, name = key.rpartition(".")
        spelled = _VALUES.get(column_key(value), value) if isinstance(value, str) else value
        found[owner + dot + options.get(column_key(name), name)] = spelled
    return found
