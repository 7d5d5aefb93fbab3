"""Which plots an effect has, and what to say under each."""

from dataclasses import replace
from functools import partial

import numpy as np

from mendelax.plugins.mr.page import plots as mr_plots
from mendelax.plugins.mr.page.views import Effect
from mendelax.report import words
from mendelax.report.intervals import MOST_LABELS
from mendelax.report.page import Chart


def estimate_charts(effect: Effect) -> list[Chart]:
    """The methods side by side, then each method's own figures."""
    fits = [fit for fit in effect.fits if np.isfinite(fit.estimate)]
    charts = []
    if fits:
        labels = [fit.label for fit in fits], mr_plots.effect_label(effect)
        caption = "With 95% intervals. An arrowhead marks an interval that runs off the plot."
        draw = partial(mr_plots.fits_plot, fits, *labels)
        charts.append(Chart("estimates", "Estimates", caption, draw))
    charts += _scatter(effect)
    if any(fit.draws is not None for fit in fits):
        caption = "The effect under each Bayesian method, with its central 95% interval shaded."
        draw = partial(mr_plots.posterior_plot, effect)
        charts.append(Chart("posterior", "Posterior plot", caption, draw))
    for fit in fits:
        flag = "" if fit.ok else f" This fit is flagged: {fit.status}."
        method = words.file_name(fit.run.name)
        charts += [
            replace(own, name=f"{method}-{own.name}", caption=own.caption + flag)
            for own in (fit.run.figures(fit) if fit.run.figures else ())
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
        charts.append(
            Chart("forest", "Forest plot", caption, partial(mr_plots.forest_plot, effect))
        )
        caption = (
            "Each variant's own estimate against its precision. A lopsided funnel suggests "
            "pleiotropy that pushes one way; many points outside the limits show heterogeneity."
        )
        charts.append(
            Chart("funnel", "Funnel plot", caption, partial(mr_plots.funnel_plot, effect))
        )
    if effect.from_ivw("leave_one_out") is not None:
        caption = "The IVW estimate and its 95% interval when the named variant is left out."
        if len(effect.data) > MOST_LABELS:
            caption += f" Of the {len(effect.data):,} variants, these move it most."
        draw = partial(mr_plots.leave_one_out_plot, effect)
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
        draw = partial(mr_plots.valid_plot, effect, probability)
        charts.append(Chart("valid", "Probability that each variant is valid", caption, draw))
    if found := effect.first_with("pleiotropy"):
        fit, mean = found
        caption = (
            f"From {fit.label}: the posterior mean, ± 1.96 SD, of the effect on the outcome that "
            f"bypasses the exposure, for the allele that raises {effect.data.exposures[0]}."
        )
        draw = partial(mr_plots.pleiotropy_plot, effect, mean, fit.per_variant("pleiotropy_sd"))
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
    if several:
        caption += " What IVW attributes to the other exposures is taken off the outcome effects."
    if flagged := [fit.run.title for fit in effect.fits if not fit.ok]:
        caption += f" Flagged fits have no line: {words.joined(flagged)}."
    return [Chart("scatter", "Scatter plot", caption, partial(mr_plots.scatter_plot, effect))]
