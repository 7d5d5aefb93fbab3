"""The report of `direction`: the verdict, the comparison, the sweep and the effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from mendelax.findings import OK
from mendelax.report import style
from mendelax.report.intervals import Intervals, interval_plot
from mendelax.report.page import Block, Chart, Items, Section, Table, page_files, warning_box
from mendelax.report.words import interval, number
from mendelax.version import __version__

_MOST_PRIORS_DRAWN = 60
_DECISIVE = 10
_ASSUMPTIONS = (
    "The people were sampled without regard to their disease. In a case-control sample, variants "
    "for the disease come to track the biomarker, which can pass for reverse causation.",
    "Many predictors act directly on only one of the two traits, and none on the confounder.",
    "Effects are linear and run one way, and the biomarker's errors are roughly normal.",
)


@dataclass(frozen=True)
class Compared:
    """The tables of `Direction`, and what the page says around them."""

    biomarker: str
    disease: str
    verdict: str
    reason: str
    priors: pl.DataFrame
    sweep: pl.DataFrame
    effects: pl.DataFrame
    seed: int
    warnings: Sequence[str]
    remarks: Sequence[str]

    @property
    def first(self) -> pl.DataFrame:
        return self.sweep.filter(prior=1)


def direction_files(run: Compared) -> dict[str, str]:
    """`report.html` and its figures, by relative path."""
    made = f"Compared with mendelax {__version__} (random seed {run.seed})."
    blocks: list[Block] = [
        warning_box(run.warnings),
        Section(f"Verdict: {run.verdict}", [run.reason, Items(_ASSUMPTIONS, "This assumes")]),
        Section("Comparison", [_comparison(run.first), _criteria(run.first)]),
        Section("Prior sweep", [_sweep_chart(run), Table.of(run.priors)]),
        Section("Effects", [_links(run), *_effect_charts(run)]),
        Section("Run", [made, Items(run.remarks)]),
    ]
    return page_files(f"Direction between {run.biomarker} and {run.disease}", blocks)


def _comparison(first: pl.DataFrame) -> Table:
    shown = first.select(
        "model",
        "hypothesis",
        (pl.col("log_evidence") - pl.col("log_evidence").max()).alias("log evidence, from best"),
        pl.col("log_evidence_se").alias("Monte Carlo error"),
        "probability",
        "status",
    )
    return Table.of(shown, "Under prior 1, with the models equally likely beforehand.")


def _criteria(first: pl.DataFrame) -> Table:
    names = {"dic": "marginal DIC", "pd": "pD", "elpd_loo": "PSIS-LOO elpd"}
    names |= {"loo_unreliable": "people with Pareto k > 0.7", "conditional_dic": "conditional DIC"}
    names |= {"conditional_dbar": "conditional Dbar", "conditional_pd": "conditional pD"}
    note = (
        "These play no part in the verdict. The conditional DIC is the paper's: it conditions on "
        "each person's latents, and so follows the noise priors more than the data."
    )
    return Table.of(first.select("model", *names).rename(names), note)


def _links(run: Compared) -> Table:
    def shown(row: dict, prefix: str) -> str:
        numbers = np.array([row[prefix + k] for k in ("estimate", "lower", "upper")], float)
        return "{} ({})".format(*interval(*numbers))

    traits = run.biomarker, run.disease
    rows = [
        {
            "model": row["model"],
            "link": " → ".join(traits if row["hypothesis"] == "causal" else traits[::-1]),
            "w (95% interval)": shown(row, ""),
            "with the liability in SDs": shown(row, "per_sd_"),
            "status": row["status"],
        }
        for row in run.first.filter(pl.col("hypothesis") != "confounded").to_dicts()
    ]
    note = (
        "Under prior 1, in the input's units. Each row takes its own direction for granted. The "
        "scale of a binary disease's liability comes from the prior, so prefer the effect in SDs."
    )
    return Table(rows, note)


def _sweep_chart(run: Compared) -> Chart | None:
    if run.sweep["log_evidence"].is_null().all():
        return None
    caption = (
        "Each model's log evidence, less that of the best under the same prior. A verdict needs "
        "one hypothesis to be darkest in every row. An asterisk marks a flagged fit."
    )
    if run.priors.height > _MOST_PRIORS_DRAWN:
        caption += f" The first {_MOST_PRIORS_DRAWN} priors are drawn; sweep.tsv has them all."
    return Chart("sweep", "Evidence under each prior", caption, partial(_heat_map, run))


@style.styled
def _heat_map(run: Compared) -> Figure:
    def grid(column: pl.Series) -> np.ndarray:
        return column.to_numpy().reshape(run.priors.height, -1)[:_MOST_PRIORS_DRAWN]

    evidence, flagged = grid(run.sweep["log_evidence"]), grid(run.sweep["status"] != OK)
    behind = evidence - np.fmax.reduce(evidence, axis=1, keepdims=True)
    labels = _prior_labels(run.priors)[:_MOST_PRIORS_DRAWN]
    height = 0.8 + max(0.21 * len(labels), 0.9)
    figure, axes = style.canvas(height, left=style.width_of(labels) + 0.3)
    colours = LinearSegmentedColormap.from_list("evidence", ["#f4f4f4", style.BLUE])
    axes.pcolormesh(behind, cmap=colours, vmin=-_DECISIVE, vmax=0, edgecolors="white")
    for (row, column), value in np.ndenumerate(behind):
        text = ("best" if value == 0 else number(value)) + "*" * int(flagged[row, column])
        colour = "white" if value > -_DECISIVE / 4 else style.INK
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    models = [f"{model}\n{kind}" for model, kind in run.first["model", "hypothesis"].iter_rows()]
    axes.set_xticks(np.arange(len(models)) + 0.5, models)
    axes.set_yticks(np.arange(len(labels)) + 0.5, labels)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _prior_labels(priors: pl.DataFrame) -> list[str]:
    """Each prior's number, and its first few settings that are not common to all."""
    varying = [each.name for each in priors[:, 1:] if each.n_unique() > 1 and each.name != "gamw"]

    def label(row: dict) -> str:
        parts = [
            f"{k}={row[k]:g}" if isinstance(row[k], float) else f"{k}={row[k]}" for k in varying
        ]
        short = " ".join(parts if len(" ".join(parts)) <= 56 else [*parts[:2], "…"])
        return f"{row['prior']}: {short}" if short else f"prior {row['prior']}"

    return [label(row) for row in priors.to_dicts()]


def _effect_charts(run: Compared) -> list[Chart]:
    best = run.first.sort("log_evidence", descending=True, nulls_last=True).row(0, named=True)
    own = run.effects.filter(model=best["model"]).drop_nulls()
    caption = (
        f"Estimates and 95% intervals in {best['model']}, under prior 1. Columns are in standard "
        "deviations unless standardise was false."
    )
    flagged = best["status"] != OK
    return [
        Chart(
            f"effects-{n}", f"Direct effects on {trait}", caption, partial(_forest, rows, flagged)
        )
        for n, trait in enumerate((run.biomarker, run.disease), start=1)
        if (rows := own.filter(target=trait)).height
    ]


def _forest(effects: pl.DataFrame, flagged: bool) -> Figure:
    estimate, lower, upper = effects["estimate", "lower", "upper"].to_numpy().T
    marked = np.full(effects.height, flagged)
    rows = Intervals(effects["source"].to_numpy(), estimate, lower, upper, marked)
    return interval_plot(rows, "direct effect", rows_are="predictors")
