"""A simulation study as numbered chunks of replicates, each of which can run by itself."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from mendelax.errors import InputError, as_stop
from mendelax.findings import Finding
from mendelax.kernel.checks import is_outside
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import Design, Scores
from mendelax.kernel.devices import choose_devices
from mendelax.kernel.engine import Engine
from mendelax.kernel.method import Method
from mendelax.kernel.parts import is_split
from mendelax.kernel.progress import progress
from mendelax.kernel.registry import Registry
from mendelax.kernel.replicates import (
    batch_size,
    cells_of,
    chunk_size,
    generate,
    generate_on_device,
)
from mendelax.kernel.results import Results
from mendelax.kernel.sampler import Sampler
from mendelax.kernel.settings import configure, option_names
from mendelax.options import listed_values
from mendelax.plugins.methods import MRDesign
from mendelax.runtime.catalogue import look_up
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.run import Run
from mendelax.runtime.store import Tables
from mendelax.runtime.work import Task, Work

STAGE = "replicates"
_VALUE = "value "
_STOPS = dict.fromkeys(("method", "code", "message"), pl.String)

NamedMethod = str | Method | type[Method]
Methods = NamedMethod | Sequence[NamedMethod] | Mapping[str, Method] | None


class Chunk(NamedTuple):
    """Consecutive replicates of one cell. All three are counted from zero."""

    number: int
    cell: int
    replicates: range


class ChunkScores(NamedTuple):
    """What the methods made of a chunk.

    Attributes:
        cell: Its position.
        scores: By method.
        stops: For each method that raised an error, which `concerns` names, what that was.
    """

    cell: int
    scores: dict[str, Scores]
    stops: list[Finding]


@dataclass(frozen=True)
class SimulationPlan:
    """Everything that decides a study's results.

    Attributes:
        name: The design's.
        cells: The design with each combination of its settings.
        methods: For each cell, the configured methods by name.
        replicates: For each cell.
        engine: Generates and fits them.
        sampler: For the Bayesian methods.
        settings: Those of the methods and samplers.
    """

    name: str
    cells: Sequence[Design]
    methods: Sequence[Mapping[str, Method]]
    replicates: int
    engine: Engine
    sampler: str | Sampler
    settings: Mapping[str, object]

    @classmethod
    def of(
        cls,
        name: str,
        design: Design | type[Design],
        methods: Methods,
        replicates: int | None,
        run: Run,
        grid: Mapping[str, object] | None = None,
    ) -> Self:
        """Expand a design into its cells, and choose the methods for each.

        Args:
            name: What to call the design.
            design: A class gives all the cells of its grid, and an instance one.
            methods: By default, the design's usual ones.
            replicates: Per cell. By default, the design's own number.
            run: Its settings narrow the cells, and configure the methods.
            grid: Values for those of the design's settings that the run does not give.
        """
        engine, settings = run.engine, {**(grid or {}), **run.settings}
        replicates = design.replicates if replicates is None else replicates
        cells = cells_of(name, design, settings)
        example = generate_on_device(cells[0], range(1), engine).sets
        chosen = [_choose(name, cell, run.registry, methods, example) for cell in cells]
        # A bare key that the design takes is its alone, whatever methods have one like it.
        rest = {key: value for key, value in settings.items() if key not in option_names(design)}
        ready = [{key: configure(key, each, rest) for key, each in one.items()} for one in chosen]
        return cls(name, cells, ready, int(replicates), engine, run.sampler, rest)

    def data(self, cell: int, replicate: int) -> dict[str, np.ndarray]:
        """One replicate's columns and constants, by name. Both are counted from zero."""
        sets = generate(self.cells[cell], range(replicate, replicate + 1), self.engine).sets
        return sets.columns | {name: values[0] for name, values in sets.constants.items()}

    def chunks(self) -> Iterator[Chunk]:
        """In order, cell by cell. Their bounds depend on neither the machine nor the methods."""
        total = self.replicates * len(self.cells)
        bounds = (
            (position, numbers)
            for position, cell in enumerate(self.cells)
            for numbers in _cut(range(self.replicates), chunk_size(cell, total))
        )
        return (Chunk(number, *each) for number, each in enumerate(bounds))

    def tasks(self) -> Iterator[Task]:
        """One for each chunk. Each carries only its own cell."""
        for chunk in self.chunks():
            own = slice(chunk.cell, chunk.cell + 1)
            plan = replace(self, cells=self.cells[own], methods=self.methods[own])
            yield partial(_assessed, plan, chunk)

    def results(self, work: Work) -> Iterator[ChunkScores]:
        """Every chunk's scores in order, with progress."""
        done = work.results(STAGE, self.tasks())
        total = self.replicates * len(self.cells)
        with progress(self.name, total, "replicate") as bar:
            for chunk, tables in zip(self.chunks(), done, strict=True):
                names = enumerate(self.methods[chunk.cell], start=1)
                yield ChunkScores(
                    chunk.cell,
                    {name: _as_scores(tables[f"method {k}"]) for k, name in names},
                    [
                        Finding(code, "stop", text, name)
                        for name, code, text in tables["stops"].rows()
                    ],
                )
                bar.update(len(chunk.replicates))


