"""Passes through a scan's variants: to fit the prior, and to score them all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.io.on_disk import FramesOnDisk
from mendelax.kernel.engine import Engine
from mendelax.kernel.progress import progress
from mendelax.plugins.scan.inputs import Part, ScanInput
from mendelax.plugins.scan.leads import Leads, is_known
from mendelax.plugins.scan.model import VariantModel
from mendelax.plugins.scan.options import ScanOptions
from mendelax.plugins.scan.overview import Overview
from mendelax.plugins.scan.result import ScanResult
from mendelax.plugins.scan.scoring import Scorer
from mendelax.plugins.scan.stephens.method import ScanTask, Stephens
from mendelax.plugins.scan.stephens.weights import fit_weights
from mendelax.plugins.scan.variants import LABELS
from mendelax.runtime.store import Tables
from mendelax.runtime.work import Task, Work

CHUNKS_IN_MEMORY = 64
_AMPLE_HITS = 50


def _scored(part: Part, scorer: Scorer, model: VariantModel | None) -> Tables:
    rows, remarks = model.score(scorer, part()) if model else (scorer.score(part()), [])
    return {"rows": rows, "remarks": pl.DataFrame({"remark": remarks}, {"remark": pl.String})}


@dataclass(frozen=True, eq=False)
class Passes:
    """An input whose correlation is known, and all that its passes share."""

    source: ScanInput
    method: Stephens
    options: ScanOptions
    known: pl.DataFrame | None
    engine: Engine
    work: Work
    notes: Findings

    def _scorer(self, weights: np.ndarray | None) -> Scorer:
        source = self.source
        assert source.correlation is not None
        task = ScanTask.of(self.method, source.correlation, weights)
        return Scorer(source.traits, source.covariates, task, self.engine)

    def tasks(
        self, weights: np.ndarray | None, model: VariantModel | None, needed: Callable[[int], bool]
    ) -> Iterator[Task]:
        scorer = self._scorer(weights)
        return (partial(_scored, part, scorer, model) for part in self.source.parts(needed))

    def whole(
        self, stage: str, weights: np.ndarray | None, model: VariantModel | None
    ) -> ScanResult:
        """Score each chunk elsewhere, while this thread reads the next."""
        work, traits = replace(self.work, shard=None), self.source.traits
        tasks = self.tasks(weights, model, partial(work.lacks, stage))
        evidence = "log10_bf_av" if self.method.partitions else "log10_bf_all"
        leads, overview = Leads(self.options, self.known, evidence), Overview(evidence, traits)
        shelves, schema = FramesOnDisk(), dict[str, Any]()
        unfilled = set(LABELS[1:])
        with progress("scanning", self.source.size) as bar:
            for number, tables in enumerate(work.results(stage, tasks, CHUNKS_IN_MEMORY)):
                rows = tables["rows"]
                self.notes.remark(*tables["remarks"]["remark"])
                leads.add(rows, shelves.rows)
                overview.add(rows, shelves.rows)
                shelves.put(number, rows)
                schema |= rows.schema
                unfilled = {name for name in unfilled if rows[name].is_null().all()}
                bar.update(len(rows))
        if not shelves.rows:
            raise InputError(f"{self.source.name} holds no variants. Check that it is whole.")
        schema = {name: kind for name, kind in schema.items() if name not in unfilled}
        found = self.method.sigma, weights, shelves, schema, self._marks(leads), overview
        return ScanResult(traits, self._scorer(weights).task.correlation, *found, self.notes)

    def _marks(self, leads: Leads) -> dict[str, pl.Series]:
        found = leads.find()
        if found["position"].has_nulls():
            self.notes.warn(
                "Variants with no chromosome and position cannot be grouped into loci, so each "
                "one above the threshold counts as a lead."
            )
        if self.known is None:
            return {"lead": found["row"]}
        novel = leads.novel(found, self.notes)
        return {"lead": found["row"], "known": leads.known_rows, "novel": novel}

    def fitted_weights(self) -> np.ndarray:
        if self.known is not None and self.options.empirical_bayes == "known":
            each = (chunk.filter(is_known(self.known)) for chunk in self.source.chunks())
        else:
            pairs = zip(
                self.source.chunks(), self.whole("unweighted", None, None).chunks(), strict=True
            )
            each = (chunk.filter(rows["lead"]) for chunk, rows in pairs)
        scorer, kind, hits = self._scorer(None), self.options.empirical_bayes, pl.concat(each)
        columns = scorer.usable(hits)[1] if len(hits) else {"n": np.empty(0)}
        if not (count := len(columns["n"])):
            raise InputError(
                f"{self.source.name}: there is no usable {kind} hit to fit the weights to. Check "
                "--known or --threshold, or leave out --empirical-bayes."
            )
        self.notes.remark(f"The prior weights were fitted to {count:,} {kind} hits.")
        if count < _AMPLE_HITS:
            self.notes.warn(
                f"Weights fitted to only {count} hits rule out the patterns that those hits lack, "
                "and overstate class probabilities. Compare with the default prior."
            )
        return fit_weights(self.method, columns, scorer.task.correlation)
