"""Scans by models of people, against regressions and integrals that are done here."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from bed_reader import to_bed
from polars.testing import assert_frame_equal
from scipy import optimize, special, stats

import mendelax as mx
from mendelax import priors
from mendelax.plugins.scan.fits import scanner

PEOPLE, VARIANTS, HIT = 2000, 60, 7
EXAMPLES = Path(__file__).parents[4] / "examples"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Variant 0 is monomorphic, 1 is never called, 2 follows a covariate, and 3 has gaps."""
    random, folder = np.random.default_rng(1), tmp_path_factory.mktemp("study")
    age, site = random.normal(50, 10, PEOPLE), random.choice(["x", "y"], PEOPLE)
    frequency = np.where(np.arange(VARIANTS) == HIT, 0.4, random.uniform(0.05, 0.95, VARIANTS))
    g = random.binomial(2, frequency, (PEOPLE, VARIANTS)).astype(float)
    g[:, 2] = random.binomial(2, np.where(site == "y", 0.7, 0.2))
    g[:, 0], g[:, 1], g[:60, 3] = 2, np.nan, np.nan
    risk = 0.04 * (age - 50) + 0.7 * (site == "y") + 0.6 * g[:, HIT]
    exposure, ids = random.normal(size=PEOPLE), [f"p{k}" for k in range(PEOPLE)]
    variants = {
        "sid": [f"rs{k}" for k in range(VARIANTS)],
        "chromosome": ["7"] * VARIANTS,
        "bp_position": 20_000 * np.arange(1, VARIANTS + 1),
    }
    to_bed(folder / "g.bed", g, properties=variants | {"iid": ids})
    ill = (random.random(PEOPLE) < special.expit(risk - 2)).astype(int)
    y = 0.2 * g[:, HIT] * (1 + exposure) + 0.01 * age + random.normal(size=PEOPLE)
    life = 900 * random.exponential(np.exp(-risk / 2)) ** 0.5
    columns = {"ill": ill + 1, "y": y, "exposure": exposure}
    columns |= {"time": np.minimum(life, 900), "event": (life < 900).astype(int)}
    pheno = pl.DataFrame({"IID": ids, **columns})
    covar = pl.DataFrame({"IID": ids, "age": age, "site": site})
    covariates = np.column_stack([age, site == "y"])
    base = np.column_stack([np.ones(PEOPLE), covariates])
    filled = np.where(np.isnan(g), base @ np.linalg.lstsq(base[60:], g[60:, 3:4])[0], g)

    def scan(model="logistic", pheno=pheno, **options):
        options = {"covar": covar, "traits": "ill" if model == "logistic" else None} | options
        return mx.scan(genotypes=folder / "g", pheno=pheno, model=model, **options)

    return SimpleNamespace(**locals(), result=scan())


def logistic_fit(design, ill, prior):
    """The mode, its covariance and Laplace's evidence, under normal priors of these precisions."""
    mode = np.zeros(design.shape[1])
    for _ in range(20):
        risk = special.expit(design @ mode)
        precision = design.T * (risk * (1 - risk)) @ design + np.diag(prior)
        mode += np.linalg.solve(precision, design.T @ (ill - risk) - prior * mode)
    height = stats.bernoulli.logpmf(ill, risk).sum() - prior @ mode**2 / 2
    evidence = height + (np.log(prior).sum() - np.linalg.slogdet(precision)[1]) / 2
    return mode, np.linalg.inv(precision), evidence, height


def test_a_stray_code_does_not_hide_plinks_coding_of_a_disease(study):
    coded, blank = study.pheno.clone(), study.pheno.clone()
    coded[[3, 30], "ill"], coded[[4, 40], "ill"], blank[[3, 30, 4, 40], "ill"] = -999, 0, None
    assert_frame_equal(study.scan(pheno=coded).table, study.scan(pheno=blank).table)


