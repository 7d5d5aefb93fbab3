"""Cohorts drawn person by person, and the literal model's likelihood by brute force."""

import numpy as np
from scipy.special import expit

PEOPLE, PREDICTORS = 800, 8
PAPER_LIKE = {"precx": 2, "precxt": 10, "precy": 10, "precz": 1, "gam1": 1, "gam2": 1}


def cohort(truth="causal", seed=0, people=PEOPLE, correlation=0.0, binary=True):
    """Three strong instruments for each trait, a confounder, and two idle predictors."""
    rng = np.random.default_rng(seed)
    g = rng.normal(size=(people, PREDICTORS))
    for j in range(1, PREDICTORS):
        g[:, j] = correlation * g[:, j - 1] + np.sqrt(1 - correlation**2) * g[:, j]
    z, own_x, own_y, error = rng.normal(size=(4, people))
    x = g[:, :3] @ [0.7, -0.6, 0.5] + 0.8 * z + 0.5 * own_x
    liability = g[:, 3:6] @ [0.8, 0.7, -0.6] + z + 0.5 * own_y
    if truth == "causal":
        liability -= 0.9 * x
    if truth == "reverse":
        x -= 0.6 * liability
    if truth == "both":
        x, liability = (x + 0.3 * liability) / 1.27, (liability - 0.9 * x) / 1.27
    disease = (rng.random(people) < expit(liability)).astype(int) if binary else liability
    predictors = {f"g{j + 1}": g[:, j] for j in range(PREDICTORS)}
    return {"biomarker": x + 0.3 * error, "disease": disease, **predictors}


def arrays(table):
    """As the model takes them."""
    g = np.column_stack([table[name] for name in table if name.startswith("g")])
    return {"biomarker": table["biomarker"], "disease": table["disease"], "g": g}


def normal(value, mean, precision):
    return np.exp(-0.5 * precision * (value - mean) ** 2) * np.sqrt(precision / 2 / np.pi)


def latent_grid(p, reverse, g, measured, case, liabilities):
    """x, the liability, and the mass at each, from the model's equations with z summed out."""
    z = np.linspace(-7, 7, 57)[:, None, None] / np.sqrt(p["precz"])
    x = measured + np.linspace(-9, 9, 73)[:, None] / np.sqrt(p["precxt"])
    mean_x = p["bx"] + g @ p["u"] + p["v"] * z + reverse * p["w"] * liabilities
    mean_y = p["by"] + g @ p["wg"] + p["wz"] * z + (not reverse) * p["w"] * x
    joint = normal(z, 0, p["precz"]) * normal(x, mean_x, p["precx"])
    joint = (joint * normal(liabilities, mean_y, p["precy"])).sum(axis=0)
    joint *= normal(measured, x, p["precxt"]) * expit((2 * case - 1) * liabilities)
    cell = np.diff(z.ravel())[0] * np.diff(x.ravel())[0] * np.gradient(liabilities)
    return x, liabilities, joint * cell


def case_control(truth, seed=0, people=PEOPLE):
    """40% cases, from a population with 5%."""
    table, rng = cohort(truth, seed, 8 * people, binary=False), np.random.default_rng([seed, 1])
    order = np.argsort(-table["disease"] - rng.logistic(size=8 * people))
    cases = int(0.4 * people)
    rows = np.append(order[:cases], np.sort(order[cases:])[: people - cases])
    sampled = {name: values[rows] for name, values in table.items()}
    return sampled | {"disease": (np.arange(people) < cases).astype(int)}


def mixed_ancestry(gaps, seed=0, people=PEOPLE):
    """No link, and two ancestries with these gaps in allele frequency. Also who is of which."""
    rng = np.random.default_rng(seed)
    ancestry = rng.integers(2, size=people)
    g = rng.binomial(2, 0.5 + np.outer(ancestry - 0.5, gaps)) - 1.0
    z, own_x, own_y = rng.normal(size=(3, people))
    x = g[:, :3] @ [0.9, -0.8, 0.7] + 0.5 * z + 0.5 * own_x + 1.5 * ancestry
    liability = g[:, 3:6] @ [1.1, 1, -0.9] + z + 0.5 * own_y + 1.5 * (ancestry - 0.5)
    traits = {"biomarker": x, "disease": (rng.random(people) < expit(liability)).astype(int)}
    return traits | {f"g{j + 1}": values for j, values in enumerate(g.T)}, ancestry
