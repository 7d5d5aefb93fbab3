"""Files that could mislead: each gives the right estimate, a refusal or a doubt."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import mendelax as mx
from mendelax.errors import InputError
from tests.io.studies import (
    codes,
    disguised,
    laid_out,
    ratios,
    run,
    study_pair,
    true_ratios,
    with_z,
)

CASES = Path(__file__).parents[2] / "faults"
SEEDS = range(6)


def case(name, exposure="x.tsv", outcome="y.tsv", **options):
    return run(CASES / name / exposure, CASES / name / outcome, **options)


def ivw(prepared):
    """The fixed-effect estimate and its standard error."""
    one = prepared.pairs[0]
    weight = np.sum((one.bx[:, 0] / one.sy) ** 2)
    return np.sum(one.bx[:, 0] * one.by / one.sy**2) / weight, weight**-0.5


def said(prepared, code):
    return next(each.message for each in prepared.findings if each.code == code)


def sound(exposure, outcome, **options):
    """What was prepared, or None after a refusal or a doubt."""
    try:
        prepared = run(exposure, outcome, **options)
    except InputError:
        return None
    return None if codes(prepared, "doubt") else prepared


def assert_right_or_flagged(exposure, outcome, truth):
    if prepared := sound(exposure, outcome):
        found = ratios(prepared)
        assert found == pytest.approx({variant: truth[variant] for variant in found})


@pytest.mark.parametrize(
    ("name", "files", "used"),
    [
        ("maf-in-eaf-column", {}, ["rs2", "rs3", "rs4"]),
        ("mirrored-indel", {}, ["rs2"]),
        ("mirrored-indel", {"outcome": "y_both.tsv"}, ["rs1", "rs2"]),
        ("harmonised-hazard-ratio", {"exposure": "x.h.tsv"}, ["rs1"]),
        ("clumped-list-pruned-again", {}, ["rs2"]),
        ("header-names-effect-allele", {}, ["rs1"]),
        ("header-names-effect-allele", {"exposure": "rvtests.tsv"}, ["1:1000:G:A"]),
        ("epacts", {}, ["rs1"]),
        ("chromosome-column-unknown", {"exposure_columns": "effect_allele=a1"}, ["rs1"]),
        ("palindrome-remedy-unsaid", {}, ["rs2"]),
    ],
)
def test_cases_whose_effect_is_a_half(name, files, used):
    prepared = case(name, **files)
    assert ratios(prepared) == pytest.approx(dict.fromkeys(used, 0.5), rel=1e-3)
    assert codes(prepared, "doubt") == []


def test_what_was_dropped_is_named_with_its_remedy():
    palindrome = said(case("palindrome-remedy-unsaid"), "strand-ambiguous")
    assert re.search("rs1.*no frequency.*--harmonise-action 1", palindrome)
    assert re.search(
        "rs3.*--no-clump", said(case("clumped-list-pruned-again"), "list-pruned-again")
    )
    assert "rs2" in said(case("harmonised-hazard-ratio", "x.h.tsv"), "hazard-ratio-unsigned")


def test_mirrored_frequencies_stop_the_run_and_the_options_named_settle_it():
    with pytest.raises(InputError) as stop:
        case("alleles-mislabelled")
    assert stop.value.code == "alleles-mislabelled"
    alleles, frequencies = re.findall(r"--outcome-columns (\S+)", str(stop.value))
    remedies = {
        alleles: 0.5,
        "effect_allele=other_allele,other_allele=effect_allele": 0.5,
        frequencies: -0.5,
        "eaf=": -0.5,
    }
    for columns, effect in remedies.items():
        prepared = case("alleles-mislabelled", outcome_columns=columns)
        assert ivw(prepared)[0] == pytest.approx(effect) and not codes(prepared, "doubt")


def test_a_top_hit_with_a_p_value_of_one_is_used_and_doubted():
    folder = CASES / "p-of-one-on-top-hit"
    files = {"exposure": folder / "x.tsv", "outcome": folder / "y.tsv", "methods": "ivw"}
    estimate, status = mx.mr(**files).table["estimate", "status"].row(0)
    assert estimate == pytest.approx(0.5) and "rs1 contradict" in status
    assert mx.mr(**files, exposure_columns="p=").table["status"].to_list() == ["ok"]


@pytest.mark.parametrize("effects", ["z=z n=n", "beta=b z=z", "OR=or L95=l95 U95=u95"])
def test_a_p_value_of_one_is_caught_without_a_standard_error(effects):
    x, y = study_pair()
    exposure = laid_out(x, f"rsid=id chr=chr pos=pos EA=ea NEA=oa eaf=f p=p {effects}")
    assert sound(exposure, y)
    wrong = exposure.with_columns(p=pl.when(rsid="rs101").then(1.0).otherwise("p"))
    prepared = run(wrong, y)
    assert "rs101" in ratios(prepared) and codes(prepared, "doubt") == ["statistics-contradict"]


def test_the_standard_error_of_an_odds_ratio_is_converted():
    for columns in ({}, {"p": ""}, {"ci_lower": "", "ci_upper": ""}):
        prepared = case("se-of-odds-ratio", outcome_columns=columns)
        assert ivw(prepared) == pytest.approx((1, 0.05), rel=2e-3)
        assert codes(prepared, "doubt") == []


def test_a_bounded_p_value_gives_no_standard_error():
    prepared = case("bounded-p")
    assert ivw(prepared) == pytest.approx(ivw(case("bounded-p", outcome="y_exact.tsv")), rel=2e-3)
    assert codes(prepared, "doubt") == []


def test_odds_ratios_rounded_to_one_are_kept_and_doubted():
    prepared = case("rounded-or-of-one")
    assert len(prepared.pairs[0]) == 6 and ivw(prepared) == pytest.approx((0.02, 0.02), abs=0.004)
    assert codes(prepared, "doubt") == ["standard-error-rough"]


def test_a_null_effect_with_four_digits_is_kept_without_a_doubt():
    x, y = study_pair(size=4)
    odds_ratios = {
        "OR": pl.Series([1.0, 1.001, 1.052, 0.9311]),
        "p": pl.Series([0.99, 0.98, 0.2, 0.07]),
    }
    prepared = sound(x, y.drop("beta", "se", "eaf").with_columns(**odds_ratios), harmonise_action=1)
    np.testing.assert_allclose(prepared.pairs[0].sy, [0.04] * 4, rtol=0.02)


@pytest.mark.parametrize("term", ["ADDxage", "DOMDEV"])
def test_a_model_with_more_than_the_additive_term_is_refused(term):
    folder = CASES / "interaction-model"
    rows = pl.read_csv(folder / "x.glm.linear", separator="\t")
    assert ivw(run(rows.filter(pl.col("TEST") != "ADDxage"), folder / "y.tsv"))[0] == pytest.approx(
        0.5
    )
    with pytest.raises(InputError, match=f"{term}.*marginal"):
        run(rows.with_columns(pl.col("TEST").replace("ADDxage", term)), folder / "y.tsv")


def test_an_unknown_chromosome_column_is_asked_for_by_its_role():
    x, y = study_pair()
    with pytest.raises(InputError, match="--exposure-columns chromosome=COLUMN"):
        run(x.rename({"chromosome": "contig_no"}), y)


@pytest.mark.parametrize("seed", SEEDS)
def test_mislabelled_alleles_and_frequencies_never_reverse_an_effect(seed):
    x, y = study_pair(seed, size=[5, 8, 24][seed % 3])
    frequency = pl.col("eaf")
    faults = [
        {"effect_allele": "other_allele", "other_allele": "effect_allele"},
        {"eaf": 1 - frequency},
        {"eaf": pl.min_horizontal(frequency, 1 - frequency)},
    ]
    for fault in faults:
        assert_right_or_flagged(x, y.with_columns(**fault), true_ratios(x, y))
        assert_right_or_flagged(x.with_columns(**fault), y, true_ratios(x, y))


def test_a_few_rows_with_their_alleles_exchanged_are_doubted():
    x, y = study_pair()
    plain = y.filter(pl.col("effect_allele") + pl.col("other_allele") == "AG")[:2]
    exchanged = plain.with_columns(effect_allele="other_allele", other_allele="effect_allele")
    outcome = pl.concat([exchanged, y.join(plain, on="rsid", how="anti")])
    assert codes(run(x, outcome), "doubt") == ["frequencies-mirrored"]


def test_minor_allele_frequencies_flip_no_palindrome_even_with_no_plain_instrument():
    x, y = study_pair(size=40)
    chosen = x.filter(pl.col("effect_allele") + pl.col("other_allele") == "AT", pl.col("eaf") > 0.5)
    with pytest.raises(InputError, match="those of the minor allele"):
        run(chosen, y.with_columns(eaf=0.5 - (pl.col("eaf") - 0.5).abs()))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_insertion_is_never_taken_for_the_deletion_at_its_position(seed):
    x, y = study_pair(seed)
    indel = pl.lit(np.random.default_rng(seed).random(len(x)) < 0.4)
    alleles = {
        name: pl.when(indel).then(pl.lit(letters)).otherwise(name)
        for name, letters in (("effect_allele", "AT"), ("other_allele", "A"))
    }
    x, y = x.with_columns(**alleles), y.with_columns(**alleles)
    deletions = y.filter(indel).with_columns(
        rsid=pl.col("rsid") + "99", effect_allele="other_allele", other_allele="effect_allele"
    )
    assert ratios(run(x, pl.concat([deletions, y]))) == pytest.approx(true_ratios(x, y))
    replaced = pl.concat([deletions, y.filter(~indel)])
    for outcome in (replaced, replaced.drop("rsid"), replaced.drop("rsid", "eaf")):
        assert set(ratios(run(x, outcome))) <= set(x.filter(~indel)["rsid"])
    # The same indels, counted by their other allele, are confirmed by their frequencies.
    turned = deletions.with_columns(-pl.col("beta"), eaf=1 - pl.col("eaf")).drop("rsid")
    assert ratios(run(x, turned)) == pytest.approx(true_ratios(x.filter(indel), y.filter(indel)))


@pytest.mark.parametrize("seed", SEEDS)
def test_one_wrong_cell_is_outvoted_or_doubted(seed):
    x, y = study_pair(seed)
    y = with_z(y, (x["beta"] / x["se"]).to_numpy() * 0.7)
    truth, own = run(x, y), pl.int_range(pl.len()) == seed
    faults = [("p", 1.0), ("p", 0.3), ("se", pl.col("se") / 10), ("se", pl.col("se") * 10)]
    for column, value in [*faults, ("beta", pl.col("beta") * 10)]:
        wrong = pl.when(own).then(value).otherwise(column).alias(column)
        for files in ((x.with_columns(wrong), y), (x, y.with_columns(wrong))):
            if prepared := sound(*files):
                assert ivw(prepared) == pytest.approx(ivw(truth)), (column, value)


def test_an_interval_or_a_z_score_of_the_other_sign_is_doubted():
    x, y = study_pair()
    turned = pl.when(pl.col("rsid") == "rs101").then(-pl.col("beta")).otherwise("beta")
    for more in ("z=z", "L95=l95 U95=u95"):
        outcome = laid_out(y, f"rsid=id EA=ea NEA=oa eaf=f beta=b se=se {more}")
        assert sound(x, outcome)
        assert codes(run(x, outcome.with_columns(beta=turned)), "doubt") == [
            "statistics-contradict"
        ]


@pytest.mark.parametrize("seed", SEEDS)
def test_bounds_and_rounding_lose_no_variant_and_move_no_estimate(seed):
    x, y = study_pair(seed)
    random = np.random.default_rng(seed)
    z = (x["beta"] / x["se"]).to_numpy()
    y = with_z(y, z * [0, 0.15, 0.3][seed % 3] + random.normal(size=len(y)))
    y = y.with_columns(pl.col("beta", "se") * 4)
    estimate, se = ivw(run(x, y))
    p, beta = pl.col("p"), pl.col("beta")
    ways = [
        {"p": pl.when(p < 1e-3).then(pl.lit("<0.001")).otherwise(p.cast(pl.String))},
        {"p": p.clip(2.2e-16)},
        {"p": p.clip(1e-4)},
        {"p": p.round(3)},
    ]
    for way in ways:
        prepared = sound(x, y.drop("se").with_columns(**way))
        assert len(prepared.pairs[0]) == len(x)
        assert ivw(prepared) == pytest.approx((estimate, se), abs=0.2 * se)
    # The digits that the odds ratios lose cannot be got back.
    rounded = y.drop("beta", "se", "p").hstack(
        y.select(OR=beta.exp().round(2), p=p.round_sig_figs(2))
    )
    np.testing.assert_allclose(sound(x, rounded).pairs[0].sy, run(x, y).pairs[0].sy, rtol=1 / 3)
    bounded = x.with_columns(p=pl.lit("<0.001"))
    assert ivw(sound(bounded, y)) == pytest.approx((estimate, se))
    assert not sound(x, y.drop("se").with_columns(p=pl.lit("<0.5")))


@pytest.mark.parametrize("seed", SEEDS)
def test_rounding_floors_and_small_samples_raise_no_doubt(seed):
    x, y = (disguised(study, seed) for study in study_pair(seed))
    t = (x["beta"] / x["se"]).abs().to_numpy()
    small = x.with_columns(pl.col("beta", "se") * 20, p=2 * stats.t.sf(t, 70), n=80)
    rounded = [pl.col("beta", "se").round(3), pl.col("p").round_sig_figs(1)]
    for exposure in (small, small.drop("n"), x.with_columns(pl.col("p").clip(1e-20))):
        assert sound(exposure, y.with_columns(rounded))


@pytest.mark.parametrize("seed", SEEDS)
def test_instruments_are_chosen_among_the_variants_that_the_outcome_has(seed):
    x, y = study_pair(seed, size=60)
    row = pl.int_range(pl.len())
    place = {"chromosome": row // 6 + 1, "position": 1000 + row % 6 * 100_000}
    x, y = x.with_columns(**place), y.with_columns(**place).sample(fraction=0.5, seed=seed)
    expected = ratios(run(x.join(y, on="rsid", how="semi"), y))
    assert ratios(run(x, y)) == expected
