"""Cohorts with a known direction, to count how often the verdict is right."""

from collections.abc import Collection, Mapping
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from mendelax.findings import OK
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import Design, FitMethod, Replicate, ReplicateBatch, Scores, average
from mendelax.kernel.method import Method
from mendelax.kernel.settings import require
from mendelax.plugins.direction.ancestry import adjusted_for_ancestry
from mendelax.plugins.direction.model import SPIV
from mendelax.plugins.direction.specification import CAUSAL, DEFAULT, HYPOTHESES, REVERSE
from mendelax.plugins.direction.study import BiomarkerStudy, data_sets
from mendelax.plugins.direction.verdict import BOTH_WAYS, UNDETERMINED, Comparison, checked

# The typical effect of an instrument at strength 1, on the biomarker and on the liability.
_EFFECTS = np.array([0.4, 0.5])
_NOISE_SDS = np.sqrt([1, 0.5, 0.3, 0.1])
_CASE_SHARE = 0.4
_FREQUENCY = 0.3
_BOTH = "both"


class DefaultAnalysis(Method):
    """What `direction` does with no options."""


class DirectionDesign(Design):
    """Cohorts in which the biomarker causes the disease, the reverse, neither, or both.

    A third of the predictors are instruments for the biomarker, a third for the liability, and
    the rest do nothing. There is always a confounder, whose sign varies.

    Attributes:
        pleiotropy: The chance that an instrument also acts directly on the other trait.
        strength: Multiplies the instruments' effects.
        instruments: The traits that have any.
        effect: The link w, where there is one.
        feedback: Where effects run both ways, the disease's effect on the biomarker.
        confounding: The size of the confounder's effect on each trait.
        oversampling: Above 1, a case-control sample in which 40% are cases, which is this many
            times the prevalence.
        prevalence_known: The analysis of a case-control sample is told the prevalence.
        ancestry: Above 0, the Fst between two equally common ancestries, which also differ by 1 in
            the biomarker and in the liability.
    """

    grid: ClassVar[dict[str, tuple[object, ...]]] = {"truth": HYPOTHESES, "pleiotropy": (0.0, 0.25)}
    replicates: ClassVar[int] = 50
    numbered: ClassVar[tuple[str, ...]] = ("truth", "instruments")
    fitting_only: ClassVar[tuple[str, ...]] = ("prevalence_known",)

    truth: Literal["causal", "reverse", "confounded", "both"] = "causal"
    pleiotropy: float = 0.0
    strength: float = 1.0
    instruments: Literal["both", "biomarker", "disease"] = "both"
    effect: float = -0.5
    confounding: float = 0.6
    people: int = 2645
    predictors: int = 12
    oversampling: int = 1
    prevalence_known: bool = False
    feedback: float = -0.3
    ancestry: float = 0.0

    def __check_init__(self) -> None:
        require(0 <= self.pleiotropy <= 1, "pleiotropy is a chance; give one from 0 to 1.")
        require(0 <= self.ancestry <= 0.5, "ancestry is an Fst; give one from 0 to 0.5.")
        stable = self.truth != _BOTH or abs(self.effect * self.feedback) < 1
        require(stable, "effect times feedback must be between -1 and 1.")
        require(3 <= self.predictors <= 200, "predictors must be from 3 to 200.")
        fewest = 10 * self.predictors
        require(fewest <= self.people <= 1_000_000, f"people must be from {fewest} to 1,000,000.")
        most = 1_000_000 // self.people
        require(1 <= self.oversampling <= most, f"oversampling must be from 1 to {most}.")

    def footprint(self) -> int:
        return self.people * self.oversampling * self.predictors

    def generate(self, key: Array) -> Replicate:
        effect_key, genotype_key, noise_key, case_key, sign_key = jax.random.split(key, 5)
        population = self.people * self.oversampling
        frequencies, shifts = self._ancestries(jax.random.fold_in(key, 5), population)
        alleles = jax.random.bernoulli(genotype_key, frequencies, (2, population, self.predictors))
        g = _standardised(alleles.sum(axis=0).astype(float))
        noise = _NOISE_SDS[:, None] * jax.random.normal(noise_key, (4, population))
        sides = jnp.array([1, jax.random.rademacher(sign_key, ())])[:, None]
        direct = self._effects(effect_key) @ g.T + shifts
        x, liability = direct + self.confounding * sides * noise[0] + noise[1:3]
        both = self.truth == len(HYPOTHESES)
        forward = self.effect * ((self.truth == HYPOTHESES.index(CAUSAL)) | both)
        backward = self.effect * (self.truth == HYPOTHESES.index(REVERSE)) + self.feedback * both
        loop = 1 - forward * backward
        x, liability = (x + backward * liability) / loop, (liability + forward * x) / loop
        rows, disease = self._sample(liability - jax.random.logistic(case_key, (population,)))
        biomarker, g = (x + noise[3])[rows], _standardised(g[rows])
        spread = biomarker.std()
        return Replicate(
            {"biomarker": _standardised(biomarker), "disease": disease.astype(float), "g": g},
            truth={"w": forward * spread + backward / spread},
        )

    def methods(
        self, registered: Mapping[str, object], columns: Collection[str]
    ) -> dict[str, object]:
        return {"direction": DefaultAnalysis}

    def assess(self, name: str, method: Method, batch: ReplicateBatch, fit: FitMethod) -> Scores:
        studies = [self._study(batch.sets, lane) for lane in range(len(batch.sets))]
        sets = data_sets(studies, batch.sets.identities)
        results = fit(SPIV(criteria=False), DEFAULT.batch(sets), ("w", "confounding", "u", "wg"))
        each = [checked(Comparison(DEFAULT, results, n), one) for n, one in enumerate(studies)]
        verdicts = np.array([one.verdict.name for one in each])
        if self.truth == _BOTH:
            verdicts[[BOTH_WAYS in one.doubts for one in each]] = _BOTH
        values = {
            "right": verdicts == self.truth,
            "wrong": (verdicts != self.truth) & (verdicts != UNDETERMINED),
            UNDETERMINED: verdicts == UNDETERMINED,
        }
        if self.truth != _BOTH:
            # The default's models are in the order of their hypotheses.
            true = HYPOTHESES.index(self.truth)
            lower, upper = (
                np.array([one.summary("w", end)[0, true] for one in each])
                for end in ("lower", "upper")
            )
            values["coverage"] = (lower <= batch.truth["w"]) & (batch.truth["w"] <= upper)
            values["margin"] = np.array([one.margins[:, true].min() for one in each])
        status = [next((text for text in one.status.flat if text != OK), OK) for one in each]
        return Scores(values, np.array(status, dtype=object), np.zeros(len(each), bool))

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, object]]:
        shares = ["right", "wrong", UNDETERMINED] + ["coverage"] * (self.truth in (CAUSAL, REVERSE))
        return [{k: v for name in shares for k, v in average(name, scores[name]).items()}]

    def _study(self, sets: DataSets, lane: int) -> BiomarkerStudy:
        biomarker, disease, g = (sets.columns[name][sets.rows(lane)] for name in SPIV.columns)
        names, is_covariate = (
            np.arange(self.predictors).astype(str),
            np.zeros(self.predictors, bool),
        )
        study = BiomarkerStudy("The replicate", biomarker, disease, g, names, is_covariate, True)
        if self.prevalence_known and self.oversampling > 1:
            study = study.with_prevalence(_CASE_SHARE / self.oversampling)
        adjusted, notes = adjusted_for_ancestry(study)
        return adjusted.standardised() if notes else adjusted

    def _ancestries(
        self, key: Array, population: int
    ) -> tuple[Float[Array, "person predictor"], Float[Array, "trait person"]]:
        """Each person's allele frequencies, and what their ancestry adds to the traits."""
        side_key, gap_key, sign_key = jax.random.split(key, 3)
        sides = jax.random.rademacher(side_key, (population,))
        spread = jnp.sqrt(self.ancestry * _FREQUENCY * (1 - _FREQUENCY))
        gaps = spread * jax.random.normal(gap_key, (self.predictors,))
        shifts = (self.ancestry > 0) * jax.random.rademacher(sign_key, (2, 1)) * sides / 2
        return jnp.clip(_FREQUENCY + sides[:, None] * gaps, 0.02, 0.98), shifts

    def _sample(
        self, risk: Float[Array, " population"]
    ) -> tuple[Int[Array, " person"], Bool[Array, " person"]]:
        """Which of the population are studied, and whether they are cases."""
        if self.oversampling == 1:
            return jnp.arange(self.people), risk > 0.5
        cases = round(_CASE_SHARE * self.people)
        order = jnp.argsort(-risk)
        controls = jnp.sort(order[cases:])[: self.people - cases]
        return jnp.append(order[:cases], controls), jnp.arange(self.people) < cases

    def _effects(self, key: Array) -> Float[Array, "trait predictor"]:
        """The direct effects on the biomarker and on the liability."""
        size, sign, chance = jax.random.uniform(key, (3, 2, self.predictors))
        trait = np.arange(2)[:, None]
        # Being `numbered`, `instruments` is here 0 for both traits, or else 1 or 2.
        exists = (self.instruments == 0) | (self.instruments == trait + 1)
        own = (np.arange(self.predictors) % 3 == trait) & exists
        pleiotropic = own[::-1] & (chance < self.pleiotropy)
        sizes = own * (0.6 + 0.8 * size) + pleiotropic * size
        return self.strength * _EFFECTS[:, None] * sizes * jnp.sign(sign - 0.5)


def _standardised(values: Float[Array, " person *column"]) -> Float[Array, " person *column"]:
    return (values - values.mean(axis=0)) / values.std(axis=0)
