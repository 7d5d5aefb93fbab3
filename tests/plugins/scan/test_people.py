"""Scans of genotypes in every format, and of GWAS files made from the same people."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from bed_reader import to_bed
from polars.testing import assert_frame_equal
from scipy import stats

import mendelax as mx
from tests.io import test_genotypes as haploid
from tests.plugins.scan.support import CLASSES, literal_posterior, residuals

PEOPLE, VARIANTS = 1501, 1200
TRAITS = ["A", "B", "C"]
SETTINGS = {"sigma": (0.1, 0.3)}
PAIRS = np.array(["AG", "CT", "AC", "AT", "GT", "CG"])
STRAND = str.maketrans("ACGT", "TGCA")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Variant 0 is monomorphic, 1 is never called, and 2 to 9 have missing calls."""
    random, folder = np.random.default_rng(5), tmp_path_factory.mktemp("study")
    frequency = random.uniform(0.05, 0.95, VARIANTS)
    frequency[[3, 201, 303]] = 0.5
    g = random.binomial(2, frequency, (PEOPLE, VARIANTS)).astype(float)
    age, site = random.normal(50, 10, PEOPLE), random.choice(["x", "y", "z"], PEOPLE)
    y = random.multivariate_normal([0, 9, 0], 0.5 + 0.5 * np.eye(3), PEOPLE)
    y += 0.03 * age[:, None] + (site == "y")[:, None]
    y += g[:, [3, 201, 303]] @ [[0.35, 0, 0], [0.2, -0.2, 0], [0, 0.4, 0.4]]
    g[:, 0], g[:, 1] = 2, np.nan
    g[:, 2:10][random.random((PEOPLE, 8)) < 0.1] = np.nan
    g[site == "z", 4] = np.nan
    ids, pairs = [f"p{k}" for k in range(PEOPLE)], PAIRS[np.arange(VARIANTS) % 6]
    variants = {
        "sid": [f"rs{k}" for k in range(VARIANTS)],
        "chromosome": ["7"] * VARIANTS,
        "bp_position": 20_000 * np.arange(1, VARIANTS + 1),
        "allele_1": [pair[0] for pair in pairs],
        "allele_2": [pair[1] for pair in pairs],
    }
    to_bed(folder / "g.bed", g, properties=variants | {"iid": ids})
    pheno = pl.DataFrame({"IID": ids, **dict(zip(TRAITS, y.T, strict=True))})
    covar = pl.DataFrame({"IID": ids, "age": age, "site": site})
    covariates = np.column_stack([age, site == "y", site == "z"])

    def scan(genotypes=folder / "g", pheno=pheno, **options):
        options = {"covar": covar, "settings": SETTINGS} | options
        return mx.scan(genotypes=genotypes, pheno=pheno, **options).table

    return SimpleNamespace(**locals(), table=scan())


@pytest.mark.parametrize("variant", [3, 5, 201, 500])
def test_against_a_regression_for_each_partition(study, variant):
    called, row = ~np.isnan(study.g[:, variant]), study.table.row(variant, named=True)
    g, y, covariates = study.g[called, variant], study.y[called], study.covariates[called]
    bf, posterior = literal_posterior(g, y, covariates, SETTINGS["sigma"])
    assert row["log10_bf_av"] == pytest.approx(bf, abs=1e-4)
    assert row["best_partition"] == max(posterior, key=posterior.get)
    assert row["maf"] == pytest.approx(min(g.mean(), 2 - g.mean()) / 2)
    for place, trait in enumerate(TRAITS):
        for letter, word in CLASSES.items():
            mass = sum(p for name, p in posterior.items() if name[place] == letter)
            assert row[f"p_{word}_{trait}"] == pytest.approx(mass, abs=1e-4)
    base = np.column_stack([np.ones(len(g)), covariates])
    for column, own in (("neg_log10_p", y), ("neg_log10_p_B", y[:, 1:2])):
        null, full = ((residuals(g, x) ** 2).sum() for x in (base, np.hstack([base, own])))
        df = own.shape[1], len(g) - base.shape[1] - own.shape[1]
        p = stats.f.sf((null - full) / df[0] / (full / df[1]), *df)
        assert row[column] == pytest.approx(-np.log10(p), abs=1e-4)


