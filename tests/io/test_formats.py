import json
import math
import random

import numpy as np
import polars as pl
import pytest

from mendelax.errors import InputError
from mendelax.genetics.formats import Format
from mendelax.io.gwas.reading import Hints
from mendelax.io.gwas.scans import EVERY, Pass, strong_rows
from mendelax.io.gwas.study import open_study
from tests.io.studies import FORMATS, LAYOUTS, codes, laid_out, save, study_pair

STUDY = study_pair()[0]
NEEDS = {
    "gwas_vcf_two_traits.vcf": Hints(trait="EFO0004340"),
    "layout_pan_ukb.tsv": Hints(trait="EUR"),
    "mungesumstats_output.tsv.gz": Hints(format="mungesumstats"),
    "ssgac_a1_a2.txt": Hints(columns={"effect_allele": "A1"}),
    "twosamplemr_bmi.csv": Hints(columns={"effect_allele": "a1"}),
}


def every_row(study):
    return Pass(study, mix=True).pieces(EVERY)


def read(source, formats=FORMATS, **hints):
    return pl.concat(every_row(open_study(source, formats, Hints(**hints))))


def assert_reads_as_study(rows, study=STUDY):
    assert rows.select("effect_allele", "other_allele").equals(
        study["effect_allele", "other_allele"]
    )
    for column in ("beta", "se"):
        np.testing.assert_allclose(rows[column], study[column], rtol=1e-9)
    np.testing.assert_allclose(rows["log_p"], -np.log10(study["p"]), rtol=1e-9)


def test_published_files_read_as_expected(reference):
    files = json.loads((reference / "formats/expected.json").read_text())["files"]
    for name, expected in files.items():
        path = reference / "formats" / name
        if name in NEEDS:
            with pytest.raises(InputError, match=r"which is the effect allele|Pick one"):
                open_study(path, FORMATS)
        rows = pl.concat(every_row(open_study(path, FORMATS, NEEDS.get(name))))
        assert len(rows) == expected.get("additive_rows", expected["data_rows"]), name
        first = rows.rename({"variant": "id"}).row(0, named=True)
        for column, value in expected["first_variant"].items():
            wanted = pytest.approx(value, rel=1e-6) if isinstance(value, float) else value
            assert first[column] == wanted, (name, column)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_format_is_recognised_and_read(tmp_path, layout):
    study = open_study(save(laid_out(STUDY, layout), tmp_path / "study.txt"), FORMATS)
    assert study.reading.format.title == FORMATS[layout.split("/")[0]].title
    assert_reads_as_study(study.sample)
    np.testing.assert_allclose(study.sample["eaf"], STUDY["eaf"])
    assert codes(study) == []


@pytest.mark.parametrize("pair", ["A1 A2", "Allele1 Allele2", "REF ALT"])
def test_an_unknown_header_asks_for_the_effect_allele(pair):
    first, second = pair.split()
    frame = laid_out(STUDY, f"SNP=id {first}=oa {second}=ea BETA=b SE=se P=p")
    with pytest.raises(InputError, match=f"which is the effect allele, {first} or {second}"):
        read(frame)
    assert_reads_as_study(read(frame, columns={"effect_allele": second.lower()}))


@pytest.mark.parametrize(
    "layout",
    [
        "MarkerName=id Allele1=oa Allele2=ea Freq1=1-f Effect=b StdErr=se",
        "SNP=id Allele1=oa Allele2=ea freq1=1-f beta=b se=se",
    ],
)
def test_a_frequency_stays_with_its_allele_when_the_other_is_counted(layout):
    rows = read(laid_out(STUDY, layout), columns={"effect_allele": "Allele2"})
    assert_reads_as_study(rows)
    np.testing.assert_allclose(rows["eaf"], STUDY["eaf"])


def test_a_plugin_declares_a_format_as_data():
    roles = {"id": "who", "effect_allele": "up", "other_allele": "down", "beta": "w", "se": "ww"}
    frame = laid_out(STUDY, "who=id down=oa up=ea w=b ww=se")
    assert_reads_as_study(read(frame, {**FORMATS, "lab": Format("Lab", ("up", "down"), roles)}))
    assert_reads_as_study(read(frame, columns=roles))


