"""What journals print beside an effect: its ratio, and the effect that could have been found."""

from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.special import ndtri

from mendelax.findings import Finding, doubt, note
from mendelax.genetics.instruments import Pairs
from mendelax.genetics.p_values import Z_95
from mendelax.plugins.mr.per import Per
from mendelax.text_lists import listed

ODDS_RATIO, HAZARD_RATIO = "odds ratio", "hazard ratio"
RATIO_COLUMNS = {
    ODDS_RATIO: ("odds_ratio", "or_lower", "or_upper"),
    HAZARD_RATIO: ("hazard_ratio", "hr_lower", "hr_upper"),
}
_POWER = ndtri(0.8)
# With a share f of cases, standard errors imply a trait's SD of 1/√(f(1 − f)) on the log odds
# scale, and of √(f(1 − f)) in a linear model. These allow for f from 0.002 to 0.5.
_SD_OF_LOG_ODDS, _SD_OF_CASES = (1.8, 25.0), (0.04, 0.52)
# What they imply for a trait in SDs: usually, and at the most, after adjustment for covariates.
_SD_OF_SDS, _ANY_SD_OF_SDS = (0.7, 1.2), (0.4, 2.0)
# No paper gives its effects per this many SDs.
_TOO_MANY_SDS = 3


def ratio_names(pairs: Pairs) -> Shaped[np.ndarray, " pair"]:
    """What the exponential of each pair's effect is called; empty if it has no meaning."""
    hazard = np.isin(pairs.outcomes, pairs.hazard_traits)
    return np.where(hazard, HAZARD_RATIO, np.where(pairs.binary_outcomes, ODDS_RATIO, ""))


def ratio_columns(
    names: Shaped[np.ndarray, " row"], *interval: Float[np.ndarray, " row"]
) -> dict[str, Float[np.ndarray, " row"]]:
    """The `RATIO_COLUMNS` that any row has a use for.

    Args:
        names: Each row's ratio, as `ratio_names` calls it.
        *interval: The estimates, and the lower and upper ends of their intervals.
    """
    with np.errstate(over="ignore"):
        return {
            column: np.where(names == name, np.exp(values), np.nan)
            for name, columns in RATIO_COLUMNS.items()
            if (names == name).any()
            for column, values in zip(columns, interval, strict=True)
        }


def detectable(lower: np.ndarray | float, upper: np.ndarray | float) -> np.ndarray:
    """The smallest effect that a test at the 5% level has 80% power to find.

    It is taken from the 95% interval, since a standard error misleads where the tails are heavy.
    """
    return np.asarray((upper - lower) / (2 * Z_95) * (Z_95 + _POWER))


def perhaps_binary(pairs: Pairs) -> list[Finding]:
    """Notes on the outcomes that were taken as continuous, but whose errors suit a binary trait."""
    implied, continuous = _implied_sd(pairs, "y"), ratio_names(pairs) == ""
    remedies = {
        _SD_OF_LOG_ODDS: "log odds. If that is what they are, --outcome-type binary gives odds "
        "ratios",
        _SD_OF_CASES: "a linear model of cases and controls. If that is what they are, "
        "--outcome-case-fraction gives odds ratios",
    }
    found = []
    for (low, high), remedy in remedies.items():
        if names := list(
            dict.fromkeys(pairs.outcomes[continuous & _mostly(implied, low, high, pairs)])
        ):
            message = (
                f"The effects on {listed(names, 5)} were taken as continuous, but their standard "
                f"errors would suit {remedy}."
            )
            found.append(note("perhaps-binary", message))
    return found


def perhaps_continuous(pairs: Pairs, said_once: bool) -> Iterator[Finding]:
    """The outcomes that the user said have ratios, but whose errors suit a trait in SDs.

    Args:
        pairs: Effects per allele.
        said_once: One `--outcome-type` served all outcomes. If only some of them look continuous,
            it was probably meant for the others, and that is a doubt.
    """
    has_ratio = ratio_names(pairs) != ""
    suspect = has_ratio & _mostly(_implied_sd(pairs, "y"), *_SD_OF_SDS, pairs)
    is_doubt = said_once and (has_ratio & ~suspect & (pairs.sizes > 0)).any()
    for name in dict.fromkeys(pairs.outcomes[suspect]):
        message = (
            f"The standard errors of {name} suit a continuous trait in SDs, which has no odds or "
            "hazard ratio. Check its sample size, and give --outcome-type once for each outcome."
        )
        code = "perhaps-continuous"
        yield doubt(code, message, traits=[name]) if is_doubt else note(code, message)


def mislabelled(pairs: Pairs, per: Mapping[str, Per]) -> Iterator[Finding]:
    """A doubt for each exposure whose effects per allele cannot be in the units of its `per`."""
    frequency = pairs.columns.get("eaf", np.nan)
    for k in range(pairs.n_exposures if any(each.unit for each in per.values()) else 0):
        implied = _implied_sd(pairs, "x", k)
        like_sds = _mostly(implied, *_SD_OF_SDS, pairs) & ~pairs.binary_exposures[:, k]
        # In SDs no set of independent variants explains over all of the variance.
        explained = np.nan_to_num(2 * frequency * (1 - frequency) * pairs.columns["bx"][:, k] ** 2)
        unlike_sds = (
            pairs.binary_exposures[:, k]
            | _mostly(implied, 0, _ANY_SD_OF_SDS[0], pairs)
            | _mostly(implied, _ANY_SD_OF_SDS[1], np.inf, pairs)
            | (
                (pairs.ld is None)
                & ~like_sds
                & (np.bincount(pairs.pair_of_row, explained, len(pairs)) > 1)
            )
        )
        for name, like, unlike in zip(pairs.exposures[:, k], like_sds, unlike_sds, strict=True):
            change = per.get(name, Per())
            if change.in_sds and unlike:
                found = "are not in SDs. Give --standardise, or --per in the file's units"
            elif like and change.unit and not change.in_sds and abs(change.amount) >= _TOO_MANY_SDS:
                found = f"seem to be in SDs, not {change.unit}. Divide --per by the trait's SD"
            else:
                continue
            message = f"--per converts no units, and the effects on {name} {found}."
            yield doubt("units-mislabelled", message, traits=[name])


def _implied_sd(pairs: Pairs, side: str, exposure: int = 0) -> Float[np.ndarray, " variant"]:
    """The SD of trait "x" or "y" that each standard error implies; NaN if it cannot be told."""
    se, n = pairs.columns[f"s{side}"], pairs.columns.get(f"n{side}")
    if n is None or (frequency := pairs.columns.get("eaf")) is None:
        return np.full(len(se), np.nan)
    with np.errstate(invalid="ignore"):
        per_allele = se * np.sqrt(n)
        own = per_allele[:, exposure] if side == "x" else per_allele
        return own * np.sqrt(2 * frequency * (1 - frequency))


def _mostly(
    values: Float[np.ndarray, " variant"], low: float, high: float, pairs: Pairs
) -> Bool[np.ndarray, " pair"]:
    """Whether most of each pair's known values lie between two limits."""
    inside, known = (
        np.bincount(pairs.pair_of_row, each, len(pairs))
        for each in ((values > low) & (values < high), np.isfinite(values))
    )
    return 2 * inside > known
