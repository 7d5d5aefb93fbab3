"""From an `MRResult` to what its report, its plots and its notebook display are made of."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mendelax.errors import InputError
from mendelax.genetics.instruments import Pairs
from mendelax.genetics.standardise import units_note
from mendelax.kernel.engine import Engine
from mendelax.kernel.settings import option_names
from mendelax.plugins.mr.methods import MOST_DETAILED_PAIRS, run_methods
from mendelax.plugins.mr.page.views import Analysis, Effect, Run
from mendelax.plugins.mr.result import MethodRun, MRResult
from mendelax.plugins.simulate import calibration_section
from mendelax.report.page import Block, Chart, Section, Table
from mendelax.runtime.catalogue import registry_with
from mendelax.runtime.fitting import flagged_note

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DIAGNOSTIC_METHODS = ("ivw", "egger")
_GENOME_WIDE_RESULTS = {
    "cause_p_value": "p, causation against sharing",
    "cause_eta": "shared factor's slope",
    "cause_q": "its share of variants",
    "cause_rho": "overlap",
    "h2_x": "exposure h²",
    "h2_y": "outcome h²",
    "rg": "genetic correlation",
    "rg_se": "its SE",
    "overlap": "errors' correlation",
}


def report_files(result: MRResult) -> dict[str, str]:
    """`report.html` and its figures, by relative path."""
    from mendelax.plugins.mr.page.sections import mr_files

    study = result.calibration
    more = [calibration_section(study.table)] if study else None
    regional = result.coloc.report_blocks() if result.coloc else []
    return mr_files(_with_diagnostics(result), [*regional, _genome_wide(result), *(more or ())])


def _genome_wide(result: MRResult) -> Section:
    """The variants and further results of the methods that did not use the instruments."""
    runs = {name: run for name, run in result.runs.items() if run.method.mr.genome_wide}
    tables: list[Block] = []
    for name, run in runs.items():
        shown = [each for each in run.results.statistics if each in _GENOME_WIDE_RESULTS]
        if shown:
            rows = result.table.filter(method=name).select(
                "exposure", "outcome", "n_variants", *shown
            )
            note = (
                f"{run.method.mr.title} chose these variants itself, in place of the instruments."
            )
            tables.append(Table.of(rows.rename(_GENOME_WIDE_RESULTS, strict=False), note))
    return Section("Genome-wide methods", tables)


def notebook_html(result: MRResult) -> str:
    """The estimates and warnings. It fits nothing and draws nothing."""
    from mendelax.plugins.mr.page.summary import summary_html

    return summary_html(_findings(result))


def plot(result: MRResult, name: str, pair: int, exposure: int) -> "Figure":
    offered = charts(result, pair, exposure)
    if name not in offered:
        raise InputError(f"These results have no plot {name!r}; choose from {list(offered)}.")
    return offered[name].draw()


def charts(result: MRResult, pair: int, exposure: int) -> dict[str, Chart]:
    """One effect's charts, by name."""
    from mendelax.plugins.mr.page.charts import all_charts

    pair = _position("pair", pair, len(result.pairs))
    exposure = _position("exposure", exposure, result.pairs.n_exposures)
    if len(result.pairs) > MOST_DETAILED_PAIRS:
        result, pair = _refitted(result, pair), 0
    effect = Effect(_with_diagnostics(result), pair, exposure)
    return {chart.name: chart for chart in all_charts(effect)}


def _findings(result: MRResult) -> Analysis:
    runs, prepared = result.runs, result.prepared
    chosen = {name: _run(name, run) for name, run in runs.items()}
    # The report words each flag itself.
    terse = {flagged_note(name, run.results) for name, run in runs.items()}
    return Analysis(
        result.pairs,
        list(chosen.values()),
        ivw=chosen.get("ivw"),
        egger=chosen.get("egger"),
        seed=_engine(runs).seed,
        standardised=units_note(result.pairs) in result.notes.remarks,
        warnings=[_shareable(text, result) for text in result.notes.warnings if text not in terse],
        remarks=[_shareable(text, result) for text in result.notes.remarks],
        flows=prepared.flows if prepared else (),
        sources=[reading.as_row() for reading in prepared.readings] if prepared else (),
        preparation=prepared.methods if prepared else (),
    )


def _shareable(note: str, result: MRResult) -> str:
    """Reports get passed on, so they name the input files without their folders."""
    readings = result.prepared.readings if result.prepared else ()
    for source in (*(reading.source for reading in readings), *result.sources):
        note = note.replace(source, Path(source).name)
    return note


def _with_diagnostics(result: MRResult) -> Analysis:
    """The findings with IVW and Egger, which run now if the user chose other methods."""
    known = registry_with().methods
    methods = {name: known[name].item() for name in _DIAGNOSTIC_METHODS if name not in result.runs}
    runs = run_methods(methods, result.pairs, _engine(result.runs), "auto", {})
    extra: dict[str, Any] = {name: _run(name, run) for name, run in runs.items()}
    return replace(_findings(result), **extra)


def _run(name: str, run: MethodRun) -> Run:
    method = run.method
    settings = {option: getattr(method, option) for option in option_names(method)}
    return Run(name, method.mr, run.results, settings, lambda fit: _own_figures(method, fit))


def _own_figures(method: Any, fit: Any) -> list[Chart]:
    """From the method's `report_figures`, or from the one in `figures.py` in its folder."""
    package = getattr(sys.modules.get(type(method).__module__), "__package__", None)
    home = method
    if not hasattr(method, "report_figures") and package and find_spec(f"{package}.figures"):
        home = import_module(f"{package}.figures")
    return list(home.report_figures(fit)) if hasattr(home, "report_figures") else []


def _engine(runs: Mapping[str, MethodRun]) -> Engine:
    return next((run.fitter.engine for run in runs.values() if run.fitter), Engine())


def _refitted(result: MRResult, pair: int) -> MRResult:
    """One pair of a large batch, fitted again for the draws and curves that were not kept."""

    def again(run: MethodRun) -> MethodRun:
        assert run.fitter is not None
        alone = run.fitter.run(run.results.sets.only(pair), detail=True, per_row=True)
        return replace(run, results=alone, has_rows=True)

    runs = {name: again(run) for name, run in result.runs.items() if run.fitter}
    return MRResult(Pairs.of([result.pairs[pair]]), runs, result.notes)


def _position(name: str, given: int, count: int) -> int:
    if given not in range(-count, count):
        raise InputError(f"There is no {name} {given!r}; give a position from 0 to {count - 1}.")
    return range(count)[given]
