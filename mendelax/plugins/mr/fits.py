"""Choosing MR methods, fitting them to instruments, and keeping what they give as plain data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from mendelax.errors import InputError
from mendelax.findings import OK, Finding, Findings, routine, with_doubt
from mendelax.genetics.instruments import Pairs
from mendelax.genetics.mr import MRMethod
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.kernel.method import Method
from mendelax.kernel.registry import Entry, Registry
from mendelax.kernel.results import Results
from mendelax.kernel.sampler import Sampler
from mendelax.kernel.settings import option_names
from mendelax.options import listed_values
from mendelax.plugins.methods import IVW, AssumptionChecks, Egger, data_sets, obstacle, traits_of
from mendelax.plugins.mr.units import detectable, ratio_columns, ratio_names
from mendelax.report.words import settings_in_words
from mendelax.runtime.catalogue import look_up
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.tables import SUMMARY_COLUMNS, frame_of

if TYPE_CHECKING:
    import polars as pl

# Up to this many pairs, draws and curves are kept for plots.
MOST_DETAILED_PAIRS = 16
DIAGNOSTIC_METHODS: dict[str, type[Method]] = {"ivw": IVW, "egger": Egger}


@dataclass(frozen=True, eq=False)
class MethodFits:
    """One method's fits of every pair, as plain data. Where there is no result, numbers are NaN.

    Attributes:
        name: The method's name in the registry.
        mr: What it declares of itself.
        settings: Its options as it ran, in words.
        sizes: The number of variants that each fit used.
        status: "ok", or why each fit cannot be trusted.
        test_holds: The status is ok, or says only that the estimate is too near zero. So the
            p-value and the sign can be relied on.
        sampler: The sampler behind each fit; empty for an estimator.
        summary: The effect's `estimate`, `se`, `lower`, `upper`, `p_value` and so on.
        statistics: The method's further results. Their first axis runs over the pairs.
        per_variant: Its results for each instrument, if they were kept.
        detail: For each pair, its curves or its `draws/NAME` and `weights`, if they were kept.
    """

    name: str
    mr: MRMethod
    settings: str
    sizes: Int[np.ndarray, " pair"]
    status: Shaped[np.ndarray, " pair"]
    test_holds: Bool[np.ndarray, " pair"]
    sampler: Shaped[np.ndarray, " pair"]
    summary: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    per_variant: dict[str, np.ndarray] = field(default_factory=dict)
    detail: list[dict[str, np.ndarray]] = field(default_factory=list)

    @classmethod
    def of(
        cls, name: str, method: Method, results: Results, test_holds: np.ndarray | None = None
    ) -> Self:
        """Keep the engine's results."""
        traits = traits_of(method)
        settings = {option: getattr(method, option) for option in option_names(method)}
        return cls(
            name,
            traits,
            settings_in_words(settings),
            results.sets.sizes,
            results.status,
            results.status == OK if test_holds is None else test_holds,
            results.sampler,
            results.summary.get(traits.effect, {}),
            results.statistics,
            # A genome-wide method's variants are not the instruments.
            {} if traits.genome_wide else results.per_row,
            [each or {} for each in results.detail] if any(results.detail) else [],
        )

    @property
    def title(self) -> str:
        return self.mr.title or self.name

    def effect(self, statistic: str) -> Float[np.ndarray, "pair exposure_or_one"]:
        """A column of the effect's summary."""
        return self._by_pair(self.summary.get(statistic))

    def statistic(self, name: str) -> Float[np.ndarray, "pair exposure_or_one"]:
        """A further result; NaN if the method gives none."""
        return self._by_pair(self.statistics.get(name))

    def with_doubt(self, pair: int, message: str) -> Self:
        """These fits, with the message in the status of one pair."""
        status, test_holds = self.status.copy(), self.test_holds.copy()
        # Without any variants, the reason for that is all there is to say.
        before = status[pair] if self.sizes[pair] else OK
        status[pair], test_holds[pair] = with_doubt(before, message), False
        return replace(self, status=status, test_holds=test_holds)

    def _by_pair(self, values: np.ndarray | None) -> np.ndarray:
        count = len(self.status)
        return np.full((count, 1), np.nan) if values is None else values.reshape(count, -1)


