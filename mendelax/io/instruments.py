"""Check a wide table as GWAS files are checked, and take the instruments of MR from it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from mendelax.errors import InputError
from mendelax.findings import Finding, doubt
from mendelax.genetics.instruments import Pairs
from mendelax.io.cells import LOG_HAZARD, LOG_ODDS
from mendelax.io.fates import AMBIGUOUS
from mendelax.io.gwas.checks import BINARY, TraitInfo, check_traits
from mendelax.io.gwas.matching import Origin, frequency_findings
from mendelax.io.gwas.miswritten import MISSING_CODES
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.harmonise import INFER_STRAND, LARGE_FREQUENCY_GAP, TRUST_LETTERS, harmonise
from mendelax.io.ld_matrix import with_ld
from mendelax.io.neighbours import crowded_pairs, unclumped_doubt
from mendelax.io.wide_table import WideTable, read_wide_table
from mendelax.options import TableSource
from mendelax.text_lists import listed

_MOST_CONFLICTING = 0.2
_MOST_MIRRORED = 0.1
_ALLELES = ("effect_allele", "other_allele")


def read_pairs(
    source: TableSource,
    ld: TableSource | ArrayLike | None = None,
    options: GwasOptions | None = None,
    *,
    trusted: bool = False,
    extra: Mapping[str, bool] | None = None,
) -> tuple[Pairs, list[Finding]]:
    """Read a table of instruments, for one pair of traits or many.

    Args:
        source: A path or a frame.
        ld: A correlation matrix between its variants.
        options: What the user said of its columns and traits, and how to align palindromes.
        trusted: This program made it from files that were checked, so check nothing again.
        extra: As for `read_wide_table`.

    Returns:
        The pairs in the order first seen, with NaN for missing values, and what was noticed.
    """
    options = options or GwasOptions()
    wide = read_wide_table(source, options, trusted=trusted, extra=extra)
    if not trusted:
        check_table(wide, options.changed().get("harmonise_action"))
    wide.rows = wide.rows.sort("pair", maintain_order=True)
    pairs = _as_pairs(wide)
    if ld is None:
        is_settled = trusted or options.correlated is False
        return pairs, wide.findings + ([] if is_settled else _unclumped(wide, pairs))
    alleles = {role: f"{role}:0" for role in _ALLELES}
    rows = wide.rows.select("row", "pair", variant="id", **alleles, **_places(wide))
    pairs, findings = with_ld(pairs, ld, rows, wide.everything, review=not trusted)
    return pairs, wide.findings + findings


def _places(wide: WideTable) -> dict[str, pl.Expr]:
    return {"chromosome": wide.column("chromosome", pl.String), "position": wide.column("position")}


def _unclumped(wide: WideTable, pairs: Pairs) -> list[Finding]:
    placed = wide.rows.select("pair", **_places(wide))
    remedy = "clump them, give --ld"
    if not placed["position"].count():
        return []
    return [
        unclumped_doubt(crowded, remedy, [*pairs.exposures[pair], pairs.outcomes[pair]])
        for pair, crowded in crowded_pairs(placed).rows()
    ]


def check_table(wide: WideTable, action: int | None) -> None:
    """Bring a table's effects to one allele and to an additive scale, and drop its repeats.

    Args:
        wide: Its rows are replaced, and it is told what was noticed.
        action: As for `harmonise`. With None, it is 2 unless the table seems aligned already.

    Raises:
        InputError: The scale of a trait's effects, or which allele they count, is in doubt.
    """
    for place in wide.places:
        _check_effects(wide, place)
    _check_outcome_against_exposure(wide)
    for place in wide.places[1:]:
        if {"effect_allele:0", f"effect_allele:{place}"} <= wide.columns.keys():
            _align(wide, place, action)
        elif {"eaf:0", f"eaf:{place}"} <= wide.columns.keys() and action != TRUST_LETTERS:
            _check_mirrored_frequencies(wide, place)
    _drop_repeats(wide)


def is_log_odds(wide: WideTable, place: int) -> pl.Expr:
    """Whether a row's effect is in log odds. The user outranks units, and units case counts."""
    if f"log_odds:{place}" in wide.rows:
        return pl.col(f"log_odds:{place}")
    said = wide.hints[place]
    if said.binary is not None or said.case_fraction or f"odds_ratio:{place}" in wide.columns:
        return pl.lit(said.binary is not False)
    units = wide.column(f"units:{place}", pl.String).str.contains(LOG_ODDS)
    return pl.coalesce(units, wide.column(f"cases:{place}") > 0, False)


