"""Ancestry must be told from LD and from case-control sampling, and then adjusted for."""

import numpy as np
import pytest

import mendelax as mx
from mendelax.plugins.direction.ancestry import adjusted_for_ancestry
from mendelax.plugins.direction.study import BiomarkerStudy
from tests.plugins.direction.cohorts import arrays, case_control, cohort, mixed_ancestry


def adjusted(table):
    biomarker, disease, g = arrays(table).values()
    names = np.array([name for name in table if name.startswith("g")], dtype=object)
    study = BiomarkerStudy("table", biomarker, disease, g, names, names == "g_named", True)
    found, notes = adjusted_for_ancestry(study)
    return found, [each.code for each in notes] + ["structured"] * found.structured


def in_blocks(seed, size, correlation):
    table, rng = cohort(seed=seed), np.random.default_rng([seed, 2])
    shared = rng.normal(size=(8, 800)) * (correlation / (1 - correlation)) ** 0.5
    return table | {f"g{j + 1}": table[f"g{j + 1}"] + shared[j // size] for j in range(8)}


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: cohort(seed=seed),
        lambda seed: cohort(seed=seed, correlation=0.5),
        lambda seed: cohort(seed=seed, correlation=0.9),
        lambda seed: in_blocks(seed, 2, 0.9),
        lambda seed: in_blocks(seed, 4, 0.3),
        lambda seed: dict(sorted(in_blocks(seed, 3, 0.8).items(), key=lambda x: x[1][0])),
        lambda seed: case_control("causal", seed),
    ],
    ids=["clean", "chain", "tight-chain", "pairs", "loose-blocks", "shuffled", "case-control"],
)
def test_ld_and_oversampled_cases_are_not_ancestry(make):
    assert sum(bool(adjusted(make(seed))[1]) for seed in range(20)) <= 1


@pytest.mark.parametrize("gaps", [[0.3] * 12, [0.4] * 8 + [0] * 4, [0.5, -0.1, 0.3, -0.4] * 3])
def test_ancestry_is_seen(gaps):
    assert all(adjusted(mixed_ancestry(gaps, seed, 2645)[0])[1] for seed in range(10))


def test_the_adjustment_leaves_the_direct_effects():
    table, _ = mixed_ancestry(np.resize([0.3, -0.2, 0.25], 16), people=20_000)
    study, codes = adjusted(table)
    assert codes == ["ancestry-adjusted"]
    assert study.names[study.is_covariate].tolist() == ["(ancestry 1)"]

    def slopes(g):
        return np.linalg.lstsq(g - g.mean(axis=0), table["biomarker"], rcond=None)[0][:6]

    true = [0.9, -0.8, 0.7, 0, 0, 0]
    assert np.abs(slopes(arrays(table)["g"]) - true).max() > 0.1
    np.testing.assert_allclose(slopes(study.predictors), true, atol=0.04)


@pytest.mark.parametrize(("name", "codes"), [("g_named", []), ("group", ["ancestry-columns"])])
def test_a_column_of_ancestry_is_used_whether_or_not_it_is_named(name, codes):
    table, ancestry = mixed_ancestry([0.3] * 8, people=2645)
    for whole in (table | {name: ancestry}, {name: ancestry} | table):
        study, found = adjusted(whole)
        assert (study.names[study.is_covariate].tolist(), found) == ([name], codes)


@pytest.mark.slow
@pytest.mark.parametrize("components", [None, 8])
def test_without_enough_idle_predictors_the_verdict_is_withheld(components):
    table, _ = mixed_ancestry([0.4, -0.4] * 4)
    result = mx.direction(table, "biomarker", "disease", components=components)
    assert result.verdict == "undetermined" and "ancestries" in result.reason
    assert all("--covariates" in status for status in result.table["status"])
    assert "population-structure" in result.findings.filter(severity="doubt")["code"]
