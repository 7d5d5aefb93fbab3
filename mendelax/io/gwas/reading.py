"""From a whole header to a reading: which format it is, and which column plays which role."""

import functools
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from mendelax.errors import InputError
from mendelax.genetics.formats import ROLES, Format, Part, column_key
from mendelax.io.gwas.options import FileOptions, TraitFileOptions
from mendelax.io.header import Recognise
from mendelax.io.sources import Table
from mendelax.text_lists import listed, split_list

_PLACEHOLDER = re.compile(r"\{(trait|cases|controls)\}")
_OF_EFFECT_ALLELE = re.compile("eaf|(hm)?effectallele")
# Roles that are read from all of their columns, row by row; the others, from the first.
_SEVERAL = ("id", "other_allele")
# Naming a column for one of these replaces the format's choice for all of them.
_RIVALS = (
    ("beta", "odds_ratio", "hazard_ratio"),
    ("p", "log10_p", "ln_p"),
    ("eaf", "oaf", "allele_count"),
    ("trait", "trait_id"),
)

_Rule = TypeVar("_Rule")
Sources = dict[str, tuple[Part, ...]]


@dataclass(frozen=True)
class Hints:
    """What the user says about one file. It outranks anything found in it.

    Attributes:
        side: "exposure" or "outcome", which starts the names of the options in messages.
        columns: A column for each role; an empty name leaves the role unread.
        trait: The trait, gene or population to read, where there are several.
    """

    side: str = "exposure"
    format: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    trait: str | None = None
    binary: bool | None = None
    build: str | None = None
    n: float | None = None
    case_fraction: float | None = None
    hazard: bool = False

    def option(self, name: str) -> str:
        return f"--{self.side}-{name}"


@dataclass(frozen=True)
class Facts:
    """What a study says of itself outside its rows. Each is None, or False, if it does not."""

    build: str | None = None
    zero_based: bool = False
    binary: bool = False
    n: float | None = None
    cases: float | None = None
    controls: float | None = None


@dataclass(frozen=True)
class Reading:
    """A format as it applies to one table, with that table's own column names.

    Attributes:
        column_set: What `{trait}` stands for, if the format has sets of columns.
        counts: Cases and controls, if the header gives them.
        binary, linear, hazard: What the header or the file's name shows of the model.
    """

    format: Format
    sources: Sources
    keep: dict[str, tuple[str, ...]]
    flagged: dict[str, tuple[str, ...]]
    refused: dict[str, str]
    unsigned_hazards: dict[str, tuple[str, ...]]
    fields_in: str | None
    column_set: str | None
    counts: dict[str, float]
    binary: bool
    linear: bool
    hazard: bool

    def columns(self, roles: Iterable[str]) -> list[str]:
        """The table's columns that these roles need."""
        parts = [part for role in roles for part in self.sources.get(role, ())]
        packed = [self.fields_in] if self.fields_in and any(part.field for part in parts) else []
        return [part.column for part in parts] + packed


def hints_for(options: FileOptions | TraitFileOptions, side: str, number: int, files: int) -> Hints:
    """What the options say of one of the `files` on a side, counted from 0."""
    said = options.for_file(side, number, files)
    # Options for a further kind of file, such as a mediator's, say what its own are called.
    side = said.pop("side", side)
    kind, columns = said.pop("type", None), _column_roles(said.pop("columns") or {}, side)
    binary = kind and kind == "binary"
    return Hints(side, columns=columns, binary=binary, hazard=kind == "hazard", **said)


def _column_roles(columns: Mapping[str, str] | str, side: str) -> Mapping[str, str]:
    """A column for each role, from a dict or from `role=name,...`."""
    if isinstance(columns, str):
        settings = [setting.partition("=") for setting in split_list(columns)]
        if not all(equals for _, equals, _ in settings):
            raise InputError(
                f"--{side}-columns is {columns!r}; write it as effect_allele=A1,beta=Effect."
            )
        columns = {role.strip().lower(): column.strip() for role, _, column in settings}
    return columns


