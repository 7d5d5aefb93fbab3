"""The z-scores of a cohort's traits, each in the people who have it.

Traits with the same people share a linear regression. A binary trait's z-score comes from the
logistic score test instead, as the linear one is far from normal at rare variants.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings, routine
from mendelax.io.cohort_checks import outlier_doubt
from mendelax.io.genotypes import Dosages, Genotypes, Places, Stretch
from mendelax.plugins.scan.genotypes import Associations, Sums, TraitRegression
from mendelax.plugins.scan.missing_calls import MissingCalls
from mendelax.plugins.scan.people import Cohort, is_binary
from mendelax.plugins.scan.saddlepoint import ScoreTest
from mendelax.plugins.scan.statistics import PerVariant, Square, check_not_singular, quadratic_form
from mendelax.plugins.scan.stretches import genotype_input, labelled
from mendelax.plugins.scan.variants import (
    ScanInput,
    are_unlike,
    chunk_size,
    size_columns,
    z_columns,
)
from mendelax.text_lists import listed

_MOST_VARIANTS_AT_ONCE = 4096
_MOST_CROSS_PRODUCTS = 1 << 21
# Each set of people keeps its own copy of the covariates.
_MOST_COVARIATE_VALUES = 1 << 29


class _Group(NamedTuple):
    """Traits that the same people have.

    Attributes:
        traits: Their places among all the traits.
        tests: For each that is binary, by its place in the group.
        missing: Fills in the calls for those tests, if there are any.
    """

    traits: list[int]
    regression: TraitRegression
    tests: dict[int, ScoreTest]
    missing: MissingCalls | None

    def sums(self, dosages: Dosages) -> tuple[Sums, list[PerVariant]]:
        """Of its own people's dosages, which it overwrites; and the binary traits' z-scores."""
        if self.missing is None:
            return self.regression.sums(dosages), []
        uneven = self.missing.fill(filled := dosages.copy()).uneven
        scores = [test.z_scores(filled) for test in self.tests.values()]
        for test, z in zip(self.tests.values(), scores, strict=True):
            z[uneven] = [test.z_score_of_called(each) for each in dosages[uneven]]
        return self.regression.sums(dosages), scores

    def associations(self, blocks: Sequence[tuple[Sums, list[PerVariant]]]) -> Associations:
        found = self.regression.associations([sums for sums, _ in blocks])
        n = np.maximum(found.n - self.regression.covariates, 3)
        for number, trait in enumerate(self.tests):
            z = np.concatenate([scores[number] for _, scores in blocks])
            # The value at which the linear regression's F test has the score test's p-value.
            found.z[:, trait] = np.sign(z) * np.sqrt(-n * np.expm1(-(z**2) / (n - 2.5)))
        return found


@dataclass(frozen=True, eq=False)
class CohortTraits:
    """A cohort's traits, ready for any variant's genotypes.

    Attributes:
        places: Where the people are in the genotype file.
        groups: From the most people to the fewest.
        correlation: That of the z-scores at a variant with no effect.
    """

    names: list[str]
    places: Places
    groups: list[_Group]
    correlation: Square

    @classmethod
    def of(cls, cohort: Cohort, names: list[str], source: str, findings: Findings) -> Self:
        """Regress the covariates out of the traits, whose `names` and `source` are for messages."""
        alike = defaultdict(list)
        for trait, values in enumerate(cohort.traits.T):
            alike[np.isnan(values).tobytes()].append(trait)
        binary = [k for k, values in enumerate(cohort.traits.T) if is_binary(values)]
        if (len(alike) - 1 + len(binary) / 3) * cohort.covariates.size > _MOST_COVARIATE_VALUES:
            raise InputError(
                f"{source}: so many traits that are binary, or that different people lack, would "
                "take too much memory. Choose fewer with --traits.",
                "over-limit",
            )
        groups = [_group(cohort, own, binary, names, source) for own in alike.values()]
        groups.sort(key=lambda group: -len(group.regression.places))
        findings.add(*map(outlier_doubt, names, cohort.traits.T))
        if binary:
            message = (
                f"Binary traits got the logistic score test: {listed([names[k] for k in binary])}. "
                "For odds ratios, use --model logistic."
            )
            findings.add(routine("binary-traits", message))
        if len(groups) == 1:
            return cls(names, cohort.places, groups, groups[0].regression.correlation)
        # With zeros for those who lack a trait, the residuals' products allow for the overlap.
        residuals = np.zeros_like(cohort.traits)
        for group in groups:
            residuals[group.regression.places[:, None], group.traits] = group.regression.residuals
        correlation = residuals.T @ residuals
        check_not_singular(correlation, names, f"{source}: the traits' correlation")
        return cls(names, cohort.places, groups, correlation)

    @property
    def covariates(self) -> int:
        """How many there are, without those that the others determine."""
        return self.groups[0].regression.covariates

    def scan_input(self, name: str, sets: Sequence[Genotypes], keep_correlation: bool) -> ScanInput:
        """The z-scores of these genotypes.

        Args:
            name: What messages call them.
            sets: From `open_genotypes`.
            keep_correlation: Give each variant the traits' correlation in the people called.
        """
        columns = self.covariates + 1 + len(self.names)
        most = int(np.clip(_MOST_CROSS_PRODUCTS // columns**2, 16, _MOST_VARIANTS_AT_ONCE))
        rows_of, size = partial(self._rows, keep_correlation), chunk_size(len(self.names))
        found = genotype_input(name, self.names, sets, self.places, rows_of, most, size)
        return replace(found, correlation=self.correlation, covariates=self.covariates)

    def _rows(self, keep_correlation: bool, stretch: Stretch) -> pl.DataFrame:
        if len(self.groups) > 1:
            return self._rows_of_groups(stretch)
        (group,) = self.groups
        found = group.associations([group.sums(block) for block in stretch.blocks()])
        rows = labelled(stretch.variants, found.frequency, found.faults)
        found.z[rows["status"].is_not_null().to_numpy()] = np.nan
        rows = rows.with_columns(
            n=found.n,
            **dict(zip(z_columns(self.names), found.z.T, strict=True)),
            variance=found.variance,
            form=quadratic_form(found.z, self.correlation) if group.tests else found.form,
        )
        if not keep_correlation or group.tests:
            return rows
        return rows.with_columns(correlation=pl.Series(found.correlation.reshape(len(rows), -1)))

    def _rows_of_groups(self, stretch: Stretch) -> pl.DataFrame:
        """A variant keeps the traits in whose people it can be tested."""
        blocks = [
            [group.sums(block.take(group.regression.places, axis=1)) for group in self.groups]
            for block in stretch.blocks()
        ]
        each = [group.associations([x[k] for x in blocks]) for k, group in enumerate(self.groups)]
        faulty = np.array([np.any(list(found.faults.values()), axis=0) for found in each])
        z, n = np.empty((2, len(self.names), len(stretch.variants)))
        for group, found, unusable in zip(self.groups, each, faulty, strict=True):
            z[group.traits], n[group.traits] = np.where(unusable, np.nan, found.z.T), found.n
        largest = faulty.argmin(axis=0), np.arange(faulty.shape[1])
        frequency, variance = np.array([(x.frequency, x.variance) for x in each]).swapaxes(0, 1)
        faults = {status: holds & faulty.all(axis=0) for status, holds in each[0].faults.items()}
        rows = labelled(stretch.variants, frequency[largest], faults)
        z[:, rows["status"].is_not_null().to_numpy()] = np.nan
        return rows.with_columns(
            n=n.min(axis=0),
            **dict(zip(z_columns(self.names), z, strict=True)),
            **dict(zip(size_columns(self.names), n, strict=True)),
            variance=variance[largest],
            unlike_sizes=are_unlike(pl.Series([len(x.regression.places)]) for x in self.groups),
        )


def _group(
    cohort: Cohort, traits: list[int], binary: list[int], names: list[str], source: str
) -> _Group:
    people = np.flatnonzero(~np.isnan(cohort.traits[:, traits[0]]))
    own = Cohort(people, cohort.traits[people[:, None], traits], cohort.covariates[people])
    regression = TraitRegression.of(own, [names[k] for k in traits], source)
    basis = regression.basis[:, : regression.covariates + 1]
    tests = {
        place: ScoreTest.of(values == values.max(), basis)
        for place, values in enumerate(own.traits.T)
        if traits[place] in binary
    }
    missing = MissingCalls.of(basis, own.traits.T[list(tests)]) if tests else None
    return _Group(traits, regression, tests, missing)
