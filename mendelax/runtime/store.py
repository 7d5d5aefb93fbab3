"""The finished chunks of an unfinished run, on disk.

Chunk 7 of a stage is `STAGE/000007.zip`, with an Arrow file for each of its tables. A chunk appears
whole or not at all, and whoever computes it gets the same tables, so writers need no lock.
"""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mendelax.kernel.files import write_whole

if TYPE_CHECKING:
    import polars as pl

Tables = Mapping[str, "pl.DataFrame"]


@dataclass(frozen=True)
class Store:
    path: Path

    def has(self, stage: str, number: int) -> bool:
        # A file that a power cut left short lacks the directory at its end.
        return zipfile.is_zipfile(self._file(stage, number))

    def put(self, stage: str, number: int, tables: Tables) -> None:
        write_whole(self._file(stage, number), partial(_write, tables))

    def get(self, stage: str, number: int, *names: str) -> Tables:
        """The named tables, or all."""
        path = self._file(stage, number)
        try:
            return read_chunk(path, *names)
        except zipfile.BadZipFile as error:
            path.unlink()
            raise OSError(
                f"{path} was damaged ({error}), and has been removed. Run the same command again."
            ) from None

    def each(self, stage: str, count: int, name: str) -> Iterator["pl.DataFrame"]:
        """One table of each of a stage's chunks, in order."""
        return (self.get(stage, number, name)[name] for number in range(count))

    def finished(self) -> list[Path]:
        """The file of every whole chunk, by stage and then by number."""
        files = (each for each in self.path.rglob("*.zip") if each.stem.isdigit())
        whole = filter(zipfile.is_zipfile, files)
        return sorted(whole, key=lambda each: (each.parent, int(each.stem)))

    def _file(self, stage: str, number: int) -> Path:
        return self.path / stage / f"{number:06}.zip"


def read_chunk(path: Path, *names: str) -> Tables:
    """The named tables in a chunk's file, or all. Every layout so far stores them alike."""
    import polars as pl

    with zipfile.ZipFile(path) as archive:
        return {
            name: pl.read_ipc_stream(archive.read(name)) for name in names or archive.namelist()
        }


def _write(tables: Tables, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, table in tables.items():
            archive.writestr(name, table.write_ipc_stream(None, compression="lz4").getbuffer())
