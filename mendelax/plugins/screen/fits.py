"""Fitting MR methods to a table that has a row for each pair, as `OutcomePairs` describes it.

Every task here gives the same three tables:

- `results`: a row per `pair` and method, with the columns of `mr`'s table.
- `findings`: a row for each stop that cost a `pair` one method's result.
- `flags`: for each `method`, the `code` and `message` of each flag, and its number of `fits`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from mendelax.errors import InputError, as_stop
from mendelax.findings import OK, Finding, note
from mendelax.genetics.instruments import PER_EXPOSURE, Pairs, standardised
from mendelax.io.gwas.checks import BINARY, HAZARD
from mendelax.kernel.method import Method
from mendelax.plugins.mr import MethodSet, mr, results_table
from mendelax.plugins.screen.pairs import EFFECTS
from mendelax.plugins.screen.sources import TraitSource
from mendelax.plugins.screen.traits import FINDING_COLUMNS, ColumnTypes, ScreenTrait, finding_row
from mendelax.report.words import counted
from mendelax.runtime.store import Tables

RESULT_COLUMNS: ColumnTypes = {
    "pair": pl.UInt32,
    "method": pl.String,
    "n_variants": pl.Int64,
    **dict.fromkeys(("estimate", "se", "lower", "upper", "p_value", "ess"), pl.Float64),
    "status": pl.String,
    "sampler": pl.String,
}
CAN_BE_FITTED = pl.col("fault").is_null()

_FINDING_COLUMNS: ColumnTypes = {"pair": pl.UInt32, **FINDING_COLUMNS}
_FLAG_COLUMNS: ColumnTypes = {
    **dict.fromkeys(("method", "code", "message"), pl.String),
    "fits": pl.Int64,
}
# A method that raises for this many pairs of a set, from its smallest to its largest, is taken to
# raise for all of them. To try each could take longer than the screen.
_PAIRS_TRIED_ALONE = 16


class _Fitted(NamedTuple):
    """Rows of `results`, with the findings about their flags and the stop of each failed pair."""

    results: pl.DataFrame
    flags: Sequence[Finding] = ()
    stops: Sequence[tuple[int, Finding]] = ()


@dataclass(frozen=True, eq=False)
class PairFitter:
    """Fits methods that take instruments, as `mr` does.

    Attributes:
        methods: With the engine and sampler that run them.
        standardise: Put continuous traits in standard deviations.
        overlap: The correlation of the errors in every pair, if the user stated it. Otherwise each
            pair has its own.
    """

    methods: MethodSet
    standardise: bool
    overlap: float | None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.methods.methods)

    def checked(self, pairs: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Mark the pairs that cannot be wholly standardised, and list their `findings`."""
        found = _standardising_findings(pairs.filter(CAN_BE_FITTED)) if self.standardise else ()
        findings = _findings_table(found)
        if findings.is_empty():
            return pairs, findings
        stopped = pl.col("severity") == "stop"
        fault = pl.when(stopped).then(pl.lit("the effects cannot be standardised"))
        notes = "note", pl.when(~stopped).then("message")
        pairs = pairs.join(findings, on="pair", how="left", maintain_order="left").with_columns(
            pl.coalesce("fault", fault),
            pl.concat_str(notes, separator=" ", ignore_nulls=True).replace("", None),
        )
        return pairs.drop(*FINDING_COLUMNS), findings

    def fit(self, pairs: pl.DataFrame) -> Tables:
        """Fit the pairs that have no fault. A method that raises for one costs only that row."""
        overlap = pl.col("overlap").fill_null(0.0) if self.overlap is None else pl.lit(self.overlap)
        usable = pairs.filter(CAN_BE_FITTED).with_columns(overlap=overlap.cast(pl.Float64))
        # Methods take other paths for correlated variants or errors, and a pair's must not depend
        # on what is fitted beside it.
        kinds = usable.select(pl.col("ld").is_null() + 2 * (pl.col("overlap") == 0)).to_series()
        parts = []
        for rows in (usable.filter(kinds == kind) for kind in kinds.unique(maintain_order=True)):
            if isinstance(whole := self._attempt(rows, self.names), _Fitted):
                parts.append(whole)
                continue
            by_size = rows.sort(pl.col("by").list.len(), "pair")
            parts += [part for name in self.names for part in self._apart(by_size, name)]
        return _tables(parts)

    def follow_up(self, pairs: pl.DataFrame) -> Tables:
        """Fit pairs from several chunks. The tables say which `chunk` each is from."""
        fitted = self.fit(pairs.with_columns(pair=pl.int_range(pl.len(), dtype=pl.UInt32)))
        return dict(fitted) | {
            name: fitted[name].drop("pair").hstack(pairs["chunk", "pair"][fitted[name]["pair"]])
            for name in ("results", "findings")
        }

    def _attempt(self, rows: pl.DataFrame, names: Sequence[str]) -> _Fitted | InputError:
        methods = replace(
            self.methods, methods={name: self.methods.methods[name] for name in names}
        )
        pairs, overlap = _as_pairs(rows), rows["overlap"].to_numpy()[:, None, None]
        if self.overlap is not None or overlap.any():
            pairs = replace(pairs, error_correlation=np.where(np.eye(2), 1.0, overlap))
        pairs = standardised(pairs) if self.standardise else pairs
        try:
            fitted = methods.fit(pairs)
        except Exception as error:
            return as_stop(error, ", ".join(names))
        table = results_table(pairs, list(fitted.fits.values())).drop("exposure", "outcome")
        numbers = np.repeat(rows["pair"].to_numpy(), len(names))
        table = table.with_columns(pair=numbers)
        stops = [
            (pair, replace(each, severity="stop", concerns=""))
            for each in fitted.findings
            if each.code == "plugin-failed"
            for pair in table.filter(pl.col("status").str.contains(each.message, literal=True))[
                "pair"
            ]
        ]
        return _Fitted(
            table, [each for each in fitted.findings if each.code != "plugin-failed"], stops
        )

    def _apart(self, rows: pl.DataFrame, name: str) -> Iterator[_Fitted]:
        """Fit one method, halving the pairs until those that make it raise are alone."""
        if isinstance(found := self._attempt(rows, [name]), _Fitted):
            yield found
            return
        tried = np.unique(np.linspace(0, len(rows) - 1, _PAIRS_TRIED_ALONE).astype(int)).tolist()
        if len(rows) == 1 or all(
            isinstance(self._attempt(rows[k], [name]), InputError) for k in tried
        ):
            yield _not_run(rows["pair"].to_list(), [name], found)
        else:
            yield from self._apart(rows[: len(rows) // 2], name)
            yield from self._apart(rows[len(rows) // 2 :], name)


@dataclass(frozen=True, eq=False)
class GenomeWideFitter:
    """Fits the methods that take the whole genome, for which `mr` reads a pair's files again.

    Attributes:
        methods: Configured, by name.
        options: Those of `mr`, but for the ones that concern one file.
    """

    methods: Mapping[str, Method]
    options: Mapping[str, object]

    def fit(
        self, chunk: int, pair: int, sides: Sequence[tuple[TraitSource, ScreenTrait]]
    ) -> Tables:
        """The task for one pair, whose `sides` are its exposure and its outcome."""
        options = {**self.options, **_file_options(*sides[0]), **_file_options(*sides[1])}
        names = list(self.methods)
        try:
            result = mr(methods=list(self.methods.values()), **options)  # type: ignore[arg-type]
        except Exception as error:
            fitted = _not_run([pair], names, as_stop(error, ", ".join(names)))
        else:
            table = result.table.drop("exposure", "outcome")
            table = table.with_columns(method=pl.Series(names), pair=pl.lit(pair, pl.UInt32))
            fitted = _Fitted(table, result.finding_list)
        return {name: table.with_columns(chunk=chunk) for name, table in _tables([fitted]).items()}


def _file_options(source: TraitSource, trait: ScreenTrait) -> dict[str, object]:
    """The options with which `mr` reads one trait as the screen did."""
    hints = source.hints
    said = {name: getattr(hints, name) for name in ("format", "build", "n", "case_fraction")}
    said["columns"], said["trait"] = hints.columns or None, trait.label or hints.trait
    said["type"] = {True: "binary", False: "continuous", None: None}[hints.binary]
    said["type"] = "hazard" if trait.scale == HAZARD else said["type"]
    return {hints.side: source.table} | {f"{hints.side}_{name}": said[name] for name in said}


def _not_run(pairs: Sequence[int], methods: Sequence[str], stop: InputError) -> _Fitted:
    rows = [(pair, name, f"not run: {stop}") for pair in pairs for name in methods]
    columns = {name: RESULT_COLUMNS[name] for name in ("pair", "method", "status")}
    stops = [(pair, stop.as_finding()) for pair in pairs]
    return _Fitted(pl.DataFrame(rows, columns, orient="row"), stops=stops)


def _tables(parts: Sequence[_Fitted]) -> Tables:
    blank = pl.DataFrame(schema=RESULT_COLUMNS)
    results = pl.concat([blank, *(part.results for part in parts)], how="diagonal_relaxed")
    flags = (each for part in parts for each in part.flags if each.severity == "doubt")
    codes = {each.message.removesuffix("."): each.code for each in flags}
    flagged = results.filter(pl.col("status") != OK).group_by(
        "method", "status", maintain_order=True
    )
    counts = Counter[tuple[str, str, str]]()
    for method, status, count in flagged.len().rows():
        counts.update(
            {(method, code, text): count for text, code in codes.items() if text in status}
        )
    return {
        "results": results,
        "findings": _findings_table(stop for part in parts for stop in part.stops),
        "flags": pl.DataFrame([(*k, n) for k, n in counts.items()], _FLAG_COLUMNS, orient="row"),
    }


def _findings_table(findings: Iterable[tuple[int, Finding]]) -> pl.DataFrame:
    rows = [(pair, *finding_row(each)) for pair, each in findings]
    return pl.DataFrame(rows, _FINDING_COLUMNS, orient="row")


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
        rows["exposure_type"].eq_missing(BINARY).to_numpy()[:, None],
        rows["outcome_type"].eq_missing(BINARY).to_numpy(),
        ld,
        hazard_traits=tuple(rows["outcome"].filter(rows["outcome_type"] == HAZARD).unique()),
    )


def _standardising_findings(rows: pl.DataFrame) -> Iterator[tuple[int, Finding]]:
    """A stop for each `pair` that cannot be standardised, or a note if it loses variants."""
    if rows.is_empty():
        return
    pairs = _as_pairs(rows.with_columns(ld=None))
    try:
        lost = pairs.sizes - standardised(pairs).sizes
    except InputError as error:
        # Halving finds the few that fail without trying each.
        if len(rows) == 1:
            yield rows["pair"][0], error.as_finding()
        else:
            yield from _standardising_findings(rows[: len(rows) // 2])
            yield from _standardising_findings(rows[len(rows) // 2 :])
        return
    for pair, count in zip(rows["pair"].filter(lost > 0), lost[lost > 0].tolist(), strict=True):
        message = (
            f"Dropped {counted(count, 'variant')} that cannot be standardised, for lack of a "
            "sample size or of a frequency between 0 and 1."
        )
        yield pair, note("not-standardised", message)
