"""Tables of estimates, and many pairs at a glance at a cost that their number does not raise."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from mendelax.findings import OK
from mendelax.plugins.methods import WEAK_F
from mendelax.plugins.mr.fits import MethodFits
from mendelax.plugins.mr.page.charts import fits_plot
from mendelax.plugins.mr.verdict import LEVEL, any_conflict
from mendelax.plugins.mr.views import Analysis, Effect, MethodEstimate, odds_ratios
from mendelax.report import style, words
from mendelax.report.page import MOST_ROWS, Chart, Items, Section, Table
from mendelax.report.words import counted

_NUMERIC = ("estimate", "SE", "95% interval", "odds ratio", "OR 95% interval", "p")
_MOST_EFFECTS = 25
_QUANTILES = 300
_SMALLEST_P = 1e-300


def effects_table(effects: Sequence[Effect], note: str = "") -> Table:
    """Every method's estimate of each effect, under a heading that names it."""
    rows = [
        {"effect": f"{each.name} ({words.counted(len(each.data), 'variant')})"} | _estimate_row(fit)
        for each in effects
        for fit in each.fits
    ]
    return Table(rows, note, _NUMERIC, heading="effect")


def pair_table(effect: Effect) -> Table:
    """Every method's estimate of each of the pair's effects, with their units."""
    if len(effect.siblings) > 1:
        return effects_table(effect.siblings, _units(effect))
    return Table([_estimate_row(fit) for fit in effect.fits], _units(effect), _NUMERIC)


def _estimate_row(fit: MethodEstimate) -> dict[str, str | float]:
    data = fit.effect.data
    estimate, ends = words.interval(*fit.interval)
    ratio = words.interval(*odds_ratios(*fit.interval)) if data.binary_outcome else ("", "")
    return {
        "method": fit.method.title,
        "estimate": estimate,
        "SE": fit.summary("se"),
        "95% interval": ends,
        "odds ratio": ratio[0],
        "OR 95% interval": ratio[1],
        "p": words.p_value(fit.summary("p_value")),
        "status": fit.status,
    }


def _units(effect: Effect) -> str:
    data = effect.data
    change = f"the log odds of {data.outcome}" if data.binary_outcome else data.outcome
    causes = " or ".join(
        f"the log odds of {name}" if binary else name
        for name, binary in zip(data.exposures, data.binary_exposures, strict=True)
    )
    held = ", with the others held fixed" * (len(data.exposures) > 1)
    units = "in the units of the input"
    if effect.analysis.standardised:
        units = "with continuous traits in standard deviations"
    counts = [f"From {words.counted(len(data), 'variant')}."] * effect.analysis.uses_instruments
    return (
        f"{' '.join(counts + effect.analysis.own_variants(effect.pair))} An estimate is the change "
        f"in {change} per unit increase in {causes}{held}, {units}."
    )


def overview(analysis: Analysis) -> list[Section]:
    lead = analysis.leading
    leading = _strongest(analysis, lead)
    total = analysis.pairs.exposures.size
    order = f"ordered by the p-value of {lead.title}, with its flagged fits last"
    which = f"{len(leading)} of {total:,} effects, {order}; results.tsv has them all."
    if len(leading) == total:
        which = f"All the effects, {order}."
    disputed = any_conflict(analysis)
    names = [effect.name for effect in leading if disputed[effect.pair, effect.exposure]]
    return [
        Section("Overview", [_methods_table(analysis), _calibration_chart(analysis)]),
        Section("Diagnostics", [_checks_table(analysis)]),
        Section(
            "Estimates",
            [
                which,
                _lead_chart([MethodEstimate(lead, effect) for effect in leading]),
                Items(
                    names, "The methods disagree about these (see Methods for their assumptions)"
                ),
                effects_table(leading),
                "For one pair's plots, diagnostics and assumptions, run it by itself.",
            ],
        ),
    ]


def _sound_p(method: MethodFits, analysis: Analysis) -> np.ndarray:
    """P-values as (pair, exposure), NaN where a flag casts doubt on them."""
    p = np.where(method.test_holds[:, None], method.effect("p_value"), np.nan)
    return np.broadcast_to(p, analysis.pairs.exposures.shape)


