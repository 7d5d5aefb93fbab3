"""How the result of any command is shown and saved."""

from typing import TYPE_CHECKING

from mendelax.io.tsv import tsv_files  # noqa: F401 (TEMPORARY)

if TYPE_CHECKING:
    import polars as pl


class Tabular:
    """A result that a terminal or a notebook shows as its `table`."""

    if TYPE_CHECKING:

        @property
        def table(self) -> pl.DataFrame: ...

    def __repr__(self) -> str:
        from mendelax.io.terminal import readable

        return readable(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()
