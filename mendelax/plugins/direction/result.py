"""What `direction` returns: its tables, in the input's units, and its report."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from mendelax.findings import OK, Findings
from mendelax.io.tsv import to_tsv
from mendelax.plugins.direction.inputs import Roles
from mendelax.plugins.direction.spiv.specification import GRAPHS, REVERSE
from mendelax.plugins.direction.study import BiomarkerStudy
from mendelax.plugins.direction.verdict import Comparison
from mendelax.runtime.tables import frame_of

_INTERVAL = ("estimate", "se", "lower", "upper")
_FIRST = ("model", *_INTERVAL, "log_evidence", "dic", "probability", "verdict", "ess", "status")
# By statistic, how many times it holds the log likelihood, which changes with the units.
_STATISTICS = {
    **{"log_evidence": 1, "log_evidence_se": 0, "dic": -2, "dbar": -2, "pd": 0},
    **{"elpd_loo": 1, "elpd_loo_se": 0, "loo_unreliable": 0},
    **{"conditional_dic": -2, "conditional_dbar": -2, "conditional_pd": 0},
}


@dataclass(frozen=True, repr=False)
class Direction:
    """A comparison of models.

    Attributes:
        verdict: "causal", "reverse", "confounded" or "undetermined", and `reason` says why.
    """

    roles: Roles
    study: BiomarkerStudy
    comparison: Comparison
    verdict: str
    reason: str
    seed: int
    notes: Findings

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per model, under the first prior: what the command prints."""
        first = self.sweep.filter(prior=1).drop("prior", *self.priors.columns[1:])
        first = first.with_columns(verdict=pl.lit(self.verdict))
        return first.select(*_FIRST, pl.exclude(_FIRST))

    @cached_property
    def priors(self) -> pl.DataFrame:
        """A row per prior. A precision is a number or `gamma:SHAPE:RATE`."""
        rows = [
            {"prior": number}
            | {k: _text(v) if k.startswith("prec") else float(v) for k, v in prior.settings.items()}
            for number, prior in enumerate(self.comparison.sweep.priors, start=1)
        ]
        return pl.DataFrame(rows)

    @cached_property
    def sweep(self) -> pl.DataFrame:
        """A row per prior and model."""
        found, models = self.comparison, self.comparison.sweep.models
        hypotheses = np.array([GRAPHS[model].hypothesis for model in models], dtype=object)
        biomarker, disease = self.study.units
        power = np.where(hypotheses == REVERSE, 1, -1)
        columns = {
            "prior": np.arange(len(found.status))[:, None] + 1,
            "model": np.array(models, dtype=object),
            "hypothesis": hypotheses,
            **{k: found.summary("w", k) * (biomarker / disease) ** power for k in _INTERVAL},
            "probability": found.probability,
            "ess": np.where(
                found.summary("w", "se") > 0,
                found.summary("w", "ess"),
                found.statistic("least_ess"),
            ),
            "status": found.status,
            **self._statistics(),
            **{f"per_sd_{k}": found.summary("w_per_sd", k) * biomarker**power for k in _INTERVAL},
        }
        flat = {k: np.broadcast_to(v, found.status.shape).ravel() for k, v in columns.items()}
        return self.priors.join(frame_of(flat), on="prior", maintain_order="right")

    @cached_property
    def effects(self) -> pl.DataFrame:
        """Under the first prior, the direct effects of the predictors and of the confounder.

        They are in the units of the fit: standard deviations, unless `standardise` was false.
        """
        rows = []
        for position, model in enumerate(self.comparison.sweep.models):
            for parameter, target in zip(("u", "v", "wg", "wz"), (0, 0, 1, 1), strict=True):
                parts = [self.comparison.summary(parameter, k)[0, position] for k in _INTERVAL]
                sources = self.study.names if parameter in ("u", "wg") else ["(confounder)"]
                common = {"model": model, "parameter": parameter}
                rows += [
                    common
                    | {"source": source, "target": self.roles.named[target]}
                    | dict(zip(_INTERVAL, numbers, strict=True))
                    for source, numbers in zip(sources, np.column_stack(parts), strict=True)
                    if numbers[1] != 0
                ]
        return pl.DataFrame(rows).fill_nan(None)

    @property
    def flags(self) -> list[str]:
        """A warning for each model that has fits whose status is not ok."""
        flagged = self.sweep.filter(pl.col("status") != OK).group_by("model", maintain_order=True)
        return [
            f"{model} is flagged under prior {', '.join(map(str, own['prior']))}: "
            f"{own['status'][0]}."
            for (model,), own in flagged
        ]

    def files(self) -> dict[str, str]:
        """The tables and the report, by relative path."""
        from mendelax.plugins.direction.page import Compared, direction_files

        tables = {"results": self.table, "sweep": self.sweep, "effects": self.effects}
        compared = Compared(
            *(self.roles.biomarker, self.roles.disease, self.verdict, self.reason),
            *(self.priors, self.sweep, self.effects),
            *(self.seed, self.notes.warnings, self.notes.remarks),
        )
        files = {f"{name}.tsv": to_tsv(table) for name, table in tables.items()}
        return files | direction_files(compared)

    def __repr__(self) -> str:
        from mendelax.io.terminal import readable

        return f"{readable(self.table.select(_FIRST))}\n\n{self.reason}"

    def _repr_html_(self) -> str:
        return self.table._repr_html_()

    def _statistics(self) -> dict[str, np.ndarray]:
        shifts = -len(self.study.disease) * np.log(self.study.units)
        # Given its liability a continuous outcome is certain, so it adds nothing to that deviance.
        return {
            name: self.comparison.statistic(name)
            + times * (shifts[0] if name.startswith("conditional") else shifts.sum())
            for name, times in _STATISTICS.items()
        }


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, int | float) else str(value)