def test_p_values_too_small_for_a_float_keep_their_order():
    frame = pl.DataFrame(
        {"p": ["1e-400", "2.5E-1000", "0", "3.2717E-310"], "beta": [1.0, 1.0, 50.0, 60.0]}
    ).with_columns(SNP=pl.lit("rs1"), EA=pl.lit("A"), se=1.0)
    # The normal tail's asymptotic form.
    from_z = [(z**2 / 2 + math.log(z * math.sqrt(math.pi / 2))) / math.log(10) for z in (50, 60)]
    assert read(frame)["log_p"].to_list() == pytest.approx([400, 999.60206, *from_z], abs=1e-3)


def test_odds_ratios_labelled_beta_are_not_taken_at_their_word():
    frame = laid_out(STUDY, "SNP=id EA=ea NEA=oa beta=or se=se p=p")
    study = open_study(frame, FORMATS)
    assert_reads_as_study(study.sample)
    assert codes(study) == ["read-as-odds-ratios"]
    with pytest.raises(InputError, match="odds_ratio=beta or beta=beta"):
        read(frame.drop("p"))


def test_effects_that_contradict_p_values_are_reported():
    frame = laid_out(STUDY, "generic").with_columns(pl.col("StdErr") * 2)
    assert codes(open_study(frame, FORMATS), "doubt") == ["effects-contradict-p-values"]


def test_linear_scale_effects_are_log_odds_only_once_converted():
    frame = laid_out(STUDY, "bolt-lmm")
    assert open_study(frame, FORMATS, Hints(binary=True)).scale == "binary, linear scale"
    converted = open_study(frame, FORMATS, Hints(case_fraction=0.2))
    assert converted.scale == "binary"
    np.testing.assert_allclose(converted.sample["beta"], STUDY["beta"] / 0.16)


def test_a_linear_model_is_recognised_by_its_standard_errors():
    frame = laid_out(STUDY, "SNP=id EA=ea beta=b se=se eaf=f n=n n_cases=10000")
    effects = pl.col("beta", "se")
    linear, logistic = frame.with_columns(effects * 0.3), frame.with_columns(effects / 0.3)
    np.testing.assert_allclose(read(linear)["beta"], logistic["beta"])
    np.testing.assert_allclose(read(logistic)["beta"], logistic["beta"])


@pytest.mark.parametrize(
    ("name", "layout", "more", "scale", "build"),
    [
        ("a.txt", "saige", "p.value.NA=p AF_event=f N_event=900", "log hazard", None),
        ("a.assoc.logistic", "plink1-regression", "", "binary", None),
        ("a.assoc.linear", "plink1-regression", "", "continuous", None),
        ("a.txt", "ckdgen", "", "continuous", "GRCh37"),
        ("a.txt", "decode", "", "continuous", "GRCh38"),
    ],
)
def test_the_producer_shows_the_scale_and_the_build(tmp_path, name, layout, more, scale, build):
    frame = laid_out(STUDY, f"{LAYOUTS[layout]} {more}")
    study = open_study(save(frame, tmp_path / name), FORMATS)
    assert (study.scale, study.build) == (scale, build)


def test_ukb_ppp_positions_are_on_grch38_though_its_ids_are_not():
    frame = laid_out(STUDY, "regenie").with_columns(ID=pl.lit("1:77:G:A:imp:v1"))
    study = open_study(frame, FORMATS)
    assert study.build == "GRCh38" and study.sample["position"].equals(STUDY["position"])


def test_the_pgc_gives_its_build_and_half_its_effective_size(tmp_path):
    text = laid_out(STUDY, "pgc-vcf").write_csv(separator="\t")
    (tmp_path / "a.tsv").write_text(
        f'##fileFormat=PGCsumstatsVCFv1.0\n##genomeReference="GRCh37"\n{text}'
    )
    study = open_study(tmp_path / "a.tsv", FORMATS)
    assert (study.build, study.scale, study.effective_n) == ("GRCh37", "binary", False)
    assert study.sample["n", "effective_n"].row(0) == (1_400_000, 1_280_000)
    assert open_study(laid_out(STUDY, "SNP=id EA=ea Z=z Neff=n"), FORMATS).effective_n


