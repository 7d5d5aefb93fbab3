"""An MR result as a notebook shows it, and the warnings that it shares with the report."""

from collections import Counter

import numpy as np

from mendelax.findings import OK
from mendelax.plugins.mr.page.agreement import agreement
from mendelax.plugins.mr.page.diagnostics import checks
from mendelax.plugins.mr.page.tables import effects_table, pair_table
from mendelax.plugins.mr.page.views import Analysis, Effect
from mendelax.report.flags import flag_in_words
from mendelax.report.page import Items, fragment, warning_box
from mendelax.report.words import counted

_MOST_ROWS = 30


def summary_html(findings: Analysis) -> str:
    if len(findings.pairs) == 1:
        effect = Effect(findings, 0)
        title = f"Mendelian randomisation: {effect.pair_name}"
        warnings = warning_box([*findings.warnings, *warnings_of_one(effect)])
        return fragment([title, pair_table(effect), warnings, *disagreements(effect)])
    per_pair = len(findings.runs) * findings.pairs.n_exposures
    shown = range(len(findings.pairs))[: max(_MOST_ROWS // per_pair, 2)]
    effects = [each for pair in shown for each in Effect(findings, pair).siblings]
    cut = f"The first {len(shown)} of {len(findings.pairs):,} pairs; .table has them all."
    table = effects_table(effects, cut * (len(shown) < len(findings.pairs)))
    return fragment([table, warning_box([*findings.warnings, *flags_of_many(findings)])])


def disagreements(effect: Effect) -> list[Items]:
    return [verdict for verdict in map(agreement, effect.siblings) if verdict and verdict.warning]


def warnings_of_one(effect: Effect) -> list[str]:
    """Of the effect's pair: its flagged fits, and its worrying diagnostics."""
    warnings = [
        flag_in_words(fit.run.title, fit.status, np.isfinite(fit.estimate))
        for fit in effect.fits
        if not fit.ok
    ]
    if 0 < len(effect.data) < len(effect.data.exposures) + 2:
        warnings.append(
            f"With {counted(len(effect.data), 'variant')}, pleiotropy cannot be told from a causal "
            "effect: the estimate is right only if every variant is valid."
        )
    return warnings + [check.meaning for check in checks(effect) if check.worrying]


def flags_of_many(findings: Analysis) -> list[str]:
    warnings = []
    for run in findings.runs:
        if flags := Counter(run.results.status[run.results.status != OK]):
            causes = "; ".join(f"{status} ({count:,})" for status, count in flags.most_common(3))
            warnings.append(
                f"{run.title} is flagged or gave no estimate for {flags.total():,} of "
                f"{len(findings.pairs):,} pairs, most often for: {causes}."
            )
    return warnings
