"""Opening the results that a run saved."""

import zipfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings, note
from mendelax.io.tsv import from_tsv
from mendelax.kernel.registry import Registry
from mendelax.options import FilePath
from mendelax.runtime.archive import read_archive
from mendelax.runtime.catalogue import commands_with
from mendelax.runtime.options import Plugins
from mendelax.runtime.output import FORMAT_VERSION, RECORD, Record, read_record, unfinished_runs
from mendelax.runtime.result import ARCHIVE, Result
from mendelax.runtime.store import Store, read_chunk
from mendelax.text_lists import listed

# Labels stay text even where all of them look like numbers, as biobanks' trait codes do.
_LABELS = r"^(exposure\d*|outcome|trait|variant|chromosome|region|method|parameter|status|sampler)$"


@dataclass(frozen=True, eq=False, repr=False)
class SavedTables(Result):
    """The tables in a folder whose result cannot be made whole again. It is a view of them."""

    @cached_property
    def table(self) -> pl.DataFrame:
        return self._read(self._files["results"])

    def side_tables(self) -> dict[str, pl.DataFrame | None]:
        return {name: self._read(path) for name, path in self._files.items() if name != "results"}

    def save(self, folder: FilePath, overwrite: bool = False) -> None:
        raise InputError(f"Only the tables in {self.folder} were loaded. Copy the folder instead.")

    def report(self) -> str:
        assert self.folder is not None
        return (self.folder / "report.html").read_text(encoding="utf-8")

    @property
    def _files(self) -> dict[str, Path]:
        assert self.folder is not None
        paths = (self.folder / name for name in self.record["files"] if Path(name).name == name)
        return {path.stem: path for path in paths if path.suffix in (".tsv", ".parquet")}

    @staticmethod
    def _read(path: Path) -> pl.DataFrame:
        if path.suffix == ".parquet":
            return pl.read_parquet(path, glob=False)
        text = from_tsv(path)
        return text.with_columns(map(_typed, text.select(pl.exclude(_LABELS))))


@dataclass(frozen=True, eq=False, repr=False)
class StoredChunks(SavedTables):
    """What an unfinished run has stored. Its `table` lists the others, which may be large."""

    @cached_property
    def table(self) -> pl.DataFrame:
        rows = [(name, len(files)) for name, files in self._chunks.items()]
        return pl.DataFrame(rows, {"table": pl.String, "chunks": pl.Int64}, orient="row")

    def side_tables(self) -> dict[str, pl.DataFrame | None]:
        return {name: self.rows(name) for name in self._chunks}

    def rows(self, name: str) -> pl.DataFrame:
        """One of the tables that `table` lists, from every chunk, with each row's `from_chunk`."""
        if name not in self._chunks:
            raise InputError(f"There is no table {name!r}; choose from {listed(self._chunks)}.")
        parts = []
        for path, member in self._chunks[name]:
            try:
                part = read_chunk(path, member)[member]
            except zipfile.BadZipFile as error:
                raise InputError(f"{path} is damaged ({error}). Move it away.") from None
            parts.append(part.with_columns(from_chunk=pl.repeat(int(path.stem), len(part))))
        return pl.concat(parts, how="diagonal_relaxed")

    def report(self) -> str:
        raise InputError(f"The run in {self.folder} is unfinished, so it has no report.")

    @cached_property
    def _chunks(self) -> dict[str, list[tuple[Path, str]]]:
        """For each `STAGE/NAME`, the files that hold a part of it, and its name in them."""
        assert self.folder is not None
        found: dict[str, list[tuple[Path, str]]] = {}
        for path in Store(self.folder).finished():
            stage = path.parent.relative_to(self.folder).as_posix()
            with zipfile.ZipFile(path) as archive:
                for member in archive.namelist():
                    found.setdefault(f"{stage}/{member}", []).append((path, member))
        return found


