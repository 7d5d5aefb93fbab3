"""Whether the way people were sampled could explain a link from the disease to the biomarker.

Cases carry more of the disease's variants. If their biomarker also differs, for whatever reason,
oversampling them makes those variants track it, just as reverse causation does. The variants' odds
ratios survive such sampling, so the evidence for a causal link is not at risk in this way.
"""

from collections.abc import Mapping

import numpy as np

from mendelax.plugins.direction.spiv.specification import REVERSE
from mendelax.plugins.direction.verdict import Comparison

OVERSAMPLED = "oversampling of cases could explain this link"
_ASK = "give the disease's --prevalence in the population (in a cohort, its share of cases)"
_LEAST_Z = 2


def allowing_for_sampling(
    found: Comparison,
    people: Mapping[str, np.ndarray],
    is_covariate: np.ndarray,
    prevalence: float | None,
) -> Comparison:
    """The same fits, with a doubt if a reverse link that they claim may be due to sampling.

    Args:
        people: The columns `biomarker`, `disease` (0 or 1) and `g` that were fitted.
        prevalence: In the population, if it is known.
    """
    if not _claims_reverse_link(found):
        return found
    best = 0, np.flatnonzero(found.is_reverse)[found.log_evidence[0, found.is_reverse].argmax()]
    direct = found.excludes_zero("u")[best]
    z = reverse_z(people, ~direct & ~is_covariate, prevalence)
    if z * np.sign(found.summary("w", "estimate")[best]) > _LEAST_Z:
        return found
    return found.doubting_reverse(f"{OVERSAMPLED}: {_ASK}" if prevalence is None else OVERSAMPLED)


def reverse_z(
    people: Mapping[str, np.ndarray], instruments: np.ndarray, prevalence: float | None
) -> float:
    """The z-score of the biomarker's slope on the risk score of some predictors, given the others.

    People are weighted to the prevalence. Without one, the slope is taken within cases and within
    controls, which removes as much as the oversampling of a very rare disease could add.
    """
    disease, g = people["disease"], people["g"]
    score = g[:, instruments] @ _risk_weights(g, disease)[instruments]
    if not score.any():
        return 0.0
    columns, roots = [score, g[:, ~instruments], np.ones(len(g))], np.ones(len(g))
    if prevalence is None:
        columns.append(disease)
    else:
        share = disease.mean()
        roots = np.sqrt(np.where(disease, prevalence / share, (1 - prevalence) / (1 - share)))
    design = np.column_stack(columns) * roots[:, None]
    return float(_regression(design, people["biomarker"] * roots)[1][0])


def _claims_reverse_link(found: Comparison) -> bool:
    """By the verdict, or by the interval of a reverse model that leads under some prior."""
    beaten = (found.probability[:, found.is_reverse].sum(axis=1) < 0.5).all()
    clear = found.excludes_zero("w")[:, found.is_reverse].any()
    return found.verdict.name == REVERSE or bool(clear and not beaten)


def _risk_weights(g: np.ndarray, disease: np.ndarray) -> np.ndarray:
    """From the disease alone, and shrunk so that idle predictors do not drown the others."""
    slopes, z = _regression(np.column_stack([g, np.ones(len(g))]), disease)
    return (slopes * (1 - 1 / np.maximum(z**2, 1)))[:-1]


def _regression(design: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares coefficients, and z-scores that allow unequal variances."""
    inverse = np.linalg.inv(design.T @ design)
    slopes = inverse @ (values @ design)
    scores = design * (values - design @ slopes)[:, None]
    return slopes, slopes / np.sqrt(np.diag(inverse @ (scores.T @ scores) @ inverse))
