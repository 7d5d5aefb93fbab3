"""The options of `mr` for raw GWAS files. Their defaults are those of `GwasOptions`."""

import argparse
from functools import partial
from typing import Any

from mendelax.cli.options import Once
from mendelax.io.gwas.options import GENOME_WIDE, TRAIT_TYPES, GwasOptions

ABOUT_A_FILE: dict[str, dict[str, Any]] = {
    "format": {"metavar": "NAME", "help": "a format from `mendelax plugins`, if not recognised"},
    "columns": {"metavar": "ROLE=COLUMN,...", "help": "such as effect_allele=A1,se=StdErr"},
    "trait": {"metavar": "NAME", "help": "the trait, gene or population to read"},
    "type": {"type": str.lower, "choices": TRAIT_TYPES, "help": "if the file does not say"},
    "build": {"metavar": "BUILD", "help": "GRCh37 or GRCh38, if the file does not say"},
    "n": {"type": float, "metavar": "N", "help": "sample size, if the file does not say"},
    "case-fraction": {"type": float, "metavar": "F", "help": "turns linear effects into log odds"},
}


def add_gwas_options(parser: argparse.ArgumentParser) -> None:
    _add_files(parser.add_argument_group("GWAS files, in place of TABLE"))
    add_selection(parser.add_argument_group("choosing instruments from GWAS files"))
    about = parser.add_argument_group(
        "reading GWAS files",
        "Give an --exposure-… option once for all exposures, or once for each.",
    )
    for side, action in (("exposure", "append"), ("outcome", Once)):
        for name, details in ABOUT_A_FILE.items():
            about.add_argument(f"--{side}-{name}", action=action, **details)


def _add_files(group: Any) -> None:
    add = group.add_argument
    add("--exposure", action="append", metavar="FILE", help="repeat it for multivariable MR")
    add("--outcome", metavar="FILE", help="summary statistics of the outcome")
    add("--both-directions", action="store_true", help="also run the reverse analysis")
    add_matching(group)


def add_matching(group: Any) -> None:
    add = group.add_argument
    add("--ld-panel", metavar="PREFIX", help="PLINK 1 or 2 files, or a VCF, for LD and proxies")
    add(
        "--harmonise-action",
        type=int,
        choices=(1, 2, 3),
        help="palindromes: 1 trusts the letters, 2 (the default) uses frequencies, 3 drops them",
    )


def add_ld_scores(group: Any, required: bool = False) -> None:
    add = group.add_argument
    add("--ld-scores", required=required, metavar="PREFIX", help="LD score files, or their folder")
    add("--ld-weights", metavar="PREFIX", help="scores to weight by; by default, the same")


def add_filters(group: Any) -> None:
    _number(group, "min-maf", "F", "least minor-allele frequency")
    _number(group, "min-info", "Q", "least imputation quality")
    _number(group, "min-n-fraction", "F", "least sample size, as a share of the 90th percentile")


def _number(group: Any, name: str, metavar: str, text: str) -> None:
    default = getattr(GwasOptions, name.replace("-", "_"))
    shown = "" if default is None else f" (default {default:g})"
    group.add_argument(f"--{name}", type=float, metavar=metavar, help=text + shown)


def add_selection(group: Any) -> None:
    add, number = group.add_argument, partial(_number, group)
    number("p-threshold", "P", f"largest p-value (default {GENOME_WIDE:g})")
    add("--region", metavar="CHR:FROM-TO", help="only variants here, as for a drug target")
    add_filters(group)
    add("--exclude-mhc", action="store_true", help="leave out chromosome 6 from 26 to 34 Mb")
    add("--no-clump", dest="clump", action="store_false", help="keep every significant variant")
    number("clump-r2", "R2", "variants above this r² with a stronger one are clumped")
    number("clump-kb", "KB", "window for clumping or pruning")
    add("--no-proxies", dest="proxies", action="store_false", help="drop what the outcome lacks")
    number("proxy-r2", "R2", "least r² of a proxy")
    number("proxy-kb", "KB", "window for proxies")
    add(
        "--correlated",
        action=argparse.BooleanOptionalAction,
        help="give the methods the panel's LD; by default, if the instruments are correlated",
    )
