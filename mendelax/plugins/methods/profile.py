"""The robust profile likelihood, which allows for error in the exposure effects.

It is a loss summed over t = (by - theta . bx) / sqrt(sy² + theta² . sx² + tau²).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from mendelax.genetics.effects import Effects
from mendelax.genetics.regression import COLLINEAR, least_squares
from mendelax.kernel.data import Flags
from mendelax.kernel.numerics import NOT_CONVERGED, iterate

_MOST_ROUNDS = 3000
_UNDAMPED_ROUNDS = 100
_TOLERANCE = 1e-8

Residuals = Float[Array | np.ndarray, "..."]
"""Standardised residuals: traced in a fit, and in NumPy for `expectation`."""

Curve = Callable[[Residuals], Residuals]


class Dispersion(NamedTuple):
    """An equation for tau²: the weighted mean of `size(t)` equals `target`.

    Attributes:
        size: Of a standardised residual.
        target: Its expected value.
        weights: Those weights, from the residuals' variances.
    """

    size: Curve
    target: Array | float
    weights: Callable[[Array], Array | float]

    @property
    def sensitivity(self) -> float:
        """The expected fall in `size` per unit rise in the log of the variance."""
        return expectation(lambda z: (z**2 - 1) * self.size(z)) / 2


class ProfileFit(NamedTuple):
    """A solution. Where the design is collinear, its numbers are NaN.

    Attributes:
        theta: The causal effects.
        tau2: The variance of pleiotropy.
        t: The standardised residuals.
        variances: Those of the residuals.
        directions: Minus the derivative of t in theta.
    """

    theta: Float[Array, " exposure"]
    tau2: Float[Array, ""]
    t: Float[Array, " variant"]
    variances: Float[Array, " variant"]
    directions: Float[Array, "exposure variant"]
    problems: Flags


def expectation(curve: Curve) -> float:
    """The mean of `curve` over a standard normal."""
    z = np.linspace(-9, 9, 36_001)
    return float(np.average(curve(z), weights=np.exp(-(z**2) / 2)))


def fit_profile(effects: Effects, weight: Curve, dispersion: Dispersion | None) -> ProfileFit:
    """Solve for theta and tau² by reweighted least squares, starting from IVW.

    Args:
        effects: One data set.
        weight: The loss's derivative at t, divided by t.
        dispersion: None holds tau² at zero.

    Returns:
        The solution, with its problems.
    """

    def improve(state: tuple) -> tuple[tuple, Array]:
        theta, tau2, rounds = state
        # Full steps in theta and tau² can chase each other round a solution.
        damping = jnp.where(rounds < _UNDAMPED_ROUNDS, 1, 0.5)
        rise, moved = jnp.array(0.0), jnp.array(0.0)
        if dispersion is not None:
            rise = jnp.maximum(_dispersion_step(effects, theta, tau2, dispersion), -tau2)
            moved = jnp.abs(rise) / (tau2 + effects.sy.min() ** 2)
        tau2 = tau2 + damping * rise
        t, _, directions = _standardised(effects, theta, tau2)
        root = jnp.sqrt(weight(t))
        step = least_squares(directions * root, t * root)
        moved = jnp.maximum(moved, jnp.abs(step.coefficients / step.se).max())
        return (theta + damping * step.coefficients, tau2, rounds + 1), moved

    start = effects.ivw()
    spread = (effects.residuals(start.coefficients) ** 2).sum() / effects.mask.sum()
    first: tuple = (start.coefficients, spread * (dispersion is not None), jnp.array(0))
    (theta, tau2, _), converged = iterate(improve, first, _TOLERANCE, _MOST_ROUNDS)
    problems = {COLLINEAR: start.collinear, NOT_CONVERGED: ~converged & ~start.collinear}
    return ProfileFit(theta, tau2, *_standardised(effects, theta, tau2), problems)


def _standardised(
    effects: Effects, theta: Float[Array, " exposure"], tau2: Array
) -> tuple[Array, Array, Array]:
    residuals, variances = effects.residuals(theta), effects.variances(theta, tau2)
    true_bx = effects.bx + theta[:, None] * effects.sx**2 * residuals / variances
    return residuals / jnp.sqrt(variances), variances, true_bx / jnp.sqrt(variances)


def _dispersion_step(
    effects: Effects, theta: Float[Array, " exposure"], tau2: Array, equation: Dispersion
) -> Array:
    """Newton's step, shortened to Fisher's wherever the observed slope is the flatter."""
    t, variances, _ = _standardised(effects, theta, tau2)
    weights = effects.mask * equation.weights(variances)
    size, fall = jax.jvp(equation.size, (t,), (t / 2,))
    observed = (weights * fall / variances).sum()
    expected = (weights * equation.sensitivity / variances).sum()
    return (weights * (size - equation.target)).sum() / jnp.maximum(observed, expected)
