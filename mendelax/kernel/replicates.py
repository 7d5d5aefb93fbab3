"""A design's cells, and their replicates as the engine generates them."""

import itertools
import math
import typing
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, PyTree

from mendelax.errors import InputError
from mendelax.kernel.data import Data, DataSets, identities_of
from mendelax.kernel.design import Design, ReplicateBatch
from mendelax.kernel.devices import choose_devices, lanes_per_chunk, power_of_two_below
from mendelax.kernel.engine import Engine
from mendelax.kernel.held import held_if_remote, kept_rows
from mendelax.kernel.mistakes import explaining_mistakes
from mendelax.kernel.settings import configure, settings_for
from mendelax.kernel.task import Buckets, Output, Task
from mendelax.text_lists import split_list

MOST_CELLS = 10_000
_MOST_AT_ONCE = 1024
_MOST_PER_BATCH, _ROWS_PER_BATCH = 1024, 1 << 21
_MOST_PER_CHUNK, _ROWS_PER_CHUNK = 1 << 14, 1 << 23
# Enough for an array job of usual size.
_AMPLE_CHUNKS = 64
# Fits take their keys from attempts 0, 1, 2 and so on, so theirs never repeat the data's.
_GENERATING = 1 << 31


def cells_of(name: str, design: Design | type[Design], settings: Mapping[str, Any]) -> list[Design]:
    """A design's cells: every combination of its settings' values.

    Args:
        name: The design's name, which may prefix its settings.
        design: A class starts from its grid, and an instance from its own values.
        settings: The user's. Each may list several values.

    Raises:
        InputError: If a value is wrong, or there would be too many cells.
    """
    hints = typing.get_type_hints(design if isinstance(design, type) else type(design))
    grid = {} if isinstance(design, Design) else dict(design.grid)
    for key, given in settings_for(name, design, settings).items():
        grid[key] = _values(given) if typing.get_origin(hints[key]) is not tuple else (given,)
    if not 0 < (count := math.prod(map(len, grid.values()))) <= MOST_CELLS:
        raise InputError(f"These settings make {count:,} cells; run from 1 to {MOST_CELLS:,}.")
    cells = (
        configure(name, design, dict(zip(grid, values, strict=True))).completed()
        for values in itertools.product(*grid.values())
    )
    return list({str(settings_of(cell)): cell for cell in cells}.values())


def settings_of(cell: Design) -> dict[str, Any]:
    """Its settings that a table can show."""
    values = {each.name: getattr(cell, each.name) for each in fields(cell)}
    return {
        name: ",".join(map(str, value)) if isinstance(value, tuple) else value
        for name, value in values.items()
        if isinstance(value, str | int | float | tuple)
    }


