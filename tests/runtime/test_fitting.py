"""Whose fault a `KeyError` in a user's method is."""

import traceback

import jax
import numpy as np
import pytest

import mendelax as mx
from mendelax.errors import as_stop

DATA = {"y": np.arange(5.0)}
SCALES = {"wide": 10.0}


class Mean(mx.Model):
    columns = ("y",)

    def parameters(self, data):
        return {"mean": mx.priors.Normal(0.0, 10.0)}

    def log_likelihood(self, p, row):
        return -((row["y"] - p["mean"]) ** 2) / 2


class OwnDictInLikelihood(Mean):
    def log_likelihood(self, p, row):
        return p["mean"] / SCALES["absent"]


class OwnDictInPrior(Mean):
    def parameters(self, data):
        return {"mean": mx.priors.Normal(0.0, SCALES["absent"])}


class MisspeltParameter(Mean):
    def log_likelihood(self, p, row):
        return p["absent"]


class ColumnInLikelihood(Mean):
    def log_likelihood(self, p, row):
        return jax.jit(lambda row: row["absent"])(row)


class ColumnInPrior(Mean):
    def parameters(self, data):
        return {"mean": mx.priors.Normal(data["absent"].mean(), 1.0)}


class ColumnInEstimator(mx.Estimator):
    def estimate(self, data, key):
        return mx.Estimate(data["absent"].sum())


@pytest.mark.parametrize("model", [OwnDictInLikelihood, OwnDictInPrior, MisspeltParameter])
def test_a_key_error_of_the_models_own_points_to_its_line(model):
    with pytest.raises(KeyError, match="absent") as caught:
        mx.fit(model(), DATA)
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert '["absent"]' in last.line
    assert f"(test_fitting.py, line {last.lineno})" in str(as_stop(caught.value, "the model"))


@pytest.mark.parametrize("model", [ColumnInLikelihood, ColumnInPrior, ColumnInEstimator])
def test_a_missing_column_is_named(model):
    with pytest.raises(mx.InputError, match=r"'absent' \(test_fitting.py, .* not a column .*\(y\)"):
        mx.fit(model(), DATA)