def test_statuses(study):
    assert study.table["status"][:5].to_list() == ["monomorphic", "too few people", *["ok"] * 3]
    conditioned = study.scan(covar=study.covar.with_columns(snp=study.g[:, 201]))
    assert conditioned["status"][201] == "the covariates determine the genotype"


def test_people_are_matched_by_id(study):
    stranger = study.pheno[:1].with_columns(IID=pl.lit("nobody"))
    pheno = pl.concat([stranger, study.pheno]).sample(fraction=1, shuffle=True, seed=1)
    assert_frame_equal(study.scan(pheno=pheno, covar=study.covar.reverse()), study.table)
    with pytest.raises(mx.InputError, match="share no sample id"):
        study.scan(pheno=study.pheno.with_columns(IID="x" + pl.col("IID")))
    with pytest.raises(mx.InputError, match="lists p0 more than once"):
        study.scan(pheno=pl.concat([study.pheno, study.pheno[:1]]))
    with pytest.raises(mx.InputError, match="no IID column"):
        study.scan(pheno=study.pheno.drop("IID"))


def test_missing_traits_and_rank_normalising(study):
    pheno = study.pheno.with_columns(pl.col("A").exp())
    pheno[5, "A"], pheno[5, "B"], pheno[5, "C"] = None, -9.0, None
    pheno = pheno.filter(pl.col("IID") != "p9")
    found = study.scan(pheno=pheno, rank_normalise=True).row(201, named=True)
    kept = ~np.isin(np.arange(PEOPLE), [5, 9])
    scores = stats.norm.ppf((stats.rankdata(study.y[kept], axis=0) - 0.5) / kept.sum())
    bf, _ = literal_posterior(study.g[kept, 201], scores, study.covariates[kept], SETTINGS["sigma"])
    assert (found["n"], found["log10_bf_av"]) == (PEOPLE - 2, pytest.approx(bf, abs=1e-4))


def test_stray_codes_are_missing_and_other_wild_values_are_doubted(study):
    def scan(code, **options):
        pheno, covar = study.pheno.clone(), study.covar.clone()
        pheno[[5, 50, 500], "A"], covar[[7, 70], "age"] = code, code
        return mx.scan(genotypes=study.folder / "g", pheno=pheno, covar=covar, **options)

    coded = scan(-999.0)
    assert_frame_equal(coded.table, scan(None).table)
    said = " ".join(coded.findings.filter(code="stray-missing-code")["message"])
    assert "-999 in A" in said and "-999 in age" in said
    assert "A has values far from all the rest" in scan(-543.0).table["status"][201]
    assert scan(-543.0, rank_normalise=True).table["status"][201] == "ok"


def test_a_grade_of_minus_one_is_kept_and_doubted(study):
    grades = np.random.default_rng(0).choice([-1, 0, 1, 2], PEOPLE, p=[0.15, 0.4, 0.3, 0.15])
    low, high = (
        mx.scan(genotypes=study.folder / "g", pheno=study.pheno.with_columns(A=each)).table
        for each in (grades, grades + 1)
    )
    assert_frame_equal(low.select("n", "z_A"), high.select("n", "z_A"))
    assert "A has -1 among its grades" in low["status"][201] and high["status"][201] == "ok"


