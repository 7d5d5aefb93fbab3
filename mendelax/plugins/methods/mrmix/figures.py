"""MRMix's profile plot. Only a report loads this module."""

from functools import partial

from matplotlib.figure import Figure

from mendelax.genetics.mr import PlottedFit
from mendelax.report import style
from mendelax.report.page import Chart


def report_figures(fit: PlottedFit) -> list[Chart]:
    """The chart that the report shows for one MRMix fit."""
    caption = (
        "The share of variants that each trial effect fits within their noise. MRMix's estimate is "
        "the peak; a flat curve, a peak at the edge or rival peaks make it doubtful."
    )
    return [Chart("profile", "MRMix profile", caption, partial(_profile_plot, fit))]


@style.styled
def _profile_plot(fit: PlottedFit) -> Figure:
    slopes, shares = fit.detail["theta"], fit.detail["pi0"]
    order = slopes.argsort()
    estimate, lower, upper = fit.interval
    figure, axes = style.canvas(2.9, top=0.35)
    axes.plot(slopes[order], shares[order], color=style.BLUE)
    axes.set(xlim=axes.get_xlim(), ylim=(0, None), xlabel=fit.effect_label)
    axes.set_ylabel("Share of valid variants, π0")
    axes.axvline(estimate, color=style.INK, linestyle="--", linewidth=1, label=fit.label)
    axes.axvspan(lower, upper, color=style.BLUE, alpha=0.12, linewidth=0, label="95% interval")
    style.legend_above(axes)
    return figure
