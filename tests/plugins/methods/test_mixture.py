from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

import mendelax as mx
from mendelax.kernel.data import DataSets
from mendelax.plugins.methods.mixture import Mixture
from mendelax.plugins.methods.mixture.separation import BLURRED
from tests.plugins.methods.comparators import simulated

POINT = {
    "theta": 0.3,
    "eta": -0.5,
    "pi": 0.6,
    "sigma": 0.04,
    "exposure_sd": 0.07,
    "atanh_rho": 0.5,
    "u_kappa": 0.7,
    "u_tau": 0.6,
    "u_omega": 0.8,
}
ROW = {"bx": 0.09, "sx": 0.02, "by": 0.01, "sy": 0.012, "x_size": 0.08, "y_size": 0.03}


def row_with(overlap=0.0, threshold=0.0, **changes):
    matrix = np.array([[1, overlap], [overlap, 1]])
    return ROW | {"threshold": threshold, "error_correlation": matrix} | changes


def log_class_densities(row):
    """From the generative story: each class is a bivariate normal in the two estimates."""
    p, v = POINT, POINT["exposure_sd"] ** 2
    rho, kappa = np.tanh(p["atanh_rho"]), 0.3 * p["u_kappa"] ** 2
    tau, omega = 0.5 * p["sigma"] * p["u_tau"] ** 3, 0.8 * p["u_omega"] ** 3
    confounded = p["theta"] + rho * p["sigma"] / p["exposure_sd"]
    classes = [
        (p["pi"] / (1 + omega), p["theta"], tau**2),
        (p["pi"] * omega / (1 + omega), p["theta"] + p["eta"], tau**2),
        ((1 - p["pi"]) * (1 - kappa), confounded, p["sigma"] ** 2 * (1 - rho**2) + tau**2),
        ((1 - p["pi"]) * kappa, confounded, 9 * p["sigma"] ** 2),
    ]
    errors = np.outer(*2 * [[row["sx"], row["sy"]]]) * row["error_correlation"]
    passing = stats.norm.logsf(row["threshold"] * row["sx"], scale=np.sqrt(v + row["sx"] ** 2))
    return np.array(
        [
            np.log(share / 2)
            - passing
            + stats.multivariate_normal.logpdf(
                [row["bx"], row["by"]],
                cov=v * np.outer([1, slope], [1, slope]) + np.diag([0, spare]) + errors,
            )
            for share, slope, spare in classes
        ]
    )


def in_float32(function, row):
    return jax.jit(function)(*jax.tree.map(np.float32, (POINT, row)))


@pytest.mark.parametrize(
    "row",
    [
        row_with(),
        row_with(threshold=4.0, bx=-0.1),
        row_with(overlap=-0.6, threshold=2.0),
        row_with(by=30.0),
        row_with(threshold=100.0, bx=2.1, by=0.6),
    ],
    ids=["plain", "selected", "overlap", "gross outlier", "far threshold"],
)
def test_float32_gives_the_generative_models_density(row):
    each = log_class_densities(row)
    total = np.logaddexp.reduce(each)
    assert in_float32(Mixture().log_likelihood, row) == pytest.approx(total, rel=1e-5, abs=1e-4)
    valid = in_float32(Mixture().describe_row, row)["valid"]
    assert valid == pytest.approx(np.exp(each[0] - total), abs=1e-4)


def test_simulated_variants_follow_the_density():
    row = row_with(overlap=0.5, threshold=3.0)
    keys = jax.random.split(jax.random.key(0, impl="philox4x32"), 20_000)
    drawn = jax.jit(jax.vmap(lambda key: Mixture().simulate(key, POINT, row)))(keys)
    half = np.arange(0.061, 0.45, 0.002)
    x, y = np.meshgrid(np.r_[-half, half], np.arange(-0.799, 0.8, 0.002))
    grid = jax.jit(Mixture().log_likelihood)(POINT, row | {"bx": x, "by": y})
    mass = np.exp(grid) * 0.002**2
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    for event in (lambda x, y: x > 0.1, lambda x, y: y > 0.04, lambda x, y: y / x > 0.3):
        seen = np.mean(event(drawn["bx"], drawn["by"]))
        assert seen == pytest.approx(mass[event(x, y)].sum(), abs=0.012)


def fit(data, **options):
    return mx.mr(data, methods="mixture", **options)


def row_of(data, **options):
    return fit(data, **options).table.row(0, named=True)


def test_it_finds_the_effect_and_the_invalid_variants():
    result = fit(simulated(count=80, outliers=20))
    row, valid = result.table.row(0, named=True), result.variant_results["mixture_valid"]
    assert (row["status"], row["sampler"]) == ("ok", "smc")
    assert row["estimate"] == row["median"]
    assert abs(row["estimate"] - 0.3) < 3 * row["se"] < 0.08
    assert valid[:20].max() < 0.01
    assert valid[20:].median() > 0.9


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e4), (1e-8, 1), (1e6, -1e-6)])
def test_units_and_allele_coding_only_rescale_the_answer(x_unit, y_unit):
    data = simulated(count=60, outliers=10)
    turn = np.random.default_rng(0).choice([-1, 1], 60)
    scaled = mx.Instruments(
        data.bx[:, 0] * turn * x_unit,
        data.sx * x_unit,
        data.by * turn * y_unit,
        data.sy * abs(y_unit),
    )
    before, after, unit = row_of(data), row_of(scaled), y_unit / x_unit
    assert after["status"] == "ok"
    assert after["estimate"] / unit == pytest.approx(before["estimate"], abs=0.2 * before["se"])
    assert after["se"] / abs(unit) == pytest.approx(before["se"], rel=0.15)


