"""The results of an LD score regression, as a table and a plot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.special import ndtr

from mendelax.findings import OK, Findings
from mendelax.kernel.data import DataSets
from mendelax.plugins.ldsc.estimator import LEAST_HERITABILITY_Z
from mendelax.runtime.tabular import Tabular

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mendelax.report.page import Chart

_MEDIAN_CHI_SQUARED = 0.4549
_SCHEMA: Any = {
    **dict.fromkeys(("quantity", "trait"), pl.String),
    **dict.fromkeys(("estimate", "se", "p_value"), pl.Float64),
    "status": pl.String,
    "n_variants": pl.Int64,
}

Quantity = tuple[str, str, float, float]


@dataclass(frozen=True, repr=False)
class LdscResult(Tabular):
    """What `ldsc` returns.

    Attributes:
        sets: The variants that were regressed.
        notes: Its `remarks` and `warnings`.
        statistics: The estimator's, on the observed scale.
        liability_factors: For each trait with a prevalence, what converts its heritability.
        doubt: What to say in the status of every row.
    """

    traits: tuple[str, ...]
    sets: DataSets
    notes: Findings
    statistics: Mapping[str, float]
    liability_factors: Sequence[float | None]
    fixed_intercepts: bool
    doubt: str | None

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per quantity and trait: what the command prints."""
        rows = []
        for name, trait, estimate, se in self._quantities():
            null = 1 if name == "intercept" else 0
            p_value = 2 * ndtr(-abs(estimate - null) / se) if se > 0 else np.nan
            doubt = _doubt_of_rg(self.statistics) if name == "rg" else None
            if not np.isfinite(estimate):
                doubt = doubt or "no finite estimate"
            status = "; ".join(filter(None, [self.doubt, doubt])) or OK
            rows.append((name, trait, estimate, se, p_value, status, int(self.sets.sizes[0])))
        return pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None)

    def chart(self) -> "Chart":
        from mendelax.plugins.ldsc.page import regression_chart

        return regression_chart(self.table, self.traits, self.sets)

    def plot(self) -> "Figure":
        """Each regression's line, over the means of variants with like LD scores."""
        return self.chart().draw()

    def _quantities(self) -> Iterator[Quantity]:
        for k, trait, factor in zip("xy", self.traits, self.liability_factors, strict=False):
            yield from self._of_one(k, trait, factor)
        if len(self.traits) == 2:
            yield from self._of_both()

    def _of_one(self, k: str, trait: str, factor: float | None) -> Iterator[Quantity]:
        squares = (self.sets.columns[f"b{k}"] / self.sets.columns[f"s{k}"]) ** 2
        (intercept, error), excess = self._with_error(f"intercept_{k}"), squares.mean() - 1
        yield "h2", trait, *self._with_error(f"h2_{k}")
        if factor:
            yield "h2_liability", trait, *self._with_error(f"h2_{k}", factor)
        yield "intercept", trait, intercept, error
        if excess > 0 and not self.fixed_intercepts:
            yield "attenuation", trait, (intercept - 1) / excess, error / excess
        yield "mean_chisq", trait, excess + 1, np.nan
        yield "lambda_gc", trait, float(np.median(squares)) / _MEDIAN_CHI_SQUARED, np.nan

    def _of_both(self) -> Iterator[Quantity]:
        pair = " and ".join(self.traits)
        yield "genetic_covariance", pair, *self._with_error("genetic_covariance")
        if any(self.liability_factors):
            scale = float(np.sqrt(np.prod([factor or 1 for factor in self.liability_factors])))
            scaled = self._with_error("genetic_covariance", scale)
            yield "genetic_covariance_liability", pair, *scaled
        for name in ("rg", "cross_intercept", "overlap"):
            yield name, pair, *self._with_error(name)

    def _with_error(self, name: str, factor: float = 1.0) -> tuple[float, float]:
        known = self.fixed_intercepts and ("intercept" in name or name == "overlap")
        error = np.nan if known else self.statistics[f"{name}_se"]
        return factor * self.statistics[name], factor * error


def _doubt_of_rg(found: Mapping[str, float]) -> str | None:
    if not min(found["h2_x"], found["h2_y"]) > 0:
        return "undefined: a heritability is not above zero"
    if any(found[name] < LEAST_HERITABILITY_Z * found[f"{name}_se"] for name in ("h2_x", "h2_y")):
        return f"unstable: a heritability is under {LEAST_HERITABILITY_Z} standard errors"
    return None
