"""A scan's input from a GWAS file per trait, joined variant by variant and aligned to one allele.

Rows are sorted into buckets on disk by a hash of their name or place, so that each bucket can be
joined alone. The result is put back into the files' own order.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings, note
from mendelax.io.gwas import statistics
from mendelax.io.gwas.matching import frequency_findings
from mendelax.io.gwas.rows import UNMEASURED
from mendelax.io.gwas.scans import rows_of_trait
from mendelax.io.gwas.study import Study
from mendelax.io.harmonise import INFER_STRAND, harmonise
from mendelax.io.on_disk import FramesOnDisk, in_chunks
from mendelax.kernel.progress import progress
from mendelax.plugins.scan.variants import LABELS, MONOMORPHIC, ScanInput, z_columns

_ROWS_PER_BUCKET = 1 << 19
_NAMES_COMPARED = 50_000
# Two files share a strand if, of at least this many variants that could show it, almost none flips.
_FEWEST_WITNESSES = 20
_MOST_FLIPPED = 0.001
_ALLELES = ("effect_allele", "other_allele", "eaf")
# Checking every row against itself would double the cost, and weaker ones can give no false lead.
_STRONG_Z = 4
_DOUBTS = {
    statistics.CONTRADICTORY: "its statistics contradict each other",
    statistics.P_DENIES_EFFECT: "its p-value contradicts its effect",
    statistics.ROUGH_ERROR: "its z-score comes from rounded numbers or bounds",
}


def from_studies(studies: Sequence[Study], action: int, findings: Findings) -> ScanInput:
    """Every variant of any file: those of the first in its order, and then the others.

    Args:
        studies: One for each trait. They are read when the first rows are asked for.
        action: As for `harmonise`.
        findings: Is told of the files, and of how well they matched, before any row is given.
    """
    _check_usable(studies)
    for study in studies:
        # A z-score is the same on every scale.
        findings.add(*(each for each in study.findings if each.code != "linear-scale"))
    frames = _Join(studies, action, findings).frames()
    return ScanInput("The GWAS files", [study.trait for study in studies], frames)


def _check_usable(studies: Sequence[Study]) -> None:
    for study in studies:
        if not study.has("z"):
            raise InputError(
                f"{study.name} has no z-score, standard error or p-value. Name one with "
                "--gwas-columns se=COLUMN.",
                "missing-column",
            )
        if not study.has("n"):
            raise InputError(
                f"{study.name} has no sample size. Give it with --gwas-n N.", "no-sample-size"
            )
    if not any(study.has("maf") for study in studies):
        raise InputError(
            f"Neither {studies[0].name} nor the other files have an allele frequency, which the "
            "Bayes factors need. Name it with --gwas-columns eaf=COLUMN; plink2 --glm writes it "
            "with cols=+a1freq.",
            "no-frequency",
        )


class _Join:
    def __init__(self, studies: Sequence[Study], action: int, findings: Findings) -> None:
        self.studies, self.action, self.findings = studies, action, findings
        self._sizes = [0] * len(studies)
        self._placed = [0] * len(studies)
        self._judged: set[Study] = set()
        self._name = ", ".join(study.name for study in studies)

    def frames(self) -> Iterator[pl.DataFrame]:
        with progress("reading", unit="row") as bar:
            staged = FramesOnDisk()
            for number, rows in enumerate(self._stage()):
                staged.put(number, rows)
                bar.update(len(rows))
        by_place, count = self._by_place(staged), staged.rows // _ROWS_PER_BUCKET + 1
        buckets, joined, complete = FramesOnDisk(), FramesOnDisk(), 0
        for rows in in_chunks(staged, _ROWS_PER_BUCKET):
            place = pl.when(pl.col("position").is_not_null()).then(_place_hash())
            keys = (place, pl.col("name")) if by_place else (pl.col("name"),)
            rows = rows.with_columns(key=pl.coalesce(*keys, pl.col("variant").hash())).drop("name")
            buckets.put_by(rows, pl.col("key") % count)
        del staged
        for rows in buckets:
            rows = self._join(rows)
            complete += rows["status"].null_count()
            joined.put_by(rows, pl.col("row") // _ROWS_PER_BUCKET)
        self._check_overlap(complete, joined, by_place)
        del buckets
        yield from (rows.sort("row").drop("row") for rows in joined)

    def _stage(self) -> Iterator[pl.DataFrame]:
        for number, study in enumerate(self.studies):
            for rows in rows_of_trait(study, _STRONG_Z):
                # A z-score is all that a scan needs of an effect.
                reason = pl.when(pl.col("reason") != UNMEASURED).then("reason")
                yield rows.with_row_index("row", sum(self._sizes)).select(
                    *("row", *LABELS, "eaf", "maf", "n"),
                    z=pl.when(pl.col("z").is_finite()).then("z"),
                    name=pl.when(pl.col("names").is_not_null()).then(pl.col("variant").hash()),
                    file=pl.lit(number, pl.UInt16),
                    reason=reason.cast(pl.Categorical),
                    caveat=pl.when(pl.col("z").abs() > _STRONG_Z)
                    .then("caveat")
                    .cast(pl.Categorical),
                )
                self._sizes[number] += len(rows)
                self._placed[number] += len(rows.select("chromosome", "position").drop_nulls())

    def _by_place(self, staged: FramesOnDisk) -> bool:
        """Whether positions identify variants: all files have them, and on one build."""
        if any(p < 0.9 * size for p, size in zip(self._placed, self._sizes, strict=True)):
            return False
        sampled = pl.col("name") % (max(self._sizes) // _NAMES_COMPARED + 1) == 0
        names = pl.concat(
            rows.filter(sampled).select("file", "name", place=_place_hash()) for rows in staged
        ).unique(["file", "name"])
        names = names.sort("file").filter(pl.len().over("name") > 1)
        moved = names.with_columns(moved=pl.col("place") != pl.col("place").first().over("name"))
        shares = moved.group_by("file").agg(pl.col("moved").mean())["moved"]
        builds = {study.build for study in self.studies if study.build}
        if (shares > 0.1).any() or (len(builds) > 1 and len(shares) < len(self.studies)):
            message = (
                f"{self._name} are not all on one genome build, so variants were matched by name "
                "only. Each position is that of the first file to list the variant."
            )
            self.findings.add(note("builds-differ", message))
            return False
        return True

    def _join(self, rows: pl.DataFrame) -> pl.DataFrame:
        variants = rows.clear().select("key", "row", "file", *LABELS, "eaf")
        found = []
        for number, study in enumerate(self.studies):
            own = _without_copies(rows.filter(file=number))
            linked = self._link(variants, own, study)
            new = own.join(linked, left_on="row", right_on="row_2", how="anti")
            variants = pl.concat([variants, new.select(variants.columns)])
            columns = ("row", "z", "maf", "n", pl.col("reason", "caveat").cast(pl.String))
            found.append(pl.concat([linked.select(columns), new.select(columns)]))
        return self._side_by_side(variants, found)

    def _link(self, variants: pl.DataFrame, own: pl.DataFrame, study: Study) -> pl.DataFrame:
        """This study's row for each variant met so far, with its z aligned, or with a reason."""
        theirs = own.select(
            "key", "z", "maf", "n", "caveat", pl.col("row", "reason", *_ALLELES).name.suffix("_2")
        )
        pairs = variants.select("key", "row", "file", *_ALLELES).join(theirs, on="key")
        pairs = harmonise(pairs, self.action, by=["file"])
        self._check_frequencies(pairs, study)
        fits = pl.col("letter_sign").is_not_null()
        if not pairs["letter_sign"].has_nulls() and pairs["row"].is_unique().all():
            return self._signed(pairs)
        # Where a site has several variants, those that find their own partner are no mismatch.
        spare = ~fits.any().over("row") & ~fits.any().over("row_2")
        pairs = pairs.filter(fits | spare).sort("row", "other_strand", "row_2")
        return self._signed(pairs.unique("row", keep="first"))

    def _check_frequencies(self, pairs: pl.DataFrame, study: Study) -> None:
        """Judge each file once. Its first bucket is a large random sample of its variants."""
        if study in self._judged:
            return
        self._judged.add(study)
        origins = [each.origin(size) for each, size in zip(self.studies, self._sizes, strict=True)]
        theirs = origins[self.studies.index(study)]
        for found in frequency_findings(pairs.rename({"file": "source"}), origins, theirs).values():
            if found.severity == "stop":
                raise InputError(found.message, found.code)
            self.findings.add(found)

    def _signed(self, pairs: pl.DataFrame) -> pl.DataFrame:
        plain = pl.when(~pl.col("palindromic") & pl.col("letter_sign").is_not_null())
        flips = plain.then("other_strand")
        one_strand = (flips.count() >= _FEWEST_WITNESSES) & (flips.mean() <= _MOST_FLIPPED)
        whole = pl.col("other_allele").is_not_null() & pl.col("other_allele_2").is_not_null()
        trusted = one_strand.over("file") & whole & (self.action == INFER_STRAND)
        pairs = pairs.with_columns(sign=pl.coalesce("sign", pl.when(trusted).then("letter_sign")))
        unaligned = pl.when(pl.col("sign").is_null()).then("fate")
        return pairs.with_columns(
            z=pl.col("z") * pl.col("sign"),
            reason=pl.coalesce(pl.col("reason_2").cast(pl.String), unaligned),
        )

    def _side_by_side(self, variants: pl.DataFrame, found: list[pl.DataFrame]) -> pl.DataFrame:
        traits = [study.trait for study in self.studies]
        each = [
            variants.select("row").join(own, on="row", how="left", maintain_order="left")
            for own in found
        ]
        faults = [pl.when(own["maf"] == 0).then(pl.lit(MONOMORPHIC)) for own in each] + [
            pl.when(own["reason"].is_not_null())
            .then(pl.lit(f"in {trait}: ") + pl.lit(own["reason"]))
            .when(own["z"].is_null())
            .then(pl.lit(f"missing in {trait}"))
            for own, trait in zip(each, traits, strict=True)
        ]
        doubts = [
            pl.when(own["caveat"] == code).then(pl.lit(f"[{code}] in {trait}: {message}"))
            for own, trait in zip(each, traits, strict=True)
            for code, message in _DOUBTS.items()
            if own["caveat"].count()
        ]
        sizes = [own["n"].alias(str(k)) for k, own in enumerate(each)]
        return variants.select(
            "row",
            *LABELS,
            maf=pl.mean_horizontal(own["maf"].alias(str(k)) for k, own in enumerate(each)),
            n=pl.min_horizontal(sizes),
            **{name: own["z"] for name, own in zip(z_columns(traits), each, strict=True)},
            status=pl.coalesce(faults),
            doubt=pl.coalesce(*doubts, pl.lit(None, pl.String)),
        )

    def _check_overlap(self, complete: int, joined: FramesOnDisk, by_place: bool) -> None:
        if 2 * complete >= min(self._sizes):
            return
        commonest = next(iter(joined))["status"].drop_nulls().mode().min()
        found = (
            f"Only {complete:,} variants are usable in all of {self._name}, matched by "
            f"{'position' if by_place else 'name'}; the commonest status is {commonest!r}."
        )
        if 100 * complete < min(self._sizes):
            raise InputError(
                f"{found} Use files with the same kind of id, or on the same build.",
                "no-shared-variants",
            )
        self.findings.add(note("few-shared-variants", found))


def _place_hash() -> pl.Expr:
    return (pl.col("chromosome").hash() ^ pl.col("position").hash(1)).hash()


def _without_copies(rows: pl.DataFrame) -> pl.DataFrame:
    """One row per variant. One that is listed with different z-scores gets a reason."""
    shared = rows["key"].is_duplicated()
    if not shared.any():
        return rows
    effect, other = pl.col("effect_allele"), pl.col("other_allele")
    variant = pl.struct(
        "key", low=pl.min_horizontal(effect, other), high=pl.max_horizontal(effect, other)
    )
    signed = pl.when(effect > other).then(-pl.col("z")).otherwise("z")
    conflict = pl.when(signed.drop_nulls().n_unique().over(variant) > 1).then(
        pl.lit("listed more than once with different statistics", pl.Categorical)
    )
    # A name or place on very many rows is a placeholder, and would make the join quadratic.
    apart = pl.when(pl.len().over("key") > 100).then(pl.col("row").hash(2)).otherwise("key")
    copies = rows.filter(shared).with_columns(key=apart).sort(pl.col("z").is_null(), "row")
    copies = copies.with_columns(reason=pl.coalesce(conflict, "reason"))
    return pl.concat([rows.filter(~shared), copies.filter(variant.is_first_distinct())])
