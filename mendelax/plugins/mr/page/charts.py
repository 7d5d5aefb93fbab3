"""Which plots an effect has, what to say under each, and how to draw them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mendelax.genetics.p_values import Z_95
from mendelax.plugins.mr.page.forest import estimates_plot
from mendelax.plugins.mr.views import Effect, MethodEstimate
from mendelax.report import style, words
from mendelax.report.effect_axis import effect_axis
from mendelax.report.intervals import (
    MOST_LABELS,
    Intervals,
    arrowheads,
    interval_plot,
    marked_points,
)
from mendelax.report.marginals import Marginal
from mendelax.report.page import Chart
from mendelax.report.style import GREY, INK, PALE, line_style, plain, segments, styled

_OUTLIER = "IVW outlier"


def estimate_charts(effect: Effect) -> list[Chart]:
    """The methods side by side, then each method's own figures."""
    fits = [fit for fit in effect.fits if np.isfinite(fit.estimate)]
    charts = []
    if fits:
        caption = "An arrowhead marks an interval that runs off the plot."
        draw = partial(estimates_plot, [effect], effect.analysis.methods, {})
        charts.append(Chart("estimates", "Estimates", caption, draw))
    charts += _scatter(effect)
    if any(fit.draws is not None for fit in fits):
        caption = "The effect under each Bayesian method, with its central 95% interval shaded."
        draw = partial(posterior_plot, effect)
        charts.append(Chart("posterior", "Posterior plot", caption, draw))
    figures = effect.analysis.figures
    for fit in fits:
        flag = "" if fit.ok else f" This fit is flagged: {fit.status}."
        method = words.file_name(fit.method.name)
        charts += [
            replace(own, name=f"{method}-{own.name}", caption=own.caption + flag)
            for own in (figures(fit) if figures else ())
        ]
    return charts


def diagnostic_charts(effect: Effect) -> list[Chart]:
    """What IVW makes of single variants, and of all but one."""
    charts = []
    if len(effect.data.exposures) == 1 and effect.from_ivw("ratio") is not None:
        caption = (
            "The estimate from each variant alone (its Wald ratio), with a 95% interval. Valid "
            "variants differ only by chance. An arrowhead marks what runs off the plot."
        )
        charts.append(Chart("forest", "Forest plot", caption, partial(forest_plot, effect)))
        caption = (
            "Each variant's own estimate against its precision. A lopsided funnel suggests "
            "pleiotropy that pushes one way; many points outside the limits show heterogeneity."
        )
        charts.append(Chart("funnel", "Funnel plot", caption, partial(funnel_plot, effect)))
    if effect.from_ivw("leave_one_out") is not None:
        caption = "The IVW estimate and its 95% interval when the named variant is left out."
        if len(effect.data) > MOST_LABELS:
            caption += f" Of the {len(effect.data):,} variants, these move it most."
        draw = partial(leave_one_out_plot, effect)
        charts.append(Chart("leave-one-out", "Leave-one-out plot", caption, draw))
    return charts


def variant_charts(effect: Effect) -> list[Chart]:
    """What the Bayesian methods say of each variant. It is the same for all the exposures."""
    charts = []
    if found := effect.first_with("valid"):
        fit, probability = found
        caption = (
            f"From {fit.label}. Of {words.counted(len(probability), 'variant')}, "
            f"{(probability < 0.5).sum():,} are more likely invalid than valid."
        )
        draw = partial(valid_plot, effect, probability)
        charts.append(Chart("valid", "Probability that each variant is valid", caption, draw))
    if found := effect.first_with("pleiotropy"):
        fit, mean = found
        caption = (
            f"From {fit.label}: the posterior mean, ± 1.96 SD, of the effect on the outcome that "
            f"bypasses the exposure, for the allele that raises {effect.data.exposures[0]}."
        )
        draw = partial(pleiotropy_plot, effect, mean, fit.per_variant("pleiotropy_sd"))
        charts.append(Chart("pleiotropy", "Pleiotropy of each variant", caption, draw))
    return charts


def all_charts(effect: Effect) -> list[Chart]:
    return [*estimate_charts(effect), *diagnostic_charts(effect), *variant_charts(effect)]


