"""Reading a cohort, in one pass, and the map of its instruments."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl
from jaxtyping import Float

from mendelax.errors import InputError
from mendelax.findings import Finding, Findings, doubt, note, routine
from mendelax.genetics.formats import column_key
from mendelax.io import phenotypes
from mendelax.io.cells import decimal_mark, label, not_a_number, parse_numbers
from mendelax.io.files import existing_file
from mendelax.io.sources import Table, open_table
from mendelax.io.tables import all_rows, check_no_summary, headerless
from mendelax.io.text import whole_text
from mendelax.options import FilePath, TableSource
from mendelax.plugins.network.moments import InstrumentMap, Moments, Names, numbered
from mendelax.plugins.network.people import CohortEstimate, RunningSums
from mendelax.text_lists import listed, split_list

_ROWS_AT_ONCE = 1 << 14
LONGEST_JSON = 250_000_000
_TRAIT_KEYS = ("trait", "exposure", "phenotype", "gene")
_INSTRUMENT_KEYS = ("instrument", "variant", "snp", "rsid")
# As in 1.0, 1,00 or the 1.000e+00 that NumPy writes.
_NEEDLESS_ZEROS = re.compile(r"(?<=^[01])([.,]0*)?(e[+-]?0+)?$")
_BINARY = {"0": False, "1": True, "false": False, "true": True}

MapSource = TableSource | np.ndarray | Sequence[Sequence[int]]


def read_cohort(
    cohort: TableSource | np.ndarray | None,
    roles: Mapping[str, object],
    findings: Findings,
    use_incomplete: bool = True,
) -> Moments:
    """Read a table with a row per person.

    Args:
        cohort: A path or a frame. Without one, each role is an array or a frame of its own.
        roles: The "traits", "instruments" and "covariates", and any "weights": names, in a list or
            with commas.
        findings: Where to note missing values.
        use_incomplete: Keep the people who lack some values.

    Returns:
        The second moments of the centred variables, with no map.
    """
    if isinstance(cohort, np.ndarray) and roles["traits"] is None:
        cohort, roles = None, {**roles, "traits": cohort}
    if cohort is None:
        cohort, roles = _side_by_side(roles)
    asked = Names(*(_names(role, roles[role]) for role in Names._fields))
    weights = _names("weights", roles.get("weights"))
    table = open_table(cohort, set(map(column_key, asked.all + weights)).__contains__)
    if not asked.traits:
        raise InputError(
            f"Name the traits with --traits; {table.name} has {listed(table.names)}.", "bad-option"
        )
    asked.check(table.name)
    # Two spellings may turn out to name one column.
    columns = Names(*(tuple(_column(table, name) for name in names) for names in asked))
    columns.check(table.name)

    weights = tuple(_column(table, name) for name in weights)
    if len(weights) > 1 or set(weights) & set(columns.all):
        raise InputError("Give --weights one column, which has no other role.", "bad-option")

    width, unweighted = len(asked.all), 0
    with RunningSums(width, len(asked.traits), use_incomplete) as sums:
        for block in _blocks(table, columns.all + weights, columns.traits, findings):
            weight = block[:, width] if weights else np.ones(len(block))
            if (weight < 0).any():
                raise InputError(
                    f"{table.name}: {weights[0]} has a negative weight. Give the inverse of each "
                    "person's chance of being sampled.",
                    "bad-weights",
                )
            unweighted += int((~(weight > 0)).sum())
            sums.add(block[:, :width], weight)
        _check_overlap(table.name, asked, sums, unweighted)
        estimate = sums.estimate()
    findings.add(*_cohort_findings(asked, sums, estimate, unweighted))
    return Moments(
        table.name, asked, estimate.effective_size, estimate.covariance, people=sums.used
    )


def _check_overlap(source: str, names: Names, sums: RunningSums, unweighted: int) -> None:
    """Refuse a cohort in which some covariance of a trait was never seen."""
    trait, other = np.unravel_index(sums.together.argmin(), sums.together.shape)
    if sums.together[trait, other]:
        return
    if not sums.people:
        cause = "a header but no rows"
    elif unweighted == sums.people:
        cause = "no weight above zero"
    elif not sums.used or sums.missing.max() == sums.people:
        cause = f"no row with every value; {_most_missing(names, sums)}"
    else:
        cause = f"no row with both {names.all[trait]} and {names.all[other]}"
    raise InputError(
        f"{source} has {cause}. Fill them in, or choose other columns.", "too-few-people"
    )


def _cohort_findings(
    names: Names, sums: RunningSums, estimate: CohortEstimate, unweighted: int
) -> Iterator[Finding]:
    worst = _most_missing(names, sums)
    if unweighted:
        message = f"Dropped {unweighted:,} of {sums.people:,} people whose weight is missing or 0."
        yield note("people-dropped", message)
    if dropped := sums.people - sums.used - unweighted:
        message = f"Dropped {dropped:,} of {sums.people:,} people with missing values; {worst}."
        yield note("people-dropped", message)
    if incomplete := sums.used - sums.complete:
        message = (
            f"Used {incomplete:,} people who lack some values, on the premise that these are "
            f"missing at random given the rest; {worst}."
        )
        yield note("missing-values", message)
    if estimate.effective_size != sums.used:
        message = f"The {sums.used:,} people count as {estimate.effective_size:,} in the intervals."
        yield routine("effective-size", message)
    if not estimate.converged:
        message = (
            "too many values are missing: leave out the emptiest column, or use --missing drop"
        )
        yield doubt("too-much-missing", message)


def _most_missing(names: Names, sums: RunningSums) -> str:
    return f"{names.all[sums.missing.argmax()]} lacks the most ({sums.missing.max():,})"


def _names(role: str, given: object) -> tuple[str, ...]:
    if given is None or isinstance(given, str):
        return tuple(split_list(given))
    is_list = isinstance(given, Iterable) and not hasattr(given, "columns")
    names = list(given) if is_list else [given]  # type: ignore[call-overload]
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            f"With a cohort, {role} are names of its columns. Give arrays without one.",
            "bad-option",
        )
    return tuple(split_list(names))


def _side_by_side(
    roles: Mapping[str, object],
) -> tuple[dict[str, np.ndarray], dict[str, tuple[str, ...]]]:
    """From an array or a frame for each role, one table and the names of each role's columns."""
    columns: dict[str, np.ndarray] = {}
    names: dict[str, tuple[str, ...]] = dict.fromkeys(roles, ())
    for role, given in roles.items():
        if given is None:
            continue
        values = np.asarray(given)
        if values.ndim not in (1, 2) or values.dtype.kind in "US":
            raise InputError(
                f"Give the cohort that holds the {role}, or an array of their values.", "bad-option"
            )
        values = values[:, None] if values.ndim == 1 else values
        names[role] = tuple(map(str, getattr(given, "columns", numbered(role, values.shape[1]))))
        columns |= dict(zip(names[role], values.T, strict=True))
    return columns, names


