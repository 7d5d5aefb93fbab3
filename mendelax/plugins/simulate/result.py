"""The results of a simulation study."""

import io
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.kernel.files import Content
from mendelax.plugins.simulate.columns import in_brief
from mendelax.report.page import Block, Chart, Items, Page, Section, Table
from mendelax.report.words import counted
from mendelax.runtime.result import FRESH_ONLY, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LIKE = "like"
"""The name of the design that imitates a user's instruments."""

_DOTS_PER_INCH = 150
_PLAIN_BLOCKS = {"Items": Items, "Table": Table}


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Result):
    """What `simulate` returns.

    Attributes:
        table: A row per cell, method and whatever else the design tells apart.
        design: Its name.
        description: The design, in a sentence.
        cells: How many there were.
        replicates_per_cell: How many each had.
        seed: That of the run.
        replicate_table: `replicates`, if they were kept.
        design_blocks: What the design itself adds to the report, once that has been saved.
        plan: The `SimulationPlan`, with the design's code. A loaded or pickled result lacks it.
    """

    table: pl.DataFrame
    design: str
    description: str | None
    cells: int
    replicates_per_cell: int
    seed: int
    replicate_table: pl.DataFrame | None = None
    design_blocks: list[Any] | None = None
    plan: Any = field(default=None, metadata=FRESH_ONLY)

    @property
    def brief(self) -> pl.DataFrame:
        """The table as a terminal shows it: rounded, with Monte Carlo errors in brackets."""
        return in_brief(self.table)

    @property
    def replicates(self) -> pl.DataFrame:
        """A row per cell, method and replicate. Replicates are numbered from one."""
        if self.replicate_table is None:
            raise InputError("Each replicate's results are kept only with per_replicate=True.")
        return self.replicate_table

    def data(self, replicate: int = 1, cell: int = 1) -> dict[str, np.ndarray]:
        """Generate one replicate again.

        Args:
            replicate: Its number, from one.
            cell: The number of its cell, from one.

        Returns:
            Its columns and constants, by name.
        """
        if self.plan is None:
            raise InputError(
                "A loaded or pickled result has no design to generate data with. The same call "
                "of simulate with replicates=1 gives a result that can make any replicate."
            )
        if replicate < 1 or not 1 <= cell <= self.cells:
            raise InputError(f"Give a replicate of 1 or more, and a cell from 1 to {self.cells}.")
        return self.plan.data(cell - 1, replicate - 1)

    def side_tables(self) -> dict[str, pl.DataFrame | None]:
        return {"replicates": self.replicate_table}

    def page(self) -> Page:
        from mendelax.plugins.simulate.page import calibration_section, study_blocks

        like = self.design == LIKE
        subject = "data like yours" if like else self.design
        own = [calibration_section(self.table)] if like else self._own_blocks()
        size = f"{counted(self.cells, 'cell')} of {counted(self.replicates_per_cell, 'replicate')}"
        about = f"{size}, with seed {self.seed}. Every method saw the same replicates."
        blocks = [self.description, about, *study_blocks(self.table, own)]
        return Page(f"Simulation study: {subject}", blocks)

    def printed(self, terminal: bool) -> pl.DataFrame:
        if self.replicate_table is not None and self.folder is None:
            return self.replicate_table
        return self.brief if terminal else self.table

    @property
    def incomplete(self) -> str | None:
        failed = {each.concerns: None for each in self.finding_list if each.severity == "stop"}
        return f"{', '.join(failed)} could not be run on some replicates." if failed else None

    def files(self) -> dict[str, Content]:
        return Result.files(self._with_design_blocks())

    def __getstate__(self) -> dict[str, Any]:
        return Result.__getstate__(self._with_design_blocks())

    def __repr__(self) -> str:
        from mendelax.io.terminal import readable

        return readable(self.brief)

    def _own_blocks(self) -> list[Block] | None:
        if self.plan is None:
            return self.design_blocks and [_as_block(each) for each in self.design_blocks]
        blocks = self.plan.cells[0].report_blocks(self.table)
        return None if blocks is None else list(blocks)

    def _with_design_blocks(self) -> Self:
        """The design's code may be gone when a result is opened again, so its charts are kept."""
        blocks = self._own_blocks() if self.plan else None
        return self if blocks is None else replace(self, design_blocks=[*map(_as_data, blocks)])


def _as_data(block: Block) -> object:
    """A block as plain data. A chart is kept as SVG for the report, and as PNG for `plots`."""
    from mendelax.report.style import to_svg

    if block is None or isinstance(block, str):
        return block
    data = {"kind": type(block).__name__, **vars(block)}
    if isinstance(block, Section):
        return data | {"blocks": [_as_data(each) for each in block.blocks]}
    if isinstance(block, Chart):
        block.draw().savefig(png := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH)
        picture = np.frombuffer(png.getvalue(), np.uint8)
        return data | {"draw": picture, "svg": to_svg(block.draw(), block.name)}
    return data


def _as_block(data: Any) -> Block:
    if not isinstance(data, dict):
        return data
    own = {name: value for name, value in data.items() if name != "kind"}
    if data["kind"] == "Section":
        return Section(own["title"], [_as_block(each) for each in own["blocks"]])
    if data["kind"] == "Chart":
        return replace(Chart(**own), draw=partial(_picture, own["draw"]))
    return _PLAIN_BLOCKS[data["kind"]](**own)


def _picture(png: np.ndarray) -> "Figure":
    from matplotlib.image import imread

    from mendelax.report.style import Plot

    figure = Plot(dpi=_DOTS_PER_INCH)
    figure.figimage(imread(io.BytesIO(png.tobytes())), resize=True)
    return figure
