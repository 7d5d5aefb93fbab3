"""The results of a batch, gathered from its chunks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from operator import and_

import numpy as np
from jaxtyping import Bool

from mendelax.findings import OK, Finding, doubt, split_code, with_doubt
from mendelax.kernel.data import DataSets, Lanes
from mendelax.kernel.task import Output, Task


class Results:
    """One fit per data set, column by column. Where there is no result, numbers are NaN.

    Attributes:
        summary: By parameter and statistic, arrays whose first axis runs over data sets.
        statistics: By name, arrays whose first axis runs over data sets.
        row_summary: Like `summary`, for parameters with a value per row. The first axis runs over
            the rows of all the sets.
        per_row: By name, other arrays along those rows.
        detail: Per data set, its draws or curves, if they were asked for.
        status: Per data set, "ok" or why the fit cannot be trusted.
        codes: The code of each message that a status may hold.
        sampler: Per data set, the sampler that made the result.
    """

    def __init__(self, sets: DataSets) -> None:
        self.sets = sets
        self.summary: dict[str, dict[str, np.ndarray]] = {}
        self.row_summary: dict[str, dict[str, np.ndarray]] = {}
        self.statistics: dict[str, np.ndarray] = {}
        self.per_row: dict[str, np.ndarray] = {}
        self.detail: list[dict[str, np.ndarray] | None] = [None] * len(sets)
        self.status = np.full(len(sets), OK, dtype=object)
        self.codes: dict[str, str] = {}
        self.sampler = np.full(len(sets), "", dtype=object)

    def record(self, task: Task, lanes: Lanes, output: Output) -> Bool[np.ndarray, " lane"]:
        """Store a chunk, replacing any earlier try.

        Args:
            task: What made it.
            lanes: The positions of its data sets.
            output: Their outputs, stacked along the first axis.

        Returns:
            Which of them have problems that a harder try may mend.
        """
        sizes = self.sets.sizes[lanes]
        for name, summary in output["summary"].items():
            store = self.summary.setdefault(name, {})
            _put(store, len(self.sets), lanes, _finished(task, summary))
        _put(self.statistics, len(self.sets), lanes, output["statistics"])
        if output["per_row"] or output["row_summary"]:
            self._record_rows(task, lanes, sizes, output)
        if output["detail"]:
            for position, lane in enumerate(lanes):
                self.detail[lane] = {k: v[position] for k, v in output["detail"].items()}
        self.sampler[lanes] = task.label
        self.status[lanes] = OK
        for flag, applies in (output["problems"] | output["cautions"]).items():
            self.flag(lanes[applies], *split_code(flag))
        return np.any([np.zeros(len(lanes), bool), *output["problems"].values()], axis=0)

    def flag(self, lanes: np.ndarray, code: str, message: str) -> None:
        """Add a doubt to the status of some data sets.

        Args:
            lanes: Their positions, or a mask.
            code: The finding's stable name.
            message: What the status will say.
        """
        if len(earlier := self.status[lanes]):
            self.codes[message.removesuffix(".")] = code
            self.status[lanes] = [with_doubt(status, message) for status in earlier]

    def flag_inputs(
        self, doubts: Iterable[Finding], traits: Sequence[Collection[str]] = ()
    ) -> None:
        """Put doubts about the inputs in the status of the fits that they apply to.

        Args:
            doubts: As `Findings.input_doubts` gives them. They are findings already, so
                `findings` does not repeat them.
            traits: For each data set, the names of its traits. Without them, all are concerned.
        """
        using = defaultdict(set)
        for lane, own in enumerate(traits):
            for trait in own:
                using[trait].add(lane)
        for each in doubts:
            concerned = [using[trait] for trait in each.traits if traits]
            lanes = list(reduce(and_, concerned)) if concerned else slice(None)
            self.status[lanes] = [with_doubt(status, each.message) for status in self.status[lanes]]

    def findings(self, name: str) -> list[Finding]:
        """A doubt for each flag that is in some status. `name` says what was fitted."""
        statuses, found = Counter(self.status[self.status != OK]), []
        for message, code in self.codes.items():
            if count := sum(n for status, n in statuses.items() if message in status):
                share = f", {count:,} of {len(self.status):,} fits" * (len(self.status) > 1)
                found.append(doubt(code, message, name + share))
        return found

    def _record_rows(self, task: Task, lanes: Lanes, sizes: np.ndarray, output: Output) -> None:
        positions = np.arange(sizes.max())
        real = positions < sizes[:, None]
        rows = (self.sets.starts[lanes, None] + positions)[real]
        total = int(self.sets.starts[-1] + self.sets.sizes[-1])

        def unpadded(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name: values[:, : len(positions)][real] for name, values in arrays.items()}

        _put(self.per_row, total, rows, unpadded(output["per_row"]))
        for name, summary in output["row_summary"].items():
            store = self.row_summary.setdefault(name, {})
            _put(store, total, rows, _finished(task, unpadded(summary)))


def element_name(name: str, index: tuple[int, ...]) -> str:
    """Such as `beta[1,2]`, counting from one."""
    return f"{name}[{','.join(str(each + 1) for each in index)}]" if index else name


def _finished(task: Task, summary: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    # A failed lane holds NaN and zeros, and already has a status that says so.
    with np.errstate(all="ignore"):
        return task.finish({name: values.astype(float) for name, values in summary.items()})


def _put(
    store: dict[str, np.ndarray], length: int, where: np.ndarray, new: dict[str, np.ndarray]
) -> None:
    for name in store.keys() - new.keys():
        store[name][where] = np.nan
    for name, values in new.items():
        if name not in store:
            store[name] = np.full((length, *values.shape[1:]), np.nan)
        store[name][where] = values
