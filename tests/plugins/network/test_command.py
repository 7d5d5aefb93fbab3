"""The `network` command on simulated cohorts. They share a shape, and so a compiled program."""

import json
import pickle
from dataclasses import replace
from typing import ClassVar
from xml.etree import ElementTree

import jax
import numpy as np
import polars as pl
import pytest
from scipy import stats

import mendelax as mx
from mendelax.findings import Findings
from mendelax.kernel.density import Density
from mendelax.plugins.network.model import Network
from mendelax.plugins.network.moments_file import read_moments
from mendelax.plugins.network.shift import SHIFTED, EdgeCovariance
from mendelax.samplers.extended import ExtendedGibbs
from tests.plugins.network.support import LOOP, MAP, marginals, moments, people

PAIRS = ~np.eye(3, dtype=bool)


@pytest.fixture(scope="module")
def known():
    return mx.network(**people(), map=MAP)


def is_near(table, truth):
    target, source = (
        table[end].str.slice(1).cast(int).to_numpy() - 1 for end in ("target", "source")
    )
    return (
        np.abs(table["estimate"].to_numpy() - truth[target, source]) < 3.5 * table["se"].to_numpy()
    ).all()


def flagged(table):
    return set(table.filter(pl.col("status") != "ok").select("source", "target").rows())


def test_it_recovers_a_confounded_loop(known):
    assert known.table.columns[:9] == [
        *("source", "target", "probability", "estimate", "se", "lower", "upper", "ess", "status")
    ]
    assert not flagged(known.table) and not known.notes.warnings
    assert (known.matrix("selected") == (LOOP != 0)).all()
    assert is_near(known.table, LOOP) and is_near(known.instruments, MAP)
    assert is_near(known.covariates, np.full((3, 1), 0.5))
    assert is_near(known.total_effects, LOOP + LOOP @ LOOP)
    confounded = known.errors.filter(pl.col("lower") > 0.1, pl.col("trait") != pl.col("other"))
    assert confounded[:, :2].rows() == [("Y1", "Y3")] and known.instruments["in_map"].all()
    assert np.abs(known.matrix("probability") - (LOOP != 0)).mean() < 0.1
    assert known.motif("") == 1
    assert known.motif("Y1>Y2>Y3>Y1") == known.motif(LOOP != 0) > 0.99 > known.motif([("Y2", "Y1")])


def test_the_likelihood_integrates_the_covariates_out():
    data = people(n=20)
    y, x, u = ((each - each.mean(axis=0)) / each.std(axis=0) for each in data.values())

    sets = read_moments(moments(data), None, "corrected", Findings())[0].data_set()
    model = Network(errors="sparse", prior="spike-and-slab").specialise(sets)
    sigma = np.array([[1, 0.1, 0.3], [0.1, 2, 0], [0.3, 0, 1.5]])
    p = {"edge_value": LOOP + np.eye(3), "instrument_value": np.full((3, 2), 0.4)}
    p |= {"error_variances": np.diag(sigma), "error_covariances": np.array([0.1, 0.3, 0])}
    with jax.enable_x64(True):
        found = jax.jit(lambda d: Density(model, d).log_likelihood(p))(sets.unpadded(0, "float64"))
    errors = y - y @ LOOP.T - 0.4 * x @ MAP.T
    expected = stats.matrix_normal.logpdf(errors, None, np.eye(20) + 2 * u @ u.T, sigma)
    assert float(found) == pytest.approx(expected + 20 * np.log(np.linalg.det(np.eye(3) - LOOP)))


def test_units_and_origins_only_rescale_effects(known):
    data, units = people(), np.array([1e6, 1, 1e-4])
    data = {"traits": (data["traits"] + 100) * units} | {
        "instruments": data["instruments"] * 7 + 3,
        "covariates": data["covariates"] * 1e-3 - 50,
    }
    other, ratio = mx.network(**data, map=MAP), units[:, None] / units
    for column in ("estimate", "se", "lower", "upper"):
        assert np.allclose(other.matrix(column) / ratio, known.matrix(column), atol=1e-5)
    assert np.allclose(other.matrix("probability"), known.matrix("probability"), atol=1e-4)