def test_two_equal_clusters_give_an_interval_that_spans_both():
    data = simulated(count=60, effects=(0.0,))
    slopes = np.where(np.arange(60) % 2, 0.8, -0.8)
    row = row_of(replace(data, by=data.by + slopes * data.bx[:, 0]))
    assert row["lower"] < -0.7
    assert row["upper"] > 0.7


def test_outcome_effects_of_zero_do_not_give_a_narrow_interval():
    data = simulated(count=5)
    data = replace(data, by=0 * data.by)
    row, least = row_of(data), ((data.bx[:, 0] / data.sy) ** 2).sum() ** -0.5
    assert row["status"] == "ok"
    assert row["se"] > 0.9 * least


def test_strong_instruments_of_one_size_are_not_taken_for_winners_curse():
    rng, se = np.random.default_rng(0), np.full(100, 0.01)
    row = row_of(mx.Instruments(rng.normal(0.15, se), se, rng.normal(0.15, se), se))
    assert abs(row["estimate"] - 1) < 0.025


def test_instruments_of_pure_noise_are_flagged():
    rng, se = np.random.default_rng(0), np.full(50, 0.01)
    row = row_of(mx.Instruments(rng.normal(0, se), se, rng.normal(0, se), se))
    assert "the prior sets the interval" in row["status"]


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-8, -1e4)])
def test_a_crowd_of_slightly_pleiotropic_variants_is_flagged(x_unit, y_unit):
    rng, se = np.random.default_rng(0), np.full(100, 0.01)
    bx = rng.uniform(0.055, 0.09, 100)
    direct = (np.arange(100) >= 25) * rng.normal(0.3 * bx, 0.012)
    x, y = rng.normal(bx, se) * x_unit, rng.normal(direct, se) * y_unit
    assert row_of(mx.Instruments(x, se * x_unit, y, se * abs(y_unit)))["status"] == BLURRED


def test_a_threshold_that_variants_fail_is_flagged():
    columns = {"bx": [0.3, -0.5], "sx": [0.1, 0.1], "by": [0.1, 0.1], "sy": [0.1, 0.1]}
    data = DataSets.of([columns]).unpadded(0, "float32")
    for threshold, flagged in ((None, False), (3.1, False), (5.45, True)):
        model = Mixture(threshold=threshold)
        assert list(model.cautions({}, model.prepare(data)).values()) == [flagged, False]


@pytest.mark.parametrize("setting", [{"threshold": -1}, {"outcome_scale": 0}])
def test_bad_options_are_refused(setting):
    with pytest.raises(mx.InputError, match=f"mixture.{next(iter(setting))}"):
        fit(simulated(), settings=setting)


@pytest.mark.parametrize(
    ("case", "median", "sd"),
    [
        ("public/data_ex", 0.094, 0.017),
        ("public/bmi_chd", 0.500, 0.083),
        ("public/ldl_chd", 2.81, 0.66),
        pytest.param("synthetic/mrmix_a", 0.177, 0.035, marks=pytest.mark.slow),
    ],
)
def test_it_matches_an_independent_implementation(reference, case, median, sd):
    row = row_of(reference / f"mr/{case}.csv")
    assert row["status"] == "ok"
    assert (row["estimate"], row["se"]) == pytest.approx((median, sd), abs=0.2 * sd)


@pytest.mark.slow
def test_few_wrong_intervals_are_ok_with_a_quarter_valid():
    cell = {"theta": 0.0, "valid": 0.25, "nx": 1e5, "ratio": 3}
    fits = mx.simulate(
        "mrmix-a", methods="mixture", replicates=60, settings=cell, per_replicate=True
    ).replicates
    missed = fits["lower"] * fits["upper"] > 0
    assert (missed & (fits["status"] == "ok")).sum() <= 3 < missed.sum()


@pytest.mark.slow
def test_stating_the_overlap_removes_its_bias():
    rng = np.random.default_rng(0)
    errors = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 500).T
    se = np.full(500, 0.01)
    data = mx.Instruments(rng.normal(0, 0.015, 500) + se * errors[0], se, se * errors[1], se)
    assert row_of(data)["lower"] > 0.1
    row = row_of(data, overlap=0.7)
    assert abs(row["estimate"]) < 3 * row["se"] < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [None, [[1, 0.4], [0.4, 1]]])
def test_it_passes_the_plugin_checks_and_calibration(overlap):
    data = replace(simulated(count=40, outliers=8), error_correlation=overlap)
    calibration = mx.testing.check_model("mixture", data, replicates=300)
    assert calibration.flagged <= 6