def _scatter(effect: Effect) -> list[Chart]:
    several = len(effect.data.exposures) > 1
    if not len(effect.data) or (several and not (effect.ivw and np.isfinite(effect.ivw.estimate))):
        return []
    caption = (
        "Each variant's effects with 95% intervals, for the allele that raises the exposure. The "
        "slope of a line is a method's estimate."
    )
    if effect.exposure_name in effect.analysis.per:
        caption += " Here that is per unit higher, like the variants' own effects."
    if several:
        caption += " What IVW attributes to the other exposures is taken off the outcome effects."
    if flagged := [fit.method.title for fit in effect.fits if not fit.test_holds]:
        caption += f" These flagged fits have no line: {words.joined(flagged)}."
    return [Chart("scatter", "Scatter plot", caption, partial(scatter_plot, effect.as_fitted))]


@styled
def scatter_plot(effect: Effect) -> Figure:
    """Each variant's effects, turned to raise the exposure, and the slope of each sound fit."""
    data, k = effect.data, effect.exposure
    turn = effect.turn(k)
    x, y = turn * data.bx[:, k], turn * (data.by - _through_other_exposures(effect))
    lines = [(index, fit) for index, fit in enumerate(effect.fits) if _has_line(fit)]
    names = [plain(fit.label, 26) for _, fit in lines]
    figure, axes = style.canvas(4.4, right=style.width_of([*names, _OUTLIER]) + 0.75)
    across, up = Z_95 * data.sx[:, k], Z_95 * data.sy
    faint = {"linewidth": np.interp(len(x), [50, 1000], [0.8, 0.25]), "zorder": 1}
    segments(axes, (x - across, x + across), (y, y), **faint)
    segments(axes, (x, x), (y - up, y + up), **faint)
    marked_points(axes, x, y, effect.outliers, _OUTLIER)
    axes.axhline(0, color=GREY, linewidth=0.8)
    ends = np.array([0, 1.05 * (x + across).max()])
    axes.set(xlim=(-0.015 * ends[1], ends[1]), ylim=_scatter_height(y, up))
    for (index, fit), name in zip(lines, names, strict=True):
        line = np.nan_to_num(fit.statistic("intercept")) + fit.estimate * ends
        axes.plot(ends, line, label=name, zorder=4, **line_style(index))
    adjusted = ", adjusted" if len(data.exposures) > 1 else ""
    style.title_x(axes, _variant_label(effect, effect.exposure_name, data.binary_exposures[k]))
    y_label = _variant_label(effect, data.outcome, data.binary_outcome) + adjusted
    axes.set_ylabel(style.wrapped(y_label, 3.5))
    style.legend_beside(axes)
    return figure


def forest_plot(effect: Effect) -> Figure:
    """The estimate from each variant alone."""
    rows = _variants(effect, effect.from_ivw("ratio"), effect.from_ivw("ratio_se")).ranked()
    return _effects_plot(effect, rows, rows_are="variants", trim=True)


@styled
def funnel_plot(effect: Effect) -> Figure:
    """Each variant's own estimate against its precision."""
    rows = _variants(effect, effect.from_ivw("ratio"), effect.from_ivw("ratio_se")).finite()
    precision = 2 * Z_95 / (rows.upper - rows.lower)
    name, centre = _overall(effect)
    limits = rows.limits(centre, trim=True)
    figure, axes = style.canvas(3.8, top=0.35)
    place = effect_axis(axes, limits, effect.ratio is not None)
    top = 1.08 * precision.max()
    heights = np.geomspace(top / 300, top, 80)
    walls = place(np.r_[centre - Z_95 / heights, np.nan, centre + Z_95 / heights])
    axes.plot(walls, np.r_[heights, np.nan, heights], color=PALE, label="95% limits by chance")
    axes.axvline(place(centre), color=INK, linestyle="--", linewidth=1, label=name)
    x = place(rows.estimate)
    marked_points(axes, x, precision, rows.marked, _OUTLIER)
    arrowheads(axes, x, x, precision, axes.get_xlim())
    axes.set(ylim=(0, top), ylabel="Precision (1 / SE)")
    style.title_x(axes, effect.ratio_label)
    style.legend_above(axes)
    return figure


def leave_one_out_plot(effect: Effect) -> Figure:
    """IVW without each variant in turn, for the variants that move it most."""
    without = effect.from_ivw("leave_one_out"), effect.from_ivw("leave_one_out_se")
    rows, overall = _variants(effect, *without).finite(), _overall(effect)
    if len(rows) > MOST_LABELS:
        rows = rows[np.argsort(-np.abs(rows.estimate - overall[1]), kind="stable")[:20]]
    return _effects_plot(effect, rows.ranked())


