import pickle

import numpy as np
import polars as pl
import pytest

import mendelax as mx
from tests.docs.runner import ROOT

DOSES = ROOT / "examples/doses.csv"
PLUGIN = ROOT / "examples/regression.py"


def test_a_posterior_keeps_its_draws_and_its_report(tmp_path):
    fresh = mx.fit("regression", DOSES, plugins=PLUGIN, out=tmp_path)
    for kept in (mx.load(tmp_path), pickle.loads(pickle.dumps(fresh))):
        assert type(kept) is mx.Posterior and kept.table.equals(fresh.table)
        np.testing.assert_array_equal(kept.draws["slope"], fresh.draws["slope"])
        assert kept.report() == (tmp_path / "report.html").read_text()
        with pytest.raises(mx.InputError, match="not saved"):
            kept.loo()


def test_a_batch_keeps_its_draws_on_request(tmp_path):
    options = {"by": "tissue", "plugins": PLUGIN}
    mx.fit("regression", DOSES, keep_draws=True, out=tmp_path / "kept", **options)
    fits = mx.load(tmp_path / "kept")
    written = pl.read_csv(tmp_path / "kept/draws.tsv", separator="\t")
    for label, fit in zip(fits.labels, fits, strict=True):
        slope = fit.summary["slope"]
        draws = written.filter(tissue=label)["slope"]
        assert draws.mean() == pytest.approx(slope["estimate"], abs=0.1 * slope["se"])
        assert draws.to_list() == fit.draws["slope"].tolist()

    fresh = mx.fit("regression", DOSES, out=tmp_path / "bare", **options)
    with pytest.raises(mx.InputError, match="keep_draws"):
        _ = mx.load(tmp_path / "bare")[0].draws
    fresh[1].save(tmp_path / "one")
    assert mx.load(tmp_path / "one").table.equals(fresh[1].table)
    with pytest.raises(mx.InputError, match="different options"):
        fresh[2].save(tmp_path / "one")


def test_an_mr_method_gets_the_status_that_mr_gives_it():
    z = np.random.default_rng(0).normal(2, 1, 30)
    weak = mx.Instruments(bx=z / 100, sx=np.full(30, 0.01), by=z / 300, sy=np.full(30, 0.01))
    fit = mx.fit("ivw", weak)
    assert fit.status == mx.mr(weak, methods="ivw").table["status"].item() != "ok"
    assert "weak-instruments" in fit.findings["code"]
