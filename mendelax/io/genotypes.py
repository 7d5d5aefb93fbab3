"""The one reader of genotypes, for scans and LD panels: PLINK 1 and 2, VCF or BCF, and BGEN.

A dosage runs from 0 to 2 in every format. Someone with one copy of a chromosome, such as a male
on X, counts as homozygous, which is how PLINK's files hold them.
"""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float32, Int, Int8

from mendelax.errors import InputError, optional_import
from mendelax.io.files import check_bgzip_end
from mendelax.io.identity import header_build
from mendelax.io.on_disk import query_in_chunks
from mendelax.io.plink_lists import VARIANT_COLUMNS, beside, people_named, read_people, variant_file

if TYPE_CHECKING:
    import cyvcf2
    import pgenlib

MISSING = -1
# A last byte of 0 would mean a row for each person, as the oldest versions of PLINK wrote.
BED_START = b"\x6c\x1b\x01"
LARGEST_VCF_BYTES = 500_000_000
MOST_VCF_GENOTYPES = 4_000_000_000
# The four people of each possible byte of a .bed file, as copies of the .bim's first allele.
# Looking bytes up here takes 0.17 ns a genotype, and bed-reader's decoder 1.1 ns.
_BED_COUNTS = np.array([2, MISSING, 1, 0], np.int8)[np.arange(256)[:, None] >> [0, 2, 4, 6] & 3]
_BED_DOSAGES = np.where(_BED_COUNTS == MISSING, np.nan, _BED_COUNTS).astype(np.float32)
# A block should stay in the processor's cache, but matrix products are slow on very few rows.
_BLOCK_GENOTYPES, _FEWEST_IN_BLOCK = 1 << 21, 16
_HELD_GENOTYPES = 1 << 23
_AUTOSOME = re.compile(r"(?i)(chr)?(0?[1-9]|1\d|2[0-2])|PAR[12]|XY")
_X = re.compile(r"(?i)(chr)?(X|23)")
# How cyvcf2 marks an allele that is not called, and one that a haploid person does not have.
_UNCALLED, _NO_SECOND_ALLELE = -1, -2
_OF_CALL = np.array([0, 1, 2, np.nan], np.float32)

Dosages = Float32[np.ndarray, "variant person"]
Counts = Int8[np.ndarray, "variant person"]
Places = Int[np.ndarray, " person"]
Indices = Int[np.ndarray, " variant"]
# The `VARIANT_COLUMNS` and `ploidy_unknown`, and then everyone's dosage.
_Record = tuple[tuple[str, str | None, str, str, str, bool], np.ndarray]


class Stretch(NamedTuple):
    """Consecutive variants of a file.

    Attributes:
        variants: The `VARIANT_COLUMNS`. A VCF or BGEN file adds `ploidy_unknown`, which is true
            where males on X may be coded either from 0 to 1 or from 0 to 2.
        blocks: Gives the dosages of the effect allele a few variants at a time, with NaN for
            missing. Any thread may call it. Each block overwrites the last.
    """

    variants: pl.DataFrame
    blocks: Callable[[], Iterable[Dosages]]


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
            "and belong together.",
            "unreadable-genotypes",
        ) from None


class Genotypes(ABC):
    """One set of genotype files.

    Attributes:
        role: What messages call it.
        people: Each one's `family`, which may be null, `person` and whether they are a `founder`.
        size: The number of variants, if that is known without reading them.
        seekable: A stretch is read only when asked, and may be sent to another machine first.
    """

    role: str
    files: tuple[Path, ...]
    people: pl.DataFrame
    size: int | None = None
    build: str | None = None
    seekable = False

    @abstractmethod
    def stretches(self, places: Places, most: int) -> Iterator[Stretch]:
        """All variants, at most `most` at a time, for the people at these increasing places."""


class PanelGenotypes(Genotypes):
    """Genotypes whose variants can also be read in any order, as an LD panel needs.

    Attributes:
        variants: The `VARIANT_COLUMNS`, in the file's order.
    """

    variants: pl.LazyFrame

    @cached_property
    def founders(self) -> Places:
        """The people who have no parent named, from whom PLINK too estimates LD."""
        return np.flatnonzero(self.people["founder"])

    @abstractmethod
    def counts(self, indices: Indices) -> Counts:
        """The founders' called copies of the effect allele, with `MISSING`."""


