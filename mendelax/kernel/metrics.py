"""What a simulation keeps of each fit, and summaries of that with their Monte Carlo errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Shaped

from mendelax.findings import OK
from mendelax.kernel.results import Results, element_name

ERROR = "_mcse"
INTERVAL = ("estimate", "se", "lower", "upper")


@dataclass(frozen=True)
class Scores:
    """One method on some replicates. The first axis of every array runs over them.

    Attributes:
        values: Numbers by name. They are kept for a whole cell, so keep few.
        status: "ok", or why the fit cannot be trusted.
        failed: There is no estimate. Such replicates are counted, and are not summarised.
    """

    values: dict[str, Shaped[np.ndarray, "replicate ..."]]
    status: Shaped[np.ndarray, " replicate"]
    failed: Bool[np.ndarray, " replicate"]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """End to end. A part in which every fit failed may lack values."""
        shapes = {name: each.shape[1:] for part in parts for name, each in part.values.items()}

        def filled(part: Scores, name: str) -> np.ndarray:
            blank = np.broadcast_to(np.nan, (len(part.status), *shapes[name]))
            return part.values.get(name, blank)

        return cls(
            {name: np.concatenate([filled(part, name) for part in parts]) for name in shapes},
            np.concatenate([part.status for part in parts]),
            np.concatenate([part.failed for part in parts]),
        )

    @property
    def flagged(self) -> Bool[np.ndarray, " replicate"]:
        """There is an estimate, with a bad status. Such replicates stay in the summaries."""
        return ~self.failed & (self.status != OK)


def estimates(results: Results, truth: Mapping[str, np.ndarray]) -> Scores:
    """Score fits by their estimates.

    Args:
        results: One fit for each replicate.
        truth: By parameter, its true value in each.

    Returns:
        `NAME_estimate`, `_se`, `_lower`, `_upper` and `_truth` for each element of each parameter.
    """
    values: dict[str, np.ndarray] = {}
    for name in (name for name in truth if name in results.summary):
        parts = {part: results.summary[name][part] for part in INTERVAL} | {"truth": truth[name]}
        for index in np.ndindex(truth[name].shape[1:]):
            label = element_name(name, index)
            values |= {f"{label}_{part}": each[:, *index] for part, each in parts.items()}
    found = [each for name, each in values.items() if name.endswith("_estimate")]
    finite = np.isfinite(found or [np.full(len(results.status), np.nan)])
    return Scores(values, results.status, np.asarray(~finite.all(axis=0)))


def average(name: str, values: Shaped[np.ndarray, " replicate"]) -> dict[str, float]:
    """The mean of one number per replicate, or the share that are true.

    Args:
        name: What to call it.
        values: The numbers.

    Returns:
        `NAME`, and its Monte Carlo error `NAME_mcse`.
    """
    return {name: float(np.mean(values)), name + ERROR: _spread(values) / len(values) ** 0.5}


def accuracy(
    estimate: Float[np.ndarray, " replicate"],
    lower: Float[np.ndarray, " replicate"],
    upper: Float[np.ndarray, " replicate"],
    truth: Float[np.ndarray, " replicate"],
) -> dict[str, float]:
    """Judge one parameter's estimates and intervals against the truth.

    Args:
        estimate: The estimates.
        lower: The intervals' lower ends. A missing interval covers nothing.
        upper: Their upper ends.
        truth: The true values.

    Returns:
        `mean`, `sd`, `rmse`, `coverage`, `rejection` of zero and `bias`, each with its `_mcse`.
    """
    # These errors use the fourth moment: robust estimators are far from normal.
    variance_error = _spread((estimate - estimate.mean()) ** 2) / len(estimate) ** 0.5
    squared = average("", (estimate - truth) ** 2)
    return (
        average("mean", estimate)
        | _root("sd", _spread(estimate) ** 2, variance_error)
        | _root("rmse", squared[""], squared[ERROR])
        | average("coverage", (lower <= truth) & (truth <= upper))
        | average("rejection", (lower > 0) | (upper < 0))
        | average("bias", estimate - truth)
    )


def _root(name: str, square: float, error: float) -> dict[str, float]:
    return {name: square**0.5, name + ERROR: error / (2 * square**0.5) if square else 0.0}


def _spread(values: np.ndarray) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else float("nan")
