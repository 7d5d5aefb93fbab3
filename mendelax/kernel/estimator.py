"""Estimators: methods that compute their answer without a sampler."""

from abc import abstractmethod
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import stdtr, stdtrit

from mendelax.kernel.data import Data
from mendelax.kernel.method import Method
from mendelax.kernel.task import Buckets, Output, Task


class Estimate(eqx.Module):
    """An estimator's answer for one data set.

    Attributes:
        value: The estimate: a scalar, or a vector.
        se: Its standard error, shaped like `value`. Leave it out for a quantity that has none,
            such as a probability. The interval and p-value are then missing too.
        df: Degrees of freedom of the Student t behind the interval and p-value.
        statistics: Further results by name: scalars, or shaped like `value`.
        per_row: Results with a value per row.
        curves: Bulkier arrays, for plots.
        problems: By message, whether it applies. Any that does replaces `ok` in the status.
    """

    value: Array
    se: Array | None = None
    df: Any = float("inf")
    statistics: dict[str, Array] = eqx.field(default_factory=dict)
    per_row: dict[str, Array] = eqx.field(default_factory=dict)
    curves: dict[str, Array] = eqx.field(default_factory=dict)
    problems: dict[str, Array] = eqx.field(default_factory=dict)


class Estimator(Method):
    """A pure function from one data set and a key to an `Estimate`.

    Attributes:
        parameter: The name of what it estimates.
        tight_padding: Pad its sets less, if padded rows cost more than compiling it again.
    """

    parameter: ClassVar[str] = "theta"
    tight_padding: ClassVar[bool] = False

    @abstractmethod
    def estimate(self, data: Data, key: Array) -> Estimate:
        """Estimate from the rows that `data.mask` marks. Report failure in `problems`."""

    def footprint(self, rows: int) -> int:
        """Roughly how many numbers its widest step works on; it decides the size of chunks."""
        return rows


class EstimatorTask(Task):
    """An estimator, as the engine runs it.

    Attributes:
        detail: Return its per-row results and curves. Otherwise they are never computed.
    """

    method: Estimator
    detail: bool = False

    def __call__(self, data: Data, key: Array) -> Output:
        found = self.method.estimate(self.method.prepare(data), key)
        value = jnp.asarray(found.value)
        se = jnp.full_like(value, jnp.nan, float) if found.se is None else found.se
        summary = {"estimate": value, "se": se, "df": jnp.full_like(value, found.df, float)}
        usable, unusable = jnp.isfinite(value), "[no-estimate] no finite estimate"
        if found.se is not None:
            usable, unusable = (
                usable & jnp.isfinite(se) & (se > 0),
                f"{unusable} and standard error",
            )
        explained = jnp.any(jnp.array([False, *found.problems.values()]))
        return Output(
            summary={self.method.parameter: summary},
            row_summary={},
            statistics=found.statistics,
            per_row=found.per_row if self.detail else {},
            detail=found.curves if self.detail else {},
            problems={},
            cautions=found.problems | {unusable: ~usable.all() & ~explained},
        )

    @property
    def label(self) -> str:
        return ""

    @property
    def buckets(self) -> Buckets:
        return Buckets(smallest=32, growth=2, tight_padding=self.method.tight_padding)

    def footprint(self, rows: int) -> int:
        return self.method.footprint(rows)

    def finish(self, summary: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        estimate, se, df = summary["estimate"], summary["se"], summary["df"]
        reach = stdtrit(df, 0.975) * se
        return {
            "estimate": estimate,
            "se": se,
            "lower": estimate - reach,
            "upper": estimate + reach,
            "p_value": 2 * stdtr(df, -np.abs(estimate / se)),
        }
