"""A fitted network as plain data, in the units of the input, and its report."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from jaxtyping import Shaped

from mendelax.errors import InputError
from mendelax.findings import OK
from mendelax.kernel.files import Content
from mendelax.plugins.network.graphs import Motif, motif_matrix, to_graphml
from mendelax.report.page import MOST_ROWS, Block, Chart, Page, Section, Table, fragment
from mendelax.report.words import counted, interval, number, settings_in_words
from mendelax.runtime.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TRACED_EDGES = 7
_SIDE_TABLES = ("total_effects", "instruments", "covariates", "errors", "traits", "motifs")
_MEANING_OF_PROBABILITY = {
    "spike-and-slab": "Under the published prior, absent edges often score from 0.2 to 0.6, so "
    "this is not the probability that an effect exists.",
    "threshold": "It is the probability that the effect exceeds the learned threshold.",
    "point-mass": "It is the probability that the effect is not zero. Estimates and intervals are "
    "those of the effect if the edge is present.",
}


@dataclass(frozen=True, eq=False, repr=False)
class NetworkResult(Result):
    """What `network` returns. In its matrices, entry [i, j] is the effect of j on i.

    Its plots are "graph", "probabilities" and "traces".

    Attributes:
        table: A row per ordered pair of traits: what the command prints.
        total_effects: The effect by all paths of holding the source one unit higher.
        instruments: A row for each effect of an instrument that the map allows, or that is likely
            although it does not.
        covariates: A row for each covariate and trait.
        errors: The errors' variances and covariances. `probability` is that of a confounding link.
        traits: Each trait's scale, and the diagnostics of its equation.
        asked_motifs: By their text, the edges of the motifs to report.
        diagnostics: Numbers about the whole fit.
        settings: Every setting that was used.
        people: How many were analysed.
        standardised_draws: What `draws` is made from, in standard deviations and single precision.
    """

    table: pl.DataFrame
    total_effects: pl.DataFrame
    instruments: pl.DataFrame
    covariates: pl.DataFrame
    errors: pl.DataFrame
    traits: pl.DataFrame
    asked_motifs: dict[str, np.ndarray]
    diagnostics: dict[str, int | float]
    settings: dict[str, Any]
    people: int
    standardised_draws: dict[str, Shaped[np.ndarray, "chain draw ..."]]

    @property
    def motifs(self) -> pl.DataFrame:
        """The probability of each motif that was asked for."""
        rows = [(text, self.motif(edges)) for text, edges in self.asked_motifs.items()]
        return pl.DataFrame(rows, {"motif": pl.String, "probability": pl.Float64}, orient="row")

    @cached_property
    def draws(self) -> dict[str, Shaped[np.ndarray, "chain draw ..."]]:
        """The effects `A`, the indicators `included`, and `log_likelihood`, by chain and draw."""
        sd, draws = self.traits["sd"].to_numpy(), self.standardised_draws
        n = self.diagnostics.get("effective_people", self.people)
        return {
            "A": draws["A"] * (sd[:, None] / sd),
            "included": draws["A_included"],
            "log_likelihood": draws["log_likelihood"] - n * np.log(sd).sum(),
        }

    def matrix(self, column: str = "estimate") -> Shaped[np.ndarray, "target source"]:
        """A column of `table` as a matrix.

        Args:
            column: Any but `source`, `target` and `status`.

        Returns:
            A row per target and a column per source, with a zero diagonal.
        """
        choices = self.table.drop("source", "target", "status").columns
        if column not in choices:
            raise InputError(f"There is no matrix {column!r}; choose from {choices}.")
        return self._as_matrix(self.table[column])

    def motif(self, motif: Motif) -> float:
        """The probability that all of some edges are present, whatever the others are.

        Args:
            motif: Text such as "a>b>c,c>a", (source, target) pairs, or a binary matrix.

        Returns:
            The share of the draws that have them all.
        """
        edges = motif_matrix(motif, self._names)
        return float(self.standardised_draws["A_included"][:, :, edges].all(axis=2).mean())

    def to_graphml(self) -> str:
        """The traits and the selected edges, as the text of a GraphML file."""
        return to_graphml(self._names, self.table.filter("selected").drop("selected"))

    def side_tables(self) -> dict[str, pl.DataFrame | None]:
        tables = {name: getattr(self, name) for name in _SIDE_TABLES}
        filled = {name: table for name, table in tables.items() if table.height}
        return filled | {"diagnostics": pl.DataFrame([self.diagnostics])}

    def files(self) -> dict[str, Content]:
        return super().files() | {"network.graphml": self.to_graphml()}

    def page(self) -> Page:
        excludes_zero = (pl.col("lower") > 0) | (pl.col("upper") < 0)
        totals = self.total_effects.filter(excludes_zero)
        confounded = self.errors.filter(excludes_zero, pl.col("trait") != pl.col("other"))
        checks = [{"check": k.replace("_", " "), "value": v} for k, v in self.diagnostics.items()]
        summary = (
            f"In {self.people:,} people, {self.table['selected'].sum():,} of {self.table.height:,} "
            "possible edges are selected: they have a probability above 0.5, and a 95% interval "
            "that excludes zero."
        )
        if self.settings["errors"] == "sparse":
            summary += " It must do so even without any flagged shift by the prior on confounding."
        run = (
            f"Fitted with mendelax {self.record['versions']['mendelax']} (random seed "
            f"{self.record['seed']}). Its settings: {settings_in_words(self.settings)}."
        )
        only = "Only those whose interval excludes zero are shown."
        probabilities = Chart(
            "probabilities",
            "Inclusion probabilities",
            f"A dot marks a selected edge. {_MEANING_OF_PROBABILITY[self.settings['prior']]}",
            self._draw_probabilities,
        )
        traces = Chart(
            "traces",
            "Traces",
            "The edges that mixed worst. Chains that have converged overlap, and none drifts.",
            self._draw_traces,
        )
        sections = [
            Section("Network", [summary, *self._selected_edges()]),
            Section("All edges", [probabilities]),
            Section("Total effects", [_intervals(totals, f"Effects by all paths. {only}")]),
            Section("Hidden confounding", [_intervals(confounded, f"Error covariances. {only}")]),
            *self._outside_the_map(),
            Section("Motifs", [Table.of(self.motifs)]),
            Section("Checks", [Table.of(self.traits), Table(checks), traces]),
            Section("Run", [run]),
        ]
        return Page(f"Causal network of {counted(len(self._names), 'trait')}", sections)

    def _repr_html_(self) -> str:
        return fragment([self.warning_box(), *self._selected_edges()])

    @property
    def _names(self) -> list[str]:
        return self.traits["trait"].to_list()

    def _as_matrix(self, column: pl.Series) -> Shaped[np.ndarray, "target source"]:
        values, count = column.to_numpy(), self.traits.height
        matrix = np.zeros((count, count), values.dtype)
        # The table runs through the targets of one source after another.
        matrix.T[~np.eye(count, dtype=bool)] = values
        return matrix

    def _selected_edges(self) -> list[Block]:
        caption = (
            "An arrow is a direct effect, per unit of its source. Its width shows the effect in "
            "standard deviations. A missing arrow is no proof that there is no effect."
        )
        return [
            Chart("graph", "Selected edges", caption, self._draw_graph),
            _intervals(self.table.filter("selected"), "Effects are in the input's units."),
        ]

    def _outside_the_map(self) -> list[Section]:
        if "in_map" not in self.instruments.columns or self.instruments["in_map"].all():
            return []
        note = "These instruments seem to act on other traits too. The edges allow for it."
        found = self.instruments.filter(~pl.col("in_map"))
        return [Section("Effects outside the map", [_intervals(found, note)])]

    def _draw_graph(self) -> "Figure":
        from mendelax.plugins.network.plots import graph_plot

        effects = self.matrix("estimate") * self.matrix("selected")
        sd = self.traits["sd"].to_numpy()
        flagged = self._as_matrix(self.table["status"] != OK)
        return graph_plot(self._names, effects, effects * sd / sd[:, None], flagged)

    def _draw_probabilities(self) -> "Figure":
        from mendelax.plugins.network.plots import probability_plot

        return probability_plot(self._names, self.matrix("probability"), self.matrix("selected"))

    def _draw_traces(self) -> "Figure":
        from mendelax.report.posterior_plots import trace_plot

        effects, position = self.draws["A"], self._names.index
        worst = self.table.sort("ess", maintain_order=True).head(_TRACED_EDGES)
        shown = {"log likelihood": self.draws["log_likelihood"].ravel()}
        for source, target in worst.select("source", "target").rows():
            shown[f"{source} → {target}"] = effects[
                :, :, position(target), position(source)
            ].ravel()
        return trace_plot(shown, len(effects))


def _intervals(frame: pl.DataFrame, note: str) -> Table:
    rows = []
    for row in frame.head(MOST_ROWS).to_dicts():
        estimate, ends = interval(row["estimate"], row["lower"], row["upper"])
        shown = {
            "probability": number(row["probability"], 2) if "probability" in row else None,
            "estimate": estimate,
            "95% interval": ends,
            "status": row["status"],
        }
        rows.append({name: row[name] for name in frame.columns[:2]} | shown)
    return Table(rows, note, ("probability", "estimate", "95% interval"), frame.height)
