"""Several outcomes in one run, and their meta-analysis."""

import numpy as np
import polars as pl
import pytest

import mendelax as mx
from tests.io.genomes import genome_pair
from tests.io.studies import disguised, save, study_pair, with_z

X = study_pair()[0]
NUMBERS = ["n_variants", "estimate", "se", "status"]


def cohort(name, seed, theta=0.3, precision=1.0):
    noise = np.random.default_rng(seed).normal(size=len(X))
    y = with_z(X, theta * precision * (X["beta"] / X["se"]).to_numpy() + noise)
    y = y.with_columns(pl.col("beta", "se") / precision, n=pl.col("n") * precision**2)
    return y.with_columns(trait=pl.lit(name))


A, B, C = cohort("a", 1), cohort("b", 2, precision=2), cohort("c", 3, theta=0.35)


def fit(*outcomes, exposure=X, **options):
    return mx.mr(exposure=exposure, outcome=list(outcomes), methods="ivw", **options)


def test_each_outcome_gets_the_rows_of_its_own_run(command, tmp_path):
    outcomes = [disguised(C, 1), A[3:]]
    paths = [save(each, tmp_path / f"{k}.tsv") for k, each in enumerate(outcomes)]
    files = "--exposure", save(X, tmp_path / "x.tsv"), "--outcome", paths[0], "--outcome", paths[1]
    kinds = "--outcome-type", "hazard", "--outcome-type", "continuous"
    code, rows, _ = command("mr", *files, *kinds, "--method", "ivw")
    alone = pl.concat(fit(each).table[NUMBERS] for each in outcomes)
    assert code == 0 and rows["outcome"].to_list() == ["c", "a"]
    assert rows["n_variants"].to_list() == [24, 21]
    assert rows["estimate"].to_list() == pytest.approx(alone["estimate"].to_list())
    assert rows["hazard_ratio"].to_list() == [pytest.approx(np.exp(rows["estimate"][0])), None]


def test_an_outcome_without_instruments_costs_only_its_own_row():
    elsewhere = B.with_columns(rsid=pl.col("rsid") + "00", position=pl.col("position") + 7)
    result = fit(A, elsewhere, outcome_type="binary")
    assert result.pairs.binary_outcomes.all()
    assert result.table["estimate"].is_null().to_list() == [False, True]
    assert "no shared variants" in result.table["status"][1] and result.incomplete


def test_pooling_agrees_with_metafor(tmp_path):
    result = fit(A, disguised(B, 2), C[1:], pool="all")
    assert result.table["outcome"].to_list() == ["a", "b", "c", "all"]
    pooled = result.prepared.variants.filter(outcome="all").sort("variant")
    # rma(method = "EE") on each of the first two variants, and on the cohorts' IVW estimates.
    assert pooled["betaY"].abs()[:2].to_list() == pytest.approx([0.01701807562, 0.02461536389])
    assert pooled["betaYse"][:2].to_list() == pytest.approx([0.002154165659, 0.002940654424])
    row = result.table.row(-1, named=True)
    assert [row["cohort_q"], row["cohort_p_value"], row["cohort_i2"]] == pytest.approx(
        [21.31475143, 2.352667399e-05, 0.9061682701]
    )
    result.save(tmp_path)
    assert mx.load(tmp_path).table.equals(result.table)
    again = mx.mr(tmp_path / "variants.tsv", methods="ivw").table
    assert again["se"].to_list() == pytest.approx(result.table["se"].to_list())


@pytest.mark.slow
def test_several_exposures_take_several_outcomes():
    second = with_z(X, np.random.default_rng(5).normal(0, 10, len(X))).with_columns(
        trait=pl.lit("m")
    )
    asked = {"exposure": [X, second], "steiger_filter": True, "per": [2, -1]}
    rows, alone = fit(A, B, pool="all", **asked).table, fit(B, **asked).table
    assert rows["per"].to_list() == ["2 units higher", "1 unit lower"] * 3
    assert rows["estimate"][2:4].to_list() == pytest.approx(alone["estimate"].to_list())
    assert rows["estimate"][4:].to_list() == pytest.approx([0.6, 0], abs=0.05)


