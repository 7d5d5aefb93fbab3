import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import ndtr

import mendelax as mx
from tests.plugins.files import DATA, expected, saved, scrambled

EXPECTED = expected("ldsc")
X, Y = DATA / "ldsc_x.sumstats.gz", DATA / "ldsc_y.sumstats.gz"
SCORES = {"ld_scores": DATA / "ldsc_ref", "ld_weights": DATA / "ldsc_weights"}
FIXED = {"fix_intercepts": True}
slow = pytest.mark.slow


def pair_of(table, quantity, trait=0):
    return table.filter(quantity=quantity).select("estimate", "se").row(trait)


def assert_line(table, peer, names=("h2", "intercept"), trait=0):
    found = (*pair_of(table, names[0], trait), *pair_of(table, names[1], trait))
    wanted = [peer[key] for key in ("estimate", "se", "intercept", "intercept_se")]
    np.testing.assert_allclose(np.array(found, float), np.array(wanted, float), rtol=1e-8)


def raw(path, sd=1.0):
    """With effects on a trait of this SD, in place of z-scores."""
    se = sd / (0.42 * pl.col("N")).sqrt()
    rows = pl.read_csv(path, separator="\t")
    return rows.select(
        rsid="SNP", effect_allele="A1", other_allele="A2", beta=se * pl.col("Z"), se=se, n="N"
    )


@pytest.mark.parametrize(
    ("name", "path", "settings"),
    [("h2_x", X, {}), ("h2_y", Y, {}), pytest.param("h2_x_intercept_1", X, FIXED, marks=slow)],
)
def test_heritability_matches_the_published_program(name, path, settings):
    table, peer = mx.ldsc(path, settings=settings, **SCORES).table, EXPECTED[name]
    assert_line(table, peer)
    for quantity in {"attenuation", "lambda_gc", "mean_chisq"} & peer.keys():
        assert pair_of(table, quantity)[0] == pytest.approx(peer[quantity], rel=1e-8)
    assert set(table["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("rg", {}),
        ("rg_two_step", {"two_step": 30}),
        pytest.param("rg_fixed_intercepts", FIXED, marks=slow),
    ],
)
def test_a_pair_matches_the_published_program(name, settings):
    table, peer = mx.ldsc(X, Y, settings=settings, **SCORES).table, EXPECTED[name]
    assert_line(table, peer["h2_x"])
    assert_line(table, peer["h2_y"], trait=1)
    assert_line(table, peer["gencov"], ("genetic_covariance", "cross_intercept"))
    found = table.filter(quantity="rg").select("estimate", "se", "p_value").row(0)
    assert found == pytest.approx((peer["rg"], peer["rg_se"], peer["rg_p"]), rel=1e-8)
    slope = mx.mr(exposure=X, outcome=Y, methods="ldsc", settings=settings, **SCORES).table
    assert slope.select("estimate", "se").to_dicts()[0] == pytest.approx(
        peer["derived_slope"], rel=1e-8
    )
    assert slope.select("n_variants", "status").row(0) == (peer["n_variants"], "ok")


def test_the_liability_scale_and_the_report(command, tmp_path):
    options = ["--prevalence", 0.05, "--case-fraction", 0.4, "--out", tmp_path]
    code, table, _ = command("ldsc", X, "--ld-scores", SCORES["ld_scores"], *options)
    ratio = np.divide(pair_of(table, "h2_liability"), pair_of(table, "h2"))
    assert code == 0
    assert ratio == pytest.approx(EXPECTED["liability_factor"]["factor"])
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_raw_files_and_a_folder_of_chromosomes_give_the_same(tmp_path):
    scores = pl.read_csv(DATA / "ldsc_ref.l2.ldscore.gz", separator="\t")
    parts = scores.partition_by("CHR")
    for part in parts:
        saved(part.reverse(), tmp_path / f"{part['CHR'][0]}.l2.ldscore")
        (tmp_path / f"{part['CHR'][0]}.l2.M_5_50").write_text(f"{20000 / len(parts)}\n")
    x, y = scrambled(raw(X), 1), scrambled(raw(Y), 2)
    x = pl.concat([x, scrambled(x.head(50), 3)])
    table = mx.ldsc(x, y, **SCORES | {"ld_scores": tmp_path}).table
    assert pair_of(table, "rg") == pytest.approx((EXPECTED["rg"]["rg"], EXPECTED["rg"]["rg_se"]))


def test_the_slope_is_in_the_units_of_the_input_in_both_directions():
    files = {"exposure": scrambled(raw(X, 4), 1), "outcome": raw(Y, 10), "methods": "ldsc"}
    peer = EXPECTED["rg"]
    slopes = peer["gencov"]["estimate"] / np.array([peer[k]["estimate"] for k in ("h2_x", "h2_y")])
    found = mx.mr(**files, **SCORES, both_directions=True).table["estimate"]
    assert found.to_numpy() == pytest.approx(slopes * [2.5, 0.4])
    assert mx.mr(**files, **SCORES, standardise=True).table["estimate"][0] == pytest.approx(
        slopes[0]
    )


