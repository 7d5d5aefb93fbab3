"""The quick tests share one shape of data, as each is a long compilation."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import mendelax as mx
from mendelax.plugins.direction.model import SPIV
from mendelax.runtime.fitting import Fitter
from tests.plugins.direction.cohorts import PAPER_LIKE, arrays, cohort

AS_GIVEN = PAPER_LIKE | {"standardise": False}


def direction(table, **options):
    return mx.direction(table, "biomarker", "disease", **options)


@pytest.mark.parametrize(
    ("truth", "correlation"),
    [
        *(("causal", 0), ("reverse", 0), ("confounded", 0), ("causal", 0.5), ("reverse", 0.5)),
        # This one is retried with more particles, which is another compilation.
        pytest.param("confounded", 0.5, marks=pytest.mark.slow),
    ],
)
def test_strong_instruments_show_the_truth(truth, correlation):
    result = direction(cohort(truth, correlation=correlation))
    assert result.verdict == truth, result.reason
    assert result.table["probability"].sum() == pytest.approx(1)


def test_effects_both_ways_give_no_one_way_verdict():
    result = direction(cohort("both"))
    assert result.verdict == "undetermined" and "both ways" in result.reason
    assert ["both ways" in status for status in result.table["status"]] == [True, True, False]
    assert set(result.findings.filter(severity="doubt")["code"]) == {"effects-both-ways"}


def test_idle_predictors_show_nothing():
    noise = np.random.default_rng(1).normal(size=(8, 800))
    table = cohort() | {f"g{j + 1}": values for j, values in enumerate(noise)}
    assert direction(table).verdict == "undetermined"


def test_units_and_coding_carry_through():
    table = cohort()
    plain = direction(table).table
    changed = table | {"biomarker": 50 + 10 * table["biomarker"], "disease": 2 - table["disease"]}
    other = direction(changed, case=1).table
    np.testing.assert_allclose(
        other["estimate"].to_numpy() * [10, 0.1, 1], plain["estimate"], atol=0.03
    )
    np.testing.assert_allclose(
        other["log_evidence"] + 800 * np.log(10), plain["log_evidence"], atol=0.4
    )
    assert plain["lower"][0] < -0.9 < plain["upper"][0] < 0


def test_a_result_is_plain_data(tmp_path):
    result = direction(cohort(), out=tmp_path / "run")
    result.save(tmp_path / "copy")
    page = (tmp_path / "run/report.html").read_text()
    for other in (mx.load(tmp_path / "copy"), pickle.loads(pickle.dumps(result))):
        assert (other.verdict, other.reason, other.report()) == ("causal", result.reason, page)
        assert all(other.tables[name].equals(table) for name, table in result.tables.items())


def test_a_fit_that_fails_under_the_second_prior_reaches_the_printed_status(monkeypatch):
    def failing_last(self, sets):
        results = run(self, sets)
        results.flag(np.array([5]), "low-ess", "ESS below 400")
        return results

    run = Fitter.run
    monkeypatch.setattr(Fitter, "run", failing_last)
    result = direction(cohort())
    assert result.table["status"].to_list() == ["ok", "ok", "ESS below 400, under another prior"]
    doubts = result.findings.filter(severity="doubt")
    assert doubts["code", "concerns"].rows() == [("low-ess", "M6, under prior 2")]
    assert result.verdict == "undetermined"


def test_a_verdict_that_the_default_analysis_contradicts_is_flagged():
    # Neither model has a confounder, so one of them must explain the association by a link.
    result = direction(cohort("confounded"), models="M2,M3")
    assert result.verdict == "undetermined"
    assert result.findings.filter(severity="doubt")["code"].to_list() == ["default-disagrees"]
    assert all("another verdict (confounded)" in status for status in result.table["status"])


def test_the_criteria_count_the_parameters():
    row = direction(cohort(), models="M2", settings=PAPER_LIKE).table.row(0, named=True)
    assert row["pd"] == pytest.approx(2 * 9 + 1, abs=2)
    assert -2 * row["elpd_loo"] == pytest.approx(row["dic"], abs=5)
    assert row["verdict"] == "undetermined"


def test_the_command_writes_its_tables_and_report(command, tmp_path):
    table = cohort("reverse") | {"IID": np.arange(800)}
    table["<b>$level$"] = table.pop("biomarker")
    pl.DataFrame(table).write_csv(path := tmp_path / "cohort.csv")
    roles = "--biomarker", "<b>$level$", "--disease", "disease"
    code, printed, notes = command("direction", path, *roles, "--out", tmp_path / "run")
    assert code == 0
    assert " ".join(printed.columns[:11]) == (
        "model estimate se lower upper log_evidence dic probability verdict ess status"
    )
    assert printed["verdict"].to_list() == ["reverse"] * 3
    assert "took '1' as a case" in notes
    assert pl.read_csv(tmp_path / "run/sweep.tsv", separator="\t").height == 6
    page = (tmp_path / "run/report.html").read_text()
    assert page.count("<svg") == 3
    assert "<b>$level" not in page


@pytest.mark.parametrize("model", ["M2", "M4"])
def test_the_posterior_matches_jags(reference, model):
    folder = reference / "spiv/synthetic"
    expected = json.loads((folder / "small.expected.json").read_text())[model]["posterior"]
    result = direction(folder / "small.csv", models=model, settings=AS_GIVEN)
    ours = {"w": result.table, "u[1]": result.effects.filter(parameter="u", source="g1")}
    for jags in expected:
        mean, sd = ours[jags["variable"]]["estimate", "se"].row(0)
        assert abs(mean - jags["mean"]) < 0.15 * jags["sd"] + jags["mcse_mean"]
        assert sd == pytest.approx(jags["sd"], rel=0.15)


def literal_m4(table):
    """M4's log posterior under `PAPER_LIKE`, by Gauss-Hermite quadrature over each liability."""
    data = arrays(table)
    design = np.column_stack([np.ones(len(data["g"])), data["g"]])
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)

    def log_posterior(point):
        by, w, u = point[0], point[1], point[2:]
        expected = design @ u
        x = (2 * expected + 10 * data["biomarker"]) / 12
        liability = (by + w * x)[:, None] + np.sqrt(0.1 + w**2 / 12) * nodes
        chance = expit((2 * data["disease"][:, None] - 1) * liability) @ weights / weights.sum()
        normal = -((data["biomarker"] - expected) ** 2 / 0.6 + np.log(2 * np.pi * 0.6)).sum() / 2
        prior = -(by**2 + u[0] ** 2) / 200 - np.log(200 * np.pi)
        return np.log(chance).sum() + normal + prior - (np.abs([w, *u[1:]]) + np.log(2)).sum()

    return log_posterior, optimize.minimize(
        lambda x: -log_posterior(x), np.full(design.shape[1] + 2, 0.1)
    )


