from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import stats

import mendelax as mx
from mendelax.findings import split_code
from mendelax.plugins.methods.mrmix import EDGE, FLAT, MRMix, Spike, Variants, standard_error
from tests.plugins.methods.comparators import blocks, fit, subset

AUTHORS = MRMix(grid=(-1, 1, 0.01), cap=0.01)
ILL_POSED = ("ldl_chd", "tiny_j3")


def pleiotropic(seed=0, theta=0.3, count=120, invalid=0.4, overlap=0.0, sx=0.006, sy=0.01):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.03, 0.12, count) * rng.choice([-1, 1], count)
    y = theta * x + (np.arange(count) < invalid * count) * rng.normal(0.2 * x, 0.06)
    correlation = [[1, overlap], [overlap, 1]]
    errors = rng.multivariate_normal([0, 0], correlation, count).T
    sx, sy = rng.uniform(0.8, 1.2, (2, count)) * [[sx], [sy]]
    return mx.Instruments(
        x + sx * errors[0], sx, y + sy * errors[1], sy, error_correlation=correlation
    )


def shares_by_em(data, slopes, cap):
    """The paper's algorithm, run far past convergence."""
    x, sx, overlap = data.bx[:, 0], data.sx[:, 0], data.error_correlation[0, 1]
    slopes = slopes[:, None]

    def noise(sx, sy):
        return sy**2 + slopes**2 * sx**2 - 2 * slopes * overlap * sx * sy

    residual, floor = data.by - slopes * x, 1.1 * noise(np.median(sx), np.median(data.sy))
    spike = stats.norm.pdf(residual, scale=np.sqrt(noise(sx, data.sy)))
    share, variance = 0.6, cap
    for _ in range(3000):
        wide = np.exp(-(residual**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        valid = share * spike / (share * spike + (1 - share) * wide)
        share = valid.mean(axis=1, keepdims=True).clip(1e-4, 0.9999)
        variance = np.average(residual**2, axis=1, weights=1 - valid, keepdims=True)
        variance = np.maximum(np.minimum(variance, cap), floor)
    return share.ravel()


@pytest.mark.parametrize("overlap", [0.0, 0.5])
def test_the_profile_is_where_em_converges(overlap):
    data = pleiotropic(overlap=overlap)
    curves = fit(MRMix(), data).curves
    assert (np.diff(curves["theta"]) >= 0).all()
    expected = shares_by_em(data, curves["theta"][::8], 64 * np.median(data.sy) ** 2)
    np.testing.assert_allclose(curves["pi0"][::8], expected, atol=2e-5)


def test_the_standard_error_equals_that_from_automatic_derivatives():
    data, overlap, peak = pleiotropic(count=40, overlap=0.4), 0.4, np.array([0.3, 0.6, 0.004])
    sx, sy, effects = data.sx[:, 0], data.sy, np.stack([data.bx[:, 0], data.by])

    def likelihood(at, effects):
        (t, share, variance), (x, y) = at, effects
        noise = sy**2 + t**2 * sx**2 - 2 * t * overlap * sx * sy
        spike, wide = (norm.pdf(y - t * x, 0, jnp.sqrt(each)) for each in (noise, variance))
        return jnp.log(share * spike + (1 - share) * wide).sum()

    def equation(at, effects):
        h = jax.hessian(likelihood)(at, effects)
        return h[2, 2] * h[1, 0] - h[1, 2] * h[2, 0]

    @jax.jit
    def both():
        h, mixed = jax.jacfwd(jax.grad(likelihood), (0, 1))(peak, effects)
        in_peak, in_effects = jax.grad(equation, (0, 1))(peak, effects)
        inverse = jnp.linalg.inv(h[1:, 1:])
        steepness = in_peak[0] - in_peak[2] * (inverse @ h[1:, 0])[1]
        a, b = (in_effects - jnp.tensordot(in_peak[1:] @ inverse, mixed[1:], 1)) * np.stack(
            [sx, sy]
        )
        expected = jnp.sqrt((a**2 + b**2 + 2 * overlap * a * b).sum()) / abs(steepness)
        variants = Variants(*effects, sx, sy, overlap, np.ones(40, bool))
        return expected, standard_error(variants, Spike(*peak))

    with jax.enable_x64(True):
        expected, found = map(float, both())
    assert found == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 37.0), (1e-6, 1), (730.0, 1e-5), (1, -1)])
