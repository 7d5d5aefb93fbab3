"""A scan's input as numbered chunks of variants, and the kinds made of summary statistics."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.genetics.formats import Format
from mendelax.io.gwas.reading import Hints
from mendelax.io.gwas.study import Study, open_study
from mendelax.io.on_disk import FramesOnDisk, in_chunks
from mendelax.io.selection.studies import column_roles, with_distinct_traits
from mendelax.kernel.progress import progress
from mendelax.plugins.scan.correlation import as_correlation, null_covariance
from mendelax.plugins.scan.joining import Join, in_file_order
from mendelax.plugins.scan.options import ScanOptions
from mendelax.plugins.scan.variants import choose, z_columns
from mendelax.plugins.scan.z_table import ZTable, read_correlation

_NUMBERS_FOR_CORRELATION = 1 << 22
_FEWEST_FOR_CORRELATION, _AMPLE_FOR_CORRELATION = 100, 10_000
# The null variance of z is one. The most polygenic traits in the largest studies reach about four.
_INFLATED, _NOT_NULL = 1.5, 6.0

CheckTraits = Callable[[int], None]
Part = Callable[[], pl.DataFrame]
"""Gives one chunk of variants, on any machine."""


@dataclass(frozen=True, eq=False)
class ScanInput:
    """Variants to scan.

    Attributes:
        frames: Rows with the labels, `maf`, `n`, a z-score per trait, and a `status` that is null
            unless the variant is known to be unusable. Individual data add the genotype's
            `variance`, the quadratic `form` and each variant's own `correlation`.
        inputs: What the results depend on, for the run's record.
        size: The number of variants, if it is known.
        covariates: How many were regressed out of individual data; None for summary statistics.
        in_parts: Stands in for `parts`, where making the frames is most of the work.
    """

    name: str
    traits: list[str]
    frames: Iterable[pl.DataFrame]
    inputs: dict[str, Any]
    correlation: np.ndarray | None = None
    size: int | None = None
    covariates: int | None = None
    in_parts: Callable[[Callable[[int], bool]], Iterator[Part]] | None = None

    def chunks(self) -> Iterator[pl.DataFrame]:
        """The variants in order."""
        return in_chunks(self.frames, chunk_size(len(self.traits)))

    def parts(self, needed: Callable[[int], bool]) -> Iterator[Part]:
        """The variants in order. A part whose number is not `needed` may be left empty."""
        return self.in_parts(needed) if self.in_parts else (each.clone for each in self.chunks())

    def stored(self) -> "ScanInput":
        """The same input, read through once and kept on disk so that it can be passed again."""
        if isinstance(self.frames, FramesOnDisk):
            return self

        def counted() -> Iterator[pl.DataFrame]:
            with progress("reading", self.size) as bar:
                for chunk in self.chunks():
                    yield chunk
                    bar.update(len(chunk))

        shelves = FramesOnDisk.of(counted())
        return replace(self, frames=shelves, size=shelves.rows, in_parts=None)


def chunk_size(traits: int) -> int:
    """It depends on nothing else, so that a resumed scan has the same chunks."""
    return 1 << (16 if traits <= 16 else 12)


def from_table(source: Any, options: ScanOptions, check: CheckTraits) -> ScanInput:
    table = ZTable.open(source, options.names("traits"))
    check(len(table.z))
    found = ScanInput(table.table.name, list(table.z), table.frames(), {"table": source})
    return _summary_statistics(found, table.unused, options)


def from_files(
    sources: Sequence[Any],
    options: ScanOptions,
    check: CheckTraits,
    formats: Mapping[str, Format],
    notes: Findings,
) -> ScanInput:
    check(len(options.names("traits") or sources))
    opened = with_distinct_traits(
        [
            open_study(one, formats, _hints(options, k, len(sources)))
            for k, one in enumerate(sources)
        ]
    )
    everyone = [study.trait for study in opened]
    studies = [opened[k] for k in choose(everyone, options.names("traits"), "The list of files")]
    _check_usable(studies)
    for study in studies:
        notes.remark(study.describe())
        notes.warn(*study.warnings)

    def frames() -> Iterator[pl.DataFrame]:
        with progress("reading", unit="row") as bar:
            join = Join(studies, options.harmonise_action, bar.update)
            joined = join.run()
        notes.warn(*dict.fromkeys(join.warnings))
        yield from in_file_order(joined)

    inputs = {f"GWAS {number}": source for number, source in enumerate(sources, start=1)}
    found = ScanInput("The GWAS files", [study.trait for study in studies], frames(), inputs)
    return _summary_statistics(found, everyone, options)


def with_correlation(found: ScanInput, notes: Findings) -> ScanInput:
    """Estimate the null correlation from variants spread evenly over the input, if need be."""
    if found.correlation is not None:
        return found
    found, traits = found.stored(), found.traits
    wanted = max(_NUMBERS_FOR_CORRELATION // len(traits), 100 * len(traits))
    step = (found.size or 0) // wanted + 1
    sound = pl.col("status").is_null() & (pl.col("maf") > 0)
    some = (chunk.gather_every(step).filter(sound)[z_columns(traits)] for chunk in found.frames)
    z = np.concatenate([each.to_numpy() for each in some])
    z = z[np.isfinite(z).all(axis=1)]
    if len(z) < (fewest := max(_FEWEST_FOR_CORRELATION, 10 * len(traits))):
        raise InputError(
            f"{found.name}: {len(z):,} usable variants are too few to estimate the traits' null "
            f"correlation, which takes at least {fewest:,}. Give it with --correlation FILE."
        )
    covariance = null_covariance(z, traits, found.name)
    _judge(np.diag(covariance), len(z), found, notes)
    return replace(found, correlation=as_correlation(covariance))


def _judge(variances: np.ndarray, count: int, found: ScanInput, notes: Findings) -> None:
    spread = (
        f"{found.name}: the bulk of the z-scores of {found.traits[variances.argmax()]} have a "
        f"variance of {variances.max():.2g}, against 1 without association"
    )
    remedy = "estimate the null correlation from all variants and give it with --correlation FILE."
    if variances.max() > _NOT_NULL:
        raise InputError(f"{spread}. These look like selected variants, so {remedy}")
    notes.remark(f"The null correlation was estimated from {count:,} variants.")
    if variances.max() > _INFLATED:
        notes.warn(f"{spread}. Check for inflation. If the variants were selected, {remedy}")
    if count < _AMPLE_FOR_CORRELATION:
        notes.warn(
            f"With only {count:,} variants, the null correlations are uncertain by about "
            f"{1.5 / count**0.5:.2g}, or more with LD. If you can, give --correlation FILE."
        )


def _summary_statistics(found: ScanInput, unused: Sequence[str], options: ScanOptions) -> ScanInput:
    if options.t_statistics:
        t = [pl.col(name) for name in z_columns(found.traits)]
        exact = [each * (pl.col("n") / (each**2 + pl.col("n") - 2)).sqrt() for each in t]
        found = replace(found, frames=(rows.with_columns(exact) for rows in found.frames))
    if options.correlation is None:
        return found
    return replace(found, correlation=read_correlation(options.correlation, found.traits, unused))


def _hints(options: ScanOptions, number: int, files: int) -> Hints:
    said = options.for_file(number, files)
    return Hints("gwas", columns=column_roles(said.pop("columns") or {}, "gwas"), **said)


def _check_usable(studies: Sequence[Study]) -> None:
    for study in studies:
        if not study.has("z"):
            raise InputError(
                f"{study.name} has no z-score, standard error or p-value. Name one with "
                "--gwas-columns se=COLUMN."
            )
        if not study.has("n"):
            raise InputError(f"{study.name} has no sample size. Give it with --gwas-n N.")
    if not any(study.has("maf") for study in studies):
        raise InputError(
            f"Neither {studies[0].name} nor the other files have an allele frequency, which the "
            "Bayes factors need. Name it with --gwas-columns eaf=COLUMN; plink2 --glm writes it "
            "with cols=+a1freq."
        )
