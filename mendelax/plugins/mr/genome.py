"""The GWAS files of an `mr` run: their instruments, their overlap, and what else they hold."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Finding, doubt, note, routine
from mendelax.genetics.instruments import Instruments, Pairs
from mendelax.io.gwas.background import estimate_overlaps
from mendelax.io.gwas.checks import BINARY
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.gwas.study import Study
from mendelax.io.panel import open_panel
from mendelax.io.selection.prepare import Prepared, prepare
from mendelax.io.selection.studies import Job, open_studies, parse_region
from mendelax.kernel.settings import configure
from mendelax.options import TableSource
from mendelax.plugins import coloc, ldsc
from mendelax.plugins.methods import with_correlated_errors
from mendelax.plugins.mr.options import MROptions
from mendelax.runtime.run import Run

_LEAST_EIGENVALUE = 0.01


@dataclass(frozen=True, eq=False)
class Genome:
    """Each file is read again only if something needs more than its instruments."""

    options: MROptions
    run: Run
    scores: "ldsc.LdScores | None"

    @classmethod
    def of(cls, options: MROptions, run: Run) -> Self:
        """Tell the run of the files that lie behind the panel's and the LD scores' prefixes."""
        if options.ld_panel is not None:
            run.inputs.add("ld_panel", open_panel(options.ld_panel).files)
        scores = None
        if options.ld_scores is not None:
            scores = ldsc.read_ld_scores(options.ld_scores, options.ld_weights)
            run.inputs.add("ld_scores", scores.files)
        return cls(options, run, scores)

    @property
    def _files(self) -> tuple[list[TableSource], TableSource]:
        assert self.options.outcome is not None
        return self.options.exposures, self.options.outcome

    @cached_property
    def job(self) -> Job:
        return Job(self.options.part(GwasOptions), None, self.run.findings)

    @cached_property
    def studies(self) -> list[Study]:
        """The exposures and, last, the outcome."""
        studies = open_studies(*self._files, self.job.options, self.run.formats, False)
        for study in studies:
            self.run.findings.add(*study.findings)
        return studies

    def prepared(
        self, options: GwasOptions, backgrounds: dict[str, pl.DataFrame] | None = None
    ) -> Prepared:
        """The instruments that these options choose."""
        return prepare(*self._files, options, self.run.formats, self.run.findings, backgrounds)

    def instruments(self, required: bool) -> tuple[Pairs, Prepared | None]:
        """The instruments with their errors' correlations, and the record of their choice.

        Args:
            required: Some method takes them. Otherwise they are only plotted, and may be lacking.
        """
        options, width = self.options, len(self.options.exposures)
        unstated = options.overlap is None or (width > 1 and options.exposure_correlation is None)
        estimated = required and unstated and bool(self.scores or not options.region)
        backgrounds: dict[str, pl.DataFrame] = {}
        try:
            sampled = estimated and not self.scores
            prepared = self.prepared(self.job.options, backgrounds if sampled else None)
        except InputError as error:
            if required:
                raise
            message = f"There are no instruments to show beside the estimates. {error}"
            self.run.findings.add(routine("no-instruments", message))
            return self._without_variants(), None
        pairs = with_correlated_errors(
            prepared.pairs, options.overlap, options.exposure_correlation
        )
        return self._with_overlap(pairs, backgrounds) if estimated else pairs, prepared

    def _without_variants(self) -> Pairs:
        orders = [self.studies, self.studies[::-1]][: 1 + self.options.both_directions]
        none, columns = np.zeros(0), np.zeros((0, len(self.studies) - 1))
        return Pairs.of(
            [
                Instruments(
                    *(columns, columns, none, none),
                    exposures=[study.trait for study in order[:-1]],
                    outcome=order[-1].trait,
                    binary_exposures=[study.scale == BINARY for study in order[:-1]],
                    binary_outcome=order[-1].scale == BINARY,
                )
                for order in orders
            ]
        )

    def _with_overlap(self, pairs: Pairs, backgrounds: dict[str, pl.DataFrame]) -> Pairs:
        """Estimate those correlations of the errors that the user did not state."""
        traits, width = [*pairs.exposures[0], pairs.outcomes[0]], pairs.n_exposures
        found = np.zeros((width + 1, width + 1))
        if not self.scores:
            samples = [backgrounds.get(trait) for trait in traits]
            overlaps = estimate_overlaps(samples[:-1], samples)
        for first, second in combinations(range(width + 1), 2):
            stated = self.options.overlap if second == width else self.options.exposure_correlation
            if stated is not None:
                continue
            names = traits[first], traits[second]
            if self.scores:
                rows, run = self.scored_pair(first, second), self.run
                found[first, second] = ldsc.estimate_overlap(
                    rows, names, self.scores, run.settings, run.engine, run.findings
                )
            else:
                self.run.findings.add(overlaps.finding(first, second, names))
                found[first, second] = np.nan_to_num(overlaps.used[first, second])
        if not found.any():
            return pairs
        matrix = (
            np.eye(width + 1) if pairs.error_correlation is None else pairs.error_correlation[0]
        )
        # Estimated one by one, the correlations of several studies may not be possible together.
        for share in np.linspace(1, 0, 21):
            joint = matrix + share * (found + found.T)
            if np.linalg.eigvalsh(joint)[0] >= _LEAST_EIGENVALUE:
                break
        return replace(pairs, error_correlation=np.tile(joint, (len(pairs), 1, 1)))

    @cached_property
    def _scored(self) -> list[pl.DataFrame]:
        assert self.scores is not None
        return [ldsc.scored_rows(study, self.scores, self.job) for study in self.studies]

    def scored_pair(self, first: int, second: int) -> pl.DataFrame:
        """The variants with LD scores that the studies at these two positions share."""
        rows, studies = self._scored, self.studies
        return ldsc.scored_pair(
            [rows[first], rows[second]], [studies[first], studies[second]], self.job
        )

    def colocalisation(self) -> tuple["coloc.ColocResult | None", Finding | None]:
        """That of the run's region, if it has one, and the doubt that distinct variants raise.

        Trouble here does not stop the run.
        """
        if not self.options.region:
            return None, None
        run = self.run
        method = configure("coloc", run.registry.method("coloc"), run.settings)
        try:
            if len(self.studies) > 2:
                raise InputError("It takes one exposure: run mendelax coloc on each.")
            region = parse_region(self.options.region)
            regions = coloc.from_studies(self.studies[0], self.studies[1], region, self.job)
            result = coloc.colocalise(regions, method, run.engine, run.findings)
        except InputError as error:
            run.findings.add(note("coloc-not-run", f"Colocalisation was not run. {error}"))
            return None, None
        distinct, same = result.table.select("h3", "h4").row(0)
        if same is None:
            return result, None
        found = f"a shared causal variant has probability {same:.2g}"
        run.findings.add(routine("colocalisation", f"Colocalisation: {found}."))
        if distinct <= max(same, 0.5 - same):
            return result, None
        message = (
            f"colocalisation failed: {found}, and distinct ones {distinct:.2g}, so the estimate "
            "may reflect LD between two causal variants"
        )
        return result, doubt("not-colocalised", message)