def choose_methods(registry: Registry, methods: object) -> tuple[dict[str, Method], bool]:
    """Look up the MR methods that a user asked for.

    Args:
        registry: The methods on offer.
        methods: Names, classes or instances, or "all"; None for the usual set.

    Returns:
        The methods by name, not yet configured, and whether the user picked them one by one.
    """

    def offered(among: Mapping[str, Entry]) -> dict:
        return {name: each.item for name, each in among.items() if hasattr(each.item, "mr")}

    if methods is None:
        return {k: v for k, v in offered(registry.general_methods).items() if v.mr.default}, False
    asked = [
        part
        for each in listed_values(methods)
        for part in (each.lower().replace(",", " ").split() if isinstance(each, str) else [each])
    ]
    chosen = offered(registry.methods) if "all" in asked else {}
    for name, method in (look_up(registry, each) for each in asked if each != "all"):
        if not hasattr(method, "mr"):
            names = ", ".join(offered(registry.methods))
            raise InputError(f"{name} is not an MR method. Choose from {names}.")
        if chosen.setdefault(name, method) is not method:
            raise InputError(f"Two different methods are called {name}. Run them in two calls.")
    if not chosen:
        raise InputError(
            f"No method was named. Choose from {', '.join(offered(registry.methods))}."
        )
    return chosen, "all" not in asked


def as_far_as_data_allow(
    methods: Mapping[str, Method], pairs: Pairs, findings: Findings
) -> dict[str, Method]:
    """Leave out the methods that can take none of the pairs, unless that is all of them."""
    reasons = {}
    for name, method in methods.items():
        if reason := obstacle(method, pairs):
            reasons[name] = reason
        elif (fewest := method.minimum_rows(data_sets(method, pairs))) > pairs.sizes.max():
            reasons[name] = f"needs at least {fewest} variants"
    if len(reasons) == len(methods):
        return dict(methods)
    findings.add(*(left_out(name, reason) for name, reason in reasons.items()))
    return {name: method for name, method in methods.items() if name not in reasons}


def left_out(name: str, reason: str) -> Finding:
    return routine("method-left-out", f"{name} was left out: it {reason}.", name)


def not_run(sets: DataSets, reason: str) -> Results:
    """The results of a method that cannot take the data."""
    results = Results(sets)
    results.flag(np.arange(len(sets)), "not-run", f"not run: {reason}")
    return results


@dataclass(frozen=True, eq=False)
class FittedPairs:
    """What `MethodSet.fit` gives.

    Attributes:
        fits: Those of the chosen methods, by name.
        diagnostics: Those of IVW, and of MR-Egger if it was asked for, unless they were chosen.
        findings: A doubt for each flag in a status, and a note of the samplers used.
    """

    fits: dict[str, MethodFits]
    diagnostics: dict[str, MethodFits]
    findings: list[Finding]


@dataclass(frozen=True, eq=False)
class MethodSet:
    """MR methods that take instruments, ready to fit to any pairs.

    Attributes:
        methods: Configured, by name.
        engine: Runs them.
        sampler: For the Bayesian ones; "auto" lets each choose.
        settings: The samplers' options.
    """

    methods: Mapping[str, Method]
    engine: Engine
    sampler: str | Sampler
    settings: Mapping[str, object]

    def fit(
        self, pairs: Pairs, doubts: Sequence[Finding] = (), *, for_report: bool = False
    ) -> FittedPairs:
        """Fit every method, and flag the fits whose instruments break its assumptions.

        Args:
            pairs: Usable instruments.
            doubts: About the inputs. They go in the status of the fits that they apply to.
            for_report: Keep the results for each variant. For a few pairs, keep the draws and
                curves too, and fit MR-Egger for its diagnostics.
        """
        few = len(pairs) <= MOST_DETAILED_PAIRS
        wanted = [name for name in DIAGNOSTIC_METHODS if (for_report and few) or name == "ivw"]
        extra = {name: DIAGNOSTIC_METHODS[name]() for name in wanted if not self._has(name)}

        def run(job: tuple[str, Method]) -> tuple[Results, str | None]:
            name, method = job
            sets, only = data_sets(method, pairs), (traits_of(method).effect,)
            if reason := obstacle(method, pairs):
                return not_run(sets, reason), None
            fitter = Fitter.plan(name, method, sets, self.engine, self.sampler, self.settings, only)
            per_row = for_report and (few or name in self.methods)
            results = fitter.run(sets, detail=for_report and few, per_row=per_row)
            return results, fitter.describe(results)

        # A few pairs cannot keep the cores busy, but their methods can compile and run together.
        done = _each(run, [*self.methods.items(), *extra.items()], side_by_side=few)
        chosen = dict(zip(self.methods, done, strict=False))
        others = dict(zip(extra, done[len(chosen) :], strict=True))
        checks = AssumptionChecks(pairs, (chosen | others)["ivw"][0].statistics)
        traits = traits_by_pair(pairs) if doubts else []
        fits, findings = {}, []
        for name, (results, samplers) in chosen.items():
            results.flag_inputs(doubts, traits)
            test_holds = checks.flag(self.methods[name], results)
            fits[name] = MethodFits.of(name, self.methods[name], results, test_holds)
            findings += [routine("sampler", samplers, name)] if samplers else []
            findings += results.findings(name)
        diagnostics = {name: MethodFits.of(name, extra[name], others[name][0]) for name in extra}
        return FittedPairs(fits, diagnostics, findings)

    def _has(self, name: str) -> bool:
        # A user's own method may have taken the name.
        return isinstance(self.methods.get(name), DIAGNOSTIC_METHODS[name])


