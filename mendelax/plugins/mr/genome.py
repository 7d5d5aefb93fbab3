"""What `mr` takes from beyond the instruments: sample overlap, and genome-wide methods' data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.genetics.formats import Format
from mendelax.genetics.instruments import PER_EXPOSURE, Instruments, Pairs
from mendelax.genetics.standardise import standardised
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.gwas.study import BINARY, Study, check_usable_for_mr
from mendelax.io.gwas.whole import like, matching_columns, shared, sound_rows
from mendelax.io.matching import Origin
from mendelax.io.selection.candidates import MHC
from mendelax.io.selection.prepare import Prepared, prepare
from mendelax.io.selection.studies import Job, open_studies, parse_region, passing_filters
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.kernel.settings import configure
from mendelax.plugins.coloc.analysis import colocalise
from mendelax.plugins.coloc.estimator import Coloc
from mendelax.plugins.coloc.inputs import from_studies
from mendelax.plugins.coloc.result import ColocResult
from mendelax.plugins.ldsc import LdScores
from mendelax.plugins.ldsc import inputs as ldsc_input
from mendelax.plugins.ldsc.estimator import LDSC
from mendelax.plugins.methods import data as mr_data
from mendelax.runtime.fitting import Fitter

MOST_BACKGROUND = 1_000_000
_CLUMP_R2 = 0.01
_LARGEST_OVERLAP = 0.95
_IMPRECISE_OVERLAP = 0.1


@dataclass(frozen=True, eq=False)
class Genome:
    """The GWAS files of one `mr` run. Each is read again only if something needs it."""

    exposures: list[Any]
    outcome: Any
    options: GwasOptions
    formats: Mapping[str, Format]
    scores: LdScores | None
    engine: Engine
    settings: Mapping[str, Any]
    notes: Findings

    @cached_property
    def studies(self) -> list[Study]:
        studies = open_studies(self.exposures, self.outcome, self.options, self.formats, False)
        for study in studies:
            self.notes.remark(study.describe())
            self.notes.warn(*study.warnings)
        return studies

    @property
    def sources(self) -> tuple[str, ...]:
        paths = (*self.exposures, self.outcome)
        return tuple(str(Path(each).expanduser()) for each in paths if isinstance(each, str | Path))

    @property
    def job(self) -> Job:
        return Job(self.options, None, self.notes)

    def instruments_if_any(self) -> tuple[Pairs, Prepared | None]:
        """For the plots of a run whose methods need none."""
        try:
            prepared = prepare(self.exposures, self.outcome, self.options, self.formats, self.notes)
        except InputError as error:
            pairs = self._without_variants()
            self.notes.remark(f"There are no instruments to show beside the estimates. {error}")
            return pairs, None
        return prepared.pairs, prepared

    def _without_variants(self) -> Pairs:
        orders = [self.studies, self.studies[::-1]][: 1 + self.options.both_directions]
        none, columns = np.zeros(0), np.zeros((0, len(self.exposures)))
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

    def colocalisation(self) -> ColocResult | None:
        """In the region of a run that has one. Trouble here does not stop the run."""
        if not self.options.region:
            return None
        method = configure("coloc", Coloc, self.settings)
        try:
            if len(self.exposures) > 1:
                raise InputError("It takes one exposure: run mendelax coloc on each.")
            region = parse_region(self.options.region)
            regions = from_studies(self.studies[0], self.studies[1], region, self.job)
            result = colocalise(regions, method, self.engine, self.notes)
        except InputError as error:
            self.notes.warn(f"Colocalisation was not run. {error}")
            return None
        distinct, same = result.table.select("h3", "h4").row(0)
        if same is not None:
            found = f"Colocalisation: a shared causal variant has probability {same:.2g}"
            self.notes.remark(f"{found}.")
            if distinct > 0.5:
                self.notes.warn(
                    f"{found}, and distinct ones {distinct:.2g}. The estimates may reflect LD "
                    "between two causal variants, not an effect of the exposure."
                )
        return result

    def correlated_errors(self, overlap: Any, between_exposures: Any) -> tuple[Any, Any]:
        """Both as `mr` takes them, estimated where they are None."""
        width = len(self.exposures)
        if overlap is None:
            overlap = [self._overlap(k, width) for k in range(width)]
        if between_exposures is None and width > 1:
            between_exposures = [self._overlap(*pair) for pair in combinations(range(width), 2)]
        return overlap, between_exposures

    def _overlap(self, first: int, second: int) -> float:
        assert self.scores is not None
        rows = self._scored_pair(first, second)
        names = f"{self.studies[first].trait} and {self.studies[second].trait}"
        if scarce := ldsc_input.scarcity(len(rows), self.scores, self.job):
            self.notes.warn(f"The overlap of {names} may be wrong, as {scarce}.")
        columns = ldsc_input.trait_columns(ldsc_input.in_standard_deviations(rows))
        sets = ldsc_input.with_scores(columns, rows, self.scores)
        method = replace(configure("ldsc", LDSC, self.settings), fix_intercepts=False)
        found = Fitter("ldsc", method, self.engine).run(sets).statistics
        overlap, se = found["overlap"][0], found["overlap_se"][0]
        if not np.isfinite(overlap):
            raise InputError(f"The LD scores give no overlap for {names}. State it with --overlap.")
        said = f"By LD score regression, the errors of {names} have correlation {overlap:.3f}"
        said += f" (SE {se:.3f})."
        (self.notes.warn if se > _IMPRECISE_OVERLAP else self.notes.remark)(said)
        return float(np.clip(overlap, -_LARGEST_OVERLAP, _LARGEST_OVERLAP))

    @cached_property
    def _scored(self) -> list[pl.DataFrame]:
        assert self.scores is not None
        return [ldsc_input.scored_rows(study, self.scores, self.job) for study in self.studies]

    def _scored_pair(self, *which: int) -> pl.DataFrame:
        rows, studies = ([each[k] for k in which] for each in (self._scored, self.studies))
        return ldsc_input.scored_pair(rows, studies, self.job)  # type: ignore[arg-type]

    def scored_sets(self, pairs: Pairs, standardise: bool) -> tuple[DataSets, str | None]:
        """The variants with LD scores, for each pair, and any doubt about them."""
        assert self.scores is not None
        rows = self._scored_pair(0, 1)
        if not all(study.has("se") for study in self.studies):
            self.notes.warn("A file has only z-scores, so ldsc's slope is in standard deviations.")
            rows, standardise = ldsc_input.in_standard_deviations(rows), False
        rows = rows.drop_nulls(["beta", "se", "beta_2", "se_2"])
        rows = _with_frequencies(rows) if standardise else rows
        one = ldsc_input.with_scores({}, rows, self.scores)
        sets = mr_data.plain_sets(self._as_pairs(rows, pairs, standardise), ("nx", "ny"))
        scores = {name: np.tile(values, len(pairs)) for name, values in one.columns.items()}
        constants = {"common": np.full(len(pairs), self.scores.common)}
        sets = replace(sets, columns=sets.columns | scores, constants=constants)
        return sets, ldsc_input.scarcity(len(rows), self.scores, self.job)

    def background(self, pairs: Pairs, standardise: bool) -> Pairs:
        """Up to a million variants that both files have, whatever their p-values."""
        for study in self.studies:
            check_usable_for_mr(study)
        first, second = self.studies
        x = sound_rows(first, lambda rows: rows.drop_nulls(["beta", "se"]), MOST_BACKGROUND)
        y = sound_rows(second, like(x)).drop_nulls(["beta", "se"])
        origins = Origin(first.name, first.build, len(x)), Origin(second.name, second.build, len(y))
        on = matching_columns(x, y, *origins)
        x, y = (passing_filters(rows, self.options) for rows in (x, y))
        if self.options.exclude_mhc:
            x = x.filter(~MHC.holds().fill_null(False))
        rows = shared(x, y, on, self.options.harmonise_action)
        return self._as_pairs(_with_frequencies(rows) if standardise else rows, pairs, standardise)

    def candidates(self, pairs: Pairs, p_threshold: float, standardise: bool) -> Pairs:
        """Independent variants that pass a method's own threshold, for each pair."""
        changes: dict[str, Any] = {"p_threshold": p_threshold, "proxies": False}
        if self.options.ld_panel is not None:
            r2 = min(self.options.changed().get("clump_r2", _CLUMP_R2), _CLUMP_R2)
            changes |= {"clump": True, "clump_r2": r2, "correlated": None}
        options = replace(self.options, **changes)
        found = prepare(self.exposures, self.outcome, options, self.formats, self.notes).pairs
        own = {name: found[k] for k, name in enumerate(found.outcomes)}
        none = pairs.keep(np.zeros(pairs.sizes.sum(), bool))
        found = Pairs.of([own.get(name, none[k]) for k, name in enumerate(pairs.outcomes)])
        return standardised(found) if standardise else found

    def _as_pairs(self, rows: pl.DataFrame, pairs: Pairs, standardise: bool) -> Pairs:
        """The same variants for each pair, which is either the analysis or its reverse."""
        forward = ldsc_input.trait_columns(rows)
        reverse = {
            name.translate(str.maketrans("xy", "yx")): each for name, each in forward.items()
        }
        each = [forward if name == self.studies[-1].trait else reverse for name in pairs.outcomes]
        columns = {name: np.concatenate([one[name] for one in each]) for name in forward}
        columns |= {name: columns[name][:, None] for name in PER_EXPOSURE}
        columns["eaf"] = np.tile(rows["eaf"].to_numpy(), len(pairs))
        unnamed = np.broadcast_to(np.array("those genome-wide", dtype=object), len(columns["by"]))
        whole = replace(pairs, columns=columns, variants=unnamed, ld=None)
        whole = replace(whole, sizes=np.full(len(pairs), len(rows)))
        return standardised(whole) if standardise else whole


def _with_frequencies(rows: pl.DataFrame) -> pl.DataFrame:
    """A few variants without one must not stop a binary trait from being standardised."""
    return rows.filter(pl.col("eaf").is_between(0, 1, "none")) if rows["eaf"].count() else rows
