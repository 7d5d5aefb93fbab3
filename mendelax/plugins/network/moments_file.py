"""Second moments or marginal regressions, from JSON or a dict."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mendelax.errors import InputError
from mendelax.plugins.network.cohort import numbered
from mendelax.plugins.network.instrument_map import binary_map, read_json, read_map
from mendelax.plugins.network.marginals import from_marginals
from mendelax.plugins.network.moments import Moments, Names

FORMAT_VERSION = 1
_ROLES = {"y": "traits", "x": "instruments", "u": "covariates"}
_BLOCKS = ("Syy", "Syx", "Sxx", "Syu", "Sxu", "Suu")
_MARGINAL = ("Beta", "SigmaHat", "Sxx")
_ASYMMETRY = 1e-6


def read_moments(
    source: Any, instrument_map: Any, recipe: str
) -> tuple[Moments, dict[str, Any], list[str]]:
    """The moments, the settings stored with them, and warnings.

    Args:
        instrument_map: Takes the place of the stored `D`.
        recipe: How to rebuild the moments from marginal regressions.
    """
    is_path = isinstance(source, str | os.PathLike)
    content = _Content(
        str(source) if is_path else "moments", read_json(source) if is_path else source
    )
    return content.moments(instrument_map, recipe), content.settings(), content.warnings


@dataclass
class _Content:
    source: str
    values: Any
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not isinstance(self.values, Mapping):
            raise self._error("give an object with the keys n, Syy, Syx, Sxx and D")
        self.values = {key: value for key, value in self.values.items() if value is not None}
        if self.values.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise self._error(f"its format_version is not {FORMAT_VERSION}. Upgrade mendelax")

    def settings(self) -> dict[str, Any]:
        if not isinstance(settings := self.values.get("settings") or {}, Mapping):
            raise self._error("`settings` must be an object of names and values")
        # R's JSON writer puts every scalar in a list.
        return {k: v[0] if isinstance(v, list) and len(v) == 1 else v for k, v in settings.items()}

    def moments(self, instrument_map: Any, recipe: str) -> Moments:
        marginal = "Beta" in self.values or "SigmaHat" in self.values
        self._check_form(marginal)
        sizes = {axis: len(self._array(f"S{axis}{axis}")) for axis in "yxu"}
        sizes["y"] = len(self._array("Beta")) if marginal else sizes["y"]
        names = Names(*(self._names(role, sizes[axis]) for axis, role in _ROLES.items()))
        names.check(self.source)
        n, allowed = self._people(), self._map(instrument_map, names)
        if marginal:
            slopes, residuals = (self._block(key, sizes["y"], sizes["x"]) for key in _MARGINAL[:2])
            inner = self._square("Sxx", sizes["x"])
            return from_marginals(
                self.source, names, n, (slopes, residuals), inner, allowed, recipe
            )
        blocks = {(a, a): self._square(f"S{a}{a}", sizes[a]) for a in "yxu"}
        for a, b in ("yx", "yu", "xu"):
            blocks[a, b] = self._block(f"S{a}{b}", sizes[a], sizes[b])
            blocks[b, a] = blocks[a, b].T
        matrix = np.block([[blocks[a, b] for b in "yxu"] for a in "yxu"])
        return Moments(self.source, names, n, matrix, allowed)

    def _check_form(self, marginal: bool) -> None:
        given = [key for key in _BLOCKS if key in self.values]
        if marginal and (extra := [key for key in given if key not in _MARGINAL]):
            raise self._error(
                f"it mixes marginal regressions (Beta, SigmaHat) with {', '.join(extra)}. Keep one "
                "form; marginal regressions take no covariates"
            )
        axes = {"y", *"".join(key[1:] for key in given)}
        needed = _MARGINAL if marginal else [key for key in _BLOCKS if set(key[1:]) <= axes]
        if missing := [key for key in (*needed, "n") if key not in self.values]:
            raise self._error(f"it lacks {', '.join(missing)}. Give all of n, {', '.join(needed)}")

    def _array(self, key: str) -> np.ndarray:
        try:
            array = np.atleast_1d(np.array(self.values.get(key, []), float))
        except (TypeError, ValueError, OverflowError):
            raise self._error(
                f"{key} is not all numbers in rows of one length. Correct it"
            ) from None
        if not np.isfinite(array).all():
            raise self._error(f"{key} has a missing or infinite value. Fill it in")
        return array

    def _block(self, key: str, rows: int, columns: int) -> np.ndarray:
        array = self._array(key)
        is_flat = array.ndim == 1 and min(rows, columns) <= 1 and array.size == rows * columns
        if array.shape != (rows, columns) and not is_flat:
            raise self._error(f"{key} has the shape {array.shape}. Give {rows} rows of {columns}")
        return array.reshape(rows, columns)

    def _square(self, key: str, size: int) -> np.ndarray:
        block = self._block(key, size, size)
        if (np.diag(block) <= 0).any():
            raise self._error(
                f"the diagonal of {key} is not positive. Leave out what does not vary"
            )
        sd = np.sqrt(np.diag(block))
        if (np.abs(block - block.T) > _ASYMMETRY * sd * sd[:, None]).any():
            self.warnings.append(
                f"{self.source}: {key} is not symmetric, and was averaged with its transpose."
            )
        return (block + block.T) / 2

    def _people(self) -> int:
        n = self._array("n")
        if n.size != 1 or not 1 <= n.item() <= 1e9 or n.item() % 1:
            given = str(self.values["n"])[:40]
            raise self._error(f"n is {given}. Give the number of people, from 1 to a billion")
        return int(n.item())

    def _names(self, role: str, count: int) -> tuple[str, ...]:
        names = self.values.get(role, numbered(role, count))
        names = np.array(names, object, ndmin=1)
        if names.shape != (count,):
            raise self._error(f"`{role}` must list {count} names, in the order of the matrices")
        return tuple(map(str, names))

    def _map(self, given: Any, names: Names) -> np.ndarray | None:
        if not names.instruments:
            if given is None and "D" in self.values:
                self.warnings.append(f"{self.source}: D is unused, as there are no instruments.")
            return None
        if given is not None:
            return read_map(given, names)
        return binary_map(self.source, self.values["D"], names) if "D" in self.values else None

    def _error(self, text: str) -> InputError:
        return InputError(f"{self.source}: {text}.")