def is_log_hazard(wide: WideTable, place: int) -> pl.Expr:
    """Whether a row's effect is a log hazard ratio, as the user or its units say."""
    if (said := wide.hints[place]).binary is not None:
        return pl.lit(said.hazard)
    return wide.column(f"units:{place}", pl.String).str.contains(LOG_HAZARD).fill_null(False)


def _check_effects(wide: WideTable, place: int) -> None:
    """Each of the traits in one place meets the checks of a GWAS file's effects."""
    if not _can_be_checked(wide, place):
        return

    def own(role: str) -> pl.Expr:
        return wide.column(f"{role}:{place}")

    frequency = pl.coalesce(own("eaf"), wide.column("eaf:0"), wide.column("maf"))
    frequency = pl.when(frequency.is_between(0, 1)).then(frequency)
    rows = wide.rows.with_columns(binary=is_log_odds(wide, place))
    rows = rows.with_columns(pl.col("binary").any().over("pair"))
    trait, ratios = [f"trait:{place}", "binary"], f"odds_ratio:{place}" in wide.columns
    given = rows.select(
        **{role: own(role) for role in ("beta", "se", "stated_log_p", "n")},
        source=pl.col("row").min().over(trait).rank("dense") - 1,
        variant=pl.col("id").fill_null(pl.format("data row {}", pl.col("row") + 1)),
        p_is_bound=wide.column(f"p_is_bound:{place}", pl.Boolean).fill_null(False),
        maf=pl.min_horizontal(frequency, 1 - frequency),
        cases=pl.when("binary").then(own("cases")),
        is_ratio=pl.lit(ratios),
    )
    if "fate" in wide.columns and not wide.hints[place].case_fraction:
        # The table is a run's own, and its scales were settled from the whole of each file.
        given = given.drop("maf")
    traits = [
        TraitInfo(f"{wide.name} ({name})", name, wide.hints[place], binary=binary)
        for name, binary in rows.select(trait).unique(maintain_order=True).rows()
    ]
    if len(traits) > 1 and not ratios and _are_odds_ratios(given, wide, place):
        given = given.with_columns(pl.col("beta").log(), is_ratio=True)
    checked, verdicts = check_traits(given, traits)
    for verdict in verdicts:
        _record(verdict.findings, wide, wide.columns.get(f"beta:{place}"))
    log_odds = pl.Series([verdict.scale == BINARY for verdict in verdicts])[given["source"]]
    mended = {"beta": checked["beta"], "se": checked["se"], "log_odds": log_odds}
    wide.rows = wide.rows.with_columns(v.alias(f"{role}:{place}") for role, v in mended.items())


def _can_be_checked(wide: WideTable, place: int) -> bool:
    """Most tables have nothing to compare their effects with, and are spared the time."""
    rows = wide.rows
    if rows.is_empty() or f"beta:{place}" not in rows:
        return False
    effects = rows[f"beta:{place}"]
    if f"stated_log_p:{place}" in rows or effects.is_in(MISSING_CODES).any():
        return True
    if (effects > 0.8).any():
        names = rows[f"trait:{place}"]
        if set(names.filter(effects > 0.8).unique()) - set(names.filter(effects <= 0).unique()):
            return True
    known = f"n:{place}" in rows or wide.hints[place].case_fraction
    return bool(known and rows.select(is_log_odds(wide, place).any()).item())


def _are_odds_ratios(given: pl.DataFrame, wide: WideTable, place: int) -> bool:
    """Judge a whole column, since each of its traits may have too few rows to tell."""
    if not (given["beta"] > 0).all():
        return False
    column = wide.columns[f"beta:{place}"]
    info = TraitInfo(f"{wide.name} ({column})", "", wide.hints[place])
    [verdict] = check_traits(given.with_columns(source=0), [info])[1]
    codes = ("ratio-or-beta", "read-as-odds-ratios")
    _record([each for each in verdict.findings if each.code in codes], wide, column)
    return verdict.as_ratios


def _check_outcome_against_exposure(wide: WideTable) -> None:
    """A few effects near 1 may be just that, but not if all outdo those on the exposure."""
    place = wide.places[-1]
    column, said = wide.columns.get(f"beta:{place}"), wide.hints[place]
    if column is None or "beta" in said.columns or f"stated_log_p:{place}" in wide.rows:
        return
    if len(wide.rows) < 2 or not wide.rows[f"beta:{place}"].is_between(0.67, 1.5).all():
        return
    x, y = ((wide.column(f"beta:{k}") / wide.column(f"se:{k}")).abs() for k in (0, place))
    if wide.rows.select((y > pl.max_horizontal(x, 10)).fill_null(False).all()).item():
        raise InputError(
            f"{wide.name}: the effects in {column!r} are all near 1, like odds ratios. Which are "
            f"they? Give {said.option('columns')} odds_ratio={column} or beta={column}.",
            "ratio-or-beta",
        )