class _Plink(PanelGenotypes):
    """Files that list their variants apart, so that threads can read stretches side by side."""

    seekable = True
    size: int

    def __init__(self, files: tuple[Path, Path, Path], role: str) -> None:
        self.files, self.role, self.people = files, role, read_people(files[2])
        self.variants, self.build = variant_file(files[1])
        # Workers on other machines may start in another folder.
        self._path = files[0].absolute()
        with reading(files[1], role):
            self.size = self.variants.select(pl.len()).collect().item()

    def stretches(self, places: Places, most: int) -> Iterator[Stretch]:
        step = _block_size(len(self.people))
        with reading(self.files[1], self.role):
            for number, variants in enumerate(query_in_chunks(self.variants, most)):
                start, end = number * most, number * most + len(variants)
                bounds = [*range(start, end, step), end]
                yield Stretch(variants, partial(self._blocks, bounds, places))

    @abstractmethod
    def _blocks(self, bounds: list[int], places: Places) -> Iterator[Dosages]: ...

    def __getstate__(self) -> dict[str, object]:
        """Only what reading genotypes by their place needs on another machine."""
        return vars(self) | {"variants": None, "_idle": []}


class Bed(_Plink):
    """PLINK 1's .bed, .bim and .fam."""

    def __init__(self, path: Path, role: str) -> None:
        super().__init__((path, beside(path, ".bim"), beside(path, ".fam")), role)
        people = len(self.people)
        self._width = -(-people // 4)
        with reading(path, role), path.open("rb") as file:
            if path.stat().st_size != 3 + self.size * self._width:
                raise InputError(
                    f"{path} is truncated, or does not belong with its .bim ({self.size:,} "
                    f"variants) and .fam ({people:,} people). Copy the three files again.",
                    "unreadable-genotypes",
                )
            if file.read(3) != BED_START:
                raise ValueError("it is not a .bed by variant, as plink --make-bed writes them")

    def counts(self, indices: Indices) -> Counts:
        with reading(self.files[0], self.role):
            packed = np.memmap(self._path, np.uint8, "r", 3, (self.size, self._width))[indices]
        everyone = _BED_COUNTS.view(np.int32).ravel().take(packed).view(np.int8)
        return _of_people(everyone, self.founders)

    def _blocks(self, bounds: list[int], places: Places) -> Iterator[Dosages]:
        buffer = np.empty((bounds[1] - bounds[0], self._width, 4), np.float32)
        with self._path.open("rb") as file:
            file.seek(3 + bounds[0] * self._width)
            for count in np.diff(bounds).tolist():
                packed = np.frombuffer(file.read(count * self._width), np.uint8).reshape(count, -1)
                everyone = _BED_DOSAGES.take(packed, axis=0, out=buffer[:count], mode="clip")
                yield _of_people(everyone.reshape(count, -1), places)


class Pgen(_Plink):
    """PLINK 2's .pgen, .pvar and .psam."""

    def __init__(self, path: Path, role: str) -> None:
        optional_import("pgenlib", extra="pgen")
        super().__init__((path, beside(path, ".pvar", ".pvar.zst"), beside(path, ".psam")), role)
        self._idle: list[pgenlib.PgenReader] = []
        with reading(path, role):
            commas = pl.col("effect_allele").str.count_matches(",", literal=True).fill_null(0)
            alleles = self.variants.select(commas + 2).collect(engine="streaming").to_numpy()
        # pgenlib must be told where each variant's alleles start, if any has more than two.
        several = alleles.max() > 2
        self._offsets = np.append(0, np.cumsum(alleles)).astype(np.uintp) if several else None

    def counts(self, indices: Indices) -> Counts:
        counts = np.empty((len(indices), len(self.founders)), np.int8)
        with self._reader(self.founders) as reader:
            reader.read_list(indices.astype(np.uint32), counts)
        return np.maximum(counts, MISSING)

    def _blocks(self, bounds: list[int], places: Places) -> Iterator[Dosages]:
        buffer = np.empty((bounds[1] - bounds[0], len(places)), np.float32)
        with self._reader(places) as reader:
            for start, end in itertools.pairwise(bounds):
                block = buffer[: end - start]
                reader.read_dosages_range(start, end, block)
                if block.min() < 0:
                    np.putmask(block, block < 0, np.nan)
                yield block

    @contextmanager
    def _reader(self, places: Places) -> Iterator["pgenlib.PgenReader"]:
        """A reader that no thread is using. They are kept, as opening one reads the whole index."""
        with reading(self.files[0], self.role):
            try:
                reader = self._idle.pop()
            except IndexError:
                reader = optional_import("pgenlib", extra="pgen").PgenReader(
                    bytes(self._path),
                    raw_sample_ct=len(self.people),
                    variant_ct=self.size,
                    allele_idx_offsets=self._offsets,
                )
            reader.change_sample_subset(places.astype(np.uint32))
            yield reader
            self._idle.append(reader)


class Vcf(PanelGenotypes):
    """A VCF or BCF, which needs no index. A dosage is the DS field, or else the call."""

    def __init__(self, path: Path, role: str) -> None:
        check_bgzip_end(path)
        self.files, self.role = (path,), role
        with reading(path, role):
            header = self._open()
            self.people = people_named(header.samples)
            self.build = header_build(header.raw_header.splitlines())

    def stretches(self, places: Places, most: int) -> Iterator[Stretch]:
        return _in_stretches(self, self._dosages(), places, most)

    @property
    def variants(self) -> pl.LazyFrame:  # type: ignore[override]
        return self._held[0]

    def counts(self, indices: Indices) -> Counts:
        packed = np.stack([self._held[1][index] for index in indices])
        bits = np.unpackbits(packed, axis=2, count=len(self.people))
        return np.array([0, 1, 2, MISSING], np.int8)[bits[:, 0] + 2 * bits[:, 1]]

    @cached_property
    def _held(self) -> tuple[pl.LazyFrame, list[np.ndarray]]:
        """All the variants, and their calls at two bits each."""
        path, variants, calls = self.files[0], [], []
        too_large = InputError(
            f"{path} is over the limit for a VCF panel: {LARGEST_VCF_BYTES // 10**6} MB or "
            f"{MOST_VCF_GENOTYPES:,} genotypes. Convert it with plink2 --vcf FILE --make-bed.",
            "over-limit",
        )
        if path.stat().st_size > LARGEST_VCF_BYTES:
            raise too_large
        with reading(path, self.role):
            for labels, record in self._records():
                variants.append(labels)
                calls.append(np.packbits([record.gt_types & 1, record.gt_types >> 1], axis=1))
                if len(variants) * len(self.people) > MOST_VCF_GENOTYPES:
                    raise too_large
        schema = dict.fromkeys(VARIANT_COLUMNS, pl.String)
        return pl.LazyFrame(variants, schema, orient="row"), calls

    def _dosages(self) -> Iterator[_Record]:
        haploid, already_doubled = np.ones(len(self.people), bool), False
        for labels, record in self._records():
            if "DS" not in record.FORMAT:
                yield (*labels, False), _OF_CALL.take(record.gt_types)
                continue
            dosages = record.format("DS")[:, 0].astype(np.float32)
            # htslib marks a missing value with a signalling NaN, which arithmetic complains of.
            dosages[np.isnan(dosages)] = np.nan
            has_calls = "GT" in record.FORMAT
            if has_calls and not _AUTOSOME.fullmatch(record.CHROM):
                alleles = record.genotype.array()[:, :-1]
                single = (alleles[:, 1:] == _NO_SECOND_ALLELE).all(axis=1)
                called = alleles[:, 0] != _UNCALLED
                # Some programs write a lone dot for any missing call, so it keeps the last ploidy.
                haploid = single & (called | haploid)
                already_doubled |= bool((dosages[haploid & called] > 1.01).any())
                if not already_doubled:
                    dosages[haploid & (dosages <= 1.01)] *= 2
            yield (*labels, not has_calls and bool(_X.fullmatch(record.CHROM))), dosages

    def _open(self) -> "cyvcf2.VCF":
        library = optional_import("cyvcf2", extra="vcf")
        return library.VCF(str(self.files[0]), gts012=True, strict_gt=True)

    def _records(self) -> Iterator[tuple[tuple[str, str | None, str, str, str], "cyvcf2.Variant"]]:
        """Whole records only: cyvcf2 crashes on the alleles of a blank or unfinished line."""
        place = "the header"
        try:
            for each in self._open():
                if each.FORMAT:
                    place = f"{each.CHROM}:{each.POS}"
                    yield (each.CHROM, each.ID, str(each.POS), ",".join(each.ALT), each.REF), each
                elif each.CHROM.strip():
                    raise EOFError
        except MemoryError:
            raise
        except Exception as error:
            cause = f"a line after {place} is blank, cut short or has stray spaces"
            raise ValueError(cause) from error


class Bgen(Genotypes):
    """A BGEN file, whose second allele is counted. A .sample file beside it outranks its ids."""

    def __init__(self, path: Path, role: str) -> None:
        samples = path.with_suffix(".sample")
        self.files, self.role = (path, samples) if samples.is_file() else (path,), role
        with reading(path, role):
            library = optional_import("bgen", extra="bgen")
            self._reader = library.BgenReader(str(path), delay_parsing=True)
        header = self._reader.header
        self.size = header.nvariants
        if samples.is_file():
            self.people = read_people(samples)
        elif header.has_sample_ids:
            self.people = people_named(self._reader.samples)
        else:
            message = f"{path} holds no sample ids. Put its {samples.name} beside it."
            raise InputError(message, "no-sample-ids")
        if len(self.people) != header.nsamples:
            raise InputError(
                f"{samples} lists {len(self.people):,} people but {path} holds "
                f"{header.nsamples:,}. Use the .sample file that came with it.",
                "unreadable-genotypes",
            )

    def stretches(self, places: Places, most: int) -> Iterator[Stretch]:
        return _in_stretches(self, self._dosages(), places, most)

    def _dosages(self) -> Iterator[_Record]:
        count = 0
        for each in self._reader:
            first, *rest = each.alleles
            dosages = each.alt_dosage if len(rest) == 1 else np.zeros(len(self.people))
            if not _AUTOSOME.fullmatch(each.chrom):
                dosages = np.where(each.ploidy == 1, 2 * dosages, dosages)
            name = each.varid if each.rsid in ("", ".") else each.rsid
            yield (each.chrom, name, str(each.pos), ",".join(rest), first, False), dosages
            count += 1
        if count != self.size:
            raise EOFError(f"it ends after {count:,} of {self.size:,} variants")


_VCF = dict.fromkeys((".vcf.gz", ".vcf.bgz", ".vcf", ".bcf"), Vcf)
PANEL_READERS: dict[str, Callable[[Path, str], PanelGenotypes]] = {".bed": Bed, ".pgen": Pgen}
READERS: dict[str, Callable[[Path, str], Genotypes]] = {**PANEL_READERS, ".bgen": Bgen, **_VCF}
PANEL_READERS |= _VCF


def _block_size(people: int) -> int:
    return max(_BLOCK_GENOTYPES // people // _FEWEST_IN_BLOCK, 1) * _FEWEST_IN_BLOCK


def _of_people(values: np.ndarray, places: Places) -> np.ndarray:
    if places[-1] == len(places) - 1:
        return values[..., : len(places)]
    return values.take(places, axis=-1, mode="clip")


def _in_stretches(
    source: Genotypes, records: Iterator[_Record], places: Places, most: int
) -> Iterator[Stretch]:
    size = min(most, max(_HELD_GENOTYPES // len(places), _FEWEST_IN_BLOCK))
    step = _block_size(len(places))
    schema = pl.Schema(dict.fromkeys(VARIANT_COLUMNS, pl.String) | {"ploidy_unknown": pl.Boolean})
    with reading(source.files[0], source.role):
        while True:
            variants, held = [], np.empty((size, len(places)), np.float32)
            for row, (variant, dosages) in zip(held, records, strict=False):
                row[:] = _of_people(dosages, places)
                variants.append(variant)
            if not variants:
                return
            blocks = np.split(held[: len(variants)], range(step, len(variants), step))
            yield Stretch(pl.DataFrame(variants, schema, orient="row"), partial(iter, blocks))
