"""A fitted network as users handle it: tables and draws in the units of the input."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.io.tsv import to_tsv
from mendelax.plugins.network import checks
from mendelax.plugins.network.fit import NetworkFit, Summary, summarise
from mendelax.plugins.network.graphml import to_graphml
from mendelax.plugins.network.graphs import motif_matrix
from mendelax.runtime.tables import frame_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mendelax.plugins.network.page import NetworkView

_IN_UNITS = ("estimate", "se", "lower", "upper", "latent")
_FIRST = ("probability", "estimate", "se", "lower", "upper", "ess", "status", "selected")


@dataclass(frozen=True, repr=False)
class NetworkResult:
    """What `network` returns. In its matrices, entry [i, j] is the effect of j on i.

    Attributes:
        notes: Its `remarks` and `warnings`.
        asked_motifs: By their text, the motifs to report.
    """

    fit: NetworkFit
    notes: Findings
    asked_motifs: dict[str, np.ndarray]

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per ordered pair of traits: what the command prints."""
        found = self.fit.edges | {"status": checks.edge_statuses(self.fit)}
        return self._effects(found, "traits", self._pairs)

    @cached_property
    def total_effects(self) -> pl.DataFrame:
        """The effect by all paths of holding the source one unit higher."""
        found = self.fit.totals | {"status": checks.total_statuses(self.fit)}
        return self._effects(found, "traits", self._pairs)

    @cached_property
    def instruments(self) -> pl.DataFrame:
        """A row for each effect of an instrument that the map allows."""
        found = self.fit.instruments | {"status": checks.equation_statuses(self.fit)[:, None]}
        return self._effects(found, "instruments", self.fit.data.allowed)

    @cached_property
    def covariates(self) -> pl.DataFrame:
        shape = len(self._names), len(self.fit.data.names.covariates)
        found = self.fit.covariates if shape[1] else dict.fromkeys(_IN_UNITS[:4], np.zeros(shape))
        found = found | {"status": checks.equation_statuses(self.fit)[:, None]}
        return self._effects(found, "covariates", np.ones(shape, bool))

    @cached_property
    def errors(self) -> pl.DataFrame:
        """The errors' variances and covariances. `probability` is that of a confounding link."""
        sd, status = self._sd("traits"), checks.equation_statuses(self.fit)
        found = {
            k: each * sd * sd[:, None] for k, each in summarise(self.fit.draws["Sigma"]).items()
        }
        if "link_probability" in self.fit.draws:
            found["probability"] = np.where(self._pairs, self.fit.mean("link_probability"), np.nan)
        found["status"] = np.array([[max(a, b, key=len) for b in status] for a in status], object)
        shown = ~self._pairs if self.fit.model.errors == "diagonal" else np.tri(len(sd), dtype=bool)
        return self._rows(found, self._names, shown).rename({"source": "trait", "target": "other"})

    @cached_property
    def traits(self) -> pl.DataFrame:
        """Each trait's scale, and the diagnostics of its equation."""
        columns = {
            "trait": np.array(self._names, object),
            "sd": self._sd("traits"),
            "own_instruments": checks.own_instruments(self.fit),
            "instrument_f": checks.instrument_f(self.fit),
            "error_variance_ratio": np.diag(self.fit.mean("Sigma")).copy(),
        }
        return frame_of(columns)

    @cached_property
    def motifs(self) -> pl.DataFrame:
        rows = [(text, self.motif(matrix)) for text, matrix in self.asked_motifs.items()]
        return pl.DataFrame(rows, {"motif": pl.String, "probability": pl.Float64}, orient="row")

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        return checks.diagnostics(self.fit)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that was used."""
        return asdict(self.fit.model) | asdict(self.fit.gibbs)

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """(chain, draw, ...): the effects `A`, the indicators `included`, and `log_likelihood`."""
        sd, draws = self._sd("traits"), self.fit.draws
        return {
            "A": draws["A"] * (sd[:, None] / sd),
            "included": draws["A_included"],
            "log_likelihood": draws["log_likelihood"] - self.fit.data.n * np.log(sd).sum(),
        }

    def matrix(self, column: str = "estimate") -> np.ndarray:
        """A numeric column of `table` as (target, source), with a zero diagonal."""
        if column not in self.fit.edges:
            raise InputError(f"There is no matrix {column!r}; choose from {list(self.fit.edges)}.")
        return self._in_units(self.fit.edges, "traits")[column] * self._pairs

    def motif(self, motif: Any) -> float:
        """The probability that all of some edges are present, whatever the others are.

        Args:
            motif: Text such as "a>b>c,c>a", (source, target) pairs, or a binary matrix.
        """
        edges = motif_matrix(motif, self._names)
        return float(self.fit.draws["A_included"][:, :, edges].all(axis=2).mean())

    def to_graphml(self) -> str:
        """The traits and the selected edges."""
        return to_graphml(self._names, self.table.filter("selected").drop("selected"))

    def plot(self, name: str = "graph") -> "Figure":
        """The report's "graph", "probabilities" or "traces"."""
        charts = {chart.name: chart for chart in self._view.charts()}
        if name not in charts:
            raise InputError(f"There is no plot {name!r}; choose from {', '.join(charts)}.")
        return charts[name].draw()

    def files(self) -> dict[str, str | bytes]:
        """What `out` receives, by relative path."""
        sides = ("total_effects", "instruments", "covariates", "errors", "traits", "motifs")
        tables = {"results": self.table} | {name: getattr(self, name) for name in sides}
        tables["diagnostics"] = pl.DataFrame([self.diagnostics])
        return {
            **{f"{name}.tsv": to_tsv(table) for name, table in tables.items() if table.height},
            "network.graphml": self.to_graphml(),
            **self._view.files(),
        }

    def __repr__(self) -> str:
        from mendelax.io.terminal import readable

        return readable(self.table)

    def _repr_html_(self) -> str:
        return self._view.fragment()

    @property
    def _view(self) -> "NetworkView":
        from mendelax.plugins.network.page import NetworkView

        return NetworkView(self, self.fit.data.n, self.fit.seed)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.fit.data.names.traits

    @property
    def _pairs(self) -> np.ndarray:
        return ~np.eye(len(self._names), dtype=bool)

    def _sd(self, role: str) -> np.ndarray:
        names = self.fit.data.names
        return self.fit.data.sd[np.isin(names.all, getattr(names, role))]

    def _in_units(self, found: Summary, role: str) -> Summary:
        units = self._sd("traits")[:, None] / self._sd(role)
        return {name: each * units if name in _IN_UNITS else each for name, each in found.items()}

    def _effects(self, found: Summary, role: str, shown: np.ndarray) -> pl.DataFrame:
        return self._rows(self._in_units(found, role), getattr(self.fit.data.names, role), shown)

    def _rows(self, found: Summary, sources: tuple[str, ...], shown: np.ndarray) -> pl.DataFrame:
        source, target = np.nonzero(shown.T)
        ends = {"source": np.array(sources, object)[source]}
        ends["target"] = np.array(self._names, object)[target]
        order = dict.fromkeys(name for name in (*_FIRST, *found) if name in found)
        picked = {name: np.broadcast_to(found[name], shown.shape)[target, source] for name in order}
        return frame_of(ends | picked)
