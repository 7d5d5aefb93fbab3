"""Read a table that has each variant's effects on the exposures and the outcome side by side.

This sorts its rows into pairs of traits; `instruments.check_table` checks alleles and effects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Finding, note, routine
from mendelax.genetics.formats import column_key
from mendelax.io import wide_columns
from mendelax.io.cells import decimal_mark, flags, label, parse_numbers, respellings
from mendelax.io.gwas.miswritten import check_signs_not_apart
from mendelax.io.gwas.options import FileOptions
from mendelax.io.gwas.reading import Hints, hints_for, pick_a_trait
from mendelax.io.gwas.trait_column import (
    Holds,
    judge_column,
    possible_trait_columns,
    question_about,
    splits_the_effects,
)
from mendelax.io.gwas.written_p_values import read_p_values
from mendelax.io.sources import open_table
from mendelax.io.tables import all_rows, group_names, number_column
from mendelax.options import TableSource
from mendelax.text_lists import listed

_NUMBERS = ("beta", "se", "n", "cases", "eaf", "maf")
_OUTCOME_NAMES = ("disease", "endpoint")


@dataclass
class WideTable:
    """A table on its way through the checks, which replace `rows` and add to `findings`.

    Attributes:
        name: What messages call it.
        columns: Its own column for each role that it has.
        hints: What the user said of each exposure and, last, the outcome.
        rows: Those still in use, under their roles' names, with `row` and `pair` counted from 0. A
            trait's roles end in its place among `hints`, as in `beta:0` and `trait:0`.
        everything: The rows before any was left out.
        extra: Further columns that a method asked for, by the table's own rows.
    """

    name: str
    columns: dict[str, str]
    hints: list[Hints]
    rows: pl.DataFrame
    everything: pl.DataFrame
    findings: list[Finding]
    extra: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def places(self) -> range:
        return range(len(self.hints))

    @property
    def traits(self) -> list[str]:
        """The columns of `rows` that hold the traits' names."""
        return [f"trait:{place}" for place in self.places]

    def column(self, role: str, kind: type[pl.DataType] = pl.Float64) -> pl.Expr:
        """A role's column of `rows`, or nulls if the table has none."""
        return pl.col(role) if role in self.rows else pl.lit(None, kind)

    def note(self, code: str, message: str) -> None:
        self.findings.append(note(code, f"{self.name}: {message}", self.name))


def read_wide_table(
    source: TableSource,
    options: FileOptions,
    by_region: bool = False,
    trusted: bool = False,
    extra: Mapping[str, bool] | None = None,
) -> WideTable:
    """Read a table's rows, and sort them into pairs of traits.

    Args:
        source: A path or a frame.
        options: What the user said of its columns and traits.
        by_region: It holds regions of the genome, not instruments. Each is a pair of its own, and
            p-values may stand in for effects.
        trusted: It was made by this program, so no other column can hold traits.
        extra: Further columns to read if it has them, each with whether it names groups.

    Raises:
        InputError: A column is missing, or it is in doubt which trait a row is of.
    """
    table = open_table(source, wide_columns.is_known)
    numbers = wide_columns.exposure_numbers(table)
    hints = [hints_for(options, "exposure", k, len(numbers)) for k in range(len(numbers))]
    hints.append(hints_for(options, "outcome", 0, 1))
    columns = wide_columns.find_columns(table, numbers, hints)
    for place, (number, said) in enumerate(zip([*numbers, ""], hints, strict=True)):
        if not (by_region and {f"p:{place}", f"log10_p:{place}"} & columns.keys()):
            wide_columns.check_effects_found(table, columns, place, said.side, number)
    if not by_region:
        columns.pop("region", None)
    table.check_no_subheadings()
    cells = all_rows(table)
    rows = _typed_rows(cells, columns, table.name)
    if not by_region:
        wide_columns.check_unread_alleles(table.name, cells.filter(rows["keep"]), columns, hints)
    for place, said in enumerate(hints):
        if f"beta:{place}" in rows:
            check_signs_not_apart(table.name, cells, rows[f"beta:{place}"], said.side)
    rows = _with_sample_sizes(rows, hints)
    wide = WideTable(table.name, columns, hints, rows, rows, [])
    _name_traits(wide, cells)
    for name, names_groups in (extra or {}).items():
        if found := table.find(column_key(name)):
            own, mark = cells[found], decimal_mark(cells)
            wide.extra[name] = (
                group_names(own)
                if names_groups
                else number_column(own, mark, table.name).to_numpy()
            )
            # The method has a use for it, so it does not divide the table into traits.
            columns[f"extra:{name}"] = found
    if not trusted and all(said.columns.get("trait") != "" for said in hints):
        _find_more_traits(wide, cells)
        if not by_region and len(numbers) == 1:
            _check_effects_by_column(wide, cells)
    _pick_traits(wide)
    wide.everything = wide.rows
    if left_out := len(wide.rows) - wide.rows["keep"].sum():
        wide.note("rows-not-kept", f"left out {left_out:,} rows whose mr_keep is not TRUE.")
        wide.rows = wide.rows.filter("keep")
    return wide


