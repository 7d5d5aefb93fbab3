"""The report of a causal network."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from mendelax.findings import OK
from mendelax.plugins.network.plots import graph_plot, probability_plot
from mendelax.report.page import (
    MOST_ROWS,
    Block,
    Chart,
    Items,
    Section,
    Table,
    fragment,
    page_files,
    warning_box,
)
from mendelax.report.posterior_plots import trace_plot
from mendelax.report.words import counted, interval, number, settings_in_words
from mendelax.version import __version__

_TRACED_EDGES = 7
_PROBABILITIES = {
    "spike-and-slab": "Under the published prior, absent edges often score from 0.2 to 0.6, so "
    "this is not the probability that an effect exists.",
    "threshold": "It is the probability that the effect exceeds the learned threshold.",
    "point-mass": "It is the probability that the effect is not zero.",
}


@dataclass(frozen=True)
class NetworkView:
    """Pages and charts of what `network` returned."""

    result: Any
    people: int
    seed: int

    def files(self) -> dict[str, str]:
        """`report.html` and its figures, by relative path."""
        result, (graph, probabilities, traces) = self.result, self.charts()
        totals = result.total_effects.filter((pl.col("lower") > 0) | (pl.col("upper") < 0))
        confounded = result.errors.filter(pl.col("trait") != pl.col("other"))
        confounded = confounded.filter((pl.col("lower") > 0) | (pl.col("upper") < 0))
        checks = [{"check": k.replace("_", " "), "value": v} for k, v in result.diagnostics.items()]
        run = (
            f"Fitted with mendelax {__version__} (random seed {self.seed}). "
            f"Its settings: {settings_in_words(result.settings)}."
        )
        clear = "Only those whose interval excludes zero"
        blocks: list[Block] = [
            warning_box(self._warnings()),
            Section("Network", [self._summary(), graph, self._selected()]),
            Section("All edges", [probabilities]),
            Section("Total effects", [_table(totals, f"Effects by all paths. {clear} are shown.")]),
            Section("Hidden confounding", [_table(confounded, f"Error covariances. {clear}.")]),
            Section("Motifs", [Table.of(result.motifs)]),
            Section("Checks", [Table.of(result.traits), Table(checks), traces]),
            Section("Run", [run, Items(result.notes.remarks)]),
        ]
        return page_files(f"Causal network of {counted(len(self._names), 'trait')}", blocks)

    def fragment(self) -> str:
        """The graph and its edges, for a notebook."""
        return fragment([warning_box(self._warnings()), self.charts()[0], self._selected()])

    def charts(self) -> list[Chart]:
        matrix = self.result.matrix
        return [
            Chart(
                "graph",
                "Selected edges",
                "An arrow is a direct effect, per unit of its source. Its width shows the effect "
                "in standard deviations. A missing arrow is no proof that there is no effect.",
                self._graph,
            ),
            Chart(
                "probabilities",
                "Inclusion probabilities",
                f"A dot marks a selected edge. {_PROBABILITIES[self.result.settings['prior']]}",
                lambda: probability_plot(self._names, matrix("probability"), matrix("selected")),
            ),
            Chart(
                "traces",
                "Traces",
                "The edges that mixed worst. Chains that have converged overlap, and none drifts.",
                self._traces,
            ),
        ]

    @property
    def _names(self) -> list[str]:
        return self.result.traits["trait"].to_list()

    def _summary(self) -> str:
        table = self.result.table
        return (
            f"In {self.people:,} people, {table['selected'].sum():,} of {table.height:,} possible "
            "edges are selected: they have a probability above 0.5, and a 95% interval that "
            "excludes zero even without any flagged shift by the prior on confounding."
        )

    def _selected(self) -> Table:
        return _table(self.result.table.filter("selected"), "Effects are in the input's units.")

    def _warnings(self) -> list[str]:
        flags = Counter(status for status in self.result.table["status"] if status != OK)
        flagged = [f"Flagged on {counted(n, 'edge')}: {status}." for status, n in flags.items()]
        return [*self.result.notes.warnings, *flagged]

    def _graph(self) -> Figure:
        effects = self.result.matrix("estimate") * self.result.matrix("selected")
        sd, flagged = self.result.traits["sd"].to_numpy(), np.zeros(effects.shape, bool)
        flagged.T[~np.eye(len(sd), dtype=bool)] = (self.result.table["status"] != OK).to_numpy()
        return graph_plot(self._names, effects, effects * sd / sd[:, None], flagged)

    def _traces(self) -> Figure:
        draws, place = self.result.draws, self._names.index
        worst = self.result.table.sort("ess").head(_TRACED_EDGES).select("source", "target")
        shown = {"log likelihood": draws["log_likelihood"].ravel()}
        shown |= {
            f"{a} → {b}": draws["A"][:, :, place(b), place(a)].ravel() for a, b in worst.rows()
        }
        return trace_plot(shown, len(draws["A"]))


def _table(frame: pl.DataFrame, note: str) -> Table:
    def shown(row: dict[str, Any]) -> dict[str, Any]:
        estimate, ends = interval(row["estimate"], row["lower"], row["upper"])
        return {name: row[name] for name in frame.columns[:2]} | {
            "probability": number(row["probability"], 2) if "probability" in row else None,
            "estimate": estimate,
            "95% interval": ends,
            "status": row["status"],
        }

    rows = [shown(row) for row in frame.head(MOST_ROWS).to_dicts()]
    return Table(rows, note, ("probability", "estimate", "95% interval"), frame.height)
