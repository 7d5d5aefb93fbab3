"""Two GWAS files and an LD panel with a known causal effect, to try the program on."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy import special
from xopen import xopen

from mendelax.findings import log, routine
from mendelax.genetics.p_values import log_p_of
from mendelax.io.genotypes import BED_START
from mendelax.io.identity import ALLELES
from mendelax.io.linkage import unit_dosages
from mendelax.kernel.files import write_whole
from mendelax.plugins.mr.analysis import analyse
from mendelax.plugins.mr.options import DemoOptions, MROptions
from mendelax.plugins.mr.result import MRResult
from mendelax.runtime.run import Run

CAUSAL_EFFECT = 0.4
_EXPOSURE_N, _CASES, _CONTROLS = 450_000, 60_000, 190_000
_PER_LOCUS, _LOCUS_GAP, _SPACING = 60, 12_000_000, 2500
_ALLELE_PAIRS = {"AG": 0.34, "CT": 0.34, "AC": 0.085, "GT": 0.085, "AT": 0.07, "CG": 0.08}
_COMPLEMENT = dict(zip("ACGT", "TGCA", strict=True))


@dataclass(frozen=True)
class Example:
    """Where the files are, and the truth behind them.

    Attributes:
        effect: The log odds ratio per SD of the exposure.
        on_exposure, on_outcome: Each variant's joint effect, per SD of genotype.
    """

    exposure: Path
    outcome: Path
    panel: Path
    effect: float
    on_exposure: Float[np.ndarray, " variant"]
    on_outcome: Float[np.ndarray, " variant"]


def analyse_example(options: DemoOptions, run: Run) -> MRResult:
    """Run `mr` on generated files, and keep them beside the results."""
    scratch = Path(run.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mendelax-")))
    example = write_example(scratch)
    run.inputs.add("exposure", example.exposure)
    run.inputs.add("outcome", example.outcome)
    chosen: dict[str, Any] = {"ld_panel": example.panel} | options.changed()
    result = analyse(MROptions(exposure=example.exposure, outcome=example.outcome, **chosen), run)
    truth = (
        f"The true effect is {example.effect} (log odds per SD). A fifth of the variants also act "
        "on the outcome directly, which biases IVW."
    )
    run.findings.add(routine("true-effect", truth))
    if options.out is not None:
        out = Path(options.out).expanduser()
        for path in scratch.iterdir():
            if not (kept := out / "inputs" / path.name).exists():
                write_whole(kept, path.read_bytes())
        log.info(f"The report will be {out / 'report.html'}.")
    return result


def write_example(folder: Path, seed: int = 1, loci: int = 200, people: int = 1500) -> Example:
    """Write a GWAS-SSF exposure, a REGENIE outcome and a PLINK panel.

    Half the loci affect the exposure, and a fifth of those also affect the outcome directly. The
    outcome lacks some variants, counts other alleles, and is partly on the other strand.
    """
    random = np.random.default_rng(seed)
    counts = simulate_genotypes(random, loci, _PER_LOCUS, people)
    variants = _variants(random, counts)
    on_exposure, on_outcome = _true_effects(random, variants["eaf"].to_numpy(), loci)
    cases = _CASES / (_CASES + _CONTROLS)
    effective_n = (_CASES + _CONTROLS) * cases * (1 - cases)
    files = folder / "bmi.tsv.gz", folder / "chd.regenie", folder / "EUR"
    example = Example(*files, CAUSAL_EFFECT, on_exposure, on_outcome)
    folder.mkdir(parents=True, exist_ok=True)
    write_exposure(
        example.exposure, simulate_gwas(random, variants, counts, on_exposure, _EXPOSURE_N)
    )
    write_outcome(
        example.outcome, simulate_gwas(random, variants, counts, on_outcome, effective_n), random
    )
    write_panel(example.panel, variants, counts)
    return example


def simulate_genotypes(
    random: np.random.Generator, loci: int, per_locus: int, people: int
) -> np.ndarray:
    """Counts (variant, person), with LD that decays along a locus and breaks at hotspots."""
    shape = (loci, per_locus)
    hotspot = random.random(shape) < 0.08
    memory = np.where(hotspot, random.uniform(0.3, 0.8, shape), 0.997).astype(np.float32)
    # Variants on one branch of the genealogy share a frequency, which makes them good proxies.
    branch = 2 * hotspot.cumsum(axis=1) + random.integers(2, size=shape)
    frequency = np.take_along_axis(random.uniform(0.08, 0.92, (loci, 2 * per_locus + 2)), branch, 1)
    thresholds = special.ndtri(frequency).astype(np.float32)
    counts = np.empty((*shape, people), np.int8)
    liability = random.standard_normal((2, loci, people), np.float32)
    for k in range(per_locus):
        fresh = random.standard_normal(liability.shape, np.float32)
        liability = memory[:, [k]] * liability + np.sqrt(1 - memory[:, [k]] ** 2) * fresh
        counts[:, k] = (liability < thresholds[:, [k]]).sum(axis=0, dtype=np.int8)
    either_allele = random.random((*shape, 1)) < 0.5
    return np.where(either_allele, 2 - counts, counts).reshape(-1, people)


def write_panel(prefix: Path, variants: pl.DataFrame, counts: np.ndarray) -> None:
    """PLINK 1 files from `rsid`, `chromosome`, `position`, the alleles and their counts."""
    bim = variants.select("chromosome", "rsid", pl.lit(0), "position", *ALLELES)
    bim.write_csv(f"{prefix}.bim", separator="\t", include_header=False)
    people = range(counts.shape[1])
    Path(f"{prefix}.fam").write_text("".join(f"p{k} p{k} 0 0 0 -9\n" for k in people))
    Path(f"{prefix}.bed").write_bytes(BED_START + bed_bytes(counts))


def bed_bytes(counts: np.ndarray) -> bytes:
    """Two bits a genotype. bed_reader's writer would switch on the root logger."""
    codes = np.array([3, 2, 0, 1], np.uint8)[np.maximum(counts, -1)]
    fours = np.pad(codes, [(0, 0), (0, -counts.shape[1] % 4)]).reshape(len(counts), -1, 4)
    return (fours @ np.array([1, 4, 16, 64], np.uint8)).tobytes()