def recogniser(formats: Mapping[str, Format], hints: Hints) -> Recognise:
    """Knows every column name that a format or the user mentions."""
    own = frozenset(map(column_key, hints.columns.values()))
    return _all_keys(own, *(declared.column_keys for declared in formats.values())).__contains__


@functools.lru_cache(maxsize=16)
def _all_keys(*keys: frozenset[str]) -> frozenset[str]:
    return frozenset[str]().union(*keys) - {""}


def choose_reading(table: Table, formats: Mapping[str, Format], hints: Hints) -> Reading:
    """The reading of a table. Stops with a question if its effect allele is in doubt."""
    key = table.written, repr(hints), tuple(formats), tuple(map(id, formats.values()))
    reading = _reading_of(_Header(key, Table(table.name, table.written), dict(formats), hints))
    return (
        replace(reading, binary=True) if _is_named(table, reading.format.binary_file) else reading
    )


@dataclass(frozen=True)
class _Header:
    """What decides a reading. It holds the formats, so that no others can take their `id`s."""

    key: Hashable
    table: Table = field(compare=False)
    formats: Mapping[str, Format] = field(compare=False)
    hints: Hints = field(compare=False)


@functools.lru_cache(maxsize=64)
def _reading_of(header: _Header) -> Reading:
    """Remembered, because a screen opens thousands of files with one header."""
    table, formats, hints = header.table, header.formats, header.hints
    readings = [_apply(declared, table, hints) for declared in _formats(table, formats, hints)]
    if len({reading.sources.get("effect_allele") for reading in readings}) > 1:
        raise InputError(
            f"{table.name} fits formats that count different alleles: "
            f"{listed([reading.format.title for reading in readings])}. Which is it? "
            f"Say with {hints.option('format')}."
        )
    _check_complete(readings[0], table, hints)
    return readings[0]


def _formats(table: Table, formats: Mapping[str, Format], hints: Hints) -> list[Format]:
    if hints.format is not None:
        if hints.format.lower() not in formats:
            raise InputError(
                f"{hints.option('format')} {hints.format!r} is unknown; "
                f"choose from {', '.join(formats)}."
            )
        return [formats[hints.format.lower()]]
    fitting = [declared for declared in formats.values() if _fits(declared, table)]
    if not fitting:
        raise InputError(f"{table.name} fits no known format. It has {listed(table.names)}.")
    ranks = [(len(one.signature), one.side == hints.side) for one in fitting]
    return [one for one, rank in zip(fitting, ranks, strict=True) if rank == max(ranks)]


def _fits(declared: Format, table: Table) -> bool:
    if not all(_present(table, choice) for choice in declared.signature):
        return False
    if declared.only is None:
        return True
    allowed = "|".join(declared.signature + declared.only).split("|")
    return set(table.keys) <= {"", *map(column_key, allowed)}


def _present(table: Table, choice: str) -> list[str]:
    """The table's columns among `a|b`, in that order."""
    found: list[str] = []
    for name, key in _alternatives(choice):
        found += _filled(table, name) if key is None else table.matching(key)
    return list(dict.fromkeys(found)) if found else found


@functools.lru_cache(maxsize=4096)
def _alternatives(choice: str) -> list[tuple[str, str | None]]:
    """The names in `a|b`, each with its `column_key` unless it has a placeholder."""
    names = filter(None, choice.split("|"))
    return [(name, None if _PLACEHOLDER.search(name) else column_key(name)) for name in names]


def _filled(table: Table, name: str) -> dict[str, str]:
    """The columns that fit a name with a placeholder, and what fills it in each."""
    before, kind, after = _PLACEHOLDER.split(name)
    before, after = (re.escape(text).replace("_", r"[\W_]?") for text in (before, after))
    pattern = re.compile(before + ("(.+)" if kind == "trait" else r"(\d+)") + after, re.IGNORECASE)
    return {column: match[1] for column in table.names if (match := pattern.fullmatch(column))}


