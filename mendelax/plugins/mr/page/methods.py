"""The methods section: what STROBE-MR asks for, as far as the software knows it."""

from collections.abc import Iterator

import numpy as np

from mendelax.genetics.standardise import units_note
from mendelax.plugins.mr.page.views import Analysis, Run
from mendelax.report.page import Items, Section, Table
from mendelax.report.words import counted, joined, number, settings_in_words
from mendelax.version import __version__

_DIAGNOSTICS = {
    "mean_f": "instrument strength by the mean F statistic",
    "conditional_f": "strength given the other exposures by the conditional F statistic",
    "q_p_value": "heterogeneity by Cochran's Q",
    "intercept_p_value": "directional pleiotropy by Egger's intercept",
    "steiger_z": "the direction of the effect by Steiger's test",
    "leave_one_out": "the influence of single variants by leaving each out in turn",
}
_LEFT_TO_AUTHORS = (
    "The studies behind the summary statistics: participants, ancestry, how traits were defined "
    "and measured, units, covariates and ethical approval.",
    "How far the exposure and outcome samples overlap, and whether they come from one population.",
    "Why these variants should satisfy the three assumptions, and which method was primary.",
    "Whether the analysis was pre-registered, and what other exposures or outcomes were tested.",
)


def methods_section(findings: Analysis) -> Section:
    citations = list(dict.fromkeys(run.mr.citation for run in findings.runs if run.mr.citation))
    preparation = findings.preparation or ["Instruments were supplied already harmonised."]
    sentences = [
        *_design(findings),
        *([*preparation, *_instruments(findings)] if findings.uses_instruments else []),
        *(findings.own_variants(0) if len(findings.pairs) == 1 else []),
        *([units_note(findings.pairs)] if findings.standardised else []),
    ]
    return Section(
        "Methods",
        [
            " ".join(sentences),
            " ".join([*_estimation(findings, citations), *_assessment(findings)]),
            Table([_method_row(run) for run in findings.runs]),
            Section("Data", [Table(findings.sources)]),
            Section("References", [Items(citations, numbered=True)]),
            Section("What STROBE-MR also asks, and only you know", [Items(_LEFT_TO_AUTHORS)]),
            Section("Analysis from the run", [Items(findings.remarks)]),
        ],
    )


def _design(findings: Analysis) -> Iterator[str]:
    pairs = findings.pairs
    kind = "Multivariable Mendelian" if pairs.n_exposures > 1 else "Mendelian"
    seed = "" if findings.seed is None else f" (random seed {findings.seed})"
    what = counted(len(pairs), "exposure–outcome pair")
    if len(pairs) <= 2:
        names = zip(pairs.exposures, pairs.outcomes, strict=True)
        what = ", and of ".join(f"{joined(exposures)} on {outcome}" for exposures, outcome in names)
    yield (
        f"{kind} randomisation of {what} was carried out on summary statistics with mendelax "
        f"{__version__}{seed}."
    )
    yield (
        "It assumes that the variants are associated with the exposure (relevance), share no "
        "cause with the outcome (independence), and affect the outcome only through the exposure "
        "(exclusion restriction); each method relaxes these as the table below states."
    )


def _instruments(findings: Analysis) -> Iterator[str]:
    pairs = findings.pairs
    fewest, most = pairs.sizes.min(), pairs.sizes.max()
    count = counted(most, "variant") if fewest == most else f"{fewest:,} to {most:,} variants"
    treated = "independent" if pairs.ld is None else "correlated, through a signed LD matrix"
    yield (
        f"The analysis used {count}{' per pair' * (len(pairs) > 1)}, treated as {treated}; "
        "variants with a missing effect or standard error were left out."
    )
    if len(pairs) == 1:
        yield from _sample_sizes(findings)
    if pairs.error_correlation is None:
        yield "The exposure and outcome samples were assumed not to overlap."
        return
    aware = joined(run.title for run in findings.runs if run.mr.overlap) or "none of the methods"
    overlap = joined(map(number, np.unique(pairs.error_correlation[:, :-1, -1])), 5)
    yield (
        f"Correlated estimation errors (exposure with outcome: {overlap}) were allowed for by "
        f"{aware}."
    )


def _sample_sizes(findings: Analysis) -> Iterator[str]:
    data = findings.pairs[0]
    columns = [] if data.nx is None else list(zip(data.exposures, data.nx.T, strict=True))
    columns += [] if data.ny is None else [(data.outcome, data.ny)]
    sizes = [f"{np.nanmedian(n):,.0f} for {name}" for name, n in columns if np.isfinite(n).any()]
    if sizes:
        yield f"The median sample size was {joined(sizes)}."


def _estimation(findings: Analysis, citations: list[str]) -> Iterator[str]:
    ran = [run for run in findings.runs if np.isfinite(run.effect("estimate")).any()]
    if not ran:
        yield "No method gave an estimate."
        return
    cited = (
        f"{run.title} [{citations.index(run.mr.citation) + 1}]" if run.mr.citation else run.title
        for run in ran
    )
    yield f"Effects were estimated by {joined(cited)}."
    if uncited := [run.title for run in ran if not run.mr.citation]:
        yield f"There is no publication to cite for {joined(uncited)}."
    if bayesian := [run.title for run in ran if run.results.sampler.any()]:
        yield (
            f"Intervals are central 95% credible intervals for {joined(bayesian)}, where the "
            "p-value is twice the smaller posterior tail at zero"
            + ", and 95% confidence intervals otherwise" * (len(bayesian) < len(ran))
            + "."
        )
    else:
        yield "Intervals are 95% confidence intervals."
    yield "P-values are two-sided, and not corrected for multiple testing."


def _assessment(findings: Analysis) -> Iterator[str]:
    known = {
        name
        for run in filter(None, (findings.ivw, findings.egger))
        for name, values in (run.results.statistics | run.results.per_row).items()
        if np.isfinite(values).any()
    }
    known.discard("conditional_f" if findings.pairs.n_exposures == 1 else "steiger_z")
    if used := [text for name, text in _DIAGNOSTICS.items() if name in known]:
        yield f"We assessed {joined(used)}."


def _method_row(run: Run) -> dict[str, str]:
    return {
        "method": run.title,
        "is right if": run.mr.assumption,
        "settings": settings_in_words(run.settings),
        "sampler": ", ".join(filter(None, dict.fromkeys(run.results.sampler))),
    }
