"""The plots of one exposure's effect on one outcome."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from mendelax.plugins.mr.page.views import Effect, Fit, odds_ratios
from mendelax.report import style, words
from mendelax.report.intervals import (
    MOST_LABELS,
    Intervals,
    arrowheads,
    interval_plot,
    marked_points,
)
from mendelax.report.marginals import Marginal
from mendelax.report.style import GREY, INK, PALE, line_style, plain, segments, styled

_Z = 1.959964
_NAME = 26
_OUTLIER = "IVW outlier"


def effect_label(effect: Effect) -> str:
    """The title of an axis of causal effects."""
    scale = " (log odds)" if effect.data.binary_outcome else ""
    x, y = effect.exposure_name, effect.data.outcome
    # A short name leaves its room to the other.
    x, y = (plain(own, max(_NAME, 2 * _NAME - len(other))) for own, other in ((x, y), (y, x)))
    return f"Effect of {x} on {y}{scale}"


def fits_plot(fits: Sequence[Fit], labels: Sequence[str], x_label: str) -> Figure:
    """Estimates with their numbers beside them. Each fit must have an estimate."""
    estimate, lower, upper = np.array([fit.interval for fit in fits]).T
    flagged = np.array([not fit.ok for fit in fits])
    rows = Intervals(np.array(labels, dtype=object), estimate, lower, upper, flagged)
    return interval_plot(rows, x_label, notes=[_in_words(fit) for fit in fits], trim=True)


@styled
def scatter_plot(effect: Effect) -> Figure:
    """Each variant's effects, turned to raise the exposure, and the slope of each sound fit."""
    data, k = effect.data, effect.exposure
    turn = effect.turn(k)
    x, y = turn * data.bx[:, k], turn * (data.by - _through_other_exposures(effect))
    lines = [(index, fit) for index, fit in enumerate(effect.fits) if _has_line(fit)]
    names = [plain(fit.label, _NAME) for _, fit in lines]
    figure, axes = style.canvas(4.4, right=style.width_of([*names, _OUTLIER]) + 0.75)
    across, up = _Z * data.sx[:, k], _Z * data.sy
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
    axes.set_xlabel(_variant_label(effect.exposure_name, data.binary_exposures[k]))
    axes.set_ylabel(_variant_label(data.outcome, data.binary_outcome) + adjusted)
    style.legend_beside(axes)
    return figure


def forest_plot(effect: Effect) -> Figure:
    """The estimate from each variant alone."""
    rows = _variants(effect, effect.from_ivw("ratio"), effect.from_ivw("ratio_se")).ranked()
    label = effect_label(effect)
    return interval_plot(rows, label, rows_are="variants", reference=_overall(effect), trim=True)


@styled
def funnel_plot(effect: Effect) -> Figure:
    """Each variant's own estimate against its precision."""
    rows = _variants(effect, effect.from_ivw("ratio"), effect.from_ivw("ratio_se")).finite()
    precision = 2 * _Z / (rows.upper - rows.lower)
    name, centre = _overall(effect)
    limits = rows.limits(centre, trim=True)
    figure, axes = style.canvas(3.8, top=0.35)
    top = 1.08 * precision.max()
    heights = np.geomspace(top / 300, top, 80)
    walls = np.r_[centre - _Z / heights, np.nan, centre + _Z / heights]
    axes.plot(walls, np.r_[heights, np.nan, heights], color=PALE, label="95% limits by chance")
    axes.axvline(centre, color=INK, linestyle="--", linewidth=1, label=name)
    marked_points(axes, rows.estimate, precision, rows.marked, _OUTLIER)
    arrowheads(axes, rows.estimate, rows.estimate, precision, limits)
    axes.set(xlim=limits, ylim=(0, top), xlabel=effect_label(effect), ylabel="Precision (1 / SE)")
    style.legend_above(axes)
    return figure


def leave_one_out_plot(effect: Effect) -> Figure:
    """IVW without each variant in turn, for the variants that move it most."""
    without = effect.from_ivw("leave_one_out"), effect.from_ivw("leave_one_out_se")
    rows, overall = _variants(effect, *without).finite(), _overall(effect)
    if len(rows) > MOST_LABELS:
        rows = rows[np.argsort(-np.abs(rows.estimate - overall[1]), kind="stable")[:20]]
    return interval_plot(rows.ranked(), effect_label(effect), reference=overall)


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
    for (index, fit, marginal), name in zip(drawn, names, strict=True):
        look = line_style(index)
        look["color"] = look["color"] if fit.ok else GREY
        grid, height = marginal.density()
        inside = (grid >= fit.summary("lower")) & (grid <= fit.summary("upper"))
        axes.plot(grid, height, label=name, **look)
        axes.fill_between(grid[inside], height[inside], color=look["color"], alpha=0.15, lw=0)
    axes.set(xlim=axes.get_xlim(), ylim=(0, None), xlabel=effect_label(effect), ylabel="Density")
    axes.axvline(0, color=GREY, linewidth=0.8)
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
    label = f"Direct effect on {plain(effect.data.outcome, _NAME)}"
    return interval_plot(rows, label, rows_are="variants")


def _in_words(fit: Fit) -> str:
    if fit.effect.data.binary_outcome:
        return "OR {} ({})".format(*words.interval(*odds_ratios(*fit.interval)))
    return "{} ({})".format(*words.interval(*fit.interval))


def _variants(effect: Effect, estimate: np.ndarray | None, se: np.ndarray | None) -> Intervals:
    assert estimate is not None and se is not None
    with np.errstate(invalid="ignore"):
        ends = estimate - _Z * se, estimate + _Z * se
    return Intervals(effect.data.variants, estimate, *ends, effect.outliers, _OUTLIER)


def _overall(effect: Effect) -> tuple[str, float]:
    assert effect.ivw is not None
    return f"{effect.ivw.label}, all variants", effect.ivw.estimate


def _through_other_exposures(effect: Effect) -> np.ndarray:
    others = [each for each in effect.siblings if each.exposure != effect.exposure]
    slopes = [each.ivw.estimate if each.ivw else np.nan for each in others]
    return effect.data.bx[:, [each.exposure for each in others]] @ np.array(slopes)


def _has_line(fit: Fit) -> bool:
    # An intercept is for alleles that raise the first exposure, so it fits no other's plot.
    return fit.ok and (fit.effect.exposure == 0 or np.isnan(fit.statistic("intercept")))


def _scatter_height(y: np.ndarray, reach: np.ndarray) -> tuple[float, float]:
    """Every point, and zero, but not the whole of an unusually long bar."""
    reach = np.minimum(reach, 3 * np.median(reach))
    low, high = min((y - reach).min(), 0), max((y + reach).max(), 0)
    return low - 0.04 * (high - low), high + 0.04 * (high - low)


def _variant_label(trait: str, log_odds: bool) -> str:
    return f"Effect on {plain(trait, 32)}{' (log odds)' if log_odds else ''}"
