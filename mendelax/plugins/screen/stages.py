"""The stages of a screen, in order. Each is a set of chunks, and skips those that are stored."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import polars as pl

from mendelax.kernel.progress import progress
from mendelax.plugins.screen import instruments
from mendelax.plugins.screen.exposures import Selector
from mendelax.plugins.screen.files import Files
from mendelax.plugins.screen.follow_up import WholeFiles, fitting_tasks
from mendelax.plugins.screen.instruments import Exposures, Stored
from mendelax.plugins.screen.merging import Merge
from mendelax.plugins.screen.outcomes import PAIRING, SPLITTING, Pairer, in_chunks
from mendelax.plugins.screen.plan import Plan
from mendelax.plugins.screen.result import ScreenResult
from mendelax.plugins.screen.sources import Source
from mendelax.runtime.run import Run
from mendelax.runtime.store import Store
from mendelax.runtime.work import ShardResult, Task, Work

T = TypeVar("T")
_FILES_PER_CHUNK = 32
_AMPLE_CHUNKS = 16


@dataclass(frozen=True, eq=False)
class Stages:
    """`sources` are those of the exposures, and of the outcomes."""

    work: Work
    store: Store
    plan: Plan
    selector: Selector
    sources: tuple[Sequence[Source], Sequence[Source]]
    context: Run

    def run(self, result: ScreenResult) -> ScreenResult | ShardResult:
        work, plan, stored = self.work, self.plan, self._select()
        exposures = stored.load()
        pairer = Pairer(self.selector.reader, stored, plan.first, plan.fdr)
        chunks = in_chunks(self.sources[1], self._split(pairer), len(exposures.traits))
        own = list(work.own(partial(pairer.pair, each) for each in chunks))
        done = self._complete(PAIRING, own)
        if work.shard:
            return work.shard_result(done)
        merge = Merge(self.store, len(chunks), len(exposures.traits) * sum(map(len, chunks)))
        self._follow_up(merge, exposures)
        files = Files(merge, exposures, self.sources, self.context.notes)
        work.finish(partial(files.all, result, plan.not_run))
        return result

    def _complete(self, stage: str, tasks: Sequence[tuple[int, Task]]) -> list[int]:
        return list(_counted(stage, self.work.complete(stage, tasks), len(tasks)))

    def _select(self) -> Stored:
        files = list(enumerate(self.sources[0]))
        size = min(len(files) // _AMPLE_CHUNKS + 1, _FILES_PER_CHUNK)
        starts = range(0, len(files), size)
        tasks = [partial(self.selector.select, files[start : start + size]) for start in starts]
        self._complete(instruments.STAGE, self.work.shared(tasks))
        paths = tuple(source.path for _, source in files)
        return Stored(self.store, len(tasks), paths)

    def _split(self, pairer: Pairer) -> dict[int, pl.DataFrame]:
        long = {file: source for file, source in enumerate(self.sources[1]) if source.long}
        tasks = [partial(pairer.split, *each) for each in long.items()]
        self._complete(SPLITTING, self.work.shared(tasks))
        return dict(zip(long, self.store.each(SPLITTING, len(long), "traits"), strict=True))

    def _follow_up(self, merge: Merge, exposures: Exposures) -> None:
        plan = self.plan
        passing = partial(merge.passing, plan.names[0], plan.fdr) if plan.fdr else merge.sound
        if plan.later.methods:
            tasks = fitting_tasks(passing(), plan.later)
            merge.add(_counted("follow-up", self.work.results("follow-up", tasks)))
        if plan.wide:
            tasks = self._whole_file_tasks(passing(), exposures)
            merge.add(_counted("genome-wide", self.work.results("genome-wide", tasks)))

    def _whole_file_tasks(
        self, pairs: Iterable[pl.DataFrame], exposures: Exposures
    ) -> Iterator[Task]:
        options = self.selector.reader.options.changed() | dict(self.plan.scores)
        options["standardise"] = self.plan.first.standardise
        whole = WholeFiles.of(self.plan.wide, options, self.context)
        for some in filter(len, pairs):
            outcomes = self.store.get(PAIRING, some["chunk"][0], "outcomes")["outcomes"]
            for chunk, pair in some["chunk", "pair"].rows():
                outcome, exposure = divmod(pair, len(exposures.traits))
                traits = (
                    exposures.traits.row(exposure, named=True),
                    outcomes.row(outcome, named=True),
                )
                sides = zip(self.sources, traits, strict=True)
                yield whole.task(chunk, pair, [(own[t["file"]], t) for own, t in sides])


def _counted(title: str, chunks: Iterable[T], total: int | None = None) -> Iterator[T]:
    with progress(title, total, "chunk") as bar:
        for each in chunks:
            yield each
            bar.update()
