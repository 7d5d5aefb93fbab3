"""The slow methods, on the pairs that the quick ones single out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from mendelax.errors import InputError
from mendelax.io.on_disk import in_chunks
from mendelax.plugins.mr.analysis import mr
from mendelax.plugins.screen.fits import RESULTS, Fits
from mendelax.plugins.screen.sources import Source
from mendelax.plugins.screen.traits import Trait
from mendelax.runtime.fitting import check_options
from mendelax.runtime.run import Run
from mendelax.runtime.store import Tables
from mendelax.runtime.work import Task

_PAIRS_PER_CHUNK = 2048


def fitting_tasks(pairs: Iterator[pl.DataFrame], fits: Fits) -> Iterator[Task]:
    """`pairs` have their `chunk` and their instruments."""
    return (partial(_fitted, some, fits) for some in in_chunks(pairs, _PAIRS_PER_CHUNK))


def _fitted(pairs: pl.DataFrame, fits: Fits) -> Tables:
    results = fits.of(pairs.with_columns(pair=pl.int_range(pl.len(), dtype=pl.UInt32)))
    return {"results": results.drop("pair").hstack(pairs["chunk", "pair"][results["pair"]])}


@dataclass(frozen=True, eq=False)
class WholeFiles:
    """Runs the methods that take the whole genome. `mr` reads both files again for each pair.

    Attributes:
        options: Of `mr`, but for those that concern one file.
    """

    methods: Mapping[str, Any]
    options: Mapping[str, Any]

    @classmethod
    def of(cls, methods: Mapping[str, Any], options: Mapping[str, Any], run: Run) -> "WholeFiles":
        def is_theirs(key: str) -> bool:
            try:
                check_options(methods, run.sampler, {key: None})
            except InputError:
                return False
            return True

        own: dict[str, Any] = {
            "seed": run.engine.seed,
            "device": run.engine.device,
            "sampler": run.sampler,
        }
        own["settings"] = {key: value for key, value in run.settings.items() if is_theirs(key)}
        return cls(methods, {**options, **own, "plugins": list(run.registry.files)})

    def task(self, chunk: int, pair: int, sides: Sequence[tuple[Source, Trait]]) -> Task:
        files: dict[str, Any] = {}
        for source, trait in sides:
            hints, side = source.hints, source.hints.side
            said = {
                name: getattr(hints, name) for name in ("format", "build", "n", "case_fraction")
            }
            said["columns"], said["trait"] = hints.columns or None, trait["label"] or hints.trait
            said["type"] = {True: "binary", False: "continuous", None: None}[hints.binary]
            files |= {side: source.table} | {f"{side}_{name}": said[name] for name in said}
        return partial(self._run, chunk, pair, files)

    def _run(self, chunk: int, pair: int, files: Mapping[str, Any]) -> Tables:
        names = list(self.methods)
        try:
            table = mr(methods=list(self.methods.values()), **{**self.options, **files}).table
            table = table.drop("exposure", "outcome").with_columns(method=pl.Series(names))
        except InputError as error:
            table = pl.DataFrame({"method": names, "status": f"not run: {error}"})
        table = table.with_columns(chunk=pl.lit(chunk, pl.Int32), pair=pl.lit(pair, pl.UInt32))
        return {"results": pl.concat([pl.DataFrame(schema=RESULTS), table], how="diagonal_relaxed")}
