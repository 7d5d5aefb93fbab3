"""A paper's supplementary tables: estimates, instruments, diagnostics and leave-one-out."""

import numpy as np
import polars as pl
from scipy.special import ndtr

from mendelax.genetics.instruments import Pairs, units_note
from mendelax.genetics.p_values import Z_95
from mendelax.plugins.mr.fits import MethodFits
from mendelax.plugins.mr.rescaling import per_in_words
from mendelax.plugins.mr.units import RATIO_COLUMNS, ratio_columns, ratio_names
from mendelax.plugins.mr.views import Analysis
from mendelax.report.workbook import Sheet
from mendelax.runtime.tables import frame_of

# Longer sheets would take longer to write than their pairs took to fit.
MOST_SAVED_ROWS = 10_000
_ABOUT_VARIANTS = ("chromosome", "position", "effect_allele", "other_allele", "proxy", "proxy_r2")
_STRENGTH_AND_Q = ("mean_f", "conditional_f", "q", "q_p_value", "i2")
_STEIGER = ("r2_exposure", "r2_outcome", "steiger_z", "steiger_p_value")
_EGGER = ("intercept", "intercept_se", "intercept_p_value", "q", "q_p_value", "i2_gx")
_CAPTIONS = {
    "Instruments": "Each variant's effects for the effect allele, as they were analysed. "
    "P-values are two-sided, from beta / se, and are 0 below 1e-307. f is (beta / se)² for the "
    "exposure, and r2 is f / (f + n − 2), which needs the exposure's sample size and is "
    "only a rough guide for a binary trait.",
    "Estimates": "Each method's estimate with its 95% interval. detectable is the smallest effect "
    "that it had 80% power to find. A row whose status is not ok should not be reported as it is.",
    "Heterogeneity and pleiotropy": "Instrument strength, Cochran's Q and I² (as a share) about "
    "the IVW fit, Steiger's test of direction, and MR-Egger's intercept, which is per allele.",
    "Leave-one-out": "The IVW estimate, with its 95% interval, when the variant is left out.",
    "Pooling": "Cochran's Q and I² between the cohorts, on the variants that all of them have.",
    "Variant flow": "How many variants were read, dropped for each reason, and used.",
    "Data sources": "The files, and how each was read.",
}


def supplement_sheets(
    analysis: Analysis, results: pl.DataFrame, most_rows: float = np.inf
) -> list[Sheet]:
    """The tables that these data allow.

    Args:
        analysis: The fits.
        results: Their table, as `mr` prints it.
        most_rows: A table that would be longer is named, but not made.
    """
    pairs = analysis.pairs
    variants = len(pairs.variants) * pairs.n_exposures
    makers = {
        "Instruments": (variants, lambda: _instruments(analysis)),
        "Estimates": (results.height, lambda: _estimates(analysis, results)),
        "Heterogeneity and pleiotropy": (pairs.exposures.size, lambda: _diagnostics(analysis)),
        "Leave-one-out": (variants, lambda: _leave_one_out(analysis)),
        "Pooling": (0, lambda: _pooling(analysis)),
        "Variant flow": (0, lambda: _flow(analysis)),
        "Data sources": (0, lambda: _sources(analysis)),
    }
    sheets = []
    for name, (rows, make) in makers.items():
        if rows > most_rows:
            caption = f"Left out, as it has {rows:,} rows. In Python, result.supplement() has it."
            sheets.append(Sheet(name, caption, None))
        elif (table := make()).height:
            filled = table.select(each.name for each in table if each.count())
            caption = _CAPTIONS[name]
            if analysis.standardised and name in ("Instruments", "Estimates"):
                caption += f" {units_note(pairs)}"
            sheets.append(Sheet(name, caption, filled))
    return sheets


def _spread(values: np.ndarray, pairs: Pairs) -> np.ndarray:
    """A value for each row, or for each row and exposure, as one for each of the latter."""
    columns = values if values.ndim == 2 else values[:, None]
    return np.broadcast_to(columns, (len(values), pairs.n_exposures)).ravel()


def _variant_names(pairs: Pairs) -> dict[str, np.ndarray]:
    pair = pairs.pair_of_row
    return {
        "exposure": pairs.exposures[pair].ravel(),
        "outcome": _spread(pairs.outcomes[pair], pairs),
        "variant": _spread(pairs.variants, pairs),
    }


