"""Codes for a missing effect, and effects whose signs are in another column."""

import polars as pl
import pytest

import mendelax as mx
from mendelax.errors import InputError
from tests.io.studies import ratios, run, save, study_pair, true_ratios
from tests.io.test_wide_tables import merged, table_ratios

X, Y = study_pair()
BETA, IS_FIRST = pl.col("beta"), pl.col("rsid") == "rs101"


def first_as(study, **values):
    return study.with_columns(
        pl.when(IS_FIRST).then(value).otherwise(name).alias(name) for name, value in values.items()
    )


def with_signs_apart(study, name="Direction", down="-", up="+"):
    signs = pl.when(BETA < 0).then(pl.lit(down)).otherwise(pl.lit(up))
    return study.with_columns(signs.alias(name), beta=BETA.abs())


def estimate(*table, **files):
    return mx.mr(*table, **files, methods="ivw").table.select("estimate", "se", "status").row(0)


@pytest.mark.parametrize("code", [-9, -99, 999, -99.9, -9999])
@pytest.mark.parametrize("lacking", [[], ["p"]])
def test_a_code_for_a_missing_effect_is_as_an_empty_cell(code, lacking, tmp_path):
    x, empty = X.drop(lacking), first_as(Y, beta=None).drop(lacking)
    for coded in (first_as(Y, beta=code), first_as(Y, beta=code, se=code)):
        path = save(coded := coded.drop(lacking), tmp_path / "y.tsv")
        assert ratios(run(x, path)) == pytest.approx(ratios(run(x, empty)))
        assert estimate(merged(x, coded)) == pytest.approx(estimate(merged(x, empty)))
    assert "rs101" not in ratios(run(x, empty))


def test_a_code_among_odds_ratios_or_in_the_exposure_is_missing_too():
    x, y = X.drop("p"), Y.drop("p")
    odds = first_as(y.with_columns(BETA.exp()), beta=999).rename({"beta": "OR"})
    expected = {name: each for name, each in true_ratios(X, Y).items() if name != "rs101"}
    assert ratios(run(x, odds)) == pytest.approx(expected)
    assert ratios(run(first_as(x, beta=-9), y)) == pytest.approx(expected)


@pytest.mark.parametrize("values", [{"se": 0.6, "p": None}, {"se": 0.1, "p": 1e-300}])
def test_a_real_effect_that_equals_a_code_is_kept(values):
    x = first_as(X, beta=-9, **values)
    assert ratios(run(x, Y))["rs101"] == pytest.approx(Y["beta"][0] / -9)


@pytest.mark.parametrize(
    "spelling",
    [("Direction", "-", "+"), ("DIRECTION", "-?-", "++?"), ("sign", -1, 1), ("dir", "Down", "Up")],
)
def test_signs_in_a_column_of_their_own_are_refused(spelling):
    name, y = spelling[0], with_signs_apart(Y, *spelling)
    odds = y.with_columns(BETA.exp()).rename({"beta": "OR"})
    for studies in ((X, y), (X, odds), (with_signs_apart(X, *spelling), Y)):
        with pytest.raises(InputError, match=f"never negative, yet column '{name}'"):
            run(*studies)
    for table in (merged(X, y), merged(X, y.drop(name)).with_columns(y[name])):
        with pytest.raises(InputError, match="never negative"):
            table_ratios(table)


def test_a_column_of_signs_that_agrees_with_the_effects_changes_nothing():
    y = Y.with_columns(with_signs_apart(Y)["Direction"])
    assert ratios(run(X, y)) == pytest.approx(true_ratios(X, Y))
    # The exposure's effects are all positive, and the column describes the outcome's.
    x = X.with_columns(BETA.abs())
    assert table_ratios(merged(x, y)) == pytest.approx(true_ratios(x, Y))