def test_moments_give_what_their_cohort_gives(known):
    assert np.allclose(mx.network(moments=moments(people())).matrix(), known.matrix(), atol=1e-5)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.slow
def test_selection_reports_the_stable_solution_and_names_its_mirror(seed):
    result = mx.network(**people(seed), seed=seed)
    assert not flagged(result.table) and is_near(result.table, LOOP)
    assert (result.matrix("selected") <= (LOOP != 0)).all()
    assert (result.instruments.filter("selected").height, result.settings["stable"]) == (6, True)
    whole_loop = result.matrix("selected").sum() == 3
    assert any("mirrored" in remark for remark in result.notes.remarks) == whole_loop


def test_a_trait_without_instruments_flags_what_it_leaves_open():
    lacking = MAP * [[1], [1], [0]]
    chain = LOOP * [[0], [1], [1]]
    result = mx.network(**people(edges=chain, effects=lacking), map=lacking)
    # Y3's own edges are open, and so is that from its parent Y2, which they could stand in for.
    assert flagged(result.table) == {("Y3", "Y1"), ("Y3", "Y2"), ("Y2", "Y1"), ("Y1", "Y2")}
    assert "Y3 has no instrument of its own" in result.table.filter(source="Y3")["status"][0]
    assert flagged(result.total_effects) == {("Y3", "Y1"), ("Y3", "Y2")}
    assert is_near(result.table.filter(status="ok"), chain)


@pytest.mark.slow
def test_edges_that_the_sparse_prior_shifts_are_flagged_and_not_selected():
    data = people(2, edges=0 * LOOP, effects=0.2 * MAP, confounding=(0.6, 0.6, 0.6))
    default = mx.network(**data, map=MAP)
    assert not flagged(default.table) and not default.table["selected"].any()
    result = mx.network(**data, map=MAP, preset="published")
    assert result.table.filter(pl.col("lower") > 0).height
    assert not result.table["selected"].any()
    for table in (result.table, result.total_effects):
        assert all(SHIFTED in status for status in table["status"])


def test_the_edges_covariance_is_that_of_two_stage_least_squares():
    def edges(seed):
        y, x, u = people(seed, n=1000).values()
        given = np.hstack([x, u])
        fitted = given @ np.linalg.lstsq(given, y)[0]
        designs = (np.hstack([fitted[:, PAIRS[i]], x[:, MAP[i] > 0], u]) for i in range(3))
        return np.ravel([np.linalg.lstsq(d, y[:, i])[0][:2] for i, d in enumerate(designs)])

    data = read_moments(moments(people()), None, "corrected", Findings())[0]
    sd = data.sd[:3]
    errors = (np.eye(3) + np.outer([1, 0, 1], [1, 0, 1])) / np.outer(sd, sd)
    seen = np.cov(np.transpose([edges(seed) for seed in range(600)] * (sd / sd[:, None])[PAIRS]))
    found = EdgeCovariance(replace(data, n=1000), MAP > 0, errors)
    whole = [found.times(unit.reshape(3, 3))[PAIRS] for unit in np.eye(9)[PAIRS.ravel()]]
    assert np.diag(whole) == pytest.approx(found.se[PAIRS] ** 2)
    assert np.abs((whole - seen) / np.outer(found.se[PAIRS], found.se[PAIRS])).max() < 0.2


def test_an_instrument_that_acts_outside_the_map_is_found_and_makes_no_edge():
    threes = np.repeat(np.eye(3), 3, axis=1)
    effects = 0.3 * threes
    effects[2, 0] = 0.3
    result = mx.network(**people(n=40_000, effects=effects), map=threes)
    assert not flagged(result.table) and (result.matrix("selected") == (LOOP != 0)).all()
    assert is_near(result.table, LOOP) and is_near(result.instruments, effects)
    assert result.instruments.filter(in_map=False)[:, :2].rows() == [("X1", "Y3")]
    assert "X1 on Y3" in result.findings.filter(code="pleiotropic-instruments")["message"][0]
    assert "Effects outside the map" in result.report()


