"""LD score regression: E[z₁z₂] = intercept + total × N × ℓ / M, with a block jackknife.

It gives a heritability, and for two traits their genetic correlation, overlap and slope.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.kernel.data import Data, DataSets
from mendelax.kernel.estimator import Estimate, Estimator
from mendelax.kernel.settings import require

BLOCKS = 200
_WEIGHT_UPDATES = 2
_SCORES = ("ld_score", "ld_weight", "common")
_USUAL_CUT = 30.0
# Below this many standard errors, a ratio to the heritability is far from normal.
LEAST_HERITABILITY_Z = 4
_WEAK = (
    "[weak-heritability] the exposure's heritability is under "
    f"{LEAST_HERITABILITY_Z} standard errors"
)

PerVariant = Float[Array, " variant"]
PerTrait = Float[Array, "2 variant"]
Jackknifed = Float[Array, " 1+block"]


class ScoredVariants(NamedTuple):
    """Variants in the genome's order.

    Attributes:
        score, weight: LD scores over all variants, and over those in the regression.
        common: M, the number of common variants.
        real: False for padding.
    """

    score: PerVariant
    weight: PerVariant
    common: Array | float
    real: Bool[Array, " variant"]


class Line(NamedTuple):
    """A heritability or genetic covariance, and its intercept.

    Each holds the estimate from all variants, and then one without each block.
    """

    total: Jackknifed
    intercept: Jackknifed


class _Problem(NamedTuple):
    """One regression of a product of z-scores on the LD scores.

    Attributes:
        others: For a covariance, each trait's own intercept, and its heritability times n.
    """

    variants: ScoredVariants
    product: PerVariant
    n: PerVariant
    others: tuple[Array, Array, Array, Array] | None

    def weights(self, total: Array, intercept: Array, score: Array) -> Array:
        share = jnp.maximum(score, 1) / self.variants.common
        variance = (
            intercept + jnp.clip(total, 0 if self.others is None else -1, 1) * self.n * share
        ) ** 2
        if self.others is not None:
            base_x, rise_x, base_y, rise_y = self.others
            variance += (base_x + rise_x * share) * (base_y + rise_y * share)
        return 1 / (jnp.maximum(self.variants.weight, 1) * variance)


class _Regression(Estimator):
    rows_are: ClassVar[str] = "variants"
    tight_padding: ClassVar[bool] = True

    two_step: float | None = None
    fix_intercepts: bool = False

    def __check_init__(self) -> None:
        require(self.two_step is None or self.two_step > 1, "ldsc.two_step must be above 1.")
        require(
            self.two_step is None or not self.fix_intercepts,
            "ldsc.two_step is a way to estimate intercepts, so it cannot go with fix_intercepts.",
        )

    def minimum_rows(self, sets: DataSets) -> int:
        return 2 * BLOCKS


class Heritability(_Regression):
    """One trait's heritability on the observed scale. Its options are those of `LDSC`."""

    parameter: ClassVar[str] = "h2"
    columns: ClassVar[tuple[str, ...]] = ("bx", "sx", "nx", *_SCORES)

    def estimate(self, data: Data, key: Array) -> Estimate:
        z, intercept = data["bx"] / data["sx"], 1.0 if self.fix_intercepts else None
        cut = self.two_step or _USUAL_CUT
        line = heritability(_scored(data), z, data["nx"], intercept, cut)
        return Estimate(line.total[0], standard_error(line.total), statistics=_own("x", line))


class LDSC(_Regression):
    """The genetic covariance over the exposure's heritability, from all variants.

    Attributes:
        two_step: Estimate intercepts from the variants with z² below this. By default, 30 for one
            trait, and no limit for two.
        fix_intercepts: Assume no confounding and no sample overlap.
    """

    mr: ClassVar[MRMethod] = MRMethod(
        title="LD score regression",
        genome_wide=True,
        overlap=True,
        reported=(
            ("h2_x", "exposure h²"),
            ("h2_y", "outcome h²"),
            ("rg", "genetic correlation"),
            ("rg_se", "its SE"),
            ("overlap", "errors' correlation"),
        ),
        assumption="pleiotropy is uncorrelated with exposure effects across the genome",
        citation="Qi G, Chatterjee N (2019). Mendelian randomization analysis using mixture models "
        "for robust and efficient estimation of causal effects. Nature Communications 10:1941.",
    )
    columns: ClassVar[tuple[str, ...]] = (*MR_COLUMNS, "nx", "ny", *_SCORES)

    def estimate(self, data: Data, key: Array) -> Estimate:
        z = jnp.stack([data["bx"] / data["sx"], data["by"] / data["sy"]])
        n = jnp.stack([data["nx"], data["ny"]])
        x, y, both = three_lines(_scored(data), z, n, self.fix_intercepts, self.two_step)
        # The regression is in SDs, and a standard error times √n is proportional to its trait's SD.
        units = jnp.exp(data.mean(jnp.log(data["sy"] / data["sx"] * jnp.sqrt(n[1] / n[0]))))
        slope = units * both.total / x.total
        ratios = {
            "genetic_covariance": both.total,
            "cross_intercept": both.intercept,
            "rg": both.total / jnp.sqrt(x.total) / jnp.sqrt(y.total),
            "overlap": error_correlation(x, y, both),
        }
        weak = ~(x.total[0] >= LEAST_HERITABILITY_Z * standard_error(x.total))
        return Estimate(
            jnp.where(x.total[0] > 0, slope[0], jnp.nan),
            standard_error(slope),
            statistics=_own("x", x) | _own("y", y) | _with_errors(ratios),
            problems={_WEAK: weak},
        )