def _instruments(analysis: Analysis) -> pl.DataFrame:
    pairs, unknown = analysis.pairs, np.full(len(analysis.pairs.variants), np.nan)
    columns = {"eaf": _spread(pairs.columns.get("eaf", unknown), pairs)}
    for side, letter in (("exposure", "x"), ("outcome", "y")):
        beta, se, n = (_spread(pairs.columns.get(k + letter, unknown), pairs) for k in "bsn")
        z = np.abs(beta / se)
        own = {"beta": beta, "se": se, "p": 2 * ndtr(-z), "n": n}
        columns |= {f"{name}_{side}": values for name, values in own.items()}
        if side == "exposure":
            columns |= {"f": z**2, "r2": z**2 / (z**2 + np.where(n > 2, n, np.nan) - 2)}
    table = frame_of(_variant_names(pairs))
    if analysis.prepared:
        known = analysis.prepared.variants.filter("mr_keep")
        keys = ["exposure"] * (pairs.n_exposures == 1) + ["outcome", "variant"]
        about = known.select(*keys, *_ABOUT_VARIANTS)
        # Variants that share a name cannot be told apart, and a wrong allele is worse than none.
        table = table.join(about.unique(keys, keep="none"), keys, "left", maintain_order="left")
    return table.hstack(frame_of(columns))


def _per(analysis: Analysis) -> np.ndarray:
    return per_in_words(analysis.pairs, analysis.per, analysis.standardised)


def _estimates(analysis: Analysis, results: pl.DataFrame) -> pl.DataFrame:
    ratios = [name for each in RATIO_COLUMNS.values() for name in each if name in results]
    titles = {each.name: each.title for each in analysis.methods}
    per = np.repeat(_per(analysis), len(analysis.methods), axis=0).ravel()
    return results.select(
        *("exposure", "outcome", pl.col("method").cast(pl.String).replace(titles), "n_variants"),
        *(pl.Series("per", per, pl.String), "estimate", "se", "lower", "upper", "p_value"),
        *(*ratios, "detectable", "status"),
    )


def _diagnostics(analysis: Analysis) -> pl.DataFrame:
    pairs = analysis.pairs

    def statistics(fits: MethodFits | None, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        return {name: _spread(fits.statistic(name), pairs) for name in names} if fits else {}

    ivw = statistics(analysis.ivw, _STRENGTH_AND_Q + _STEIGER)
    if pairs.n_exposures == 1:
        ivw.pop("conditional_f", None)
    degrees = pairs.sizes - pairs.n_exposures
    return frame_of(
        {
            "exposure": pairs.exposures.ravel(),
            "outcome": _spread(pairs.outcomes, pairs),
            "n_variants": _spread(pairs.sizes, pairs),
            "q_df": _spread(np.where(degrees > 0, degrees, np.nan), pairs),
            **ivw,
            **{f"egger_{k}": each for k, each in statistics(analysis.egger, _EGGER).items()},
        }
    )


def _leave_one_out(analysis: Analysis) -> pl.DataFrame:
    pairs, found = analysis.pairs, analysis.ivw.per_variant if analysis.ivw else {}
    if "leave_one_out" not in found:
        return pl.DataFrame()
    estimate, se = (_spread(found[name], pairs) for name in ("leave_one_out", "leave_one_out_se"))
    interval = {"estimate": estimate, "lower": estimate - Z_95 * se, "upper": estimate + Z_95 * se}
    with np.errstate(invalid="ignore", divide="ignore"):
        p = 2 * ndtr(-np.abs(estimate / se))
    names = _spread(ratio_names(pairs)[pairs.pair_of_row], pairs)
    columns = {
        **_variant_names(pairs),
        "per": _per(analysis)[pairs.pair_of_row].ravel(),
        **{"estimate": estimate, "se": se} | interval | {"p_value": p},
        **ratio_columns(names, *interval.values()),
    }
    return frame_of(columns).drop_nulls("estimate")


def _pooling(analysis: Analysis) -> pl.DataFrame:
    if not (pooling := analysis.prepared.pooling if analysis.prepared else None):
        return pl.DataFrame()
    row = {
        "outcome": pooling.name,
        "cohorts": "; ".join(pooling.cohorts),
        "shared_variants": pooling.shared,
        "q": pooling.q,
        "q_df": pooling.df,
        "q_p_value": pooling.p_value,
        "i2": pooling.i2,
    }
    return pl.DataFrame([row])


def _flow(analysis: Analysis) -> pl.DataFrame:
    pairs, flows = analysis.pairs, analysis.prepared.flows if analysis.prepared else ()
    return pl.DataFrame(
        [
            {
                "exposure": " + ".join(exposures),
                "outcome": outcome,
                "step": f"dropped: {step.label}" if step.dropped else step.label,
                "variants": step.count,
            }
            for exposures, outcome, steps in zip(
                pairs.exposures, pairs.outcomes, flows, strict=False
            )
            for step in steps
        ]
    )


def _sources(analysis: Analysis) -> pl.DataFrame:
    readings = analysis.prepared.readings if analysis.prepared else ()
    return pl.DataFrame([each.as_row() for each in readings])
