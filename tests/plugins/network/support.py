"""Networks with a known truth."""

import numpy as np

LOOP = np.array([[0, 0, 0.2], [0.3, 0, 0], [0, -0.3, 0]])
MAP = np.repeat(np.eye(3, dtype=int), 2, axis=1)


def people(seed=0, n=4000, edges=LOOP, effects=MAP, confounding=(1, 0, 1), covariate=0.5):
    """The arguments of `network` for a simulated cohort."""
    rng, traits = np.random.default_rng(seed), len(edges)
    x, u = rng.normal(size=(n, effects.shape[1])), rng.normal(size=(n, 1))
    errors = rng.normal(size=(n, 1)) * confounding + rng.normal(size=(n, traits))
    y = np.linalg.solve(np.eye(traits) - edges, (x @ effects.T + covariate * u + errors).T).T
    return {"traits": y, "instruments": x, "covariates": u}


def moments(data, instrument_map=MAP):
    """The same as the content of a moments file."""
    blocks = {
        axis: each - each.mean(axis=0) for axis, each in zip("yxu", data.values(), strict=False)
    }
    n, pairs = len(blocks["y"]), [(a, b) for a in blocks for b in blocks if a >= b]
    return {"n": n, "D": instrument_map} | {
        f"S{a}{b}": blocks[a].T @ blocks[b] / n for a, b in pairs
    }


def marginals(data, instrument_map=MAP):
    whole = moments(data)
    slopes = whole["Syx"] / np.diag(whole["Sxx"])
    residuals = np.diag(whole["Syy"])[:, None] - slopes * whole["Syx"]
    found = {"Beta": slopes, "SigmaHat": residuals, "Sxx": whole["Sxx"]}
    return found | {"n": whole["n"], "D": instrument_map}
