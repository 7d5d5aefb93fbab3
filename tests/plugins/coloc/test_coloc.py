import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import mendelax as mx
from tests.plugins.files import case, gwas, saved, scrambled

TABLE, EXPECTED = case("coloc")
HYPOTHESES = ["h0", "h1", "h2", "h3", "h4"]
GIVEN = {"exposure_sd": 2.5}


def studies(region):
    rows = TABLE.filter(region=region)
    return gwas(rows, "x", eaf="maf", n=5000), gwas(rows, "y", eaf="maf", cases=6000, n=20000)


def assert_as_published(found, setting):
    for row in found.iter_rows(named=True):
        peer = EXPECTED[row["region"]][setting]
        assert [row[name] for name in HYPOTHESES] == pytest.approx(peer["pp"], abs=1e-9)
        assert row["top_probability"] == pytest.approx(peer["top_pp_h4"], abs=1e-9)
        assert (row["top_variant"], row["status"]) == (peer["top_variant"], "ok")


@pytest.mark.parametrize(
    ("setting", "settings"),
    [
        ("sdY_given", GIVEN),
        ("sdY_estimated", {}),
        ("p12_1e_6", GIVEN | {"p12": 1e-6}),
        ("p1_capped", GIVEN | {"p1": 0.01}),
    ],
)
def test_matches_the_published_program(setting, settings):
    found = mx.coloc(TABLE, outcome_type="binary", exposure_n=5000, settings=settings).table
    assert len(found) == 6
    assert_as_published(found, setting)


def test_p_values_alone_match_the_published_program():
    rows = TABLE.filter(pl.col("region") != "huge")
    p = {f"p{k}": 2 * norm.sf((rows[f"b{k}"] / rows[f"s{k}"]).abs()) for k in "xy"}
    rows = rows.select("region", "snp", "maf", **p)
    found = mx.coloc(rows, exposure_n=5000, outcome_n=20000, outcome_case_fraction=0.3)
    assert_as_published(found.table, "p_values")


def test_equals_a_sum_over_every_pair_of_causal_variants():
    random = np.random.default_rng(1)
    b, s = random.normal(0, 0.12, (2, 7)), random.uniform(0.02, 0.05, (2, 7))
    factors = np.pad(
        norm.pdf(b, 0, np.hypot(s, 0.2)) / norm.pdf(b, 0, s), ((0, 0), (1, 0)), constant_values=1
    )
    odds = np.zeros(5)
    for i, j in itertools.product(range(8), repeat=2):
        kind = 4 if i == j > 0 else (i > 0) + 2 * (j > 0)
        odds[kind] += [1, 1e-4, 1e-4, 1e-8, 1e-5][kind] * factors[0, i] * factors[1, j]
    columns = {"bx": b[0], "sx": s[0], "by": b[1], "sy": s[1]}
    found = mx.coloc(columns, exposure_type="binary", outcome_type="binary").table
    assert found.select(HYPOTHESES).row(0) == pytest.approx(odds / odds.sum(), rel=1e-6)


def test_raw_files_give_the_same_and_a_report(command, tmp_path):
    x, y = (
        saved(scrambled(rows, k), tmp_path / f"t{k}.tsv") for k, rows in enumerate(studies("near"))
    )
    code, table, _ = command("coloc", "--exposure", x, "--outcome", y, "--out", tmp_path / "out")
    peer = EXPECTED["near"]["sdY_estimated"]
    assert code == 0
    assert table.select(HYPOTHESES).row(0) == pytest.approx(peer["pp"], abs=1e-9)
    assert table.select("n_variants", "top_variant", "status").row(0) == (250, "rs125", "ok")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "Regional plot" in page
    assert "Sensitivity" in page


def test_mr_on_a_region_colocalises_and_warns_of_distinct_variants():
    x, y = studies("distinct")
    result = mx.mr(exposure=x, outcome=y, region="1:1-250000", methods="ivw")
    peer = EXPECTED["distinct"]["sdY_estimated"]
    assert result.coloc.table["h3"][0] == pytest.approx(peer["pp"][3], abs=1e-9)
    assert "not-colocalised" in result.findings.filter(severity="doubt")["code"]
    assert "colocalisation failed" in result.table["status"][0]
    x, y = studies("shared")
    shared = mx.mr(exposure=x, outcome=y, region="1:1-250000", methods="ivw")
    assert "colocalisation" not in shared.table["status"][0]


def test_says_what_is_wrong_with_a_region():
    x, y = studies("shared")
    elsewhere = y.with_columns(pl.col("position") + 10**6, rsid=pl.col("rsid") + "000000")
    with pytest.raises(mx.InputError, match="no shared variants"):
        mx.coloc(exposure=x, outcome=elsewhere)
    with pytest.raises(mx.InputError, match="no usable variant in 2:1-9"):
        mx.coloc(exposure=x, outcome=y, region="2:1-9")
    with pytest.raises(mx.InputError, match="more than one region"):
        mx.coloc(exposure=x.with_columns(chromosome=pl.col("position") % 3 + 1), outcome=y)
    lost = mx.coloc(exposure=x, outcome=y.filter(~pl.col("position").is_between(90e3, 150e3)))
    assert any("strongest variant" in warning for warning in lost.notes.warnings)


def test_a_guessed_scale_or_an_empty_region_is_never_ok():
    rows = TABLE.with_columns(by=pl.when(pl.col("region") != "near").then("by"))
    status = dict(mx.coloc(rows, outcome_type="binary").table.select("region", "status").rows())
    assert status.pop("near") == "no shared variants"
    assert all("SD was taken as 1" in each for each in status.values())


