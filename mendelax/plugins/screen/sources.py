"""The files on one side of a screen, from what the user named, and what their headers show."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mendelax.errors import InputError
from mendelax.genetics.formats import Format
from mendelax.io.gwas.by_trait import Label, spelling
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.gwas.reading import Hints, choose_reading, recogniser
from mendelax.io.gwas.rows import TRAIT_ROLES
from mendelax.io.gwas.scans import Region
from mendelax.io.gwas.study import name_of_file
from mendelax.io.gwas.trait_column import doubt_about, with_trait_column
from mendelax.io.selection.studies import beside_file, distinguished, hints_for, parse_region
from mendelax.io.sources import as_polars, open_table
from mendelax.kernel.threads import ahead
from mendelax.plugins.screen.manifest import files_in, manifest_rows, open_manifest
from mendelax.runtime.catalogue import as_list
from mendelax.runtime.checksums import table_content

_HEADERS_AT_ONCE = 4
_FROM_A_MANIFEST = ("trait", "type", "n", "case_fraction", "build", "format", "columns")


class Place(NamedTuple):
    """Where a manifest says that an exposure's instruments lie."""

    region: Region | None = None
    gene: str | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """One file or frame.

    Attributes:
        name: That of its trait, if it has no trait column.
        long: It has a trait column, so what it holds is known only once it has been read.
        places: By trait, in `spelling`; the blank name stands for all of its traits.
        problem: Why it cannot be read.
        in_folder: It was found in a folder, not named.
        manifest: The file that listed it.
    """

    table: Any
    hints: Hints
    places: Mapping[str, Place] = field(default_factory=dict)
    name: str = ""
    long: bool = False
    problem: str | None = None
    in_folder: bool = False
    manifest: Path | None = None

    @property
    def path(self) -> Path | None:
        return self.table if isinstance(self.table, Path) else None

    def place(self, label: Label) -> Place | None:
        """None for a trait that was not asked for."""
        asked = (self.places.get(key) for key in (*filter(None, reversed(label.key)), ""))
        return next((each for each in asked if each is not None), None)

    def lacking(self, labels: Sequence[Label]) -> list[str]:
        """The traits that were asked for, and that are not among these."""
        found = {key for label in labels for key in label.key}
        return [name for name in self.places if name and name not in found]

    def as_record(self) -> dict[str, Any]:
        said = asdict(self.hints) | {"long": self.long or None, "side": None}
        said["places"] = {k: v for k, v in self.places.items() if k or any(v)}
        return {name: value for name, value in said.items() if value not in (None, {})}


def sources_of(
    given: Any,
    side: str,
    options: GwasOptions,
    formats: Mapping[str, Format],
    out: Path,
    of_genes: bool,
) -> list[Source]:
    """`given` holds files, folders, manifests and frames, or is a dict of files by trait name.

    `of_genes` says that the traits are genes or their products.
    """
    survey = partial(_surveyed, formats=formats, of_genes=of_genes)
    named = _named(given, hints_for(options, side, 0, 1), out)
    sources: list[Source] = []
    for source in ahead(survey, named, _HEADERS_AT_ONCE):
        if not (source.problem and (manifest := open_manifest(source.table))):
            sources.append(source)
        # One that lies among its files would list them a second time.
        elif not source.in_folder:
            rows = enumerate(manifest_rows(manifest), start=1)
            listed = (_from_row(row, number, source, options) for number, row in rows)
            sources += ahead(survey, listed, _HEADERS_AT_ONCE)
    if not sources:
        raise InputError(
            f"There are no {side}s. Give files, a folder that has some, or a manifest."
        )
    if all(source.problem for source in sources):
        hint = " If it is a manifest, it needs a column called file." * (len(sources) == 1)
        raise InputError(f"No {side} can be read. {sources[0].problem}{hint}")
    return _each_file_once(sources)


