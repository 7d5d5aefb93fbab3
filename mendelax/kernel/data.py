"""Data as methods see it (one padded set), and as the engine holds it (many ragged sets)."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Int, PyTree, Shaped, UInt64

from mendelax.errors import InputError
from mendelax.kernel.held import HeldColumn, select

Row = dict[str, Array]
"""One row's value of each column, and its data set's constants, by name."""

Flags = dict[str, Bool[Array, ""]]
"""Checks of one fit. Each key reads "[code] message", and its value says whether it applies."""

Lanes = Int[np.ndarray, " lane"]
"""The positions of some data sets. A lane is one data set's place in a vectorised call."""

PaddedChunk = dict[str, PyTree[Shaped[np.ndarray, "lane ..."]]]
"""The fields of `Data`, for several data sets at once."""


class MissingColumn(KeyError):
    """A method asked its data for a name that they lack, as opposed to any other `KeyError`."""


@jax.tree_util.register_pytree_node_class
class Columns(dict[str, Array]):
    """A dict of the data's arrays, which raises `MissingColumn` for a name that it lacks."""

    def __missing__(self, name: str) -> Array:
        raise MissingColumn(name)

    def tree_flatten(self) -> tuple[list[Array], tuple[str, ...]]:
        names = tuple(sorted(self))
        return [self[name] for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Iterable[Array]) -> Self:
        return cls(zip(names, values, strict=True))


