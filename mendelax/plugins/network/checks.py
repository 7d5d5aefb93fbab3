"""A fitted network's diagnostics, the statuses that follow from them, and its warnings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mendelax.findings import OK, Findings
from mendelax.plugins.network.fit import NetworkFit
from mendelax.plugins.network.graphs import mirrors, on_paths, spectral_radii, unidentified
from mendelax.plugins.network.moments import exclusive
from mendelax.plugins.network.rgm.pull import PULLED
from mendelax.report.words import counted, joined, number
from mendelax.samplers.convergence import halves_gap
from mendelax.samplers.extended import convergence_doubts

_LEAST_F = 10
_LARGEST_VARIANCE_RATIO = 5
_LEAST_ACCEPTANCE = 10
_LARGEST_GAP, _GAP_ERRORS = 0.2, 4
_NEARLY_UNSTABLE, _LARGEST_SHARE_NEARLY_UNSTABLE = 0.95, 0.025


def diagnostics(fit: NetworkFit) -> dict[str, Any]:
    """Numbers about the whole fit. Acceptance rates are percentages."""
    chains, (gaps, errors) = fit.chains, halves_gap(fit.draws["A_included"])
    found = chains.convergence._asdict() | {
        "chains": fit.gibbs.chains,
        "sweeps_per_chain": chains.sweeps,
        "draws_per_chain": fit.draws["A"].shape[1],
        "spectral_radius": float(spectral_radii(fit.edges["estimate"])),
        "probability_stable": float((fit.radii < 1).mean()),
        "halves_max_difference": float(gaps.max()),
        "halves_mcse": float(errors.flat[gaps.argmax()]),
        "edge_acceptance": _acceptance(fit),
    }
    if fit.data.names.instruments:
        moved = chains.moved["instrument_value"][fit.data.own >= 0]
        found["instrument_acceptance"] = 100 * float(moved.mean())
    for part, letter in (("edge", "A"), ("instrument", "B")):
        for shared in ("threshold", "rate"):
            if f"{letter}_{shared}" in fit.draws:
                found[f"{part}_{shared}"] = float(fit.mean(f"{letter}_{shared}"))
    return found


def instrument_f(fit: NetworkFit) -> np.ndarray:
    """NaN where instruments are selected: they were chosen for being strong."""
    unknown = np.full(len(fit.data.allowed), np.nan)
    return unknown if fit.model.select_instruments else fit.data.instrument_f()


def own_instruments(fit: NetworkFit) -> np.ndarray:
    """How many instruments act on each trait alone."""
    return exclusive(_acting(fit)).sum(axis=1)


def fit_faults(fit: NetworkFit) -> list[str]:
    """Why none of its numbers can be trusted."""
    gaps, errors = halves_gap(fit.draws["A_included"])
    pressing = (fit.radii > _NEARLY_UNSTABLE).mean() > _LARGEST_SHARE_NEARLY_UNSTABLE
    applies = {
        "the halves of the chains disagree": (
            gaps > np.maximum(_LARGEST_GAP, _GAP_ERRORS * errors)
        ).any(),
        "held at the limit of stability": pressing and fit.model.stable and _acting(fit).any(),
        "the published rebuild can make false edges and narrow intervals": fit.as_published,
    }
    return [
        *(e.message for e in convergence_doubts(fit.chains.convergence)),
        *(fault for fault in applies if applies[fault]),
    ]


def edge_statuses(fit: NetworkFit) -> np.ndarray:
    blamed = unidentified(_acting(fit), fit.edges["selected"])
    return _statuses(fit, blamed, fit.pull.flagged, fit_faults(fit))


def total_statuses(fit: NetworkFit) -> np.ndarray:
    """A trait's total effects need only an instrument of its own, and a network that settles."""
    lacking = np.where(own_instruments(fit) == 0, np.arange(len(fit.data.allowed)), -1)
    blamed = unidentified(_acting(fit), fit.edges["selected"])
    blamed = np.where((blamed >= 0).any(), np.broadcast_to(lacking, blamed.shape), -1)
    unstable = ["the network is unstable"] * bool(spectral_radii(fit.edges["estimate"]) >= 1)
    pulled = on_paths(fit.pull.flagged, fit.edges["selected"])
    return _statuses(fit, blamed, pulled, fit_faults(fit) + unstable)


def equation_statuses(fit: NetworkFit) -> np.ndarray:
    """For each trait, the status of the rest of its equation, which is as sound as its edges."""
    by_edge = edge_statuses(fit)
    np.fill_diagonal(by_edge, OK)
    return np.array([max(row, key=len) for row in by_edge], object)