def input_contents(sources: Sequence[Source]) -> dict[str, Any]:
    """What the run's record takes checksums of."""
    contents = {}
    for number, source in enumerate(sources, start=1):
        name = f"{source.hints.side} {number} {source.path.name if source.path else 'frame'}"
        contents[name] = table_content(source.table)
        if source.manifest:
            contents[f"{source.hints.side} manifest {source.manifest.name}"] = source.manifest
        if source.path and (facts := Path(f"{source.path}-meta.yaml")).is_file():
            contents[f"{name}-meta.yaml"] = facts
    return contents


def distinct_names(names: Sequence[str], paths: Sequence[Path | None]) -> list[str]:
    """Traits of one name are told apart by their files, then their folders, then by number."""

    def by_path(depth: int, k: int, _: str) -> str:
        path = paths[k]
        return beside_file(names[k], "/".join(path.parts[-depth:]) if path else names[k])

    return distinguished(names, partial(by_path, 1), partial(by_path, 2))


def _named(given: Any, hints: Hints, out: Path) -> Iterator[Source]:
    by_name = isinstance(given, Mapping) and all(
        isinstance(each, str | os.PathLike) or hasattr(each, "columns") for each in given.values()
    )
    for name, each in given.items() if by_name else ((None, each) for each in as_list(given)):
        own = replace(hints, trait=str(name)) if by_name else hints
        if not isinstance(each, str | os.PathLike):
            yield Source(as_polars(each), own)
        elif (path := Path(each).expanduser().absolute()).is_dir():
            if path.resolve() == out.resolve():
                raise InputError(f"{each} holds the {hints.side}s. Name another folder for --out.")
            yield from (Source(file, own, in_folder=True) for file in files_in(path, out))
        else:
            yield Source(path, own)


def _from_row(
    row: Mapping[str, Any], number: int, manifest: Source, options: GwasOptions
) -> Source:
    side = manifest.hints.side
    try:
        said = {f"{side}_{name}": row[name] for name in _FROM_A_MANIFEST if name in row}
        hints = hints_for(replace(options, **said), side, 0, 1)
        region = parse_region(row["region"]) if "region" in row else None
    except InputError as error:
        where = manifest.path or "The manifest"
        raise InputError(f"{where}, data row {number}: {error}") from None
    return Source(row["file"], hints, {"": Place(region, row.get("gene"))}, manifest=manifest.path)


def _surveyed(source: Source, formats: Mapping[str, Format], of_genes: bool) -> Source:
    hints, place = source.hints, source.places.get("", Place())
    try:
        table = open_table(source.table, recogniser(formats, hints), f"the {hints.side}'s frame")
        usual = choose_reading(table, formats, hints)
        reading, doubtful = with_trait_column(table, usual, hints)
        if doubtful and not of_genes:
            raise InputError(doubt_about(doubtful, table, hints))
        if doubtful or reading is not usual:
            column = doubtful or reading.columns(["trait"])[0]
            hints = replace(hints, columns={**hints.columns, "trait": column})
            reading = choose_reading(table, formats, hints)
    except (InputError, PermissionError) as error:
        name = name_of_file(source.path, None, hints)
        return replace(source, name=name, places={"": place}, problem=str(error))
    source = replace(source, name=name_of_file(table.path, reading, hints), places={"": place})
    if reading.column_set or not reading.columns(TRAIT_ROLES):
        return source
    places = {spelling(hints.trait or ""): place}
    name = name_of_file(table.path, reading, whole := replace(hints, trait=None))
    return replace(source, hints=whole, places=places, name=name, long=True)


def _each_file_once(sources: Sequence[Source]) -> list[Source]:
    """Rows that pick traits from one long file share a pass, and a repeat counts once."""
    merged: dict[object, Source] = {}
    for source in sources:
        where = os.path.realpath(source.path) if source.path else id(source.table)
        # A trait that is asked for again, in another region, takes another pass.
        for turn in itertools.count():
            first = merged.setdefault(key := (where, repr(source.hints), turn), source)
            if all(first.places.get(name, own) == own for name, own in source.places.items()):
                break
        merged[key] = replace(first, places={**first.places, **source.places})
    return list(merged.values())
