"""Genome-wide summary statistics, LD scores and genotypes."""

import numpy as np
import polars as pl
from scipy import special

from benchmarks.inputs import SEED
from mendelax.io.genotypes import BED_START
from mendelax.plugins.mr.example import bed_bytes

RANDOM = np.random.default_rng(SEED)
_DISTINCT_VARIANTS = 1000


def write(rows, path, **options):
    """As TSV, gzipped if the name says so."""
    zipped = {"compression": "gzip", "compression_level": 1} if path.suffix == ".gz" else {}
    rows.write_csv(path, separator="\t", **zipped, **options)
    return path


def variants(count):
    chromosome, along = np.divmod(np.arange(count), per_chromosome := count // 22 + 1)
    ids = "rs" + pl.Series(RANDOM.permutation(count) + 1).cast(pl.String)
    position = 1 + along * (120_000_000 // per_chromosome)
    return pl.DataFrame({"CHR": chromosome + 1, "SNP": ids, "BP": position})


def write_heritable_pair(folder, count, n=100_000):
    """Two traits with a genetic correlation of 0.6, and the prefix of their LD scores."""
    places, score = variants(count), 1 + RANDOM.exponential(100, count)
    write(places.with_columns(L2=score.round(3)), folder / "scores.l2.ldscore.gz")
    (folder / "scores.l2.M_5_50").write_text("5000000\n")
    effects = RANDOM.normal(size=(2, count)) * np.sqrt(0.3 * n * score / 5e6)
    z = [[1, 0], [0.6, 0.8]] @ effects + RANDOM.normal(size=(2, count))
    fixed = {"A1": pl.lit("A"), "A2": pl.lit("G"), "N": n}
    tables = (places.select("SNP", **fixed, Z=own.round(3)) for own in z)
    return [write(each, folder / f"T{k}.gz") for k, each in enumerate(tables)], folder / "scores"


def effects(count, associated):
    """As MR-Horse's genome-wide design, with 40% invalid and an effect of 0.1."""
    scale = (2 * (f := RANDOM.uniform(0.1, 0.3, count)) * (1 - f)) ** -0.5
    real = RANDOM.random(count) < associated / count
    own, shared, direct = RANDOM.normal(size=(3, count)) * real * np.sqrt(0.1 / associated)
    invalid = RANDOM.random(count) < 0.4
    x = np.where(invalid, 2**0.5 * own + shared, 3**0.5 * own)
    y = 0.1 * x + invalid * (shared + 1.4 * direct)
    bx, by = scale * ([x, y] + RANDOM.normal(size=(2, count)) / 50_000**0.5)
    return pl.DataFrame({"bx": bx, "sx": scale / 50_000**0.5, "by": by, "sy": scale / 50_000**0.5})


def write_effects(folder, count):
    """The exposure's file and the outcome's."""
    rows = variants(count).hstack(effects(count, count // 500))
    alleles = {"effect_allele": pl.lit("A"), "other_allele": pl.lit("G")}
    tables = {k: rows.select("CHR", "SNP", "BP", **alleles, beta=f"b{k}", se=f"s{k}") for k in "xy"}
    return [write(each, folder / f"{k}.tsv", float_precision=6) for k, each in tables.items()]


def correlation(traits):
    return 0.3 + 0.7 * np.eye(traits)


def z_scores(count, traits):
    z = RANDOM.multivariate_normal(np.zeros(traits), correlation(traits), count)
    hits = RANDOM.choice(count, count // 5000)
    z[hits] += RANDOM.standard_t(3, (len(hits), traits)).clip(-12, 12) * 3
    return z


def z_table(count, traits):
    places = variants(count).rename({"CHR": "chromosome", "SNP": "variant", "BP": "position"})
    z = {f"z_T{k}": own for k, own in enumerate(z_scores(count, traits).T)}
    return places.with_columns(eaf=RANDOM.uniform(0.01, 0.99, count).round(4), n=100_000, **z)


def write_traits(folder, count, traits):
    """A gzipped GWAS file per trait, each with its own choice of effect alleles."""
    base, letters, paths = z_table(count, traits), pl.Series(list("ACGT")), []
    first = RANDOM.integers(4, size=count)
    second = (first + RANDOM.integers(1, 4, count)) % 4
    se = (2e5 * base["eaf"] * (1 - base["eaf"])) ** -0.5
    for k in range(traits):
        turned, own = RANDOM.random(count) < 0.5, base[f"z_T{k}"].to_numpy()
        table = base.select(pl.exclude("^z_.*$")).with_columns(
            effect_allele=letters[np.where(turned, second, first)],
            other_allele=letters[np.where(turned, first, second)],
            eaf=(base["eaf"] - turned.astype(float)).abs().round(4),
            beta=(se * np.where(turned, -own, own)).round(6),
            se=se.round(6),
            p=pl.Series(2 * special.ndtr(-np.abs(own))).round_sig_figs(4),
        )
        paths.append(write(table, folder / f"T{k}.tsv.gz"))
    return paths


def write_genotypes(stem, count, people, missing=0.0):
    """PLINK 1 files. A thousand variants' calls repeat, which no reader takes advantage of."""
    frequency = RANDOM.uniform(0.05, 0.5, (_DISTINCT_VARIANTS, 1))
    counts = RANDOM.binomial(2, frequency, (_DISTINCT_VARIANTS, people))
    packed = np.frombuffer(bed_bytes(counts), np.uint8).copy()
    lost = RANDOM.random(len(packed)) < 4 * missing
    packed[lost] = packed[lost] & 0b11111100 | 0b01
    with stem.with_suffix(".bed").open("wb") as stream:
        stream.writelines([BED_START, *[packed.tobytes()] * (count // _DISTINCT_VARIANTS)])
    bim = variants(count).select("CHR", "SNP", pl.lit(0), "BP", a=pl.lit("A"), b=pl.lit("G"))
    write(bim, stem.with_suffix(".bim"), include_header=False)
    stem.with_suffix(".fam").write_text("".join(f"0 p{k} 0 0 0 -9\n" for k in range(people)))
    return stem


def write_measurements(path, people, width):
    ids = {"FID": ["0"] * people, "IID": [f"p{k}" for k in range(people)]}
    values = {f"{path.name}{k}": RANDOM.normal(size=people) for k in range(width)}
    return write(pl.DataFrame(ids | values), path)


def write_disease(path, people):
    """A fifth are cases, in PLINK's coding."""
    ids = {"FID": ["0"] * people, "IID": [f"p{k}" for k in range(people)]}
    return write(pl.DataFrame(ids | {"ill": 1 + (RANDOM.random(people) < 0.2)}), path)