def test_logistic_matches_a_whole_regression_at_every_variant(study):
    base = np.column_stack([np.ones(PEOPLE), stats.zscore(study.covariates)])
    null, table = logistic_fit(base, study.ill, np.full(3, 0.01)), study.result.table
    for variant in range(2, VARIANTS):
        design, row = (
            np.column_stack([study.filled[:, variant], base]),
            table.row(variant, named=True),
        )
        mode, covariance, evidence, _ = logistic_fit(design, study.ill, np.array([1, *[0.01] * 3]))
        se = covariance[0, 0] ** 0.5
        assert row["effect_estimate"] == pytest.approx(mode[0], abs=0.02 * se)
        assert row["effect_se"] == pytest.approx(se, rel=0.01)
        assert row["effect_upper"] == pytest.approx(mode[0] + 1.96 * se, abs=0.06 * se)
        assert row["log10_bf"] == pytest.approx((evidence - null[2]) / np.log(10), abs=0.01)
        ratio = 2 * (logistic_fit(design, study.ill, np.array([1e-9, *[0.01] * 3]))[3] - null[3])
        assert row["neg_log10_p"] == pytest.approx(-np.log10(stats.chi2.sf(ratio, 1)), 0.03, 0.02)
    assert table["status"].to_list() == ["monomorphic", "too few people", *["ok"] * (VARIANTS - 2)]
    assert table["n"][3] == PEOPLE - 60
    assert table.filter(sampler="importance")["variant"].to_list() == [f"rs{HIT}"]
    assert study.result.leads["variant"].to_list() == [f"rs{HIT}"]


def test_every_coding_and_unit_gives_the_same(study):
    recoded = study.pheno.select("IID", disease=pl.col("ill") - 1).reverse()
    covar = study.covar.with_columns(age=1900 + pl.col("age") / 1000)
    assert_frame_equal(
        study.scan(pheno=recoded, covar=covar, traits=None).table, study.result.table, abs_tol=1e-3
    )


def test_shards_and_a_saved_result(study, tmp_path, monkeypatch):
    monkeypatch.setattr(scanner, "_STRETCH_SIZE", 16)
    monkeypatch.setattr(scanner, "_CHUNK_SIZE", 16)
    assert study.scan(out=tmp_path, shard="1/2").chunks == 2
    study.scan(out=tmp_path)
    again = mx.load(tmp_path)
    assert_frame_equal(again.table, study.result.table, abs_tol=1e-5)
    assert set(again.tables) == {"results", "leads", "findings"}
    assert "effect_estimate" in (tmp_path / "report.html").read_text()


class TwoEffects(mx.Model):
    """Everything is normal, so that the posterior and the evidence have closed forms."""

    columns = ("genotype", "y", "exposure", "covariates")

    def parameters(self, data):
        return {"b": priors.Normal(0, 0.3).expand([3]), "slopes": priors.Normal(0, 1).expand([2])}

    def log_likelihood(self, p, row):
        terms = jnp.array([1, row["genotype"], row["genotype"] * row["exposure"]])
        return -((row["y"] - p["b"] @ terms - row["covariates"] @ p["slopes"]) ** 2) / 2

    def derived(self, p, data):
        return {"ratio": jnp.exp(p["b"][1])}


def normal_fit(design, y, prior):
    precision = design.T @ design + np.diag(prior)
    mean = np.linalg.solve(precision, design.T @ y)
    height = mean @ precision @ mean / 2
    evidence = height + (np.log(prior).sum() - np.linalg.slogdet(precision)[1]) / 2
    return mean, np.diag(np.linalg.inv(precision)) ** 0.5, evidence, height


def test_a_model_with_two_effects_matches_its_closed_form(study, unoptimised):
    table, base = study.scan(TwoEffects).table, np.column_stack([np.ones(PEOPLE), study.covariates])
    prior = np.array([0.3**-2] * 3 + [1, 1])
    null = normal_fit(base, study.y, prior[2:])
    for variant in (2, 3, HIT, 20):
        g, row = study.filled[:, variant], table.row(variant, named=True)
        design = np.column_stack([g, g * study.exposure, base])
        mean, se, evidence, _ = normal_fit(design, study.y, prior)
        close = 0.04 if variant == HIT else 1e-4
        for k, name in enumerate(("b[2]", "b[3]")):
            assert row[f"{name}_estimate"] == pytest.approx(mean[k], abs=close * se[k])
            assert row[f"{name}_se"] == pytest.approx(se[k], rel=close)
        assert np.log(row["ratio_lower"]) == pytest.approx(mean[0] - 1.96 * se[0], abs=0.05 * se[0])
        assert row["log10_bf"] == pytest.approx((evidence - null[2]) / np.log(10), abs=close / 4)
        ratio = 2 * (normal_fit(design, study.y, np.r_[1e-9, 1e-9, prior[2:]])[3] - null[3])
        assert row["neg_log10_p"] == pytest.approx(ratio / 2 / np.log(10), rel=1e-3)
    assert "b[1]_estimate" not in table.columns


