"""Two raw GWAS files and their LD panel, of any size. Ten million variants take 2 GB."""

import subprocess

import numpy as np
import polars as pl

from benchmarks.inputs import SEED
from mendelax.genetics.p_values import log_p_of
from mendelax.io.genotypes import BED_START
from mendelax.io.linkage import unit_dosages
from mendelax.plugins.mr.example import bed_bytes, simulate_genotypes

# Every stretch of the genome repeats these genotypes, further apart than any window.
LOCI, PER_LOCUS, PEOPLE, SPACING = 250, 200, 500, 290
STRETCH = LOCI * PER_LOCUS
FEWEST_SIGNALS, MISSING_FROM_OUTCOME, EFFECT = 60, 0.03, 0.3


def stretch(number, stretches, dosages, frequency, random):
    """One stretch's variants, with z-scores for both traits."""
    per_chromosome = -(-stretches // 22)
    signal = np.zeros((LOCI, PER_LOCUS))
    for locus in random.choice(LOCI, max(2, FEWEST_SIGNALS // stretches), replace=False):
        signal[locus] = dosages[locus] @ dosages[locus, PER_LOCUS // 2] * random.uniform(7, 15)
    start = number % per_chromosome * STRETCH
    first = random.integers(4, size=STRETCH)
    second = (first + random.choice([1, 2, 3], STRETCH, p=[0.17, 0.66, 0.17])) % 4
    letters = np.array(list("ACGT"))
    # Unique but unordered, as real ids are.
    ids = (number * STRETCH + np.arange(1, STRETCH + 1)) * 48_271 % 999_999_937
    return pl.DataFrame(
        {
            "chromosome": np.full(STRETCH, number // per_chromosome + 1),
            "position": (start + np.arange(1, STRETCH + 1)) * SPACING,
            "id": "rs" + pl.Series(ids).cast(pl.String),
            "a1": letters[first],
            "a2": letters[second],
            "eaf": np.clip(frequency + random.normal(0, 0.005, STRETCH), 0.01, 0.99),
            "zx": signal.ravel() + random.normal(size=STRETCH),
            "zy": EFFECT * signal.ravel() + random.normal(size=STRETCH),
        }
    ).with_columns(se=(2 * pl.col("eaf") * (1 - pl.col("eaf")) * 400_000) ** -0.5)


def as_exposure(rows):
    return rows.select(
        "chromosome",
        base_pair_location="position",
        effect_allele="a1",
        other_allele="a2",
        beta=pl.col("zx") * pl.col("se"),
        standard_error="se",
        effect_allele_frequency="eaf",
        p_value=10 ** -log_p_of(rows["zx"].to_numpy()),
        rsid="id",
        n=400_000,
    )


def as_outcome(rows):
    return rows.select(
        CHROM="chromosome",
        GENPOS="position",
        ID="id",
        ALLELE0="a1",
        ALLELE1="a2",
        A1FREQ=1 - pl.col("eaf"),
        N=400_000,
        TEST=pl.lit("ADD"),
        BETA=-pl.col("zy") * pl.col("se"),
        SE="se",
        CHISQ=pl.col("zy") ** 2,
        LOG10P=log_p_of(rows["zy"].to_numpy()),
        EXTRA=pl.lit("NA"),
    )


def write_studies(folder, variants):
    """The exposure's file, the outcome's, and the prefix of the panel."""
    random = np.random.default_rng(SEED)
    counts = simulate_genotypes(random, LOCI, PER_LOCUS, PEOPLE)
    dosages = unit_dosages(counts).reshape(LOCI, PER_LOCUS, PEOPLE)
    (folder / "panel.fam").write_text("".join(f"p{k} p{k} 0 0 0 -9\n" for k in range(PEOPLE)))
    genotypes = bed_bytes(counts)
    stretches = variants // STRETCH
    for number in range(stretches):
        rows = stretch(number, stretches, dosages, counts.mean(axis=1) / 2, random)
        present = rows.filter(random.random(STRETCH) > MISSING_FROM_OUTCOME)
        bim = rows.select("chromosome", "id", pl.lit(0), "position", "a1", "a2")
        for name, table, separator in [
            ("exposure.tsv", as_exposure(rows), "\t"),
            ("outcome.regenie", as_outcome(present), " "),
            ("panel.bim", bim, "\t"),
        ]:
            with (folder / name).open("ab" if number else "wb") as stream:
                table.with_columns(pl.col(pl.Float64).round_sig_figs(6)).write_csv(
                    stream, separator=separator, include_header=not number and table is not bim
                )
    with (folder / "panel.bed").open("wb") as stream:
        stream.writelines([BED_START, *[genotypes] * stretches])
    subprocess.run(["gzip", folder / "exposure.tsv", folder / "outcome.regenie"], check=True)
    return folder / "exposure.tsv.gz", folder / "outcome.regenie.gz", folder / "panel"
