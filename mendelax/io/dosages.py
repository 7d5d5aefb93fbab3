"""Genotype files read from end to end, in bounded memory: PLINK 1 and 2, VCF and BGEN."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from mendelax.errors import InputError, optional_import
from mendelax.io.files import check_bgzip_end, natural_order, open_text
from mendelax.io.genotypes import (
    BED_BYTES,
    MISSING,
    Bed,
    allele_offsets,
    beside,
    reading,
    variant_file,
    vcf_records,
)
from mendelax.io.on_disk import in_chunks
from mendelax.io.panel import genotype_files

_COLUMNS = ("chromosome", "id", "position", "effect_allele", "other_allele")
# A block of genotypes should stay near the cache, but matrix products are slow on very few rows.
_BLOCK_GENOTYPES, _FEWEST_IN_BLOCK = 1 << 19, 16
_HELD_GENOTYPES = 1 << 23
_BED_BYTES = np.where(BED_BYTES == MISSING, np.nan, BED_BYTES).astype(np.float32)
_reading = partial(reading, role="genotypes")


class Piece(NamedTuple):
    """Consecutive variants.

    Attributes:
        variants: `chromosome`, `id`, `position`, `effect_allele` and `other_allele`, as text.
        blocks: Gives their dosages of the effect allele, a few variants at a time, as float32
            (variant, person) with NaN for missing. Any thread may call it. Each block overwrites
            the last.
    """

    variants: pl.DataFrame
    blocks: Callable[[], Iterable[np.ndarray]]


class Dosages(Protocol):
    """One set of genotype files.

    Attributes:
        people: A `family`, which may be null, and a `person`.
        seekable: A piece is read only when asked, and may be sent to another machine first.
    """

    seekable: bool
    files: tuple[Path, ...]
    people: pl.DataFrame
    size: int | None

    def pieces(self, places: np.ndarray, most: int) -> Iterator[Piece]:
        """All variants, at most `most` at a time, for the people at these increasing places."""


class _Plink:
    """Files that list their variants apart, so that threads can read pieces side by side."""

    seekable = True

    def __init__(self, files: tuple[Path, ...], variants: pl.LazyFrame) -> None:
        self.files, self.variants, self.people = files, variants, _sample_file(files[2])
        with _reading(files[1]):
            self.size: int | None = variants.select(pl.len()).collect().item()

    def pieces(self, places: np.ndarray, most: int) -> Iterator[Piece]:
        with _reading(self.files[1]):
            for number, variants in enumerate(in_chunks(self.variants.collect_batches(), most)):
                start, end = number * most, number * most + len(variants)
                steps = [*range(start, end, _block_size(len(self.people))), end]
                yield Piece(variants, partial(self._blocks, steps, places))

    def _blocks(self, steps: list[int], places: np.ndarray) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """What `_blocks` needs on another machine."""
        files = tuple(path.absolute() for path in self.files)
        return vars(self) | {"files": files, "variants": None, "idle": []}


class _Bed(_Plink):
    def __init__(self, path: Path) -> None:
        checked = Bed(path, "genotypes")
        super().__init__(checked.files, checked.variants)

    def _blocks(self, steps: list[int], places: np.ndarray) -> Iterator[np.ndarray]:
        width = -(-len(self.people) // 4)
        buffer = np.empty((steps[1] - steps[0], width, 4), np.float32)
        with self.files[0].open("rb") as file:
            file.seek(3 + steps[0] * width)
            for count in np.diff(steps).tolist():
                packed = np.frombuffer(file.read(count * width), np.uint8).reshape(count, width)
                everyone = _BED_BYTES.take(packed, axis=0, out=buffer[:count], mode="clip")
                yield _of(everyone.reshape(count, -1), places)


class _Pgen(_Plink):
    def __init__(self, path: Path) -> None:
        optional_import("pgenlib", extra="pgen")
        files = (path, beside(path, ".pvar", ".pvar.zst"), beside(path, ".psam"))
        super().__init__(files, variant_file(files[1])[0])
        self.idle: list[Any] = []
        with _reading(path):
            self.offsets = allele_offsets(self.variants)

    def _blocks(self, steps: list[int], places: np.ndarray) -> Iterator[np.ndarray]:
        buffer = np.empty((steps[1] - steps[0], len(places)), np.float32)
        with _reading(self.files[0]):
            reader = self._reader(places)
            for start, end in itertools.pairwise(steps):
                block = buffer[: end - start]
                reader.read_dosages_range(start, end, block)
                if block.min() < 0:
                    np.putmask(block, block < 0, np.nan)
                yield block
            self.idle.append(reader)

    def _reader(self, places: np.ndarray) -> Any:
        """A reader that no thread is using. Opening one reads the whole index."""
        try:
            return self.idle.pop()
        except IndexError:
            return optional_import("pgenlib", extra="pgen").PgenReader(
                bytes(self.files[0]),
                raw_sample_ct=len(self.people),
                variant_ct=self.size,
                sample_subset=places.astype(np.uint32),
                allele_idx_offsets=self.offsets,
            )


class _Vcf:
    """Takes a record's DS field if it has one, and otherwise its calls."""

    seekable = False

    def __init__(self, path: Path) -> None:
        check_bgzip_end(path)
        self.files: tuple[Path, ...] = (path,)
        self.size: int | None = None
        with _reading(path):
            library = optional_import("cyvcf2", extra="vcf")
            self.reader = library.VCF(str(path), gts012=True, strict_gt=True)
        self.people = _people(self.reader.samples)

    def pieces(self, places: np.ndarray, most: int) -> Iterator[Piece]:
        return _in_pieces(map(self._record, vcf_records(self.reader)), places, most, self.files[0])

    def _record(self, record: Any) -> tuple[tuple, np.ndarray]:
        if "DS" in record.FORMAT:
            dosages = record.format("DS")[:, 0].astype(np.float32)
            # htslib marks a missing value with a signalling NaN, which arithmetic complains of.
            dosages[np.isnan(dosages)] = np.nan
        else:
            dosages = np.array([0, 1, 2, np.nan], np.float32).take(record.gt_types)
        return (record.CHROM, record.ID, str(record.POS), ",".join(record.ALT), record.REF), dosages