def test_mr_passes_the_estimated_overlap_to_methods():
    class Told(mx.Estimator):
        mr = mx.MRMethod(overlap=True)

        def estimate(self, data, key):
            return mx.Estimate(data["error_correlation"][0, 1], data["sy"][0])

    x = raw(X).with_columns(chromosome=1, position=pl.int_range(1, pl.len() + 1) * 10**5)
    run = {"exposure": x, "outcome": raw(Y), "methods": Told} | SCORES
    peer = {name: EXPECTED["rg"][name]["intercept"] for name in ("gencov", "h2_x", "h2_y")}
    wanted = peer["gencov"] / np.sqrt(peer["h2_x"] * peer["h2_y"])
    assert mx.mr(**run).table["estimate"][0] == pytest.approx(wanted)
    assert mx.mr(**run, overlap=0.1).table["estimate"][0] == pytest.approx(0.1)


def test_says_when_few_variants_match_or_files_are_missing(tmp_path):
    renamed = (
        pl.when(pl.int_range(pl.len()) % 100 == 0).then("rsid").otherwise("x" + pl.col("rsid"))
    )
    with pytest.raises(mx.InputError, match=r"Only 109 variants .* match"):
        mx.ldsc(raw(X).with_columns(renamed), **SCORES)
    scores = pl.read_csv(DATA / "ldsc_ref.l2.ldscore.gz", separator="\t")
    others = [scores.with_columns(SNP=pl.col("SNP") + "0" * k) for k in (0, 6, 12)]
    saved(pl.concat(others), tmp_path / "more.l2.ldscore")
    with pytest.raises(mx.InputError, match="M_5_50 is missing"):
        mx.ldsc(X, ld_scores=tmp_path / "more")
    (tmp_path / "more.l2.M_5_50").write_text("60000")
    assert mx.ldsc(X, ld_scores=tmp_path / "more").table["status"][0].startswith("few variants")
    with pytest.raises(mx.InputError, match="no single set of LD scores"):
        mx.ldsc(X, ld_scores=tmp_path / "absent")


def test_a_result_is_saved_loaded_and_pickled(tmp_path):
    fresh = mx.ldsc(X, Y, **SCORES, prevalence=[None, 0.1], case_fraction=[None, 0.4], out=tmp_path)
    for again in (mx.load(tmp_path), pickle.loads(pickle.dumps(fresh))):
        assert_frame_equal(again.table, fresh.table, check_exact=True)
        assert_frame_equal(again.findings, fresh.findings)
        assert again.report() == (tmp_path / "report.html").read_text()
    inputs = json.loads((tmp_path / "run.json").read_text())["inputs"]
    files = {Path(each["name"]).name for each in inputs if each["sha256"]}
    assert files == {path.name for path in DATA.glob("ldsc_*")}


NEFF = Path(__file__).parents[2] / "faults" / "ldsc-neff"


def liability(source, **options):
    table = mx.ldsc(source, ld_scores=NEFF / "s", prevalence=0.01, **options).table
    return table.filter(quantity="h2_liability").select("estimate", "status").row(0)


@pytest.mark.parametrize("name", ["both", "neff"])
@pytest.mark.parametrize("fraction", [0.5, 0.05, None])
def test_an_effective_sample_size_is_read_and_goes_with_half_cases(name, fraction):
    found = liability(NEFF / f"{name}.tsv.gz", case_fraction=fraction)
    assert found == (pytest.approx(0.160, abs=5e-4), "ok")


@pytest.mark.parametrize("seed", range(3))
def test_no_way_to_state_the_sample_size_gives_another_heritability(seed):
    share = np.random.default_rng(seed).uniform(0.02, 0.2)
    total = 40_000 / (4 * share * (1 - share))
    counts = {"n_cases": share * total, "n_controls": (1 - share) * total}
    rows = pl.read_csv(NEFF / "neff.tsv.gz", separator="\t").drop("Neff")
    effective = {"N_eff": 40_000}
    for sizes in (counts, counts | {"N": total}, counts | {"N": 40_000}, counts | effective):
        for fraction in (None, share, 0.5):
            estimate, status = liability(rows.with_columns(**sizes), case_fraction=fraction)
            contradicted = fraction == 0.5 and 40_000 not in sizes.values()
            assert (status != "ok") == contradicted
            assert contradicted or estimate == pytest.approx(0.160, abs=5e-4)


def test_a_heritability_above_one_is_a_doubt():
    in_thousands = raw(X).with_columns(pl.col("n") / 1000)
    found = mx.ldsc(in_thousands, **SCORES).table.filter(quantity="h2").row(0, named=True)
    assert found["estimate"] > 1 and "above 1" in found["status"]


def test_standard_errors_that_bias_the_mean_chi_squared_are_a_doubt():
    p = 2 * ndtr(-np.abs(pl.read_csv(X, separator="\t")["Z"].to_numpy()))
    inflated = raw(X).with_columns(pl.col("se") * 1.2, p=p)
    assert "se=" in mx.ldsc(inflated, **SCORES).table["status"][0]
    table = mx.ldsc(inflated, gwas_columns="se=", **SCORES).table
    assert pair_of(table, "h2")[0] == pytest.approx(EXPECTED["h2_x"]["estimate"], rel=1e-3)
    assert table["status"][0] == "ok"