def _typed_rows(cells: pl.DataFrame, columns: dict[str, str], name: str) -> pl.DataFrame:
    mark, nothing = decimal_mark(cells), pl.lit(None, pl.String)
    values: dict[str, pl.Expr | pl.Series] = {"row": pl.int_range(pl.len()), "keep": pl.lit(True)}
    values |= dict.fromkeys(("id", "effect_allele:0", "other_allele:0"), nothing)
    for role, column in columns.items():
        kind, _, place = role.partition(":")
        if kind == "odds_ratio":
            values[f"beta:{place}"] = number_column(cells[column], mark, name).log().fill_nan(None)
        elif kind in _NUMBERS:
            values[role] = number_column(cells[column], mark, name)
        elif kind in ("position", "controls"):
            values[role] = parse_numbers(cells[column], mark)[0]
        elif kind == "p":
            effects = {f"beta:{place}", f"odds_ratio:{place}"} & columns.keys()
            needed = not (effects and f"se:{place}" in columns)
            values |= _p_values(cells[column], mark, place, name, needed)
        elif kind == "log10_p":
            values[f"stated_log_p:{place}"] = parse_numbers(cells[column], mark)[0].abs()
        elif kind == "keep":
            values[role] = flags(cells, column, name).fill_null(False)
        elif kind not in ("trait", "subgroup", "region"):
            text = label(pl.col(column))
            values[role] = text.str.to_uppercase() if kind.endswith("allele") else text
    return cells.select(**values)


def _p_values(
    cells: pl.Series, mark: str | None, place: str, name: str, needed: bool
) -> dict[str, pl.Series]:
    """The columns for one of p-values. If it holds something else, none, unless it is `needed`."""
    log_p, is_bound = read_p_values(cells, mark)
    wrong = cells.filter(log_p.is_null())
    wrong = (pl.select(label(pl.lit(wrong))).to_series() if wrong.count() else wrong).drop_nulls()
    if needed and len(wrong):
        raise InputError(
            f"{name}: column {cells.name!r} has {wrong[0]!r}, which is no p-value. Correct it. "
            "Name logarithms with --exposure-columns or --outcome-columns log10_p=COLUMN."
        )
    if 20 * len(wrong) > len(cells):
        return {}
    return {f"stated_log_p:{place}": log_p, f"p_is_bound:{place}": is_bound}


def _with_sample_sizes(rows: pl.DataFrame, hints: Sequence[Hints]) -> pl.DataFrame:
    for place, said in enumerate(hints):
        n, cases, controls = (f"{role}:{place}" for role in ("n", "cases", "controls"))
        sizes = [pl.col(n)] if n in rows else []
        sizes += [pl.col(cases) + pl.col(controls)] if cases in rows and controls in rows else []
        sizes += [pl.lit(said.n, pl.Float64)] if said.n else []
        rows = rows.with_columns(pl.coalesce(sizes).alias(n)) if sizes else rows
    return rows


def _name_traits(wide: WideTable, cells: pl.DataFrame) -> None:
    """Give `rows` the traits' names and the pairs' numbers."""
    names = {}
    for place, said in enumerate(wide.hints):
        several = said.side == "exposure" and len(wide.hints) > 2
        trait = pl.lit(said.trait or f"{said.side}{place + 1 if several else ''}")
        study = pl.col(f"trait_id:{place}") if f"trait_id:{place}" in wide.columns else None
        if f"trait:{place}" in wide.columns:
            trait = pl.lit(_labels(wide, cells, f"trait:{place}"))
            if study is not None:
                # Two studies of one trait are two analyses.
                shared = study.drop_nulls().n_unique().over(trait) > 1
                trait = pl.coalesce(pl.when(shared).then(pl.format("{} ({})", trait, study)), trait)
        elif study is not None:
            trait = pl.coalesce(study, trait)
        if f"subgroup:{place}" in wide.columns:
            trait = pl.format("{} ({})", trait, pl.lit(_labels(wide, cells, f"subgroup:{place}")))
        names[f"trait:{place}"] = trait
    if "region" in wide.columns:
        names["region"] = pl.lit(_labels(wide, cells, "region")).fill_null("all")
    rows = wide.everything.with_columns(**names).drop_nulls(wide.traits)
    wide.rows = _with_pairs(rows, list(names))


