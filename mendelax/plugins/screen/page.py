"""The report of a screen. Neither its size nor its queries' memory grows with the pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from mendelax.findings import OK
from mendelax.genetics.p_values import log_p_of
from mendelax.plugins.mr import RATIO_COLUMNS
from mendelax.report import style
from mendelax.report.effect_axis import Placing, effect_axis
from mendelax.report.page import Chart, Page, Section, Table
from mendelax.report.words import counted, interval, p_value, with_interval

_PAIR = ["exposure", "outcome"]
_MOST_TRAITS_DRAWN = 30
_RANKED = 5000
# Steps per unit of asinh, on either axis of the volcano plot: about one to a pixel.
_STEPS = 60
_Z = pl.col("estimate") / pl.col("se")
_MOST_PAIRS_LISTED = 25
_MOST_NAMED = 6
_LINEAR_UP_TO = 10
_STRONGEST_COLOUR = 10.0
_SIGNED = LinearSegmentedColormap.from_list("signed", [style.BLUE, "white", style.VERMILION])


@dataclass(frozen=True, eq=False)
class PairOverview:
    """Queries on a screen's table.

    Attributes:
        rows: The whole table.
        methods: Their names. The first ranks the pairs.
        fdr: The q-value that makes a pair a hit.
    """

    rows: pl.LazyFrame
    methods: Sequence[str]
    fdr: float

    @property
    def _first(self) -> pl.LazyFrame:
        return self.rows.filter(pl.col("p_value").is_not_null(), method=self.methods[0])

    @cached_property
    def counts(self) -> pl.DataFrame:
        """For each method, its pairs, and how many were fitted, flagged and significant."""
        fitted = pl.col("estimate").is_not_null()
        counts = self.rows.group_by("method").agg(
            pairs=pl.len(),
            fitted=fitted.sum(),
            flagged=(fitted & (pl.col("status") != OK)).sum(),
            significant=(fitted & (pl.col("q_value") <= self.fdr)).sum(),
        )
        order = pl.col("method").cast(pl.Enum(self.methods))
        return counts.collect(engine="streaming").sort(order)

    @cached_property
    def ratio(self) -> str | None:
        """What the exponential of an estimate is called, if that is the same for every pair."""
        for name, (column, *_) in RATIO_COLUMNS.items():
            if column in self.rows.collect_schema():
                lacking = self._first.select(pl.col(column).null_count())
                return None if lacking.collect(engine="streaming").item() else name
        return None

    @cached_property
    def _ranked(self) -> pl.DataFrame:
        return self._best(_RANKED)

    def _best(self, count: int) -> pl.DataFrame:
        order = [pl.col("p_value"), pl.col("against"), *map(pl.col, _PAIR)]
        rows = self._first.select(*_PAIR, "p_value", against=-_Z.abs().fill_null(0))
        return rows.bottom_k(count, by=order).collect(engine="streaming").sort(order)[_PAIR]

    def top(self, count: int) -> pl.DataFrame:
        """Every method's row for the best pairs."""
        best = self._ranked.head(count) if count <= _RANKED else self._best(count)
        rows = self.rows.filter(_among(best)).join(best.lazy().with_row_index("rank"), on=_PAIR)
        order = "rank", pl.col("method").cast(pl.Enum(self.methods))
        return rows.collect(engine="streaming").sort(order).drop("rank")

    @cached_property
    def cloud(self) -> pl.DataFrame:
        """The `estimate` and `evidence`, -log10 p, of the pairs that a plot can tell apart."""
        first = self._first.select("estimate", "se", "p_value", "q_value", "status")
        scale = first.head(100_000).select(pl.col("se").median()).collect().item() or 1.0
        evidence = pl.col("p_value").log10().neg().clip(upper_bound=_Z**2)
        cell = [
            (each.arcsinh() * _STEPS).round() for each in (pl.col("estimate") / scale, evidence)
        ]
        hit = pl.col("q_value") <= self.fdr
        flagged = hit & (pl.col("status") != OK)
        cells = first.group_by(x=cell[0], y=cell[1], hit=hit, flagged=flagged).agg(
            pl.min("estimate", "p_value"), z=_Z.abs().max()
        )
        return _with_evidence(cells.collect(engine="streaming").sort("x", "y", "hit", "flagged"))

    @cached_property
    def grid(self) -> tuple[list[str], list[str], pl.DataFrame]:
        """The exposures and outcomes of the best pairs, and the first method's `z` between them."""
        names = {s: self._ranked[s].unique(maintain_order=True)[:_MOST_TRAITS_DRAWN] for s in _PAIR}
        rows = self._first.filter(_among(names)).select(*_PAIR, "q_value", z=_Z)
        return (
            names["exposure"].to_list(),
            names["outcome"].to_list(),
            rows.collect(engine="streaming"),
        )


