"""What `direction` returns, as plain data in the input's units, and its report."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from mendelax.findings import OK
from mendelax.io.terminal import readable
from mendelax.report.page import Chart, Items, Page, Section, Table
from mendelax.report.words import interval
from mendelax.runtime.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INTERVAL = ("estimate", "se", "lower", "upper")
FIRST_COLUMNS = (
    "model",
    *INTERVAL,
    "log_evidence",
    "dic",
    "probability",
    "verdict",
    "ess",
    "status",
)

_MOST_PRIORS_DRAWN = 60
_ASSUMPTIONS = (
    "The people were sampled without regard to their disease, or --prevalence was given. Otherwise "
    "variants for the disease come to track the biomarker, which can pass for reverse causation.",
    "Many predictors act directly on only one of the two traits, and none on the confounder.",
    "Ancestry is among the covariates, or is strong enough to show among the predictors.",
    "Effects are linear and run one way, and the biomarker's errors are roughly normal.",
)
_CRITERIA = {
    "dic": "marginal DIC",
    "pd": "pD",
    "elpd_loo": "PSIS-LOO elpd",
    "loo_unreliable": "people with Pareto k > 0.7",
    "conditional_dic": "conditional DIC",
    "conditional_dbar": "conditional Dbar",
    "conditional_pd": "conditional pD",
}


@dataclass(frozen=True, eq=False, repr=False)
class Direction(Result):
    """What `direction` returns: a comparison of models.

    Its plots are "sweep", and "effects-1" and "effects-2" for the biomarker and the disease.

    Attributes:
        biomarker, disease: The names of the two traits.
        verdict: "causal", "reverse", "confounded" or "undetermined".
        reason: Why, in a sentence or two.
        table: A row per model, under the first prior: what the command prints. Its `status` also
            has what was flagged under the other priors.
        priors: A row per prior. A precision is a number or `gamma:SHAPE:RATE`.
        sweep: A row per prior and model.
        effects: Under the first prior, the direct effects of the predictors and of the confounder.
            They are in the units of the fit: standard deviations, unless `standardise` was false.
    """

    biomarker: str
    disease: str
    verdict: str
    reason: str
    table: pl.DataFrame
    priors: pl.DataFrame
    sweep: pl.DataFrame
    effects: pl.DataFrame

    @property
    def flags(self) -> list[str]:
        """The doubts among the findings, as sentences."""
        return [str(each) for each in self.finding_list if each.severity == "doubt"]

    def side_tables(self) -> dict[str, pl.DataFrame | None]:
        return {"sweep": self.sweep, "effects": self.effects}

    def page(self) -> Page:
        version, seed = self.record["versions"]["mendelax"], self.record["seed"]
        sections = [
            Section(f"Verdict: {self.verdict}", [self.reason, Items(_ASSUMPTIONS, "This assumes")]),
            Section("Comparison", [self._evidence_table(), self._criteria_table()]),
            Section("Prior sweep", [self._sweep_chart(), Table.of(self.priors)]),
            Section("Effects", [self._links_table(), *self._effect_charts()]),
            Section("Run", [f"Compared with mendelax {version} (random seed {seed})."]),
        ]
        return Page(f"Direction between {self.biomarker} and {self.disease}", sections)

    def __repr__(self) -> str:
        return f"{readable(self.table.select(FIRST_COLUMNS))}\n\n{self.reason}"

    def _evidence_table(self) -> Table:
        evidence = pl.col("log_evidence")
        shown = self.table.select(
            "model",
            "hypothesis",
            (evidence - evidence.max()).alias("log evidence, from best"),
            pl.col("log_evidence_se").alias("Monte Carlo error"),
            "probability",
            "status",
        )
        return Table.of(shown, "Under prior 1, with the models equally likely beforehand.")

    def _criteria_table(self) -> Table:
        note = (
            "These play no part in the verdict. The conditional DIC is the paper's: it conditions "
            "on each person's latents, and so follows the noise priors more than the data."
        )
        return Table.of(self.table.select("model", *_CRITERIA).rename(_CRITERIA), note)

    def _links_table(self) -> Table:
        def shown(row: dict[str, object], prefix: str) -> str:
            numbers = np.array([row[prefix + k] for k in ("estimate", "lower", "upper")], float)
            return "{} ({})".format(*interval(*numbers))

        traits = self.biomarker, self.disease
        rows = [
            {
                "model": row["model"],
                "link": " → ".join(traits if row["hypothesis"] == "causal" else traits[::-1]),
                "w (95% interval)": shown(row, ""),
                "with the liability in SDs": shown(row, "per_sd_"),
                "status": row["status"],
            }
            for row in self.table.filter(pl.col("hypothesis") != "confounded").to_dicts()
        ]
        note = (
            "Under prior 1, in the input's units. Each row takes its own direction for granted. "
            "The scale of a binary disease's liability comes from the prior, so prefer the effect "
            "in SDs."
        )
        return Table(rows, note)

    def _sweep_chart(self) -> Chart | None:
        if self.sweep["log_evidence"].is_null().all():
            return None
        caption = (
            "Each model's log evidence, less that of the best under the same prior. A verdict "
            "needs one hypothesis to be darkest in every row. An asterisk marks a flagged fit."
        )
        if self.priors.height > _MOST_PRIORS_DRAWN:
            caption += f" The first {_MOST_PRIORS_DRAWN} priors are drawn; sweep.tsv has them all."
        return Chart("sweep", "Evidence under each prior", caption, self._draw_sweep)

    def _draw_sweep(self) -> "Figure":
        from mendelax.plugins.direction.plots import evidence_plot

        return evidence_plot(self.sweep, self.priors, _MOST_PRIORS_DRAWN)

    def _effect_charts(self) -> list[Chart]:
        best = self.table.sort("log_evidence", descending=True, nulls_last=True).row(0, named=True)
        own = self.effects.filter(model=best["model"]).drop_nulls()
        caption = (
            f"Estimates and 95% intervals in {best['model']}, under prior 1. Columns are in "
            "standard deviations unless standardise was false."
        )
        draw = partial(_draw_effects, flagged=best["status"] != OK)
        return [
            Chart(f"effects-{n}", f"Direct effects on {trait}", caption, partial(draw, rows))
            for n, trait in enumerate((self.biomarker, self.disease), start=1)
            if (rows := own.filter(target=trait)).height
        ]


def _draw_effects(effects: pl.DataFrame, flagged: bool) -> "Figure":
    from mendelax.plugins.direction.plots import effects_plot

    return effects_plot(effects, flagged)