def test_people_who_lack_one_trait_count_for_the_others(study):
    has = {"A": np.ones(PEOPLE, bool), "B": np.arange(PEOPLE) % 3 > 0, "C": study.site != "x"}
    has["B"] &= study.g[:, 500] == 0
    has["C"] |= np.arange(PEOPLE) < 50
    pheno = study.pheno.with_columns(pl.when(pl.Series(x)).then(k) for k, x in has.items())
    result = mx.scan(genotypes=study.folder / "g", pheno=pheno, covar=study.covar)
    for trait in TRAITS:
        alone = study.scan(pheno=study.pheno.filter(has[trait]), traits=trait)
        assert_frame_equal(
            result.table.select(f"z_{trait}", f"neg_log10_p_{trait}", n=f"n_{trait}")[5:],
            alone.select(f"z_{trait}", f"neg_log10_p_{trait}", "n")[5:],
            abs_tol=1e-4,
        )
    assert result.table["z_B", "status"].row(500) == (None, "ok")
    z = result.table.select("^z_.*$")[10:].drop_nulls().to_numpy()
    null = z[np.abs(z).max(axis=1) < 4.5]
    np.testing.assert_allclose(result.null_correlation, np.corrcoef(null.T), atol=0.07)


def test_zero_is_missing_in_a_disease_under_a_plink_header():
    folder = Path(__file__).parents[2] / "faults" / "plink-missing-phenotype"
    found = mx.scan(genotypes=folder / "g", pheno=folder / "p.tsv")
    assert set(found.table["n"]) == {400}
    assert "plink-disease-coding" in found.findings["code"]


@pytest.mark.parametrize("seed", range(6))
def test_every_way_to_write_a_missing_value_gives_the_same(study, tmp_path, seed):
    random = np.random.default_rng(seed)
    gaps = dict(zip(["A", "ill", "age", "site"], random.random((4, PEOPLE)) < 0.05, strict=True))
    ill = (study.y[:, 1] > np.median(study.y[:, 1])).astype(int)
    clean = study.pheno.drop("B").hstack(study.covar.drop("IID")).with_columns(ill=ill)
    control, header = seed % 2, ["IID", "#IID", "sample"][seed % 3]
    written = clean.with_columns(pl.col("ill") + control).cast(pl.String)
    for name, absent in gaps.items():
        codes = ["NA", "", "-9", "-9.0"]
        codes += ["0"] if name == "ill" and control and header != "sample" else []
        cells = np.where(absent, random.choice(codes, PEOPLE), written[name].to_numpy())
        written = written.with_columns(pl.Series(name, cells.tolist()))
    written = written[:, ::-1] if seed > 2 else written
    written.rename({"IID": header}).write_csv(tmp_path / "p.csv", quote_style="never")
    options = {"covar": None, "covariates": "age,site"}
    nulled = clean.with_columns(pl.when(~pl.Series(x)).then(name) for name, x in gaps.items())
    found = study.scan(pheno=tmp_path / "p.csv", **options)
    assert_frame_equal(
        found, study.scan(pheno=nulled.select(written.columns), **options), abs_tol=1e-4
    )


def test_males_on_x_give_the_same_z_scores_from_every_format(tmp_path):
    people = haploid.cohort(0)
    values = np.random.default_rng(0).normal(size=(3, haploid.PEOPLE))
    pheno = {"IID": haploid.IDS, **dict(zip(TRAITS, values, strict=True))}

    def scan(path):
        return mx.scan(genotypes=path, pheno=pheno, settings=SETTINGS)

    wanted = scan(haploid.write_bed(tmp_path, *people)).table.select("^z_.*$", "maf", "status")
    for write in (haploid.write_vcf, haploid.write_bgen):
        found = scan(write(tmp_path, *people)).table
        assert_frame_equal(found.select(wanted.columns), wanted, abs_tol=1e-5)
    unknown = scan(haploid.write_vcf(tmp_path, *people, fields="DS"))
    assert (unknown.table["status"] == "ok").to_list() == [True, False, False, False, True]
    assert unknown.findings.filter(severity="doubt")["code"].to_list() == ["ploidy-unknown"]


def write_vcf(study, path, field, cells):
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *study.ids]
    lines = [
        "##fileformat=VCFv4.2\n##contig=<ID=7>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        '##FORMAT=<ID=DS,Number=1,Type=Float,Description="">',
        "\t".join(header),
    ]
    for k, row in enumerate(cells):
        alt, ref = study.pairs[k]
        lines.append(
            "\t".join([f"7\t{20_000 * (k + 1)}\trs{k}\t{ref}\t{alt}\t.\t.\t.", field, *row])
        )
    path.write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("kind", ["GT", "DS", "pgen", "bgen"])
