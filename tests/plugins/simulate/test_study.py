"""The runner, on a design and methods whose answers are known."""

import json
import pickle
from pathlib import Path
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import mendelax as mx
from mendelax.kernel import replicates
from mendelax.kernel.engine import Engine
from mendelax.kernel.programs import compiled_count
from mendelax.kernel.sampler import Draws, Sampler
from mendelax.report.style import Plot

EXAMPLES = Path(__file__).parents[3] / "examples"
ONE_CELL = {"theta": 0.1, "pleiotropy": "balanced", "invalid": 0.4}


class Sample(mx.Design):
    """Normal draws, each of which is lost with some chance."""

    grid: ClassVar = {"theta": (0.0, 0.5)}
    numbered = ("side",)

    theta: float = 0.0
    lost: float = 0.0
    side: Literal["up", "down"] = "up"

    def generate(self, key):
        first, second = jax.random.split(key)
        theta = jnp.where(self.side, -self.theta, self.theta)
        keep = jax.random.uniform(first, (16,)) >= self.lost
        return mx.Replicate(
            {"y": theta + jax.random.normal(second, (16,))}, {"theta": theta}, keep=keep
        )


class Mean(mx.Estimator):
    columns = ("y",)

    lost: float = 0.0

    def minimum_rows(self, sets):
        return 2

    def estimate(self, data, key):
        problems = {"only two rows": data.count == 2}
        return mx.Estimate(data.mean(data["y"]) + self.lost, data.count**-0.5, problems=problems)


class Twin(Mean):
    pass


def study(count, methods=Mean, **settings):
    options = {"methods": methods, "replicates": count, "settings": settings}
    return mx.simulate(Sample, per_replicate=True, **options)


def test_metrics_and_their_errors_match_normal_theory():
    count = 4000
    for row in study(count).table.to_dicts():
        power = stats.norm.sf(1.96 - 4 * row["theta"]) + stats.norm.cdf(-1.96 - 4 * row["theta"])
        theory = {
            "mean": (row["theta"], 0.25),
            "sd": (0.25, 0.25 / 2**0.5),
            "rmse": (0.25, 0.25 / 2**0.5),
            "coverage": (0.95, (0.95 * 0.05) ** 0.5),
            "rejection": (power, (power * (1 - power)) ** 0.5),
        }
        for name, (value, spread) in theory.items():
            assert row[name] == pytest.approx(value, abs=3.5 * spread / count**0.5), name
            assert row[f"{name}_mcse"] == pytest.approx(spread / count**0.5, rel=0.12), name


def test_failed_fits_are_counted_and_flagged_ones_stay_in():
    result = study(500, theta=1, lost=0.85)
    sets = replicates.generate(result.plan.cells[0], range(500), Engine()).sets
    means = [sets.columns["y"][sets.rows(lane)].mean() for lane in np.flatnonzero(sets.sizes > 1)]
    [row] = result.table.to_dicts()
    assert (row["failed"], row["flagged"]) == ((sets.sizes < 2).sum(), (sets.sizes == 2).sum())
    assert row["failed"] > 0 and row["replicates"] == result.replicates.height == 500
    # The design's `lost` did not reach the method's setting of that name.
    assert row["mean"] == pytest.approx(np.mean(means))
    assert f"{(sets.sizes <= 2).sum()} of 500" in result.notes.warnings[0]


def test_a_cell_in_which_every_fit_fails_keeps_its_row():
    result = study(5, theta=0, lost=[1, 0])
    assert result.table["failed"].to_list() == [5, 0]
    assert result.table["mean"].is_null().to_list() == [True, False]
    assert "coverage" in result.plots()
    assert result.brief.columns[:2] == ["lost", "method"]


class Drawn(Sample):
    """A design with a chart of its own."""

    def report_blocks(self, table):
        def draw():
            figure = Plot()
            figure.subplots().plot(table["theta"], table["mean"])
            return figure

        chart = mx.Chart("means", "Means", "Against the truth.", draw)
        return [mx.Section("Own", [chart, mx.Table([{"cells": len(table)}]), mx.Items(["One."])])]