def load(folder: FilePath, plugins: Plugins = ()) -> Any:
    """Open a saved result, without fitting anything.

    Args:
        folder: The `out` of a run, or a folder that `Result.save` wrote.
        plugins: The plugin that has the run's command, if that is not installed.

    Returns:
        What the command returned. For a folder of mendelax 0.1 or 0.2, or of a command that is not
        registered, it is a `Result` that has only `table`, `tables`, `record` and `report`. For an
        unfinished run, `table` lists what its finished chunks hold, `tables` has all their rows,
        and `rows(name)` reads just one of those tables.
    """
    path = Path(folder).expanduser().absolute()
    if not (record := read_record(path)).get("finished"):
        return _stored_chunks(path, record)
    _check_whole(path, record)
    registry = commands_with(plugins)
    if (kind := _result_class(record, registry)) is None:
        version, findings = record["versions"]["mendelax"], Findings()
        findings.add(*registry.faults)
        cause = (
            f"mendelax {version} wrote it; the changelog says which results to repeat"
            if record["format_version"] < FORMAT_VERSION
            else f"no plugin has its command, {record['command']}"
        )
        findings.add(note("tables-only", f"Only the tables in {path} are loaded, as {cause}."))
        return SavedTables(finding_list=tuple(findings), record=record, folder=path)
    try:
        result = read_archive(path / ARCHIVE, kind)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path / ARCHIVE} is damaged ({error}). Run it again.") from None
    kept = {key: value for key, value in record.items() if key not in ("files", "finished")}
    return replace(result, record=kept).saved_in(path)


def _stored_chunks(path: Path, record: Record) -> StoredChunks:
    """The unfinished run in a folder, which may also be the very place of its chunks."""
    begun = {path: record} if "layout_version" in record else unfinished_runs(path)
    if not (begun := {place: each for place, each in begun.items() if each}):
        raise InputError(
            f"{path} holds no finished run: it has no {RECORD} that says so. If a run was stopped "
            "there, give the same command again."
        )
    if len(begun) > 1:
        runs = (f"{place} (by {each['versions']['mendelax']})" for place, each in begun.items())
        raise InputError(f"{path} holds several unfinished runs. Load one: {', '.join(runs)}.")
    [(place, record)], findings = begun.items(), Findings()
    _check_format(place, record)
    message = (
        f"This run of mendelax {record['versions']['mendelax']} is unfinished. Its tables are its "
        "finished chunks as they were stored, whose statuses lack the checks of the whole run. "
        "Give the same command again for results."
    )
    findings.add(note("unfinished-run", message, str(path)))
    return StoredChunks(finding_list=tuple(findings), record=record, folder=place)


def _check_format(path: Path, record: Record) -> None:
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"mendelax {record['versions']['mendelax']} wrote {path}. Upgrade to it.")


def _check_whole(path: Path, record: Record) -> None:
    _check_format(path, record)
    needed = (name for name in record["files"] if not name.endswith((".html", ".svg")))
    if missing := next((name for name in needed if not (path / name).exists()), None):
        raise InputError(f"{path} has lost {missing}. Give the same command again.")


def _result_class(record: Record, registry: Registry) -> type[Result] | None:
    """The plugin that registered the command has the class among its names."""
    entry = registry.commands.get(record["command"])
    kind = entry and getattr(entry.plugin, record.get("result", ""), None)
    return kind if isinstance(kind, type) and issubclass(kind, Result) else None


def _typed(text: pl.Series) -> pl.Series:
    """A column of a TSV file, as the type that it was written from."""
    filled = text.drop_nulls()
    if len(filled) and filled.is_in(["TRUE", "FALSE"]).all():
        return text == "TRUE"
    whole = filled.cast(pl.Int64, strict=False)
    if len(filled) and not whole.null_count():
        return text.cast(pl.Int64) if (whole.cast(pl.String) == filled).all() else text
    return text if filled.cast(pl.Float64, strict=False).null_count() else text.cast(pl.Float64)