def _apply(declared: Format, table: Table, hints: Hints) -> Reading:
    fields_in = table.find(column_key(declared.fields_in)) if declared.fields_in else None
    column_set = _column_set(declared, table, fields_in, hints)

    def present(choice: str) -> list[str]:
        if choice == "{trait}":
            return [column_set] if column_set else []
        return _present(table, choice.replace("{trait}", column_set or "{trait}"))

    def by_column(rules: Mapping[str, _Rule]) -> dict[str, _Rule]:
        return {column: rule for name, rule in rules.items() for column in present(name)}

    declared = _with_named_effect(declared, table)
    sources: Sources = {}
    for role in declared.columns.keys() - hints.columns.keys():
        parts = [replace(p, column=c) for p in declared.parts(role) for c in present(p.column)]
        if parts and role not in _SEVERAL:
            table.find(*filter(None, [column_key(parts[0].column)]))
            parts = [part for part in parts if part.column == parts[0].column]
        if parts:
            sources[role] = tuple(dict.fromkeys(parts))
    usual = [
        replace(p, column=c) for p in declared.parts("effect_allele") for c in present(p.column)
    ]
    return Reading(
        format=declared,
        sources=_complete_alleles(
            _override(sources, usual[:1], table, hints), declared, table, hints
        ),
        keep=by_column(declared.keep),
        flagged=by_column(declared.flagged),
        refused=by_column(declared.refused),
        unsigned_hazards=by_column(declared.unsigned_hazards),
        fields_in=fields_in,
        column_set=column_set,
        counts=_header_counts(declared, table),
        binary=bool(present(declared.binary_if)),
        linear=bool(present(declared.linear_if)),
        hazard=bool(present(declared.hazard_if)),
    )


def _is_named(table: Table, pattern: str) -> bool:
    return bool(pattern and table.path and re.search(pattern, table.path.name))


def _with_named_effect(declared: Format, table: Table) -> Format:
    """A column such as `EFFECT_A1` holds the effects, and says which allele they belong to."""
    if any(_present(table, part.column) for part in declared.parts("effect_allele")):
        return declared
    named = {
        allele: {role: found[0]}
        for allele in {name for pair in declared.allele_pairs for name in pair}
        for role, names in reversed(list(declared.allele_effects.items()))
        if _present(table, allele) and (found := _present(table, names.replace("{allele}", allele)))
    }
    if len(named) != 1:
        return declared
    [(allele, effect)] = named.items()
    others = {role: where for role, where in declared.columns.items() if role not in _RIVALS[0]}
    return replace(declared, columns={**others, **effect, "effect_allele": allele})


def _column_set(declared: Format, table: Table, fields_in: str | None, hints: Hints) -> str | None:
    effects = [part.column for part in declared.parts("beta") if "{trait}" in part.column]
    if not effects:
        return None
    if fields_in:
        choices = list(table.names[table.names.index(fields_in) + 1 :])
    else:
        choices = list(_filled(table, effects[0]).values())
    chosen = [c for c in choices if hints.trait is None or c.casefold() == hints.trait.casefold()]
    if len(chosen) != 1:
        raise pick_a_trait(table.name, choices, hints)
    return chosen[0]


def pick_a_trait(name: str, choices: list[str], hints: Hints) -> InputError:
    """For a file in which the user's choice, or the lack of one, does not single out a trait."""
    if not choices:
        return InputError(f"{name} names no trait. Check it, or leave out {hints.option('trait')}.")
    problem = f"no single set of results for {hints.trait!r}" if hints.trait else "several traits"
    return InputError(
        f"{name} has {problem}. Pick one with {hints.option('trait')}: "
        f"{listed(sorted(choices), 10)}."
    )


def _header_counts(declared: Format, table: Table) -> dict[str, float]:
    return {
        kind: float(count)
        for kind in ("cases", "controls")
        for name in declared.signature
        if f"{{{kind}}}" in name
        for count in _filled(table, name).values()
    }


