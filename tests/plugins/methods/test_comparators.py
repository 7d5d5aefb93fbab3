"""What every comparator owes its users, whatever its mathematics."""

from dataclasses import replace

import numpy as np
import pytest

import mendelax as mx
from mendelax.kernel.estimator import EstimatorTask
from mendelax.runtime.catalogue import registry_with
from tests.plugins.methods.comparators import fit, simulated, subset

NAMES = ("ivw", "egger", "median", "mode", "cml", "cml-dp", "raps", "bwmr", "presso", "grapple")
METHODS = {name: registry_with(()).methods[name].item() for name in NAMES}
MULTIVARIABLE = [name for name in NAMES if METHODS[name].mr.multivariable]
FORMS = [(name, (0.3,)) for name in NAMES] + [(name, (0.3, -0.2)) for name in MULTIVARIABLE]

every_method = pytest.mark.parametrize("name", NAMES)
every_form = pytest.mark.parametrize(("name", "effects"), FORMS, ids=str)


@every_form
def test_it_recovers_the_effect_from_valid_instruments(name, effects):
    found = fit(METHODS[name], simulated(200, effects))
    assert found.status == "ok"
    assert (np.abs(found.estimate - effects) < 3 * found.se).all()
    assert (found.se < 0.03).all()


@pytest.mark.parametrize(
    ("name", "effects"),
    [pytest.param(*form, marks=[pytest.mark.slow] * (len(form[1]) > 1)) for form in FORMS],
    ids=str,
)
def test_padding_changes_nothing(name, effects):
    data = simulated(29, effects, outliers=2)
    bare, wide = fit(METHODS[name], data, EstimatorTask), fit(METHODS[name], data)
    assert bare.status == wide.status == "ok"
    for key in vars(bare).keys() - {"status", "rows", "curves"}:
        np.testing.assert_allclose(getattr(bare, key), getattr(wide, key), 1e-6, err_msg=key)
    for key, values in bare.rows.items():
        np.testing.assert_allclose(values, wide.rows[key], 1e-6, err_msg=key)


@every_form
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-6, 1e3), (1e5, 1e-4)])
def test_units_only_rescale_the_estimate(name, effects, x_unit, y_unit):
    data = simulated(30, effects, outliers=3)
    x_units = x_unit ** np.array([1, -1][: len(effects)])
    scaled = {"bx": x_units, "sx": x_units, "by": y_unit, "sy": y_unit}
    scaled = replace(data, **{key: getattr(data, key) * unit for key, unit in scaled.items()})
    before, after = fit(METHODS[name], data), fit(METHODS[name], scaled)
    if name == "bwmr":
        assert "standardised" in after.status
        return
    assert after.status == "ok"
    np.testing.assert_allclose(after.estimate, before.estimate * y_unit / x_units, 1e-6)
    np.testing.assert_allclose(after.se, before.se * y_unit / x_units, 1e-6)


@every_form
def test_the_order_and_coding_of_variants_do_not_matter(name, effects):
    data, rng = simulated(30, effects, outliers=3), np.random.default_rng(1)
    turn = rng.choice([-1, 1], 30)
    other = subset(
        replace(data, bx=data.bx * turn[:, None], by=data.by * turn), rng.permutation(30)
    )
    before, after = fit(METHODS[name], data), fit(METHODS[name], other)
    allowed = 0.4 if name == "cml-dp" else 1e-5
    assert (np.abs(after.estimate - before.estimate) < allowed * before.se).all()


@every_form
def test_no_exposure_effect_gives_a_status_and_no_number(name, effects):
    data = simulated(30, effects)
    found = fit(METHODS[name], replace(data, bx=0 * data.bx))
    assert "zero" in found.status or "collinear" in found.status
    assert np.isnan(found.estimate).all()


@pytest.mark.parametrize("name", MULTIVARIABLE)
def test_collinear_exposures_give_a_status_and_no_number(name):
    data = simulated(30, (0.3, -0.2))
    found = fit(METHODS[name], replace(data, bx=data.bx[:, :1] * [1, 0.3]))
    assert "collinear" in found.status
    assert np.isnan(found.estimate).all()


@every_method
def test_one_zero_exposure_effect_does_little_harm(name):
    data = simulated(30)
    kept = np.arange(30) > 0
    found = fit(METHODS[name], replace(data, bx=data.bx * kept[:, None], by=data.by * kept))
    assert found.status == "ok"
    assert abs(found.estimate - 0.3) < 3 * found.se


@every_form
@pytest.mark.parametrize("multiple", [0, 1])
def test_an_exact_fit_is_found_and_never_looks_certain(name, effects, multiple):
    data, truth = simulated(30, effects), multiple * np.array(effects)
    found = fit(METHODS[name], replace(data, by=data.bx @ truth))
    np.testing.assert_allclose(found.estimate, truth, atol=0.005)
    assert found.status != "ok" or (found.se > 0.01).all()


@every_method
def test_three_variants_are_enough_except_for_presso(name):
    found = fit(METHODS[name], simulated(3))
    if name == "presso":
        assert found.status == "too few variants: needs at least 4"
    else:
        assert found.status == "ok"
        assert abs(found.estimate - 0.3) < 3 * found.se


def test_too_many_variants_are_refused():
    assert (
        fit(METHODS["cml-dp"], simulated(1001)).status == "too many variants: takes at most 1,000"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "effects"), [f for f in FORMS if f[0] != "cml-dp"], ids=str)
def test_five_thousand_variants(name, effects):
    found = fit(METHODS[name], simulated(5000, effects), EstimatorTask)
    assert found.status == "ok"
    # Egger is diluted by the error in the exposure effects.
    np.testing.assert_allclose(found.estimate, effects, atol=0.03)


@pytest.mark.slow
@every_form
def test_intervals_cover_in_a_batch(name, effects):
    each = [replace(simulated(30, effects, seed=n), outcome=f"y{n}") for n in range(300)]
    result = mx.mr(each, methods=name)
    table, truth = result.table, np.tile(effects, len(each))
    covered = (table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy())
    # Egger is diluted by the error in the exposure effects, and a few of PRESSO's tests are close.
    flags = {"egger": {"dilution", "winners-curse"}, "presso": {"borderline-outlier-test"}}
    expected = flags.get(name, set())
    assert set(result.findings.filter(severity="doubt")["code"]) <= expected
    assert (table["status"] == "ok").mean() >= (0.95 if expected else 1)
    assert covered.mean() > 0.91
