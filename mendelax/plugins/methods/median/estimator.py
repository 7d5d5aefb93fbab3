"""The weighted median of the ratios, and its multivariable form."""

from typing import ClassVar, Literal

import jax.numpy as jnp
from jax import Array

from mendelax.genetics.effects import TOO_FEW_RATIOS, Effects
from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.genetics.regression import COLLINEAR
from mendelax.kernel.data import Data, DataSets
from mendelax.kernel.estimator import Estimate, Estimator
from mendelax.kernel.numerics import NOT_CONVERGED, bootstrap, check_resamples, weighted_median
from mendelax.plugins.methods.median.simplex import least_absolute_deviations


class Median(Estimator):
    """The weighted median, or with several exposures the weighted median regression.

    Attributes:
        weights: The order of the ratios' variances. Several
            exposures are always weighted by the outcome's precision.
        resamples: Redraws of the effects behind the standard error.
    """

    mr: ClassVar[MRMethod] = MRMethod(
        title="Weighted median",
        default=True,
        multivariable=True,
        assumption="valid variants carry more than half of the weight",
        citation="Bowden J, Davey Smith G, Haycock PC, Burgess S (2016). Consistent estimation in "
        "Mendelian randomization with some invalid instruments using a weighted median estimator. "
        "Genetic Epidemiology 40:304-314.",
    )
    columns: ClassVar[tuple[str, ...]] = MR_COLUMNS
    rows_are: ClassVar[str] = "variants"
    generator: ClassVar[str] = "philox4x32"

    weights: Literal["second-order", "first-order"] = "second-order"
    resamples: int = 1000

    def __check_init__(self) -> None:
        check_resamples("median.resamples", self.resamples)

    def minimum_rows(self, sets: DataSets) -> int:
        return sets.columns["bx"].shape[1] + 2

    def footprint(self, rows: int) -> int:
        return rows * self.resamples

    def estimate(self, data: Data, key: Array) -> Estimate:
        effects = Effects.of(data)
        solve = self._of_ratios if len(effects.bx) == 1 else self._by_regression
        return solve(effects, key)

    def _of_ratios(self, effects: Effects, key: Array) -> Estimate:
        precisions = effects.ratio_precisions(self.weights == "second-order")
        weights = precisions / precisions.sum()

        def median(noise: Array, _: Array) -> Array:
            return weighted_median(effects.redrawn(noise).ratios(), weights)

        found, redrawn = bootstrap(median, key, effects.noise_shape, self.resamples)
        too_few = (precisions > 0).sum() < 3
        value, se = jnp.where(too_few, jnp.nan, jnp.stack([found[0], redrawn.std(ddof=1)]))
        return Estimate(value[None], se[None], problems={TOO_FEW_RATIOS: too_few})

    def _by_regression(self, effects: Effects, key: Array) -> Estimate:
        def regression(noise: Array, _: Array) -> tuple[Array, Array]:
            return least_absolute_deviations(effects.redrawn(noise))

        (found, solved), (redrawn, all_solved) = bootstrap(
            regression, key, effects.noise_shape, self.resamples
        )
        collinear = effects.ivw().collinear
        value, se = jnp.where(collinear, jnp.nan, jnp.stack([found[0], redrawn.std(0, ddof=1)]))
        unsolved = ~(solved[0] & all_solved.all()) & ~collinear
        return Estimate(value, se, problems={COLLINEAR: collinear, NOT_CONVERGED: unsolved})
