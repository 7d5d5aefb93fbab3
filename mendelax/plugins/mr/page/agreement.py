"""Whether the methods agree, and which assumptions separate them when they do not."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from mendelax.findings import OK
from mendelax.plugins.mr.page.diagnostics import LEVEL
from mendelax.plugins.mr.page.views import Analysis, Effect, Fit, Run
from mendelax.report.page import Items
from mendelax.report.words import interval, joined


def conflict(one: Run, other: Run) -> np.ndarray:
    """Where both fits are sound and each lies outside the other's interval: (pair, exposure).

    Methods that share their data err together, so asking for intervals that do not even overlap
    would miss real conflicts.
    """

    def excludes(run: Run, rival: Run) -> np.ndarray:
        estimate = rival.effect("estimate")
        outside = (estimate < run.effect("lower")) | (estimate > run.effect("upper"))
        return outside & (run.results.status == OK)[:, None]

    return excludes(one, other) & excludes(other, one)


def any_conflict(findings: Analysis) -> np.ndarray:
    """Where any two methods conflict: (pair, exposure)."""
    found = np.zeros(findings.pairs.exposures.shape, bool)
    for one, other in combinations(findings.runs, 2):
        found |= conflict(one, other)
    return found


def agreement(effect: Effect) -> Items | None:
    """A verdict on the sound fits, if there are two or more."""
    sound = sorted((fit for fit in effect.fits if fit.ok), key=lambda fit: fit.estimate)
    if len(sound) < 2:
        return None
    conflicts = [(low, high) for low, high in combinations(sound, 2) if _conflict(low, high)]
    about = f" about {effect.exposure_name}" if len(effect.data.exposures) > 1 else ""
    flagged = [fit.run.title for fit in effect.fits if not fit.ok]
    aside = [f"Flagged, and so not compared: {joined(flagged)}."] if flagged else []
    if not conflicts:
        overlap = "Of any two estimates, at least one lies within the other's 95% interval."
        return Items([overlap, _signs(sound), *aside], f"The methods agree{about}")
    lines = [*_camps(sound, conflicts), _signs(sound), *_evidence(effect), *aside]
    return Items(lines, f"The methods disagree{about}", warning=True)


def _conflict(one: Fit, other: Fit) -> bool:
    found, effect = conflict(one.run, other.run), one.effect
    return bool(found[effect.pair, effect.exposure])


def _signs(sound: Sequence[Fit]) -> str:
    """Which side of zero the intervals take: methods may differ on the size and not the sign."""
    sides = {
        "lies above zero": [fit for fit in sound if fit.summary("lower") > 0],
        "includes zero": [
            fit for fit in sound if fit.summary("lower") <= 0 <= fit.summary("upper")
        ],
        "lies below zero": [fit for fit in sound if fit.summary("upper") < 0],
    }
    taken = {side: fits for side, fits in sides.items() if fits}
    if len(taken) == 1:
        return f"Every interval {next(iter(taken))}."
    return f"The interval {'; it '.join(f'{k} for {_titles(fits)}' for k, fits in taken.items())}."


def _camps(sound: Sequence[Fit], conflicts: Sequence[tuple[Fit, Fit]]) -> Iterator[str]:
    """Each method in a conflict, under the side that it takes, with what it assumes."""
    lows, highs = ({pair[side].run.name for pair in conflicts} for side in (0, 1))
    camps = {"Lower": lows - highs, "In between": lows & highs, "Higher": highs - lows}
    low, high = conflicts[int(np.argmax([_gap(*pair) for pair in conflicts]))]
    yield (
        f"The sharpest conflict is between {low.run.title} and {high.run.title}: each estimate is "
        "outside the other's 95% interval. What separates the methods is their assumption about "
        "invalid variants, and these are unlikely all to hold here."
    )
    for camp, names in camps.items():
        for fit in (fit for fit in sound if fit.run.name in names):
            assumption = fit.run.mr.assumption
            needs = f"is right if {assumption}" if assumption else "does not state its assumption"
            yield "{}: {}, at {} ({}), {}.".format(
                camp, fit.run.title, *interval(*fit.interval), needs
            )
    if rest := [fit for fit in sound if fit.run.name not in lows | highs]:
        yield f"In conflict with neither side: {_titles(rest)}."


def _gap(low: Fit, high: Fit) -> float:
    return (high.estimate - low.estimate) / max(low.summary("se"), high.summary("se"))


def _evidence(effect: Effect) -> Iterator[str]:
    """What the diagnostics say of those assumptions."""
    if effect.egger and effect.egger.ok and effect.egger.statistic("intercept_p_value") < LEVEL:
        yield "Egger's intercept counts against methods that need pleiotropy to average to zero."
    if found := effect.first_with("valid"):
        fit, probability = found
        if fit.ok:
            share = probability.mean()
            against = ", which counts against methods that need a valid majority" * bool(
                share < 0.5
            )
            yield f"{fit.run.title} takes about {share:.0%} of the variants as valid{against}."


def _titles(fits: Sequence[Fit]) -> str:
    return joined(fit.run.title for fit in fits)
