"""The built-in generators, against literal simulations of what they abbreviate."""

import numpy as np
import pytest
from scipy import stats

import mendelax as mx
from mendelax.kernel.engine import Engine
from mendelax.kernel.replicates import cells_of, generate
from mendelax.runtime.catalogue import registry_with

GENOME_WIDE_Z = stats.norm.isf(2.5e-8)


def draw(name, count, **settings):
    [cell] = cells_of(name, registry_with().design(name), settings)
    return generate(cell, range(count), Engine()).sets


def alike(first, second):
    return stats.ks_2samp(first, second).pvalue > 1e-3


def slopes(genotypes, trait):
    g, y = genotypes - genotypes.mean(axis=0), trait - trait.mean()
    squares = (g**2).sum(axis=0)
    slope = y @ g / squares
    return slope, np.sqrt((y @ y - slope**2 * squares) / (len(y) - 2) / squares)


def from_people(rng, theta, variants, invalid, n):
    """The equations of Grant and Burgess, with two exposures and directional pleiotropy."""
    frequency, bad = rng.uniform(0.1, 0.3, variants), np.arange(variants) < invalid
    b = rng.choice([-1, 1], (variants, 2)) * rng.uniform(0.05, 0.15, (variants, 2))
    gamma, alpha = bad * rng.uniform(-0.1, 0.1, variants), bad * rng.uniform(-0.1, 0.3, variants)
    g = (rng.random((2, 2 * n, variants), np.float32) < frequency).sum(axis=0, dtype=float)
    u = g @ gamma + rng.normal(size=2 * n)
    x = g @ b + u[:, None] + rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], 2 * n)
    y = x @ [theta, 0.1] + g @ alpha + u + rng.normal(size=2 * n)
    bx, sx = np.stack([slopes(g[:n], each) for each in x[:n].T], axis=2)
    return bx, sx, *slopes(g[n:], y[n:])


def test_summary_statistics_agree_with_simulated_people():
    rng, count, size = np.random.default_rng(0), 1500, {"variants": 10, "nx": 1000, "ny": 1000}
    people = [from_people(rng, 0.5, 10, 4, 1000) for _ in range(count)]
    cell = {"theta": 0.5, "pleiotropy": "directional", "invalid": 0.4}
    columns = draw("horse-multivariable", count, **cell, **size).columns

    def described(bx, sx, by, sy):
        fits = [np.linalg.lstsq(x / s[:, None], y / s) for x, y, s in zip(bx, by, sy, strict=True)]
        return {
            "IVW": [fit[0][0] for fit in fits],
            "Q": [fit[1][0] for fit in fits],
            "F": ((bx / sx) ** 2).mean(axis=(1, 2)),
            "exposures' covariance": bx.prod(axis=2).mean(axis=1),
            "invalid variants' effects": by[:, :4].mean(axis=1),
            "sx": sx.mean(axis=(1, 2)),
            "sy": sy.mean(axis=1),
        }

    direct = [columns[name] for name in ("bx", "sx", "by", "sy")]
    ours = described(*(each.reshape(count, 10, *each.shape[1:]) for each in direct))
    for name, theirs in described(*map(np.array, zip(*people, strict=True))).items():
        assert alike(ours[name], theirs), name


@pytest.mark.parametrize(("nx", "published"), [(5e4, 14), (2e5, 399), (1e6, 1780)])
def test_scenario_a_selects_as_many_instruments_as_the_paper(nx, published):
    sets = draw("mrmix-a", 100, theta=0.2, valid=0.5, nx=nx, ratio=3)
    assert sets.sizes.mean() == pytest.approx(published, abs=0.5 + 0.5 * published**0.5)
    assert sets.sizes.std() > 0
    assert np.abs(sets.columns["bx"] / sets.columns["sx"]).min() > GENOME_WIDE_Z


def test_a_liberal_threshold_lets_in_the_null_variants_of_a_whole_genome():
    rng, theta, n = np.random.default_rng(1), 0.2, 1e5
    sizes, kept = [], []
    for _ in range(30):
        x, direct = np.zeros((2, 200_000))
        x[:1000] = rng.normal(0, 5e-5**0.5, 1000)
        covariance = 5e-5 * np.array([[1, 0.5], [0.5, 1]])
        x[1000:4000], direct[1000:4000] = rng.multivariate_normal([0, 0], covariance, 3000).T
        direct[4000:6000] = rng.normal(0, 5e-5**0.5, 2000)
        seen = np.array([x, theta * x + direct]) + rng.normal(0, n**-0.5, (2, 200_000))
        kept.append(seen[:, np.abs(seen[0]) * n**0.5 > stats.norm.isf(0.0025)])
        sizes.append(kept[-1].shape[1])
    sets = draw("mrmix-a", 30, theta=theta, valid=0.25, nx=n, ny=n, p_value=0.005)
    (bx, by), ours = np.hstack(kept), sets.columns
    assert alike(sets.sizes, sizes)
    assert alike(ours["bx"], bx)
    assert alike(ours["by"] * np.sign(ours["bx"]), by * np.sign(bx))