@pytest.mark.parametrize(("design", "plot"), [(Sample, "coverage"), (Drawn, "means")])
def test_a_study_saves_loads_and_pickles(tmp_path, design, plot):
    result = mx.simulate(design, methods=Mean, replicates=20, per_replicate=True)
    result.save(tmp_path)
    compiled = compiled_count()
    for other in (mx.load(tmp_path), pickle.loads(pickle.dumps(result))):
        assert_frame_equal(other.table, result.table)
        assert_frame_equal(other.replicates, result.replicates)
        assert other.report() == result.report() == (tmp_path / "report.html").read_text()
        assert other.plot(plot).get_figwidth() == pytest.approx(result.plot(plot).get_figwidth())
    assert compiled_count() == compiled


def test_a_method_that_raises_costs_only_its_own_rows():
    class Broken(Mean):
        def estimate(self, data, key):
            raise ZeroDivisionError("no weights")

    result = study(20, [Broken, Mean])
    assert result.table["failed"].to_list() == [20, 0, 20, 0]
    assert_frame_equal(result.table.filter(method="mean"), study(20).table)
    [stop] = result.findings.filter(severity="stop").to_dicts()
    assert stop["code"] == "plugin-failed" and "no weights" in stop["message"]
    assert "broken" in result.incomplete


def test_every_method_sees_the_same_replicates():
    table = study(20, [Mean, Twin]).replicates
    first, second = (each.drop("method") for each in table.partition_by("method"))
    assert_frame_equal(first, second)
    assert first["theta_estimate"].n_unique() == 40


def test_a_replicate_depends_on_neither_count_nor_chunks_nor_other_cells(monkeypatch):
    def run(count, settings=ONE_CELL, **options):
        options |= {"methods": "ivw", "replicates": count, "per_replicate": True}
        return mx.simulate("horse-few", settings=settings, **options)

    many = run(1000)
    assert_frame_equal(run(100).replicates, many.replicates.head(100), rel_tol=1e-12)
    among = run(100, {"theta": "0,0.1"}).replicates.filter(**ONE_CELL)
    assert_frame_equal(among, many.replicates.head(100), rel_tol=1e-12)
    whole = replicates.generate(many.plan.cells[0], range(1000), Engine()).sets
    monkeypatch.setattr(replicates, "_MOST_PER_BATCH", 37)
    chunked = run(100)
    assert [len(chunk.replicates) for chunk in chunked.plan.chunks()] == [37, 37, 26]
    assert_frame_equal(chunked.replicates, many.replicates.head(100), rel_tol=1e-12)
    for number in (1, 38, 100, 999):
        for name, values in chunked.data(number).items():
            np.testing.assert_array_equal(values, whole.only(number - 1).columns[name])
    assert (run(100, seed=2).data()["by"] != many.data()["by"]).all()


def test_cells_share_their_compilations():
    study(20, theta=0.0)
    before = compiled_count()
    table = study(20, theta="0.5,1,2", side="up,down", lost="0,0.1").table
    assert compiled_count() == before
    assert table.height == 12
    assert ((table["mean"] < 0) == (table["side"] == "down")).all()


def test_fits_that_fail_their_checks_escalate():
    class Location(mx.Model):
        columns = ("y",)

        def parameters(self, data):
            return {"theta": mx.priors.Normal(0.0, 10.0)}

        def log_likelihood(self, p, row):
            return -0.5 * (row["y"] - p["theta"]) ** 2

    class Timid(Sampler):
        """Weighs a grid, which is too coarse until it tries harder."""

        name = "timid"

        size: int = 8

        def footprint(self, rows):
            return 4096

        def harder(self):
            return (Timid(4096),)

        def sample(self, density, key):
            positions = jnp.linspace(-2, 2, self.size)[:, None]
            weights = jax.nn.softmax(jax.vmap(density.log_prob)(positions))
            return Draws(positions, weights, {}, {"too few": jnp.asarray(self.size < 100)})

    options = {"methods": Location, "replicates": 3, "sampler": Timid()}
    result = mx.simulate(Sample(theta=0.5), per_replicate=True, **options)
    assert not result.replicates["status"].str.contains("too few").any()
    exact = [result.data(number)["y"].sum() / 16.01 for number in (1, 2, 3)]
    np.testing.assert_allclose(result.replicates["theta_estimate"], exact, atol=0.01)


