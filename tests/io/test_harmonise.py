from pathlib import Path

import polars as pl
import pytest

from mendelax.io.harmonise import harmonise
from tests.io.studies import ratios, run

CASES = Path(__file__).parent / "harmonise"
EXPECTED = pl.read_csv(CASES / "expected.tsv", separator="\t", infer_schema=False)


@pytest.mark.parametrize("action", [1, 2, 3])
def test_every_allele_case_gives_the_wanted_ratio(action):
    prepared = run(CASES / "exposure.tsv", CASES / "outcome.tsv", harmonise_action=action)
    verdicts = EXPECTED.select("SNP", f"action{action}").rows()
    assert ratios(prepared) == pytest.approx({v: float(r) for v, r in verdicts if r != "drop"})
    candidates = EXPECTED.filter(pl.col("case") != "only_outcome")
    assert sorted(prepared.variants["variant"]) == sorted(candidates["SNP"])
    assert prepared.variants["reason"].null_count() == 0


def test_frequency_gaps_and_conflicting_duplicates_are_reported():
    findings = run(CASES / "exposure.tsv", CASES / "outcome.tsv").findings
    told = ("frequency-gap", "frequencies-mirrored", "conflicting-duplicates")
    warnings = " ".join(each.message for each in findings if each.code in told)
    assert set(EXPECTED.filter(pl.lit(warnings).str.contains(pl.col("SNP")))["case"]) == {
        *EXPECTED.filter(frequency_warning="yes")["case"],
        "duplicate_conflict",
    }


def test_frequencies_are_judged_pair_by_pair_in_bulk():
    one = pl.DataFrame({"effect_allele": ["A"] * 4, "other_allele": [*"GGGT"], "eaf": 0.2})
    one = one.with_columns(effect_allele_2="effect_allele", other_allele_2="other_allele")
    rows = pl.concat(one.with_columns(pair=k, eaf_2=f) for k, f in enumerate([0.2, 0.8]))
    assert harmonise(rows, 2, by=["pair"])["sign"].to_list() == [1] * 7 + [None]