def _each(
    run: Callable[[tuple[str, Method]], tuple[Results, str | None]],
    jobs: Sequence[tuple[str, Method]],
    side_by_side: bool,
) -> list[tuple[Results, str | None]]:
    if not side_by_side or len(jobs) == 1:
        return [run(job) for job in jobs]
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def traits_by_pair(pairs: Pairs) -> list[list[str]]:
    """The names of each pair's exposures and outcome."""
    return np.column_stack([pairs.exposures, pairs.outcomes]).tolist()


def merged_across_methods(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for a flag that several methods have, which names them all."""
    alike: dict[Finding, list[str]] = {}
    for each in findings:
        alike.setdefault(replace(each, concerns=""), []).append(each.concerns)
    return [
        replace(finding, concerns=("; " if "," in names[0] else ", ").join(names))
        for finding, names in alike.items()
    ]


def results_table(pairs: Pairs, fits: Sequence[MethodFits]) -> "pl.DataFrame":
    """The table that `mr` prints.

    Args:
        pairs: The instruments.
        fits: Each method's fits of them.

    Returns:
        A row per pair, method and exposure, in that order. The columns of odds ratios, or of hazard
        ratios, are there only if some outcome has them.
    """
    width = pairs.n_exposures
    found = [_numbers(each, width) for each in fits]

    def spread(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (len(pairs), len(fits), width)).ravel()

    def number(name: str) -> np.ndarray:
        blank = np.full((len(pairs), width), np.nan)
        return np.stack([each.get(name, blank) for each in found], axis=1).ravel()

    def of_each_fit(name: str) -> np.ndarray:
        return spread(np.stack([getattr(each, name) for each in fits], axis=1)[:, :, None])

    main = ("estimate", "se", "lower", "upper", "p_value", "ess")
    interval = [number(name) for name in ("estimate", "lower", "upper")]
    others = dict.fromkeys(name for each in found for name in each if name not in main)
    return frame_of(
        {
            "exposure": spread(pairs.exposures[:, None]),
            "outcome": spread(pairs.outcomes[:, None, None]),
            "method": spread(np.array([each.name for each in fits], dtype=object)[:, None]),
            "n_variants": of_each_fit("sizes"),
            **{name: number(name) for name in main},
            "status": of_each_fit("status"),
            "sampler": of_each_fit("sampler"),
            **ratio_columns(spread(ratio_names(pairs)[:, None, None]), *interval),
            "detectable": detectable(*interval[1:]),
            **{name: number(name) for name in others},
        }
    )


def _numbers(fits: MethodFits, width: int) -> dict[str, Float[np.ndarray, "pair exposure"]]:
    """The effect's summary, and those statistics that fit in the table."""
    named = {name: fits.summary[name] for name in SUMMARY_COLUMNS if name in fits.summary}
    return {
        name: np.broadcast_to(values.reshape(len(values), -1), (len(values), width))
        for name, values in (named | fits.statistics).items()
        if values.shape[1:] in ((), (1,), (width,))
    }