def test_every_format_gives_the_same(study, tmp_path, kind):
    codes = np.nan_to_num(study.g[:, :40].T, nan=3).astype(int)
    if kind == "pgen":
        pgenlib = pytest.importorskip("pgenlib")
        with pgenlib.PgenWriter(bytes(path := tmp_path / "g.pgen"), PEOPLE, 40, False) as writer:
            writer.append_biallelic_batch(np.where(codes == 3, -9, codes).astype(np.int8, "C"))
        lines = (study.folder / "g.bim").read_text().splitlines(keepends=True)
        (tmp_path / "g.pvar").write_text("".join(lines[:40]))
        (tmp_path / "g.psam").write_text("\n".join(["#IID", *study.ids]))
    elif kind == "bgen":
        bgen, chances = pytest.importorskip("bgen"), np.vstack([np.eye(3), np.full(3, np.nan)])
        with bgen.BgenWriter(path := tmp_path / "g.bgen", PEOPLE, study.ids) as writer:
            for k, row in enumerate(codes):
                alleles = list(study.pairs[k][::-1])
                writer.add_variant("v", f"rs{k}", "07", 20_000 * (k + 1), alleles, chances[row])
    else:
        pytest.importorskip("cyvcf2")
        cells = ["0/0", "0|1", "1/1", "./."] if kind == "GT" else ["0", "1", "2", "."]
        write_vcf(study, path := tmp_path / "g.vcf", kind, np.array(cells)[codes])
    for pheno in (study.pheno, study.pheno[100:]):
        assert_frame_equal(study.scan(path, pheno), study.scan(pheno=pheno)[:40], abs_tol=1e-4)
    path.write_bytes(path.read_bytes()[: -PEOPLE // 2])
    with pytest.raises(mx.InputError, match="cannot be read as genotypes"):
        study.scan(path)


@pytest.fixture(scope="module")
def gwas(study):
    """A one-trait regression per variant, as a GWAS program would write it."""
    base = np.column_stack([np.ones(PEOPLE), study.covariates])
    filled = np.where(np.isnan(study.g), np.nanmean(study.g[:, 2:]), study.g)[:, 2:]
    g, y = residuals(filled, base), residuals(study.y, base)
    squares = (g**2).sum(axis=0)[:, None]
    beta = g.T @ y / squares
    se = np.sqrt(((y**2).sum(axis=0) / squares - beta**2) / (PEOPLE - 5))
    labels = study.table[2:].select("variant", "chromosome", "position", "^.*_allele$")
    return [
        labels.with_columns(beta=b, se=s, eaf=filled.mean(axis=0) / 2, n=PEOPLE)
        for b, s in zip(beta.T, se.T, strict=True)
    ]


def scan_files(files, **options):
    return mx.scan(files, gwas_trait=TRAITS, settings=SETTINGS, **options)


def swapped(rows):
    alleles = {"effect_allele": "other_allele", "other_allele": "effect_allele"}
    return rows.with_columns(**alleles, beta=-pl.col("beta"), eaf=1 - pl.col("eaf"))


def test_gwas_files_give_the_leads_of_the_genotypes(study, gwas, tmp_path):
    second = pl.concat([swapped(gwas[1][::2]), gwas[1][1::2]])
    third = gwas[2].reverse().drop("variant").rename({"chromosome": "CHR", "position": "BP"})
    paths = [tmp_path / f"{trait}.tsv" for trait in TRAITS]
    for rows, path in zip((gwas[0], second, third), paths, strict=True):
        rows.write_csv(path, separator="\t")
    result = mx.scan(*paths, settings=SETTINGS)
    assert set(result.table["status"]) == {"ok"}
    leads = study.table.filter("lead")["variant"].to_list()
    assert sorted(result.leads["variant"]) == sorted(leads) == ["rs201", "rs3", "rs303"]
    assert_frame_equal(result.table, scan_files(gwas).table)
    exact = mx.scan(
        genotypes=study.folder / "g", pheno=study.pheno, covar=study.covar, settings=SETTINGS
    )
    converted = scan_files(gwas, correlation=exact.correlation, t_statistics=True).table
    np.testing.assert_allclose(converted["z_B"][8:], exact.table["z_B"][10:], 1e-3, 1e-4)


def test_a_file_on_the_other_strand(gwas):
    turned = gwas[1].with_columns(
        pl.Series(name, [each.translate(STRAND) for each in gwas[1][name]])
        for name in ("effect_allele", "other_allele")
    )
    plain, found = scan_files(gwas).table, scan_files([gwas[0], turned, gwas[2]]).table
    palindromic = (turned["effect_allele"] == gwas[1]["other_allele"]).to_numpy()
    unclear = palindromic & (plain["maf"].to_numpy() > 0.42)
    assert set(found.filter(unclear)["left_out"]) == {"in B: strand is ambiguous"}
    np.testing.assert_allclose(found.filter(~unclear)["z_B"], plain.filter(~unclear)["z_B"])


def test_a_doubt_about_one_file_is_in_every_status(gwas):
    wrong = gwas[1].with_columns(p=pl.col("se").rank() * 1e-12)
    found = scan_files([gwas[0], wrong, gwas[2]])
    doubts = found.findings.filter(severity="doubt")["message"]
    assert len(doubts)
    assert found.table["status"].str.contains(doubts[0][:-1], literal=True).all()


def test_a_mislabelled_effect_allele_stops_the_scan(gwas):
    wrong = gwas[1].rename({"effect_allele": "other_allele", "other_allele": "effect_allele"})
    with pytest.raises(mx.InputError, match="--gwas-columns"):
        scan_files([gwas[0], wrong, gwas[2]])


def test_a_strong_variant_whose_p_value_denies_it_is_not_ok(gwas):
    rows = gwas[1].with_columns(p=2 * stats.norm.sf((gwas[1]["beta"] / gwas[1]["se"]).abs()))
    rows[30, "beta"], rows[30, "p"] = 12 * rows[30, "se"], 0.4
    found = scan_files([gwas[0], rows, gwas[2]])
    assert found.table.filter(pl.col("status") != "ok")["variant", "status"].rows() == [
        ("rs32", "in B: its p-value contradicts its effect")
    ]
    assert found.findings.filter(severity="doubt")["code"].to_list() == ["p-value-denies-effect"]


def test_variants_that_cannot_be_joined_keep_a_row(gwas):
    first, second, third = (rows.clone() for rows in gwas)
    second[4, "other_allele"] = "C"
    third[12, "beta"], third[12, "eaf"] = None, 0.0
    conflict, copy = third[6].with_columns(beta=9.0), swapped(third[10])
    # A second alternative allele at one site, which the files list in different orders.
    extra = [rows[16].with_columns(other_allele=pl.lit("C"), beta=0.0) for rows in gwas]
    files = [
        pl.concat([first[1:], extra[0]]),
        pl.concat([extra[1], second]),
        pl.concat([third, conflict, copy, extra[2]]),
    ]
    table = scan_files(files).table
    assert len(table) == len(first) + 1
    assert set(table["status"]) == {"ok"}
    assert table["variant", "left_out"].drop_nulls().rows() == [
        ("rs6", "in B: alleles do not match"),
        ("rs8", "in C: listed more than once with different statistics"),
        ("rs14", "in C: monomorphic"),
        ("rs2", "missing in A"),
    ]
    assert table.filter(variant="rs18")["z_B"].to_list() == [
        second[16, "beta"] / second[16, "se"],
        0,
    ]


def test_other_builds_are_matched_by_name_or_refused(gwas):
    moved = gwas[2].with_columns(pl.col("position") + 20_000)
    result = scan_files([*gwas[:2], moved])
    assert "matched by name only" in result.notes.warnings[0]
    assert_frame_equal(result.table, scan_files(gwas).table)
    with pytest.raises(mx.InputError, match="same build"):
        scan_files([*gwas[:2], moved.with_columns(pl.col("position") + 7).drop("variant")])