class Skewed(mx.Model):
    """One effect, which is positive."""

    columns = ("genotype", "y")

    def parameters(self, data):
        return {"effect": priors.HalfCauchy(0.1)}

    def log_likelihood(self, p, row):
        return -((row["y"] - 0.7 - p["effect"] * row["genotype"]) ** 2) / 2


@pytest.mark.slow
def test_a_chosen_sampler_draws_every_parameter_of_the_hits_and_agrees(study):
    found = study.scan(sampler="smc").table
    assert found.filter(sampler="smc")["variant"].to_list() == [f"rs{HIT}"]
    assert found["log10_bf"][HIT] == pytest.approx(study.result.table["log10_bf"][HIT], abs=0.1)
    same = ["effect_estimate", "effect_se", "effect_lower", "status"]
    assert_frame_equal(found[same], study.result.table[same], abs_tol=0.015)


@pytest.mark.slow
def test_a_posterior_that_is_not_normal_is_sampled(study):
    result = study.scan(Skewed, covar=None)
    grid = np.exp(np.linspace(-16, 2, 4000))
    for variant in range(2, 20):
        g, row = study.g[:, variant], result.table.row(variant, named=True)
        g = np.nan_to_num(g, nan=np.nanmean(g))
        ratios = grid * (g @ (study.y - 0.7)) - grid**2 * (g @ g) / 2
        weights = np.exp(ratios) * stats.halfcauchy.pdf(grid, scale=0.1) * np.gradient(grid)
        assert row["status"] == "ok"
        assert row["log10_bf"] == pytest.approx(np.log10(weights.sum()), abs=0.06)
        mean = np.average(grid, weights=weights)
        sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        assert row["effect_estimate"] == pytest.approx(mean, abs=0.3 * sd)
    assert set(result.table["sampler"]) - {"laplace", None}


@pytest.mark.slow
def test_the_survival_example_matches_a_weibull_fit(study):
    table = study.scan("survival", plugins=EXAMPLES / "survival.py").table
    time, event = study.pheno["time"].to_numpy() / 900, study.pheno["event"].to_numpy()

    def fit(design):
        def loss(x):
            curve = stats.weibull_min(np.exp(x[0]), scale=np.exp(-design @ x[1:] / np.exp(x[0])))
            return -np.where(event, curve.logpdf(time), curve.logsf(time)).sum()

        return optimize.minimize(loss, np.zeros(design.shape[1] + 1))

    base = np.column_stack([np.ones(PEOPLE), stats.zscore(study.covariates)])
    for variant in (2, HIT, 20, 30):
        found, row = (
            fit(np.column_stack([study.g[:, variant], base])),
            table.row(variant, named=True),
        )
        assert row["effect_estimate"] == pytest.approx(found.x[1], abs=0.05 * row["effect_se"])
        p = stats.chi2.sf(2 * (fit(base).fun - found.fun), 1)
        assert row["neg_log10_p"] == pytest.approx(-np.log10(p), 0.01, 0.01)


