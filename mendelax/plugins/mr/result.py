"""The results of an MR analysis, as tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mendelax.findings import Findings
from mendelax.genetics.instruments import Pairs
from mendelax.kernel.data import DataSets
from mendelax.kernel.results import Results
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.tables import SUMMARY_COLUMNS, frame_of
from mendelax.runtime.tabular import Tabular

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from mendelax.io.selection.prepare import Prepared
    from mendelax.plugins.coloc.result import ColocResult
    from mendelax.plugins.simulate.result import Simulation


@dataclass(frozen=True)
class MethodRun:
    """One method on every pair.

    Attributes:
        method: As configured; `method.mr` describes it.
        fitter: None if the method could not take the data.
        has_rows: The per-variant results were asked for.
    """

    method: Any
    results: Results
    fitter: Fitter | None = None
    has_rows: bool = False

    @classmethod
    def refused(cls, method: Any, sets: DataSets, reason: str) -> "MethodRun":
        results = Results(sets)
        results.status[:] = f"not run: {reason}"
        return cls(method, results)

    @property
    def per_variant(self) -> dict[str, np.ndarray]:
        if self.has_rows or self.fitter is None:
            return self.results.per_row
        return self.fitter.run(self.results.sets, per_row=True).per_row


@dataclass(frozen=True, repr=False)
class MRResult(Tabular):
    """What `mr` returns.

    Attributes:
        pairs: The instruments that were analysed.
        runs: By method name, the engine's results.
        notes: Its `remarks` and `warnings`.
        prepared: For GWAS files, how they were read, and every candidate's fate in `variants`.
        calibration: With `calibrate`, the methods on simulated data like these.
        coloc: With a `region`, the colocalisation of the two traits there.
        sources: What the notes call the GWAS files.
    """

    pairs: Pairs
    runs: dict[str, MethodRun]
    notes: Findings
    prepared: "Prepared | None" = None
    calibration: "Simulation | None" = None
    coloc: "ColocResult | None" = None
    sources: tuple[str, ...] = ()

    @cached_property
    def table(self) -> "pl.DataFrame":
        """A row per pair, method and exposure: what the command prints."""
        pairs, width = self.pairs, self.pairs.n_exposures
        shape = (len(pairs), len(self.runs), width)
        found = [self._numbers(run) for run in self.runs.values()]

        def spread(values: Any) -> np.ndarray:
            return np.broadcast_to(values, shape).ravel()

        def number(name: str) -> np.ndarray:
            blank = np.full((len(pairs), width), np.nan)
            return np.stack([each.get(name, blank) for each in found], axis=1).ravel()

        def text(name: str) -> np.ndarray:
            by_method = [getattr(run.results, name) for run in self.runs.values()]
            return spread(np.stack(by_method, axis=1)[:, :, None])

        sizes = [run.results.sets.sizes for run in self.runs.values()]
        main = ("estimate", "se", "lower", "upper", "p_value", "ess")
        others = dict.fromkeys(name for each in found for name in each if name not in main)
        return frame_of(
            {
                "exposure": spread(pairs.exposures[:, None]),
                "outcome": spread(pairs.outcomes[:, None, None]),
                "method": spread(np.array(list(self.runs), dtype=object)[:, None]),
                "n_variants": spread(np.stack(sizes, axis=1)[:, :, None]),
                **{name: number(name) for name in main},
                "status": text("status"),
                "sampler": text("sampler"),
                **{name: number(name) for name in others},
            }
        )

    @cached_property
    def variant_results(self) -> "pl.DataFrame":
        """A row per variant, with what each method says of it, as `METHOD_QUANTITY`."""
        pairs, pair = self.pairs, self.pairs.pair_of_row
        exposures = np.array([" + ".join(names) for names in pairs.exposures], dtype=object)
        columns = {
            "exposure": exposures[pair],
            "outcome": pairs.outcomes[pair],
            "variant": pairs.variants,
        }
        for method, run in self.runs.items():
            for name, values in run.per_variant.items():
                parts = values.reshape(len(values), -1).T
                for index, part in enumerate(parts, start=1):
                    columns[f"{method}_{name}{index if len(parts) > 1 else ''}"] = part
        return frame_of(columns)

    def plot(self, name: str = "scatter", *, pair: int = 0, exposure: int = 0) -> "Figure":
        """One of the report's plots, by the name that `plots` gives it. Positions start at zero."""
        from mendelax.plugins.mr.report import plot

        return plot(self, name, pair, exposure)

    def plots(self, *, pair: int = 0, exposure: int = 0) -> dict[str, "Figure"]:
        """Every plot that the report has for one exposure of one pair, by name."""
        from mendelax.plugins.mr.report import charts

        return {name: chart.draw() for name, chart in charts(self, pair, exposure).items()}

    def _repr_html_(self) -> str:
        from mendelax.plugins.mr.report import notebook_html

        return notebook_html(self)

    def _numbers(self, run: MethodRun) -> dict[str, np.ndarray]:
        """The effect's summary and the fit's statistics, each as (pair, exposure)."""
        summary = run.results.summary.get(run.method.mr.effect, {})
        named = {name: summary[name] for name in SUMMARY_COLUMNS if name in summary}
        shape = (len(self.pairs), self.pairs.n_exposures)
        return {
            name: np.broadcast_to(values.reshape(len(values), -1), shape)
            for name, values in (named | run.results.statistics).items()
            if values.shape[1:] in ((), (1,), shape[1:])
        }
