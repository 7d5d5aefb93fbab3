"""The ways to class traits as unassociated (U), direct (D) or indirect (I), and their prior."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import factorial


class Partitions(NamedTuple):
    """Every partition with a trait in D. Sets are bit masks, with the first trait lowest.

    Attributes:
        unassociated: The set U.
        modelled: U and D together, which is every trait that the Bayes factor reads.
        prior: The default weights. Given some association, the number of associated traits is
            uniform, and so is the number of those that are direct.
    """

    unassociated: np.ndarray
    modelled: np.ndarray
    prior: np.ndarray


@functools.cache
def partitions_of(traits: int) -> Partitions:
    classes = _classes(traits)
    u, d, i = ((classes == each).sum(axis=1) for each in range(3))
    prior = factorial(u) * factorial(d) * factorial(i) / (factorial(traits) * traits * (d + i))
    bits = 1 << np.arange(traits)
    sets = (((classes == 0) @ bits), ((classes < 2) @ bits))
    return Partitions(sets[0].astype(np.int32), sets[1].astype(np.int32), prior)


def partition_names(traits: int) -> np.ndarray:
    """A letter per trait, such as DDUI."""
    letters = np.frombuffer(b"UDI", np.uint8)[_classes(traits)]
    return letters.view(f"S{traits}").ravel().astype(str)


def _classes(traits: int) -> np.ndarray:
    """(partition, trait), with U, D and I as the digits 0, 1 and 2 of a count in base three."""
    digits = (np.arange(3**traits)[:, None] // 3 ** np.arange(traits) % 3).astype(np.int8)
    return digits[(digits == 1).any(axis=1)]