@pytest.mark.slow
def test_the_interaction_example_finds_its_variant(study):
    result = study.scan("interaction", plugins=EXAMPLES / "interaction.py", traits="y")
    (row,) = result.leads.iter_rows(named=True)
    assert row["variant"] == f"rs{HIT}"
    assert row["interaction_lower"] < 0.2 / study.y.std() < row["interaction_upper"]
    others = result.table.filter(~pl.col("lead"))["neg_log10_p"].drop_nulls().to_numpy()
    assert stats.kstest(10**-others, "uniform").pvalue > 0.01


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_logistic_agrees_with_plink2(study, tmp_path):
    study.pheno["IID", "ill"].write_csv(tmp_path / "pheno", separator="\t")
    study.covar.write_csv(tmp_path / "covar", separator="\t")
    tables = "--pheno pheno --covar covar --glm hide-covar omit-ref --covar-variance-standardize"
    command = ["plink2", "--bfile", study.folder / "g", *tables.split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    theirs = pl.read_csv(next(tmp_path.glob("*.glm.*")), separator="\t", null_values="NA")[2:]
    ours, se = study.result.table[2:], theirs["LOG(OR)_SE"]
    assert ((ours["effect_estimate"] - theirs["OR"].log()) / se).abs().max() < 0.08
    np.testing.assert_allclose(ours["effect_se"], se, rtol=0.03)
    np.testing.assert_allclose(ours["neg_log10_p"], -theirs["P"].log10(), 0.03, 0.03)


@pytest.mark.slow
def test_a_cluster_gives_the_same(study):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=1, dashboard_address=None) as cluster:
        assert_frame_equal(
            study.scan(scheduler=cluster.scheduler_address).table, study.result.table
        )


class Coded(mx.Model):
    columns = ("genotype", "y")

    coding: str = "additive"

    def parameters(self, data):
        effect = priors.Flat() if self.coding == "flat" else priors.Normal(0, 1)
        return {"mean": priors.Normal(0, 1), "effect": effect, "dominance": priors.Normal(0, 1)}

    def log_likelihood(self, p, row):
        g = row["genotype"]
        additive = g - 1 if self.coding == "centred" else g
        return -(
            (row["y"] - p["mean"] - p["effect"] * additive - p["dominance"] * g * (2 - g)) ** 2
        )


@pytest.mark.slow
@pytest.mark.parametrize(("coding", "words"), [("flat", "flat prior"), ("centred", "drop out")])
def test_a_model_with_no_null_or_no_bayes_factor_is_refused(study, coding, words):
    with pytest.raises(mx.InputError, match=words):
        study.scan(Coded(coding), covar=None)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"traits": None}, "missing-column"),
        ({"traits": "ill,event"}, "missing-column"),
        ({"traits": "y"}, "not-binary"),
        ({"empirical_bayes": "discovered"}, "bad-option"),
        ({"settings": {"sigma": 0.1}}, "unknown-setting"),
    ],
)
def test_what_logistic_cannot_take_is_refused(study, options, code):
    with pytest.raises(mx.InputError) as refusal:
        study.scan(**options)
    assert refusal.value.code == code


def test_a_covariate_that_is_the_genotype_gives_a_status(study):
    covar = study.covar.with_columns(age=study.g[:, HIT])
    assert study.scan(covar=covar).table["status"][HIT] == "the covariates determine the genotype"


def test_a_binary_trait_gets_the_score_test_by_default(study):
    table = study.scan(None, traits="y,ill").table
    np.testing.assert_allclose(
        table["neg_log10_p_ill"][2:], study.result.table["neg_log10_p"][2:], 0.002, 0.02
    )
    assert (table["z_ill"] * study.result.table["effect_estimate"]).min() >= 0


def numpyro_logistic(genotype, ill, covariates):
    import numpyro

    effect = numpyro.sample("effect", priors.Normal(0, 1))
    others = numpyro.sample("others", priors.Normal(0, 10).expand([3]))
    scaled = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0)
    log_odds = others[0] + scaled @ others[1:] + effect * genotype
    numpyro.sample("seen", priors.Bernoulli(logits=log_odds), obs=ill)


@pytest.mark.slow
def test_a_numpyro_function_is_scanned_like_the_built_in_model(study):
    found = study.scan(mx.from_numpyro(numpyro_logistic)).table
    same = ["log10_bf", "effect_estimate", "effect_se", "status", "lead"]
    assert_frame_equal(found[same], study.result.table[same], abs_tol=0.005)


class BySite(mx.Model):
    columns = ("genotype", "y", "site")
    groups = ("site",)

    def parameters(self, data):
        each = priors.PerGroup("site", priors.Normal(0, 1))
        return {"effect": each, "mean": each}

    def log_likelihood(self, p, row):
        site = row["site"]
        return -((row["y"] - p["mean"][site] - p["effect"][site] * row["genotype"]) ** 2) / 2


