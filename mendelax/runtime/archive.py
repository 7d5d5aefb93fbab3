"""Plain data in one zip file: JSON, with NumPy and Parquet files for its arrays and frames.

Nothing is pickled and no class is named, so opening an archive runs no code. The reader's
annotations say what each part becomes.
"""

import io
import json
import os
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import cattrs
import numpy as np
import polars as pl

T = TypeVar("T")

_INDEX = "index.json"
_MEMBER, _TEXTS = "mendelax:member", "mendelax:texts"


def write_archive(value: Any, path: Path) -> None:
    """Store frames, arrays and JSON values, nested in lists, dicts and dataclasses.

    Fields with `saved=False` in their metadata are left out.
    """
    with zipfile.ZipFile(path, "w") as archive:

        def member(suffix: str, write: Any) -> dict[str, str]:
            name = f"{len(archive.filelist)}.{suffix}"
            # A bare ZipInfo has a fixed date, so the same result gives the same bytes.
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as file:
                write(file)
            return {_MEMBER: name}

        def encode(part: Any) -> Any:
            if is_dataclass(part):
                kept = (each for each in fields(part) if each.metadata.get("saved", True))
                return {each.name: getattr(part, each.name) for each in kept}
            if isinstance(part, pl.DataFrame):
                part.rechunk().write_parquet(content := io.BytesIO())
                return member("parquet", lambda file: file.write(content.getbuffer()))
            if isinstance(part, np.generic):
                return part.item()
            if isinstance(part, np.ndarray) and part.dtype == object:
                return {_TEXTS: part.ravel().tolist(), "shape": part.shape}
            if isinstance(part, np.ndarray):
                return member("npy", lambda file: np.save(file, part, allow_pickle=False))
            if isinstance(part, os.PathLike):
                return os.fspath(part)
            raise TypeError(f"A result holds plain data, which a {type(part).__name__} is not.")

        index = json.dumps(value, default=encode)
        archive.writestr(zipfile.ZipInfo(_INDEX), index, zipfile.ZIP_DEFLATED)


def read_archive(path: Path, kind: type[T]) -> T:
    """What `write_archive` stored, as an instance of the dataclass `kind`."""
    with zipfile.ZipFile(path) as archive:

        def decode(part: dict[str, Any]) -> Any:
            if _TEXTS in part:
                return np.array(part[_TEXTS], dtype=object).reshape(part["shape"])
            if _MEMBER not in part:
                return part
            content = io.BytesIO(archive.read(part[_MEMBER]))
            is_frame = part[_MEMBER].endswith(".parquet")
            return pl.read_parquet(content) if is_frame else np.load(content, allow_pickle=False)

        index = json.loads(archive.read(_INDEX), object_hook=decode)
    converter = cattrs.Converter(detailed_validation=False)
    converter.register_structure_hook_func(_is_read_already, lambda part, _: part)
    return converter.structure(index, kind)


def _is_read_already(annotation: Any) -> bool:
    """Arrays and frames, also in jaxtyping's notation, and unions that need no conversion."""
    kind = getattr(annotation, "array_type", get_origin(annotation) or annotation)
    if kind in (np.ndarray, pl.DataFrame):
        return True
    members = get_args(annotation) if kind in (Union, UnionType) else ()
    plain = (str, int, float, bool, type(None))
    return bool(members) and all(each in plain or _is_read_already(each) for each in members)
