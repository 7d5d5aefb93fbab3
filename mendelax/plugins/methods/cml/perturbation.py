"""Pooling cML fits over perturbed copies, which lie along the second axis of a `Path`."""

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.genetics.regression import normal_p
from mendelax.plugins.methods.cml.path import Choice, Path, choose

_FEWEST_USABLE = 0.9


def across_copies(paths: Path, average: bool) -> Choice:
    """Summarise the copies for each number of invalid variants, then choose among the numbers."""
    theta, se = _mean_and_sd(paths.theta, paths.usable[..., None], axis=1)
    usable = paths.usable.mean(axis=1) >= _FEWEST_USABLE
    # One copy that diverged must not make the BIC of all the others NaN.
    return choose(Path(theta, se, jnp.nanmean(paths.bic, axis=1), usable), average)


def within_copies(paths: Path, average: bool) -> Choice:
    """Choose within each copy, then summarise the choices."""
    each = jax.vmap(lambda path: choose(path, average), in_axes=1)(paths)
    theta, se = _mean_and_sd(each.theta, jnp.isfinite(each.theta), axis=0)
    return Choice(theta, se, (~each.doubtful).mean() < _FEWEST_USABLE)


def fit_tests(original: Path, perturbed: Path) -> dict[str, Array]:
    """Whether the best fit's own variance agrees with the variance over the copies."""
    best = original.scores.argmin()
    theta, usable = perturbed.theta[best], perturbed.usable[best, :, None]
    count = usable.sum()
    mean, sd = _mean_and_sd(theta, usable, axis=0)
    fourth, _ = _mean_and_sd((theta - mean) ** 4, usable, axis=0)
    _, model_noise = _mean_and_sd(perturbed.se[best] ** 2, usable, axis=0)
    gap = original.se[best] ** 2 - sd**2
    general = (fourth - sd**4 * (count - 3) / (count - 1)) / count
    normal = 2 * sd**4 / (count - 1)
    return {
        "gof1_p_value": normal_p(gap / jnp.sqrt(general + model_noise**2)),
        "gof2_p_value": normal_p(gap / jnp.sqrt(normal + model_noise**2)),
    }


def _mean_and_sd(values: Array, usable: Array, axis: int) -> tuple[Array, Array]:
    return values.mean(axis, where=usable), values.std(axis, ddof=1, where=usable)
