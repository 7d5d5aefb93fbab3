"""The `ldsc` command. Light to import, for `--help`."""

from typing import TYPE_CHECKING

from mendelax.plugins.ldsc.options import LdscOptions
from mendelax.runtime.command import command

if TYPE_CHECKING:
    from mendelax.plugins.ldsc.result import LdscResult
    from mendelax.runtime.run import Run


@command(LdscOptions)
def ldsc(options: LdscOptions, run: "Run") -> "LdscResult":
    """Estimate heritability, genetic correlation and sample overlap by LD score regression.

    Its settings are `two_step` and `fix_intercepts`. The filters `min_maf`, `min_info` and
    `min_n_fraction` default to 0.01, 0.9 and 2/3. Nothing here is random, so the sampler and the
    seed make no difference.

    Returns:
        A row for each quantity and trait, and a plot of each regression.
    """
    from mendelax.plugins.ldsc.analysis import analyse

    return analyse(options, run)
