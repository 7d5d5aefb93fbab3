"""The options that every command takes, and what is made of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mendelax.findings import Findings
from mendelax.genetics.formats import Format
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.kernel.method import Method
from mendelax.kernel.registry import Registry
from mendelax.kernel.sampler import Sampler
from mendelax.runtime.catalogue import registry_with
from mendelax.runtime.fitting import Fitter, check_options
from mendelax.runtime.folder import RunFolder, input_files


@dataclass(frozen=True, eq=False)
class Run:
    """One call of a command. `mr` documents the options."""

    engine: Engine
    sampler: str | Sampler
    settings: Mapping[str, Any]
    registry: Registry
    plugin_files: Mapping[str, Path]
    out: str | Path | None
    overwrite: bool
    notes: Findings = field(default_factory=Findings)

    @classmethod
    def of(
        cls,
        sampler: str | Sampler,
        settings: Mapping[str, Any] | None,
        seed: int,
        device: str,
        plugins: Any,
        out: str | Path | None,
        overwrite: bool,
    ) -> "Run":
        engine, files = Engine(seed, device), input_files(plugin=plugins)
        run = cls(engine, sampler, settings or {}, registry_with(plugins), files, out, overwrite)
        run.notes.add(*run.registry.faults)
        return run

    @property
    def findings(self) -> Findings:
        return self.notes

    @property
    def formats(self) -> dict[str, Format]:
        return {name: entry.item for name, entry in self.registry.formats.items()}

    def check(self, modules: Mapping[str, Any]) -> None:
        """Refuse an unknown sampler, and a setting that none of these modules takes."""
        check_options(modules, self.sampler, self.settings)

    def fitter(
        self, name: str, method: Method, sets: DataSets, only: tuple[str, ...] | None = None
    ) -> Fitter:
        return Fitter.plan(name, method, sets, self.engine, self.sampler, self.settings, only)

    def folder(
        self, command: str, options: Mapping[str, Any], inputs: Mapping[str, Any]
    ) -> RunFolder | None:
        """The folder of `out`, checked. The sampler, settings and plugins join its record."""
        if self.out is None:
            return None
        options = {"sampler": self.sampler, "settings": self.settings, **options}
        inputs = {**inputs, **self.plugin_files}
        return RunFolder(self.out, command, options, self.engine.seed, inputs, self.overwrite)
