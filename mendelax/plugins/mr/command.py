"""The commands `mr` and `demo`. Light to import, for `--help`."""

from typing import TYPE_CHECKING

from mendelax.plugins.mr.options import DemoOptions, MROptions
from mendelax.runtime.command import command

if TYPE_CHECKING:
    from mendelax.plugins.mr.result import MRResult
    from mendelax.runtime.run import Run


@command(MROptions)
def mr(options: MROptions, run: "Run") -> "MRResult":
    """Estimate causal effects by Mendelian randomisation.

    Returns:
        Each method's estimate for each pair of traits, with diagnostics and plots.
    """
    from mendelax.plugins.mr.analysis import analyse

    return analyse(options, run)


@command(DemoOptions)
def demo(options: DemoOptions, run: "Run") -> "MRResult":
    """Run the main job on generated data with a known answer, and write its report.

    Returns:
        What `mr` gives for two generated GWAS files and an LD panel.
    """
    from mendelax.plugins.mr.example import analyse_example

    return analyse_example(options, run)