def test_the_evidence_matches_plain_importance_sampling():
    table = cohort()
    table["biomarker"] = table["biomarker"] / 1.5
    log_posterior, best = literal_m4(table)
    # The optimiser's own Hessian is too rough, and differs between processors. Steps of about a
    # posterior SD smooth over the corners of the priors.
    steps = 0.03 * np.eye(len(best.x))

    def slopes(x):
        return np.array([log_posterior(x + h) - log_posterior(x - h) for h in steps]) / 0.06

    hessian = np.array([slopes(best.x + h) - slopes(best.x - h) for h in steps]) / 0.06
    proposal = stats.multivariate_t(best.x, np.linalg.inv(-hessian), df=8, seed=0)
    points = proposal.rvs(4000)
    log_weights = [*map(log_posterior, points)] - proposal.logpdf(points)
    assert np.exp(2 * logsumexp(log_weights) - logsumexp(2 * log_weights)) > 1000
    expected = logsumexp(log_weights) - np.log(4000)
    found = direction(table, models="M4", settings=AS_GIVEN).table
    assert found["log_evidence"][0] == pytest.approx(expected, abs=0.15)


def tiny():
    rng = np.random.default_rng(3)
    g, z = rng.normal(size=(2, 16))
    x = 0.8 * g + 0.6 * z + 0.7 * rng.normal(size=16)
    return {"biomarker": x, "disease": 0.6 * x - 0.5 * z + 0.4 * rng.normal(size=16), "g1": g}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["M2", "M3"])
def test_the_evidence_of_a_tiny_continuous_case_matches_quadrature(model):
    """Given w, u and wg the traits are jointly normal, intercepts and all."""
    table = tiny()
    observed = np.concatenate([table["biomarker"], table["disease"]])
    axis = np.linspace(-3, 3, 151)
    direct = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    masses = []
    for w in axis:
        total = np.array([[1, 0], [w, 1]] if model == "M2" else [[1, w], [0, 1]])
        own = total @ np.diag([1 / 2, 1 / 10]) @ total.T + np.diag([1 / 10, 0])
        covariance = np.kron(own, np.eye(16)) + np.kron(100 * total @ total.T, np.ones((16, 16)))
        errors = observed - direct @ np.kron(total.T, table["g1"])
        density = stats.multivariate_normal(cov=covariance).logpdf(errors)
        masses.append(logsumexp(density - np.abs(direct).sum(axis=1)) - abs(w) - np.log(8))
    # So strong a predictor is taken for an instrument only if it is named.
    result = direction(table, models=model, predictors="g1", settings=AS_GIVEN)
    found = result.table.row(0, named=True)
    assert found["log_evidence"] == pytest.approx(logsumexp(masses) + 3 * np.log(0.04), abs=0.12)
    mean = np.exp(masses - logsumexp(masses)) @ axis
    assert found["estimate"] == pytest.approx(mean, abs=0.1 * found["se"])


@pytest.mark.slow
def test_map_is_the_optimum():
    table = cohort()
    found = direction(table, models="M4", settings=AS_GIVEN, sampler="map")
    best = literal_m4(table)[1].x
    assert found.table["status"][0] == "ok"
    assert found.table["estimate"][0] == pytest.approx(best[1], abs=1e-3)
    np.testing.assert_allclose(found.effects["estimate"], best[3:], atol=2e-3)


@pytest.mark.slow
def test_m7_has_the_same_evidence_across_seeds(reference):
    path = reference / "spiv/synthetic/paper_size.csv"
    runs = pl.concat(
        direction(path, models="M7", settings=AS_GIVEN, seed=n).table for n in range(8)
    )
    assert (runs["status"] == "ok").all()
    assert np.ptp(runs["log_evidence"].to_numpy()) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("model", ["M7", "M8"])
def test_the_model_passes_the_plugin_checks(model):
    table = cohort(people=64, binary=False)
    data = arrays({name: table[name] for name in ("biomarker", "disease", "g1", "g2")})
    checked = SPIV(model, gam1=2.0, sparsity=0.5, binary=False, criteria=False)
    assert mx.testing.check_model(checked, data).flagged < 20


@pytest.mark.slow
def test_the_verdict_is_mostly_right_and_seldom_wrong():
    table = mx.simulate("direction", replicates=40, settings={"pleiotropy": 0}).table
    assert table["right"].min() >= 0.8
    assert table["wrong"].max() <= 0.05
