"""Running the MR methods that take the whole genome."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mendelax.findings import OK
from mendelax.genetics.instruments import Pairs
from mendelax.kernel.data import DataSets
from mendelax.kernel.method import Method
from mendelax.kernel.results import Results
from mendelax.plugins.methods import data as mr_data
from mendelax.plugins.mr.result import MethodRun
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.run import Run

if TYPE_CHECKING:
    from mendelax.plugins.mr.genome import Genome

FEWEST_BACKGROUND = 2000
ADVISED_BACKGROUND = 100_000
# Two thirds of null variants have |z| < 1. Far fewer means that variants were chosen by p-value.
_LEAST_QUIET_SHARE = 0.15
_ONLY_INSTRUMENTS = (
    f"needs genome-wide data, at least {FEWEST_BACKGROUND:,} variants not chosen by p-value: give "
    "whole GWAS files as --exposure and --outcome"
)


@dataclass(frozen=True)
class Wide:
    """Runs such methods on the run's GWAS files or, without any, on the rows of its table."""

    pairs: Pairs
    genome: "Genome | None"
    standardise: bool
    run: Run

    def fit_all(self, methods: Mapping[str, Any], by_name: bool) -> dict[str, MethodRun]:
        """Those that cannot take the data are left out, unless the user named them."""
        runs = {name: self._method_run(name, method) for name, method in methods.items()}
        for name in [name for name, each in runs.items() if not (by_name or each.fitter)]:
            reason = runs.pop(name).results.status[0].removeprefix("not run: ")
            self.run.notes.remark(f"{name} was left out: it {reason}.")
        return runs

    def _method_run(self, name: str, method: Any) -> MethodRun:
        """A method that cannot take the data gets no `fitter`, and a status that says why."""
        found = self._obstacle(method) or (
            self._scored() if _needs_scores(method) else self._condensed(name, method)
        )
        if isinstance(found, str):
            return MethodRun.refused(method, mr_data.plain_sets(self.pairs), found)
        sets, doubts = found
        fitter = self.run.fitter(name, method, sets, (method.mr.effect,))
        results = fitter.run(sets, detail=True)
        for lane, doubt in enumerate(doubts):
            kept = [each for each in (doubt, results.status[lane]) if each and each != OK]
            results.status[lane] = "; ".join(kept) or OK
        # Its variants are not the instruments, so it has nothing to say of those.
        results.per_row.clear()
        return MethodRun(method, results, fitter, has_rows=True)

    def _obstacle(self, method: Any) -> str | None:
        genome = self.genome
        if self.pairs.n_exposures > 1:
            return "takes one exposure only"
        if genome and genome.options.region:
            return "needs genome-wide data, not a --region"
        if _needs_scores(method) and not (genome and genome.scores):
            return "needs genome-wide data, as --exposure and --outcome, and --ld-scores"
        return "needs independent variants" if self.pairs.ld is not None and not genome else None

    def _scored(self) -> tuple[DataSets, list[str | None]]:
        assert self.genome is not None
        sets, doubt = self.genome.scored_sets(self.pairs, self.standardise)
        return sets, [doubt] * len(sets)

    def _condensed(self, name: str, method: Any) -> tuple[DataSets, list[str | None]] | str:
        genome = self.genome
        background = genome.background(self.pairs, self.standardise) if genome else self.pairs
        whole = _is_genome_wide(background)
        if not whole.any():
            return _ONLY_INSTRUMENTS
        if genome:
            self.run.notes.remark(f"{name} chooses its own variants.")
            candidates = genome.candidates(self.pairs, method.p_threshold, self.standardise)
        else:
            candidates = background
            self.run.notes.warn(f"{name} took the table's variants to be independent.")
        fewest = background.sizes[whole].min()
        if fewest < ADVISED_BACKGROUND:
            self.run.notes.warn(
                f"{name} learnt the distribution of effects from only {fewest:,} variants; "
                f"{ADVISED_BACKGROUND:,} or more are advised."
            )
        both = (
            mr_data.plain_sets(each.keep(whole[each.pair_of_row]))
            for each in (background, candidates)
        )
        sets = method.condense(*both, self._fit)
        return sets, [None if each else f"not run: {_ONLY_INSTRUMENTS}" for each in whole]

    def _fit(self, method: Method, sets: DataSets) -> Results:
        return Fitter(type(method).__name__, method, self.run.engine).run(sets)


def _needs_scores(method: Any) -> bool:
    return "ld_score" in method.columns


def _is_genome_wide(pairs: Pairs) -> np.ndarray:
    quiet = np.abs(pairs.columns["bx"][:, 0]) < pairs.columns["sx"][:, 0]
    counts = np.bincount(pairs.pair_of_row[quiet], minlength=len(pairs))
    return (pairs.sizes >= FEWEST_BACKGROUND) & (counts >= _LEAST_QUIET_SHARE * pairs.sizes)