def batch_size(cell: Design) -> int:
    """Replicates that a CPU holds at a time. It depends on the cell alone."""
    return int(np.clip(_ROWS_PER_BATCH // cell.footprint(), 8, _MOST_PER_BATCH))


def chunk_size(cell: Design, total: int) -> int:
    """Replicates that are stored together, and that a GPU holds at a time.

    A large study has larger chunks, to fill a GPU, as long as enough are left to share out. The
    size never depends on the machine, so that chunks keep their bounds.

    Args:
        cell: The design, with one value for each setting.
        total: The replicates of all the cells of the study.

    Returns:
        A multiple of `batch_size`.
    """
    batch = batch_size(cell)
    most = min(_ROWS_PER_CHUNK // cell.footprint(), _MOST_PER_CHUNK, total // _AMPLE_CHUNKS)
    return batch * power_of_two_below(most // batch)


def generate(cell: Design, numbers: range, engine: Engine) -> ReplicateBatch:
    """Draw replicates. Each depends only on the seed, the cell and its own number.

    Args:
        cell: The design, with one value for each setting.
        numbers: Which replicates, counting from zero.
        engine: Gives the seed and the device.

    Returns:
        Their data sets and truths, in NumPy arrays.
    """
    return generate_on_device(cell, numbers, engine).on_host


def generate_on_device(cell: Design, numbers: range, engine: Engine) -> ReplicateBatch:
    """As `generate`, except that columns of floats which a GPU made stay there: see `held.py`."""
    # Rounding depends on a program's width and on a lane's place in it, so both are kept fixed.
    device = choose_devices(engine.device)[0]
    most = min(power_of_two_below(_ROWS_PER_BATCH // cell.footprint()), _MOST_AT_ONCE)
    width = min(lanes_per_chunk(device, cell.footprint(), _ROWS_PER_BATCH), most)
    # Whole calls are made, since cutting an array short on a GPU is one more compilation.
    before, after = numbers.start % width, -numbers.stop % width
    made = np.arange(numbers.start - before, numbers.stop + after, dtype=np.uint64)
    lanes = DataSets({}, np.ones(len(made), int), identities_of([_identity(cell)]) + made)
    wanted = np.repeat([False, True, False], [before, len(numbers), after])
    stream = replace(engine, chunk=width).stream(
        _Generation(_traced(cell)), lanes, np.arange(len(lanes)), _GENERATING
    )
    with explaining_mistakes(type(cell).__name__, lanes):
        parts = [_wanted_of(output, wanted[done]) for done, output in stream]

    def joined(kind: str) -> dict[str, np.ndarray]:
        return {key: np.concatenate([part[kind][key] for part in parts]) for key in parts[0][kind]}

    matrices: dict[str, Any] = {
        key: [each for part in parts for each in part["pairwise"][key]]
        for key in parts[0]["pairwise"]
    }
    keep = [part["keep"] for part in parts]
    columns = kept_rows([part["columns"] for part in parts], keep)
    sizes = np.concatenate([each.sum(axis=1) for each in keep])[wanted]
    sets = DataSets(columns, sizes, lanes.identities[wanted], joined("constants"), matrices)
    return ReplicateBatch(sets, joined("truth"))


class _Generation(Task):
    """A cell's generator, as the engine runs it."""

    method: Any

    def __call__(self, data: Data, key: Array) -> Output:
        made = self.method.generate(key)
        lengths = {name: jnp.shape(values)[:1] for name, values in made.columns.items()}
        if len(set(lengths.values())) != 1 or () in lengths.values():
            raise InputError(
                f"{type(self.method).__name__} must generate columns of one length; it made "
                f"{lengths}. Put single numbers among the constants."
            )
        keep = jnp.ones(next(iter(lengths.values())), bool) if made.keep is None else made.keep
        return Output(
            summary={},
            row_summary={},
            statistics=made.truth,
            per_row=made.columns,
            detail={"keep": keep, "constants": made.constants, "pairwise": made.pairwise},
            problems={},
            cautions={},
        )

    @property
    def label(self) -> str:
        return ""

    @property
    def buckets(self) -> Buckets:
        return Buckets(smallest=1, growth=2)

    def footprint(self, rows: int) -> int:
        return self.method.footprint()

    def fetch(self, made: PyTree) -> PyTree:
        columns = jax.tree.map(held_if_remote, made["per_row"])
        return super().fetch(made | {"per_row": {}}) | {"per_row": columns}

    def finish(self, summary: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return summary


def _wanted_of(output: Output, wanted: Bool[np.ndarray, " lane"]) -> dict[str, Any]:
    """One call's replicates. Its columns are whole, and `keep` marks the wanted rows in them."""
    detail = output["detail"]
    keep = detail["keep"].astype(bool) & wanted[:, None]
    small = {"truth": output["statistics"], "constants": detail["constants"]}
    return jax.tree.map(lambda values: values[wanted], small) | {
        "columns": output["per_row"],
        "keep": keep,
        "pairwise": {
            name: [each[lane][np.ix_(keep[lane], keep[lane])] for lane in np.flatnonzero(wanted)]
            for name, each in detail["pairwise"].items()
        },
    }


def _traced(cell: Design) -> Design:
    """With arrays for the settings that need no compilation of their own."""
    hints, new = typing.get_type_hints(type(cell)), dict[str, Any]()
    for name in settings_of(cell):
        hint, value = hints[name], getattr(cell, name)
        if name in cell.fitting_only:
            new[name] = None
        elif name in cell.numbered:
            new[name] = np.asarray(typing.get_args(hint).index(value), np.int32)
        elif hint in (float, float | None):
            new[name] = np.asarray(value, cell.precision)
    return eqx.tree_at(lambda each: [getattr(each, name) for name in new], cell, list(new.values()))


def _identity(cell: Design) -> str:
    """Settings at their defaults are left out, so that a new setting changes no one's data."""
    changed = {
        each.name: getattr(cell, each.name)
        for each in fields(cell)
        if each.name in settings_of(cell).keys() - cell.fitting_only
        and getattr(cell, each.name) != each.default
    }
    plain = {name: float(v) if isinstance(v, int | float) else v for name, v in changed.items()}
    return f"{type(cell).__name__} {sorted(plain.items())}"


def _values(given: object) -> tuple[object, ...]:
    if isinstance(given, str):
        return tuple(split_list(given, keep_empty=True))
    return tuple(given) if isinstance(given, list | tuple | range | np.ndarray) else (given,)
