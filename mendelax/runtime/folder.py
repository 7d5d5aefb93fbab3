"""The folder that `--out` names: whole files or none, and never another run's overwritten."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np

from mendelax.errors import InputError
from mendelax.findings import log
from mendelax.kernel.files import Content, write_whole
from mendelax.runtime.checksums import Checksum, checksum
from mendelax.version import __version__

FORMAT_VERSION = 1
RECORD = "run.json"
# Of the chunks that an unfinished run stores, and of the tables in them.
LAYOUT_VERSION = 1
UNFINISHED = "unfinished"
_LIBRARIES = ("jax", "jaxlib", "blackjax", "equinox", "numpy", "numpyro", "optax", "polars")
_IDENTITY = ("command", "options", "seed", "inputs")


class Occupied(InputError):
    """The folder holds something that the run may not replace."""


class RunFolder:
    """Checks the folder before any work is done, and writes to it afterwards.

    Args:
        inputs: By name, what the results depend on, as `checksum` takes it.
        overwrite: Replace the results of a different run.

    Attributes:
        unfinished: Where a run that can resume keeps its chunks. Each run has its own name for it,
            so that no mishap can mix two runs' chunks.
    """

    def __init__(
        self,
        path: str | Path,
        command: str,
        options: Mapping[str, Any],
        seed: int,
        inputs: Mapping[str, Any],
        overwrite: bool = False,
    ) -> None:
        self.path, self._overwrite = Path(path), overwrite
        paths = (each.path if isinstance(each, Checksum) else each for each in inputs.values())
        self._inputs = {each.resolve() for each in paths if isinstance(each, Path)}
        record = {
            "format_version": FORMAT_VERSION,
            "command": command,
            "options": dict(options),
            "seed": int(seed),
            "inputs": {name: checksum(source) for name, source in inputs.items()},
            "versions": {"mendelax": __version__} | {name: version(name) for name in _LIBRARIES},
        }
        self._record = json.loads(json.dumps(record, default=_as_text))
        identity = json.dumps([self._record[key] for key in _IDENTITY], sort_keys=True)
        name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self.unfinished = self.path.absolute() / UNFINISHED / name
        # Leave to overwrite, once given, lasts until the run is finished.
        self._overwrite |= bool(_read_record(self.unfinished).get("overwrite"))
        self.check()

    def check(self) -> None:
        """Refuse a folder that holds, or is about to hold, a different run's results."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Name a folder for the results.")
        self._earlier = _read_record(self.path)
        others = {"the results of a run": self._earlier}
        for each in self._begun():
            if each != self.unfinished:
                others["an unfinished run"] = _read_record(each)
        for kind, other in others.items():
            if other and (changes := self._changes(other)) and not self._overwrite:
                raise self._occupied(f"{kind} with different {changes}")
        self.refuse_strangers([RECORD, "results.tsv", "report.html"])

    @property
    def is_finished(self) -> bool:
        """Whether the folder holds all of this very run's results, and they are to stay."""
        earlier = self._earlier
        same = earlier.get("finished") and not self._changes(earlier) and not self._overwrite
        return bool(same) and all((self.path / name).exists() for name in earlier["files"])

    def begin(self) -> None:
        """Mark the folder as holding this run's chunks, or check that they can be read."""
        begun = _read_record(self.unfinished)
        if not begun:
            record = self._record | {"layout_version": LAYOUT_VERSION, "overwrite": self._overwrite}
            write_whole(self.unfinished / RECORD, json.dumps(record, indent=2) + "\n")
        elif begun.get("layout_version") != LAYOUT_VERSION:
            raise InputError(
                f"{self.path} holds a run that mendelax {begun['versions']['mendelax']} began, in "
                f"a layout that this version cannot read. Finish it with that version."
            )
        elif begun["versions"] != self._record["versions"]:
            log.warning(
                f"The run in {self.path} was begun with other versions of mendelax or its "
                "libraries, so its results may differ slightly from those of an unbroken run."
            )
        else:
            log.info(f"Going on with the unfinished run in {self.path}.")

    def abandon(self) -> None:
        """Remove this run's chunks, and the folder if it is then empty."""
        self._remove([self.unfinished])
        with contextlib.suppress(OSError):
            self.path.rmdir()

    def write(
        self, make_files: Callable[[], Mapping[str, Content]], drafts: Path | None = None
    ) -> None:
        """Write the files, by relative path. A finished run that is repeated changes nothing."""
        self.check()
        if not self.is_finished:
            self._replace(make_files(), drafts)
        elif (older := self._earlier["versions"]["mendelax"]) != __version__:
            log.warning(
                f"{self.path} keeps the results of mendelax {older}, which may differ from this "
                "version's. Add --overwrite to replace them."
            )
        self._remove([*self._begun(), self.unfinished])

    def _replace(self, files: Mapping[str, Content], drafts: Path | None) -> None:
        earlier = self._earlier.get("files", [])
        self.refuse_strangers(files)
        # The record goes first, so that an interrupted run is recognised and can be repeated.
        self._write_record([*dict.fromkeys([*earlier, *files])], False, drafts)
        for name in set(earlier) - set(files):
            stale = (self.path / name).resolve()
            if self.path.resolve() in stale.parents and stale not in self._inputs:
                (self.path / name).unlink(missing_ok=True)
        for name, content in files.items():
            write_whole(self.path / name, content, drafts)
        self._write_record(list(files), True, drafts)

    def _write_record(self, files: list[str], finished: bool, drafts: Path | None) -> None:
        record = self._record | {"files": files, "finished": finished}
        write_whole(self.path / RECORD, json.dumps(record, indent=2) + "\n", drafts)

    def _begun(self) -> list[Path]:
        return [each.parent for each in self.unfinished.parent.glob(f"{'[0-9a-f]' * 16}/{RECORD}")]

    def _remove(self, begun: Iterable[Path]) -> None:
        for each in begun:
            shutil.rmtree(each, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.unfinished.parent.rmdir()

    def _changes(self, other: Mapping[str, Any]) -> str:
        """How another record's identity differs, in words."""
        changes = []
        for key in (key for key in _IDENTITY if other.get(key) != self._record[key]):
            ours, theirs = self._record[key], other.get(key)
            if isinstance(ours, dict) and isinstance(theirs, dict):
                names = (k for k in ours | theirs if ours.get(k, ()) != theirs.get(k, ()))
                key += f" ({next(names)})"
            changes.append(key)
        return " and ".join(changes)

    def refuse_strangers(self, names: Iterable[str]) -> None:
        """Refuse to write these over an input, or unasked over a file that is not a run's."""
        ours = {RECORD, *self._earlier.get("files", [])} if self._earlier else set()
        for name in (name for name in names if (self.path / name).exists()):
            if (self.path / name).resolve() in self._inputs:
                raise Occupied(
                    f"{self.path / name} is an input, which the results would replace. Name "
                    "another folder."
                )
            if name not in ours and not self._overwrite:
                raise self._occupied(f"a {name} that this run did not write")

    def _occupied(self, contents: str) -> Occupied:
        return Occupied(f"{self.path} holds {contents}. Name another folder, or add --overwrite.")


def input_files(**sources: Any) -> dict[str, Path]:
    """The sources that are paths, by role and file name. Each may be one source or a list."""
    return {
        f"{role} {Path(source).name}": Path(source)
        for role, given in sources.items()
        for source in (given if isinstance(given, list | tuple) else [given])
        if isinstance(source, str | Path) and Path(source).is_file()
    }


def _read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return record if isinstance(record, dict) and "format_version" in record else {}


def _as_text(value: Any) -> Any:
    if eqx.is_array(value):
        return np.asarray(value).tolist()
    if isinstance(value, eqx.Module):
        return eqx.tree_pformat(value, short_arrays=False, width=10_000)
    return getattr(value, "__name__", None) or str(value)