def test_qualities_and_minor_frequencies_keep_their_meaning():
    assert read(laid_out(STUDY, LAYOUTS["eqtl-catalogue"] + " r2=0.4"))["info"][0] == 0.4
    rows = read(laid_out(STUDY, "decode").drop("effectAlleleFreq"))
    assert rows["eaf"].count() == 0 and rows["maf"].count() == len(STUDY)


def test_the_yaml_file_gives_the_build_and_the_first_position(tmp_path):
    path = save(laid_out(STUDY, "gwas-ssf"), tmp_path / "a.tsv.gz")
    (tmp_path / "a.tsv.gz-meta.yaml").write_text(
        "genome_assembly: hg19\ncoordinate_system: 0-based"
    )
    study = open_study(path, FORMATS)
    assert study.build == "GRCh37"
    assert study.sample["position"].to_list() == (STUDY["position"] + 1).to_list()


def test_covariate_rows_are_not_results():
    frame = laid_out(STUDY, "plink2")
    both = pl.concat([frame.with_columns(TEST=pl.lit("AGE"), OR=2.0), frame])
    assert_reads_as_study(strong_rows(open_study(both, FORMATS), 7)[0].rows)


def test_one_trait_of_many_must_be_picked(tmp_path):
    other = study_pair(1)[0]
    genes = [
        laid_out(s, "gtex").with_columns(gene_id=pl.lit(g)) for g, s in [("A", other), ("B", STUDY)]
    ]
    path = save(pl.concat(genes), tmp_path / "genes.tsv")
    assert_reads_as_study(strong_rows(open_study(path, FORMATS, Hints(trait="B")), 7)[0].rows)
    for trait in (None, "C"):
        with pytest.raises(InputError, match="--exposure-trait: A, B"):
            strong_rows(open_study(path, FORMATS, Hints(trait=trait)), 7)


def restyled(frame, chance):
    """The text of a table as someone might save it, which must not change its meaning."""
    if "FORMAT" not in frame.columns:
        frame = frame.select(chance.sample(frame.columns, frame.width))
    separator = chance.choice(["\t", ",", ";", " ", "   ", " | "])
    rows = [[chance.choice([str, str.upper, str.lower])(c.lstrip("#")) for c in frame.columns]]
    comma = separator == ";" and chance.random() < 0.5
    for row in frame.rows():
        rows.append(
            [str(v).replace(".", ",") if comma and type(v) is float else str(v) for v in row]
        )
    quote = chance.choice(["", '"'])
    lines = [separator.join(quote + cell.replace("#", "") + quote for cell in row) for row in rows]
    for _ in range(chance.randrange(3)):
        lines.insert(chance.randrange(len(lines)), chance.choice(["", "# beta and SE, by SNP"]))
    title = chance.choice(["", "\ufeff", "Results for 24 variants\n\n"])
    return title + chance.choice(["\n", "\r\n"]).join(lines) + "\n"


@pytest.mark.parametrize("seed", range(len(LAYOUTS)))
def test_restyled_files_read_right_and_damaged_ones_never_misread(tmp_path, seed):
    chance, path = random.Random(seed), tmp_path / "study.txt"
    text = restyled(laid_out(STUDY, list(LAYOUTS)[seed]), chance)
    path.write_text(text, encoding="utf-8", newline="")
    assert_reads_as_study(read(path))
    truth = {tuple(np.round(row, 9)) for row in STUDY.select("beta", "se").rows()}
    for _ in range(3):
        cut = chance.randrange(len(text))
        junk = chance.choice([None, "\n", "\t?\t", ",?,", '"', "\0", "?"])
        path.write_text(text[:cut] + (junk + text[cut:] if junk else ""), "utf-8", newline="")
        try:
            rows = read(path).filter(pl.col("fate").is_null())
        except InputError as error:
            assert "study.txt" in str(error)
        else:
            assert {tuple(np.round(row, 9)) for row in rows.select("beta", "se").rows()} <= truth
