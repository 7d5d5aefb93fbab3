from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

import mendelax as mx
from mendelax.kernel.settings import check_all_used, configure
from mendelax.plugins.methods.cml import CML, PerturbedCML
from tests.plugins.methods.comparators import assert_converged_alike, blocks, fit, simulated, subset

UNSETTLED = "did not converge"


def confounded(seed, n_invalid, width, sx, sy, nx):
    """Summary data after the design of Grant and Burgess (2024), with every effect 0.1."""
    rng, invalid, shape = np.random.default_rng(seed), np.arange(100) < n_invalid, (100, width)
    shared = invalid * rng.uniform(-0.1, 0.1, 100)
    bx = rng.uniform(0.05, 0.15, shape) * rng.choice([-1, 1], shape) + shared[:, None]
    by = 0.1 * bx.sum(axis=1) + shared + invalid * rng.uniform(-0.2, 0.2, 100)
    sx, sy = np.full(shape, sx), np.full(100, sy)
    drawn = rng.normal(bx, sx), sx, rng.normal(by, sy), sy
    return mx.Instruments(*drawn, nx=nx, ny=5e4, outcome=f"y{seed}")


@pytest.mark.parametrize("effects", [(0.3,), (0.3, -0.2)])
def test_the_best_fit_maximises_the_likelihood_of_the_valid_variants(effects):
    data = simulated(40, effects, outliers=8)
    found = fit(CML(selection="best") if len(effects) == 1 else CML(), data)
    assert np.flatnonzero(found.rows["invalid"]).tolist() == list(range(8))
    valid = subset(data, np.arange(40) >= 8)

    def deviance(theta):
        return ((valid.by - valid.bx @ theta) ** 2 / (valid.sy**2 + valid.sx**2 @ theta**2)).sum()

    best = minimize(deviance, effects)
    np.testing.assert_allclose(found.estimate, best.x, atol=1e-5)
    assert found.curves["bic"][8] == pytest.approx(best.fun + 8 * np.log(4e4))


@pytest.mark.parametrize("method", [CML(), PerturbedCML()])
def test_it_converges_when_the_exposure_carries_most_of_the_error(method):
    data = simulated(40, outliers=5)
    precise = data.sy / 30
    truth = np.random.default_rng(1).normal(data.bx, data.sx)[:, 0]
    by = np.random.default_rng(2).normal(0.3 * truth + (np.arange(40) < 5) * 0.05, precise)
    found = fit(method, replace(data, by=by, sy=precise))
    assert found.status == "ok"
    assert abs(found.estimate - 0.3) < 3 * found.se < 0.03


def test_the_sample_size_comes_from_the_data_and_else_from_the_setting():
    data = simulated()
    assert fit(CML(n=900), data).sample_size == 4e4
    assert fit(CML(n=900), replace(data, ny=None)).sample_size == 900
    assert fit(CML(), replace(data, ny=None)).sample_size == 5e4


def test_a_missing_sample_size_costs_only_cml():
    table = mx.mr(replace(simulated(), nx=None, ny=None), methods="ivw,cml").table
    assert table["status"][0] == "ok"
    assert "cml.n" in table["status"][1]
    assert table["estimate"].fill_nan(None)[1] is None


def test_one_setting_serves_both_forms():
    check_all_used({"cml.n": 900}, [("cml-dp", PerturbedCML)])
    assert configure("cml-dp", PerturbedCML, {"cml.n": "900"}).n == 900
    assert configure("cml-dp", PerturbedCML, {"cml.n": "900", "cml-dp.n": "50"}).n == 50


@pytest.mark.parametrize("seed", range(20))
def test_weak_and_mostly_invalid_instruments_are_flagged_or_right(seed):
    found = fit(CML(), confounded(seed, 60, 1, sx=0.06, sy=0.013, nx=5e3))
    assert "weak instruments" in found.status or abs(found.estimate - 0.1) < 0.1


@pytest.mark.slow
def test_multivariable_perturbation_behaves_as_in_table_5_of_grant_and_burgess():
    each = [confounded(seed, 40, 2, sx=0.013, sy=0.014, nx=5e4) for seed in range(60)]
    table = mx.mr(each, methods="cml-dp", settings={"perturbations": 100}).table
    assert table["estimate"].mean() == pytest.approx(0.099, abs=0.007)
    assert table["estimate"].std() == pytest.approx(0.020, rel=0.25)
    covered = (table["lower"] < 0.1) & (table["upper"] > 0.1)
    assert covered.mean() == pytest.approx(0.945, abs=0.07)


@pytest.mark.parametrize(("key", "selection"), [("cml_ma_bic", "auto"), ("cml_bic", "best")])
def test_reference(reference, key, selection):
    for name, data, block in blocks(reference, key):
        found = fit(CML(selection=selection), data)
        if name == "weak_j100_inv60":
            assert UNSETTLED in found.status
            assert abs(found.estimate - 0.1) < 0.05
            continue
        assert found.status == "ok"
        assert_converged_alike(found, block, name)
        if "invalid" in block:
            assert (np.flatnonzero(found.rows["invalid"]) + 1).tolist() == block["invalid"]


def test_reference_path(reference):
    for name, data, block in blocks(reference, "cml_path"):
        curves, theirs = fit(CML(), data).curves, np.array(block["bic_by_number_invalid"])
        ours, converged = curves["bic"][: len(theirs)], curves["converged"][: len(theirs)]
        np.testing.assert_allclose(ours[converged], theirs[converged], 1e-4, err_msg=name)
        assert (theirs[np.isinf(ours)] > theirs.min() + 30).all()


def test_reference_multivariable(reference):
    for name, data, block in blocks(reference, "mv_cml_bic"):
        found = fit(CML(), data)
        assert_converged_alike(found, block, name)
        assert (np.flatnonzero(found.rows["invalid"]) + 1).tolist() == np.ravel(
            block["invalid"]
        ).tolist()
        assert (UNSETTLED in found.status) == (name == "mv_k3_j213_condweak")


def test_reference_perturbation(reference):
    for name, data, block in blocks(reference, "cml_dp"):
        found = fit(PerturbedCML(), data)
        assert found.status == "ok"
        # Either side has 200 copies, so a difference has an SD of 0.1 SE, or 7% in the SE.
        assert abs(found.estimate - block["estimate"]) < 0.3 * block["se"], name
        assert found.se == pytest.approx(block["se"], rel=0.21), name
        assert max(found.gof1_p_value, found.gof2_p_value, block["gof1_p"], block["gof2_p"]) < 0.05