class _Bgen:
    """Counts the second allele. Ids come from a .sample file, or else from the file itself."""

    seekable = False

    def __init__(self, path: Path) -> None:
        samples = path.with_suffix(".sample")
        self.files: tuple[Path, ...] = (path, samples) if samples.is_file() else (path,)
        with _reading(path):
            library = optional_import("bgen", extra="bgen")
            self.reader = library.BgenReader(str(path), delay_parsing=True)
        header = self.reader.header
        self.size: int | None = header.nvariants
        if not samples.is_file() and not header.has_sample_ids:
            raise InputError(f"{path} holds no sample ids. Put its {samples.name} beside it.")
        self.people = _sample_file(samples) if samples.is_file() else _people(self.reader.samples)
        if len(self.people) != header.nsamples:
            raise InputError(
                f"{samples} lists {len(self.people):,} people but {path} holds "
                f"{header.nsamples:,}. Use the .sample file that came with it."
            )

    def pieces(self, places: np.ndarray, most: int) -> Iterator[Piece]:
        return _in_pieces(self._records(), places, most, self.files[0])

    def _records(self) -> Iterator[tuple[tuple, np.ndarray]]:
        count = 0
        for count, each in enumerate(self.reader, start=1):  # noqa: B007
            first, *rest = each.alleles
            dosages = each.alt_dosage if len(rest) == 1 else np.zeros(len(self.people))
            name = each.varid if each.rsid in ("", ".") else each.rsid
            yield (each.chrom, name, str(each.pos), ",".join(rest), first), dosages
        if count != self.size:
            raise EOFError(f"it ends after {count:,} of {self.size:,} variants")


_KINDS: dict[str, Callable[[Path], Dosages]] = {
    ".bed": _Bed,
    ".pgen": _Pgen,
    ".bgen": _Bgen,
    **dict.fromkeys((".vcf.gz", ".vcf.bgz", ".vcf", ".bcf"), _Vcf),
}


def open_dosages(source: str | os.PathLike) -> list[Dosages]:
    """Open genotypes by their prefix or by any of their files. A prefix may cover chromosomes."""
    found = genotype_files(Path(source).expanduser(), _KINDS)
    if not found:
        raise InputError(
            f"{source}: no genotypes are there. Give the prefix of PLINK files (.bed, .bim and "
            ".fam, or .pgen, .pvar and .psam), a VCF or a BGEN file."
        )
    found.sort(key=lambda each: natural_order(each[0]))
    parts = [_KINDS[suffix](path) for path, suffix in found]
    if not all(part.people.equals(parts[0].people) for part in parts):
        raise InputError(f"{source}: its files list different people. Scan each on its own.")
    return parts


def _block_size(people: int) -> int:
    return max(_BLOCK_GENOTYPES // people // _FEWEST_IN_BLOCK, 1) * _FEWEST_IN_BLOCK


def _of(dosages: np.ndarray, places: np.ndarray) -> np.ndarray:
    if places[-1] == len(places) - 1:
        return dosages[..., : len(places)]
    return dosages.take(places, axis=-1, mode="clip")


def _in_pieces(
    records: Iterator[tuple[tuple, np.ndarray]], places: np.ndarray, most: int, path: Path
) -> Iterator[Piece]:
    size = min(most, max(_HELD_GENOTYPES // len(places), _FEWEST_IN_BLOCK))
    step = _block_size(len(places))
    with _reading(path):
        while True:
            variants, held = [], np.empty((size, len(places)), np.float32)
            for row, (variant, dosages) in zip(held, records, strict=False):
                row[:] = _of(dosages, places)
                variants.append(variant)
            if not variants:
                return
            blocks = np.split(held[: len(variants)], range(step, len(variants), step))
            schema = dict.fromkeys(_COLUMNS, pl.String)
            yield Piece(pl.DataFrame(variants, schema, orient="row"), partial(iter, blocks))


def _people(persons: list[str], families: list[str] | None = None) -> pl.DataFrame:
    ids: dict[str, Any] = {"family": families or [None] * len(persons), "person": persons}
    return pl.DataFrame(ids, dict.fromkeys(ids, pl.String))


def _sample_file(path: Path) -> pl.DataFrame:
    """The ids in a .fam, a .psam or a .sample."""
    with open_text(path) as stream:
        rows = [line.split() for line in stream if line.strip() and not line.startswith("##")]
    has_family = True
    if rows and path.suffix == ".sample":
        has_family, rows = [name.upper() for name in rows[0][1:2]] == ["ID_2"], rows[2:]
    elif rows and rows[0][0].startswith("#"):
        has_family, rows = rows[0][0] == "#FID", rows[1:]
    if not rows or min(map(len, rows)) <= has_family:
        raise InputError(f"{path} lacks sample ids. Copy it again.")
    families = [row[0] for row in rows] if has_family else None
    return _people([row[has_family] for row in rows], families)
