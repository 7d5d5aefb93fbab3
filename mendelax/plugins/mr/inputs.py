"""The two ways into `mr`: a harmonised table, or raw GWAS files."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mendelax.errors import InputError
from mendelax.genetics.instruments import Pairs
from mendelax.io.gwas.options import GwasOptions, flag
from mendelax.plugins.methods.data import load_pairs
from mendelax.runtime.catalogue import as_list
from mendelax.runtime.folder import input_files
from mendelax.runtime.run import Run

if TYPE_CHECKING:
    from mendelax.io.selection.prepare import Prepared
    from mendelax.plugins.mr.genome import Genome


@dataclass(frozen=True)
class Inputs:
    """What was read.

    Attributes:
        prepared: How the instruments were taken from GWAS files, if they were.
        genome: Those files, for what needs more than the instruments.
        record: By name, the files and arrays that identify the run.
    """

    pairs: Pairs
    prepared: "Prepared | None"
    genome: "Genome | None"
    record: dict[str, Any]


@dataclass(frozen=True)
class Sources:
    """What the user named. `mr` documents the fields."""

    table: Any
    exposure: Any
    outcome: Any
    ld: Any
    ld_scores: Any
    ld_weights: Any
    options: GwasOptions

    def __post_init__(self) -> None:
        has_files = bool(self._exposures) and self.outcome is not None
        if self.ld_scores is None and self.ld_weights is not None:
            raise InputError("--ld-weights goes with --ld-scores. Give both, or neither.")
        if self.ld_scores is not None and not has_files:
            raise InputError(
                "--ld-scores needs genome-wide data: give whole GWAS files as --exposure and "
                "--outcome. With instruments alone, state the overlap with --overlap."
            )
        has_a_file = bool(self._exposures) or self.outcome is not None
        if not has_files if self.table is None else has_a_file:
            raise InputError(
                "Give either a table of harmonised instruments, or GWAS files as both --exposure "
                "and --outcome."
            )
        if has_files and self.ld is not None:
            raise InputError("--ld goes with a harmonised table. With GWAS files, give --ld-panel.")

    def read(self, run: Run, needs_instruments: bool) -> Inputs:
        """Without `needs_instruments`, GWAS files that give none are no error."""
        if self.table is None:
            return self._read_files(run, needs_instruments)
        pairs = _with_types(load_pairs(self.table, run.notes, self.ld), self.options)
        record = {**input_files(table=self.table, ld=self.ld), "instruments": vars(pairs)}
        return Inputs(pairs, None, None, record)

    @property
    def _exposures(self) -> list[Any]:
        return [] if self.exposure is None else as_list(self.exposure)

    def _read_files(self, run: Run, needs_instruments: bool) -> Inputs:
        # Polars loads only when there are files to read.
        from mendelax.io.selection.prepare import prepare
        from mendelax.plugins.ldsc import read_ld_scores
        from mendelax.plugins.mr.genome import Genome

        files = self._exposures, self.outcome, self.options, run.formats
        scores = None if self.ld_scores is None else read_ld_scores(self.ld_scores, self.ld_weights)
        genome = Genome(*files, scores, run.engine, run.settings, run.notes)
        prepared: Prepared | None
        if needs_instruments:
            prepared = prepare(*files, run.notes)
            pairs = prepared.pairs
        else:
            pairs, prepared = genome.instruments_if_any()
        paths = input_files(
            exposure=self.exposure,
            outcome=self.outcome,
            panel=prepared.panel_files if prepared else (),
            scores=scores.files if scores else (),
        )
        return Inputs(pairs, prepared, genome, {**paths, "instruments": vars(pairs)})


def _with_types(pairs: Pairs, options: GwasOptions) -> Pairs:
    """Of the options for GWAS files, a table takes only the traits' types."""
    if unused := options.changed().keys() - {"exposure_type", "outcome_type"}:
        raise InputError(
            f"{flag(min(unused))} is an option for GWAS files, not for a harmonised table. "
            "Leave it out, or give --exposure and --outcome."
        )
    width = pairs.n_exposures
    stated = [options.for_file("exposure", k, width)["type"] for k in range(width)]
    binary = np.column_stack([pairs.binary_exposures, pairs.binary_outcomes])
    for k, kind in enumerate([*stated, options.outcome_type]):
        if kind:
            binary[:, k] = kind == "binary"
    return replace(pairs, binary_exposures=binary[:, :-1], binary_outcomes=binary[:, -1])
