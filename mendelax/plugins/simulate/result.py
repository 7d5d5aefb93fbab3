"""From the scores of a study's chunks to its tables."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mendelax.errors import InputError
from mendelax.findings import OK, Findings
from mendelax.kernel.metrics import ERROR, Scores
from mendelax.kernel.replicates import generate, settings_of
from mendelax.kernel.results import element_name
from mendelax.plugins.simulate.study import Chunk, Study
from mendelax.runtime.catalogue import summary_of
from mendelax.runtime.tables import frame_of

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Simulation:
    """What `simulate` returns.

    Attributes:
        rows: Those of `table`, as dicts.
        statuses: How many fits of each method had each bad status.
        scores: By the position of the cell and the method's name, if they were asked for.
    """

    study: Study
    notes: Findings
    rows: list[dict[str, Any]] = field(default_factory=list)
    statuses: Counter[tuple[str, str]] = field(default_factory=Counter)
    scores: dict[tuple[int, str], Scores] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        study: Study,
        done: Iterable[tuple[Chunk, Mapping[str, Scores]]],
        notes: Findings,
        per_replicate: bool = False,
    ) -> Self:
        """Summarise chunks that come in order, holding the scores of one cell at a time."""
        result = cls(study, notes)
        for cell, group in itertools.groupby(done, lambda each: each[0].cell):
            parts = [scores for _, scores in group]
            for name in parts[0]:
                scores = Scores.joined([part[name] for part in parts])
                result._add(cell, name, scores)
                if per_replicate:
                    result.scores[cell, name] = scores
        result._warn()
        return result

    @cached_property
    def table(self) -> "pl.DataFrame":
        """A row per cell, method and whatever else the design tells apart: what is printed."""
        import polars as pl

        table = pl.DataFrame(self.rows, infer_schema_length=None).fill_nan(None)
        return table.select(sorted(table.columns, key=lambda name: name.endswith(ERROR)))

    @property
    def brief(self) -> "pl.DataFrame":
        """The table as a terminal shows it: rounded, with Monte Carlo errors in brackets."""
        from mendelax.plugins.simulate.columns import in_brief

        return in_brief(self.table)

    @cached_property
    def replicates(self) -> "pl.DataFrame":
        """A row per cell, method and replicate. Replicates are numbered from one."""
        import polars as pl

        if not self.scores:
            raise InputError("Each replicate's results are kept only with per_replicate=True.")
        frames = [self._replicates(*key) for key in self.scores]
        return pl.concat(frames, how="diagonal_relaxed")

    def data(self, replicate: int = 1, cell: int = 1) -> dict[str, np.ndarray]:
        """One replicate's columns and constants, made again. Both are numbered from one."""
        cells = self.study.cells
        if replicate < 1 or not 1 <= cell <= len(cells):
            raise InputError(f"Give a replicate of 1 or more, and a cell from 1 to {len(cells)}.")
        sets = generate(cells[cell - 1], range(replicate - 1, replicate), self.study.engine).sets
        return sets.columns | {name: values[0] for name, values in sets.constants.items()}

    def plots(self) -> dict[str, "Figure"]:
        """The report's plots, by name."""
        from mendelax.report.page import charts_in

        return {chart.name: chart.draw() for chart in charts_in(self.report_blocks())}

    def report_blocks(self) -> list[Any]:
        """What its report is made of."""
        from mendelax.plugins.simulate.calibration_page import calibration_section
        from mendelax.plugins.simulate.page import study_blocks
        from mendelax.report.page import warning_box
        from mendelax.report.words import counted

        study, first = self.study, self.study.cells[0]
        size = f"{counted(len(study.cells), 'cell')} of {counted(study.replicates, 'replicate')}"
        own = [calibration_section(self.table)] if study.name == "like" else None
        return [
            warning_box(self.notes.warnings),
            summary_of(type(first)),
            f"{size}, with seed {study.engine.seed}. Every method saw the same replicates.",
            *self.notes.remarks,
            *study_blocks(self.table, own or first.report_blocks(self.table)),
        ]

    def __repr__(self) -> str:
        from mendelax.io.terminal import readable

        return readable(self.brief)

    def _add(self, position: int, name: str, scores: Scores) -> None:
        cell, used = self.study.cells[position], ~scores.failed
        counts = {"method": name, "replicates": len(used), "failed": int(scores.failed.sum())}
        counts["flagged"] = int(scores.flagged.sum())
        values = {key: each[used] for key, each in scores.values.items()}
        metrics = cell.summarise(values) if used.any() else [{}]
        self.rows.extend(settings_of(cell) | counts | row for row in metrics)
        bad = scores.status[scores.failed | scores.flagged]
        self.statuses.update((name, "nothing to score" if each == OK else each) for each in bad)

    def _warn(self) -> None:
        total = self.study.replicates * len(self.study.cells)
        for name in dict.fromkeys(name for name, _ in self.statuses):
            own = Counter({why: n for (each, why), n in self.statuses.items() if each == name})
            self.notes.warn(
                f"{name}: {own.total():,} of {total:,} simulated fits failed or were flagged; "
                f"the commonest reason: {own.most_common(1)[0][0]}."
            )

    def _replicates(self, position: int, name: str) -> "pl.DataFrame":
        import polars as pl

        scores = self.scores[position, name]
        columns = {"replicate": np.arange(1, len(scores.status) + 1), "status": scores.status}
        for key, values in scores.values.items():
            for index in np.ndindex(values.shape[1:]):
                label = key if values[0].size == 1 else element_name(key, index)
                columns[label] = values[:, *index]
        labels = pl.DataFrame([settings_of(self.study.cells[position]) | {"method": name}])
        return labels.join(frame_of(columns), how="cross", maintain_order="right")