def _column(table: Table, name: str) -> str:
    found = name if table.written.count(name) == 1 else table.find(column_key(name))
    if found is None:
        raise InputError(
            f"{table.name} has no column {name!r}; it has {listed(table.names)}. Check the names.",
            "missing-column",
        )
    return found


def _blocks(
    table: Table, columns: Sequence[str], traits: Sequence[str], findings: Findings
) -> Iterator[Float[np.ndarray, "person variable"]]:
    """The values, some rows at a time, with NaN for any that is missing."""
    names, diseases = np.array(columns), _plink_diseases(table, traits)
    is_disease, has_code = np.isin(names, diseases), np.zeros(len(names), bool)
    for frame in _numbers(table, columns):
        for rows in frame.iter_slices(_ROWS_AT_ONCE):
            # In NumPy, since asking each of thousands of columns in turn slows reading by a third.
            block = rows.to_numpy(writable=True)
            coded = block == phenotypes.MISSING_CODE
            has_code |= coded.any(axis=0)
            coded[:, is_disease] |= block[:, is_disease] == 0
            block[coded] = np.nan
            yield block
    findings.add(
        phenotypes.missing_code_note(table.name, names[has_code].tolist()),
        phenotypes.plink_disease_note(table.name, diseases),
    )


def _numbers(table: Table, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Some columns as finite numbers or null, in batches."""
    mark, above = decimal_mark(table.sample()), 0
    last = pl.DataFrame()
    for frame, _ in table.batches():
        parsed = []
        for name in columns:
            values, bad = parse_numbers(frame[name], mark)
            if bad is None and values.is_infinite().any():
                bad = values.is_infinite().arg_true()[0]
            if bad is not None:
                position = f"data row {above + bad + 1}"
                raise not_a_number(table.name, name, position, str(frame[name][bad]))
            parsed.append(values)
        above += frame.height
        # A file's last line may come as a batch of its own.
        last = pl.concat([last.tail(_ROWS_AT_ONCE), frame]) if last.width else frame
        yield pl.DataFrame(parsed)
    check_no_summary(table, last)


def _plink_diseases(table: Table, traits: Sequence[str]) -> list[str]:
    """The traits in which 0 means missing. A first batch is enough to rule out a measurement."""
    if not phenotypes.has_plink_header(table.written):
        return []
    seen = {name: pl.Series(name, [], pl.Float64) for name in traits}
    for frame in _numbers(table, traits):
        seen = {name: values.append(frame[name]).unique() for name, values in seen.items()}
        # A disease has at most three codes, besides -9.
        if not (seen := {name: values for name, values in seen.items() if values.count() <= 4}):
            break
    return [name for name, values in seen.items() if phenotypes.is_plink_disease(values)]


def read_map(source: MapSource, names: Names) -> InstrumentMap:
    """Read which instruments may act on which traits.

    Args:
        source: A path or frame with the columns `trait` and `instrument`, or with a matrix of 0 and
            1; such a matrix as an array; or a dict from each trait to its instruments.
        names: The traits and instruments, which give the order of the rows and columns.

    Returns:
        True where an effect is allowed.
    """
    if isinstance(source, np.ndarray | list | tuple):
        return binary_map("map", source, names)
    if isinstance(source, Mapping) and not set(source) & set(_TRAIT_KEYS):
        lists = {
            key: split_list(each) if isinstance(each, str) else each for key, each in source.items()
        }
        return _from_pairs("map", [(key, one) for key in lists for one in lists[key]], names)
    if isinstance(source, str | os.PathLike) and str(source).lower().endswith(".json"):
        content = read_json(source)
        content = content.get("D", content) if isinstance(content, dict) else content
        return read_map(content if isinstance(content, dict | list) else [], names)
    known = {*_TRAIT_KEYS, *_INSTRUMENT_KEYS, *map(column_key, names.all)}
    table = headerless(source, _are_binary) or open_table(source, known.__contains__, "map")
    frame = all_rows(table).select(label(pl.all()))
    trait, instrument = table.find(*_TRAIT_KEYS), table.find(*_INSTRUMENT_KEYS)
    if trait and instrument:
        return _from_pairs(table.name, frame.select(trait, instrument).rows(), names)
    return _from_matrix(table, frame, names)


def read_json(source: FilePath) -> object:
    """The content of a JSON file."""
    text = whole_text(path := existing_file(source), LONGEST_JSON)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not JSON ({error}). Correct it, or save it again.", "not-json"
        ) from None


def binary_map(source: str, values: object, names: Names) -> InstrumentMap:
    """Check a map that is already in the order of the traits and instruments."""
    cells, shape = np.array(values, object), (len(names.traits), len(names.instruments))
    if cells.shape != shape:
        raise InputError(
            f"{source}: the instrument map has the shape {cells.shape}. Give it a row for each of "
            f"the {shape[0]} traits and a column for each of the {shape[1]} instruments.",
            "bad-map",
        )
    words = [_NEEDLESS_ZEROS.sub("", str(cell).lower()) for cell in cells.flat]
    if wrong := [word for word in words if word not in _BINARY]:
        raise InputError(
            f"{source}: the instrument map holds {wrong[0][:40]!r}. Write 0 or 1.", "bad-map"
        )
    if not (allowed := np.reshape([_BINARY[word] for word in words], shape)).any():
        raise InputError(
            f"{source}: the instrument map is all 0. Put 1 where an effect is allowed.", "bad-map"
        )
    return allowed


def _are_binary(cells: list[str]) -> bool:
    return all(_NEEDLESS_ZEROS.sub("", cell.lower()) in _BINARY for cell in cells)


def _position_of(name: object, among: Sequence[str]) -> int | None:
    """Where a name is, as written or else but for case and punctuation."""
    if name in among:
        return among.index(name)
    keys, key = [column_key(each) for each in among], column_key(str(name))
    return keys.index(key) if keys.count(key) == 1 else None


def _from_pairs(source: str, pairs: Sequence[tuple[object, ...]], names: Names) -> InstrumentMap:
    allowed = np.zeros((len(names.traits), len(names.instruments)), int)
    for pair in pairs:
        positions = []
        for role, name, among in zip(("traits", "instruments"), pair, names, strict=False):
            if (position := _position_of(name, among)) is None:
                raise InputError(
                    f"{source} names {name!r}, which is not among the {role} ({listed(among)}). "
                    "Use the same names, or remove that row.",
                    "bad-map",
                )
            positions.append(position)
        allowed[*positions] = 1
    return binary_map(source, allowed, names)


def _from_matrix(table: Table, frame: pl.DataFrame, names: Names) -> InstrumentMap:
    """Rows and columns are matched by name where they have any, either way round."""
    frame = frame.select(column for column in frame if column.count())
    cells, columns = frame.to_numpy(), frame.columns
    rows: list[str] = []
    # The first column may hold the rows' names, or the row numbers that R writes.
    if any(_position_of(cell, names.all) is not None for cell in cells[:, 0]):
        cells, rows, columns = cells[:, 1:], list(cells[:, 0]), columns[1:]
    elif list(cells[:, 0]) == [str(row + 1) for row in range(len(cells))]:
        cells, columns = cells[:, 1:], columns[1:]
    if any(_position_of(column, names.traits) is not None for column in columns):
        cells, rows, columns = cells.T, columns, rows
    for axis, (labels, among) in enumerate(((rows, names.traits), (columns, names.instruments))):
        positions = [_position_of(name, labels) for name in among]
        if None not in positions:
            cells = cells.take(np.array(positions), axis)
        elif any(position is not None for position in positions):
            raise InputError(
                f"{table.name} lacks {among[positions.index(None)]!r}, or has it twice. Give the "
                "map one row per trait and one column per instrument.",
                "bad-map",
            )
        elif not all(map(_is_placeholder, labels)):
            raise InputError(
                f"{table.name} names {listed(labels, 5)} where {listed(among, 5)} were expected. "
                "Use the same names, or give the two columns `trait` and `instrument`.",
                "bad-map",
            )
    return binary_map(table.name, cells, names)


def _is_placeholder(name: str) -> bool:
    """A name that a program gave to a column that had none."""
    return column_key(name).rstrip("0123456789") in ("", "v", "column")