@pytest.mark.slow
@pytest.mark.parametrize("table", ["pheno", "covar"])
def test_an_effect_for_each_group(study, table):
    pheno = study.pheno.with_columns(site=study.site)
    options = {"pheno": pheno, "covar": None} if table == "pheno" else {"covariates": "site"}
    result = study.scan(BySite, **options)
    for name in ("x", "y"):
        own = study.site == name
        design = np.column_stack([study.g[own, 20], np.ones(own.sum())])
        wanted = normal_fit(design, study.y[own], np.ones(2))[0][0]
        assert result.table[f"effect[{name}]_estimate"][20] == pytest.approx(wanted, abs=1e-5)


def test_logistic_gives_odds_ratios(study):
    table = study.result.table
    ratios = table["odds_ratio", "or_lower", "or_upper"].to_numpy()
    logs = table["effect_estimate", "effect_lower", "effect_upper"].to_numpy()
    np.testing.assert_allclose(np.log(ratios), logs, atol=1e-12)


def test_covariates_that_would_mislead_are_refused(study):
    with pytest.raises(mx.InputError, match="not be adjusted for age"):
        study.scan(Skewed)
    with pytest.raises(mx.InputError, match="covariates determine ill"):
        study.scan(covar=study.pheno)


def test_calls_that_the_trait_decides_are_flagged_or_left_out(study, tmp_path):
    """Variant 2 lacks half of one site, and the hit half of the controls."""
    g, half = study.g.copy(), np.arange(PEOPLE) % 2 == 0
    g[half & (study.site == "y"), 2] = g[half & (study.ill == 0), HIT] = np.nan
    to_bed(tmp_path / "g.bed", g, properties=study.variants | {"iid": study.ids})
    inputs = {"genotypes": tmp_path / "g", "pheno": study.pheno, "covar": study.covar}
    default = mx.scan(**inputs, traits="ill,y").table
    called = ~np.isnan(g[:, HIT])
    alone = study.scan(pheno=study.pheno.filter(called), model=None, traits="ill,y").table
    assert default["neg_log10_p_ill"][HIT] == pytest.approx(alone["neg_log10_p_ill"][HIT], 1e-3)
    table = mx.scan(**inputs, traits="ill", model="logistic").table
    assert table["status"][HIT].startswith("missing calls depend on the trait")
    assert table["status"][3] == "ok"
    called = ~np.isnan(g[:, 2])
    design = np.column_stack([g[:, 2], np.ones(PEOPLE), stats.zscore(study.covariates)])
    mode, covariance, *_ = logistic_fit(design[called], study.ill[called], np.r_[1, [0.01] * 3])
    assert table["effect_estimate"][2] == pytest.approx(mode[0], abs=0.01)
    assert table["effect_se"][2] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.02)


class Height(mx.Model):
    columns = ("genotype", "y")

    def parameters(self, data):
        return {
            "effect": priors.Normal(0, 1),
            "mean": priors.Normal(0, 5),
            "sd": priors.LogNormal(0, 2),
        }

    def log_likelihood(self, p, row):
        mean = p["mean"] + p["effect"] * row["genotype"]
        return priors.Normal(mean, p["sd"]).log_prob(row["y"])


@pytest.mark.slow
@pytest.mark.parametrize(("mean", "sd", "sound"), [(1, 1, 58), (170, 10, 0), (5000, 100, 0)])
def test_no_variant_is_ok_if_it_makes_up_for_the_intercepts_prior(study, mean, sd, sound):
    y = np.random.default_rng(2).normal(mean, sd, PEOPLE)
    table = study.scan(Height, study.pheno.with_columns(y=y), covar=None).table
    ok = np.flatnonzero(table["status"] == "ok")
    assert len(ok) >= sound
    for variant in ok:
        design = np.column_stack([study.filled[:, variant], np.ones(PEOPLE)])
        wanted, se, *_ = normal_fit(design / sd, y / sd, np.array([1, 1e-9]))
        close = 0.7 if mean > 1 else 0.1
        assert table["effect_estimate"][int(variant)] == pytest.approx(wanted[0], abs=close * se[0])


@pytest.mark.slow
def test_a_grade_that_looks_like_a_disease_is_in_doubt(study):
    pheno = study.pheno.with_columns(y=np.arange(PEOPLE) % 3)
    assert study.scan(Height, pheno, covar=None).table["status"][HIT].startswith("the many zeros")
