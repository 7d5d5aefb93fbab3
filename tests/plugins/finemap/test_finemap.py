import numpy as np
import polars as pl
import pytest

import mendelax as mx
from benchmarks.inputs import loci
from mendelax.plugins.finemap import correlations
from tests.plugins.files import saved, scrambled
from tests.plugins.finemap.loci import COUNTS, LD, STUDIES, named_matrix, panel, peers

TWO = STUDIES["two"]


def sets_of(result, **which):
    rows = result.credible_sets.filter(**which) if which else result.credible_sets
    return sorted(sorted(each.split(",")) for each in rows["variants"])


def assert_as_susie_r(table, name):
    pips = dict(table.select("variant", "pip").rows())
    assert [pips[each] for each in TWO["rsid"]] == pytest.approx(peers()["pip"][name], abs=2e-3)
    assert (table["status"] == "ok").all()


def test_with_the_studys_own_ld_it_matches_the_published_program(tmp_path):
    files = [scrambled(rows, 1) for rows in STUDIES.values()]
    result = mx.finemap(*files, gwas_trait=list(STUDIES), ld_panel=panel(tmp_path))
    for name in STUDIES:
        assert_as_susie_r(result.table.filter(trait=name), name)
        assert sets_of(result, trait=name) == sorted(map(sorted, peers()["sets"].get(name, [])))


def test_a_matrix_may_be_named_or_follow_a_table_of_bare_z_scores():
    assert_as_susie_r(mx.finemap(TWO[::-1], ld=named_matrix()).table, "two")
    bare = STUDIES["weak"].select(snp="rsid", z=pl.col("beta") / pl.col("se"))
    assert_as_susie_r(mx.finemap(bare, ld=LD).table, "weak_without_n")
    assert_as_susie_r(mx.finemap(bare, ld=LD, gwas_n=loci.N).table, "weak")


def test_the_command_saves_a_result_that_loads(command, tmp_path):
    path, out = saved(TWO, tmp_path / "ldl.tsv"), tmp_path / "out"
    code, table, _ = command("finemap", path, "--ld-panel", panel(tmp_path), "--out", out)
    assert code == 0
    assert_as_susie_r(table, "two")
    loaded = mx.load(out)
    assert loaded.table["credible_set"].drop_nulls().unique().sort().to_list() == [1, 2]
    assert "credible set 2" in (out / "figures" / "regional-1.svg").read_text()


def resampled_loci(folder, strongest, count, seed):
    """A GWAS of many loci with two causal variants, a panel of 503, and the causal variants."""
    random = np.random.default_rng(seed)
    pairs = [random.choice(len(COUNTS), 2, replace=False) for _ in range(count)]
    each = [
        loci.study(COUNTS, {a: strongest, b: 11}, seed + k, k) for k, (a, b) in enumerate(pairs)
    ]
    counts = np.vstack([COUNTS[:, random.integers(500, size=503)] for _ in pairs])
    causal = {rows["rsid"][int(k)] for rows, own in zip(each, pairs, strict=True) for k in own}
    return pl.concat(each), loci.write_panel(folder / "many", counts, pl.concat(each)), causal


@pytest.mark.parametrize(
    ("strongest", "least_power"), [pytest.param(17, 0.85, marks=pytest.mark.slow), (50, 0.6)]
)
def test_a_small_panel_gives_few_false_signals(tmp_path, strongest, least_power):
    gwas, stem, causal = resampled_loci(tmp_path, strongest, 30, 7)
    result = mx.finemap(gwas, ld_panel=stem)
    found = [set(each) for each in sets_of(result)]
    assert len(result.loci) == 30
    assert np.mean([bool(each & causal) for each in found]) >= 0.9
    assert len(causal & set().union(*found)) >= least_power * len(causal)
    assert (result.loci["status"] == "ok").mean() >= 0.9


def test_a_matrix_from_a_panel_of_unknown_size_gives_no_false_signal():
    other = np.corrcoef(COUNTS[:, np.random.default_rng(0).integers(500, size=503)])
    result = mx.finemap(loci.study(COUNTS, {60: 50}, 3), ld=other)
    assert ["rs61" in each for each in sets_of(result)] == [True]
    assert "ld-error-allowed-for" in result.findings["code"]


@pytest.mark.slow
def test_loci_come_from_a_scan_or_from_its_leads(tmp_path):
    gwas, stem, _ = resampled_loci(tmp_path, 17, 3, 1)
    other = gwas.with_columns(beta=pl.col("beta").shuffle(1) / 20)
    files = saved(gwas, tmp_path / "a.tsv"), saved(other, tmp_path / "b.tsv")
    mx.scan(*files, correlation=np.eye(2), out=tmp_path / "scan")
    expected = mx.finemap(files[0], ld_panel=stem)
    for result in (
        mx.finemap(*files, leads=tmp_path / "scan", ld_panel=stem),
        mx.finemap(tmp_path / "scan", ld_panel=stem),
    ):
        assert result.loci["trait"].to_list() == ["a"] * 3 + ["b"] * 3
        assert sets_of(result) == sets_of(expected)
    one = mx.finemap(files[0], region="1:11000000-12000000", ld_panel=stem).table
    same = expected.table.filter(pl.col("position").is_between(11e6, 12e6))
    assert one["pip"].to_list() == pytest.approx(same["pip"].to_list(), abs=1e-9)
    assert mx.finemap(files[1], ld_panel=stem).findings["code"][-1] == "no-loci"


