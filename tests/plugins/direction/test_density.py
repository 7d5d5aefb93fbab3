import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import log_expit, logsumexp

from mendelax.plugins.direction.collapsed import Coordinates
from mendelax.plugins.direction.likelihood import log_chance, reduced_form
from mendelax.plugins.direction.model import SPIV, _conditional_terms
from mendelax.plugins.direction.regressions import BinaryRegression, LinearRegression
from mendelax.plugins.direction.specification import GRAPHS, PRECISIONS, Gamma, Prior, fit_constants
from tests.plugins.direction.cohorts import latent_grid, normal

G, MEASURED = np.array([0.7, -1.2]), 0.4
VALUES = {"bx": 0.1, "by": -0.4, "u": np.array([0.5, 0.2]), "wg": np.array([-0.3, 0.6])}
VALUES |= {"v": 0.5, "wz": -0.7, "precx": 2.0, "precxt": 5.0, "precz": 0.8}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("sd", [1e-3, 0.3, 1, 3, 30, 1000])
def test_the_chance_of_disease_matches_quadrature_at_any_variance(sd):
    means = np.array([-40, -12, -3, -0.5, 0, 2, 15]) if sd < 5 else sd * np.linspace(-6, 3, 7)

    def chance(mean):
        def integrand(z):
            return np.exp(log_expit(mean + sd * z) - z * z / 2) / np.sqrt(2 * np.pi)

        bends = np.clip((np.array([-30, 0, 30]) - mean) / sd, -11, 11)
        return integrate.quad(integrand, -12, 12, points=bends, epsabs=0, limit=200)[0]

    found = log_chance(jnp.asarray(means, float), jnp.asarray(sd**2, float))
    np.testing.assert_allclose(found, np.log([chance(mean) for mean in means]), atol=2e-6)


def one_person(model, precy, case):
    """Our parameters and row, and the brute-force grid, for the same person."""
    graph, sd = GRAPHS[model], precy**-0.5
    reverse = graph.hypothesis == "reverse"
    free = VALUES | {"precy": precy, "w": -0.6 / (max(sd, 1) if reverse else 1)}
    literal = free | {
        "w": free["w"] * (graph.hypothesis != "confounded"),
        "u": free["u"] * graph.predictors_to_biomarker,
        "wg": free["wg"] * graph.predictors_to_disease,
        **{name: free[name] * graph.confounder for name in ("v", "wz")},
    }
    liabilities = 3 * np.sinh(np.linspace(-1, 1, 1501) * np.arcsinh(3 * sd + 4))
    p = {name if name in ("bx", "by") else f"free_{name}": value for name, value in free.items()}
    row = fit_constants(model, Prior(precz=Gamma(2, 2))) | {"is_covariate": np.zeros(2), "g": G}
    row |= {"biomarker": MEASURED, "disease": float(case)}
    return p, row, latent_grid(literal, reverse, G, MEASURED, case, liabilities)


@pytest.mark.parametrize("precy", [100.0, 0.5, 1e-6])
@pytest.mark.parametrize("model", ["M2", "M3", "M4", "M5", "M6", "M7", "M8"])
def test_one_person_matches_integrating_every_latent(model, precy):
    p, row, (_, _, mass) = one_person(model, precy, case=int(model[1]) % 2)
    assert SPIV().log_likelihood(p, row) == pytest.approx(np.log(mass.sum()), abs=1e-4)


@pytest.mark.parametrize("ratio", [0.2, 12.0, 1e4])
@pytest.mark.parametrize("case", [0, 1])
def test_an_oversampled_person_matches_bayes_rule(case, ratio):
    masses = np.array([one_person("M8", 0.5, each)[2][2].sum() for each in (0, 1)])
    sampled = masses * [1, ratio]
    p, row, _ = one_person("M8", 0.5, case)
    row |= {"weight": 0.3, "log_oversampling": jnp.log(ratio)}
    expected = 0.3 * np.log(masses.sum()) + np.log(sampled[case] / sampled.sum())
    assert SPIV().log_likelihood(p, row) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "precy", "case"), [("M7", 2, 0), ("M8", 0.1, 1), ("M2", 1e-4, 1)]
)
def test_the_conditional_deviance_matches_averaging_over_the_latents(model, precy, case):
    p, row, (x, liability, mass) = one_person(model, precy, case)
    mass /= mass.sum()

    def given_latents(x, liability):
        return np.log(normal(MEASURED, x, VALUES["precxt"])) + log_expit((2 * case - 1) * liability)

    form = jax.tree.map(lambda each: jnp.asarray(each)[..., None], reduced_form(p, row))
    people = {name: jnp.asarray(row[name])[None] for name in ("g", "biomarker", "disease")}
    found = np.ravel(jax.jit(_conditional_terms, static_argnums=0)(True, form, people))
    at_means = given_latents((mass * x).sum(), (mass * liability).sum())
    np.testing.assert_allclose(found, [(mass * given_latents(x, liability)).sum(), at_means], 1e-3)


def test_the_coordinates_have_the_jacobian_that_they_state():
    linear = LinearRegression(jnp.zeros(3), jnp.eye(3), jnp.asarray(80.0), jnp.asarray(100.0))
    binary = BinaryRegression(*[jnp.zeros(())] * 3, jnp.asarray(0.2), *[jnp.zeros(())] * 2)

    @jax.jit
    def both(known, place):
        coordinates = Coordinates(known, linear, binary)
        slopes = jax.jacfwd(lambda x: jnp.array([*coordinates.parameters(x)[0].values()]))(place)
        return coordinates.parameters(place)[1], slopes

    rng = np.random.default_rng(0)
    for model in GRAPHS:
        for prior in (Prior(precz=Gamma(2, 1)), Prior(precx=2.0, precxt=10.0, precz=3.0)):
            place = rng.normal([0, 0, 0, 0, -2, 0, 0], 0.3)
            stated, slopes = both(fit_constants(model, prior), place)
            assert stated == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-9)


def test_the_priors_are_those_stated():
    from mendelax.plugins.direction.likelihood import effect_priors, structural_priors

    prior = Prior(gam1=2.0, gam2=3.0, gamw=0.5, sparsity=0.6)
    known = jax.tree.map(
        jnp.asarray, fit_constants("M7", prior) | {"is_covariate": np.array([0.0, 1])}
    )
    declared = structural_priors(known) | effect_priors(known)
    slab = stats.laplace.logpdf(0.02, scale=0.5)
    mixed = logsumexp([stats.norm.logpdf(0.02, scale=0.01), slab], b=[0.6, 0.4])
    np.testing.assert_allclose(declared["free_wg"].log_prob(np.full(2, 0.02)), [mixed, slab])
    assert declared["free_w"].log_prob(1.0) == pytest.approx(stats.laplace.logpdf(1, scale=2))
    assert declared["free_v"].log_prob(1.0) == pytest.approx(stats.expon.logpdf(1, scale=1 / 3))
    expected = stats.gamma.logpdf(3, prior.precx.shape, scale=1 / prior.precx.rate)
    assert declared[f"free_{PRECISIONS[0]}"].log_prob(3.0) == pytest.approx(expected)
