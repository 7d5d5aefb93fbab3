"""What every command returns: plain data, from which its tables and its report are made."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from mendelax.errors import InputError
from mendelax.findings import Finding, Findings
from mendelax.kernel.files import Content
from mendelax.options import FilePath
from mendelax.runtime.inputs import completed
from mendelax.runtime.output import OutputFolder, Record, holds_another_run

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from mendelax.report.page import Block, Chart, Page

ARCHIVE = "result.zip"
NOT_SAVED = {"saved": False}
# The metadata of a field that only a fresh result has. Annotate it `Any`, with the default None.
FRESH_ONLY = {"saved": False, "pickled": False}


class Notes(NamedTuple):
    """A result's findings as sentences: the routine ones, and the others."""

    remarks: list[str]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """The result of any command. It can be saved, loaded and pickled.

    A subclass is a dataclass, declared `frozen=True, eq=False, repr=False`. Its fields hold only
    frames, arrays, JSON values, and lists, dicts and dataclasses of those. It has a field or a
    property `table`, and defines `page`. The run fills in the fields below.

    Attributes:
        table: The main results: what the command prints, and `results.tsv`.
        finding_list: The findings as objects; `findings` has them as a frame.
        record: The command, options, seed, inputs and versions, as in `run.json`.
        folder: Where the run saved it, or where it was loaded from.
    """

    finding_list: tuple[Finding, ...] = ()
    record: Record = field(default_factory=dict, metadata=NOT_SAVED)
    folder: Path | None = field(default=None, metadata=NOT_SAVED)

    if TYPE_CHECKING:

        @property
        def table(self) -> pl.DataFrame: ...

    def side_tables(self) -> dict[str, "pl.DataFrame | None"]:
        """For a subclass to define: its other tables by name, each saved as `NAME.tsv`."""
        return {}

    def page(self) -> "Page":
        """For a subclass to define: its report, without the findings. By default, the table."""
        from mendelax.report.page import Page, Table

        return Page(self.record.get("command", "Results"), [Table.of(self.table)])

    @property
    def tables(self) -> dict[str, "pl.DataFrame"]:
        """Every table, by the name of its file. The main one is "results"."""
        return {"results": self.table, **self._other_tables()}

    @property
    def findings(self) -> "pl.DataFrame":
        """A row per finding, with its `code`, `severity`, `concerns` and `message`."""
        import polars as pl

        names = ("code", "severity", "concerns", "message")
        rows = [[getattr(each, name) for name in names] for each in self.finding_list]
        return pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")

    @property
    def notes(self) -> Notes:
        """The findings as sentences, in `remarks` and `warnings`."""
        return Notes(
            remarks=[str(each) for each in self.finding_list if each.routine],
            warnings=[str(each) for each in self.finding_list if not each.routine],
        )

    def plots(self) -> dict[str, "Figure"]:
        """The report's plots, by name."""
        return {name: chart.draw() for name, chart in self._charts().items()}

    def plot(self, name: str | None = None) -> "Figure":
        """One of the report's plots, by the name that `plots` gives it; by default, the first."""
        charts = self._charts()
        chosen = name or next(iter(charts), "")
        if chosen not in charts:
            raise InputError(f"These results have no plot {chosen!r}; choose from {list(charts)}.")
        return charts[chosen].draw()

    def report(self) -> str:
        """The report, as a self-contained page of HTML."""
        return self.report_files()["report.html"]

    def save(self, folder: FilePath, overwrite: bool = False) -> None:
        """Write what `--out` writes, which `mendelax.load` opens again.

        Args:
            folder: It is made if need be.
            overwrite: Replace another run's results there.
        """
        record = self.record | {"inputs": completed(self.record["inputs"])}
        output = OutputFolder(Path(folder).expanduser(), record, overwrite, Findings())
        if output.is_finished:
            output.point_out_other_results(self.table_files().get("results.tsv"))
        output.write(self.files, type(self).__name__)

    def files(self) -> dict[str, Content]:
        """The contents of its folder, by relative path."""
        from mendelax.io.tsv import tsv_files
        from mendelax.runtime.archive import write_archive

        tables = self.table_files() | tsv_files(**self._other_tables())
        return tables | self.report_files() | {ARCHIVE: partial(write_archive, self)}

    def table_files(self) -> dict[str, Content]:
        """The files of the main table. A result too large to hold defines its own."""
        from mendelax.io.tsv import tsv_files

        return dict(tsv_files(results=self.table))

    def report_files(self) -> dict[str, str]:
        """`report.html` and its figures, by relative path."""
        from mendelax.report.page import Items, Section, page_files

        page = self.page()
        remarks = Section("Notes on the run", [Items(self._shareable(self.notes.remarks))])
        return page_files(page.title, [page.lead, self.warning_box(), *page.blocks, remarks])

    def warning_box(self) -> "Block":
        """The findings that are not routine, as a block of a page."""
        from mendelax.report.page import explained, warning_box

        warnings = [explained(each) for each in self.finding_list if not each.routine]
        return warning_box(self._shareable(warnings))

    def saved_in(self, folder: Path) -> Self:
        """This result once its files lie in `folder`. A large one becomes a view of them."""
        return replace(self, folder=folder.absolute())

    def saved_file(self, name: str) -> Path:
        """For a view of its folder: one of its files, unless a later run has replaced them."""
        assert self.folder is not None
        if holds_another_run(self.folder, self.record) or not (self.folder / name).exists():
            raise InputError(
                f"{self.folder} no longer holds this run, whose rows were kept there. Open the "
                "folder that does with mendelax.load, or run it again.",
                "folder-changed",
            )
        return self.folder / name

    def printed(self, terminal: bool) -> "pl.DataFrame | Iterator[str]":
        """What the command prints: a table, or pieces of text.

        Args:
            terminal: A person is reading. Otherwise, any text must be TSV.
        """
        return self.table

    @property
    def incomplete(self) -> str | None:
        """Why some inputs gave no result, if any did not. The command then exits with 3."""
        return None

    def __repr__(self) -> str:
        from mendelax.io.terminal import readable

        return readable(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        return {
            each.name: getattr(self, each.name) if each.metadata.get("pickled", True) else None
            for each in fields(self)
        }

    def _other_tables(self) -> dict[str, "pl.DataFrame"]:
        sides = {name: table for name, table in self.side_tables().items() if table is not None}
        return sides | {"findings": self.findings}

    def _charts(self) -> dict[str, "Chart"]:
        from mendelax.report.page import charts_in

        return {chart.name: chart for chart in charts_in(self.page().blocks)}

    def _shareable(self, sentences: list[str]) -> list[str]:
        """Reports get passed on, so they name the input files without their folders."""
        files = [each for each in self.record.get("inputs", ()) if "path" in each]
        places = {Path(each["name"]).expanduser().parent for each in files}
        places |= {Path(each["path"]).parent for each in files}
        prefixes = [f"{place}{os.sep}" for place in places if place.name]
        for prefix in sorted(prefixes, key=len, reverse=True):
            sentences = [sentence.replace(prefix, "") for sentence in sentences]
        return sentences
