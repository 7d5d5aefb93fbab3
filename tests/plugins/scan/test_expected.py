"""The scan against the answers of the author's code, and against the paper's tables."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import logsumexp

import mendelax as mx
from mendelax.plugins.scan.factors import partition_names, partitions_of
from tests.plugins.scan.support import DATA, assert_matches, z_table

LIPIDS = ["tc", "tg", "hdl", "ldl"]


def read(path):
    return pl.read_csv(path, separator="\t", infer_schema_length=None)


@pytest.mark.parametrize("traits", [2, 7])
def test_z_tables_through_the_command(command, traits):
    stem = DATA / f"z_d{traits}"
    code, table, _ = command("scan", f"{stem}.tsv", "--correlation", f"{stem}.correlation.csv")
    assert code == 0
    assert table["log10_bf_av"].max() > 300
    assert_matches(table, read(f"{stem}.expected.tsv"), [f"T{k + 1}" for k in range(traits)])


def test_genotypes_with_missing_calls():
    table = mx.scan(
        genotypes=DATA / "indiv_d5",
        pheno=DATA / "indiv_d5.pheno",
        settings={"sigma": "0.05,0.1,0.2,0.4"},
    ).table
    expected = read(DATA / "indiv_d5.expected.tsv")
    assert table["n"].to_list() == expected["n"].to_list()
    assert_matches(table, expected, [f"Y{k + 1}" for k in range(5)])


def test_the_best_partition_is_the_one_with_most_posterior_mass():
    table = mx.scan(DATA / "z_d2.tsv", correlation=DATA / "z_d2.correlation.csv").table
    prior = dict(zip(partition_names(2), partitions_of(2).prior, strict=True))
    for (variant,), terms in read(DATA / "z_d2.partitions.tsv").group_by("snp"):
        logs = {
            name: logsumexp(own["log10BF"] * np.log(10), b=prior[name])
            for (name,), own in terms.group_by("partition")
        }
        row, best = table.filter(variant=variant).row(0, named=True), max(logs, key=logs.get)
        assert row["best_partition"] == best
        share = np.exp(logs[best] - logsumexp(list(logs.values())))
        assert row["p_best_partition"] == pytest.approx(share, abs=1e-6)


@pytest.fixture(scope="module")
def lipids(reference):
    folder = reference / "multivariate" / "public"
    path = folder / "lipids.txt.gz"
    marked = pl.read_csv(path, separator=" ", infer_schema=False).filter(annot="1")

    def scan(**options):
        shared = {"correlation": folder / "null_correlation.csv", "known": marked["snp"]}
        return mx.scan(path, traits=LIPIDS, min_n=50_000, **shared, **options)

    return folder, scan


def test_lipids_under_both_priors(lipids):
    folder, scan = lipids
    expected = read(folder / "lipids.expected.tsv.gz")
    assert_matches(scan().table, expected, LIPIDS)
    fitted = scan(empirical_bayes="known", threshold=-np.inf)
    assert_matches(fitted.table, expected, LIPIDS, "eb_")
    assert fitted.table["lead"].to_list() == expected["lead"].cast(bool).to_list()
    prior = fitted.prior.join(read(folder / "lipids.prior.tsv"), on=["partition", "sigma"])
    assert len(prior) == 65 * 14
    np.testing.assert_allclose(prior["weight"], prior["em100"], atol=1e-6)


def test_lipids_give_the_papers_tables(lipids):
    folder, scan = lipids
    paper = json.loads((folder / "lipids.summary.json").read_text())
    table = scan(empirical_bayes="known", threshold=4.3).table
    first = table.filter("known", pl.col("best_class") != "all")
    assert {
        variant: (kind, round(p, 2))
        for variant, kind, p in first["variant", "best_class", "p_best_class"].rows()
    } == {r["snp"]: (f"not {r['unassociated'].lower()}", r["paper"]) for r in paper["table1"]}
    second = dict(table.filter("novel")["variant", "log10_bf_av"].rows())
    assert second == pytest.approx({r["snp"]: r["code"] for r in paper["table2"]}, abs=1e-5)


def test_ten_traits_against_a_sum_over_every_partition():
    random, n, variance, sigma = np.random.default_rng(3), 5000, 0.42, 0.1
    correlation = np.corrcoef(random.normal(size=(10, 30)))
    table = z_table(2, correlation, effects={1: 6 * correlation[2] - 4 * correlation[7]})
    found = mx.scan(table.with_columns(n=n), correlation=correlation, settings={"sigma": sigma})
    z, row = table[1, 5:].to_numpy()[0], found.table.row(1, named=True)
    sets = (np.arange(1024)[:, None] >> np.arange(10) & 1).astype(bool)
    forms = np.array([z[s] @ np.linalg.solve(correlation[np.ix_(s, s)], z[s]) for s in sets])
    u, both, prior = partitions_of(10)
    h = sigma**2 * variance * (n - forms[u])
    share = (forms[both] - forms[u]) / (n - forms[u]) * h / (1 + h)
    logs = -sets[both - u].sum(axis=1) / 2 * np.log1p(h)
    logs += np.log(prior) - (n + sets[both].sum(axis=1) - 1) / 2 * np.log1p(-share)
    assert (len(prior), prior.sum()) == (3**10 - 2**10, pytest.approx(1))
    assert row["log10_bf_av"] == pytest.approx(logsumexp(logs) / np.log(10), abs=1e-9)
    assert row["best_partition"] == partition_names(10)[logs.argmax()]
    unassociated = np.exp(logs - logsumexp(logs)) @ sets[u]
    assert [row[f"p_unassociated_T{k + 1}"] for k in range(10)] == pytest.approx(unassociated)
