"""The results of colocalisation, as tables and plots."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.kernel.results import Results
from mendelax.plugins.coloc.inputs import Regions
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.tables import frame_of
from mendelax.runtime.tabular import Tabular

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mendelax.report.page import Block

_MOST_REGIONS_DRAWN = 4


@dataclass(frozen=True, repr=False)
class ColocResult(Tabular):
    """What `coloc` returns. `notes` has its `remarks` and `warnings`."""

    regions: Regions
    fitter: Fitter
    results: Results
    notes: Findings

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per region: what the command prints."""
        regions, results = self.regions, self.results
        blank = np.full(len(regions.names), np.nan)

        def numbers(*names: str) -> dict[str, np.ndarray]:
            return {name: results.statistics.get(name, blank) for name in names}

        top = pl.Series(results.sets.starts + numbers("top_row")["top_row"], nan_to_null=True)
        x, y = (np.full(len(blank), trait.name, dtype=object) for trait in regions.traits)
        return frame_of(
            {"exposure": x, "outcome": y, "region": np.array(regions.names, dtype=object)}
            | {"n_variants": regions.sizes, **numbers("h0", "h1", "h2", "h3", "h4")}
            | {"top_variant": regions.rows["variant"].gather(top.cast(pl.Int64)).to_numpy()}
            | {"status": results.status, **numbers("top_probability", "p1", "p2", "p12")}
        )

    @cached_property
    def variants(self) -> pl.DataFrame:
        """Each variant's log Bayes factors, and its `probability` of being causal given H4."""
        own = self.fitter.run(self.results.sets, per_row=True).per_row
        names = pl.Series("region", self.regions.names)
        region = names.gather(np.repeat(np.arange(len(names)), self.regions.sizes))
        return pl.DataFrame([region, *self.regions.rows, *frame_of(own)])

    def report_blocks(self) -> list["Block"]:
        """The table, and the plots of the regions most likely to be shared."""
        from mendelax.plugins.coloc.page import coloc_blocks

        ranked = self.table.drop_nulls("h4").sort("h4", descending=True, maintain_order=True)
        return coloc_blocks(self.table, ranked.head(_MOST_REGIONS_DRAWN), self.variants)

    def plot(self, name: str = "regional", *, region: int = 0) -> "Figure":
        """The "regional" or "sensitivity" plot of the region in this row of the table."""
        from mendelax.plugins.coloc.page import region_charts

        usable = region in range(len(self.table)) and self.table["h4"][region] is not None
        charts = region_charts(self.table.row(region, named=True), self.variants) if usable else []
        for chart in charts:
            if chart.name == name:
                return chart.draw()
        raise InputError(f"Row {region} has no plot {name!r}; choose regional or sensitivity.")