@styled
def posterior_plot(effect: Effect) -> Figure:
    """The posterior density of the effect under each Bayesian method."""
    drawn = [
        (index, fit, Marginal.of(draws, fit.detail["weights"]))
        for index, fit in enumerate(effect.fits)
        if (draws := fit.draws) is not None and np.isfinite(fit.estimate)
    ]
    names = [plain(fit.label, 36) for _, fit, _ in drawn]
    figure, axes = style.canvas(2.9, right=style.width_of(names) + 0.75)
    curves = [marginal.density() for _, _, marginal in drawn]
    low, high = min(grid[0] for grid, _ in curves), max(grid[-1] for grid, _ in curves)
    margin = 0.05 * (high - low) or 1
    place = effect_axis(axes, (low - margin, high + margin), effect.ratio is not None)
    for (index, fit, _), name, (grid, height) in zip(drawn, names, curves, strict=True):
        look = line_style(index)
        look["color"] = look["color"] if fit.ok else GREY
        inside = (grid >= fit.summary("lower")) & (grid <= fit.summary("upper"))
        x = place(grid)
        axes.plot(x, height, label=name, **look)
        axes.fill_between(x[inside], height[inside], color=look["color"], alpha=0.15, lw=0)
    axes.set(ylim=(0, None), ylabel="Density" + " of the logarithm" * bool(effect.ratio))
    style.title_x(axes, effect.ratio_label)
    axes.axvline(place(0), color=GREY, linewidth=0.8)
    style.legend_beside(axes)
    return figure


def valid_plot(effect: Effect, probability: np.ndarray) -> Figure:
    rows = _variants(effect, probability, np.full_like(probability, np.nan)).ranked()
    figure = interval_plot(rows, "Probability of being valid", rows_are="variants", zero=False)
    figure.axes[0].set_xlim(-0.02, 1.02)
    return figure


def pleiotropy_plot(effect: Effect, mean: np.ndarray, sd: np.ndarray | None) -> Figure:
    """Each variant's direct effect on the outcome, for the allele that raises the exposure."""
    rows = _variants(effect, effect.turn() * mean, np.nan * mean if sd is None else sd).ranked()
    label = _variant_label(effect, effect.data.outcome, effect.data.binary_outcome, "Direct effect")
    return interval_plot(rows, label, rows_are="variants")


def _effects_plot(effect: Effect, rows: Intervals, **options: Any) -> Figure:
    """Estimates of the causal effect, beside IVW's from all the variants."""
    ratios, overall = effect.ratio is not None, _overall(effect)
    return interval_plot(rows, effect.ratio_label, reference=overall, ratios=ratios, **options)


def _variants(effect: Effect, estimate: np.ndarray | None, se: np.ndarray | None) -> Intervals:
    assert estimate is not None and se is not None
    with np.errstate(invalid="ignore"):
        ends = estimate - Z_95 * se, estimate + Z_95 * se
    return Intervals(effect.data.variants, estimate, *ends, effect.outliers, _OUTLIER)


def _overall(effect: Effect) -> tuple[str, float]:
    assert effect.ivw is not None
    return f"{effect.ivw.label}, all variants", effect.ivw.estimate


def _through_other_exposures(effect: Effect) -> np.ndarray:
    others = [each for each in effect.siblings if each.exposure != effect.exposure]
    slopes = [each.ivw.estimate if each.ivw else np.nan for each in others]
    return effect.data.bx[:, [each.exposure for each in others]] @ np.array(slopes)


def _has_line(fit: MethodEstimate) -> bool:
    # An intercept is for alleles that raise the first exposure, so it fits no other's plot.
    suits = fit.effect.exposure == 0 or np.isnan(fit.statistic("intercept"))
    return fit.test_holds and suits


def _scatter_height(y: np.ndarray, reach: np.ndarray) -> tuple[float, float]:
    """Every point, and zero, but not the whole of an unusually long bar."""
    reach = np.minimum(reach, 3 * np.median(reach))
    low, high = min((y - reach).min(), 0), max((y + reach).max(), 0)
    return low - 0.04 * (high - low), high + 0.04 * (high - low)


def _variant_label(effect: Effect, trait: str, log_odds: bool, measure: str = "Effect") -> str:
    """The title for an axis of variants' effects on one of the pair's traits."""
    units = " (log hazard)" * (trait in effect.analysis.pairs.hazard_traits)
    return f"{measure} on {effect.label_of(trait)}{units or ' (log odds)' * bool(log_odds)}"