def test_a_strict_map_that_the_data_reject_is_in_every_status():
    effects = MAP + 0.3 * np.outer([0, 0, 1], [1, 0, 0, 0, 0, 0])
    result = mx.network(**people(effects=effects), map=MAP, preset="published")
    assert all("reject the map: other instruments act on Y3" in s for s in result.table["status"])


def test_an_absent_edge_has_the_interval_of_two_stage_least_squares():
    data = people(edges=0 * LOOP, confounding=(0, 0, 0))
    y, x, u = (each - each.mean(axis=0) for each in data.values())
    fitted = (given := np.hstack([x, u])) @ np.linalg.lstsq(given, y[:, 0])[0]
    design = np.column_stack([fitted, x[:, 2:4], u])
    se = np.linalg.inv(design.T @ design)[0, 0] ** 0.5
    row = mx.network(**data, map=MAP).table.row(0, named=True)
    assert row["probability"] < 0.1 and row["se"] == pytest.approx(se, rel=0.1)
    assert row["estimate"] == pytest.approx(np.linalg.lstsq(design, y[:, 1])[0][0], abs=0.3 * se)


def test_a_flawed_cohort_is_weighted_and_used_whole():
    data, rng = people(n=12_000), np.random.default_rng(1)
    chance = np.where(data["traits"][:, :2].sum(axis=1) > 3, 1, 0.2)
    sampled = rng.random(len(chance)) < chance
    data["traits"][rng.random(data["traits"].shape) < 0.1] = np.nan
    data = {role: each[sampled] for role, each in data.items()}
    result = mx.network(**data, weights=1 / chance[sampled], map=MAP)
    assert result.diagnostics["effective_people"] < result.people > 0.99 * sampled.sum()
    assert is_near(result.table, LOOP) and (result.matrix("selected") == (LOOP != 0)).all()


def test_weak_instruments_are_flagged():
    result = mx.network(**people(effects=MAP * [[1], [0.02], [1]]), map=MAP)
    assert all("weak instruments for Y2" in s for s in result.table.filter(source="Y2")["status"])


def test_a_known_map_can_show_an_unstable_network():
    edges = np.array([[0, 1.5, 0], [1.2, 0, 0], [0, 0, 0]])
    result = mx.network(**people(edges=edges), map=MAP)
    assert is_near(result.table, edges)
    assert result.findings.filter(severity="doubt")["code"].to_list() == ["unstable-network"]
    assert len(flagged(result.table)) == len(flagged(result.total_effects)) == 6


def test_chains_that_are_cut_short_are_not_ok():
    result = mx.network(**people(effects=0.1 * MAP), settings={"most_sweeps": 500})
    assert result.diagnostics["least_ess"] < 400
    assert all("ESS below 400" in status for status in result.table["status"])


@pytest.mark.slow
def test_marginal_regressions_are_no_surer_than_their_instruments():
    effects, n = 0.2 * MAP, 20_000
    data = people(n=n, edges=0 * LOOP, effects=effects, confounding=(0, 0, 0), covariate=0)
    result = mx.network(moments=marginals(data))
    # An estimate from the instruments has this error; one from observed covariances, a quarter.
    by_instruments = 1 / np.sqrt(n * (effects[0] ** 2).sum())
    assert (result.matrix("se")[PAIRS] > 0.45 * by_instruments).all()
    assert not result.table["selected"].any() and not flagged(result.table)


def test_a_doubt_about_the_input_is_in_every_status():
    given = moments(people())
    result = mx.network(moments=given | {"Syy": np.triu(given["Syy"]) * (2 - np.eye(3))})
    (message,) = result.findings.filter(severity="doubt", code="asymmetric-moments")["message"]
    for table in (result.table, result.total_effects, result.instruments, result.errors):
        assert set(table["status"]) == {message}