def _record(findings: Sequence[Finding], wide: WideTable, effects: str | None = None) -> None:
    """Keep findings, and raise a stop. `effects` is the column that they are about."""
    for finding in findings:
        if finding.severity == "stop":
            raise InputError(finding.message.replace("COLUMN", effects or "COLUMN"), finding.code)
        wide.findings.append(finding)


def _check_mirrored_frequencies(wide: WideTable, place: int) -> None:
    """With no alleles to compare, frequencies such as 0.2 and 0.8 show rows left unaligned."""
    ours, theirs = pl.col("eaf:0"), pl.col(f"eaf:{place}")
    mirrored = ((ours - theirs).abs() > LARGE_FREQUENCY_GAP) & ((ours + theirs - 1).abs() < 0.05)
    # Minor-allele frequencies in one column would put all of its mirrored ones below 0.5.
    explained = (pl.min_horizontal(ours.max(), theirs.max()) <= 0.5) & ~mirrored.all()
    unaligned = (mirrored.sum() > 1) & (mirrored.mean() > _MOST_MIRRORED) & ~explained
    message = (
        f"{wide.name} may not be harmonised: frequencies in {wide.columns[f'eaf:{place}']!r} "
        "mirror the exposure's. Give both sides' alleles, or "
        f"{wide.hints[place].option('columns')} eaf= if the effects already count one allele."
    )
    for traits in wide.rows.filter(unaligned.over("pair"))[wide.traits].unique().sort("*").rows():
        wide.findings.append(doubt("frequencies-mirrored", message, wide.name, traits))


def _align(wide: WideTable, place: int, action: int | None) -> None:
    """Make the effects on one trait count the first exposure's effect allele."""
    ends = ((0, ""), (place, "_2"))
    sides = wide.rows.select(
        *(wide.column(f"{r}:{k}", pl.String).alias(r + end) for r in _ALLELES for k, end in ends),
        *(wide.column(f"eaf:{k}").alias(f"eaf{end}") for k, end in ends),
        source="pair",
    )
    frequencies = pl.col("eaf", "eaf_2")
    sides = sides.with_columns(pl.when(frequencies.is_between(0, 1)).then(frequencies))
    aligned = harmonise(sides, action or INFER_STRAND, ["source"])
    sign = pl.col("sign")
    if action is None:
        # Where all letters agree, whoever made the table has dealt with the palindromes.
        differ = [pl.col(role) != pl.col(f"{role}_2") for role in _ALLELES]
        as_one = ~pl.any_horizontal(differ).fill_null(False).any().over("source")
        sign = (
            pl.when(as_one)
            .then(1.0 if "keep" in wide.columns else sign.fill_null(1.0))
            .otherwise(sign)
        )
    _check_frequencies(aligned, wide, place)
    signs = aligned.select(sign).to_series()
    if turned := (signs < 0).sum():
        wide.note(
            "alleles-aligned", f"turned {turned:,} rows to count the exposure's effect allele."
        )
    lost = pl.DataFrame([wide.rows["id"].fill_null("unnamed"), aligned["reason"]]).filter(
        signs.is_null()
    )
    if len(lost):
        shown = listed([f"{name} ({reason})" for name, reason in lost.rows()], 3)
        remedy = " If both studies are on one strand, give --harmonise-action 1."
        ambiguous = (aligned["fate"].filter(signs.is_null()) == AMBIGUOUS).any()
        wide.note(
            "not-aligned",
            f"dropped {len(lost):,} rows that cannot be aligned: {shown}.{remedy * ambiguous}",
        )
    if f"beta:{place}" in wide.rows:
        wide.rows = wide.rows.with_columns(pl.col(f"beta:{place}") * signs)
    wide.rows = wide.rows.filter(signs.is_not_null())


def _check_frequencies(aligned: pl.DataFrame, wide: WideTable, place: int) -> None:
    """Frequencies that disagree once the alleles are aligned show that a column is mislabelled."""
    if not (aligned["discordance"] > 0).any():
        return
    names = wide.everything.unique("pair", keep="first").sort("pair").select(wide.traits)
    ours, theirs = (_origin(wide, k) for k in (0, place))
    for pair, finding in frequency_findings(aligned, [ours] * len(names), theirs).items():
        # Among many pairs, one must not cost the others.
        severity = "doubt" if finding.severity == "stop" and len(names) > 1 else finding.severity
        _record([replace(finding, severity=severity, traits=names.row(pair))], wide)


