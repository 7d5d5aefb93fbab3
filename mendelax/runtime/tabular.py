"""How the result of any command is shown and saved."""

from typing import TYPE_CHECKING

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


def tsv_files(**tables: "pl.DataFrame | None") -> dict[str, str]:
    """The text of `NAME.tsv` for each table that there is."""
    from mendelax.io.tsv import to_tsv

    return {f"{name}.tsv": to_tsv(table) for name, table in tables.items() if table is not None}
