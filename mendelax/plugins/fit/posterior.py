"""Fitted models, as users handle them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mendelax.errors import InputError, optional_import
from mendelax.findings import Findings
from mendelax.kernel.data import Data
from mendelax.kernel.model import Model, defines
from mendelax.kernel.results import Results
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.tables import parameter_table, split_detail
from mendelax.runtime.tabular import Tabular
from mendelax.samplers.predictive import LOO, leave_one_out, pointwise, predict

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


def resampled(weights: np.ndarray, count: int) -> np.ndarray:
    """The positions of `count` draws of equal weight, by systematic resampling."""
    chosen = np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count)
    return np.minimum(chosen, len(weights) - 1)


@dataclass(frozen=True, repr=False)
class Posteriors(Tabular):
    """A batch of fits. Index or iterate over it for each `Posterior`.

    Only summaries are held, so memory stays flat. A fit's draws are made again when asked for.

    Attributes:
        by: The name of the column that tells the fits apart.
        labels: Its value for each fit.
    """

    fitter: Fitter
    results: Results
    by: str | None
    labels: Sequence[Any]
    notes: Findings

    @cached_property
    def table(self) -> "pl.DataFrame":
        """A row per fit and parameter: what the command prints."""
        return parameter_table(self.results, np.arange(len(self)), self.by, self.labels)

    @property
    def status(self) -> np.ndarray:
        """For each fit, "ok" or why it cannot be trusted."""
        return self.results.status

    @property
    def summary(self) -> dict[str, dict[str, np.ndarray]]:
        """By parameter and statistic, arrays whose first axis runs over the fits."""
        return self.results.summary

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, position: int) -> "Posterior":
        return Posterior(self, range(len(self))[position])

    def __iter__(self) -> Iterator["Posterior"]:
        return (self[position] for position in range(len(self)))


@dataclass(frozen=True, repr=False)
class Posterior(Tabular):
    """One fit: its summary, draws, checks and predictions."""

    batch: Posteriors
    position: int

    @cached_property
    def table(self) -> "pl.DataFrame":
        """A row per parameter: what the command prints."""
        return parameter_table(self.batch.results, np.array([self.position]))

    @property
    def status(self) -> str:
        """Either "ok", or why the fit cannot be trusted."""
        return self.batch.results.status[self.position]

    @property
    def sampler(self) -> str:
        """The name of the sampler that produced it."""
        return self.batch.results.sampler[self.position]

    @property
    def summary(self) -> dict[str, dict[str, np.ndarray]]:
        """By parameter, then by the table's column: `summary["slope"]["estimate"]`."""
        results = self.batch.results
        places = (results.summary, self.position), (results.row_summary, self._rows)
        return {
            name: {key: values[place] for key, values in each.items()}
            for summaries, place in places
            for name, each in summaries.items()
        }

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Whichever apply of the least ESS, worst R-hat, divergences, Pareto k and evidence."""
        found = {name: each[self.position] for name, each in self.batch.results.statistics.items()}
        return {name: value for name, value in found.items() if not np.isnan(value).all()}

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood. None under a flat prior, and from NUTS or Gibbs."""
        return self.diagnostics.get("log_evidence")

    @property
    def per_row(self) -> dict[str, np.ndarray]:
        """What the model says of each row, such as a variant's pleiotropy."""
        return self._detailed.per_row

    @property
    def weighted_draws(self) -> dict[str, np.ndarray]:
        """The sampler's own draws by name, (draw, ...). They mean nothing without `weights`."""
        return split_detail(self._detail, int(self._detailed.sets.sizes[0]))

    @property
    def weights(self) -> np.ndarray:
        """Those of `weighted_draws`. They sum to one."""
        weights = self._detail["weights"].astype(float)
        return weights / weights.sum()

    @property
    def chains(self) -> int:
        """How many Markov chains lie one after another in `draws`; zero if they form none."""
        return int(self._detail["chains"])

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """Draws of equal weight by name, (draw, ...)."""
        if self.chains:
            return self.weighted_draws
        chosen = np.random.default_rng(0).permutation(resampled(self.weights, len(self.weights)))
        return {name: values[chosen] for name, values in self.weighted_draws.items()}

    def predictive(self, seed: int | None = None) -> dict[str, np.ndarray]:
        """New data for each draw, by column: (draw, row, ...). The model must define `simulate`."""
        seed = self.batch.fitter.engine.seed if seed is None else seed
        return predict(self._model, self._data, self.draws, seed)

    def loo(self) -> LOO:
        """Leave-one-out cross-validation over the rows, by Pareto-smoothed importance sampling."""
        by_row = pointwise(self._model, self._data, self.weighted_draws)
        return leave_one_out(by_row, self.weights)

    def plot_trace(self, parameters: Sequence[str] | None = None) -> "Figure":
        """Each parameter's draws in order, chain by chain."""
        from mendelax.report.posterior_plots import trace_plot

        return trace_plot(self._named(self.draws, parameters), max(self.chains, 1))

    def plot_density(self, parameters: Sequence[str] | None = None) -> "Figure":
        """Each parameter's marginal density, with its 95% interval."""
        from mendelax.report.posterior_plots import density_plot

        return density_plot(self._named(self.weighted_draws, parameters), self.weights)

    def to_arviz(self) -> Any:
        """An ArviZ tree of the draws, the data and, where there is one, each row's likelihood."""
        arviz = optional_import("arviz_base", extra="arviz")
        groups = {"posterior": self.draws}
        if defines(self._model, "log_likelihood"):
            by_row = pointwise(self._model, self._data, self.draws)
            groups["log_likelihood"] = {"rows": by_row}
        chains = max(self.chains, 1)
        by_chain = {
            group: {name: each.reshape(chains, -1, *each.shape[1:]) for name, each in found.items()}
            for group, found in groups.items()
        }
        return arviz.from_dict(by_chain | {"observed_data": self._data.columns})

    @property
    def _rows(self) -> slice:
        return self.batch.results.sets.rows(self.position)

    @property
    def _model(self) -> Model:
        if not isinstance(model := self.batch.fitter.method, Model):
            raise InputError(f"{self.batch.fitter.name} is an estimator, so it has no draws.")
        return model

    @property
    def _data(self) -> Data:
        return self._detailed.sets.unpadded(0, self._model.precision)

    @cached_property
    def _detailed(self) -> Results:
        if len(self.batch) == 1:
            return self.batch.results
        alone = self.batch.results.sets.only(self.position)
        return self.batch.fitter.run(alone, detail=True, per_row=True)

    @property
    def _detail(self) -> dict[str, np.ndarray]:
        if not self.sampler or (detail := self._detailed.detail[0]) is None:
            raise InputError(
                f"{self.batch.fitter.name} made no draws here (status: {self.status})."
            )
        return detail

    @staticmethod
    def _named(draws: dict[str, np.ndarray], names: Sequence[str] | None) -> dict[str, np.ndarray]:
        names = [names] if isinstance(names, str) else names or list(draws)
        if unknown := [name for name in names if name not in draws]:
            raise InputError(f"There is no parameter {unknown[0]!r}; choose from {list(draws)}.")
        return {name: draws[name] for name in names}
