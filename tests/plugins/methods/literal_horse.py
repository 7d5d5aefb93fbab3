"""The paper's literal model in plain NumPy, sharing no algebra with the plugin."""

import numpy as np
from scipy import stats


def joint_covariance(theta, variance, scale, rho):
    """Of the true exposure effects and the pleiotropy, and the map from them to the estimates."""
    count = len(theta)
    prior = np.zeros((*np.broadcast(scale, rho).shape, count + 1, count + 1))
    prior[..., :count, :count] = np.diag(variance)
    prior[..., :count, count] = prior[..., count, :count] = np.multiply.outer(
        scale * rho, np.sqrt(variance)
    )
    prior[..., count, count] = scale**2
    loading = np.eye(count + 1)
    loading[count, :count] = theta
    return prior, loading


def variant(p, row, a=10, b=10):
    """One variant's log likelihood, and its pleiotropy's mean and SD, on a dense grid."""
    count = len(p["theta"])
    phi = np.exp(np.arange(-14, 14, 0.1))[:, None]
    rho = np.linspace(-1, 1, 161)[1::2] / np.sqrt(count)
    weights = stats.beta.pdf((rho + 1) / 2, a, b)
    weights = stats.halfcauchy.pdf(phi) * phi * 0.1 * weights / weights.sum()
    prior, loading = joint_covariance(p["theta"], p["variance"], phi * p["tau"], rho)
    errors = np.append(row["sx"], row["sy"])
    noise = np.outer(errors, errors) * row.get("error_correlation", np.eye(count + 1))
    covariance = loading @ prior @ loading.T + noise
    gap = np.append(row["bx"], row["by"]) - loading @ np.append(p["mu"], 0)
    inverse = np.linalg.inv(covariance)
    mass = (
        weights * np.exp(-gap @ inverse @ gap / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariance))
    )
    link = (prior @ loading.T)[..., -1, :]
    mean = (link * (inverse @ gap)).sum(axis=-1)
    spread = prior[..., -1, -1] - np.einsum("...i,...ij,...j", link, inverse, link)
    first, second = (np.average(each, weights=mass) for each in (mean, mean**2 + spread))
    return np.log(mass.sum()), first, np.sqrt(second - first**2)


def correlated(p, one, scales, rhos, error_correlation):
    """The log likelihood of variants in LD, given each one's scale and correlation."""
    prior, loading = joint_covariance(p["theta"], p["variance"], scales, rhos)
    to_marginal = one.sy[:, None] * one.ld / one.sy
    signal = np.einsum("ij,jab,kj->iakb", to_marginal, loading @ prior @ loading.T, to_marginal)
    errors = np.column_stack([one.sx, one.sy])
    noise = np.einsum("ia,kb,ik,ab->iakb", errors, errors, one.ld, error_correlation)
    mean = np.outer(to_marginal.sum(axis=1), loading @ np.append(p["mu"], 0))
    normal = stats.multivariate_normal(mean.ravel(), (signal + noise).reshape(mean.size, -1))
    return normal.logpdf(np.column_stack([one.bx, one.by]).ravel())
