"""Stephens' Bayes factors for many variants, which lie along the last axis.

Let B(S) be the Bayes factor for a direct effect on all the traits of a set S, ignoring the rest.
By the chain rule, a partition's Bayes factor is B(U and D) / B(U). So logarithms and exponentials
are needed only for the 2^d sets, and each of the 3^d partitions costs one product per effect size.
"""

import functools
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp
from jaxtyping import Float, Int
from scipy.special import factorial

_BLOCK = 256
_LN_10 = np.log(10)
_NO_MASS = -1e300

PerVariant = Float[Array, " variant"]
SetFactors = Float[Array, "set sigma variant"]


class Partitions(NamedTuple):
    """Every way to class the traits as unassociated (U), direct (D) or indirect (I).

    At least one trait is in D. Sets are bit masks, with the first trait lowest.

    Attributes:
        unassociated: The set U.
        modelled: U and D together, which is every trait that the Bayes factor reads.
        prior: The default weights. Given some association, the number of associated traits is
            uniform, and so is the number of those that are direct.
    """

    unassociated: Int[np.ndarray, " partition"]
    modelled: Int[np.ndarray, " partition"]
    prior: Float[np.ndarray, " partition"]


@functools.cache
def partitions_of(traits: int) -> Partitions:
    """The partitions of so many traits, in the order of `partition_names`."""
    classes = _classes(traits)
    u, d, i = ((classes == each).sum(axis=1) for each in range(3))
    prior = factorial(u) * factorial(d) * factorial(i) / (factorial(traits) * traits * (d + i))
    bits = 1 << np.arange(traits)
    sets = (((classes == 0) @ bits), ((classes < 2) @ bits))
    return Partitions(sets[0].astype(np.int32), sets[1].astype(np.int32), prior)


def partition_names(traits: int) -> np.ndarray:
    """A letter per trait, such as DDUI."""
    letters = np.frombuffer(b"UDI", np.uint8)[_classes(traits)]
    return letters.view(f"S{traits}").ravel().astype(str)


