"""Every MR method on real pairs of traits whose answer is known: python -m benchmarks.real_pairs

It reads `real/pairs.tsv.gz` (an MR table) and `real/truth.tsv` from the folder that
MENDELAX_REFERENCE names. The data belong to others, so only the summary is kept.
"""

import argparse
import os
import sys
from pathlib import Path

import polars as pl

import mendelax as mx

SUMMARY = Path(__file__).with_suffix(".tsv")
# cML needs sample sizes, which these pairs lack.
METHODS = "mixture,horse,mrmix,ivw,egger,median,mode,raps,grapple,bwmr,presso,cue"
PAIR = ["exposure", "outcome"]


def fit(method: str, pairs: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """One row for each pair, with its truth and the width of its interval over IVW's."""
    table = mx.mr(pairs, methods=list(dict.fromkeys([method, "ivw"]))).table
    width = pl.col("upper") - pl.col("lower")
    ivw = table.filter(method="ivw").select(*PAIR, ivw_width=width)
    own = table.filter(method=method).join(ivw, PAIR).join(truth, PAIR)
    return own.with_columns(width=width / pl.col("ivw_width"))


def summarise(fits: pl.DataFrame) -> pl.DataFrame:
    """Flagged fits count like the rest. Those with no interval are left out, and counted."""
    fitted = pl.col("width").is_finite()
    rejects = (pl.col("lower") > 0) | (pl.col("upper") < 0)
    holds = (pl.col("lower") < 1) & (pl.col("upper") > 1)
    hard = pl.col("source") == "phewas-hard"
    null = (pl.col("truth") == "0") & ~hard & fitted
    same = (pl.col("truth") == "1") & fitted
    established = (pl.col("truth") == "positive") & fitted
    return fits.group_by("method").agg(
        false_positives=rejects.filter(null).mean(),
        null_width=pl.col("width").filter(null).median(),
        coverage=holds.filter(same).mean(),
        median_estimate=pl.col("estimate").filter(same).median(),
        power=rejects.filter(established).mean(),
        established_width=pl.col("width").filter(established).median(),
        hard_false_positives=rejects.filter(hard & fitted).mean(),
        flagged=(pl.col("status") != "ok").mean(),
        no_interval=pl.len() - fitted.sum(),
    )


def run(methods: list[str], folder: Path, fits_folder: Path | None = None) -> None:
    """Replace these methods' rows in the summary, each as soon as it is done."""
    pairs = pl.read_csv(folder / "pairs.tsv.gz", separator="\t", infer_schema_length=None)
    truth = pl.read_csv(folder / "truth.tsv", separator="\t", infer_schema=False)
    for method in methods:
        fits = fit(method, pairs, truth)
        if fits_folder:
            fits.write_csv(fits_folder / f"{method}.tsv", separator="\t")
        rows = summarise(fits)
        if SUMMARY.exists():
            others = pl.read_csv(SUMMARY, separator="\t").filter(pl.col("method") != method)
            rows = pl.concat([others, rows], how="vertical_relaxed")
        rows.write_csv(SUMMARY, separator="\t", float_precision=4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default=METHODS)
    parser.add_argument("--fits", type=Path, help="a folder for each pair's results")
    options = parser.parse_args()
    real = Path(os.environ.get("MENDELAX_REFERENCE", "")) / "real"
    if not (real / "truth.tsv").exists():
        sys.exit("Set MENDELAX_REFERENCE to the folder that holds real/truth.tsv.")
    if options.fits:
        options.fits.mkdir(parents=True, exist_ok=True)
    run(options.method.split(","), real, options.fits)
    print(SUMMARY.read_text(), end="")