def _with_pairs(rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return rows.with_columns(pair=pl.col("row").min().over(names).rank("dense") - 1)


def _labels(wide: WideTable, cells: pl.DataFrame, role: str) -> pl.Series:
    """A column of names. One typed in two ways would otherwise be split into two analyses."""
    # Not `label`: sodium may well be called "Na".
    labels = cells[wide.columns[role]].cast(pl.String).str.strip_chars()
    if role != "region":
        unnamed = (labels.is_null() & wide.everything["keep"]).arg_true()
        if len(unnamed) or not labels.count():
            raise InputError(
                f"{wide.name}: column {labels.name!r} is empty in data row "
                f"{unnamed[0] + 1 if len(unnamed) else 1}, so the row belongs to no pair. Name the "
                "trait on every row, or remove the column.",
                "trait-unnamed",
            )
    if others := respellings(labels):
        merged = listed([f"{own!r} as {first!r}" for own, first in others.items()], 5)
        wide.note("labels-respelled", f"in column {labels.name!r}, read {merged}.")
    return labels.replace(others) if others else labels


def _find_more_traits(wide: WideTable, cells: pl.DataFrame) -> None:
    """Divide the pairs by any other column that holds traits."""
    for name in possible_trait_columns(cells, set(wide.columns.values())):
        rows = wide.rows.filter("keep")
        column = cells[name].gather(rows["row"])
        if column.n_unique() < 2:
            continue
        z = [wide.column(f"beta:{k}") / wide.column(f"se:{k}") for k in (0, wide.places[-1])]
        variants = rows.select(
            variant="id",
            chromosome=wide.column("chromosome", pl.String),
            position=wide.column("position"),
            z=pl.coalesce((z[0] ** 2 + z[1] ** 2).sqrt(), wide.column("stated_log_p:0")),
            group="pair",
        )
        place = _place_named_by(column, rows, wide)
        said = wide.hints[place]
        holds = judge_column(column, variants, said.trait)
        if holds is Holds.PERHAPS_TRAITS and "trait:0" in wide.columns and "gene" in name.lower():
            # The exposure has a name, so these are the genes that its variants lie in.
            continue
        role = f"subgroup:{place}" if f"trait:{place}" in wide.columns else f"trait:{place}"
        if holds is Holds.TRAITS and role not in wide.columns:
            wide.columns[role] = name
            message = f"{wide.name}: the column {name!r} was taken to name each row's {said.side}."
            wide.findings.append(routine("trait-column", message, wide.name))
            _name_traits(wide, cells)
        elif holds in (Holds.TRAITS, Holds.PERHAPS_TRAITS):
            question = question_about(wide.name, column, said.option("columns"))
            raise InputError(question, "trait-column")


def _check_effects_by_column(wide: WideTable, cells: pl.DataFrame) -> None:
    """Ask about a column that passed for an annotation, if the causal effect differs with it."""
    rows, x = wide.rows.filter("keep"), pl.col("beta:0")
    ratios = rows.select(group="pair", ratio=pl.col("beta:1") / x, weight=(x / pl.col("se:1")) ** 2)
    for column in cells.drop(set(wide.columns.values())):
        if splits_the_effects(column := column.gather(rows["row"]), ratios):
            option = wide.hints[_place_named_by(column, rows, wide)].option("columns")
            raise InputError(question_about(wide.name, column, option), "trait-column")


def _place_named_by(column: pl.Series, rows: pl.DataFrame, wide: WideTable) -> int:
    """Whether a column would name exposures or outcomes. No estimate depends on it."""
    outcome = wide.places[-1]
    for place in (0, outcome):
        if (asked := wide.hints[place].trait) and asked in column.cast(pl.String):
            return place
    if outcome > 1 or column_key(column.name) in _OUTCOME_NAMES:
        return outcome
    named = rows.drop_nulls("id").select("pair", "id", effect=wide.column("beta:0").abs())
    if (variants := named.n_unique(["pair", "id"])) < len(named):
        # With each of several outcomes, a variant has the same effect on the exposure.
        return outcome if named.n_unique() == variants else 0
    return outcome if "trait:0" in wide.columns else 0


def _pick_traits(wide: WideTable) -> None:
    """Keep the rows of the traits that the user asked for."""
    for place, said in enumerate(wide.hints):
        if said.trait is None:
            continue
        names = pl.col(f"trait:{place}"), wide.column(f"trait_id:{place}", pl.String)
        own = wide.rows.filter(pl.any_horizontal(name == said.trait for name in names))
        if own.is_empty():
            raise pick_a_trait(wide.name, wide.rows[f"trait:{place}"].unique().to_list(), said)
        wide.rows = _with_pairs(own, ["pair"])