class Data(eqx.Module):
    """One data set, padded to a fixed size. `data["x"]` finds any of its arrays.

    The real rows come first. Padding repeats the first row, so that it is as finite as the data.

    Attributes:
        columns: Arrays whose first axis runs over rows.
        mask: True for the real rows.
        constants: Arrays that belong to the whole set.
        pairwise: Row-by-row matrices, padded with the identity.
    """

    columns: dict[str, Shaped[Array, "row ..."]]
    mask: Bool[Array, " row"]
    constants: dict[str, Array] = eqx.field(default_factory=dict)
    pairwise: dict[str, Float[Array, "row row"]] = eqx.field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        return Columns(self.columns | self.constants | self.pairwise)[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns or name in self.constants or name in self.pairwise

    @property
    def size(self) -> int:
        """The number of rows, padding included. It is known when tracing."""
        return self.mask.shape[0]

    @property
    def count(self) -> Int[Array, ""]:
        """The number of real rows."""
        return self.mask.sum()

    def group_count(self, column: str) -> int:
        """How many groups this set has in one of the method's `groups`. It is known when tracing.

        Args:
            column: The column that names them.
        """
        return len(self[f"groups of {column}"])

    def masked(
        self, values: Shaped[Array, "row ..."], fill: ArrayLike = 0
    ) -> Shaped[Array, "row ..."]:
        """Overwrite the padded rows of an array.

        Args:
            values: Anything with a value per row.
            fill: What to put in the padded rows, such as `-jnp.inf` before taking a maximum.

        Returns:
            `values`, with its real rows unchanged.
        """
        return jnp.where(self.mask.reshape(-1, *(1,) * (values.ndim - 1)), values, fill)

    def sum(self, values: Shaped[Array, "row ..."]) -> Shaped[Array, "..."]:
        """Sum over the real rows. A plain `values.sum()` would count the padding too.

        Args:
            values: Anything with a value per row.

        Returns:
            The sum along the first axis.
        """
        return self.masked(values).sum(axis=0)

    def mean(self, values: Shaped[Array, "row ..."]) -> Shaped[Array, "..."]:
        """Average over the real rows.

        Args:
            values: Anything with a value per row.

        Returns:
            The mean along the first axis.
        """
        return self.sum(values) / self.count

    def with_columns(self, **columns: Shaped[Array, "row ..."]) -> Self:
        """Add or replace columns, as `Method.prepare` does.

        Args:
            **columns: Arrays with `size` rows, by name.

        Returns:
            A copy that has them.
        """
        return replace(self, columns=self.columns | columns)

    def with_constants(self, **constants: Array) -> Self:
        """Add or replace constants, which every row then sees.

        Args:
            **constants: Arrays that belong to the whole set, by name.

        Returns:
            A copy that has them.
        """
        return replace(self, constants=self.constants | constants)


@dataclass(frozen=True, eq=False)
class DataSets:
    """Many data sets with the same columns, laid end to end in NumPy arrays.

    Attributes:
        columns: Arrays whose first axis runs over the rows of all the sets. Those that name
            groups may hold text, until `parts_of` numbers them.
        sizes: Rows per set.
        identities: A 64-bit number per set, from which its random key is made.
        constants: Arrays whose first axis runs over sets. If their shapes differ, which only an
            unpadded method allows, it is an array of arrays.
        pairwise: A matrix per set.
    """

    columns: dict[str, Shaped[np.ndarray, "row ..."]]
    sizes: Int[np.ndarray, " set"]
    identities: UInt64[np.ndarray, " set"]
    constants: dict[str, Shaped[np.ndarray, "set ..."]] = field(default_factory=dict)
    pairwise: dict[str, Sequence[np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, each: Sequence[Mapping[str, npt.ArrayLike]], constants: Collection[str] = ()
    ) -> Self:
        """Join separate data sets.

        Args:
            each: For every set, its arrays by name. Scalars become constants.
            constants: Further arrays that belong to a whole set, and not to its rows.

        Returns:
            The sets, whose identities are their positions.

        Raises:
            InputError: If there are none, or they differ in their columns.
        """
        if not each:
            raise InputError("There are no data sets to fit.")
        sets = [{name: np.asarray(value) for name, value in one.items()} for one in each]
        for position, one in enumerate(sets, start=1):
            _check_alike(sets[0], one, position, constants)
        names = [name for name, value in sets[0].items() if value.ndim and name not in constants]
        return cls(
            columns={name: np.concatenate([one[name] for one in sets]) for name in names},
            sizes=np.array([len(one[names[0]]) if names else 1 for one in sets]),
            identities=np.arange(len(sets), dtype=np.uint64),
            constants={
                name: stacked([one[name] for one in sets]) for name in sets[0] if name not in names
            },
        )

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Int[np.ndarray, " set"]:
        """The first row of each set."""
        return np.cumsum(self.sizes) - self.sizes

    def rows(self, lane: int) -> slice:
        """Where the set at position `lane` lies in the columns."""
        return slice(self.starts[lane], self.starts[lane] + self.sizes[lane])

    def only(self, lane: int) -> Self:
        """One of the sets, with the identity that it has here."""
        return self.take(np.array([lane]))

    def rows_of(self, lanes: Lanes) -> Int[np.ndarray, " row"]:
        """The rows of the sets at these positions, one set after another."""
        sizes = self.sizes[lanes]
        shifts = self.starts[lanes] - (np.cumsum(sizes) - sizes)
        return np.arange(sizes.sum()) + np.repeat(shifts, sizes)

    def take(self, lanes: Lanes) -> Self:
        """The sets at these positions, with the identities that they have here."""
        rows = self.rows_of(lanes)
        return replace(
            self,
            columns=select(self.columns, rows),
            sizes=self.sizes[lanes],
            identities=self.identities[lanes],
            constants={name: values[lanes] for name, values in self.constants.items()},
            pairwise={name: [each[k] for k in lanes] for name, each in self.pairwise.items()},
        )

    def keep(self, rows: Bool[np.ndarray, " row"]) -> Self:
        """Drop rows.

        Args:
            rows: True for those to keep.

        Returns:
            As many sets as before. One that is left with no rows is empty.
        """
        owners = np.repeat(np.arange(len(self)), self.sizes)
        own = [rows[self.rows(lane)] for lane in range(len(self))] if self.pairwise else []
        return replace(
            self,
            columns=select(self.columns, rows),
            sizes=np.bincount(owners[rows], minlength=len(self)),
            pairwise={
                name: [matrix[np.ix_(kept, kept)] for matrix, kept in zip(each, own, strict=True)]
                for name, each in self.pairwise.items()
            },
        )

    def on_host(self) -> Self:
        """These sets, with any columns that a GPU holds fetched as NumPy arrays."""
        return replace(self, columns={name: np.asarray(v) for name, v in self.columns.items()})

    def unpadded(self, lane: int, precision: str) -> Data:
        """One set, as a method sees it.

        Args:
            lane: Its position. It must not be empty.
            precision: "float64" or "float32".
        """
        return self.padded_one(lane, int(self.sizes[lane]), precision)

    def padded_one(self, lane: int, size: int, precision: str) -> Data:
        """The same, padded to `size` rows."""
        chunk = self.padded(np.array([lane]), size, precision)
        return Data(**jax.tree.map(lambda values: values[0], chunk))

    def is_finite(self, names: Iterable[str]) -> Bool[np.ndarray, " set"]:
        """Per set, whether the named columns and constants hold only finite numbers."""
        finite = np.ones(len(self), dtype=bool)
        for name in names:
            values = (self.columns | self.constants).get(name)
            if values is None:
                raise MissingColumn(name)
            if isinstance(values, HeldColumn) and values.finite:
                continue
            bad = np.flatnonzero(~np.isfinite(values).all(axis=tuple(range(1, values.ndim))))
            if name in self.columns:
                bad = np.searchsorted(self.starts + self.sizes, bad, side="right")
            finite[bad] = False
        return finite

    def padded(self, lanes: Lanes, size: int, precision: str) -> PaddedChunk:
        """Some sets, padded to one size and stacked along a new first axis.

        Args:
            lanes: Their positions. None may be empty.
            size: At least the number of rows of the largest.
            precision: "float64" or "float32".
        """
        positions = np.arange(size)
        mask = positions < self.sizes[lanes, None]
        rows = self.starts[lanes, None] + positions * mask
        return {
            "columns": {k: _cast(v, precision) for k, v in select(self.columns, rows).items()},
            "mask": mask,
            "constants": {k: _cast(v[lanes], precision) for k, v in self.constants.items()},
            "pairwise": {
                name: np.stack([_pad_square(each[lane], size) for lane in lanes]).astype(precision)
                for name, each in self.pairwise.items()
            },
        }


def identities_of(labels: Iterable[object]) -> UInt64[np.ndarray, " set"]:
    """Identities that follow the sets' names, so that order and neighbours cannot matter."""
    digests = (hashlib.blake2b(str(label).encode(), digest_size=8).digest() for label in labels)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays along a new first axis or, if their shapes differ, as an array of arrays."""
    if len({each.shape for each in arrays}) == 1:
        return np.stack(arrays)
    return np.fromiter(arrays, object, len(arrays))


def _cast(values: np.ndarray, precision: str) -> np.ndarray:
    kinds = {"f": precision, "i": precision.replace("float", "int"), "b": "bool"}
    return values.astype(kinds[values.dtype.kind.replace("u", "i")], copy=False)


def _pad_square(matrix: np.ndarray, size: int) -> np.ndarray:
    padded = np.eye(size)
    padded[: len(matrix), : len(matrix)] = matrix
    return padded


def _check_alike(
    first: dict[str, np.ndarray], one: dict[str, np.ndarray], position: int, free: Collection[str]
) -> None:
    lengths = {name: len(value) for name, value in one.items() if value.ndim and name not in free}
    if len(set(lengths.values())) > 1:
        raise InputError(f"Data set {position} needs columns of one length; it has {lengths}.")
    wanted, found = (
        {k: k in free or (v.ndim, v.shape[1:], v.dtype == object) for k, v in each.items()}
        for each in (first, one)
    )
    if wanted != found:
        raise InputError(
            f"Data set {position} differs from the first in its columns or their widths "
            f"({sorted(found)} against {sorted(wanted)}). Fit the two kinds in separate calls."
        )
