"""MR methods on a table that has a row for each pair, as `Exposures.pairs` makes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.genetics.instruments import PER_EXPOSURE, Pairs
from mendelax.genetics.standardise import standardised
from mendelax.kernel.engine import Engine
from mendelax.kernel.sampler import Sampler
from mendelax.plugins.methods.data import with_correlated_errors
from mendelax.plugins.mr.methods import run_methods
from mendelax.plugins.mr.result import MRResult
from mendelax.plugins.screen.instruments import EFFECTS

RESULTS: dict[str, Any] = {
    "pair": pl.UInt32,
    "method": pl.String,
    "n_variants": pl.Int64,
    **dict.fromkeys(("estimate", "se", "lower", "upper", "p_value", "ess"), pl.Float64),
    "status": pl.String,
    "sampler": pl.String,
}
SOUND = pl.col("fault").is_null()


@dataclass(frozen=True, eq=False)
class Fits:
    """Configured methods by name, and the options that `mr` has for them."""

    methods: Mapping[str, Any]
    engine: Engine
    sampler: str | Sampler
    settings: Mapping[str, Any]
    standardise: bool
    overlap: Any

    @property
    def first(self) -> str:
        return next(iter(self.methods))

    def checked(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """With a fault for each pair that cannot be standardised."""
        sound = pairs.filter(SOUND)
        if not self.standardise or not (problems := _unstandardisable(sound)):
            return pairs
        problem = pl.col("pair").replace_strict(problems, default=None)
        fault = pl.when(problem.is_not_null()).then(pl.lit("the effects cannot be standardised"))
        return pairs.with_columns(pl.coalesce("fault", fault), pl.coalesce("problem", problem))

    def of(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """A row per method and `pair` that has no fault, with the columns of `mr`'s table."""
        kinds = pairs.filter(SOUND).with_columns(kind=pl.col("ld").is_null()).partition_by("kind")
        tables = [self._table(own) for own in kinds if self.methods]
        return pl.concat([pl.DataFrame(schema=RESULTS), *tables], how="diagonal_relaxed")

    def _table(self, rows: pl.DataFrame) -> pl.DataFrame:
        pairs = with_correlated_errors(_as_pairs(rows), self.overlap, None)
        pairs = standardised(pairs) if self.standardise else pairs
        runs = run_methods(self.methods, pairs, self.engine, self.sampler, self.settings)
        table = MRResult(pairs, runs, Findings()).table.drop("exposure", "outcome")
        return table.with_columns(pair=np.repeat(rows["pair"].to_numpy(), len(runs)))


def _as_pairs(rows: pl.DataFrame) -> Pairs:
    columns = {name: rows[name].explode().to_numpy(writable=True) for name in EFFECTS}
    columns |= {name: columns[name][:, None] for name in PER_EXPOSURE}
    sizes = rows["by"].list.len().to_numpy().astype(int)
    ld = None
    if rows["ld"].count():
        ld = tuple(
            m.to_numpy().reshape(size, size) for m, size in zip(rows["ld"], sizes, strict=True)
        )
    return Pairs(
        columns,
        np.broadcast_to(np.array("an instrument", dtype=object), len(columns["by"])),
        sizes,
        rows["exposure"].to_numpy()[:, None],
        rows["outcome"].to_numpy(),
        rows["binary_exposure"].to_numpy()[:, None],
        rows["binary_outcome"].to_numpy(),
        ld,
    )


def _unstandardisable(rows: pl.DataFrame) -> dict[int, str]:
    """Why, by `pair`. Halving finds the few that fail without trying each."""
    try:
        standardised(_as_pairs(rows.with_columns(ld=None))) if len(rows) else None
    except InputError as error:
        if len(rows) == 1:
            return {rows["pair"][0]: str(error)}
        half = len(rows) // 2
        return _unstandardisable(rows[:half]) | _unstandardisable(rows[half:])
    return {}
