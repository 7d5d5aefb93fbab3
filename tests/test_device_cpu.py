"""`device="cpu"` never touches JAX's default device, which would reserve most of a shared GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest

import mendelax as mx
from benchmarks.cases.finemap import write_loci
from benchmarks.cases.models import CELL, PLUGIN
from benchmarks.inputs import genomes, tables


@pytest.fixture(autouse=True)
def _no_default_device():
    """The default becomes a kind of device that is not there, so any use of it raises."""
    jax.config.update("jax_default_device", "tpu")
    yield
    jax.config.update("jax_default_device", None)


def test_a_use_of_the_default_device_would_be_noticed():
    with pytest.raises(RuntimeError, match="tpu"):
        jnp.zeros(7)


def mr(_, **options):
    return mx.mr(tables.instruments(20, nx=50_000, ny=50_000), **options)


def cause(_, **options):
    return mx.mr(genomes.effects(20_000, 100), methods="cause", **options)


def simulate(_, **options):
    return mx.simulate("horse-few", methods="ivw", replicates=5, settings=CELL, **options)


def like(_, **options):
    return mx.simulate(like=tables.instruments(20), methods="ivw", replicates=5, **options)


def coloc(_, **options):
    return mx.coloc(tables.regions(2), exposure_n=5000, outcome_type="binary", **options)


def finemap(folder, **options):
    table, panel = write_loci(folder, 1, False)
    gwas = table.drop("by", "sy", "ny", "region").rename({"bx": "beta", "sx": "se", "nx": "n"})
    return mx.finemap(gwas, ld_panel=panel, **options)


def ldsc(folder, **options):
    paths, scores = genomes.write_heritable_pair(folder, 30_000)
    return mx.ldsc(*paths, ld_scores=scores, **options)


def scan(_, **options):
    options |= {
        "correlation": genomes.correlation(3),
        "threshold": 1,
        "empirical_bayes": "discovered",
    }
    return mx.scan(genomes.z_table(3000, 3), **options)


def scan_people(folder, **options):
    options["genotypes"] = genomes.write_genotypes(folder / "bed", 1000, 400)
    return mx.scan(pheno=genomes.write_disease(folder / "pheno", 400), model="logistic", **options)


def network(_, **options):
    return mx.network(moments=tables.moments(3), **options)


def direction(_, **options):
    return mx.direction(tables.cohort(200, 3), "biomarker", "disease", **options)


def fit(_, **options):
    return mx.fit("regression", tables.regression_table(1), plugins=[PLUGIN], **options)


def fit_numpyro(_, **options):
    import numpyro

    def model(y):
        mean = numpyro.sample("mean", numpyro.distributions.Normal(0, 5))
        numpyro.sample("seen", numpyro.distributions.Normal(mean, 1), obs=y)

    return mx.fit(mx.from_numpyro(model), pl.DataFrame({"y": np.linspace(0, 1, 20)}), **options)


SLOW = mr, cause, like, finemap, ldsc, scan, scan_people, network, direction, fit, fit_numpyro


@pytest.mark.parametrize(
    "call", [simulate, coloc, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW)]
)
def test_a_command_and_its_report_leave_the_default_device_alone(call, tmp_path):
    result = call(tmp_path, device="cpu", out=tmp_path / "out")
    # A method that raises may only lose its own rows.
    assert "tpu" not in result.table.write_csv() + result.findings.write_csv()
    assert (tmp_path / "out" / "report.html").exists()
