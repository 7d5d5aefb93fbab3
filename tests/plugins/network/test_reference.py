"""Agreement with an independent sampler of the published model."""

import json

import numpy as np
import pytest

import mendelax as mx
from examples import networks
from mendelax.findings import Findings
from mendelax.plugins.network.moments_file import read_moments

SLOW = ["ex4_threshold", "ex5_marginal", "p5", "p5_iw", "p10", "p20"]


def load(reference, name):
    folder = reference / "rgm/synthetic"
    return (json.loads((folder / f"{name}{end}.json").read_text()) for end in ("", ".expected"))


def as_moments(case, traits):
    kept = {key: case[key] for key in ("n", "D", "Sxx", "settings")}
    return kept | {"Syx": case["reconstruction"]["Syx"], "Syy": traits}


def rebuilt(case, recipe):
    return read_moments(case, None, recipe, Findings())[0].matrix[:3, :3]


def assert_close(table, expected, key, spread=None):
    """The probabilities within 0.03, or the means within 0.15 posterior SDs."""
    ends = (table[:, side].str.slice(1).cast(int).to_numpy() - 1 for side in (1, 0))
    places = tuple(ends)
    wanted = np.array(expected[key])[places]
    if spread is None:
        assert np.nanmax(np.abs(table["probability"].to_numpy() - wanted)) < 0.03, key
        return
    sd = np.array(expected[spread])[places] if spread in expected else table["se"].to_numpy()
    assert np.abs((table["estimate"].to_numpy() - wanted) / sd).max() < 0.15, key
    assert np.abs(table["se"].to_numpy() / sd - 1).max() < 0.2, spread


@pytest.mark.parametrize(
    "name",
    [
        "ex1_ex2_known_map",
        "ex3_selection",
        *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW),
    ],
)
def test_reference_case(reference, name):
    case, answers = load(reference, name)
    expected = answers["reference"]
    given = as_moments(case, case["reconstruction"]["Syy"]) if "Beta" in case else case
    result = mx.network(moments=given, preset="published")
    assert set(result.table["status"]) == {"ok"}
    assert_close(result.table, expected, "GammaEst")
    assert_close(result.table, expected, "AEst", "ASd")
    assert_close(result.instruments, expected, "BEst", "BSd")
    assert_close(result.errors, expected, "SigmaEst", "SigmaSd")
    if "probability" in result.errors.columns:
        assert_close(result.errors, expected, "ZEst")
    if "PhiEst" in expected:
        assert_close(result.instruments, expected, "PhiEst")
    if "CEst" in expected:
        assert_close(result.covariates, expected, "CEst", "CSd")
    found, checks = result.diagnostics, answers.get("diagnostics", {})
    motif = result.motif(np.array(case["truth"]["A"]) != 0)
    assert motif == pytest.approx(expected["motif_all_true_edges"], abs=0.03)
    assert found.get("edge_threshold", 0) == pytest.approx(expected.get("tAEst", 0), abs=0.003)
    radius = np.abs(np.linalg.eigvals(expected["AEst"])).max()
    assert found["spectral_radius"] == pytest.approx(radius, abs=0.01)
    for column, key in {
        "error_variance_ratio": "errorVarianceRatio",
        "instrument_f": "instrumentF",
    }.items():
        if key in checks:
            assert result.traits[column].to_list() == pytest.approx(checks[key], rel=0.01)


@pytest.mark.slow
def test_selection_within_a_known_map(reference):
    case, answers = load(reference, "ex1_ex2_known_map")
    result = mx.network(moments=case, preset="published", settings={"selectB": True})
    assert_close(result.table, answers["reference_selectB"], "GammaEst")
    assert_close(result.instruments, answers["reference_selectB"], "PhiEst")


@pytest.mark.slow
def test_only_the_published_rebuild_makes_the_false_edge(reference):
    case, answers = load(reference, "ex5_marginal")
    published = mx.network(moments=case, rebuild="published", preset="published")
    assert np.allclose(rebuilt(case, "published"), case["reconstruction"]["Syy"], atol=1e-8)
    assert_close(published.table, answers["reference"], "GammaEst")
    assert published.matrix("selected")[2, 0]
    assert "ok" not in published.table["status"]

    both = case, as_moments(case, case["sample_Syy"])
    ours, observed = (mx.network(moments=each, preset="published") for each in both)
    assert np.abs(rebuilt(case, "corrected") - case["sample_Syy"]).max() < 0.02
    assert (ours.matrix("selected") == observed.matrix("selected")).all()
    assert (ours.matrix("selected") == (np.array(case["truth"]["A"]) != 0)).all()
    assert (np.abs(ours.matrix() - observed.matrix()) <= ours.matrix("se")).all()
    assert np.abs(ours.matrix("probability") - observed.matrix("probability")).max() < 0.06


@pytest.mark.slow
def test_the_documented_examples(tmp_path):
    networks.write_inputs(tmp_path)
    first, second, third, fourth, fifth = networks.run_examples(tmp_path).values()
    assert np.allclose(first.matrix(), second.matrix(), atol=0.003)
    for result in (first, second, third, fifth):
        assert set(result.table["status"]) == {"ok"}
        assert (np.abs(result.matrix() - networks.EDGES) <= 3.5 * result.matrix("se")).all()
    # Ignoring the confounder of Y1 and Y3 makes a false edge between them.
    assert fourth.matrix("selected")[2, 0]
