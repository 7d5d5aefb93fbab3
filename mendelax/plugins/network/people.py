"""The covariance of a cohort's variables, given sampling weights and missing values."""

import copy
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from mendelax.plugins.network.moments import pseudo_inverse

Rows = Float[np.ndarray, "person variable"]
Weights = Float[np.ndarray, " person"]
ByVariable = Float[np.ndarray, " variable"]
Covariance = Float[np.ndarray, "variable variable"]

_BYTES_IN_MEMORY = 1 << 28
_NUMBERS_AT_ONCE = 1 << 22
_MOST_STEPS = 1000
# Of the change in any correlation in one step.
_TOLERANCE = 2e-6
# Added to the correlations' diagonal, since instruments may repeat each other.
_RIDGE = 1e-8


class CohortEstimate(NamedTuple):
    """A cohort's covariance, and how much is known of it.

    Attributes:
        effective_size: How many complete, unweighted people would tell as much about the edges
            that this cohort tells least about.
        converged: False if the missing values left the covariance unsettled.
    """

    covariance: Covariance
    effective_size: int
    converged: bool


class _Sums:
    """Weighted sums of (1, variables) times (1, variables).

    Attributes:
        by_weight: Of them all.
        by_squared_weight: Of the 1 and the traits.
    """

    def __init__(self, width: int, traits: int) -> None:
        self.by_weight = np.zeros((width + 1, width + 1))
        self.by_squared_weight = np.zeros((traits + 1, traits + 1))

    def add(self, rows: Rows, weights: Weights) -> None:
        root = np.sqrt(weights)[:, None]
        scaled = np.hstack([root, rows * root])
        self.by_weight += scaled.T @ scaled
        scaled = scaled[:, : len(self.by_squared_weight)] * root
        self.by_squared_weight += scaled.T @ scaled

    def mean_and_covariance(self) -> tuple[ByVariable, Covariance]:
        means = self.by_weight / self.by_weight[0, 0]
        return means[0, 1:], means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:])

    def effective_size(self) -> float:
        """Kish's size, or less if the heavily weighted people are also the more extreme.

        A slope's variance grows with the mean of w²e², where e is the residual. This takes the
        worst e among all the combinations of the traits.
        """
        size = len(self.by_squared_weight)
        plain = self.by_weight[:size, :size]
        scale = np.sqrt(np.outer(np.diag(plain), np.diag(plain))) + np.finfo(float).tiny
        ratios = np.linalg.eigvals(pseudo_inverse(plain / scale) @ (self.by_squared_weight / scale))
        return float(plain[0, 0] / ratios.real.max())


