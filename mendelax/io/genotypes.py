"""Genotype files as a list of variants and a way to read some: PLINK 1, PLINK 2 and VCF."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl

from mendelax.errors import InputError, optional_import
from mendelax.io.files import check_bgzip_end
from mendelax.io.gwas.facts import header_build
from mendelax.io.plink_lists import VARIANT_COLUMNS, founders, variant_file

MISSING = -1
# The four people of each possible byte of a .bed file, as copies of the .bim's first allele.
# Looking bytes up here is several times as fast as bed-reader.
BED_BYTES = np.array([2, MISSING, 1, 0], np.int8)[np.arange(256)[:, None] >> [0, 2, 4, 6] & 3]
LARGEST_VCF_BYTES = 500_000_000
MOST_VCF_GENOTYPES = 4_000_000_000


class Genotypes(Protocol):
    """Unrelated people's genotypes.

    Attributes:
        variants: `chromosome`, `id`, `position`, `effect_allele` and `other_allele`, in the file's
            order.
    """

    variants: pl.LazyFrame
    people: int
    build: str | None
    files: tuple[Path, ...]

    def counts(self, indices: np.ndarray) -> np.ndarray:
        """Copies of the effect allele, (variant, person), as int8 with `MISSING`."""


@contextmanager
def reading(path: Path | str, role: str = "an LD panel") -> Iterator[None]:
    """Report a reader library's complaint as bad input."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # cyvcf2 raises plain Exception, and pgenlib RuntimeError.
        cause = str(error).strip().splitlines() or [type(error).__name__]
        raise InputError(
            f"{path} cannot be read as {role}: {cause[0]}. Check that its files are whole "
            "and belong together."
        ) from None


class Bed:
    """PLINK 1's .bed, .bim and .fam."""

    def __init__(self, path: Path, role: str = "an LD panel") -> None:
        from bed_reader import open_bed

        self.files: tuple[Path, ...] = (path, beside(path, ".bim"), beside(path, ".fam"))
        self.variants, self.build = variant_file(self.files[1])
        everyone, self.founders = founders(self.files[2])
        self.people = len(self.founders)
        with reading(path, role):
            size = self.variants.select(pl.len()).collect().item()
            reader = open_bed(path, iid_count=everyone, sid_count=size, num_threads=1)
        self._shape = size, -(-everyone // 4)
        if path.stat().st_size != 3 + size * self._shape[1]:
            raise InputError(
                f"{path} is truncated, or does not belong with its .bim ({size:,} variants) and "
                f".fam ({everyone:,} people). Copy the three files again."
            )
        with reading(path, role):
            # It checks the file's first bytes, which give its layout.
            reader.read((0, 0))

    def counts(self, indices: np.ndarray) -> np.ndarray:
        with reading(self.files[0]):
            packed = np.memmap(self.files[0], np.uint8, "r", 3, self._shape)[indices]
        everyone = BED_BYTES.view(np.int32).ravel().take(packed).view(np.int8)
        if self.founders[-1] == self.people - 1:
            return everyone[:, : self.people]
        return everyone.take(self.founders, axis=1)


class Pgen:
    """PLINK 2's .pgen, .pvar and .psam."""

    def __init__(self, path: Path) -> None:
        pgenlib = optional_import("pgenlib", extra="pgen")
        listing = beside(path, ".pvar", ".pvar.zst")
        self.files: tuple[Path, ...] = (path, listing, beside(path, ".psam"))
        self.variants, self.build = variant_file(listing)
        everyone, self.founders = founders(self.files[2])
        self.people = len(self.founders)
        with reading(path):
            self.reader = pgenlib.PgenReader(
                bytes(path),
                raw_sample_ct=everyone,
                variant_ct=self.variants.select(pl.len()).collect().item(),
                sample_subset=self.founders.astype(np.uint32),
                allele_idx_offsets=allele_offsets(self.variants),
            )

    def counts(self, indices: np.ndarray) -> np.ndarray:
        counts = np.empty((len(indices), self.people), np.int8)
        with reading(self.files[0]):
            self.reader.read_list(indices.astype(np.uint32), counts)
        return np.maximum(counts, MISSING)


class Vcf:
    """A VCF or BCF, held in memory at two bits a genotype, so that it needs no index."""

    def __init__(self, path: Path) -> None:
        cyvcf2 = optional_import("cyvcf2", extra="vcf")
        self.files: tuple[Path, ...] = (path,)
        check_bgzip_end(path)
        too_large = InputError(
            f"{path} is over the limit for a VCF panel: {LARGEST_VCF_BYTES // 10**6} MB or "
            f"{MOST_VCF_GENOTYPES:,} genotypes. Convert it with plink2 --vcf FILE --make-bed."
        )
        if path.stat().st_size > LARGEST_VCF_BYTES:
            raise too_large
        variants, self.bits = [], []
        with reading(path):
            reader = cyvcf2.VCF(str(path), gts012=True, strict_gt=True)
            self.people = len(reader.samples)
            self.build = header_build(reader.raw_header.splitlines())
            for record in vcf_records(reader) if self.people else ():
                alternative = ",".join(record.ALT)
                variants.append((record.CHROM, record.ID, str(record.POS), alternative, record.REF))
                types = record.gt_types
                self.bits.append(np.packbits([types & 1, types >> 1], axis=1))
                if len(variants) * self.people > MOST_VCF_GENOTYPES:
                    raise too_large
        schema = dict.fromkeys(VARIANT_COLUMNS, pl.String)
        self.variants = pl.LazyFrame(variants, schema, orient="row")

    def counts(self, indices: np.ndarray) -> np.ndarray:
        bits = np.unpackbits(np.stack([self.bits[i] for i in indices]), axis=2, count=self.people)
        return np.array([0, 1, 2, MISSING], np.int8)[bits[:, 0] + 2 * bits[:, 1]]


def vcf_records(reader: Any) -> Iterator[Any]:
    """A reader's whole records. cyvcf2 crashes on the alleles of a blank or unfinished line."""
    last = None
    try:
        for record in reader:
            if record.FORMAT:
                yield (last := record)
            elif record.CHROM.strip():
                raise EOFError
    except MemoryError:
        raise
    except Exception as error:
        place = "the header" if last is None else f"{last.CHROM}:{last.POS}"
        raise ValueError(f"a line after {place} is blank, cut short or has stray spaces") from error


def allele_offsets(variants: pl.LazyFrame) -> np.ndarray | None:
    """What pgenlib must be told if any variant has more than two alleles."""
    commas = pl.col("effect_allele").str.count_matches(",", literal=True).fill_null(0)
    alleles = variants.select(commas + 2).collect(engine="streaming").to_series().to_numpy()
    return np.append(0, np.cumsum(alleles)).astype(np.uintp) if alleles.max() > 2 else None


def beside(path: Path, *suffixes: str) -> Path:
    for suffix in suffixes:
        if (found := path.with_name(path.stem + suffix)).is_file():
            return found
    raise InputError(f"{path} has no {suffixes[0]} file beside it. Put the three files together.")
