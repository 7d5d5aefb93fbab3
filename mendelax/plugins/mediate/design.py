"""A simulation design that judges the four quantities of a mediation analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mendelax.genetics.instruments import Instruments
from mendelax.genetics.mr import MR_COLUMNS
from mendelax.genetics.p_values import z_of
from mendelax.io.gwas.options import GENOME_WIDE
from mendelax.kernel.design import FitMethod, Replicate, ReplicateBatch, Scores, accuracy
from mendelax.plugins.mediate.effects import (
    QUANTITIES,
    Interval,
    decompose,
    of_the_exposure,
    shared_error,
)
from mendelax.plugins.methods import MRDesign

_THRESHOLD = float(z_of(-np.log10(GENOME_WIDE)))


class Mediation(MRDesign):
    """An exposure that acts through mediators, with instruments chosen in the same data.

    Attributes:
        mediators: How many there are.
        variants: The causal variants of each trait. Those with p below 5e-8 become instruments.
        strength: The SD of their true z-scores.
        direct: The exposure's direct effect on the outcome.
        to_mediator: Its effect on each mediator.
        from_mediator: The mediators' effects on the outcome, which they share equally.
        pleiotropy: The SD of each variant's own effects on the mediators and the outcome, in
            standard errors.
        invalid: The share of variants that act on a confounder of their trait and the outcome.
        confounding: Their effect on the outcome through it, over that on their trait, lies
            uniformly between zero and this.
        overlap: The correlation between the errors of the exposure and of each mediator, and
            between those of the mediators.
    """

    grid: ClassVar[dict[str, tuple[object, ...]]] = {"invalid": (0.0, 0.3)}
    limits: ClassVar[dict[str, tuple[float, float]]] = {
        "mediators": (1, 7),
        "variants": (10, 10_000),
        "strength": (1, 100),
        "pleiotropy": (0, 100),
        "invalid": (0, 1),
        "overlap": (0, 0.95),
    }

    mediators: int = 1
    variants: int = 100
    strength: float = 7.0
    direct: float = 0.2
    to_mediator: float = 0.5
    from_mediator: float = 0.4
    pleiotropy: float = 0.0
    invalid: float = 0.0
    confounding: float = 0.5
    overlap: float = 0.0

    @property
    def width(self) -> int:
        return 1 + self.mediators

    def generate(self, key: Array) -> Replicate:
        width, count = self.width, self.width * self.variants
        first, second = jax.random.split(key)
        own, stray, noise = jax.random.normal(first, (3, count, width + 1))
        chance, slope = jax.random.uniform(second, (2, count))
        acts_on = jnp.arange(count)[:, None] // self.variants == jnp.arange(width + 1)
        own = self.strength * own * acts_on
        confounded = (chance < self.invalid) * self.confounding * slope * own.sum(axis=1)
        true = own.at[:, -1].set(confounded) + self.pleiotropy * stray.at[:, 0].set(0)
        true = true.at[:, 1:-1].add(self.to_mediator * true[:, :1])
        through = self.from_mediator * true[:, 1:-1].mean(axis=1)
        true = true.at[:, -1].add(self.direct * true[:, 0] + through)
        errors = jnp.eye(width + 1).at[:-1, :-1].add(self.overlap * (1 - jnp.eye(width)))
        z = true + noise @ jnp.linalg.cholesky(errors).T
        se = jnp.full_like(z, 0.005)
        indirect = self.to_mediator * self.from_mediator
        total = self.direct + indirect
        return Replicate(
            {"bx": (z * se)[:, :-1], "sx": se[:, :-1], "by": (z * se)[:, -1], "sy": se[:, -1]},
            {"quantities": jnp.array([total, self.direct, indirect, jnp.divide(indirect, total)])},
            constants={"error_correlation": errors},
            keep=(jnp.abs(z[:, :-1]) >= _THRESHOLD).any(axis=1),
        )

    def assess(self, name: str, method: Any, batch: ReplicateBatch, fit: FitMethod) -> Scores:
        joint, effect = self.data_for(name, method, batch.sets), method.mr.effect
        own = of_the_exposure(joint.columns, GENOME_WIDE)
        first = {column: joint.columns[column][:, :1] for column in ("bx", "sx")}
        # The exposure's errors are independent of the outcome's, so the total needs no matrix.
        alone = replace(joint, columns=joint.columns | first, constants={}).keep(own)
        totals, directs = (fit(method, sets, (effect,)) for sets in (alone, joint))
        found = np.full((len(joint), len(QUANTITIES), len(Interval._fields)), np.nan)
        for k, (start, size) in enumerate(zip(joint.starts, joint.sizes, strict=True)):
            total, direct = (Interval.of(r.summary.get(effect, {}), k) for r in (totals, directs))
            if np.isfinite(total.estimate + direct.estimate):
                rows = slice(start, start + size)
                data = Instruments(
                    *(joint.columns[column][rows] for column in MR_COLUMNS),
                    error_correlation=batch.sets.constants["error_correlation"][k],
                )
                found[k] = list(decompose(total, direct, shared_error(data, own[rows])).values())
        values = dict(zip(Interval._fields, np.moveaxis(found, -1, 0), strict=True))
        values |= {"truth": batch.truth["quantities"], "n_variants": joint.sizes}
        status = np.where(directs.status == "ok", totals.status, directs.status)
        return Scores(values, status, np.isnan(found[:, 0, 0]))

    def usual_methods(self, accepted: Mapping[str, Any]) -> Sequence[str]:
        return [name for name in ("mixture", "ivw") if name in accepted]

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        parts = ("estimate", "lower", "upper", "truth")
        return [
            {"parameter": quantity} | accuracy(*(scores[part][:, k] for part in parts))
            for k, quantity in enumerate(QUANTITIES)
        ]