def remark_on(fit: NetworkFit, notes: Findings) -> None:
    chains, selected = fit.chains, int(fit.edges["selected"].sum())
    notes.remark(
        f"network: {fit.gibbs.chains} chains of {chains.sweeps:,} sweeps; least ESS "
        f"{chains.convergence.least_ess:,.0f}, worst R-hat {chains.convergence.worst_rhat:.3f}; "
        f"{counted(selected, 'edge')} selected."
    )
    if fit.model.prior == "spike-and-slab":
        notes.remark(
            "Under this prior an absent edge can have a probability above 0.5: read `selected`, "
            "or use prior=point-mass for calibrated probabilities."
        )
    if fit.data.rebuilt:
        notes.remark("Marginal regressions are fitted on the premise that nothing is confounded.")
    if idle := _named(fit.data.names.instruments, ~fit.data.allowed.any(axis=0)):
        notes.remark(f"The map gives no trait to {idle}, so they play no part.")
    if fit.data.allowed.all():
        _remark_on_mirrors(fit, notes)
    notes.warn(*(f"network: {fault}." for fault in fit_faults(fit)), *_warnings(fit))


def _warnings(fit: NetworkFit) -> Iterator[str]:
    traits = fit.data.names.traits
    if convergence_doubts(fit.chains.convergence):
        yield "The chains have not converged. Raise gibbs.most_sweeps, or give an instrument map."
    if not fit.data.names.instruments:
        yield "Without instruments no edge is identified, and the prior decides their directions."
    elif lacking := _named(traits, own_instruments(fit) == 0):
        yield f"No instrument acts only on {lacking}, so some edges may not be identified."
    if weak := _named(traits, instrument_f(fit) < _LEAST_F):
        yield f"The instruments of {weak} are weak (F below {_LEAST_F})."
    if pulled := int(fit.pull.flagged.sum()):
        yield (
            f"The prior that few pairs of traits are confounded shifts {counted(pulled, 'edge')}. "
            "Repeat with --set errors=inverse-wishart."
        )
    if (radius := spectral_radii(fit.edges["estimate"])) >= 1:
        yield f"The network is unstable (spectral radius {radius:.2f}): its loops never settle."
    if inflated := _named(traits, np.diag(fit.mean("Sigma")) > _LARGEST_VARIANCE_RATIO):
        yield (
            f"The error variance of {inflated} is over {_LARGEST_VARIANCE_RATIO} times the "
            "trait's own, a sign of weak identification."
        )
    if (accepted := _acceptance(fit)) < _LEAST_ACCEPTANCE:
        yield f"Only {accepted:.1f}% of the moves of edges were accepted."


def _remark_on_mirrors(fit: NetworkFit, notes: Findings) -> None:
    traits, estimate = fit.data.names.traits, fit.edges["estimate"]
    for loop, mirrored in mirrors(estimate, fit.edges["selected"]):
        path, radius = (
            " > ".join(traits[each] for each in (*loop, loop[0])),
            spectral_radii(mirrored),
        )
        found = (
            f"A mirrored solution fits as well, with the loop {path} reversed and effects of up "
            f"to {number(np.abs(mirrored).max(), 2)} SD"
        )
        if radius >= 1 > spectral_radii(estimate):
            notes.remark(f"{found}. It is unstable, so it is left out.")
        else:
            notes.warn(f"{found}. Stability does not rule it out; an instrument map would.")


def _acting(fit: NetworkFit) -> np.ndarray:
    """The map that the fit rests on."""
    return fit.instruments["selected"] if fit.model.select_instruments else fit.data.allowed


def _acceptance(fit: NetworkFit) -> float:
    moved = fit.chains.moved["edge_value"]
    return 100 * float(moved[~np.eye(len(moved), dtype=bool)].mean())


def _statuses(
    fit: NetworkFit, blamed: np.ndarray, pulled: np.ndarray, faults: list[str]
) -> np.ndarray:
    traits, weak = fit.data.names.traits, instrument_f(fit) < _LEAST_F
    statuses = np.empty(blamed.shape, object)
    for (target, source), culprit in np.ndenumerate(blamed):
        own = [f"not identified: {traits[culprit]} has no instrument of its own"] * bool(
            culprit >= 0
        )
        own += [f"weak instruments for {traits[source]}"] * bool(weak[source])
        own += [PULLED] * bool(pulled[target, source])
        statuses[target, source] = "; ".join(faults + own) or OK
    return statuses


def _named(names: tuple[str, ...], which: Any) -> str:
    return joined(name for name, chosen in zip(names, which, strict=True) if chosen)
