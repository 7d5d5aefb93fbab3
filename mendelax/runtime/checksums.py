"""What identifies a run's inputs: their contents, wherever they lie."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mendelax.kernel import cache

UNREADABLE = "unreadable"
_WORTH_REMEMBERING = 1 << 24


class Checksum(NamedTuple):
    """One that has been taken already, perhaps on another machine, and the file that it is of."""

    digest: str
    path: Path | None


def checksum(source: Any) -> str:
    """The SHA-256 of a file, or of arrays nested in dicts and sequences."""
    if isinstance(source, Checksum):
        return source.digest
    if isinstance(source, str | Path):
        try:
            return _of_file(Path(source))
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError):
            # Whatever reads the file says what is wrong with it.
            return UNREADABLE
    if isinstance(source, Mapping):
        content = str([(name, checksum(each)) for name, each in source.items()]).encode()
    elif isinstance(source, list | tuple):
        content = str([checksum(each) for each in source]).encode()
    else:
        array = np.asarray(source)
        content = str(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return hashlib.sha256(content).hexdigest()


def table_content(table: Any) -> Any:
    """What to take the checksum of, for a path or a frame."""
    from mendelax.io.sources import as_polars

    if isinstance(table, str | os.PathLike):
        return Path(table).expanduser().absolute()
    frame = as_polars(table).lazy().collect()
    return [np.array(frame.columns), frame.hash_rows().to_numpy()]


def _of_file(path: Path) -> str:
    """A large file is read again only once it has been touched, as each shard would read it."""
    status = path.stat()
    if not path.is_file():
        return UNREADABLE
    root = cache.folder() if status.st_size >= _WORTH_REMEMBERING else None
    if root is None:
        return _digest(path)
    # No program can set the change time back, as it can the modification time.
    state = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    memo = root / "checksums" / hashlib.sha256(os.fsencode(state)).hexdigest()
    with contextlib.suppress(OSError):
        if len(digest := memo.read_text()) == 64:
            return digest
    digest = _digest(path)
    with contextlib.suppress(OSError):
        memo.parent.mkdir(exist_ok=True)
        memo.write_text(digest)
    return digest


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
