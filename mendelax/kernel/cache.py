"""What is kept on disk between runs: compiled code, and traced programs of our own methods."""

import contextlib
import functools
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from mendelax.kernel.files import write_whole

_TRACED_LIBRARIES = ("jax", "jaxlib", "blackjax", "equinox", "numpy", "numpyro", "optax", "scipy")


@functools.cache
def folder() -> Path | None:
    """The cache folder, or None if it cannot be written. The first call turns JAX's cache on."""
    path = Path(os.environ.get("MENDELAX_CACHE") or platformdirs.user_cache_dir("mendelax"))
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        _note_unwritable(path, error.strerror)
        return None
    if jax.config.values["jax_compilation_cache_dir"] is None:
        _keep_compiled_code_in(path / "compiled")
    return path


def stored(description: str, trace: Callable[[], jax.export.Exported]) -> jax.export.Exported:
    """The program that `trace` makes, from disk if this same code has made it before."""
    root = folder()
    if root is None:
        return trace()
    name = hashlib.sha256((_code_fingerprint() + description).encode()).hexdigest()
    path = root / "traced" / name
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(content[32:]).digest():
            return jax.export.deserialize(bytearray(content[32:]))
    program = bytes(trace().serialize())
    _write(path, hashlib.sha256(program).digest() + program)
    # Run what a later process will read, so that both find the same compiled code.
    return jax.export.deserialize(bytearray(program))


class _CompiledCode:
    """In place of JAX's store, where a full disk or Ctrl-C leaves an entry broken for good."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError):
            return (self._path / f"{key}-cache").read_bytes()
        return None

    def put(self, key: str, value: bytes) -> None:
        _write(self._path / f"{key}-cache", value)


def _keep_compiled_code_in(path: Path) -> None:
    from jax._src import compilation_cache as internals

    # JAX has no public way to choose the store. Should this name change, its own is used.
    usual: Any = getattr(internals, "get_file_cache", None)
    if usual and jax.config.values["jax_compilation_cache_max_size"] == -1:
        ours = (_CompiledCode(path), str(path))
        vars(internals)["get_file_cache"] = lambda at: ours if at == str(path) else usual(at)
    compilation_cache.set_cache_dir(str(path))
    # JAX's default skips programs that compile in under a second, as most estimators do.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    compilation_cache.reset_cache()


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, as other jobs may be reading. A run does without what cannot be kept."""
    try:
        write_whole(path, content)
    except OSError as error:
        _note_unwritable(path.parents[1], error.strerror)


@functools.cache
def _note_unwritable(path: Path, cause: str | None) -> None:
    logging.getLogger("mendelax").warning(
        f"Compiled code cannot be kept in {path} ({cause}), so the next run will compile again. "
        "Set MENDELAX_CACHE to a folder that can be written."
    )


@functools.cache
def _code_fingerprint() -> str:
    digest = hashlib.sha256(" ".join(map(version, _TRACED_LIBRARIES)).encode())
    package = Path(__file__).parents[1]
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
