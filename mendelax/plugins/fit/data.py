"""From what users pass as data to the data sets that any model takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Finding, Findings, doubt, note
from mendelax.genetics.instruments import Pairs
from mendelax.io.cells import respellings
from mendelax.io.cohort_checks import StrayCodes
from mendelax.io.selection.doubts import saved_doubts
from mendelax.io.tables import read_table
from mendelax.kernel.data import DataSets, identities_of
from mendelax.kernel.groups import is_missing, numbered
from mendelax.kernel.method import Method
from mendelax.kernel.numpyro_model import NumPyroModel
from mendelax.plugins.fit.columns import columns_of, name_of, table_columns
from mendelax.plugins.methods import data_sets, load_pairs, obstacle, usable
from mendelax.text_lists import listed

_GENOTYPE = re.compile(r"geno|dosage|snp|^rs\d|^g_?\d*$", re.IGNORECASE)
# So many of a group's rows in another case are more than a slip.
_FEWEST_RECASED, _LEAST_RECASED_SHARE = 5, 0.2


@dataclass(frozen=True)
class FitData:
    """What a method is fitted to.

    Attributes:
        pairs: For an MR method, the instruments that the sets were made of.
        doubts: What was noticed as each set was read, by the set's position.
    """

    sets: DataSets
    pairs: Pairs | None = None
    doubts: Sequence[tuple[int, Finding]] = field(default_factory=list)


def separate_sets(method: Method, sources: Sequence[Any], findings: Findings) -> FitData:
    """A data set per source, identified by its place in the list."""
    if hasattr(method, "mr"):
        return _instruments(method, sources, np.arange(len(sources), dtype=np.uint64), findings)
    each = [columns_of(method, source) for source in sources]
    if isinstance(method, NumPyroModel) and (constants := _beside_the_rows(each)):
        # These may refer to rows by position, so none can be dropped.
        return FitData(_without_codes(method, DataSets.of(each, constants), findings))
    sets = DataSets.of(each)
    return FitData(_without_missing(method, sets, findings))


def grouped_sets(
    method: Method, source: Any, by: str, findings: Findings
) -> tuple[FitData, pl.Series]:
    """A data set per value of the column `by`, identified by that value; and the values."""
    frame = read_table(source, expected=(by, *method.columns, *method.optional_columns))
    if by not in frame.columns:
        raise InputError(f"{name_of(source)} has no column {by!r}; it has {listed(frame.columns)}.")
    if unlabelled := frame[by].null_count():
        message = f"Dropped {unlabelled:,} of {frame.height:,} rows with no {by}."
        findings.add(note("rows-dropped", message))
    alike = _spelled_alike(frame[by], findings)
    groups = (
        frame.select(label=alike, row=pl.int_range(pl.len()))
        .drop_nulls()
        .group_by("label", maintain_order=True)
        .agg("row")
    )
    if groups.is_empty():
        raise InputError(f"{name_of(source)} has no values in the column {by!r}.")
    labels, rows = groups["label"].alias(by), groups["row"]
    identities = identities_of(labels.to_list())
    doubts = _pooling_doubts(frame[by], rows) if labels.dtype == pl.String else []
    if hasattr(method, "mr"):
        frame = frame.with_columns(alike)
        data = _instruments(method, [frame[each] for each in rows], identities, findings)
        return replace(data, doubts=[*data.doubts, *doubts]), labels
    order = rows.explode().to_numpy()
    columns = table_columns(method, frame if by in method.columns else frame.drop(by), source)
    sizes = rows.list.len().to_numpy().astype(int)
    sets = DataSets({name: values[order] for name, values in columns.items()}, sizes, identities)
    return FitData(_without_missing(method, sets, findings), doubts=doubts), labels


def _spelled_alike(labels: pl.Series, findings: Findings) -> pl.Series:
    """With one spelling for labels such as `liver` and `Liver`, which would split a data set."""
    others = respellings(labels) if labels.dtype == pl.String else {}
    if not others:
        return labels
    merged = listed([f"{own!r} as {first!r}" for own, first in others.items()], 5)
    findings.add(note("labels-respelled", f"In the column {labels.name!r}, read {merged}."))
    return labels.replace(others)


def _pooling_doubts(labels: pl.Series, rows: pl.Series) -> list[tuple[int, Finding]]:
    """For the groups that may be two, as the genes `APOE` and `Apoe` are, by position."""
    if labels.drop_nulls().n_unique() == len(rows):
        return []
    members = rows.to_frame("row").with_row_index("group").explode("row")
    cased = labels.gather(members["row"]).str.replace_all(r"[\s.]", "")
    counts = members.with_columns(label=cased).group_by("group", "label", maintain_order=True).len()
    total, recased = pl.col("len").sum(), pl.col("len").sum() - pl.col("len").max()
    mixed = counts.group_by("group", maintain_order=True).agg(
        "label", many=(recased >= _FEWEST_RECASED) & (recased >= _LEAST_RECASED_SHARE * total)
    )
    message = "{} were pooled: spell them alike if they are one group, and else rename one"
    return [
        (group, doubt("labels-pooled", message.format(listed(spellings))))
        for group, spellings in mixed.filter("many")["group", "label"].rows()
    ]


def _instruments(
    method: Method, sources: Sequence[Any], identities: np.ndarray, findings: Findings
) -> FitData:
    """For an MR method, each source is read as `mr` reads a table."""
    instruments, doubts = [], []
    for position, source in enumerate(sources):
        found = Findings(quiet=True)
        pair = load_pairs(source, found, methods=[method])
        if len(pair) != 1:
            raise InputError(f"{name_of(source)} holds {len(pair)} exposure-outcome pairs. Use mr.")
        instruments.append(pair[0])
        doubts += [(position, each) for each in found.input_doubts]
        doubts += [(position, each) for _, each in saved_doubts(source, pair)]
        findings.add(*(each for each in found if each.severity != "doubt"))
    pairs = Pairs.of(instruments)
    if reason := obstacle(method, pairs):
        raise InputError(f"{type(method).__name__} {reason}.")
    pairs = usable(pairs, findings)
    return FitData(replace(data_sets(method, pairs), identities=identities), pairs, doubts)


def _beside_the_rows(each: Sequence[dict[str, np.ndarray]]) -> set[str]:
    """The arrays that are shorter than the longest, such as a covariate of each group."""
    lengths = [{name: len(values) for name, values in one.items() if values.ndim} for one in each]
    return {name for one in lengths for name, own in one.items() if own < max(one.values())}


def _without_codes(method: Method, sets: DataSets, findings: Findings) -> DataSets:
    """With NaN in place of codes for a missing value, such as -999."""
    columns = dict(sets.columns)
    for name, values in sets.columns.items():
        if name in method.groups or values.dtype.kind not in "iuf" or not values.size:
            continue
        block = values.reshape(len(values), -1).astype(float)
        names = [name] if values.ndim == 1 else [f"{name}[{k + 1}]" for k in range(block.shape[1])]
        codes = StrayCodes(genotypes=bool(_GENOTYPE.search(name)))
        codes.blank_in_parts(block, names, sets.sizes.tolist())
        if found := codes.note(""):
            findings.add(found)
            columns[name] = block.reshape(values.shape)
    return replace(sets, columns=columns)


def _without_missing(method: Method, sets: DataSets, findings: Findings) -> DataSets:
    sets = _without_codes(method, sets, findings)
    # A function's `y=None` is optional as a whole, and not row by row.
    may_lack = method.optional_columns
    if isinstance(method, NumPyroModel):
        may_lack = method.handles_missing(sets)
    complete = np.ones(sets.sizes.sum(), dtype=bool)
    for name, values in sets.columns.items():
        if name not in may_lack:
            complete &= ~is_missing(values)
    if complete.all():
        return sets
    share = f"{(~complete).sum():,} of {len(complete):,}"
    kept = sets.keep(complete)
    if isinstance(method, NumPyroModel) and method.depends_on_order(kept):
        message = (
            f"{share} rows have a missing or infinite value. They cannot be dropped, as "
            f"{method.written_as.__name__} depends on the rows' order. Mask or impute them in it."
        )
        if not (whole := kept.sizes == sets.sizes).any():
            raise InputError(message, "missing-values")
        findings.add(note("missing-values", f"{message} Their data sets were not fitted."))
        return sets.keep(np.repeat(whole, sets.sizes))
    findings.add(note("rows-dropped", f"Dropped {share} rows for a missing or infinite value."))
    return kept


def with_numbered_text(method: Method, sets: DataSets, findings: Findings) -> DataSets:
    """Number the text that names no `groups`, alike in all the sets. Note how text was read."""
    columns = dict(sets.columns)
    for column, values in sets.columns.items():
        if values.dtype == object and (
            alike := respellings(pl.Series(values.tolist(), dtype=pl.String))
        ):
            pairs = listed([f"{own!r} and {first!r}" for own, first in alike.items()], 5)
            message = f"In {column!r}, {pairs} were taken as different. If not, spell them alike."
            findings.add(note("groups-alike", message))
        if values.dtype == object and column not in method.groups and not is_missing(values).any():
            columns[column], names = numbered(values)
            order = listed([f"{name} as {number}" for number, name in enumerate(names)], 10)
            findings.add(note("text-numbered", f"In the column {column!r}, read {order}."))
    return replace(sets, columns=columns)
