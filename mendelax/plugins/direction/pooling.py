"""Independent runs of SMC, pooled until the evidence and the draws are precise enough.

Easy fits stop after two runs and hard ones go on, in one compiled program. Disagreement between
runs also shows a mode that some of them missed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from mendelax.kernel.sampler import Draws
from mendelax.samplers.weights import mixing

_FEWEST_RUNS = 2
_MOST_RUNS = 32
_WANTED_ERROR = 0.08
_WANTED_SHARE_OF_ESS = 0.45


class Pool(NamedTuple):
    """As many particles as one run has, taken from each run in proportion to its evidence.

    Attributes:
        families: Particles that share an ancestor have the lowest of their positions here.
        log_evidences, errors: Of each run.
    """

    runs: Int[Array, ""]
    positions: Float[Array, "draw dimension"]
    families: Int[Array, " draw"]
    log_evidences: Float[Array, " run"]
    errors: Float[Array, " run"]

    @property
    def log_evidence(self) -> Float[Array, ""]:
        return jax.nn.logsumexp(self.log_evidences) - jnp.log(self.runs)

    @property
    def error(self) -> Float[Array, ""]:
        """Of the log evidence: the larger of what ancestry and the spread of the runs imply."""
        shares = jax.nn.softmax(self.log_evidences)
        between = (self.runs * (shares @ shares) - 1) / jnp.maximum(self.runs - 1, 1)
        return jnp.sqrt(jnp.maximum(shares**2 @ self.errors**2, between))


def pool_runs(run: Callable[[Array], Draws], shape: tuple[int, int], key: Array) -> Pool:
    """Repeat a sampler until the pooled draws are good enough.

    Args:
        run: From a key to draws with `families`, `log_evidence` and `log_evidence_se`.
        shape: That of its positions.
        key: From which each run's key is made.

    Returns:
        The pooled draws, which have equal weights.
    """
    count = shape[0]
    slots = jnp.arange(count)

    def add(pool: Pool) -> Pool:
        run_key, choice_key = jax.random.split(jax.random.fold_in(key, pool.runs))
        draws = run(run_key)
        log_evidences = pool.log_evidences.at[pool.runs].set(draws.statistics["log_evidence"])
        share = jax.nn.softmax(log_evidences)[pool.runs]
        taken = jax.random.uniform(choice_key, (count,)) <= share
        assert draws.families is not None
        lineages = jnp.where(taken, draws.families + count, pool.families)
        return Pool(
            pool.runs + 1,
            jnp.where(taken[:, None], draws.positions, pool.positions),
            jax.ops.segment_min(slots, lineages, 2 * count)[lineages],
            log_evidences,
            pool.errors.at[pool.runs].set(draws.statistics["log_evidence_se"]),
        )

    def unfinished(pool: Pool) -> Array:
        even = Draws(pool.positions, jnp.full(count, 1 / count), {}, {}, families=pool.families)
        few = jnp.nanmin(mixing(pool.positions, even)["ess"]) < _WANTED_SHARE_OF_ESS * count
        wanting = few | (pool.error > _WANTED_ERROR)
        return (pool.runs < _FEWEST_RUNS) | (wanting & (pool.runs < _MOST_RUNS))

    none = jnp.full(_MOST_RUNS, -jnp.inf), jnp.zeros(_MOST_RUNS)
    return lax.while_loop(unfinished, add, Pool(jnp.zeros((), int), jnp.zeros(shape), slots, *none))