def _cut(numbers: range, size: int) -> list[range]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def _assessed(plan: SimulationPlan, chunk: Chunk) -> Tables:
    """Assess every method on a chunk of a plan's only cell. A GPU takes it in one batch."""
    on_cpu = choose_devices(plan.engine.device)[0].platform == "cpu"
    batches = _cut(chunk.replicates, batch_size(plan.cells[0])) if on_cpu else [chunk.replicates]
    parts = [_scored(plan, chunk.cell, numbers) for numbers in batches]
    tables = {}
    for number, name in enumerate(plan.methods[0], start=1):
        scores = Scores.joined([each.scores[name] for each in parts])
        values = {_VALUE + key: each for key, each in scores.values.items()}
        tables[f"method {number}"] = pl.DataFrame(
            {"status": scores.status.tolist(), "failed": scores.failed, **values}
        )
    stops = [(stop.concerns, stop.code, stop.message) for each in parts for stop in each.stops]
    return tables | {"stops": pl.DataFrame(stops, _STOPS, orient="row")}


def _scored(plan: SimulationPlan, position: int, numbers: range) -> ChunkScores:
    """Generate replicates of a plan's only cell once, for all its methods."""
    [cell], [methods], count = plan.cells, plan.methods, len(numbers)
    batch, scores, stops = generate_on_device(cell, numbers, plan.engine), {}, []
    for name, method in methods.items():
        try:
            # Checking an outside method, and dividing sets into parts, both read the data.
            fetched = cell.needs_host_data(method) or is_outside(method) or is_split(method)
            own = batch.on_host if fetched else batch
            scores[name] = cell.assess(name, method, own, _MethodFitter(plan, name))
        except Exception as error:
            stop = as_stop(error, name)
            stops.append(Finding(stop.code, "stop", str(stop), name))
            # Nothing works, and nothing has been done that could be lost.
            if not position and not numbers.start and len(stops) == len(methods):
                raise
            status = np.full(count, f"not run: {stop}", object)
            scores[name] = Scores({}, status, np.ones(count, bool))
    return ChunkScores(position, scores, stops)


def _as_scores(table: pl.DataFrame) -> Scores:
    values = {each.name.removeprefix(_VALUE): each.to_numpy() for each in table[:, 2:]}
    return Scores(values, table["status"].to_numpy(), table["failed"].to_numpy())


@dataclass(frozen=True)
class _MethodFitter:
    """The `FitMethod` that a design's `assess` is given."""

    plan: SimulationPlan
    name: str

    @property
    def engine(self) -> Engine:
        return self.plan.engine

    @property
    def settings(self) -> Mapping[str, object]:
        return self.plan.settings

    def __call__(
        self,
        method: Method,
        sets: DataSets,
        only: tuple[str, ...] | None = None,
        *,
        detail: bool = False,
        per_row: bool = False,
    ) -> Results:
        sampler = self.plan.sampler
        fitter = Fitter.plan(self.name, method, sets, self.engine, sampler, self.settings, only)
        return fitter.run(sets, detail=detail, per_row=per_row)


def methods_named(registry: Registry, methods: Methods) -> tuple[dict[str, Any], list[str]]:
    """The methods that a design may choose from, and the names that the user asked for."""
    registered = {key: entry.item for key, entry in registry.methods.items()}
    if isinstance(methods, Mapping):
        registered, methods = registered | dict(methods), list(methods)
    asked: list[str] = []
    for each in [] if methods is None else listed_values(methods):
        if isinstance(each, str):
            asked += [each] if each in registered else each.lower().replace(",", " ").split()
            continue
        key, method = look_up(registry, each)
        if key in asked:
            raise InputError(f"Two methods are called {key}. Run them in two calls.")
        registered[key] = method
        asked.append(key)
    return registered, asked


def _choose(
    name: str, cell: Design, registry: Registry, methods: Methods, example: DataSets
) -> dict[str, Method | type[Method]]:
    registered, asked = methods_named(registry, methods)
    accepted = cell.methods(registered, {*example.columns, *example.constants})
    if not isinstance(cell, MRDesign):
        # A method that names no columns takes any data, but runs only if it is asked for.
        named = {key: registered[key] for key in asked if key in registered}
        accepted = {key: each for key, each in named.items() if not each.columns} | accepted
    if methods is None or "all" in asked:
        everything = cell.usual_methods(accepted) if methods is None else list(accepted)
        asked = [*everything, *(key for key in asked if key != "all")]
    choices = ", ".join(accepted) or f"none, as it makes the columns {', '.join(example.columns)}"
    for key in asked:
        if key not in accepted:
            fault = f"{key} does not take the data of" if key in registered else f"No {key!r} for"
            raise InputError(f"{fault} the design {name}. Its methods: {choices}.")
    if not asked:
        raise InputError(f"No method was named for the design {name}. Its methods: {choices}.")
    return {key: accepted[key] for key in asked}
