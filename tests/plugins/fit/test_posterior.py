import arviz_stats
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import mendelax as mx
from mendelax import priors
from tests.targets import Conjugate, exact, line

pytestmark = pytest.mark.usefixtures("unoptimised")
DATA = line(rows=120)


@pytest.fixture
def posterior(unoptimised):
    return mx.fit(Conjugate(), DATA)


def test_draws_need_no_weights(posterior):
    mean, sd = exact(DATA)[0]["beta"]
    assert (np.abs(posterior.draws["beta"].mean(axis=0) - mean) < 0.05 * sd).all()
    np.testing.assert_allclose(posterior.draws["beta"].std(axis=0), sd, rtol=0.05)


def test_predictive_draws_scatter_about_the_line(posterior):
    moments, predicted = exact(DATA)[0], posterior.predictive()["y"]
    intercept, slope = moments["beta"][0]
    np.testing.assert_allclose(predicted.mean(axis=0), intercept + slope * DATA["x"], atol=0.07)
    assert predicted.var(axis=0).mean() == pytest.approx(moments["variance"][0], rel=0.05)


@threadpool_limits.wrap(1)
def test_loo_matches_exact_refits(posterior):
    whole = exact(DATA)[1]
    without = [exact({k: np.delete(v, row) for k, v in DATA.items()})[1] for row in range(120)]
    loo = posterior.loo()
    assert loo.status == "ok"
    np.testing.assert_allclose(loo.pointwise, whole - np.array(without), atol=0.03)


def test_arviz_reads_the_export(posterior):
    found = arviz_stats.loo(posterior.to_arviz())
    assert found.elpd == pytest.approx(posterior.loo().elpd, abs=0.2)


def test_plots_have_a_panel_per_parameter(posterior):
    assert len(posterior.plot_density().axes) == 3
    assert len(posterior.plot_trace("beta").axes) == 2


def test_a_batch_holds_no_draws_until_they_are_asked_for():
    gappy = DATA | {"y": np.where(np.arange(120) == 3, np.nan, DATA["y"])}
    fits = mx.fit_many(Conjugate(), [line(), gappy, {"x": [], "y": []}])
    assert fits.samples == []
    assert fits.notes.warnings[0].startswith("Dropped 1 of 150 rows")
    drawn = fits[1].weights @ fits[1].weighted_draws["beta"]
    np.testing.assert_allclose(drawn, fits[1].summary["beta"]["estimate"], rtol=1e-3)
    assert fits.table["data_set"].to_list() == [0] * 3 + [1] * 3 + [2] * 3
    with pytest.raises(mx.InputError, match="too few rows"):
        fits[2].plot_density()


class Location(mx.Model):
    columns = ("y",)

    def parameters(self, data):
        return {"mean": priors.Flat()}

    def log_likelihood(self, p, row):
        return priors.Normal(p["mean"], 1).log_prob(row["y"])

    def derived(self, p, data):
        return {"double": 2 * p["mean"]}


def test_a_flat_prior_reaches_far_data_and_has_no_evidence():
    found = mx.fit(Location(), np.array([1e6, 1e6 + 2]))
    assert found.summary["double"]["estimate"] == pytest.approx(2e6 + 2, abs=0.05)
    assert found.summary["mean"]["se"] == pytest.approx(0.5**0.5, rel=0.03)
    assert found.log_evidence is None
