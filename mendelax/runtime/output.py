"""The folder that `--out` names: one run's files or another's, and never a mix of the two."""

import contextlib
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mendelax.errors import InputError
from mendelax.findings import Findings, note, routine
from mendelax.kernel.files import Content, write_whole
from mendelax.version import __version__

Record = dict[str, Any]

RECORD = "run.json"
FORMAT_VERSION = 2
UNFINISHED = "unfinished"
# Of the chunks that an unfinished run stores, and of the tables in them.
LAYOUT_VERSION = 5
_ALWAYS_WRITTEN = (RECORD, "results.tsv", "report.html")


class OutputFolder:
    """Checks the folder before the work is done, and writes to it afterwards.

    Args:
        path: The folder, which need not exist.
        record: The run's command, options, seed, inputs and versions.
        overwrite: Replace the results of a different run.
        findings: Where to say what was found in the folder.

    Attributes:
        unfinished: Where a run that can resume keeps its chunks. Each run has its own name for it,
            so that no mishap can mix two runs' chunks.

    Raises:
        InputError: The folder holds something that this run may not replace.
    """

    def __init__(self, path: Path, record: Record, overwrite: bool, findings: Findings) -> None:
        if (whole := str(path.absolute())) != whole.encode(errors="replace").decode():
            # Polars, which writes the large tables, cannot name such a place.
            raise InputError(f"The path {whole!a} is not UTF-8. Name another folder.", "bad-name")
        self.path, self.record, self._findings = path, record, findings
        self._inputs = {Path(each["path"]) for each in record["inputs"] if "path" in each}
        identity = json.dumps([_identity(record), LAYOUT_VERSION], sort_keys=True)
        name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self.unfinished = path.absolute() / UNFINISHED / name
        # Leave to overwrite, once given, lasts until the run is finished.
        self._overwrite = overwrite or bool(read_record(self.unfinished).get("overwrite"))
        self.check()

    def check(self) -> None:
        """Refuse a folder that holds, or is about to hold, a different run's results."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Name a folder for the results.", "occupied")
        self._earlier = read_record(self.path)
        others = [] if self._is_an_old_draft() else [("the results of a run", self._earlier)]
        others += [("an unfinished run", each) for each in self._begun().values() if _live(each)]
        for kind, other in others:
            if other and (difference := self._difference(other)) and not self._overwrite:
                raise self._occupied(f"{kind} {difference}")
        self.refuse_strangers(_ALWAYS_WRITTEN)

    @property
    def is_finished(self) -> bool:
        """Whether the folder holds all of this very run's results, and they are to stay."""
        earlier = self._earlier
        same = earlier.get("finished") and not self._difference(earlier) and not self._overwrite
        return bool(same) and all((self.path / name).exists() for name in earlier["files"])

    def point_out_other_results(self, table: Content | None) -> None:
        """Say so if a finished run that is to stay has other results than its repeat.

        Args:
            table: The repeat's `results.tsv`, if that is at hand as text.
        """
        older = self._earlier["versions"]["mendelax"]
        if older != __version__:
            kept = f"the results of mendelax {older}, which may differ from this version's"
        elif isinstance(table, str) and table.encode() != (self.path / "results.tsv").read_bytes():
            kept = "earlier results, which differ from these, as after a change of code or device"
        else:
            return
        message = f"{self.path} keeps {kept}. Add --overwrite to replace them."
        self._findings.add(note("older-results-kept", message))

    def refuse_strangers(self, names: Iterable[str]) -> None:
        """Refuse to write these files over an input, or unasked over what is not a run's."""
        ours = {RECORD, *self._earlier.get("files", [])} if self._earlier else set()
        for name in (name for name in names if (self.path / name).exists()):
            if (self.path / name).resolve() in self._inputs:
                raise InputError(
                    f"{self.path / name} is an input, which the results would replace. Name "
                    "another folder.",
                    "occupied",
                )
            if name not in ours and not self._overwrite:
                raise self._occupied(f"a {name} that this run did not write")

    def begin(self) -> None:
        """Mark the folder as holding this run's chunks, and say what was begun there before."""
        # These are about this attempt. Kept, they would make a resumed run's files differ.
        said = Findings(self._findings.quiet)
        for place, other in self._begun().items():
            if place != self.unfinished and not _live(other):
                said.add(_left_behind(place, other))
        begun = read_record(self.unfinished)
        if begun and begun["versions"] != self.record["versions"]:
            message = (
                f"The run in {self.path} was begun with other versions of mendelax or its "
                "libraries, so its results may differ slightly from those of an unbroken run."
            )
            said.add(note("resumed-with-other-versions", message))
        elif begun:
            said.add(routine("resumed", f"Going on with the unfinished run in {self.path}."))
        if not _live(begun):
            state = {"layout_version": LAYOUT_VERSION, "overwrite": self._overwrite}
            write_whole(self.unfinished / RECORD, _as_json(self.record | state))

    def set_aside(self) -> None:
        """After bad input: keep the finished chunks, but do not let them block the mended run."""
        if any(each.is_dir() for each in self.unfinished.glob("*")):
            stopped = read_record(self.unfinished) | {"stopped": True}
            write_whole(self.unfinished / RECORD, _as_json(stopped))
        else:
            self._remove([self.unfinished])
            with contextlib.suppress(OSError):
                self.path.rmdir()

    def write(self, make_files: Callable[[], Mapping[str, Content]], result: str) -> None:
        """Write a run's files. A finished run that is repeated changes nothing.

        Args:
            make_files: Gives their contents, by relative path.
            result: The name of the result's class, for `load`.
        """
        self.check()
        if not self.is_finished:
            self._replace(make_files(), result)
        replaced = [place for place, other in self._begun().items() if _live(other)]
        self._remove([*replaced, self.unfinished])

    def _replace(self, files: Mapping[str, Content], result: str) -> None:
        """Draft every file before any is put in place, as renaming needs no room on the disk."""
        self.refuse_strangers(files)
        earlier = self._earlier.get("files", [])
        record = self.record | {"result": result}
        changing = record | {"files": [*dict.fromkeys([*earlier, *files])], "finished": False}
        finished = record | {"files": list(files), "finished": True}
        # The record goes first and last, so that a run killed in between is known as unfinished.
        steps = [(RECORD, _as_json(changing)), *files.items(), (RECORD, _as_json(finished))]
        self.unfinished.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=".drafts-", dir=self.unfinished) as scratch:
                drafts = [Path(scratch, f"{k}-{Path(n).name}") for k, (n, _) in enumerate(steps)]
                for draft, (_, content) in zip(drafts, steps, strict=True):
                    write_whole(draft, content)
                for name in files:
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                for draft, (name, _) in zip(drafts[:-1], steps, strict=False):
                    draft.replace(self.path / name)
                self._remove_stale(set(earlier) - set(files))
                drafts[-1].replace(self.path / RECORD)
        finally:
            with contextlib.suppress(OSError):
                self.unfinished.rmdir()
                self.unfinished.parent.rmdir()

    def _remove_stale(self, names: Iterable[str]) -> None:
        for name in names:
            stale = (self.path / name).resolve()
            if self.path.resolve() in stale.parents and stale not in self._inputs:
                (self.path / name).unlink(missing_ok=True)

    def _is_an_old_draft(self) -> bool:
        """An earlier release was killed while it wrote this command's results from its chunks."""
        earlier = self._earlier
        if not earlier or earlier.get("finished") or earlier["format_version"] >= FORMAT_VERSION:
            return False
        return earlier["command"] == self.record["command"] and bool(self._begun())

    def _begun(self) -> dict[Path, Record]:
        return unfinished_runs(self.path.absolute())

    def _remove(self, begun: Iterable[Path]) -> None:
        for each in begun:
            shutil.rmtree(each, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.unfinished.parent.rmdir()

    def _difference(self, other: Record) -> str:
        """How another record's run differs from this one, in words; empty if it does not."""
        if other["format_version"] != FORMAT_VERSION:
            return f"of mendelax {other['versions']['mendelax']}"
        ours, theirs, changes = _identity(self.record), _identity(other), []
        for key in (key for key in ours if ours[key] != theirs[key]):
            mine, its = ours[key], theirs[key]
            if isinstance(mine, dict):
                key += f" ({next(k for k in mine | its if mine.get(k, ()) != its.get(k, ()))})"
            changes.append(key)
        return f"with different {' and '.join(changes)}" if changes else ""

    def _occupied(self, contents: str) -> InputError:
        message = f"{self.path} holds {contents}. Name another folder, or add --overwrite."
        return InputError(message, "occupied")


def read_record(folder: Path) -> Record:
    """The folder's `run.json`, or an empty dict if it has none of ours."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    is_ours = isinstance(record, dict) and {"format_version", "versions"} <= record.keys()
    return record if is_ours else {}


def unfinished_runs(folder: Path) -> dict[Path, Record]:
    """The record of each run that was begun in a folder, by the place of its chunks."""
    records = sorted(folder.glob(f"{UNFINISHED}/{'[0-9a-f]' * 16}/{RECORD}"))
    return {each.parent: read_record(each.parent) for each in records}


def holds_another_run(folder: Path, record: Record) -> bool:
    """Whether the run of this record has since been replaced in its folder."""
    saved = read_record(folder)
    if not (saved and record):
        return False
    return saved["format_version"] != FORMAT_VERSION or _identity(saved) != _identity(record)


def _identity(record: Record) -> Record:
    """What makes two runs the same. A file counts by its name and content, wherever it lies."""
    inputs: dict[str, list[Any]] = {}
    for position, each in enumerate(record["inputs"]):
        name = f"{each['role']} {Path(each.get('name', '')).name}".strip()
        inputs.setdefault(name, []).append([position, each["sha256"], each.get("token")])
    return {key: record[key] for key in ("command", "options", "seed")} | {"inputs": inputs}


def _live(begun: Record) -> bool:
    """Whether an unfinished run may yet be finished, by this version and with its own inputs."""
    return begun.get("layout_version") == LAYOUT_VERSION and not begun.get("stopped")


def _left_behind(place: Path, begun: Record) -> Any:
    version = begun.get("versions", {}).get("mendelax")
    cause = "bad input stopped" if begun.get("stopped") else f"mendelax {version} began"
    return note(
        "chunks-not-used",
        f"{place} holds the chunks of a run that {cause}. This run starts again without them, and "
        "leaves them there for you to open with mendelax.load, or to delete.",
    )


def _as_json(record: Record) -> str:
    return json.dumps(record, indent=2) + "\n"
