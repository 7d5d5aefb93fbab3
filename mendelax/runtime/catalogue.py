"""The registry that a run looks things up in."""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mendelax.errors import InputError
from mendelax.kernel.method import Method
from mendelax.kernel.registry import Entry, Registry
from mendelax.plugins import BUILT_INS

if TYPE_CHECKING:
    import polars as pl


def registry_with(plugins: Any = ()) -> Registry:
    """The built-in and installed plugins, and these: paths of files, or objects with hooks."""
    if not plugins:
        return _installed()
    registry = Registry(BUILT_INS)
    for plugin in as_list(plugins):
        registry.load(plugin)
    return registry


def look_up(registry: Registry, method: Any) -> tuple[str, Any]:
    """The name and the class or instance of a method, given as any of the three."""
    if isinstance(method, str):
        return method.strip().lower(), registry.method(method.strip())
    kind = method if isinstance(method, type) else type(method)
    if not issubclass(kind, Method):
        raise InputError(f"{method!r} is not a method. Give a name, a Model or an Estimator.")
    names = (name for name, entry in registry.methods.items() if entry.item in (kind, method))
    return next(names, kind.__name__.lower()), method


def list_plugins(plugins: Any = ()) -> "pl.DataFrame":
    """Everything that is registered, with its source, its options and their defaults."""
    import polars as pl

    registry = registry_with(plugins)
    tables = (registry.methods, registry.designs, registry.formats)
    return pl.DataFrame([_describe(entry) for table in tables for entry in table.values()])


def as_list(value: Any) -> list[Any]:
    """One thing or a sequence of things, as a list."""
    many = isinstance(value, Sequence) and not isinstance(value, str | Path)
    return list(value) if many else [value]


def summary_of(kind: type) -> str | None:
    """The first line of a class's own docstring."""
    return inspect.cleandoc(kind.__dict__.get("__doc__") or "").partition("\n")[0] or None


@functools.cache
def _installed() -> Registry:
    return Registry(BUILT_INS)


def _describe(entry: Entry) -> dict[str, str | None]:
    row = {"name": entry.name, "kind": entry.kind, "source": entry.source}
    if entry.kind == "format":
        return row | {"description": getattr(entry.item, "title", None), "options": None}
    kind = entry.item if isinstance(entry.item, type) else type(entry.item)
    defaults = {each.name: getattr(entry.item, each.name, each.default) for each in fields(kind)}
    if entry.kind == "design":
        grid = getattr(kind, "grid", {}) if entry.item is kind else {}
        defaults |= {name: ",".join(map(str, each)) for name, each in grid.items()}
    options = (name if value is MISSING else f"{name}={value}" for name, value in defaults.items())
    return row | {"description": summary_of(kind), "options": " ".join(options) or None}
