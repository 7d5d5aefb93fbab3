"""Any model on any data: one fit, a fit per group, or a list of fits."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import DEFAULT_SEED
from mendelax.kernel.method import Method
from mendelax.kernel.sampler import Sampler
from mendelax.kernel.settings import configure
from mendelax.plugins.fit.data import grouped_sets, separate_sets
from mendelax.plugins.fit.posterior import Posteriors
from mendelax.runtime.catalogue import look_up
from mendelax.runtime.fitting import Fitter, flagged_note
from mendelax.runtime.folder import input_files
from mendelax.runtime.run import Run
from mendelax.runtime.tabular import tsv_files


def fit(
    model: Any,
    data: Any,
    *,
    by: str | None = None,
    sampler: str | Sampler = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Any:
    """Fit a model, and return its `Posterior`, or with `by`, the `Posteriors` of the groups.

    Args:
        model: A registered name, a class or an instance.
        data: A path, a Polars or pandas frame, a dict of arrays, or `Instruments`.
        by: A column whose values split the rows into groups.

    The other arguments are those of `mr`.
    """
    run = Run.of(sampler, settings, seed, device, plugins, out, overwrite)
    name, method = _configured(model, run)
    if by is None:
        sets, labels = separate_sets(method, [data], run.notes), [0]
    else:
        sets, labels = grouped_sets(method, data, by, run.notes)
    fitter = run.fitter(name, method, sets)
    inputs = {**input_files(table=data), "data": vars(sets)}
    folder = run.folder("fit", {"model": fitter.method, "by": by}, inputs)
    posteriors = _posteriors(fitter, sets, by, labels, run.notes)
    if folder is not None:
        folder.write(lambda: _files(posteriors))
    return posteriors[0] if by is None else posteriors


def fit_many(
    model: Any,
    data_sets: Any,
    *,
    sampler: str | Sampler = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
) -> Posteriors:
    """Fit a model to each of several data sets, in one batch. They may differ in length."""
    if isinstance(data_sets, str | Path | Mapping) or hasattr(data_sets, "columns"):
        raise InputError("fit_many takes a list of data sets. To split one table, use fit(by=...).")
    run = Run.of(sampler, settings, seed, device, plugins, out=None, overwrite=False)
    name, method = _configured(model, run)
    sets = separate_sets(method, list(data_sets), run.notes)
    fitter = run.fitter(name, method, sets)
    return _posteriors(fitter, sets, "data_set", range(len(sets)), run.notes)


def _configured(model: Any, run: Run) -> tuple[str, Method]:
    name, method = look_up(run.registry, model)
    run.check({name: method})
    return name, configure(name, method, run.settings)


def _posteriors(
    fitter: Fitter, sets: DataSets, by: str | None, labels: Sequence[Any], notes: Findings
) -> Posteriors:
    alone = len(sets) == 1
    results = fitter.run(sets, detail=alone, per_row=alone)
    notes.remark(fitter.describe(results))
    notes.warn(flagged_note(fitter.name, results))
    return Posteriors(fitter, results, by, labels, notes)


def _files(posteriors: Posteriors) -> dict[str, str]:
    from mendelax.plugins.fit.report import report_files

    return tsv_files(results=posteriors.table) | report_files(posteriors)
