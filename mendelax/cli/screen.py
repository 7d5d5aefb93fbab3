"""Estimate the effect of every exposure on every outcome. It needs --out."""

import argparse
import logging
import sys
from typing import Any

import mendelax
from mendelax.cli.gwas_options import ABOUT_A_FILE, add_ld_scores, add_matching, add_selection
from mendelax.cli.options import add_run_options, add_spreading_options
from mendelax.errors import Incomplete
from mendelax.plugins.screen.options import CIS_KB, FDR, USUAL_METHODS

_ON_A_TERMINAL = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    files: dict[str, Any] = {"required": True, "nargs": "+", "action": "extend", "metavar": "F"}
    add("--exposures", **files, help="GWAS files, folders of them, or a manifest")
    add("--outcomes", **files, help="the same; on either side, a file may hold many traits")
    add(
        "--method",
        dest="methods",
        action="append",
        metavar="A,B",
        help=f"names from `mendelax plugins`, or all (default {','.join(USUAL_METHODS)})",
    )
    add("--fdr", type=float, metavar="Q", help=f"slow methods run up to this q (default {FDR})")
    add("--all-pairs", action="store_true", help="run every method on every pair")
    add("--overlap", type=float, metavar="R", help="correlation of the errors, in every pair")
    add("--standardise", action="store_true", help="put continuous traits in standard deviations")
    group = parser.add_argument_group("choosing instruments")
    group.add_argument("--genes", metavar="FILE", help="positions; keep instruments near the gene")
    group.add_argument("--cis-kb", type=float, metavar="KB", help=f"how near (default {CIS_KB:g})")
    add_matching(group)
    add_selection(group)
    about = parser.add_argument_group("reading GWAS files", "Each is for all files of its side.")
    for side in ("exposure", "outcome"):
        for name, details in ABOUT_A_FILE.items():
            about.add_argument(f"--{side}-{name}", **details)
    add_ld_scores(parser.add_argument_group("for --method ldsc"))
    add_run_options(parser)
    add_spreading_options(parser)


def run(out: str | None = None, **options: Any) -> Any:
    result = mendelax.screen(out=out, **options)
    if "shard" in options:
        return result.table
    table = result.tsv()
    if sys.stdout.isatty():
        logging.getLogger("mendelax").info(f"The top pairs follow. All are in {out}/results.tsv.")
        top = result.top(_ON_A_TERMINAL)
        table = top.select("exposure", "outcome", *top.columns[2:9], "q_value", "status")
    if not result.complete:
        raise Incomplete(f"some pairs gave no result; see {out}/problems.tsv.", table)
    return table
