"""Where genes lie, from a table such as BioMart exports."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.io import identity
from mendelax.io.cells import label
from mendelax.io.gwas.by_trait import spelling
from mendelax.io.gwas.scans import Region
from mendelax.io.sources import open_table
from mendelax.io.tables import all_rows, numbers
from mendelax.options import TableSource
from mendelax.text_lists import listed

_NAMES = (
    *("gene", "geneid", "genestableid", "ensemblgeneid", "genename", "genesymbol", "symbol"),
    *("hgncsymbol", "externalgenename", "trait", "exposure", "protein", "phenotypeid", "name"),
    "id",
)
_PLACES = {
    "chromosome": ("chromosome", "chr", "chrom", "chromosomename", "chromosomescaffoldname"),
    "start": ("start", "genestart", "genestartbp", "startposition", "from", "tss", "position"),
    "end": ("end", "geneend", "geneendbp", "endposition", "to", "stop"),
}


@dataclass(frozen=True)
class Genes:
    """The stretch of each gene, by every name that its table gives it."""

    name: str
    places: dict[str, set[Region]]

    def around(self, names: list[str], bases: int) -> Region:
        """Within `bases` of the gene that has the first of these names to be listed."""
        for name in names:
            if places := self.places.get(_key(name)):
                if len(places) > 1:
                    where = listed(sorted(map(str, places)), 3)
                    raise InputError(
                        f"{self.name} puts {name} at {where}. Keep one.", "ambiguous-gene"
                    )
                [gene] = places
                return Region(gene.chromosome, max(gene.start - bases, 1), gene.end + bases)
        raise InputError(
            f"{self.name} has no gene called {' or '.join(names)}. Add it.", "unknown-gene"
        )


def read_genes(source: TableSource) -> Genes:
    """Read a table with a gene's name or id, its chromosome, its start and perhaps its end."""
    known = {*_NAMES, *(key for keys in _PLACES.values() for key in keys)}
    table = open_table(source, known.__contains__, "the table of genes")
    names = [column for key in _NAMES for column in table.matching(key)]
    chromosome, start, end = (table.find(*keys) for keys in _PLACES.values())
    if not names or chromosome is None or start is None:
        raise InputError(
            f"{table.name} needs the columns gene, chromosome, start and end. It has "
            f"{listed(table.names)}.",
            "missing-column",
        )
    frame = all_rows(table)
    ends = np.sort([numbers(frame, each, table.name) for each in (start, end or start)], axis=0)
    rows = frame.select(
        names=pl.concat_list(label(pl.col(name)) for name in names).list.drop_nulls(),
        chromosome=identity.chromosome(pl.col(chromosome)),
        start=ends[0],
        end=ends[1],
    )
    # Patches and alternative haplotypes repeat genes, and no GWAS has variants on them.
    usual = pl.col("chromosome").str.contains(r"^(\d+|X|Y|MT)$")
    places = defaultdict(set)
    for own, *place in rows.filter(usual, pl.col("end").is_finite()).rows():
        for name in own:
            places[_key(name)].add(Region(place[0], int(place[1]), int(place[2])))
    return Genes(table.name, dict(places))


def _key(name: str) -> str:
    """Without the version of an Ensembl id."""
    return re.sub(r"^(ens[a-z]+\d+)\.\d+$", r"\1", spelling(name))