def test_rescaling_a_trait_only_rescales_the_answer(x_unit, y_unit):
    data = pleiotropic()
    scaled = replace(
        data,
        bx=data.bx * x_unit,
        sx=data.sx * x_unit,
        by=data.by * y_unit,
        sy=data.sy * abs(y_unit),
    )
    before, after = fit(MRMix(), data), fit(MRMix(), scaled)
    assert after.status == "ok"
    assert after.estimate == pytest.approx(before.estimate * y_unit / x_unit, rel=1e-6)
    assert after.se == pytest.approx(before.se * abs(y_unit) / x_unit, rel=1e-4)


def test_order_and_allele_coding_do_not_matter():
    data, rng = pleiotropic(), np.random.default_rng(1)
    turn = rng.choice([-1, 1], len(data))
    turned = replace(data, bx=data.bx * turn[:, None], by=data.by * turn)
    before, after = fit(MRMix(), data), fit(MRMix(), subset(turned, rng.permutation(len(data))))
    assert (after.estimate, after.se) == pytest.approx((before.estimate, before.se), rel=1e-4)


@pytest.mark.parametrize(
    "design", [{}, {"theta": -4.0, "sx": 0.002}, {"overlap": 0.6}, {"sx": 2e-5, "sy": 3e-5}]
)
def test_the_standard_error_matches_the_spread_between_data_sets(design):
    fits = [fit(MRMix(), pleiotropic(seed, count=60, **design)) for seed in range(25)]
    z = np.array([(each.estimate - design.get("theta", 0.3)) / each.se for each in fits])
    assert {each.status for each in fits} == {"ok"}
    assert abs(z.mean()) < 0.7
    assert 0.6 < z.std() < 1.4


def test_one_huge_outlier_does_not_hide_the_spike():
    data = pleiotropic()
    found = fit(MRMix(), replace(data, by=np.r_[500.0, data.by[1:]]))
    assert abs(found.estimate - 0.3) < 3 * found.se < 0.15


def test_a_plateau_is_flagged_and_its_interval_covers_it():
    data = pleiotropic(count=20, invalid=0)
    found = fit(MRMix(), replace(data, by=0.3 * data.bx[:, 0]))
    plateau = found.curves["theta"][found.curves["pi0"] == 0.9999]
    assert found.status == split_code(FLAT)[1]
    assert found.lower <= plateau.min() < 0.3 < plateau.max() <= found.upper


def test_an_effect_beyond_a_stated_grid_is_flagged():
    assert fit(AUTHORS, pleiotropic(theta=1.05)).status == split_code(EDGE)[1]


def test_no_exposure_effects_is_not_ok():
    data = pleiotropic()
    assert fit(MRMix(), replace(data, bx=0 * data.bx)).status != "ok"


@pytest.mark.parametrize(
    "setting", [{"grid": "1,0,0.1"}, {"grid": "0,1"}, {"grid": "0,1,1e-9"}, {"cap": 0}]
)
def test_bad_options_are_refused(setting):
    with pytest.raises(mx.InputError, match=f"mrmix.{next(iter(setting))}"):
        mx.mr(pleiotropic(), methods="mrmix", settings=setting)


def reference_cases(reference):
    for name, data, block in blocks(reference, "mrmix"):
        yield name, replace(data, error_correlation=np.eye(2)), block


def test_the_authors_settings_give_the_authors_answers(reference):
    for name, data, block in reference_cases(reference):
        found = fit(AUTHORS, data)
        np.testing.assert_allclose(found.curves["pi0"], block["profile"]["pi0"], atol=2e-5)
        assert found.estimate == pytest.approx(block["estimate"], abs=1e-9), name
        assert found.se == pytest.approx(block["se"], rel=1e-3), name
        assert found.sigma2 == pytest.approx(block["sigma2"], rel=1e-3), name


def test_the_defaults_agree_with_the_authors_where_their_fit_is_well_posed(reference):
    found = {}
    for name, data, block in reference_cases(reference):
        own = found[name] = fit(MRMix(), data)
        if name not in ILL_POSED:
            assert own.status == "ok", name
            assert own.estimate == pytest.approx(block["estimate"], abs=0.01), name
            assert own.se == pytest.approx(block["se"], rel=0.1), name
    assert found["tiny_j3"].status == split_code(FLAT)[1]
    assert found["ldl_chd"].lower < 2.8 < found["ldl_chd"].upper < 4


@pytest.mark.slow
def test_it_passes_the_plugin_checks():
    assert mx.testing.check_model("mrmix", pleiotropic()) is None
