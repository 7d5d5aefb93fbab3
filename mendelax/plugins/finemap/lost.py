"""Signals whose causal variant may be one that the GWAS has and the LD lacks."""

import numpy as np
import polars as pl
from jaxtyping import Bool, Float
from scipy.special import logit, logsumexp

from mendelax.findings import Finding, doubt
from mendelax.io import fates
from mendelax.plugins.finemap.fitting import Fit

_CLEAR_Z = 4
_SURE_PIP = 0.9
# A rival with these odds against a lead would, given LD, bring its `pip` below the sure one.
_RIVAL_ODDS = (1 - _SURE_PIP) / _SURE_PIP
# A lead with this share of a rival's z is as strong as the rival's close proxies would be.
_TWIN_SHARE = 0.9
# In z, by how much noise may move a rival above what other signals give it, and a lead above what
# the rival gives it.
_RIVAL_SLACK, _LEAD_SLACK = 1, 2

Sizes = Float[np.ndarray, " variant"]
Mask = Bool[np.ndarray, " variant"]


def lost_leads(rows: pl.DataFrame, fit: Fit) -> list[Finding]:
    """Doubts about one locus.

    Args:
        rows: All its variants, with their `variant`, `z`, `eaf` and `fate`.
        fit: That of the rows with no fate.
    """
    z, fate = np.abs(rows["z"].to_numpy()), rows["fate"]
    kept, lost = fate.is_null().to_numpy(), fate.eq_missing(fates.NOT_IN_PANEL).to_numpy()
    if not kept.any() or z[lost].max(initial=0) < _CLEAR_Z:
        return []
    if logsumexp(z[lost] ** 2 / 2) > logsumexp(z[kept] ** 2 / 2) + np.log(2):
        message = (
            f"there is no LD for the strongest variant, {_strongest(rows, z, lost)}, so the "
            "credible sets may lack the causal one: use LD that covers it"
        )
        return [doubt("lead-variant-lost", message)]
    leads = np.flatnonzero(kept)[[signal.lead for signal in fit.signals]].tolist()
    # Signed z-scores that are in LD share a direction, so it is the raising alleles that pair up.
    log_odds = logit(rows["eaf"].to_numpy()) * np.sign(rows["z"].to_numpy())
    found = []
    for lead, signal in zip(leads, fit.signals, strict=True):
        if fit.pip[signal.lead] <= _SURE_PIP:
            continue
        if (rivals := lost & _could_be_causal(z, log_odds, lead, leads)).any():
            message = (
                f"there is no LD for {_strongest(rows, z, rivals)}, which is about as strong or "
                f"stronger, so {rows['variant'][lead]} may be only its proxy: use LD that covers it"
            )
            found.append(doubt("lead-variant-lost", message))
    return found


def _could_be_causal(z: Sizes, log_odds: Sizes, lead: int, leads: list[int]) -> Mask:
    """The variants that could give this lead its z-score.

    Their LD is unknown, but two alleles' frequencies bound their correlation. One that is much
    stronger than the lead counts only if it cannot owe that to the other signals.
    """

    def largest_r(k: int) -> Sizes:
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.exp(-np.abs(log_odds - log_odds[k]) / 2), nan=1)

    explained = sum(largest_r(k) * z[k] for k in leads if k != lead)
    is_own, is_twin = z > explained + _RIVAL_SLACK, _TWIN_SHARE * z < z[lead]
    is_likely = (z**2 - z[lead] ** 2 > 2 * np.log(_RIVAL_ODDS)) & (z > _CLEAR_Z)
    return (is_own | is_twin) & is_likely & (largest_r(lead) * z > z[lead] - _LEAD_SLACK)


def _strongest(rows: pl.DataFrame, z: Sizes, among: Mask) -> str:
    return str(rows["variant"][int(np.where(among, z, 0).argmax())])
