"""Data and shortcuts for the tests of the MR estimators."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

import mendelax as mx
from mendelax.genetics.instruments import Pairs
from mendelax.kernel.engine import Engine
from mendelax.kernel.estimator import EstimatorTask
from mendelax.kernel.task import Buckets
from mendelax.plugins.methods.data import data_sets


class WideTask(EstimatorTask):
    """Pads every reference case to one size, so that each method compiles once."""

    @property
    def buckets(self):
        return Buckets(smallest=400, growth=2)


def fit(method, data, task=WideTask):
    """Everything that one fit returns, as attributes. Per-variant results are under `rows`."""
    unknown = {name: np.nan for name in ("nx", "ny") if getattr(data, name) is None}
    sets = data_sets(method, Pairs.of([replace(data, **unknown)]))
    results = Engine(chunk=1).run([task(method, detail=True)], sets)
    numbers = results.summary.get("theta", {}) | results.statistics
    return SimpleNamespace(
        **{name: values[0].squeeze() for name, values in numbers.items()},
        status=results.status[0],
        rows={name: values.squeeze() for name, values in results.per_row.items()},
        curves=results.detail[0],
    )


def simulated(count=30, effects=(0.3,), outliers=0, seed=0):
    """Strong instruments, of which the first `outliers` are grossly pleiotropic."""
    rng = np.random.default_rng(seed)
    shape = (count, len(effects))
    bx = rng.uniform(0.03, 0.12, shape) * rng.choice([-1, 1], shape)
    sx, sy = rng.uniform(0.004, 0.008, shape), rng.uniform(0.005, 0.012, count)
    by = bx @ effects + (np.arange(count) < outliers) * 0.12 * np.sign(bx[:, 0])
    return mx.Instruments(rng.normal(bx, sx), sx, rng.normal(by, sy), sy, nx=5e4, ny=4e4)


def subset(data, kept):
    ld = None if data.ld is None else data.ld[np.ix_(kept, kept)]
    given = {name: getattr(data, name) for name in ("bx", "sx", "by", "sy", "nx", "ny")}
    columns = {name: values[kept] for name, values in given.items() if values is not None}
    return replace(data, **columns, ld=ld, variants=None)


def with_ld(data, decay=0.6):
    places = np.arange(len(data))
    return replace(data, ld=(-decay) ** np.abs(places[:, None] - places))


def generalised_least_squares(design, data):
    """Coefficients, fixed-effect standard errors and Q, from the textbook formulas."""
    ld = np.eye(len(data)) if data.ld is None else data.ld
    weights = np.linalg.inv(np.outer(data.sy, data.sy) * ld)
    covariance = np.linalg.inv(design.T @ weights @ design)
    coefficients = covariance @ design.T @ weights @ data.by
    residuals = data.by - design @ coefficients
    return coefficients, np.sqrt(np.diag(covariance)), residuals @ weights @ residuals


def blocks(reference, key):
    """Each reference case with a block of this name: its name, its data and the block."""
    found = []
    for path in sorted(reference.glob("mr/*/*.expected.json")):
        block = json.loads(path.read_text())["results"].get(key)
        if block is not None:
            name = path.name.partition(".")[0]
            found.append((name, _case(path.parent, name, key, block), block))
    assert found, f"no reference case has the block {key}"
    return found


def assert_exact(found, block, **names):
    """The estimate, SE and p-value where the block has them, and `ours="theirs"` pairs."""
    for ours, theirs in ({"estimate": "estimate", "se": "se", "p_value": "p"} | names).items():
        if theirs in block:
            np.testing.assert_allclose(
                getattr(found, ours), block[theirs], 1e-6, 1e-300, err_msg=ours
            )


def assert_converged_alike(found, block, name):
    for ours, theirs in ((found.estimate, block["estimate"]), (found.se, block["se"])):
        assert (np.abs(ours - theirs) < 0.02 * np.array(block["se"])).all(), name


def _case(folder, name, key, block):
    table = np.genfromtxt(folder / f"{name}.csv", delimiter=",", names=True)
    exposures = [each for each in table.dtype.names if each.rstrip("0123456789") == "betaX"]
    n = block.get("n", block.get("nx"))
    nx, ny = (table[each] if each in table.dtype.names else n for each in ("nx", "ny"))
    if key == "steiger" and nx is None:
        nx, ny = block["mean_nx"], block["mean_ny"]
    ld = None
    if "_ld" in key:
        ld = np.loadtxt(folder / f"{name}.ld.csv", delimiter=",", skiprows=1)
    return mx.Instruments(
        np.column_stack([table[each] for each in exposures]),
        np.column_stack([table[f"{each}se"] for each in exposures]),
        table["betaY"],
        table["betaYse"],
        nx=nx,
        ny=ny,
        ld=ld,
    )
