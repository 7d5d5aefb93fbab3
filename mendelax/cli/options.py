"""The options that commands share. Each becomes the Python argument of the same name."""

import argparse
from functools import partial
from typing import Any

from mendelax.cli.parser import Assign, Once  # noqa: F401

# TEMPORARY file.
OPTIONAL: dict[str, Any] = {"argument_default": argparse.SUPPRESS, "allow_abbrev": False}


def add_plugin_option(parser: Any) -> None:
    parser.add_argument(
        "--plugin",
        dest="plugins",
        action="append",
        metavar="FILE.py",
        help="load a plugin file; may be repeated",
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running")
    # A later value wins for these, so that a script's own can be overridden.
    overridable = partial(group.add_argument, action="store")
    overridable(
        "--sampler",
        type=str.lower,
        metavar="NAME",
        help="auto (the default), importance, smc, nuts, gibbs, vi or map",
    )
    group.add_argument(
        "--set",
        dest="settings",
        action=Assign,
        metavar="KEY=VALUE",
        help="an option of a method or sampler, as KEY or NAME.KEY; see `mendelax plugins`",
    )
    overridable("--seed", type=int, help="fixed by default, so that runs repeat")
    overridable(
        "--device",
        type=str.lower,
        choices=("auto", "cpu", "gpu"),
        help="by default, a GPU if there is one",
    )
    add_plugin_option(group)
    overridable("--out", metavar="DIR", help="write the tables and a report here")
    group.add_argument("--overwrite", action="store_true", help="replace another run's results")


def add_spreading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on a cluster").add_argument
    add("--shard", metavar="i/N", help="do part i of N; the same command without it then merges")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster, or its scheduler file")


def add_error_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overlap",
        type=numbers,
        metavar="R",
        help="correlation between the errors of the exposure and outcome effects",
    )
    parser.add_argument(
        "--exposure-correlation",
        type=numbers,
        metavar="R",
        help="correlation between the exposures' errors: one value, or the upper triangle",
    )


def numbers(text: str) -> list[float]:
    """Numbers separated by commas."""
    return [float(part) for part in text.split(",")]