def _origin(wide: WideTable, place: int) -> Origin:
    said, column = wide.hints[place], wide.columns[f"eaf:{place}"]
    remedy = (
        f"{said.option('columns')} effect_allele=COLUMN,other_allele=COLUMN names the "
        f"{said.side}'s alleles, and eaf= leaves its frequencies unread"
    )
    only_minor = bool((wide.rows[f"eaf:{place}"] <= 0.5).all())
    return Origin(f"{wide.name} ({column})", None, len(wide.rows), None, remedy, only_minor)


def _drop_repeats(wide: WideTable) -> None:
    """Count no variant twice in a pair: keep one of equal rows, and none that conflict."""
    rows = wide.rows
    if rows["id"].n_unique() == len(rows) or not rows["id"].count():
        return
    alleles = ("effect_allele:0", "other_allele:0")
    rows = rows.with_columns(low=pl.min_horizontal(alleles), high=pl.max_horizontal(alleles))
    variant, named = ["pair", "id", "low", "high"], pl.col("id").is_not_null()
    repeated = named & pl.struct(variant).is_duplicated()
    if not rows.select(repeated.any()).item():
        return
    # The same result for the other allele is a copy too.
    sign = pl.when(pl.col(alleles[0]) != pl.col("low")).then(-1).otherwise(1)
    effects = [pl.col(r"^beta:\d+$") * sign, pl.col(r"^(se|stated_log_p):\d+$")]
    distinct = rows.filter(~named | pl.struct(*variant, *effects).is_first_distinct())
    if copies := len(rows) - len(distinct):
        wide.note("repeated-rows", f"counted {copies:,} repeated rows once.")
    distinct = distinct.with_columns(conflict=repeated)
    if len(names := distinct.filter("conflict")["id"].unique(maintain_order=True)):
        wide.note(
            "conflicting-duplicates",
            f"dropped {len(names):,} variants listed more than once in a pair with different "
            f"effects: {listed(names.to_list(), 5)}.",
        )
    conflicts = distinct.group_by(wide.traits, maintain_order=True).agg(
        count=pl.col("conflict").sum(), share=pl.col("conflict").mean()
    )
    message = (
        f"{wide.name}: many variants come twice with different effects, so the rows may be of "
        "several traits. Name each row's trait in a column called exposure or outcome."
    )
    mixed = conflicts.filter(pl.col("count") > 2, pl.col("share") > _MOST_CONFLICTING)
    for traits in mixed.select(wide.traits).rows():
        wide.findings.append(doubt("traits-mixed", message, wide.name, traits))
    wide.rows = distinct.filter(~pl.col("conflict")).select(wide.rows.columns)


def _as_pairs(wide: WideTable) -> Pairs:
    rows, outcome = wide.rows, wide.places[-1]
    names = wide.everything.unique("pair", keep="first").sort("pair").select(wide.traits).to_numpy()
    pair = rows["pair"].to_numpy().astype(int)

    def values(role: str) -> np.ndarray:
        return rows[role].to_numpy(writable=True) if role in rows else np.full(len(rows), np.nan)

    columns = {}
    for role, letter in (("beta", "b"), ("se", "s"), ("n", "n")):
        of_exposures = [f"{role}:{place}" for place in range(outcome)]
        if any(each in rows for each in of_exposures):
            columns[f"{letter}x"] = np.column_stack([values(each) for each in of_exposures])
        if f"{role}:{outcome}" in rows:
            columns[f"{letter}y"] = values(f"{role}:{outcome}")
    if frequency := next((role for role in ("eaf:0", "maf") if role in rows), None):
        columns["eaf"] = values(frequency)
    columns |= {name: values[rows["row"].to_numpy()] for name, values in wide.extra.items()}
    kinds = rows.select("row", *(is_log_odds(wide, k).alias(str(k)) for k in wide.places)).drop(
        "row"
    )
    binary = np.column_stack([np.bincount(pair, each.to_numpy(), len(names)) > 0 for each in kinds])
    # Polars cannot filter a long frame by a condition that is a constant.
    marked = (rows.with_columns(is_hazard=is_log_hazard(wide, k)) for k in wide.places)
    hazards = [
        each.filter("is_hazard")[f"trait:{k}"] for k, each in zip(wide.places, marked, strict=True)
    ]
    row_number = (pl.col("row") + 1).cast(pl.String)
    return Pairs(
        columns=columns,
        variants=rows.select(pl.col("id").fill_null(row_number)).to_series().to_numpy(),
        sizes=np.bincount(pair, minlength=len(names)),
        exposures=names[:, :-1],
        outcomes=names[:, -1],
        binary_exposures=binary[:, :-1],
        binary_outcomes=binary[:, -1],
        hazard_traits=tuple(pl.concat(hazards).unique(maintain_order=True)),
    )