def test_a_region_spelt_two_ways_is_one_region():
    region = pl.when(pl.col("snp") == "v9").then(pl.col("region").str.to_uppercase())
    rows = TABLE.with_columns(region=region.otherwise("region"))
    assert_as_published(mx.coloc(rows, outcome_type="binary", settings=GIVEN).table, "sdY_given")


FAULTS = Path(__file__).parents[2] / "faults"


def test_p_values_too_small_for_a_float_give_a_result():
    result = mx.coloc(FAULTS / "coloc-tiny-p/t.tsv")
    assert result.table.select("h4", "top_variant", "status").row(0) == (
        pytest.approx(1),
        "rs1",
        "ok",
    )
    z = result.variants["bx"][0] / result.variants["sx"][0]
    assert (norm.logsf(z) + np.log(2)) / np.log(10) == pytest.approx(np.log10(3) - 442)
    with pytest.raises(mx.InputError, match="zero or only bounds"):
        mx.coloc(pl.read_csv(FAULTS / "coloc-tiny-p/t.tsv", separator="\t"))


def test_a_smaller_sample_at_the_shared_variant_reaches_the_status():
    x, y = (pl.read_csv(FAULTS / f"coloc-uneven-n/{k}.tsv", separator="\t") for k in "xy")
    table = x.select("eaf", bx="beta", sx="se", nx="n", by=y["beta"], sy=y["se"], ny=y["n"])
    for result in (
        mx.coloc(exposure=x, outcome=y),
        mx.coloc(exposure=y.drop("n"), outcome=x, exposure_n=100_000),
        mx.coloc(table),
    ):
        assert "sample size varies" in result.table["status"][0]
    assert mx.coloc(exposure=x, outcome=y, min_n_fraction=0.67).table["h4"][0] > 0.99


def test_uneven_samples_never_give_distinct_variants_with_status_ok():
    random, size = np.random.default_rng(0), 60
    ld = 0.9 ** np.abs(np.subtract.outer(range(size), range(size)))
    regions = []
    for k in range(100):
        n = np.where(random.random(size) < 0.3, random.uniform(0.2, 0.9, size), 1) * 1e5
        se = {"x": np.full(size, 0.42e5**-0.5), "y": (0.42 * n) ** -0.5}
        noise = random.multivariate_normal(np.zeros(size), ld, 2)
        effects = {"bx": 0.06 * ld[20] + se["x"] * noise[0]}
        effects["by"] = 0.06 * ld[50 if k % 2 else 20] + se["y"] * noise[1]
        own = {"sx": se["x"], "sy": se["y"], "nx": 1e5, "ny": n, "maf": 0.3, "region": f"r{k}"}
        regions.append(pl.DataFrame(effects | own))
    table = mx.coloc(pl.concat(regions)).table
    shared, distinct = table[::2], table[1::2]
    assert (shared["h4"] < 0.5).sum() > 5
    assert shared.filter(status="ok")["h4"].min() > 0.5
    assert (distinct["status"] == "ok").all()


def test_a_table_loses_its_lead_variant_in_one_region_only():
    rows = TABLE.with_columns(
        by=pl.when((pl.col("region") != "shared") | ((pl.col("bx") / pl.col("sx")).abs() < 4)).then(
            "by"
        )
    )
    table = mx.coloc(rows, outcome_type="binary", settings=GIVEN).table
    doubted = table.filter(pl.col("status") != "ok")
    assert doubted["region"].to_list() == ["shared"]
    assert "exposure's strongest variant" in doubted["status"][0]


def test_a_table_of_several_traits_has_a_row_for_each():
    rows = TABLE.rename({"region": "protein"})
    table = mx.coloc(rows, outcome_type="binary", settings=GIVEN).table
    assert_as_published(table.with_columns(region="exposure"), "sdY_given")


def test_logarithms_are_not_taken_for_p_values():
    table = {
        "px": [20, 0.5],
        "py": [1e-20, 0.3],
        "maf": [0.3, 0.3],
        "nx": [1e5] * 2,
        "ny": [1e5] * 2,
    }
    with pytest.raises(mx.InputError, match="no p-value"):
        mx.coloc(table)
    assert mx.coloc(table, exposure_columns="log10_p=px").table["h4"][0] == pytest.approx(1)


def test_a_row_that_contradicts_itself_is_a_doubt_only_if_it_leads():
    x = pl.read_csv(FAULTS / "coloc-uneven-n/x.tsv", separator="\t")
    for p, is_ok in ((1e-9, True), (3e-150, False)):
        wrong = x.with_columns(p=pl.when(rsid="rs1").then(p).otherwise("p"))
        assert (mx.coloc(exposure=x, outcome=wrong).table["status"][0] == "ok") == is_ok


@pytest.mark.parametrize("place", [{"chr": [1, 1, 2, 2]}, {"pos": [1, 2, 9e7, 9e7 + 1]}])
def test_a_table_of_several_regions_must_name_them(place):
    effects = {"bx": [0.1, 0, 0.2, 0], "sx": 0.01, "by": [0, 0.1, 0.2, 0], "sy": 0.01}
    table = pl.DataFrame(effects | place | {"part": [1, 1, 2, 2]}, strict=False)
    with pytest.raises(mx.InputError, match="region=COLUMN"):
        mx.coloc(table)
    named = mx.coloc(table, exposure_columns="region=part").table
    assert named["h4"].to_list() == pytest.approx([0, 1], abs=1e-3)
