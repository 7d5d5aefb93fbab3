"""What a genome-wide MR method with a first stage must define."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from mendelax.kernel.data import DataSets
from mendelax.kernel.method import Method
from mendelax.kernel.results import Results

FirstStageFit = Callable[[Method, DataSets], Results]


@runtime_checkable
class TwoStageMethod(Protocol):
    """A genome-wide MR method that learns from all the variants, and is then fitted to a few.

    A model or estimator with `MRMethod(genome_wide=True)` is one if it has these two members.
    """

    @property
    def p_threshold(self) -> float:
        """The largest p-value, for the exposure, of a variant in the second stage."""

    def condense(self, background: DataSets, candidates: DataSets, fit: FirstStageFit) -> DataSets:
        """Run the first stage, outside any trace.

        Args:
            background: For each pair of traits, variants from the whole genome, not chosen by
                p-value, with the columns `bx`, `sx`, `by` and `sy`.
            candidates: For the same pairs, independent variants. Some may miss `p_threshold`.
            fit: Fits any method to data sets, on the run's device and with its seed.

        Returns:
            The data sets that the method is fitted to, one for each pair and in the same order.
        """