def test_a_result_is_plain_data(tmp_path, known):
    known.save(tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    for other in (mx.load(tmp_path / "run"), pickle.loads(pickle.dumps(known))):
        assert all(other.tables[name].equals(table) for name, table in known.tables.items())
        assert other.report() == page and other.motif("Y1>Y2") == known.motif("Y1>Y2")
        assert np.array_equal(other.draws["A"], known.draws["A"])


def test_every_input_has_a_checksum_and_no_values_are_recorded(tmp_path):
    as_dict = {f"Y{k}": f"X{2 * k - 1},X{2 * k}" for k in (1, 2, 3)}
    record = mx.network(**people(), map=as_dict, out=tmp_path).record
    roles = {each["role"] for each in record["inputs"] if each["sha256"]}
    assert roles == {"traits", "instruments", "covariates", "map"} and not record["options"]


def test_an_outside_sampler_can_run_the_chains():
    class TwoChains(mx.Sampler):
        name: ClassVar[str] = "two"

        def run_chains(self, model, sets, engine, judge):
            chains = ExtendedGibbs().run_chains(model, sets, engine, judge)
            draws = {name: each[:2] for name, each in chains.draws.items()}
            return mx.Chains(draws, chains.moved, judge(draws), chains.sweeps)

    class Plugin:
        @mx.hookimpl
        def mendelax_samplers(self):
            return {"two": TwoChains}

    result = mx.network(**people(), map=MAP, sampler="two", plugins=Plugin())
    assert result.diagnostics["chains"] == 2 and is_near(result.table, LOOP)


def test_the_command_writes_its_folder(command, tmp_path, known):
    names = ["<b>&$x$", "=cmd", "é z"]
    frame = pl.DataFrame(np.hstack(list(people().values())), [*names, *"abcdef", "age"])
    frame.write_csv(tmp_path / "cohort.csv")
    pairs = pl.DataFrame({"trait": np.repeat(names, 2), "instrument": list("abcdef")})
    pairs.reverse().write_csv(tmp_path / "map.csv")
    code, table, _ = command(
        *("network", tmp_path / "cohort.csv", "--traits", ",".join(names)),
        *("--instruments", "a,b,c,d,e,f", "--covariates", "age", "--map", tmp_path / "map.csv"),
        *("--motif", "=cmd>é z", "--out", out := tmp_path / "out"),
    )
    assert code == 0 and np.allclose(table["estimate"], known.table["estimate"], atol=1e-5)
    assert set(json.loads((out / "run.json").read_text())["files"]) >= {
        *("results.tsv", "total_effects.tsv", "errors.tsv", "motifs.tsv", "diagnostics.tsv"),
        *("figures/graph.svg", "figures/probabilities.svg", "figures/traces.svg"),
    }
    assert "<b>&" not in (out / "report.html").read_text()
    edges = ElementTree.parse(out / "network.graphml").findall(".//{*}edge")
    ends = {(names.index(e.get("target")), names.index(e.get("source"))) for e in edges}
    assert ends == set(zip(*np.nonzero(LOOP), strict=True))


@pytest.mark.slow
def test_without_instruments_nothing_is_identified():
    result = mx.network(people()["traits"], settings={"most_sweeps": 1000})
    assert all("not identified" in status for status in result.table["status"])
    assert result.instruments.is_empty() and "report.html" in result.files()


@pytest.mark.slow
@pytest.mark.parametrize(("confounding", "least", "most"), [(0, 0, 0.02), (0.3, 0.8, 1)])
def test_only_shared_confounding_shifts_simulated_edges(confounding, least, most):
    row = simulated("network-published", 16, confounding=confounding)
    assert least <= row["shifted"] <= most and row["false_selected"] < 0.02


@pytest.mark.slow
def test_the_defaults_recover_graphs_from_cohorts_with_every_flaw():
    flaws = {"even_confounding": True, "wrong_instruments": 1, "missing": 0.1, "prevalence": 0.1}
    row = simulated("network", 24, **flaws)
    assert row["failed"] == 0 and row["auc"] > 0.8 and row["coverage"] >= 0.92
    assert row["calibration_error"] <= 0.08 and row["false_selected"] <= 0.02


@pytest.mark.slow
def test_a_study_takes_the_settings_of_the_networks_sampler():
    too_short = {"gibbs.warmup": 1, "gibbs.most_sweeps": 500}
    row = simulated("network-published", 4, traits=4, **too_short)
    assert row["flagged"] > simulated("network-published", 4, traits=4)["flagged"]


def simulated(method, replicates, **cell):
    study = mx.simulate("graph-recovery", methods=method, replicates=replicates, settings=cell)
    return study.table.row(0, named=True)
