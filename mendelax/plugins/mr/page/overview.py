"""Many pairs at a glance, at a cost that does not grow with their number."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from mendelax.findings import OK
from mendelax.plugins.mr.page.agreement import any_conflict
from mendelax.plugins.mr.page.diagnostics import LEVEL, WEAK_F
from mendelax.plugins.mr.page.plots import fits_plot
from mendelax.plugins.mr.page.tables import effects_table
from mendelax.plugins.mr.page.views import Analysis, Effect, Fit, Run
from mendelax.report import style
from mendelax.report.page import MOST_ROWS, Chart, Items, Section, Table
from mendelax.report.words import counted

_MOST_EFFECTS = 25
_QUANTILES = 300
_SMALLEST_P = 1e-300


def overview(findings: Analysis) -> list[Section]:
    lead = _lead(findings)
    leading = _strongest(findings, lead)
    total = findings.pairs.exposures.size
    order = f"ordered by the p-value of {lead.title}, with its flagged fits last"
    which = f"{len(leading)} of {total:,} effects, {order}; results.tsv has them all."
    if len(leading) == total:
        which = f"All the effects, {order}."
    disputed = any_conflict(findings)
    names = [effect.name for effect in leading if disputed[effect.pair, effect.exposure]]
    return [
        Section("Overview", [_methods_table(findings), _calibration_chart(findings)]),
        Section("Diagnostics", [_checks_table(findings)]),
        Section(
            "Estimates",
            [
                which,
                _lead_chart([Fit(lead, effect) for effect in leading]),
                Items(
                    names, "The methods disagree about these (see Methods for their assumptions)"
                ),
                effects_table(leading),
                "For one pair's plots, diagnostics and assumptions, run it by itself.",
            ],
        ),
    ]


def _sound_p(run: Run, findings: Analysis) -> np.ndarray:
    """P-values as (pair, exposure), NaN where the fit is flagged."""
    p = np.where((run.results.status == OK)[:, None], run.effect("p_value"), np.nan)
    return np.broadcast_to(p, findings.pairs.exposures.shape)


def _lead(findings: Analysis) -> Run:
    """The first method that is sound for most pairs, or failing that, the first."""
    sound = (run for run in findings.runs if (run.results.status == OK).mean() > 0.5)
    return next(sound, findings.runs[0])


def _strongest(findings: Analysis, lead: Run) -> list[Effect]:
    order = np.argsort(_sound_p(lead, findings), axis=None, kind="stable")
    count = max(min(_MOST_EFFECTS, MOST_ROWS // len(findings.runs)), 1)
    return [Effect(findings, *divmod(int(at), findings.pairs.n_exposures)) for at in order[:count]]


def _methods_table(findings: Analysis) -> Table:
    tests = findings.pairs.exposures.size

    def row(run: Run) -> dict[str, object]:
        p, ok = _sound_p(run, findings), run.results.status == OK
        missing = np.isnan(run.effect("estimate")).all(axis=1)
        return {
            "method": run.title,
            "pairs ok": int(ok.sum()),
            "flagged": int((~ok & ~missing).sum()),
            "no estimate": int(missing.sum()),
            f"p < {LEVEL}": int((p < LEVEL).sum()),
            f"p < {LEVEL} / {tests:,}": int((p < LEVEL / tests).sum()),
        }

    note = (
        "The last two columns count effects whose fit is ok; the last is Bonferroni's correction."
    )
    return Table([row(run) for run in findings.runs], note)


def _checks_table(findings: Analysis) -> Table:
    rows = []

    def count(finding: str, values: np.ndarray, applies: np.ndarray) -> None:
        if tested := int(np.isfinite(values).any(axis=1).sum()):
            rows.append({"finding": finding, "pairs": int(applies.any(axis=1).sum()), "of": tested})

    if len(findings.runs) > 1:
        sound = np.sum([run.results.status == OK for run in findings.runs], axis=0)[:, None]
        compared = np.where(sound > 1, 1, np.nan)
        finding = "The methods disagree: two estimates lie outside each other's 95% intervals"
        count(finding, compared, any_conflict(findings))
    several = findings.pairs.n_exposures > 1
    strength, steiger = ("conditional_f", None) if several else ("mean_f", findings.ivw)
    for run, name, bound, finding in (
        (findings.ivw, strength, WEAK_F, f"Weak instruments: F below {WEAK_F}"),
        (findings.ivw, "q_p_value", LEVEL, f"Heterogeneity: Cochran's Q has p < {LEVEL}"),
        (findings.egger, "intercept_p_value", LEVEL, f"Egger's intercept has p < {LEVEL}"),
        (steiger, "steiger_z", 0, "Steiger's test points from the outcome to the exposure"),
    ):
        if run:
            count(finding, run.statistic(name), run.statistic(name) < bound)
    return Table(rows)


def _lead_chart(fits: list[Fit]) -> Chart | None:
    fits = [fit for fit in fits if np.isfinite(fit.estimate)]
    if not fits:
        return None
    title = fits[0].run.title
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


def _calibration_chart(findings: Analysis) -> Chart | None:
    found = {run.title: _sound_p(run, findings) for run in findings.runs}
    found = {title: np.sort(p[np.isfinite(p)]) for title, p in found.items()}
    if max(map(len, found.values())) <= _MOST_EFFECTS:
        return None
    caption = (
        f"The p-values of sound fits among {counted(len(findings.pairs), 'pair')}, against what "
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
