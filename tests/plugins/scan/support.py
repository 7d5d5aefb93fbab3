"""Generated inputs, and the paper's Bayes factor written the slow way."""

import itertools
import math
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import logsumexp

DATA = Path(__file__).parent / "data"
CLASSES = {"U": "unassociated", "D": "direct", "I": "indirect"}


def assert_matches(table, expected, traits, prefix=""):
    """Within a hundredth of the tolerance asked for, as far as the table's digits allow."""
    assert table["variant"].to_list() == expected["snp"].to_list()
    for kind in ("av", "uni", "all"):
        theirs = f"log10BF{kind}" + ("_eb" if prefix and kind == "av" else "")
        np.testing.assert_allclose(table[f"log10_bf_{kind}"], expected[theirs], 1e-7, 1e-5)
    for trait, (letter, word) in itertools.product(traits, CLASSES.items()):
        theirs = expected[f"{prefix}p{letter}_{trait.upper()}"]
        np.testing.assert_allclose(table[f"p_{word}_{trait}"], theirs, atol=1e-5)


def residuals(values, on):
    return values - on @ np.linalg.lstsq(on, values)[0]


def literal_posterior(g, y, covariates, sigma):
    """log10 BFav and each partition's probability, by a regression per partition."""
    base = np.column_stack([np.ones(len(g)), covariates])
    n, d = len(g) - covariates.shape[1], y.shape[1]
    logs = {}
    for letters in itertools.product("UDI", repeat=d):
        u, direct, i = (letters.count(each) for each in "UDI")
        if direct:
            sets = (np.isin(letters, ["U"]), np.isin(letters, ["U", "D"]))
            c, left = ((residuals(g, np.hstack([base, y[:, s]])) ** 2).sum() for s in sets)
            kappa = np.square(sigma) * c / (1 + np.square(sigma) * c)
            ln = direct / 2 * np.log(1 - kappa)
            ln -= (n + d - 1 - i) / 2 * np.log(1 - kappa * (1 - left / c))
            weight = math.prod(map(math.factorial, (u, direct, i))) / math.factorial(d)
            logs["".join(letters)] = logsumexp(ln, b=weight / d / (direct + i) / len(sigma))
    total = logsumexp(list(logs.values()))
    return total / np.log(10), {name: np.exp(value - total) for name, value in logs.items()}


def z_table(variants, correlation, seed=0, effects=None):
    """Null variants 10 kb apart, with `effects` added to the z-scores of some rows."""
    traits = len(correlation)
    z = np.random.default_rng(seed).multivariate_normal(np.zeros(traits), correlation, variants)
    for row, shift in (effects or {}).items():
        z[row] += shift
    return pl.DataFrame(
        {
            "variant": [f"rs{k + 1}" for k in range(variants)],
            "chromosome": "1",
            "position": 10_000 * np.arange(1, variants + 1),
            "maf": 0.3,
            "n": 100_000,
            **{f"z_T{k + 1}": z[:, k] for k in range(traits)},
        }
    )