@pytest.mark.parametrize(
    ("name", "setting", "effects"),
    [
        ("mrmix-c", {"tails": "t"}, lambda rng, n: rng.standard_t(20, n)),
        ("mrmix-c", {"tails": "laplace"}, lambda rng, n: rng.laplace(0, 0.5**0.5, n)),
        (
            "mrmix-b",
            {"large": 0.05},
            lambda rng, n: rng.normal(size=n) * np.where(np.arange(n) < 0.05 * n, 10**0.5, 1),
        ),
    ],
)
def test_scenarios_b_and_c_have_their_tails(name, setting, effects):
    rng = np.random.default_rng(2)
    z = effects(rng, 400_000) * (5e-5 * 2e5) ** 0.5 + rng.normal(size=400_000)
    z = z[np.abs(z) > GENOME_WIDE_Z]
    ours = draw(name, 100, theta=0.2, valid=0.5, nx=2e5, ratio=3, **setting).columns
    assert len(ours["bx"]) == pytest.approx(len(z), rel=0.03)
    assert alike(ours["bx"] / ours["sx"], z)


def test_the_genome_wide_design_agrees_with_its_whole_mixture():
    rng, theta, size = np.random.default_rng(3), 0.1, 40_000
    bad, unit = rng.random(size) < 0.4, 0.3 / 100
    b = rng.normal(0, np.sqrt(np.where(bad, 2 / 3, 1) * unit))
    d, a = bad * rng.normal(0, np.sqrt([[unit / 3], [unit * (2 / 3 - theta**2)]]), (2, size))
    zx, zy = np.array([b + d, theta * (b + d) + a + d]) * 50_000**0.5 + rng.normal(size=(2, size))
    passed = np.abs(zx) > GENOME_WIDE_Z
    sets = draw("horse-genome-wide", 400, theta=theta, associated=100, invalid=0.4)
    ours = sets.columns
    assert sets.sizes.mean() == pytest.approx(100 * passed.mean(), rel=0.03)
    assert sets.sizes.var() == pytest.approx(sets.sizes.mean(), rel=0.25)
    assert alike(ours["by"] / ours["sy"] * np.sign(ours["bx"]), (zy * np.sign(zx))[passed])
    np.testing.assert_allclose(ours["sx"] ** -2, 50_000 * 2 * ours["eaf"] * (1 - ours["eaf"]))


def test_selected_variants_have_the_winners_curse_and_the_overlap():
    rng = np.random.default_rng(4)
    true = rng.normal(0, (5e-5 * 2e5) ** 0.5, 300_000)
    errors = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], len(true)).T
    zx, zy = np.array([true, 0.5 * true]) + errors
    passed = np.abs(zx) > GENOME_WIDE_Z
    ours = draw("overlap", 300, theta=0.5, invalid=0, overlap=0.4, ny=2e5, stated=True).columns
    assert alike(ours["bx"] / ours["sx"], zx[passed])
    assert alike(ours["by"] / ours["sy"] * np.sign(ours["bx"]), (zy * np.sign(zx))[passed])


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("no-pleiotropy", {}, {0.2: 100}),
        ("one-factor", {"invalid": 0.3}, {0.2: 70, 0.8: 30}),
        ("two-factors", {}, {-0.6: 20, 0.2: 60, 0.6: 20}),
    ],
)
def test_factors_make_clusters_of_slopes(name, settings, expected):
    ours = draw(name, 1, theta=0.2, nx=1e10, ny=1e10, **settings).columns
    for slope, count in expected.items():
        fits = np.abs(ours["by"] - slope * ours["bx"]) < 6 * ours["sy"]
        assert count <= fits.sum() <= count + 2
    assert ours["valid"].sum() == expected[0.2]


def test_only_methods_that_can_use_a_stated_overlap_are_given_it():
    class Told(mx.Estimator):
        mr = mx.MRMethod(overlap=True)
        columns = ("bx", "sx", "by", "sy")

        def estimate(self, data, key):
            told = data["error_correlation"][0, 1] if "error_correlation" in data else 0.0
            return mx.Estimate(told + 0 * data["by"][0], data["sy"][0])

    class Untold(Told):
        mr = mx.MRMethod()

    settings = {"theta": 0, "invalid": 0.2, "overlap": 0.4}
    result = mx.simulate("overlap", methods=[Told, Untold], replicates=2, settings=settings)
    assert result.table["mean"].to_list() == [0, 0, 0.4, 0]
    np.testing.assert_array_equal(result.data(cell=1)["by"], result.data(cell=2)["by"])
