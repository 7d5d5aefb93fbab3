from dataclasses import replace

import numpy as np
import pytest

import mendelax as mx
from mendelax.genetics.instruments import Pairs
from mendelax.plugins.methods.data import with_correlated_errors
from tests.targets import instruments

DATA = instruments(10, effects=(0.1, 0.2))


def matrix(between, first, second):
    return np.array([[1, between, first], [between, 1, second], [first, second, 1]])


@pytest.mark.parametrize(
    ("overlap", "between", "expected"),
    [
        ([0.1, -0.1], None, [matrix(0.5, 0.1, -0.1), matrix(0, 0.1, -0.1)]),
        (None, -0.4, [matrix(-0.4, 0.2, 0.3), matrix(-0.4, 0, 0)]),
    ],
)
def test_stating_one_correlation_keeps_each_pairs_other(overlap, between, expected):
    pairs = Pairs.of([replace(DATA, error_correlation=matrix(0.5, 0.2, 0.3)), DATA])
    found = with_correlated_errors(pairs, overlap, between).error_correlation
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(pairs.error_correlation[0], matrix(0.5, 0.2, 0.3))


@pytest.mark.parametrize("given", [0.4, [0.4], [[1, 0.4], [0.4, 1]], [[1, 0.4], [0, 1]]])
def test_every_form_of_the_exposures_correlation_is_the_same(given):
    found = with_correlated_errors(Pairs.of([DATA]), None, given).error_correlation
    np.testing.assert_array_equal(found, [matrix(0.4, 0, 0)])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"exposure_correlation": [[1, 0], [0.4, 1]]}, "not symmetric"),
        ({"exposure_correlation": [[1, 0.1], [0.4, 1]]}, "not symmetric"),
        ({"overlap": "some"}, "give numbers"),
        ({"overlap": 0.9, "exposure_correlation": -0.9}, "not positive definite"),
    ],
)
def test_a_correlation_that_cannot_be_meant_is_refused(options, cause):
    with pytest.raises(mx.InputError, match=cause):
        mx.mr(DATA, methods="ivw", **options)
