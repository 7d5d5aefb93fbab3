"""Test every variant for association with several traits, and say which it affects."""

import argparse
import logging
import sys
from typing import Any

import mendelax
from mendelax.cli.options import add_run_options, add_spreading_options
from mendelax.plugins.scan.options import CHOICES, ScanOptions

_ON_A_TERMINAL = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="*", default=[], metavar="FILE", help="a z table, or a GWAS file per trait")
    add("--traits", metavar="A,B", help="the traits to use; by default, all")
    add("--model", metavar="NAME", help="also fit this model to each variant")
    add("--format", choices=CHOICES["format"], help="of the results in --out (default tsv)")
    _add_summary_statistics(parser.add_argument_group("from summary statistics").add_argument)
    _add_genotypes(parser.add_argument_group("from genotypes").add_argument)
    _add_leads(parser.add_argument_group("leads and prior").add_argument)
    add_run_options(parser)
    add_spreading_options(parser)


def _add_summary_statistics(add: Any) -> None:
    add("--correlation", metavar="FILE", help="of the z-scores under the null; else estimated")
    add(
        "--t-statistics", action="store_true", help="the z-scores are from small linear regressions"
    )
    about_a_file = {
        "format": ("NAME", str, "a format from `mendelax plugins`"),
        "columns": ("ROLE=COL,...", str, "columns, as in effect_allele=A1,eaf=Freq"),
        "trait": ("NAME", str, "the trait to read from the file, or the name to give it"),
        "build": ("NAME", str, "the genome build"),
        "n": ("N", float, "the sample size"),
    }
    for name, (metavar, kind, text) in about_a_file.items():
        text += "; once for all GWAS files, or once for each"
        add(f"--gwas-{name}", action="append", type=kind, metavar=metavar, help=text)
    add(
        "--harmonise-action",
        type=int,
        choices=CHOICES["harmonise_action"],
        help="palindromes: 1 trusts the letters, 2 (the default) infers the strand, 3 flags them",
    )


def _add_genotypes(add: Any) -> None:
    add("--genotypes", metavar="PREFIX", help="PLINK 1 or 2 files, a VCF or a BGEN file")
    add("--pheno", metavar="FILE", help="a table with IID and the traits")
    add("--covar", metavar="FILE", help="a table with IID and covariates")
    add("--covariates", metavar="A,B", help="the columns of --covar to use, or else of --pheno")
    add("--rank-normalise", action="store_true", help="replace traits by normal scores")


def _add_leads(add: Any) -> None:
    def number(name: str, metavar: str, text: str) -> None:
        default = getattr(ScanOptions, name.replace("-", "_"))
        add(f"--{name}", type=float, metavar=metavar, help=f"{text} (default {default:g})")

    number("threshold", "X", "a lead's log10 BFav is above this")
    number("window-kb", "KB", "a lead is the strongest variant within this distance")
    number("min-n", "N", "a lead's sample size is above this")
    add("--known", metavar="FILE", help="ids of known hits; leads far from them are novel")
    number("novel-kb", "KB", "a novel lead is at least this far from every known hit")
    add(
        "--empirical-bayes",
        choices=CHOICES["empirical_bayes"],
        help="fit the prior weights to the --known hits, or to the leads of a first pass",
    )


def run(data: list[str], **options: Any) -> Any:
    result = mendelax.scan(*data, **options)
    if "shard" in options:
        return result.table
    if sys.stdout.isatty():
        shown = result.strongest(_ON_A_TERMINAL)
        kind = "leads" if len(result.leads) else "variants"
        where = (
            f"see {options['out']}" if "out" in options else "use --out DIR or redirect the output"
        )
        logging.getLogger("mendelax").info(
            f"The strongest {kind} follow. For all {len(result):,} variants, {where}."
        )
        return shown[:, : shown.columns.index("status") + 1]
    return result.leads if options.get("format") == "parquet" else result.tsv()