def _classes(traits: int) -> np.ndarray:
    """(partition, trait), with U, D and I as the digits 0, 1 and 2 of a count in base three."""
    digits = (np.arange(3**traits)[:, None] // 3 ** np.arange(traits) % 3).astype(np.int8)
    return digits[(digits == 1).any(axis=1)]


def quadratic_forms(
    z: Float[Array, "trait variant"], correlation: Float[Array, "trait trait #variant"]
) -> Float[Array, "set variant"]:
    """z' R⁻¹ z within every set of traits.

    Each trait in turn doubles the sets: it is left out, or the later traits are regressed on it.
    """
    forms, z, left = jnp.zeros_like(z[:1]), z[None], correlation[None]
    for _ in range(z.shape[1]):
        variance, slopes = left[:, 0, 0], left[:, 1:, 0] / left[:, :1, 0]
        later_z, later = z[:, 1:], left[:, 1:, 1:]
        forms = jnp.concatenate([forms, forms + z[:, 0] ** 2 / variance])
        z = jnp.concatenate([later_z, later_z - slopes * z[:, :1]])
        left = jnp.concatenate([later, later - slopes[:, :, None] * left[:, :1, 1:]])
    return forms


def log_set_factors(
    forms: Float[Array, "set variant"],
    sizes: np.ndarray,
    n: PerVariant,
    variance: PerVariant,
    sigma: Array,
) -> SetFactors:
    """ln B, from the sets' quadratic forms and numbers of traits."""
    scale, sizes = sigma[:, None] ** 2 * variance, sizes[:, None, None]
    explained = forms[:, None] * (scale / (1 + scale * n))
    return -sizes / 2 * jnp.log1p(scale * n) - (n + sizes - 1) / 2 * jnp.log1p(-explained)


def log_factors_of_all_sets(
    z: Array, correlation: Array, n: PerVariant, variance: PerVariant, sigma: Array
) -> SetFactors:
    """ln B of every set, from the arguments of `quadratic_forms` and `log_set_factors`."""
    sizes = np.bitwise_count(np.arange(1 << len(z))).astype(float)
    return log_set_factors(quadratic_forms(z, correlation), sizes, n, variance, sigma)


def log10_mean(logs: Array) -> Array:
    """log10 of the mean over the first axis, from natural logs."""
    return (logsumexp(logs, axis=0) - np.log(len(logs))) / _LN_10


def simple_factors(alone: Array, together: Array) -> dict[str, Array]:
    """BFuni and BFall, from ln B of each trait (trait, sigma, variant) and of all of them."""
    return {
        "log10_bf_uni": log10_mean(alone.reshape(-1, alone.shape[-1])),
        "log10_bf_all": log10_mean(together),
    }


def posterior(
    logs: SetFactors, partitions: Partitions, log_weights: Array | np.ndarray | None = None
) -> dict[str, Array]:
    """BFav, and what the posterior over partitions says given some association.

    Args:
        logs: ln B of all the sets.
        partitions: Those to sum over.
        log_weights: (sigma, partition), in place of the default prior.
    """
    traits = len(logs).bit_length() - 1
    sums, top, best, shift = _sum_over_partitions(logs, partitions, log_weights)
    total = sums[0] + sums[traits] + sums[2 * traits]
    shares = jnp.minimum(sums / total, 1)
    best_class, share = _largest(shares[3 * traits :])
    return {
        "log10_bf_av": (jnp.log(total) + shift) / _LN_10,
        "classes": shares[: 3 * traits],
        "best_partition": best,
        "p_best_partition": jnp.minimum(top / total, 1),
        "best_class": best_class,
        "p_best_class": share,
    }


class _Sums(NamedTuple):
    """Prior times Bayes factor over exp(`shift`): by `_memberships`, and of the best partition."""

    sums: Array
    top: Array
    best: Array
    shift: Array


def _sum_over_partitions(
    logs: SetFactors, partitions: Partitions, log_weights: Array | np.ndarray | None
) -> _Sums:
    """Take the partitions a cache-sized block at a time."""
    traits, count = len(logs).bit_length() - 1, len(partitions.prior)
    # XLA would inline a loop of one block, and then repeat the sets' exponentials for every term.
    blocks = max(-(-count // _BLOCK), 2)
    size = -(-count // blocks)

    def blocked(values: Array | np.ndarray, fill: float = 0) -> Array:
        padding = [(0, blocks * size - count)] + [(0, 0)] * (values.ndim - 1)
        padded = jnp.pad(values, padding, constant_values=fill)
        return padded.reshape(blocks, size, *values.shape[1:])

    if log_weights is None:
        masses_of, weights = _default_masses(logs), blocked(partitions.prior / logs.shape[1])
    else:
        masses_of, weights = partial(_fitted_masses, logs), blocked(log_weights.T, -np.inf)

    def add(old: _Sums, block: tuple[Array, ...]) -> tuple[_Sums, None]:
        start, unassociated, modelled, weights = block
        masses, own_shift = masses_of(unassociated, modelled, weights)
        shift = jnp.maximum(old.shift, own_shift)
        earlier, now = jnp.exp(old.shift - shift), jnp.exp(own_shift - shift)
        best, top = _largest(masses)
        sums = old.sums * earlier + _memberships(unassociated, modelled, traits) @ masses * now
        best = jnp.where(top * now > old.top * earlier, start + best, old.best)
        return _Sums(sums, jnp.maximum(top * now, old.top * earlier), best, shift), None

    zeros = jnp.zeros(logs.shape[-1])
    nothing = _Sums(
        jnp.tile(zeros, (4 * traits + 1, 1)), zeros, zeros.astype(int), zeros + _NO_MASS
    )
    sets = blocked(partitions.unassociated), blocked(partitions.modelled)
    return lax.scan(add, nothing, (size * jnp.arange(blocks), *sets, weights))[0]


def _default_masses(logs: Array) -> Callable[[Array, Array, Array], tuple[Array, Array]]:
    """A function from partitions and their prior to their masses over exp(shift), and the shift.

    The shift is the largest ln B, which has weight as a partition with no trait in U. No ln B is
    far below zero, so nothing overflows, and what underflows is negligible.
    """
    peaks = logs[1:].max(axis=0)
    shift = peaks.max(axis=0)
    above, below = jnp.exp(logs - peaks), jnp.exp(peaks - shift - logs)

    def masses(unassociated: Array, modelled: Array, prior: Array) -> tuple[Array, Array]:
        # Written out, the sum over effect sizes is one pass, and its terms are never stored.
        terms = (
            _rows(above[:, k], modelled) * _rows(below[:, k], unassociated)
            for k in range(len(peaks))
        )
        return reduce(jnp.add, terms) * prior[:, None], shift

    return masses


def _fitted_masses(
    logs: Array, unassociated: Array, modelled: Array, log_weights: Array
) -> tuple[Array, Array]:
    """The same under fitted weights. Any of them may be zero, so every term stays a log."""
    terms = _rows(logs, modelled) - _rows(logs, unassociated) + log_weights[..., None]
    shift = terms.max(axis=(0, 1), initial=_NO_MASS)
    each = (jnp.exp(terms[:, k] - shift) for k in range(logs.shape[1]))
    return reduce(jnp.add, each), shift


def _memberships(unassociated: Array, modelled: Array, traits: int) -> Array:
    """(sum, partition): each trait in U, in D and in I; then U empty, and U each trait alone."""
    u, bits = unassociated, 1 << np.arange(traits, dtype=np.int32)[:, None]
    classes = [u & bits > 0, (modelled - u) & bits > 0, modelled & bits == 0]
    return jnp.concatenate([*classes, u[None] == 0, u == bits]).astype(float)


def _largest(values: Array) -> tuple[Array, Array]:
    """Where each column is largest, and that value. Two plain reductions beat one `argmax`."""
    top = values.max(axis=0)
    places = jnp.arange(len(values), dtype=values.dtype)[:, None]
    return jnp.where(values < top, len(values), places).min(axis=0).astype(int), top


def _rows(table: Array, index: Array | np.ndarray) -> Array:
    return table.at[index].get(mode="promise_in_bounds")
