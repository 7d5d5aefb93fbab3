"""Columns that one program made on a GPU, and that stay there for the next.

The host keeps only each row's place in the device's array. Choosing, dropping and padding rows
change those places, so `DataSets` does all that with the code that it has for NumPy arrays. The
values are gathered on the device, just before a program needs them.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array
from jaxtyping import Bool, Float, Int


@dataclass(frozen=True, eq=False)
class HeldColumn:
    """Stands in for a NumPy array of some rows. It has no arithmetic; `np.asarray` fetches it.

    Attributes:
        source: All the rows that were made, on the device.
        places: Which of them it holds. The columns of a batch share one such array.
        row_shape: The shape that each row is given.
        dtype: The type that its values are given.
        finite: Whether every row that was kept is finite.
    """

    source: Float[Array, "slot ..."]
    places: Int[np.ndarray, "*row"]
    row_shape: tuple[int, ...]
    dtype: np.dtype
    finite: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape + self.row_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshape(self, *shape: int) -> Self:
        """Give each row another shape."""
        new = np.broadcast_to(False, self.shape).reshape(shape).shape
        if new[: self.places.ndim] != self.places.shape:
            raise ValueError(f"cannot reshape rows {self.shape} into other rows {new}")
        return replace(self, row_shape=new[self.places.ndim :])

    def astype(self, dtype: npt.DTypeLike, copy: bool = False) -> Self:
        return replace(self, dtype=np.dtype(dtype))

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.asarray(replace(self, places=self.places[rows]))

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        values = _gathered(np.asarray(self.source), self.places, self.row_shape, self.dtype)
        return np.asarray(values, dtype)


def is_in_host_memory(values: Array) -> bool:
    """Whether NumPy can read an array where it lies, which beats compiling a gather for it."""
    return all(device.platform == "cpu" for device in values.devices())


def held_if_remote(values: Array) -> Array | np.ndarray:
    """A program's column as it is, if it has floats on a GPU. Anything else comes as NumPy's."""
    stays = jnp.issubdtype(values.dtype, jnp.floating) and not is_in_host_memory(values)
    return values if stays else np.asarray(values)


def kept_rows(
    parts: Sequence[Mapping[str, Any]], keep: Sequence[Bool[np.ndarray, "lane slot"]]
) -> dict[str, Any]:
    """Lay the rows that some calls of a program made end to end, as `DataSets` has them.

    Args:
        parts: For each call, its columns from `held_if_remote`, with the axes lane and slot first.
        keep: For each call, the slots that hold a row.

    Returns:
        By name, a NumPy array or a `HeldColumn`.
    """
    remote = {
        name: [part[name] for part in parts]
        for name in parts[0]
        # A call that was short of memory has joined its pieces on the host.
        if any(isinstance(part[name], Array) for part in parts)
    }
    held = _held(remote, np.concatenate(keep).ravel()) if remote else {}
    return {
        name: held[name]
        if name in held
        else np.concatenate([part[name][own] for part, own in zip(parts, keep, strict=True)])
        for name in parts[0]
    }


def select(columns: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """Each column's `values[rows]`. Held columns stay where they are."""
    places = {key: each[rows] for key, each in _distinct_places(columns).items()}
    return {
        name: replace(each, places=places[id(each.places)])
        if isinstance(each, HeldColumn)
        else each[rows]
        for name, each in columns.items()
    }


def on_device(columns: Mapping[str, Any], device: jax.Device) -> dict[str, Any]:
    """The columns as a program takes them, with the held ones gathered and moved to `device`."""
    ready = dict(columns)
    for key, places in _distinct_places(columns).items():
        own = {
            name: each
            for name, each in columns.items()
            if isinstance(each, HeldColumn) and id(each.places) == key
        }
        sources = [each.source for each in own.values()]
        forms = tuple((each.row_shape, each.dtype) for each in own.values())
        with jax.enable_x64(True):
            gathered = jax.device_put(gather_rows(sources, places, forms=forms), device)
        ready |= zip(own, gathered, strict=True)
    return ready


@functools.partial(jax.jit, static_argnames="forms")
def gather_rows(sources: list[Array], places: Array, forms: tuple[tuple, ...]) -> list[Array]:
    """The rows at `places` of each source, with the row shape and the type in its form."""
    return [_gathered(each, places, *form) for each, form in zip(sources, forms, strict=True)]


@jax.jit
def join_rows(
    parts: dict[str, list[Array]], keep: Bool[Array, " slot"]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """By name, the slots of all the parts along one axis; and whether the kept ones are finite."""
    joined = {
        name: jnp.concatenate(each).reshape(len(keep), *each[0].shape[2:])
        for name, each in parts.items()
    }
    return joined, {name: (jnp.isfinite(each).T | ~keep).all() for name, each in joined.items()}


def _held(parts: dict[str, list[Any]], keep: Bool[np.ndarray, " slot"]) -> dict[str, HeldColumn]:
    device = next(each.device for each in jax.tree.leaves(parts) if isinstance(each, Array))
    with jax.enable_x64(True):
        joined, finite = join_rows(jax.device_put(parts, device), keep)
    places = np.flatnonzero(keep).astype(np.int32)
    return {
        name: HeldColumn(each, places, each.shape[1:], each.dtype, bool(finite[name]))
        for name, each in joined.items()
    }


def _distinct_places(columns: Mapping[str, Any]) -> dict[int, np.ndarray]:
    """By `id`, so that the work on them is not repeated for each column."""
    held = (each for each in columns.values() if isinstance(each, HeldColumn))
    return {id(each.places): each.places for each in held}


def _gathered(source: Any, places: Any, row_shape: tuple[int, ...], dtype: np.dtype) -> Any:
    return source[places].reshape(places.shape + row_shape).astype(dtype)