def _with_evidence(rows: pl.DataFrame) -> pl.DataFrame:
    """Add -log10 p. Where p is too small for a float, it comes from `z`."""
    from_z = log_p_of(rows["z"].to_numpy())
    p = pl.col("p_value")
    return rows.with_columns(evidence=pl.when(p > 0).then(-p.log10()).otherwise(pl.lit(from_z)))


def _among(names: pl.DataFrame | dict[str, pl.Series]) -> pl.Expr:
    return pl.all_horizontal(pl.col(side).is_in(names[side].implode()) for side in _PAIR)


def screen_page(overview: PairOverview, traits: pl.DataFrame, problems: pl.DataFrame) -> Page:
    """The report, from the pairs, the table of traits and the first of the problems."""
    sizes = [counted(len(traits.filter(side=side)), side) for side in ("exposure", "outcome")]
    summary = (
        f"{sizes[0]} against {sizes[1]}. Each method's q-values are Benjamini and Hochberg's over "
        "the pairs that it could test. A screen finds candidates: run mr on a pair for its "
        "diagnostics."
    )
    counts = overview.counts.rename({"significant": f"q ≤ {overview.fdr:g}"})
    listed = Table(problems.drop("file", "code").to_dicts(), "All are in problems.tsv.")
    blocks = [
        Section("Summary", [summary, Table.of(counts), *_charts(overview)]),
        Section("Top pairs", [_top(overview)]),
        Section("Without a result", [listed]),
        Section("How the files were read", [_readings(traits)]),
    ]
    return Page(f"Screen: {' against '.join(sizes)}", blocks)


def _charts(overview: PairOverview) -> list[Chart]:
    if overview.cloud.is_empty():
        return []
    method = overview.methods[0]
    volcano = (
        f"Every pair, by {method}. Estimates are in each pair's own units, so their sizes can be "
        "compared only where the traits' units are alike."
    )
    heat = (
        f"The exposures and outcomes of the top pairs, by {method}. A dot marks q ≤ "
        f"{overview.fdr:g}, and grey a pair with no estimate."
    )
    return [
        Chart("volcano", "Volcano plot", volcano, partial(_volcano_plot, overview)),
        Chart("heat-map", "Heat map", heat, partial(_heat_map, overview)),
    ]


def _top(overview: PairOverview) -> Table:
    rows = []
    for row in overview.top(_MOST_PAIRS_LISTED).drop_nulls("estimate").iter_rows(named=True):
        numbers = {name: float("nan") if value is None else value for name, value in row.items()}
        effect = numbers["estimate"], numbers["lower"], numbers["upper"]
        estimate, ends = interval(*effect)
        ratios = {
            name: "" if row[columns[0]] is None else with_interval(*effect, ratio=True)
            for name, columns in RATIO_COLUMNS.items()
            if columns[0] in row
        }
        cis = {True: " (cis)", False: " (trans)", None: ""}[row.get("cis")]
        variant = {"top variant": row["top_variant"] + cis} if "top_variant" in row else {}
        shared = {"H4": "" if row["h4"] is None else f"{row['h4']:.2f}"} if "h4" in row else {}
        pair = f"{row['exposure']} → {row['outcome']}"
        rows.append(
            {"pair": f"{pair}. {row['note']}" if row["note"] else pair, "method": row["method"]}
            | {"variants": row["n_variants"], "estimate": estimate, "95% interval": ends}
            | ratios
            | {"p": p_value(numbers["p_value"]), "q": p_value(numbers["q_value"])}
            | variant
            | shared
            | {"status": row["status"]}
        )
    note = f"By {overview.methods[0]}'s p-value. All pairs are in results.tsv."
    numeric = ("estimate", "95% interval", *RATIO_COLUMNS, "p", "q", "H4")
    return Table(rows, note, numeric=numeric, heading="pair")


def _readings(traits: pl.DataFrame) -> Table:
    ways = traits.drop_nulls("format").rename({"effect_allele": "effect allele"})
    kinds = ways.group_by("side", "format", "effect allele", "scale", "build", maintain_order=True)
    return Table.of(kinds.len("traits"), "Check each effect allele. traits.tsv has every trait.")


