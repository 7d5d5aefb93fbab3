import numpy as np
import polars as pl
import pytest

from mendelax.io.gwas import background
from mendelax.io.gwas.background import estimate_overlaps
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.selection.prepare import prepare
from tests.io.genomes import genome_pair
from tests.io.studies import FORMATS, disguised, run, save

X, Y = genome_pair(0, 24_000, overlap=0.4, theta=0.3)


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(background, "SAMPLE_SIZE", 8000)


def samples(x, y):
    found = {}
    prepared = prepare([x], y, GwasOptions(), FORMATS, backgrounds=found)
    assert prepared.variants.equals(run(x, y).variants)
    return list(found.values())


def overlap(x, y):
    first, second = samples(x, y)
    return estimate_overlaps([first], [second]).used.item()


def test_the_sample_does_not_depend_on_how_a_file_is_written(tmp_path):
    plain = samples(X, Y)
    written = samples(save(disguised(X, 1), tmp_path / "x.tsv"), disguised(Y, 2))
    for one, other in zip(plain, written, strict=True):
        assert 6000 < len(one) <= 8000
        assert one.drop("z").equals(other.drop("z"))
        np.testing.assert_allclose(one["z"], other["z"], atol=1e-4)


@pytest.mark.parametrize(
    "outcome",
    [Y, Y.drop("rsid"), Y.drop("chromosome", "position"), Y.sample(fraction=0.7, seed=1)],
    ids=["whole", "no ids", "no positions", "fewer variants"],
)
def test_variants_are_matched_by_name_or_by_position(outcome):
    assert overlap(X, outcome) == pytest.approx(0.4, abs=0.05)


def test_a_region_or_a_list_of_hits_shows_no_overlap():
    region = {"chromosome": 1, "position": 1_000_000 + 100 * pl.int_range(pl.len())}
    assert np.isnan(overlap(X.with_columns(**region), Y.with_columns(**region)))
    assert np.isnan(overlap(X.filter(pl.col("p") < 1e-4), Y))


def test_each_exposure_meets_each_outcome():
    x, y = samples(X, Y)
    other_x, other_y = samples(*genome_pair(0, 24_000, overlap=-0.3))
    unrelated = samples(*genome_pair(1, 24_000))[1]
    found = estimate_overlaps([x, x.clear()], [y, unrelated])
    np.testing.assert_allclose(found.used, [[0.4, 0], [np.nan, np.nan]], atol=0.04)
    codes = [found.finding(*at, ["x", "y"]).code for at in [(0, 0), (0, 1), (1, 0)]]
    assert codes == ["overlap", "no-overlap-found", "overlap-not-estimated"]
    assert estimate_overlaps([other_x], [other_y]).used.item() == pytest.approx(-0.3, abs=0.04)