def _variants(random: np.random.Generator, counts: np.ndarray) -> pl.DataFrame:
    size = len(counts)
    locus, within = np.divmod(np.arange(size), _PER_LOCUS)
    chromosome, along = np.divmod(locus, -(-size // (22 * _PER_LOCUS)))
    pairs = pl.Series(random.choice(list(_ALLELE_PAIRS), size, p=list(_ALLELE_PAIRS.values())))
    first = pl.Series(random.integers(2, size=size))
    return pl.DataFrame(
        {
            "chromosome": chromosome + 1,
            "position": 1_000_000 + along * _LOCUS_GAP + within * _SPACING,
            # Beyond the numbers that dbSNP has given out.
            "rsid": "rs" + pl.Series(9_000_000_001 + np.arange(size)).cast(pl.String),
            "effect_allele": pl.select(pl.lit(pairs).str.slice(first, 1)).to_series(),
            "other_allele": pl.select(pl.lit(pairs).str.slice(1 - first, 1)).to_series(),
            "eaf": counts.mean(axis=1) / 2,
        }
    )


def _true_effects(
    random: np.random.Generator, frequency: np.ndarray, loci: int
) -> tuple[np.ndarray, np.ndarray]:
    """Joint effects per SD of genotype, on the exposure and on the outcome."""
    causal = random.permutation(loci)[: loci // 2] * _PER_LOCUS
    causal += random.integers(_PER_LOCUS, size=len(causal))
    on_exposure, direct = np.zeros((2, len(frequency)))
    raising = random.choice([-1, 1], len(causal))
    on_exposure[causal] = raising * (0.011 + random.exponential(0.01, len(causal)))
    invalid = len(causal) // 5
    direct[causal[:invalid]] = raising[:invalid] * random.normal(0.012, 0.012, invalid)
    return on_exposure, CAUSAL_EFFECT * on_exposure + direct


def simulate_gwas(
    random: np.random.Generator,
    variants: pl.DataFrame,
    counts: np.ndarray,
    joint: np.ndarray,
    n: float,
) -> pl.DataFrame:
    """One-variant estimates, whose signal and noise both follow the panel's LD."""
    dosages = unit_dosages(counts, np.float32).reshape(-1, _PER_LOCUS, counts.shape[1])
    effects = (np.sqrt(n) * joint).reshape(len(dosages), 1, _PER_LOCUS).astype(np.float32)
    trait = effects @ dosages + random.standard_normal(dosages[:, :1].shape, np.float32)
    z = (dosages @ trait.transpose(0, 2, 1)).ravel().astype(np.float64)
    eaf = np.clip(variants["eaf"].to_numpy() + random.normal(0, 0.005, len(z)), 0.005, 0.995)
    se = 1 / np.sqrt(2 * eaf * (1 - eaf) * n)
    rows = variants.with_columns(eaf=eaf, beta=z * se, se=se, log_p=log_p_of(z))
    return rows.with_columns(pl.col(pl.Float64).round_sig_figs(6))


def write_exposure(path: Path, rows: pl.DataFrame) -> None:
    table = rows.select(
        "chromosome",
        pl.col("position").alias("base_pair_location"),
        "effect_allele",
        "other_allele",
        "beta",
        standard_error="se",
        effect_allele_frequency="eaf",
        p_value=(10 ** -pl.col("log_p")).round_sig_figs(4),
        rsid="rsid",
        n=_EXPOSURE_N,
    )
    with xopen(path, "wt", threads=0) as stream:
        stream.write(table.write_csv(separator="\t"))


def write_outcome(path: Path, rows: pl.DataFrame, random: np.random.Generator) -> None:
    swapped, flipped, present = (pl.lit(random.random(len(rows)) < p) for p in (0.5, 0.1, 0.92))

    def allele(own: str, other: str) -> pl.Expr:
        letter = pl.when(swapped).then(other).otherwise(own)
        return pl.when(flipped).then(letter.replace(_COMPLEMENT)).otherwise(letter)

    table = rows.select(
        CHROM="chromosome",
        GENPOS="position",
        ID="rsid",
        ALLELE0=allele("other_allele", "effect_allele"),
        ALLELE1=allele("effect_allele", "other_allele"),
        A1FREQ=pl.when(swapped).then(1 - pl.col("eaf")).otherwise("eaf").round(6),
        N=_CASES + _CONTROLS,
        N_CASES=_CASES,
        N_CONTROLS=_CONTROLS,
        TEST=pl.lit("ADD"),
        BETA=pl.when(swapped).then(-pl.col("beta")).otherwise("beta"),
        SE="se",
        CHISQ=((pl.col("beta") / pl.col("se")) ** 2).round_sig_figs(6),
        LOG10P="log_p",
        EXTRA=pl.lit("NA"),
    )
    table.filter(present).write_csv(path, separator=" ")
