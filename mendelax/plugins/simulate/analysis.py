"""Simulation studies: every chosen method on the same replicates of a design's cells."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mendelax.errors import InputError
from mendelax.kernel.design import Design
from mendelax.kernel.engine import DEFAULT_SEED
from mendelax.kernel.registry import Registry
from mendelax.kernel.replicates import settings_of
from mendelax.kernel.sampler import Sampler
from mendelax.plugins.methods import data as mr_data
from mendelax.plugins.simulate.calibration import LIKE, study_like
from mendelax.plugins.simulate.result import Simulation
from mendelax.plugins.simulate.study import STAGE, Study
from mendelax.runtime.folder import input_files
from mendelax.runtime.run import Run
from mendelax.runtime.tabular import tsv_files
from mendelax.runtime.work import ShardResult, working


def simulate(
    design: Any = None,
    *,
    like: Any = None,
    methods: Any = None,
    replicates: int | None = None,
    per_replicate: bool = False,
    overlap: Any = None,
    exposure_correlation: Any = None,
    sampler: str | Sampler = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
    out: str | Path | None = None,
    overwrite: bool = False,
    shard: str | tuple[int, int] | None = None,
    scheduler: Any = None,
) -> Simulation | ShardResult:
    """Run a simulation study.

    Args:
        design: A registered name or a class, to run all its cells, or an instance, which is one.
        like: In place of a design, the instruments of one pair, as `mr` takes them.
        methods: Names, classes or instances, or "all". By default, the design's usual set.
        replicates: Per cell. By default, the design's own number.
        per_replicate: Keep each replicate's results, in `replicates` and in replicates.tsv.
        settings: Of the design, where a list of values makes a cell of each, and of the methods.

    `shard` and `scheduler` are as for `screen`, and the other arguments are those of `mr`.
    """
    run = Run.of(sampler, settings, seed, device, plugins, out, overwrite)
    inputs: dict[str, Any] = input_files(like=like)
    if like is None:
        if overlap is not None or exposure_correlation is not None:
            raise InputError("--overlap and --exposure-correlation go with --like.")
        name, design = _look_up(run.registry, design)
        study = Study.plan(name, design, methods, replicates, run)
    elif design is None:
        pairs = mr_data.load_pairs(like, run.notes)
        pairs = mr_data.with_correlated_errors(pairs, overlap, exposure_correlation)
        pairs, inputs["instruments"] = mr_data.usable(pairs, run.notes), vars(pairs)
        study = study_like(pairs, methods, replicates, run)
    else:
        raise InputError("Give either a design or --like TABLE, not both.")
    run.check({**study.methods[0], study.name: study.cells[0]})
    options: dict[str, Any] = {"design": study.name, "methods": study.methods[0]}
    options |= {"replicates": study.replicates, "per_replicate": per_replicate}
    options |= {} if like is not None else {"cells": list(map(settings_of, study.cells))}
    writes = ["replicates.tsv"] * per_replicate
    with working(run, "simulate", options, lambda: inputs, shard, scheduler, writes) as work:
        if work.shard:
            return work.shard_result(work.complete(STAGE, work.own(study.tasks())))
        result = Simulation.of(study, study.results(work), run.notes, per_replicate)
        work.finish(lambda: _files(result))
    return result


def _look_up(registry: Registry, design: Any) -> tuple[str, Any]:
    if isinstance(design, str):
        return design.strip().lower(), registry.design(design.strip())
    kind = design if isinstance(design, type) else type(design)
    if not issubclass(kind, Design):
        known = ", ".join(registry.designs)
        raise InputError(f"Name a design to simulate, or give --like TABLE. Registered: {known}.")
    names = (name for name, entry in registry.designs.items() if entry.item in (kind, design))
    return next(names, kind.__name__.lower()), design


def _files(result: Simulation) -> dict[str, str | bytes]:
    from mendelax.report.page import page_files

    study = result.study
    subject = "data like yours" if study.name == LIKE else study.name
    return {
        **tsv_files(results=result.table, replicates=result.replicates if result.scores else None),
        **page_files(f"Simulation study: {subject}", result.report_blocks()),
    }
