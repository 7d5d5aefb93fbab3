"""The command `mediate`. Light to import, for `--help`."""

from typing import TYPE_CHECKING

from mendelax.plugins.mediate.options import MediateOptions
from mendelax.runtime.command import command

if TYPE_CHECKING:
    from mendelax.plugins.mediate.result import MediationResult
    from mendelax.runtime.run import Run


@command(MediateOptions)
def mediate(options: MediateOptions, run: "Run") -> "MediationResult":
    """Split an exposure's effect into what passes through mediators and what does not.

    Returns:
        The total, direct and indirect effects, and the proportion mediated.
    """
    from mendelax.plugins.mediate.analysis import analyse

    return analyse(options, run)
