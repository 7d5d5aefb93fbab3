"""Missing codes, outliers and repeated people must be told from ordinary data."""

import numpy as np
import polars as pl
import pytest

from mendelax.io.cohort_checks import RowChecks, StrayCodes, person_ids, unclear_code_doubt

RNG = np.random.default_rng(0)
NORMAL, GENOTYPES = RNG.normal(size=2000), RNG.binomial(2, 0.3, (2000, 12)).astype(float)
GENOTYPE, BMI = GENOTYPES[:, 0], np.round(27 + 4 * NORMAL, 1)


def blanked(values):
    block = np.array(values, float)[:, None]
    StrayCodes().blank(block, ["a"])
    return block[:, 0]


def doubts(trait, genotypes=GENOTYPES, **ids):
    rows = RowChecks(["a"])
    rows.add(trait[:, None], genotypes, person_ids(pl.DataFrame({"a": trait} | ids)))
    return [each.code for each in rows.doubts()]


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        *((GENOTYPE, [code]) for code in (-1, 9, -99)),
        *((BMI, codes) for codes in ([-1, -3], [99], [-999, 9999])),
        (NORMAL, [-99]),
        (NORMAL[:12], [-999, 999]),
        (np.round(1e4 * np.exp(NORMAL)), [-999]),
        (1.0 * (NORMAL > 0), [-9, 9]),
        *((BMI, codes) for codes in ([-99.9], [999.9], [np.float32(-999.9)], [888, 998, 999])),
        (BMI[:40], [-9]),
        *((BMI, codes) for codes in ([777, 999], [7777, 9999], [-88, -99], [-777], [99_999_999])),
        *((GENOTYPE, codes) for codes in ([77, 99], [97, 98, 99], [-7, -8, -9])),
    ],
)
def test_codes_are_missing(values, codes):
    found = blanked([*values, *codes])
    np.testing.assert_array_equal(found, [*values, *[np.nan] * len(codes)])


@pytest.mark.parametrize(
    "values",
    [
        *(GENOTYPE - 1, np.arange(2000) % 5 - 2, np.round(3 * NORMAL), np.arange(2000) % 10),
        *(np.arange(2000) % 100, 99 * (NORMAL > 0), np.append(np.round(6 + NORMAL * 2), -1)),
        *(np.clip(np.round(NORMAL), -1, 2), np.round(1 + 3 * NORMAL), np.arange(2000) % 12 - 9),
        *([3, 8, 12, 20, 31, 40, 99], np.arange(1000), np.tile([0, 1, 3, 9], 50)),
        *(np.arange(2000) % 81 + 18, np.tile([-7, 0, 1, 2], 50), [5, 40, 90, 130, 210, -77]),
        np.tile([0, 33, 66, 99], 50),
    ],
)
def test_real_values_stay(values):
    np.testing.assert_array_equal(blanked(values), values)


def test_a_code_is_remembered_in_a_short_last_block():
    codes, last = StrayCodes(), np.array([[-999.0], [3]])
    codes.blank(np.append(BMI, -999)[:, None], ["a"])
    codes.blank(last, ["a"])
    np.testing.assert_array_equal(last[:, 0], [np.nan, 3])


@pytest.mark.parametrize("trait", [NORMAL, np.exp(NORMAL), np.round(NORMAL), 1.0 * (NORMAL > 2.5)])
@pytest.mark.parametrize("count", [0, 2, 12])
def test_skewed_rounded_and_binary_traits_raise_no_doubt(trait, count):
    assert not doubts(trait, GENOTYPES[:, :count], IID=np.arange(2000) % 4)


@pytest.mark.parametrize(
    ("trait", "is_doubted"),
    [
        *(([*GENOTYPE, *[code] * 40], True) for code in (-1, -3)),
        ([*(NORMAL > 0), -1, -3], True),
        *((each, False) for each in (GENOTYPE, GENOTYPE - 1, np.round(NORMAL + 1), NORMAL + 2)),
        (np.where(NORMAL > 1, -1, 1), False),
        *((np.tile(each, 50), True) for each in ([-1, 1, 2], [-3, -1, 0, 1], [-2, -1, 1, 2, 3])),
        *((np.tile(each, 50), True) for each in ([1, 2, 7, 9], [1, 2, 3, 4, 5, 9])),
        *((np.tile(each, 50), False) for each in ([-2, -1, 1, 2], [1, 3, 5, 7, 9], range(10))),
        ([*np.arange(2000) % 6, 9], False),
    ],
)
def test_an_odd_grade_is_doubted(trait, is_doubted):
    assert bool(unclear_code_doubt("a", np.array(trait, float))) == is_doubted


def test_a_slip_of_units_is_doubted():
    assert doubts(BMI * np.where(np.arange(2000) < 10, 10, 1)) == ["outlying-values"]


def test_people_are_known_again_by_their_values_or_their_ids():
    rows = np.arange(2000) % 1500
    assert doubts(BMI[rows], GENOTYPES[rows]) == ["repeated-people"]
    assert doubts(BMI, GENOTYPES[rows], sample_id=rows) == ["repeated-people"]
