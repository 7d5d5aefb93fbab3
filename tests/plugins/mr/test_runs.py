"""Reports of real runs, from the functions that users call."""

import pickle
from typing import ClassVar

import jax
import numpy as np
import polars as pl
import pytest

import mendelax as mx
from mendelax.plugins.mr.fits import MOST_DETAILED_PAIRS
from mendelax.report import words
from mendelax.report.page import Chart
from mendelax.report.style import canvas
from tests.io.studies import study_pair
from tests.plugins.mr.support import HOSTILE, Page, instruments


class Plain(mx.Estimator):
    """An outside method with a figure of its own."""

    mr: ClassVar[mx.MRMethod] = mx.MRMethod(title="Plain")

    def estimate(self, data, key):
        return mx.Estimate(data.mean(data["by"] / data["bx"]), 1 / data.count)

    def report_figures(self, fit):
        return [Chart("own", "Own figure", f"At {fit.estimate:.1f}.", lambda: canvas()[0])]


class Mean(mx.Model):
    columns = ("y",)

    def parameters(self, data):
        return {"mean": mx.priors.Normal(0.0, 10.0)}

    def log_likelihood(self, p, row):
        return -0.5 * (row["y"] - p["mean"]) ** 2


def report(folder):
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def test_the_report_has_diagnostics_without_ivw_and_each_methods_own_figures(tmp_path):
    data = instruments(exposures=HOSTILE[0], outcome=HOSTILE[1], binary_outcome=True)
    result = mx.mr(data, methods=[Plain, "mrmix"], out=tmp_path)
    page = report(tmp_path)
    assert result.table["method"].to_list() == ["plain", "mrmix"]
    assert "script" not in page.tags + Page(result._repr_html_()).tags
    assert page.row("Plain")[4] == words.number(np.exp(np.mean(data.by / data.bx[:, 0])))
    slope = np.linalg.lstsq(data.bx, data.by)[0]
    q = (((data.by - data.bx @ slope) / data.sy) ** 2).sum()
    assert page.row("Cochran's Q")[1].startswith(f"{words.number(q)} on 11 df")
    saved = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert saved >= {"scatter", "forest", "funnel", "leave-one-out", "plain-own", "mrmix-profile"}
    assert saved == set(result.plots())


@pytest.mark.parametrize("source", ["instruments", "files"])
def test_a_saved_or_pickled_result_is_the_same_and_compiles_nothing(source, tmp_path, monkeypatch):
    if source == "files":
        x, y = study_pair()
        result = mx.mr(exposure=x, outcome=y, methods="ivw", region="1:1-30000000")
    else:
        result = mx.mr(instruments(), methods=[Plain, "mrmix"])
    monkeypatch.delattr(jax.stages.Lowered, "compile")
    result.save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for copy in (mx.load(tmp_path), pickle.loads(pickle.dumps(result))):
        assert copy.report() == page
        assert repr(copy) == repr(result)
        assert copy.tables.keys() == result.tables.keys()
        assert all(table.equals(result.tables[name]) for name, table in copy.tables.items())


def test_a_terminal_gets_the_answer_then_the_table_then_the_diagnostics():
    result = mx.mr(instruments(outcome=HOSTILE[4]), methods="ivw")
    answer, table, diagnostics = "".join(result.printed(terminal=True)).split("\n\n")
    assert answer.startswith("IVW finds a positive effect")
    assert table.split("\n")[0].split()[-1] == "status"
    assert diagnostics.startswith("Mean F: ") and "mean_f" not in diagnostics
    assert "\x01" not in answer + table + diagnostics
    assert result.printed(terminal=False) is result.table


def test_any_pair_of_a_large_batch_can_be_plotted(tmp_path):
    each = [instruments(seed=n, outcome=f"Y{n}") for n in range(MOST_DETAILED_PAIRS + 1)]
    result = mx.mr(each, methods="ivw", out=tmp_path)
    assert report(tmp_path).row("IVW")[1] == str(len(each))
    axes = result.plot("forest", pair=7).axes[0]
    drawn = [line.get_xdata() for line in axes.lines if line.get_marker() in ("o", "D")]
    assert "Y7" in axes.get_xlabel()
    assert sorted(np.concatenate(drawn)) == pytest.approx(sorted(each[7].by / each[7].bx[:, 0]))
    with pytest.raises(mx.InputError, match="from 0 to 16"):
        result.plot(pair=17)
    with pytest.raises(mx.InputError, match="choose from"):
        result.plot("pie")


def test_pairs_with_one_variant_or_none_get_a_report(tmp_path):
    unusable = mx.Instruments([0.1], [0.01], [np.nan], [0.01], outcome="none")
    mx.mr([instruments(1), unusable], methods=["ivw", "egger"], out=tmp_path)
    page = report(tmp_path)
    assert "right only if every variant is valid" in page.text
    assert "No method gave an estimate of the effect of exposure on none" in page.text


def test_fit_reports_one_fit_with_its_density_and_many_at_a_glance(tmp_path, unoptimised):
    rng = np.random.default_rng(0)
    one = mx.fit(Mean, {"y": rng.normal(3, 1, 5)}, out=tmp_path / "one")
    assert report(tmp_path / "one").row("mean")[1] == words.number(one.table["estimate"][0])
    assert (tmp_path / "one/figures/density.svg").exists()
    table = pl.DataFrame({"site": np.repeat(HOSTILE[:4], 5), "y": rng.normal(3, 1, 20)})
    mx.fit(Mean, table, by="site", out=tmp_path / "many")
    page = report(tmp_path / "many")
    assert [row[0] for row in page.rows[1:]] == list(HOSTILE[:4])
    assert (tmp_path / "many/figures/groups-1.svg").exists()
