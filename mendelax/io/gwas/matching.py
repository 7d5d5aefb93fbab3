"""Find wanted variants among another source's rows, by name or by position within one build.

The wanted rows may come from many studies at once. Their `source` column then numbers the studies,
and each is treated as if it were alone.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Finding, doubt, note
from mendelax.io.chain import CHAIN_REMEDY
from mendelax.io.fates import ABSENT, ALIVE, AMBIGUOUS, DUPLICATE, Rule, first_fate, with_fate
from mendelax.io.gwas.checks import TraitInfo
from mendelax.io.harmonise import (
    FREQUENCY_EVIDENCE,
    MOST_DISCORDANT,
    TRUST_LETTERS,
    aligned_frequency,
    harmonise,
)

IDENTITY = ("variant", "names", "chromosome", "position", "effect_allele", "other_allele", "eaf")
# A name or position on more rows than this is a placeholder, and would make a join quadratic.
_MOST_SHARING = 100
_FEWEST_TO_JUDGE, _FITTING_SHARE = 10, 0.7
# Frequencies are mirrored if this share of the clear ones are, and it takes this many to be sure.
_MIRRORED_SHARE, _FEWEST_MIRRORED = 0.8, 3
_CONFIRMING_GAP = 0.1
_PLACE = ["chromosome", "position"]
_INDEL_BY_PLACE = ~pl.col("by_name") & (
    pl.col("effect_allele").str.len_bytes() != pl.col("other_allele").str.len_bytes()
)
_CONTENT = ("variant", *_PLACE, "effect_allele", "other_allele", "beta", "se", "fate")


@dataclass(frozen=True)
class Origin:
    """Where rows come from.

    Attributes:
        name: What messages call it.
        build: Its genome build, if that is known.
        size: How many rows it has.
        trait: What is known of its trait. A panel has none.
        allele_remedy: A clause with the options that would correct its alleles or frequencies.
        only_minor: It has many frequencies, and none is above 0.5.
    """

    name: str
    build: str | None
    size: int
    trait: TraitInfo | None = None
    allele_remedy: str = ""
    only_minor: bool = False


class Builds(NamedTuple):
    """Whether two sources' positions can be compared. After a stop, nothing else can be."""

    comparable: bool
    finding: Finding | None = None


_SAME_BUILD = Builds(True)

Judge = Callable[[pl.DataFrame], Sequence[bool]]
"""Given the harmonised `links`, says for each source whether positions count."""


def links(wanted: pl.DataFrame, found: pl.DataFrame, own_source: bool = False) -> pl.DataFrame:
    """Every `key` of `wanted` with every row of `found` that has its name or its position.

    They are in the order of `wanted`. The columns of `found` end in `_2`, and `row_2` numbers its
    rows. With `own_source`, only rows of one `source` are linked.
    """
    wanted, codes = _with_source(wanted), []
    for by_position in (False, True):
        at, ours = _keyed(wanted, by_position, own_source, side="source")
        row, theirs = _keyed(found, by_position, own_source, side=None)
        first, last = (np.searchsorted(theirs, ours, side) for side in ("left", "right"))
        ends = np.cumsum(sizes := last - first)
        at, row = at.repeat(sizes), row[np.arange(sizes.sum()) + (last - ends).repeat(sizes)]
        codes.append(at << 32 | row << 1 | by_position)
    # Sorting puts a link by name just before the same link by position.
    code = np.sort(np.concatenate(codes))
    code = code[np.diff(code >> 1, prepend=-1) > 0]
    row = (code >> 1 & (1 << 31) - 1).astype(np.uint32)
    others = found.with_row_index("row").rename(lambda name: f"{name}_2")[row]
    linked = wanted["key", "source", *IDENTITY][code >> 32].hstack(others)
    return linked.with_columns(by_name=code & 1 == 0)


def _with_source(rows: pl.DataFrame) -> pl.DataFrame:
    return rows if "source" in rows.columns else rows.with_columns(source=0)