def test_a_design_in_an_outside_file_runs(command, tmp_path):
    plugin = tmp_path / "slope.py"
    plugin.write_text(
        "import mendelax as mx\n"
        "class Slope(mx.Estimator):\n"
        "    columns, parameter = ('x', 'y'), 'slope'\n"
        "    def estimate(self, data, key):\n"
        "        squares = data.sum(data['x'] ** 2)\n"
        "        return mx.Estimate(data.sum(data['x'] * data['y']) / squares, squares**-0.5)\n"
        "@mx.hookimpl\n"
        "def mendelax_estimators():\n"
        "    return {'slope': Slope}\n"
    )
    plugins = ("--plugin", plugin, "--plugin", EXAMPLES / "dose_design.py")
    arguments = ("simulate", "doses", *plugins, "--out", tmp_path / "out", "--per-replicate")
    code, table, _ = command(*arguments)
    assert code == 0
    np.testing.assert_allclose(table["mean"], table["slope"], atol=0.15)
    assert (table["coverage"] > 0.88).to_list() == [True, False, True, False]
    assert pl.read_csv(tmp_path / "out/replicates.tsv", separator="\t").height == 800
    assert "<svg" in (tmp_path / "out/report.html").read_text()
    assert json.loads((tmp_path / "out/run.json").read_text())["finished"]
    assert command(*arguments)[0] == 0
    assert command(*arguments, "--set", "people=30")[0] == 2


def test_the_oracle_sees_only_valid_variants(command):
    cell = (f"--set={name}={value}" for name, value in ONE_CELL.items())
    _, table, _ = command("simulate", "horse-few", "--method=ivw,oracle", *cell)
    start = table.columns.index("method")
    assert table.columns[:3] == ["theta", "pleiotropy", "invalid"]
    assert " ".join(table.columns[start : start + 10]) == (
        "method replicates failed flagged exposure mean sd rmse coverage rejection"
    )
    assert table["n_variants"].to_list() == [20, 12]
    assert table["mean"][1] == pytest.approx(0.1, abs=0.005) and table["mean"][0] > 0.15


def test_a_setting_replaces_those_that_follow_from_it():
    design = mx.runtime.catalogue.registry_with().design("mrmix-a")
    cells = replicates.cells_of("mrmix-a", design, {"theta": 0, "valid": 0.5, "nx": "3e5"})
    assert [cell.ny for cell in cells] == [3e5, 1e5]
    assert len(replicates.cells_of("mrmix-a", design, {"nx": 3e5, "ny": 7e4})) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a design"),
        ("horse", "Unknown design 'horse'"),
        ("horse-few --like x.csv", "not both"),
        ("horse-few --overlap 0.2", "go with --like"),
        ("horse-few --outcome-type binary", "--outcome-type goes with --like"),
        ("horse-few --replicates 0", "replicates is 0"),
        ("horse-few --replicates 99999999999", "10,000,000"),
        ("horse-few --set invalid=20", "invalid is 20; give 0 to 1"),
        ("horse-few --set variants=1e9", "give 1 to 100000"),
        ("horse-few --set theta=inf", "theta is inf"),
        ("horse-few --set pleiotropy=some", "one of balanced, directional"),
        ("horse-few --set thta=0", "has a setting 'thta'"),
        ("horse-few --method ivx", "Its methods: .*ivw"),
    ],
)
def test_bad_options_are_refused(command, arguments, message):
    code, table, error = command("simulate", *arguments.split())
    assert code == 2 and table is None
    assert pl.Series([error]).str.contains(message)[0]


def test_a_method_that_cannot_take_the_data_is_refused():
    with pytest.raises(mx.InputError, match="ivw does not take the data"):
        study(2, "ivw")