def _override(sources: Sources, usual: list[Part], table: Table, hints: Hints) -> Sources:
    """Put the user's columns in place of the format's. `usual` is its effect allele, if any."""
    given = {role: _given(role, name, table, hints) for role, name in hints.columns.items()}
    if usual and given.get("other_allele") == tuple(usual) and "effect_allele" not in given:
        raise InputError(
            f"{table.name}: {usual[0]} is this format's effect allele. Name the effect allele "
            f"too, in {hints.option('columns')}."
        )
    sources = dict(sources)
    if usual and given.get("effect_allele", tuple(usual)) != tuple(usual):
        # A frequency such as Freq1 stays with its allele, whatever the user now counts. One that
        # is named after the effect allele goes with the effect.
        follows = any(_OF_EFFECT_ALLELE.match(column_key(p.column)) for p in sources.get("eaf", ()))
        frequency = None if follows else sources.pop("eaf", None)
        sources.pop("allele_count", None)
        others = sources.get("other_allele", ())
        if frequency and others == given["effect_allele"]:
            sources["oaf"] = frequency
        sources["other_allele"] = (*others, *usual)
    taken = {part for parts in given.values() for part in parts}
    named = {role for role, parts in given.items() if parts}
    beaten = {role for rivals in _RIVALS if named & set(rivals) for role in rivals}
    left = {role: tuple(p for p in parts if p not in taken) for role, parts in sources.items()}
    merged = {role: parts for role, parts in left.items() if role not in beaten} | given
    return {role: merged[role] for role in ROLES if merged.get(role)}


def _given(role: str, name: str, table: Table, hints: Hints) -> tuple[Part, ...]:
    if role not in ROLES:
        raise InputError(
            f"{hints.option('columns')}: {role!r} is not a role; choose from {', '.join(ROLES)}."
        )
    if not name:
        return ()
    column = name if table.written.count(name) == 1 else table.find(column_key(name))
    if column is None:
        raise InputError(
            f"{table.name} has no column {name!r} for {role}. It has {listed(table.names, 40)}. "
            f"Correct {hints.option('columns')}."
        )
    return (Part(column),)


def _complete_alleles(sources: Sources, declared: Format, table: Table, hints: Hints) -> Sources:
    """Once the effect allele is known, so are its partner and whose frequency a column holds."""
    if "effect_allele" not in sources:
        return sources
    effect = sources["effect_allele"][0].column
    if "other_allele" not in sources and "other_allele" not in hints.columns:
        pairs = [pair for pair in _allele_pairs(declared, table) if len(pair) == 2]
        for pair in sorted(pairs, key=lambda pair: effect not in pair)[:1]:
            sources["other_allele"] = tuple(Part(column) for column in pair if column != effect)
    if {"eaf", "oaf"} & hints.columns.keys():
        return sources
    for allele, choice in declared.allele_frequencies.items():
        for role, owner in (("eaf", "effect_allele"), ("oaf", "other_allele")):
            owned = sources.get(owner) == tuple(map(Part, _present(table, allele)))
            if owned and (columns := _present(table, choice)):
                sources[role] = (Part(columns[0]),)
    return sources


def _allele_pairs(declared: Format, table: Table) -> list[list[str]]:
    return [_present(table, "|".join(pair)) for pair in declared.allele_pairs]


def _check_complete(reading: Reading, table: Table, hints: Hints) -> None:
    roles, option = reading.sources.keys(), hints.option("columns")
    has = f"It has {listed(table.names, 40)}."
    if "effect_allele" not in roles:
        alleles = max(_allele_pairs(reading.format, table), key=len, default=[])
        if alleles:
            raise InputError(
                f"{table.name}: which is the effect allele, "
                f"{' or '.join([*alleles, 'another'][:2])}? "
                "The header does not say, and a wrong guess would reverse every sign. Check the "
                f"study's documentation, then give {option} effect_allele=COLUMN."
            )
    needs = {
        "effect_allele": ("effect_allele",),
        "beta": ("beta", "odds_ratio", "hazard_ratio", "z"),
        "id": ("id", "position"),
    }
    for role, enough in needs.items():
        if not roles & set(enough):
            raise InputError(
                f"{table.name} has no column for the {ROLES[role]}. {has} "
                f"Name it with {option} {role}=COLUMN."
            )
