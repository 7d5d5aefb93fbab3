"""The MR-Horse designs against that paper's tables, on the methods that cost least."""

import polars as pl
import pytest

import mendelax as mx


@pytest.mark.parametrize("design", ["strong", "weak", "few", "multivariable"])
def test_ivw_and_the_oracle_match_the_published_cells(reference, design):
    name = pl.col("method").replace({"IVW": "ivw", "IVW-Oracle": "oracle"})
    published = pl.read_csv(reference / "papers/mr-horse-tables-2-5.csv").with_columns(name)
    ours = mx.simulate(f"horse-{design}", methods="ivw,oracle", replicates=1000).table
    both = ours.filter(pl.col("exposure") != "exposure2").join(
        published.filter(design=f"horse-{design}"),
        ["theta", "pleiotropy", "invalid", "method"],
        suffix="_paper",
    )
    assert both.height == 24
    widening = (1 + both["replicates"] / both["replicates_paper"]).sqrt()
    for metric in ("mean", "sd", "coverage"):
        apart = (both[metric] - both[f"{metric}_paper"]).abs() - 0.0005
        assert (apart < 4 * widening * both[f"{metric}_mcse"]).all(), metric