def test_a_stand_in_is_not_pooled_beside_its_instrument():
    def with_neighbour(study):
        moved = study[:1].with_columns(rsid=pl.lit("rs9"), position=pl.col("position") + 500)
        return pl.concat([study, with_z(moved, 0.9 * (moved["beta"] / moved["se"]).to_numpy())])

    result = fit(with_neighbour(A), with_neighbour(C)[1:], exposure=with_neighbour(X), pool="all")
    assert [("rs9" in result.pairs[k].variants) for k in range(3)] == [False, True, False]


def test_cohorts_in_other_units_are_pooled_only_in_standard_deviations():
    in_mmhg = B.with_columns(pl.col("beta", "se") * 19)
    with pytest.raises(mx.InputError, match=r"one scale.*--standardise"):
        fit(A, in_mmhg, pool="all")
    with pytest.raises(mx.InputError, match=r"one scale.*log odds"):
        fit(A, in_mmhg, pool="all", outcome_type=["continuous", "binary"])
    found, expected = (fit(A, b, pool="all", standardise=True).table for b in (in_mmhg, B))
    assert found["estimate"].to_list() == pytest.approx(expected["estimate"].to_list())
    assert found["estimate"][2] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("other", "code"),
    [
        (cohort("b", 2, theta=-0.3), "cohorts-differ"),
        (A.with_columns(trait=pl.lit("b")), "cohort-repeated"),
        (C.with_columns(p=pl.col("p").sqrt() ** 0.3), "effects-contradict-p-values"),
    ],
)
def test_a_doubt_about_the_cohorts_reaches_the_pooled_row(other, code):
    result = fit(A, other, pool="all")
    assert code in result.findings["code"]
    assert result.table["status"][0] == "ok" != result.table["status"][2]


@pytest.mark.slow
def test_cohorts_that_share_people_are_doubted():
    x, _ = genome_pair(1, 6000, hits=25, spread=9)
    noise = np.random.default_rng(0).normal(size=(4, len(x)))
    a, b, c = (with_z(x, z) for z in (noise[0], (noise[0] + noise[1]) / 2**0.5, noise[2]))
    assert "cohorts-overlap" in fit(a, b, exposure=x, pool="all").findings["code"]
    assert "cohorts-overlap" not in fit(a, c, exposure=x, pool="all").findings["code"]


def test_each_cohorts_overlap_is_diluted_in_the_pool():
    errors = fit(A, B, pool="all", overlap=[0.5, 0]).pairs.error_correlation
    assert errors[:, 0, 1] == pytest.approx([0.5, 0, 0.5 * 0.2**0.5], abs=0.002)


def test_the_pool_may_take_a_cohorts_name():
    assert fit(A, B, pool="A").table["outcome", "n_variants"].rows() == [
        ("a 2", 24),
        ("b", 24),
        ("A", 24),
    ]


def test_a_cohort_is_not_pooled_with_a_rounded_copy_or_its_own_meta_analysis():
    copy = A.drop("p").with_columns(pl.col("beta", "se").round(4), trait=pl.lit("copy"))
    meta = copy.with_columns(
        beta=0.8 * A["beta"] + 0.2 * cohort("d", 4, precision=0.5)["beta"], se=A["se"] * 0.8**0.5
    )
    for other, is_separate in ((copy, False), (meta, False), (C, True)):
        assert ("too closely" not in fit(A, other, pool="all").table["status"][-1]) == is_separate


def test_a_runs_doubts_reach_a_run_from_its_variants(tmp_path):
    first = fit(A, cohort("turned", 2, theta=-0.3), pool="all")
    path = save(first.tables["variants"], tmp_path / "variants.tsv")
    again = mx.mr(path, methods="ivw", exclude="rs101").table
    assert ["cohorts of all differ" in each for each in again["status"]] == [False, False, True]
    each = mx.fit("ivw", path, by="outcome").table.unique("outcome", maintain_order=True)
    assert ["cohorts of all differ" in status for status in each["status"]] == [False, False, True]
    assert "doubts" not in fit(A, B).tables["variants"].columns