@style.styled
def _volcano_plot(overview: PairOverview) -> Figure:
    figure, axes = style.canvas(4.2, top=0.45)
    cloud, level = overview.cloud, f"{overview.fdr:g}"
    estimates = cloud["estimate"].to_numpy()
    low, high = estimates.min(initial=0), estimates.max(initial=0)
    margin = 0.05 * (high - low) or 1
    place = effect_axis(axes, (low - margin, high + margin), ratios=bool(overview.ratio))
    for hit, flagged, colour, label in (
        (False, False, style.PALE, f"q above {level}"),
        (True, False, style.BLUE, f"q at most {level}"),
        (True, True, style.VERMILION, f"q at most {level}, but flagged"),
    ):
        if len(own := cloud.filter(hit=hit, flagged=flagged)):
            x, y = place(own["estimate"].to_numpy()), own["evidence"]
            style.points(axes, x, y, color=colour, markersize=3 + hit, label=label)
    axes.axvline(place(0), color=style.GREY, linewidth=0.6)
    if cloud["evidence"].to_numpy().max() > 5 * _LINEAR_UP_TO:
        axes.set_yscale("symlog", linthresh=_LINEAR_UP_TO)
        ticks = [0, 5, 10, 30, 100, 300, 1000, 3000, 10_000, 100_000]
        axes.set_yticks(ticks, [f"{each:,}" for each in ticks])
    axes.set_ylim(0, 1.25 * max(cloud["evidence"].to_numpy().max(), 1))
    _name_the_best(axes, overview, place, (low + high) / 2)
    axes.set(xlabel=overview.ratio or "estimate", ylabel="−log10 p")
    style.legend_above(axes)
    return figure


def _name_the_best(axes: style.Axes, overview: PairOverview, place: Placing, middle: float) -> None:
    """Strongest first, leaving out a name that would lie on another."""
    best = overview.top(_MOST_NAMED).filter(method=overview.methods[0])
    best = best.filter(pl.col("q_value") <= overview.fdr)
    best = _with_evidence(best.with_columns(z=pl.col("estimate") / pl.col("se")))
    taken = list[tuple[bool, float]]()
    for exposure, outcome, x, y in best["exposure", "outcome", "estimate", "evidence"].rows():
        height, side = (
            axes.transData.transform((place(x), y))[1] / axes.figure.dpi,
            bool(x > middle),
        )
        if all(abs(height - other) > 0.14 for _, other in taken):
            taken.append((side, height))
            axes.annotate(
                f"{style.plain(exposure, 20)} → {style.plain(outcome, 20)}",
                (place(x), y),
                (-5 if side else 5, 0),
                textcoords="offset points",
                ha="right" if side else "left",
                va="center",
                fontsize=style.FONT_SIZE - 1,
                bbox={"facecolor": "white", "alpha": 0.7, "pad": 0.5, "linewidth": 0},
            )


@style.styled
def _heat_map(overview: PairOverview) -> Figure:
    exposures, outcomes, cells = overview.grid
    down, across = (style.distinct(each, 28) for each in (exposures, outcomes))
    left, below = style.width_of(down) + 0.45, style.width_of(across) + 0.45
    size = min((style.WIDTH - left - 1.0) / len(across), 0.4, 6 / len(down))
    tall = max(size * len(down), 1.5)
    figure = style.Plot(figsize=(style.WIDTH, tall + below + 0.15))

    def box(x: float, width: float, height: float) -> style.Axes:
        whole = figure.get_figheight()
        corner = x / style.WIDTH, (below + tall - height) / whole
        return figure.add_axes((*corner, width / style.WIDTH, height / whole))

    axes = box(left, size * len(across), size * len(down))
    rows, columns = (
        cells[side].cast(pl.Enum(names)).to_physical().to_numpy()
        for side, names in (("exposure", exposures), ("outcome", outcomes))
    )
    z = np.full((len(down), len(across)), np.nan)
    z[rows, columns] = cells["z"]
    limit = float(np.clip(np.nanmax(np.abs(z), initial=0), 3, _STRONGEST_COLOUR))
    axes.set_facecolor(style.PALE)
    edges = np.arange(len(across) + 1) - 0.5, np.arange(len(down) + 1) - 0.5
    mesh = axes.pcolormesh(*edges, z, cmap=_SIGNED, vmin=-limit, vmax=limit)
    hits = (cells["q_value"] <= overview.fdr).to_numpy()
    style.points(axes, columns[hits], rows[hits], color=style.INK, markersize=3)
    axes.set(xticks=[], yticks=[], ylim=(len(down) - 0.5, -0.5))
    # As tick labels, the names would take twice as long to draw.
    gap = 0.5 + 0.05 / size
    for k, name in enumerate(across):
        turned = {"rotation": 90, "rotation_mode": "anchor"}
        axes.text(k, len(down) - 1 + gap, name, turned, ha="right", va="center_baseline")
    for k, name in enumerate(down):
        axes.text(-gap, k, name, ha="right", va="center_baseline")
    axes.set_xlabel("outcome", labelpad=72 * style.width_of(across) + 8)
    axes.set_ylabel("exposure", labelpad=72 * style.width_of(down) + 8)
    bar = box(left + size * len(across) + 0.15, 0.12, 1.5)
    figure.colorbar(mesh, bar, label="estimate / SE", extend="both")
    return figure