def _scored(data: Data) -> ScoredVariants:
    return ScoredVariants(data["ld_score"], data["ld_weight"], data["common"], data.mask)


def _own(side: str, line: Line) -> dict[str, Array]:
    return _with_errors({f"h2_{side}": line.total, f"intercept_{side}": line.intercept})


def _with_errors(jackknifed: dict[str, Array]) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for name, values in jackknifed.items():
        found |= {name: values[0], f"{name}_se": standard_error(values)}
    return found


def overlap_of_z_scores(z: PerTrait, n: PerTrait, score: PerVariant, common: float) -> Array:
    """The correlation of two studies' errors, for code that is already being traced."""
    variants = ScoredVariants(score, score, common, jnp.ones(len(score), bool))
    return error_correlation(*three_lines(variants, z, n))[0]


def standard_error(jackknifed: Jackknifed) -> Array:
    """From an estimate followed by those without each block."""
    return jnp.sqrt((BLOCKS - 1) * jackknifed[1:].var())


def heritability(
    variants: ScoredVariants,
    z: PerVariant,
    n: PerVariant,
    intercept: float | None = None,
    cut: float | None = None,
) -> Line:
    """With `cut`, the intercept comes from the variants whose z² is below it."""
    small = None if cut is None else z**2 < cut
    return _fit(_Problem(variants, z**2, n, None), 1.0, intercept, small)


def covariance(
    variants: ScoredVariants,
    z: PerTrait,
    n: PerTrait,
    own: tuple[Line, Line],
    intercept: float | None = None,
    cut: float | None = None,
) -> Line:
    """Of two traits, the first axis of `z` and `n`, given their heritabilities."""
    x, y = (
        (line.intercept[0], jnp.clip(line.total[0], 0, 1) * size)
        for line, size in zip(own, n, strict=True)
    )
    small = None if cut is None else (z[0] ** 2 < cut) & (z[1] ** 2 < cut)
    return _fit(
        _Problem(variants, z[0] * z[1], jnp.sqrt(n[0] * n[1]), (*x, *y)), 0.0, intercept, small
    )


def three_lines(
    variants: ScoredVariants,
    z: PerTrait,
    n: PerTrait,
    fixed: bool = False,
    cut: float | None = None,
) -> tuple[Line, Line, Line]:
    """Both heritabilities and the covariance. `fixed` assumes no confounding and no overlap."""
    both = lax.map(
        lambda own: heritability(variants, own[0], own[1], 1.0 if fixed else None, cut), (z, n)
    )
    x, y = (Line(both.total[k], both.intercept[k]) for k in range(2))
    return x, y, covariance(variants, z, n, (x, y), 0.0 if fixed else None, cut)


def error_correlation(x: Line, y: Line, both: Line) -> Array:
    """Between the two traits' estimation errors. An intercept below one is taken for noise."""
    return both.intercept / jnp.sqrt(jnp.maximum(x.intercept, 1) * jnp.maximum(y.intercept, 1))


def _fit(problem: _Problem, null: float, fixed: float | None, small: Array | None) -> Line:
    variants, real = problem.variants, problem.variants.real
    mean_n = problem.n.mean(where=real)
    u, to_total = problem.n * variants.score / mean_n, variants.common / mean_n
    guess = (problem.product.mean(where=real) - null) / u.mean(where=real) * to_total
    start = problem.weights(guess, jnp.asarray(null), variants.score)

    def regress(rows: Array, blocks: Array, score: Array, intercept: Array | float | None) -> Line:
        def solve(weights: Array, blocks: Array | None = None) -> Line:
            slope, base = _least_squares(u, problem.product, rows * weights, intercept, blocks)
            return Line(slope * to_total, base)

        last = lax.fori_loop(
            0, _WEIGHT_UPDATES, lambda _, w: problem.weights(*solve(w), score), start
        )
        return solve(last, blocks)

    if fixed is not None or small is None:
        return regress(real, _blocks(jnp.arange(1, len(u) + 1), real.sum()), variants.score, fixed)
    small &= real
    blocks = _blocks(jnp.cumsum(small), small.sum())
    first = regress(small, blocks, u, None)
    second = regress(real, blocks, variants.score, first.intercept[0])
    # The intercept's own error moves the slope by this much.
    leverage = (start * u).sum(where=real) / (start * u**2).sum(where=real) * to_total
    return Line(second.total - leverage * (first.intercept - first.intercept[0]), first.intercept)


def _blocks(counted: Array, count: Array) -> Array:
    return jnp.clip((counted * BLOCKS - 1) // jnp.maximum(count, 1), 0, BLOCKS - 1)


def _least_squares(
    u: Array, t: Array, w: Array, intercept: Array | float | None, blocks: Array | None
) -> tuple[Array, Array]:
    """The slope and intercept and, with `blocks`, those without each block after them."""

    def total(values: Array) -> Array:
        if blocks is None:
            return values.sum()
        parts = jax.ops.segment_sum(values, blocks, BLOCKS, indices_are_sorted=True)
        return parts.sum() - jnp.pad(parts, (1, 0))

    if intercept is not None:
        slope = total(w * u * (t - intercept)) / total(w * u * u)
        return slope, jnp.full_like(slope, intercept)
    ones, us, ts = total(w), total(w * u), total(w * t)
    slope = (total(w * u * t) - us * ts / ones) / (total(w * u * u) - us * us / ones)
    return slope, (ts - slope * us) / ones