def _keyed(
    rows: pl.DataFrame, by_position: bool, own_source: bool, side: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers, and a hash of each name or of the place, in the order of the hashes.

    Sorted numbers are far quicker to match than text. The column `side` tells studies apart.
    """
    on = [*(_PLACE if by_position else ["names"]), *["source"] * own_source]
    keyed = rows[on].with_row_index("at")
    keyed = keyed if by_position else keyed.explode("names")
    keyed = keyed.drop_nulls() if any(each.has_nulls() for each in keyed) else keyed
    at, hashes = keyed["at"].to_numpy().astype(np.int64), keyed[on[0]].hash().to_numpy()
    for seed, name in enumerate(on[1:], start=1):
        hashes = hashes ^ keyed[name].cast(pl.Int64).hash(seed).to_numpy()
    order = np.argsort(hashes)
    at, hashes = at[order], hashes[order]
    if (hashes[_MOST_SHARING:] == hashes[:-_MOST_SHARING]).any():
        groups = pl.DataFrame([pl.Series("hash", hashes), *([rows[side][at]] if side else [])])
        rare = groups.select(pl.len().over(groups.columns) <= _MOST_SHARING).to_series().to_numpy()
        at, hashes = at[rare], hashes[rare]
    return at, hashes


def compare_builds(
    linked: pl.DataFrame,
    wanted: pl.DataFrame,
    ours: Sequence[Origin],
    theirs: Sequence[Origin],
    lifted: bool = False,
) -> list[Builds]:
    """For each source, whether it shares a genome build with the rows that it was linked to.

    If a chain has `lifted` some of the run's files, any sign that it does not is a stop.
    """
    key, sources, named = (linked[name].to_numpy() for name in ("key", "source", "by_name"))
    moved = linked["position"] != linked["position_2"]
    placed, fits = named & moved.is_not_null().to_numpy(), linked["letter_sign"].is_not_null()
    fitting = np.flatnonzero(fits.to_numpy())
    evidence = (named, placed, placed & moved.fill_null(False).to_numpy(), _starts_a_run(key))
    counts = [
        np.bincount(sources[each], minlength=len(ours))
        for each in (*evidence, fitting[_starts_a_run(key[fitting])])
    ]
    sizes = source_sizes(wanted, len(ours))
    return list(
        map(
            _lifted_builds if lifted else _builds,
            ours,
            theirs,
            sizes,
            *(each.tolist() for each in counts),
        )
    )


def _starts_a_run(keys: np.ndarray) -> np.ndarray:
    """True for the first link of each key, since `links` gives a key's links together."""
    return np.diff(keys, prepend=-1) != 0


def source_sizes(rows: pl.DataFrame, sources: int) -> list[int]:
    """The number of rows of each source, for at least so many `sources`."""
    return np.bincount(_with_source(rows)["source"].to_numpy(), minlength=sources).tolist()


def _builds(ours: Origin, theirs: Origin, *counts: int) -> Builds:
    wanted, named, placed, moved, hits, fitting = counts
    if placed and 2 * moved <= placed:
        return _SAME_BUILD
    both = f"{ours.name} and {theirs.name}"
    if placed:
        message = (
            f"{both} place the same variants at different positions, so they are on different "
            "genome builds. Variants were matched by name only."
        )
        return Builds(False, note("matched-by-name-only", message, both))
    if ours.build and theirs.build:
        if ours.build == theirs.build or named or not wanted:
            return Builds(ours.build == theirs.build)
        return _different_builds(
            f"{ours.name} is on {ours.build} but {theirs.name} is on {theirs.build}, and "
            "they share no variant ids. Positions from different builds cannot be matched: add "
            "rsIDs, or lift one file with --chain.",
        )
    if named or not hits:
        return Builds(False)
    # By chance, few positions coincide across builds, and most of those have other alleles.
    sparse = 10 * fitting < min(wanted, theirs.size)
    if sparse or (hits >= _FEWEST_TO_JUDGE and fitting < _FITTING_SHARE * hits):
        return _different_builds(
            f"{both} share no variant ids, and only {fitting:,} of {wanted:,} variants "
            "match by position and alleles, so they are probably on different genome builds. Add "
            "rsIDs or give --chain. If the builds are the same, state it for both, as in "
            "--exposure-build GRCh37 --outcome-build GRCh37.",
        )
    return _SAME_BUILD


def _lifted_builds(ours: Origin, theirs: Origin, *counts: int) -> Builds:
    wanted, named, placed, moved, hits, fitting = counts
    usual = _builds(ours, theirs, *counts)
    if placed:
        # A wrong chain may misplace only some variants, and indels often differ anyway.
        wrong = moved > min(placed / 2, 2 + placed / 5)
        seen = f"{moved:,} of {placed:,} shared ids differ in position"
    else:
        unfit = fitting < _FITTING_SHARE * hits or (not hits and wanted >= _FEWEST_TO_JUDGE)
        stated = ours.build and ours.build == theirs.build
        wrong = bool(usual.finding) or (unfit and not named and not stated)
        seen = f"only {fitting:,} of {wanted:,} variants match by position and alleles"
    if not wrong:
        return usual
    message = f"Even with --chain, {ours.name} and {theirs.name} are on different builds: {seen}."
    return Builds(False, Finding("wrong-chain", "stop", f"{message} {CHAIN_REMEDY}"))


def _different_builds(message: str) -> Builds:
    return Builds(False, Finding("different-builds", "stop", message))


def frequency_findings(
    harmonised: pl.DataFrame, ours: Sequence[Origin], theirs: Origin
) -> dict[int, Finding]:
    """For each `source` whose aligned frequencies disagree with the other side's, what that means.

    Args:
        harmonised: With the `FREQUENCY_EVIDENCE` of `harmonise`. Without `source`, all is 0.
        ours: The first side, for each source.
        theirs: The second side.
    """
    if not (harmonised["discordance"] > MOST_DISCORDANT).any():
        return {}
    discordant = _with_source(harmonised).filter(pl.col("discordance") > MOST_DISCORDANT)
    evidence = discordant.select("source", *FREQUENCY_EVIDENCE).unique(maintain_order=True)
    found = {k: _frequency_finding(ours[k], theirs, *rest) for k, *rest in evidence.rows()}
    return {source: finding for source, finding in found.items() if finding}


def _frequency_finding(
    ours: Origin, theirs: Origin, share: float, witnesses: int, only_minor: bool
) -> Finding | None:
    both, opposite = f"{ours.name} and {theirs.name}", round(share * witnesses)
    seen = (
        f"Once aligned, {opposite:,} of {witnesses:,} clear allele frequencies in {both} lie on "
        "opposite sides of 0.5"
    )
    remedies = "; ".join(filter(None, (theirs.allele_remedy, ours.allele_remedy)))
    remedy = f"Check each study's documentation{': ' * bool(remedies)}{remedies}."
    traits = [each.trait.trait for each in (ours, theirs) if each.trait]
    if share >= _MIRRORED_SHARE and opposite >= _FEWEST_MIRRORED:
        cause = "so alleles or frequencies are mislabelled, and wrong alleles reverse the estimate"
        return Finding("alleles-mislabelled", "stop", f"{seen}, {cause}. {remedy}", both)
    if share < _MIRRORED_SHARE and only_minor:
        cause = "as they would if a column held minor-allele frequencies"
        return note(
            "minor-allele-frequencies", f"{seen}, {cause}. No strand was told by them.", both
        )
    if opposite == 1 and share <= 0.5:
        return None
    cause = "so alleles may be mislabelled, or the ancestries differ"
    return doubt("frequencies-disagree", f"{seen}, {cause}. {remedy}", both, traits)


def positions_comparable(
    wanted: pl.DataFrame, found: pl.DataFrame, ours: Origin, theirs: Origin
) -> tuple[bool, list[Finding]]:
    """Whether two sources share a genome build, and what to tell the user if they do not.

    Raises:
        InputError: They do not, and they share no names either.
    """
    linked = harmonise(links(wanted, found.select(IDENTITY)), TRUST_LETTERS)
    [builds] = compare_builds(linked, wanted, [ours], [theirs])
    if builds.finding and builds.finding.severity == "stop":
        raise InputError(builds.finding.message, builds.finding.code)
    return builds.comparable, [builds.finding] if builds.finding else []


def counted_links(linked: pl.DataFrame, action: int, by_position: bool | Judge) -> pl.DataFrame:
    """The harmonised `links`, without those by a position that cannot be compared."""
    # An insertion and a deletion can share a position and a pair of alleles.
    if not linked["by_name"].all():
        rsids = pl.all_horizontal(pl.col("variant", "variant_2").str.contains(r"^rs\d"))
        linked = linked.filter(~(_INDEL_BY_PLACE & rsids).fill_null(False))
    aligned = harmonise(linked, action, ["source"])
    comparable: bool | np.ndarray = by_position is True
    if not isinstance(by_position, bool):
        comparable = np.array(by_position(aligned))[aligned["source"].to_numpy()]
    counted = linked["by_name"].to_numpy() | comparable
    return aligned if counted.all() else harmonise(linked.filter(counted), action, ["source"])


def align(
    wanted: pl.DataFrame,
    found: pl.DataFrame,
    action: int,
    by_position: bool | Judge,
    own_source: bool = False,
) -> pl.DataFrame:
    """A row for each of `wanted`, in order, with a study's statistics aligned to its alleles.

    Args:
        wanted: A `key` and the `IDENTITY` columns.
        found: Rows of the study, with the standard columns.
        action: As for `harmonise`.
        by_position: Whether both are on one build.
        own_source: As for `links`.

    Returns:
        `key` and `source`; the study's `row`, `variant`, `chromosome` and `position`; its aligned
        `beta` and `eaf`, `se` and `n`; `sign`, `palindromic`, `other_strand` and the
        `FREQUENCY_EVIDENCE` as from `harmonise`; and a `fate` and `reason` where it cannot be used.
    """
    found = found[*IDENTITY, "beta", "se", "n", "fate", "reason", *["source"] * own_source]
    linked = links(wanted, found, own_source).drop("names", "names_2")
    if several := not _starts_a_run(linked["key"].to_numpy()).all():
        linked = linked.filter(pl.struct("key", *(f"{n}_2" for n in _CONTENT)).is_first_distinct())
    fits = pl.col("letter_sign").is_not_null()
    # Another variant at the same position is no sign of this one.
    linked = counted_links(linked, action, by_position).filter(fits | pl.col("by_name"))
    best = _best(linked) if several else linked.with_columns(versions=1)
    verdicts, columns = _outcome_of_links(action)
    aligned = best.with_columns(verdicts).select(columns)
    if aligned["key"].equals(wanted["key"]):
        return aligned
    # Gathering the columns after a join of the keys is quicker than joining them too.
    keys = aligned[["key"]].with_row_index("at")
    at = wanted[["key"]].join(keys, on="key", how="left", maintain_order="left")["at"]
    aligned = _with_source(wanted)["key", "source"].hstack(aligned.drop("key", "source")[at])
    return with_fate(aligned, pl.lit(at).is_null(), ABSENT, "not found")


def _best(linked: pl.DataFrame) -> pl.DataFrame:
    """One link for each key, with the number of sound `versions` that it was chosen from."""
    fits, sound = pl.col("letter_sign").is_not_null(), pl.col("fate_2").is_null()
    # A palindrome's copy on the other strand would look like a conflict, which is the safe verdict.
    statistics = pl.struct(pl.col("beta_2") * pl.col("letter_sign"), "se_2")
    versions = linked.filter(fits & sound).group_by("key").agg(versions=statistics.n_unique())
    best = linked.sort("key", ~fits, ~sound, "row_2").unique("key", keep="first")
    return best.join(versions, on="key", how="left")


@functools.cache
def _outcome_of_links(action: int) -> tuple[list[pl.Expr], list[pl.Expr]]:
    """The `fate` and `reason` of each key's best link, and then the columns that `align` gives."""
    # Faults of the study's own row come before doubts about the alleles.
    rules: list[Rule] = [
        (pl.col("fate_2").is_not_null(), pl.col("fate_2"), pl.col("reason_2")),
        (pl.col("versions") > 1, DUPLICATE, "listed more than once with different statistics"),
        (~ALIVE, pl.col("fate"), pl.col("reason")),
    ]
    gap = (pl.col("eaf") + pl.col("eaf_2") - 1).abs()
    confirmed = (gap <= _CONFIRMING_GAP) & (gap <= (pl.col("eaf") - pl.col("eaf_2")).abs())
    spelled_out = pl.col("effect_allele") == pl.col("other_allele_2")
    unconfirmed = _INDEL_BY_PLACE & spelled_out & ~confirmed.fill_null(False)
    reason = (
        "an indel with its alleles exchanged, and neither id nor frequency shows it is the same"
    )
    rules += [(unconfirmed, AMBIGUOUS, reason)] * (action != TRUST_LETTERS)
    kept = "key", "source", "sign", "palindromic", "other_strand", *FREQUENCY_EVIDENCE
    values = {
        "row": pl.when(pl.col("letter_sign").is_not_null()).then("row_2"),
        **{name: pl.col(f"{name}_2") for name in ("variant", *_PLACE)},
        **{name: pl.when(ALIVE).then(f"{name}_2") for name in ("se", "n")},
        "beta": pl.when(ALIVE).then(pl.col("beta_2") * pl.col("sign")),
        "eaf": pl.when(ALIVE).then(aligned_frequency(pl.col("eaf_2"), pl.col("sign"))),
    }
    columns = [pl.col(*kept, "fate", "reason"), *(own.alias(k) for k, own in values.items())]
    return first_fate(rules), columns


def without_duplicates(rows: pl.DataFrame, others: pl.DataFrame | None = None) -> pl.DataFrame:
    """Keep one of identical rows, and give a fate to rows that contradict each other.

    Args:
        rows: With the standard columns.
        others: More rows of the same studies, which may contradict them.
    """
    keyed = rows.with_row_index("key")
    everything = rows if others is None else pl.concat([rows, others], how="diagonal")
    own = align(keyed, everything, TRUST_LETTERS, True, own_source="source" in rows.columns)
    keyed = keyed.with_columns(own_fate=own["fate"], own_reason=own["reason"], first=own["row"])
    keyed = with_fate(keyed, pl.col("own_fate") == DUPLICATE, DUPLICATE, pl.col("own_reason"))
    first = pl.when(ALIVE).then("first").fill_null(pl.col("key"))
    return keyed.filter(first.is_first_distinct()).select(rows.columns)
