"""Data as methods see it (one padded set), and as the engine holds it (many ragged sets)."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mendelax.errors import InputError

Row = dict[str, Array]
"""One row's value of each column, and its data set's constants, by name."""


class MissingColumn(KeyError):
    """A method asked its data for a name that they lack, as opposed to any other `KeyError`."""


class Columns(dict[str, Array]):
    """A dict of the data's arrays, which raises `MissingColumn` for a name that it lacks."""

    def __missing__(self, name: str) -> Array:
        raise MissingColumn(name)


jax.tree_util.register_pytree_node(
    Columns,
    lambda columns: (list(columns.values()), tuple(columns)),
    lambda names, values: Columns(zip(names, values, strict=True)),
)


class Data(eqx.Module):
    """One data set, padded to a fixed size. `data["x"]` finds any of its arrays.

    The real rows come first. Padding repeats the first row, so that it is as finite as the data.

    Attributes:
        columns: Arrays whose first axis runs over rows.
        mask: True for the real rows.
        constants: Arrays that belong to the whole set.
        pairwise: Row-by-row matrices, padded with the identity.
    """

    columns: dict[str, Array]
    mask: Array
    constants: dict[str, Array] = eqx.field(default_factory=dict)
    pairwise: dict[str, Array] = eqx.field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        return Columns(self.columns | self.constants | self.pairwise)[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns or name in self.constants or name in self.pairwise

    @property
    def size(self) -> int:
        """The number of rows, padding included. It is known when tracing."""
        return self.mask.shape[0]

    @property
    def count(self) -> Array:
        """The number of real rows."""
        return self.mask.sum()

    def masked(self, values: Array, fill: Any = 0) -> Array:
        """Put `fill` in the padded rows of `values`."""
        return jnp.where(self.mask.reshape(-1, *(1,) * (values.ndim - 1)), values, fill)

    def sum(self, values: Array) -> Array:
        """Sum over the real rows."""
        return self.masked(values).sum(axis=0)

    def mean(self, values: Array) -> Array:
        """Average over the real rows."""
        return self.sum(values) / self.count

    def with_columns(self, **columns: Array) -> Self:
        """A copy with these columns added or replaced, as `prepare` returns."""
        return replace(self, columns=self.columns | columns)

    def with_constants(self, **constants: Array) -> Self:
        """The same for constants."""
        return replace(self, constants=self.constants | constants)


@dataclass(frozen=True, eq=False)
class DataSets:
    """Many data sets with the same columns, laid end to end in NumPy arrays.

    Attributes:
        sizes: Rows per set.
        identities: A 64-bit number per set, from which its random key is made.
        constants: Arrays whose first axis runs over sets.
        pairwise: A matrix per set.
    """

    columns: dict[str, np.ndarray]
    sizes: np.ndarray
    identities: np.ndarray
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    pairwise: dict[str, Sequence[np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of(cls, each: Sequence[Mapping[str, Any]]) -> Self:
        """Join sets given as named arrays. Scalars become constants."""
        sets = [{name: _numeric(name, value) for name, value in one.items()} for one in each]
        if not sets:
            raise InputError("There are no data sets to fit.")
        for position, one in enumerate(sets, start=1):
            _check_alike(sets[0], one, position)
        names = [name for name, value in sets[0].items() if value.ndim]
        return cls(
            columns={name: np.concatenate([one[name] for one in sets]) for name in names},
            sizes=np.array([len(one[names[0]]) for one in sets]),
            identities=np.arange(len(sets), dtype=np.uint64),
            constants={
                name: np.stack([one[name] for one in sets]) for name in sets[0] if name not in names
            },
        )

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    def rows(self, lane: int) -> slice:
        return slice(self.starts[lane], self.starts[lane] + self.sizes[lane])

    def only(self, lane: int) -> Self:
        """One of the sets, with the identity that it has here."""
        one = slice(lane, lane + 1)
        return type(self)(
            {name: values[self.rows(lane)] for name, values in self.columns.items()},
            self.sizes[one],
            self.identities[one],
            {name: values[one] for name, values in self.constants.items()},
            {name: each[one] for name, each in self.pairwise.items()},
        )

    def keep(self, rows: np.ndarray) -> Self:
        """Keep the rows marked True. A set left with none stays, and is empty."""
        owners = np.repeat(np.arange(len(self)), self.sizes)
        own = [rows[self.rows(lane)] for lane in range(len(self))] if self.pairwise else []
        return replace(
            self,
            columns={name: values[rows] for name, values in self.columns.items()},
            sizes=np.bincount(owners[rows], minlength=len(self)),
            pairwise={
                name: [matrix[np.ix_(kept, kept)] for matrix, kept in zip(each, own, strict=True)]
                for name, each in self.pairwise.items()
            },
        )

    def unpadded(self, lane: int, precision: str) -> Data:
        """One non-empty set, as a method sees it."""
        chunk = self.padded(np.array([lane]), int(self.sizes[lane]), precision)
        return Data(**jax.tree.map(lambda values: values[0], chunk))

    def is_finite(self, names: Iterable[str]) -> np.ndarray:
        """Per set, whether the named columns and constants hold only finite numbers."""
        finite = np.ones(len(self), dtype=bool)
        for name in names:
            values = (self.columns | self.constants).get(name)
            if values is None:
                raise MissingColumn(name)
            bad = np.flatnonzero(~np.isfinite(values).all(axis=tuple(range(1, values.ndim))))
            if name in self.columns:
                bad = np.searchsorted(self.starts + self.sizes, bad, side="right")
            finite[bad] = False
        return finite

    def padded(self, lanes: np.ndarray, size: int, precision: str) -> dict[str, Any]:
        """The fields of `Data` for some non-empty sets, stacked along a new first axis."""
        positions = np.arange(size)
        mask = positions < self.sizes[lanes, None]
        rows = self.starts[lanes, None] + positions * mask
        return {
            "columns": {k: _cast(v[rows], precision) for k, v in self.columns.items()},
            "mask": mask,
            "constants": {k: _cast(v[lanes], precision) for k, v in self.constants.items()},
            "pairwise": {
                name: np.stack([_pad_square(each[lane], size) for lane in lanes]).astype(precision)
                for name, each in self.pairwise.items()
            },
        }


def identities_of(labels: Iterable[object]) -> np.ndarray:
    """Identities that follow the sets' names, so that order and neighbours cannot matter."""
    digests = (hashlib.blake2b(str(label).encode(), digest_size=8).digest() for label in labels)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def _cast(values: np.ndarray, precision: str) -> np.ndarray:
    kinds = {"f": precision, "i": precision.replace("float", "int"), "b": "bool"}
    return values.astype(kinds[values.dtype.kind.replace("u", "i")], copy=False)


def _pad_square(matrix: np.ndarray, size: int) -> np.ndarray:
    padded = np.eye(size)
    padded[: len(matrix), : len(matrix)] = matrix
    return padded


def _numeric(name: str, value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"Column {name!r} must hold numbers; it holds {array.dtype}.")
    return array


def _check_alike(first: dict[str, np.ndarray], one: dict[str, np.ndarray], position: int) -> None:
    lengths = {name: len(value) for name, value in one.items() if value.ndim}
    if len(set(lengths.values())) != 1:
        raise InputError(f"Data set {position} needs columns of one length; it has {lengths}.")
    wanted, found = ({k: (v.ndim, v.shape[1:]) for k, v in each.items()} for each in (first, one))
    if wanted != found:
        raise InputError(
            f"Data set {position} differs from the first in its columns or their widths "
            f"({sorted(found)} against {sorted(wanted)}). Fit the two kinds in separate calls."
        )
