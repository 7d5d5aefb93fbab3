"""The MR report: each pair in full if there are few, and otherwise an overview."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mendelax.plugins.mr.page import charts as mr_charts
from mendelax.plugins.mr.page.agreement import agreement
from mendelax.plugins.mr.page.diagnostics import checks
from mendelax.plugins.mr.page.methods import methods_section
from mendelax.plugins.mr.page.overview import overview
from mendelax.plugins.mr.page.summary import disagreements, flags_of_many, warnings_of_one
from mendelax.plugins.mr.page.tables import flow_table, pair_table, suspects_table
from mendelax.plugins.mr.page.views import Analysis, Effect
from mendelax.report.page import Block, Chart, Section, Table, page_files, warning_box
from mendelax.report.words import counted

MOST_PAIRS_IN_FULL = 4
_MOST_EFFECTS_DRAWN = 6


def mr_files(findings: Analysis, more: Sequence[Block] = ()) -> dict[str, str]:
    """`report.html` and its figures, by relative path. `more` follows the results."""
    count = len(findings.pairs)
    warnings = list(findings.warnings)
    body: list[Block]
    if count > MOST_PAIRS_IN_FULL:
        subject, body = f"{count:,} pairs", [*overview(findings)]
        warnings += flags_of_many(findings)
    elif count == 1:
        effect = Effect(findings, 0)
        subject, body = effect.pair_name, _pair_sections(effect)
        warnings += _pair_warnings(effect)
    else:
        effects = [Effect(findings, pair) for pair in range(count)]
        subject = "; ".join(each.pair_name for each in effects) if count == 2 else f"{count} pairs"
        body = [
            Section(each.pair_name, [warning_box(_pair_warnings(each)), *_pair_sections(each)])
            for each in effects
        ]
    blocks = [warning_box(warnings), *body, *more, methods_section(findings)]
    return page_files(f"Mendelian randomisation: {subject}", blocks)


def _pair_sections(effect: Effect) -> list[Block]:
    diagnostics = [
        {"check": check.name, "result": check.result, "what it means": check.meaning}
        for check in checks(effect)
    ]
    verdicts = map(agreement, effect.siblings)
    estimates = [pair_table(effect), *verdicts, *_charts(effect, mr_charts.estimate_charts)]
    variants = [*_named(effect, mr_charts.variant_charts(effect), False), suspects_table(effect)]
    return [
        Section("Estimates", estimates),
        Section("Diagnostics", [Table(diagnostics), *_charts(effect, mr_charts.diagnostic_charts)]),
        Section("Variants", variants),
        Section("Variant flow", [flow_table(effect)]),
    ]


def _charts(effect: Effect, make: Callable[[Effect], list[Chart]]) -> list[Block]:
    """The charts of each of the pair's exposures, up to a limit."""
    effects = effect.siblings
    drawn = effects[: max(_MOST_EFFECTS_DRAWN // len(effect.findings.pairs), 1)]
    charts = [chart for each in drawn for chart in _named(each, make(each), len(effects) > 1)]
    left_out = f"Plots are drawn for the first {counted(len(drawn), 'exposure')} only."
    return [*charts, left_out if charts and len(drawn) < len(effects) else None]


def _named(effect: Effect, charts: list[Chart], by_exposure: bool) -> list[Chart]:
    """The charts, with names and titles that tell them from those of other effects."""
    suffix = f"-pair{effect.pair + 1}" * (len(effect.findings.pairs) > 1)
    suffix += f"-exposure{effect.exposure + 1}" * by_exposure
    about = f": {effect.exposure_name}" * by_exposure
    return [replace(each, name=each.name + suffix, title=each.title + about) for each in charts]


def _pair_warnings(effect: Effect) -> list[str]:
    disputes = [f"{verdict.title}; see the estimates." for verdict in disagreements(effect)]
    return [*disputes, *warnings_of_one(effect)]
