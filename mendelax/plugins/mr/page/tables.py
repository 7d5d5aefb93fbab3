"""The tables of an MR report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mendelax.plugins.mr.page.views import Effect, Fit, odds_ratios
from mendelax.report import words
from mendelax.report.page import Table

_NUMERIC = ("estimate", "SE", "95% interval", "odds ratio", "OR 95% interval", "p")
_MOST_SUSPECTS = 10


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


def flow_table(effect: Effect) -> Table:
    flows = effect.findings.flows
    rows = [
        {
            "step": f"dropped: {step.label}" if step.dropped else step.label,
            "dropped" if step.dropped else "variants": step.count,
        }
        for step in (flows[effect.pair] if flows else ())
    ]
    rows = rows or [{"step": "analysed", "variants": len(effect.data)}]
    return Table(rows)


def suspects_table(effect: Effect) -> Table | None:
    """The variants most likely to be invalid, by whichever method can say."""
    valid, pleiotropy = effect.first_with("valid"), effect.first_with("pleiotropy")
    columns: dict[str, np.ndarray] = {"variant": effect.data.variants}
    if pleiotropy:
        columns[f"pleiotropy, by {pleiotropy[0].label}"] = effect.turn() * pleiotropy[1]
        suspicion = np.abs(pleiotropy[1])
    if valid:
        columns[f"probability valid, by {valid[0].label}"] = valid[1]
        suspicion = -valid[1]
    if len(columns) == 1:
        return None
    columns["IVW outlier"] = np.where(effect.outliers, "yes", "")
    order = np.argsort(-suspicion, kind="stable")[:_MOST_SUSPECTS]
    rows = [{name: values.item(row) for name, values in columns.items()} for row in order]
    note = "The most suspect come first; variant_results.tsv has them all."
    return Table(rows, note, total=len(effect.data))


def _estimate_row(fit: Fit) -> dict[str, Any]:
    data = fit.effect.data
    estimate, ends = words.interval(*fit.interval)
    ratio = words.interval(*odds_ratios(*fit.interval)) if data.binary_outcome else ("", "")
    return {
        "method": fit.run.title,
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
    if effect.findings.standardised:
        units = "with continuous traits in standard deviations"
    counts = [f"From {words.counted(len(data), 'variant')}."] * effect.findings.uses_instruments
    return (
        f"{' '.join(counts + effect.findings.own_variants(effect.pair))} An estimate is the change "
        f"in {change} per unit increase in {causes}{held}, {units}."
    )
