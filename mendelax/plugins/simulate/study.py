"""A simulation study as numbered chunks of replicates, each of which can run by itself."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mendelax.errors import InputError
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import Design
from mendelax.kernel.engine import Engine
from mendelax.kernel.method import Method
from mendelax.kernel.metrics import Scores
from mendelax.kernel.progress import progress
from mendelax.kernel.registry import Registry
from mendelax.kernel.replicates import cells_of, chunk_size, generate
from mendelax.kernel.results import Results
from mendelax.kernel.sampler import Sampler
from mendelax.kernel.settings import configure, option_names
from mendelax.runtime.catalogue import as_list, look_up
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.run import Run
from mendelax.runtime.store import Tables
from mendelax.runtime.work import Task, Work

if TYPE_CHECKING:
    import polars as pl

MOST_REPLICATES = 10_000_000
STAGE = "replicates"
_VALUE = "value "


class Chunk(NamedTuple):
    """Consecutive replicates of one cell. All three are counted from zero."""

    number: int
    cell: int
    replicates: range


@dataclass(frozen=True)
class Study:
    """Everything that decides a study's results.

    Attributes:
        methods: For each cell, the configured methods by name.
        settings: Those of the methods and samplers.
    """

    name: str
    cells: Sequence[Design]
    methods: Sequence[Mapping[str, Any]]
    replicates: int
    engine: Engine
    sampler: str | Sampler
    settings: Mapping[str, Any]

    @classmethod
    def plan(
        cls, name: str, design: Any, methods: Any, replicates: int | None, run: Run
    ) -> "Study":
        engine, settings = run.engine, run.settings
        replicates = design.replicates if replicates is None else replicates
        if not isinstance(replicates, int | np.integer) or not 1 <= replicates <= MOST_REPLICATES:
            raise InputError(
                f"replicates is {replicates!r}; give a whole number from 1 to {MOST_REPLICATES:,}."
            )
        cells = cells_of(name, design, settings)
        example = generate(cells[0], range(1), engine).sets
        chosen = [_choose(name, cell, run.registry, methods, example) for cell in cells]
        # A bare key that the design takes is its alone, whatever methods have one like it.
        rest = {key: value for key, value in settings.items() if key not in option_names(design)}
        chosen = [{key: configure(key, each, rest) for key, each in one.items()} for one in chosen]
        return cls(name, cells, chosen, int(replicates), engine, run.sampler, rest)

    def chunks(self) -> Iterator[Chunk]:
        """In order, cell by cell. Their bounds depend on neither the machine nor the methods."""
        bounds = (
            (position, range(self.replicates)[start : start + chunk_size(cell)])
            for position, cell in enumerate(self.cells)
            for start in range(0, self.replicates, chunk_size(cell))
        )
        return (Chunk(number, *each) for number, each in enumerate(bounds))

    def run(self, chunk: Chunk) -> dict[str, Scores]:
        """Generate the chunk's replicates once, and assess every method on them."""
        cell = self.cells[chunk.cell]
        batch = generate(cell, chunk.replicates, self.engine)
        return {
            name: cell.assess(name, method, batch, _Fit(self, name))
            for name, method in self.methods[chunk.cell].items()
        }

    def tasks(self) -> Iterator[Task]:
        """One for each chunk. Each carries only its own cell."""
        for chunk in self.chunks():
            own = slice(chunk.cell, chunk.cell + 1)
            study = replace(self, cells=self.cells[own], methods=self.methods[own])
            yield partial(_as_tables, study, chunk._replace(cell=0))

    def results(self, work: Work | None = None) -> Iterator[tuple[Chunk, dict[str, Scores]]]:
        """All the chunks in order, with progress."""
        done = (work or Work()).results(STAGE, self.tasks())
        total = self.replicates * len(self.cells)
        with progress(self.name, total, "replicate") as bar:
            for chunk, tables in zip(self.chunks(), done, strict=True):
                names = self.methods[chunk.cell]
                yield chunk, dict(zip(names, map(_as_scores, tables.values()), strict=True))
                bar.update(len(chunk.replicates))


def _as_tables(study: Study, chunk: Chunk) -> Tables:
    import polars as pl

    def table(scores: Scores) -> pl.DataFrame:
        values = {_VALUE + name: np.asarray(each) for name, each in scores.values.items()}
        return pl.DataFrame({"status": scores.status.tolist(), "failed": scores.failed, **values})

    return {f"method {k}": table(each) for k, each in enumerate(study.run(chunk).values(), 1)}


def _as_scores(table: "pl.DataFrame") -> Scores:
    values = {each.name.removeprefix(_VALUE): each.to_numpy() for each in table[:, 2:]}
    return Scores(values, table["status"].to_numpy(), table["failed"].to_numpy())


@dataclass(frozen=True)
class _Fit:
    study: Study
    name: str

    @property
    def engine(self) -> Engine:
        return self.study.engine

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.study.settings

    def __call__(
        self,
        method: Method,
        sets: DataSets,
        only: tuple[str, ...] | None = None,
        *,
        detail: bool = False,
        per_row: bool = False,
    ) -> Results:
        study = self.study
        plan = Fitter.plan(
            self.name, method, sets, study.engine, study.sampler, study.settings, only
        )
        return plan.run(sets, detail=detail, per_row=per_row)


def _choose(
    name: str, cell: Design, registry: Registry, methods: Any, example: DataSets
) -> dict[str, Any]:
    registered = {key: entry.item for key, entry in registry.methods.items()}
    if isinstance(methods, Mapping):
        registered, methods = registered | dict(methods), list(methods)
    asked: list[str] = []
    for each in [] if methods is None else as_list(methods):
        if isinstance(each, str):
            asked += [each] if each in registered else each.lower().replace(",", " ").split()
            continue
        key, method = look_up(registry, each)
        if key in asked:
            raise InputError(f"Two methods are called {key}. Run them in two calls.")
        registered[key] = method
        asked.append(key)
    accepted = cell.methods(registered, {*example.columns, *example.constants})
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
