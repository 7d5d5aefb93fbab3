"""Lifting positions from one genome build to another, with a chain file that the user brings."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from xopen import xopen

from mendelax.errors import InputError
from mendelax.io import identity
from mendelax.io.fates import NOT_LIFTED, with_fate
from mendelax.options import FilePath

if TYPE_CHECKING:
    from liftover import ChainFile

# A chain's header gives the lengths of its chromosomes, and that of the first tells the build.
_BUILD_OF_LENGTH = {"248956422": "GRCh38", "249250621": "GRCh37", "247249719": "NCBI36"}
_FIRST_CHROMOSOME = re.compile(
    r"^chain\s+\S+\s+(?:chr)?1\s+(\d+)(?:\s+\S+){3}\s+(?:chr)?1\s+(\d+)", re.M
)
_PARTNERS = dict(zip("ACGT", "TGCA", strict=True))

CHAIN_REMEDY = (
    "Check that --chain goes from the lifted file's build to the others', and state each file's "
    "build, as in --exposure-build GRCh38 --outcome-build GRCh37."
)


@dataclass(frozen=True, eq=False)
class Chain:
    """A chain file in UCSC's format.

    Attributes:
        source, target: The builds that it goes from and to, if it shows them.
    """

    name: str
    source: str | None
    target: str | None
    lifter: "ChainFile"

    def __str__(self) -> str:
        source, target = self.source or "one build", self.target or "another"
        return f"the chain {self.name} goes from {source} to {target}"

    def positions(self, chromosomes: pl.Series, positions: pl.Series) -> pl.Series:
        """The new positions, which are negative where the strand is reversed.

        One is null unless there is just one place for it, on the same chromosome.
        """
        places = pl.DataFrame({"chromosome": chromosomes, "position": positions})
        lifted = np.zeros(len(places), np.int64)
        for (name,), own in places.with_row_index().drop_nulls().group_by("chromosome"):
            target, same = self.lifter[str(name)], (name, f"chr{name}")
            lifted[own["index"].to_numpy()] = [
                0 if len(found) != 1 or found[0][0] not in same
                else found[0][1] if found[0][2] == "+" else -found[0][1]
                for found in map(target.__getitem__, own["position"].to_list())
            ]  # fmt: skip
        return pl.Series(lifted).replace(0, None)

    def lift(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A study's rows on the new build and its forward strand, or else with a fate."""
        new = pl.lit(self.positions(rows["chromosome"], rows["position"]))
        alleles, turned = pl.col(identity.ALLELES), new < 0
        nowhere = "the chain gives it no single place on its chromosome"
        rows = with_fate(rows, new.is_null(), NOT_LIFTED, nowhere)
        # Turned round, an indel starts from another base, which only the genome's sequence gives.
        longer = turned & ~pl.all_horizontal(alleles.is_in(list(_PARTNERS)))
        rows = with_fate(rows, longer, NOT_LIFTED, "it is not a SNP, and its strand is reversed")
        return rows.with_columns(
            pl.when(turned & ~longer).then(alleles.replace(_PARTNERS)).otherwise(alleles),
            position=new.abs(),
        )


def open_chain(source: FilePath) -> Chain:
    """Read a chain file, which may be gzipped. Nothing is ever downloaded."""
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(
            f"{source}: there is no such file. --chain takes a chain file's path.", "bad-chain"
        )
    return _read(path.absolute(), path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=2)
def _read(path: Path, modified: int) -> Chain:
    from liftover import ChainFile

    try:
        with xopen(path, threads=0) as file:
            text = file.read()
        lifter = (
            ChainFile(str(path), one_based=True) if re.search(r"^chain\s", text, re.M) else None
        )
    except (OSError, EOFError, ValueError, RuntimeError, IndexError):
        lifter = None
    if not lifter:
        raise InputError(
            f"{path.name} is not a whole chain file, plain or gzipped, such as UCSC's "
            "hg38ToHg19.over.chain.gz. Download it again.",
            "bad-chain",
        )
    lengths = _FIRST_CHROMOSOME.search(text)
    builds = [_BUILD_OF_LENGTH.get(each) for each in lengths.groups()] if lengths else []
    if not any(builds):
        builds = [identity.genome_build(each) for each in re.split("(?i)to", path.name, maxsplit=1)]
    source, target = builds if len(builds) == 2 else (None, None)
    return Chain(path.name, source, target, lifter)