def _strongest(analysis: Analysis, lead: MethodFits) -> list[Effect]:
    order = np.argsort(_sound_p(lead, analysis), axis=None, kind="stable")
    count = max(min(_MOST_EFFECTS, MOST_ROWS // len(analysis.methods)), 1)
    return [Effect(analysis, *divmod(int(at), analysis.pairs.n_exposures)) for at in order[:count]]


def _methods_table(analysis: Analysis) -> Table:
    tests = analysis.pairs.exposures.size

    def row(method: MethodFits) -> dict[str, object]:
        p, ok = _sound_p(method, analysis), method.status == OK
        missing = np.isnan(method.effect("estimate")).all(axis=1)
        return {
            "method": method.title,
            "pairs ok": int(ok.sum()),
            "flagged": int((~ok & ~missing).sum()),
            "no estimate": int(missing.sum()),
            f"p < {LEVEL}": int((p < LEVEL).sum()),
            f"p < {LEVEL} / {tests:,}": int((p < LEVEL / tests).sum()),
        }

    note = (
        "The last two columns leave out flagged fits, unless the flag is only about the effect's "
        "size. The last is Bonferroni's correction."
    )
    return Table([row(method) for method in analysis.methods], note)


def _checks_table(analysis: Analysis) -> Table:
    rows = []

    def count(finding: str, values: np.ndarray, applies: np.ndarray) -> None:
        if tested := int(np.isfinite(values).any(axis=1).sum()):
            rows.append({"finding": finding, "pairs": int(applies.any(axis=1).sum()), "of": tested})

    if len(analysis.methods) > 1:
        sound = np.sum([method.test_holds for method in analysis.methods], axis=0)[:, None]
        compared = np.where(sound > 1, 1, np.nan)
        finding = "The methods disagree: two conflict, on whether there is an effect or on its sign"
        count(finding, compared, any_conflict(analysis))
    several = analysis.pairs.n_exposures > 1
    strength, steiger = ("conditional_f", None) if several else ("mean_f", analysis.ivw)
    for method, name, bound, finding in (
        (analysis.ivw, strength, WEAK_F, f"Weak instruments: F below {WEAK_F}"),
        (analysis.ivw, "q_p_value", LEVEL, f"Heterogeneity: Cochran's Q has p < {LEVEL}"),
        (analysis.egger, "intercept_p_value", LEVEL, f"Egger's intercept has p < {LEVEL}"),
        (steiger, "steiger_z", 0, "Steiger's test points from the outcome to the exposure"),
    ):
        if method:
            count(finding, method.statistic(name), method.statistic(name) < bound)
    return Table(rows)


def _lead_chart(fits: list[MethodEstimate]) -> Chart | None:
    fits = [fit for fit in fits if np.isfinite(fit.estimate)]
    if not fits:
        return None
    title = fits[0].method.title
    labels, x_label = [fit.effect.name for fit in fits], "Effect"
    if len(outcomes := {fit.effect.data.outcome for fit in fits}) == 1:
        labels = [fit.effect.exposure_name for fit in fits]
        x_label = f"Effect on {style.plain(outcomes.pop())}"
    elif len(exposures := {fit.effect.exposure_name for fit in fits}) == 1:
        labels = [fit.effect.data.outcome for fit in fits]
        x_label = f"Effect of {style.plain(exposures.pop())}"
    caption = f"From {title}, with 95% intervals. Each is in the units of its own traits."
    if any(fit.effect.data.binary_outcome for fit in fits):
        caption += " Where an odds ratio (OR) is written, its logarithm is drawn."
    draw = partial(fits_plot, fits, labels, x_label)
    return Chart("estimates", "Estimates", caption, draw)


def _calibration_chart(analysis: Analysis) -> Chart | None:
    found = {method.title: _sound_p(method, analysis) for method in analysis.methods}
    found = {title: np.sort(p[np.isfinite(p)]) for title, p in found.items()}
    if max(map(len, found.values())) <= _MOST_EFFECTS:
        return None
    caption = (
        f"The p-values of sound fits among {counted(len(analysis.pairs), 'pair')}, against what "
        "chance gives. With no effects and no bias, a method's curve follows the grey line."
    )
    return Chart("p-values", "P-values", caption, partial(_quantile_plot, found))


@style.styled
def _quantile_plot(by_method: dict[str, np.ndarray]) -> Figure:
    names = [style.plain(title, 26) for title in by_method]
    figure, axes = style.canvas(3.8, right=style.width_of(names) + 0.75)
    for index, (name, p) in enumerate(zip(names, by_method.values(), strict=True)):
        if len(p):
            ranks = np.unique(np.geomspace(1, len(p), _QUANTILES).round().astype(int))
            observed = -np.log10(np.maximum(p[ranks - 1], _SMALLEST_P))
            axes.plot(
                np.log10((len(p) + 1) / ranks), observed, label=name, **style.line_style(index)
            )
    axes.axline((0, 0), slope=1, color=style.PALE, zorder=1)
    axes.set(xlabel="Expected −log10 p", ylabel="Observed −log10 p", xlim=(0, None), ylim=(0, None))
    style.legend_beside(axes)
    return figure