def test_a_flipped_variant_is_named_and_makes_no_signal(tmp_path):
    proxy = TWO["rsid"][int(np.argsort(-np.abs(LD[60]))[3])]
    flipped = TWO.with_columns(beta=pl.when(rsid=proxy).then(-pl.col("beta")).otherwise("beta"))
    result = mx.finemap(flipped, ld_panel=panel(tmp_path))
    assert_as_susie_r(result.table, "two")
    assert proxy in result.findings.filter(code="ld-signs")["message"].item()


def test_squared_or_foreign_ld_is_never_ok():
    for ld in (LD**2, np.corrcoef(loci.population(240, seed=5))):
        assert (mx.finemap(STUDIES["huge"], ld=ld).table["status"] != "ok").all()
    assert "ld-squared" in mx.finemap(TWO, ld=LD**2).findings.filter(severity="doubt")["code"]


def test_a_lead_that_the_panel_lacks_is_a_doubt(tmp_path):
    counts = np.where((np.abs(LD[60]) > 0.9)[:, None], 0, COUNTS).astype(np.int8)
    result = mx.finemap(TWO, ld_panel=panel(tmp_path, counts))
    assert "lead-variant-lost" in result.findings.filter(severity="doubt")["code"]
    assert result.table.filter(variant="rs61").select("pip", "credible_set").row(0) == (None, None)


def test_a_proxy_for_a_weaker_signals_lost_variant_is_a_doubt():
    gwas = loci.study(COUNTS, {60: 17, 196: 11}, 0)

    def doubts_without(variant, rows=gwas):
        ld = named_matrix().drop(f"rs{variant + 1}_A_G").filter(np.arange(240) != variant)
        return mx.finemap(rows, ld=ld).findings.filter(severity="doubt")["message"].to_list()

    [message] = doubts_without(196)
    assert "no LD for rs197" in message and "rs200 may be only its proxy" in message
    # The strong signal's own proxy is stronger than the weak signal too, and must not count.
    proxy = int(np.argsort(-np.abs(LD[60]))[1])
    assert abs(LD[60, proxy]) * 17 > 12
    assert not doubts_without(proxy)
    # Only its frequency tells it from a twin of the weak signal's lead.
    [message] = doubts_without(proxy, gwas.drop("eaf"))
    assert f"no LD for rs{proxy + 1}" in message


def test_a_sure_lead_with_an_equal_that_has_no_ld_is_a_doubt():
    gwas = loci.study(COUNTS, {60: 30, 196: 11}, 0)
    whole = mx.finemap(gwas, ld=named_matrix()).table
    assert whole.filter(variant="rs197")["pip"].item() > 0.9 and (whole["status"] == "ok").all()
    # Given its LD, a copy would take half of the probability.
    copy = gwas[196].with_columns(rsid=pl.lit("rs999"), position=pl.col("position") + 1)
    result = mx.finemap(pl.concat([gwas, copy]), ld=named_matrix())
    status = result.table.filter(variant="rs197")["status"].item()
    assert "no LD for rs999" in status and "rs197 may be only its proxy" in status


def with_half_the_sample(variants, seed=0):
    """One signal, at variant 60, from two cohorts of which the second lacks these variants."""
    a, b = (loci.study(COUNTS, {60: 25}, 2 * seed + k) for k in (0, 1))
    both = pl.Series(~np.isin(np.arange(len(a)), variants))
    return a.with_columns(
        beta=pl.when(both).then((a["beta"] + b["beta"]) / 2).otherwise("beta"),
        se=pl.when(both).then(a["se"] / 2**0.5).otherwise("se"),
        n=pl.when(both).then(2 * loci.N).otherwise("n"),
    )


def test_smaller_samples_make_no_signal_and_hide_none_unnoticed(tmp_path):
    stem = panel(tmp_path)
    result = mx.finemap(with_half_the_sample(np.arange(1, 240, 3)), ld_panel=stem)
    assert ["rs61" in each for each in sets_of(result)] == [True]
    assert (result.table["status"] == "ok").all()
    for seed in range(4):
        result = mx.finemap(with_half_the_sample([60], seed), ld_panel=stem)
        is_right = ["rs61" in each for each in sets_of(result)] == [True]
        assert is_right or "uneven-sample-size" in result.findings["code"]


def test_a_region_over_the_limit_is_refused_but_among_many_only_it_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(correlations, "MOST_VARIANTS", 239)
    gwas, stem, _ = resampled_loci(tmp_path, 17, 2, 1)
    with pytest.raises(mx.InputError, match="the limit is 239"):
        mx.finemap(gwas, region="1:1-2000000", ld_panel=stem)
    result = mx.finemap(gwas[1:], ld_panel=stem)
    assert result.loci["n_variants"].to_list() == [239, 0]
    assert result.incomplete


def test_options_that_cannot_apply_are_refused():
    for options in ({}, {"ld": LD, "ld_panel": "p"}, {"ld": LD, "window_kb": 5}):
        with pytest.raises(mx.InputError, match="--ld"):
            mx.finemap(TWO, **options)
