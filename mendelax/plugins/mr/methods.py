"""Choosing MR methods, and running them on instruments."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.genetics.instruments import Pairs
from mendelax.kernel.devices import cpu_cores
from mendelax.kernel.engine import Engine
from mendelax.kernel.registry import Registry
from mendelax.kernel.sampler import Sampler
from mendelax.plugins.methods import data as mr_data
from mendelax.plugins.mr.result import MethodRun
from mendelax.runtime.catalogue import as_list, look_up
from mendelax.runtime.fitting import Fitter

# Up to this many pairs, draws and curves are kept for plots.
MOST_DETAILED_PAIRS = 16


def choose_methods(registry: Registry, methods: Any) -> tuple[dict[str, Any], bool]:
    """The methods by name, and whether the user picked them one by one."""
    offered = {name: e.item for name, e in registry.methods.items() if hasattr(e.item, "mr")}
    if methods is None:
        return {name: each for name, each in offered.items() if each.mr.default}, False
    asked = [
        part
        for each in as_list(methods)
        for part in (each.lower().replace(",", " ").split() if isinstance(each, str) else [each])
    ]
    chosen = offered.copy() if "all" in asked else {}
    for name, method in (look_up(registry, each) for each in asked if each != "all"):
        if not hasattr(method, "mr"):
            raise InputError(f"{name} is not an MR method. Choose from {', '.join(offered)}.")
        if chosen.setdefault(name, method) is not method:
            raise InputError(f"Two different methods are called {name}. Run them in two calls.")
    if not chosen:
        raise InputError(f"No method was named. Choose from {', '.join(offered)}.")
    return chosen, "all" not in asked


def as_far_as_data_allow(methods: dict[str, Any], pairs: Pairs, notes: Findings) -> dict[str, Any]:
    """Leave out the methods that can take none of the pairs, unless that is all of them."""
    reasons = {}
    for name, method in methods.items():
        if reason := mr_data.obstacle(method, pairs):
            reasons[name] = reason
        elif (fewest := method.minimum_rows(mr_data.data_sets(method, pairs))) > pairs.sizes.max():
            reasons[name] = f"needs at least {fewest} variants"
    if len(reasons) == len(methods):
        return methods
    notes.remark(*(f"{name} was left out: it {reason}." for name, reason in reasons.items()))
    return {name: method for name, method in methods.items() if name not in reasons}


def run_methods(
    methods: Mapping[str, Any],
    pairs: Pairs,
    engine: Engine,
    sampler: str | Sampler,
    settings: Mapping[str, Any],
    per_variant: bool = False,
) -> dict[str, MethodRun]:
    """Run configured MR methods on clean pairs."""
    few = len(pairs) <= MOST_DETAILED_PAIRS

    def run(name: str) -> MethodRun:
        method = methods[name]
        sets = mr_data.data_sets(method, pairs)
        if reason := mr_data.obstacle(method, pairs):
            return MethodRun.refused(method, sets, reason)
        fitter = Fitter.plan(name, method, sets, engine, sampler, settings, (method.mr.effect,))
        results = fitter.run(sets, detail=few, per_row=few or per_variant)
        return MethodRun(method, results, fitter, few or per_variant)

    if not few or len(methods) == 1:
        return {name: run(name) for name in methods}
    # A few pairs cannot keep the cores busy, but their methods can compile and run side by side.
    with ThreadPoolExecutor(cpu_cores()) as pool:
        return dict(zip(methods, pool.map(run, methods), strict=True))