class RunningSums:
    """Takes a cohort some rows at a time, in bounded memory. Use it in a `with` statement.

    Complete rows are summed at once. The others wait in a temporary file, since the EM algorithm
    (Dempster, Laird and Rubin, 1977) goes through them many times.

    Args:
        width: The number of variables.
        traits: How many of them, at the start, are traits.
        use_incomplete: Keep people who lack some values, as long as they have a trait.

    Attributes:
        people, used, complete: How many rows were seen, were kept, and had every value.
        missing: How many values each column lacked.
        together: How many of the people kept have both a trait and a variable.
    """

    def __init__(self, width: int, traits: int, use_incomplete: bool = True) -> None:
        self.people = self.used = self.complete = 0
        self.missing, self.together = np.zeros(width, int), np.zeros((traits, width))
        self._use_incomplete, self._origin = use_incomplete, np.full(width, np.nan)
        self._sums, self._blocks = _Sums(width, traits), 0
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, block: Rows, weights: Weights) -> None:
        """Add people. NaN is a missing value, and a weight of NaN or zero leaves its person out."""
        seen, traits = ~np.isnan(block), len(self.together)
        self.people += len(block)
        self.missing += (~seen).sum(axis=0)
        enough = seen[:, :traits].any(axis=1) if self._use_incomplete else seen.all(axis=1)
        if not (kept := enough & (weights > 0)).any():
            return
        block, seen, weights = block[kept], seen[kept], weights[kept]
        # Measured from a real value, large means cost no digits and a constant is exactly zero.
        first = block[seen.argmax(axis=0), np.arange(block.shape[1])]
        self._origin = np.where(np.isnan(self._origin), first, self._origin)
        block -= self._origin
        whole = seen.all(axis=1)
        self.used += len(block)
        self.complete += int(whole.sum())
        self.together += whole.sum() + seen[~whole, :traits].T @ seen[~whole].astype(float)
        self._sums.add(block[whole], weights[whole])
        if not whole.all():
            np.save(self._file, np.column_stack([weights[~whole], block[~whole]]))
            self._blocks += 1

    def estimate(self) -> CohortEstimate:
        """The maximum likelihood estimate, if values are missing at random given those seen."""
        if not self._blocks:
            size = round(self._sums.effective_size())
            return CohortEstimate(self._sums.mean_and_covariance()[1], size, True)
        mean, covariance = self._starting_point()
        if not (np.diag(covariance) > 0).all():
            # `Moments.checked` names the constant.
            return CohortEstimate(covariance, self.used, True)
        for _ in range(_MOST_STEPS):
            scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
            precision = np.linalg.inv(covariance / scale + _RIDGE * np.eye(len(mean))) / scale
            sums, unknown = self._expected_sums(mean, precision)
            old, (mean, covariance) = covariance, sums.mean_and_covariance()
            if converged := bool(np.abs((covariance - old) / scale).max() < _TOLERANCE):
                break
        # The share that is seen of each variable's residual on all the others. An edge is learnt
        # from the product of a trait's residual and an instrument, and so needs both.
        seen = 1 - ((precision @ unknown) * precision).sum(axis=1) / np.diag(precision)
        traits = len(self.together)
        share = min(
            seen[:traits].min() * seen[traits:].min(initial=1), self.together.min() / self.used
        )
        share = max(share, self.complete / self.used)
        return CohortEstimate(covariance, round(share * sums.effective_size()), converged)

    def _incomplete(self) -> Iterator[tuple[Rows, Weights]]:
        self._file.seek(0)
        for _ in range(self._blocks):
            block = np.load(self._file)
            yield block[:, 1:], block[:, 0]

    def _starting_point(self) -> tuple[ByVariable, Covariance]:
        """Each variable's own mean and variance, with no correlations."""
        whole = self._sums.by_weight
        total, first, second = whole[0, 0], whole[0, 1:], np.diag(whole)[1:]
        for rows, weights in self._incomplete():
            total = total + weights @ ~np.isnan(rows)
            rows = np.nan_to_num(rows)
            first, second = first + weights @ rows, second + weights @ rows**2
        return first / total, np.diag(second / total - (first / total) ** 2)

    def _expected_sums(self, mean: ByVariable, precision: Covariance) -> tuple[_Sums, Covariance]:
        """The sums that the whole cohort is expected to have, given what was seen of it.

        Returns:
            Those sums, and the mean covariance of the missing values about their predictions.
        """
        sums, unknown = copy.deepcopy(self._sums), np.zeros((2, precision.size))
        for rows, weights in self._incomplete():
            absent = np.isnan(rows)
            rows = np.where(absent, 0, rows - mean)
            pull = rows @ precision
            for people, lacked in _by_number_missing(absent):
                cells = lacked[:, :, None] * len(mean) + lacked[:, None]
                spread = np.linalg.inv(precision.ravel()[cells])
                places = people[:, None], lacked
                rows[places] = -np.einsum("pij,pj->pi", spread, pull[places])
                for power in (1, 2):
                    weighted = spread * weights[people, None, None] ** power
                    unknown[power - 1] += np.bincount(
                        cells.ravel(), weighted.ravel(), precision.size
                    )
            sums.add(rows + mean, weights)
        once, twice = unknown.reshape(2, *precision.shape)
        sums.by_weight[1:, 1:] += once
        sums.by_squared_weight[1:, 1:] += twice[: len(self.together), : len(self.together)]
        return sums, once / sums.by_weight[0, 0]


def _by_number_missing(absent: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups of people who lack equally many values, with the columns that each of them lacks."""
    counts = absent.sum(axis=1)
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        step = max(_NUMBERS_AT_ONCE // count**2, 1)
        for people in np.split(alike, range(step, len(alike), step)):
            yield people, np.nonzero(absent[people])[1].reshape(len(people), count)
