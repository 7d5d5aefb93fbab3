"""One call of a command: what its options come to, and the saving of its result."""

import functools
import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import equinox as eqx
import numpy as np

from mendelax.findings import Findings
from mendelax.genetics.formats import Format
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.kernel.method import Method
from mendelax.kernel.registry import BUILT_IN
from mendelax.kernel.sampler import Sampler
from mendelax.kernel.settings import configure
from mendelax.options import declared_options, listed_values
from mendelax.runtime.catalogue import registry_with
from mendelax.runtime.fitting import Fitter, check_options
from mendelax.runtime.inputs import Inputs
from mendelax.runtime.options import RunOptions
from mendelax.runtime.output import FORMAT_VERSION, OutputFolder, Record
from mendelax.runtime.result import Result
from mendelax.runtime.work import Work, joined
from mendelax.version import __version__

Returned = TypeVar("Returned")

_LIBRARIES = ("jax", "jaxlib", "blackjax", "equinox", "numpy", "numpyro", "optax", "polars")


class Run:
    """What a command's function is given besides its options.

    Args:
        command: The command's name.
        options: Its options, already checked.

    Attributes:
        engine: Runs batches of fits on the chosen device, with the run's seed.
        registry: The methods, designs, formats and samplers of every plugin.
        sampler: "auto", the name of a built-in sampler, or a sampler.
        settings: The options of methods and samplers, by `KEY` or `NAME.KEY`.
        findings: Add here whatever the run notices. The result gets all of it.
        inputs: The files and frames that the results depend on.
        cleanup: Context managers entered here last until the result has been saved.
    """

    def __init__(self, command: str, options: RunOptions) -> None:
        self.command, self.options = command, options
        self.engine = Engine(options.seed, options.device)
        self.registry = registry_with(options.plugins)
        self.settings: Mapping[str, Any] = options.settings or {}
        self.findings = Findings()
        self.findings.add(*self.registry.faults)
        self.sampler = self._chosen_sampler()
        self.inputs = Inputs()
        for each in declared_options(type(options)):
            if each.role == "input":
                self.inputs.add(each.name, getattr(options, each.name))
        for plugin in listed_values(options.plugins):
            self.inputs.add("plugin", plugin if isinstance(plugin, str | Path) else None)
        self.cleanup = ExitStack()
        self._folder: OutputFolder | None = None

    @property
    def formats(self) -> dict[str, Format]:
        """The registered formats of GWAS files, by name."""
        return {name: entry.item for name, entry in self.registry.formats.items()}

    def check(self, modules: Mapping[str, Any]) -> None:
        """Refuse a setting that neither the samplers nor any of these named modules takes."""
        check_options(modules, self.sampler, self.settings)

    def fitter(
        self, name: str, method: Method, sets: DataSets, only: tuple[str, ...] | None = None
    ) -> Fitter:
        """A method made ready for data like `sets`, with the run's engine, sampler and settings.

        Args:
            name: What messages call the method.
            method: A configured model or estimator.
            sets: The data, whose shape decides the sampler.
            only: The parameters to summarise, if not all.
        """
        return Fitter.plan(name, method, sets, self.engine, self.sampler, self.settings, only)

    def sampler_or(self, preferred: Sampler) -> Sampler:
        """The sampler that the user chose, for an analysis that has one of its own.

        Args:
            preferred: What "auto" means. It may also stand in for a built-in sampler.

        Returns:
            A sampler, to which the settings have yet to be applied.
        """
        if not isinstance(self.sampler, str):
            return self.sampler
        if self.sampler == "auto":
            return preferred
        return preferred.stand_in_for(self.sampler) or self.registry.sampler(self.sampler)()

    def open_folder(self, writes: Sequence[str] = ()) -> OutputFolder | None:
        """Check the folder of `out`, so that a clash is found before the work and not after.

        Call it once every input has been added. Otherwise `finish` does.

        Args:
            writes: The run's files besides the usual ones.

        Returns:
            The folder, or None without `out`.
        """
        if self.options.out is None:
            return None
        self.inputs.take_checksums()
        record = self._record()
        if self._folder is None or self._folder.record != record:
            path = Path(self.options.out).expanduser()
            self._folder = OutputFolder(path, record, self.options.overwrite, self.findings)
        self._folder.refuse_strangers(writes)
        return self._folder

    def spread(self, writes: Sequence[str] = (), threads: int = 1) -> Work:
        """Begin a run that works in chunks, or join the one that the folder holds.

        Every input must have been added. With `ClusterOptions`, the chunks are shared out.

        Args:
            writes: As for `open_folder`.
            threads: The tasks that it takes to keep this machine's cores busy.

        Returns:
            Where to carry out the tasks. Its chunks can be read until the result has been saved.
        """
        work = joined(
            self.options,
            self.inputs,
            self.registry.files,
            lambda: self.open_folder(writes),
            threads,
        )
        return self.cleanup.enter_context(work)

    def finish(self, result: Returned) -> Returned:
        """Give a result the run's findings and record, and save it if there is a folder."""
        self.inputs.check_unchanged()
        if not isinstance(result, Result):
            return result
        folder = self.open_folder()
        if folder is not None and folder.is_finished:
            folder.point_out_other_results(result.table_files().get("results.tsv"))
        self.findings.add_flagged(*result.finding_list)
        result = replace(result, finding_list=tuple(self.findings), record=self._record())
        if folder is None:
            return result
        folder.write(result.files, type(result).__name__)
        return result.saved_in(folder.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.cleanup.__exit__(kind, error, trace)

    def _chosen_sampler(self) -> str | Sampler:
        if not isinstance(choice := self.options.sampler, str):
            return choice
        if (name := choice.strip().lower()) == "auto":
            return name
        sampler = self.registry.sampler(name)
        # Kept as a name, a built-in one takes the settings that each model prefers for it.
        built_in = self.registry.samplers[name].source == BUILT_IN
        return name if built_in else configure(name, sampler, self.settings)

    def _record(self) -> Record:
        roles = {each.name: each.role for each in declared_options(type(self.options))}
        chosen = {k: v for k, v in self.options.changed().items() if roles[k] == "setting"}
        chosen.pop("seed", None)
        record = {
            "format_version": FORMAT_VERSION,
            "command": self.command,
            "options": chosen,
            "seed": int(self.engine.seed),
            "inputs": [each.as_record() for each in self.inputs.all],
            "versions": _versions(),
        }
        return json.loads(json.dumps(record, default=_as_text))


@functools.cache
def _versions() -> dict[str, str]:
    return {"mendelax": __version__} | {name: version(name) for name in _LIBRARIES}


def _as_text(value: Any) -> Any:
    """An option's value that JSON lacks, in a form that tells different values apart."""
    if eqx.is_array(value):
        return np.asarray(value).tolist()
    if isinstance(value, eqx.Module):
        return eqx.tree_pformat(value, short_arrays=False, width=10_000)
    return getattr(value, "__name__", None) or str(value)
