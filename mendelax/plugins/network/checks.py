"""What could be wrong with a fitted network: doubts and the statuses they give, and notes.

To add a check, yield a `_Doubt` from `_doubts`, with the effects that it concerns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped

from mendelax.findings import OK, Finding, doubt, note, routine, with_doubt
from mendelax.plugins.network.graphs import (
    EdgeMask,
    Mirror,
    mirrors,
    on_paths,
    spectral_radii,
    unidentified,
)
from mendelax.plugins.network.pleiotropy import misfit
from mendelax.plugins.network.posterior import NetworkPosterior
from mendelax.plugins.network.shift import SHIFTED
from mendelax.report.words import counted, joined, number
from mendelax.samplers.convergence import halves_gap
from mendelax.samplers.extended import convergence_doubts
from mendelax.text_lists import listed

_LEAST_F = 10
# The chance that a right map is rejected.
_MAP_TEST_LEVEL = 0.001
_LARGEST_VARIANCE_RATIO = 5
_LEAST_ACCEPTANCE = 10
_LARGEST_GAP, _GAP_ERRORS = 0.2, 4
_NEARLY_UNSTABLE, _LARGEST_SHARE_NEARLY_UNSTABLE = 0.95, 0.025


class Statuses(NamedTuple):
    """The status of every row of a network's tables.

    Attributes:
        edges, totals: Of the direct and of the total effects.
        equations: Of the rest of each trait's equation, which is as sound as its worst edge.
        findings: The doubts about the fit that are in these statuses.
    """

    edges: Shaped[np.ndarray, "target source"]
    totals: Shaped[np.ndarray, "target source"]
    equations: Shaped[np.ndarray, " trait"]
    findings: list[Finding]


class _Doubt(NamedTuple):
    """A doubt, and the direct and the total effects that it concerns. True means all of them."""

    finding: Finding
    edges: EdgeMask | bool = True
    totals: EdgeMask | bool = True


def statuses(fit: NetworkPosterior, input_doubts: Sequence[Finding]) -> Statuses:
    """Put every doubt in the status of the rows that it concerns.

    Args:
        fit: The posterior to check.
        input_doubts: About the data or the settings. They concern every row.

    Returns:
        The statuses, and the doubts that were found here.
    """
    pairs = ~np.eye(len(fit.data.names.traits), dtype=bool)
    found = [each for each in _doubts(fit) if (pairs & (each.edges | each.totals)).any()]
    edges, totals = np.full((2, *pairs.shape), OK, object)
    for each in (*map(_Doubt, input_doubts), *found):
        for status, concerned in ((edges, pairs & each.edges), (totals, pairs & each.totals)):
            status[concerned] = [with_doubt(old, each.finding.message) for old in status[concerned]]

    def with_count(each: _Doubt) -> Finding:
        return replace(
            each.finding, concerns=f"{(pairs & each.edges).sum():,} of {pairs.sum():,} edges"
        )

    equations = np.array([max(row, key=len) for row in edges], object)
    return Statuses(edges, totals, equations, [with_count(each) for each in found])


def _doubts(fit: NetworkPosterior) -> Iterator[_Doubt]:
    yield from map(_Doubt, _whole_fit_doubts(fit))
    traits, selected = fit.data.names.traits, fit.edges["selected"]
    # Row i of the first marks the edges from trait i, and row i of the second those into it.
    is_source = np.eye(len(traits), dtype=bool)[:, None, :]
    is_target = is_source.swapaxes(1, 2)

    blamed = unidentified(fit.acting, selected)
    # A trait's total effects need only an instrument of its own.
    lacking = (fit.own_instruments == 0) & (blamed >= 0).any()
    for i, trait in enumerate(traits):
        found = doubt("not-identified", f"not identified: {trait} has no instrument of its own")
        yield _Doubt(found, blamed == i, is_source[i] & lacking[i])

    for i in np.flatnonzero(fit.instrument_f < _LEAST_F).tolist():
        found = doubt("weak-instruments", f"weak instruments for {traits[i]}")
        yield _Doubt(found, is_source[i], is_source[i])

    shifted = fit.shift.flagged
    yield _Doubt(doubt("prior-shift", SHIFTED), shifted, on_paths(shifted, selected))

    for i in np.flatnonzero(fit.error_variances > _LARGEST_VARIANCE_RATIO).tolist():
        message = (
            f"weakly identified: the error variance of {traits[i]} is over "
            f"{_LARGEST_VARIANCE_RATIO} times the trait's own"
        )
        yield _Doubt(doubt("inflated-error", message), is_target[i], is_target[i])

    for mirror in _mirrors(fit):
        if not _is_ruled_out(mirror, fit):
            message = f"the loop {_loop_text(mirror, fit)} fits as well reversed: give a map"
            # Every equation in the loop changes.
            in_loop = np.isin(np.arange(len(traits)), mirror.loop)
            yield _Doubt(doubt("mirrored-loop", message), in_loop[:, None])


def _whole_fit_doubts(fit: NetworkPosterior) -> Iterator[Finding]:
    yield from convergence_doubts(fit.chains.convergence)
    gaps, errors = halves_gap(fit.draws["A_included"])
    if (gaps > np.maximum(_LARGEST_GAP, _GAP_ERRORS * errors)).any():
        yield doubt("halves-disagree", "the halves of the chains disagree")
    near_limit = (fit.radii > _NEARLY_UNSTABLE).mean() > _LARGEST_SHARE_NEARLY_UNSTABLE
    if near_limit and fit.model.stable and fit.acting.any():
        yield doubt("stability-limit", "held at the limit of stability")
    if fit.as_published:
        message = "the published rebuild can make false edges and narrow intervals"
        yield doubt("published-rebuild", message)
    if fit.radius >= 1:
        yield doubt("unstable-network", "the network is unstable")
    if not fit.data.allowed.all():
        # The errors are correlated, so one wrong equation moves the edges of the others too.
        p = misfit(fit.data, fit.data.allowed | fit.exceptions).p
        if traits := _those(fit.data.names.traits, p < _MAP_TEST_LEVEL / len(p)):
            message = f"the data reject the map: other instruments act on {traits}"
            yield doubt("map-rejected", message)


def notes(fit: NetworkPosterior) -> Iterator[Finding]:
    """What is worth knowing of a fit, and the remedies that are too long for a status."""
    names, convergence = fit.data.names, fit.chains.convergence
    yield routine(
        "sampled",
        f"network: {len(fit.draws['A'])} chains of {fit.chains.sweeps:,} sweeps; least ESS "
        f"{convergence.least_ess:,.0f}, worst R-hat {convergence.worst_rhat:.3f}; "
        f"{counted(int(fit.edges['selected'].sum()), 'edge')} selected.",
    )
    if fit.model.prior == "spike-and-slab":
        yield routine(
            "uncalibrated-prior",
            "Under this prior an absent edge can have a probability above 0.5: read `selected`, "
            "or use prior=point-mass for calibrated probabilities.",
        )
    yield from _map_notes(fit)
    if fit.data.rebuilt:
        message = "Marginal regressions are fitted on the premise that nothing is confounded."
        yield routine("assumed-unconfounded", message)
    if idle := _those(names.instruments, fit.data.allowed.sum(axis=0) == 0):
        yield routine(
            "idle-instruments", f"The map gives no trait to {idle}, so they play no part."
        )
    for mirror in _mirrors(fit):
        if _is_ruled_out(mirror, fit):
            yield routine(
                "unstable-mirror",
                f"A mirrored solution fits as well, with the loop {_loop_text(mirror, fit)} "
                f"reversed and effects of up to {number(np.abs(mirror.edges).max(), 2)} SD. It is "
                "unstable, so it is left out.",
            )
    if convergence_doubts(convergence):
        message = (
            "The chains have not converged. Raise gibbs.most_sweeps, or give an instrument map."
        )
        yield note("longer-chains-needed", message)
    if not names.instruments:
        message = (
            "Without instruments no edge is identified, and the prior decides their directions."
        )
        yield note("no-instruments", message)
    elif lacking := _those(names.traits, fit.own_instruments == 0):
        message = f"No instrument acts only on {lacking}, so some edges may not be identified."
        yield note("no-own-instrument", message)
    # No doubt by itself: if it slowed the chains enough to matter, their ESS shows it.
    if (accepted := _edge_acceptance(fit)) < _LEAST_ACCEPTANCE:
        yield note("low-acceptance", f"Only {accepted:.1f}% of the moves of edges were accepted.")


def _map_notes(fit: NetworkPosterior) -> Iterator[Finding]:
    names = fit.data.names
    pairs = [f"{names.instruments[j]} on {names.traits[i]}" for i, j in np.argwhere(fit.exceptions)]
    if pairs:
        message = f"The fit allows for effects that the map lacks: {listed(pairs)}."
        yield note("pleiotropic-instruments", message)
    single = _those(names.traits, fit.own_instruments == 1)
    if single and not fit.model.strict_map:
        message = (
            f"One instrument alone acts only on {single}. If it acts on another trait too, that "
            "cannot be told from an edge."
        )
        yield routine("untestable-instrument", message)


def diagnostics(fit: NetworkPosterior) -> dict[str, int | float]:
    """Numbers about the whole fit. Acceptance rates are percentages."""
    gaps, errors = halves_gap(fit.draws["A_included"])
    chains, draws = fit.draws["A"].shape[:2]
    found = fit.chains.convergence._asdict() | {
        "chains": chains,
        "sweeps_per_chain": fit.chains.sweeps,
        "draws_per_chain": draws,
        "spectral_radius": fit.radius,
        "probability_stable": float((fit.radii < 1).mean()),
        "halves_max_difference": float(gaps.max()),
        "halves_mcse": float(errors.flat[gaps.argmax()]),
        "edge_acceptance": _edge_acceptance(fit),
    }
    if fit.data.people not in (None, fit.data.n):
        found["effective_people"] = fit.data.n
    if fit.data.names.instruments:
        moved = fit.chains.moved["instrument_value"][fit.data.slots >= 0]
        found["instrument_acceptance"] = 100 * float(moved.mean())
    for prior, letter in (("edge", "A"), ("instrument", "B")):
        for shared in ("threshold", "rate"):
            if f"{letter}_{shared}" in fit.draws:
                found[f"{prior}_{shared}"] = float(fit.mean(f"{letter}_{shared}"))
    return found


def _mirrors(fit: NetworkPosterior) -> list[Mirror]:
    """A map that rules any effect out also tells a loop from its reverse."""
    return mirrors(fit.mean("A"), fit.edges["selected"]) if fit.data.allowed.all() else []


def _is_ruled_out(mirror: Mirror, fit: NetworkPosterior) -> bool:
    return bool(spectral_radii(mirror.edges) >= 1 > fit.radius)


def _loop_text(mirror: Mirror, fit: NetworkPosterior) -> str:
    return " > ".join(fit.data.names.traits[each] for each in (*mirror.loop, mirror.loop[0]))


def _edge_acceptance(fit: NetworkPosterior) -> float:
    moved = fit.chains.moved["edge_value"]
    return 100 * float(moved[~np.eye(len(moved), dtype=bool)].mean())


def _those(names: Sequence[str], which: Bool[np.ndarray, " name"]) -> str:
    return joined(name for name, chosen in zip(names, which, strict=True) if chosen)
