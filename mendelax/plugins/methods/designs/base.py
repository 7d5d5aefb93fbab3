"""What all MR designs share: which methods take their data, and how those are judged."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mendelax.genetics.instruments import PER_EXPOSURE
from mendelax.genetics.mr import MR_COLUMNS
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import INTERVAL, Design, FitMethod, ReplicateBatch, Scores, accuracy
from mendelax.kernel.results import Results
from mendelax.kernel.settings import configure, require

ORACLE = "oracle"
MOST_VARIANTS = 100_000


class MRDesign(Design):
    """A design that any MR method can run on.

    It generates the columns `bx`, `sx`, `by` and `sy`, and the truth `theta`. It may add `nx`,
    `ny` and `eaf`, the constant `error_correlation`, the matrix `ld` among its pairwise arrays,
    and the column `valid`, which only the oracle sees: IVW on the valid variants.

    Attributes:
        exposures: How many there are. With several, `bx`, `sx`, `nx` and `theta` have a last
            axis over them.
        method_settings: Options of the methods that differ from their defaults, as for `--set`.
        limits: The range of each setting of its own.
    """

    generator: ClassVar[str] = "philox4x32"
    exposures: ClassVar[int] = 1
    method_settings: ClassVar[dict[str, Any]] = {}
    limits: ClassVar[dict[str, tuple[float, float]]] = {}

    @property
    def width(self) -> int:
        """The number of exposures, for a design in which that varies."""
        return self.exposures

    def methods(self, registered: Mapping[str, Any], columns: Collection[str]) -> dict[str, Any]:
        accepted = {
            name: configure(name, each, self.method_settings) if isinstance(each, type) else each
            for name, each in registered.items()
            if hasattr(each, "mr")
            and set(each.columns) <= set(columns)
            and (self.width == 1 or each.mr.multivariable)
        }
        if "valid" in columns and "ivw" in accepted:
            accepted.setdefault(ORACLE, accepted["ivw"])
        return accepted

    def usual_methods(self, accepted: Mapping[str, Any]) -> Sequence[str]:
        return [name for name, method in accepted.items() if method.mr.default]

    def data_for(self, name: str, method: Any, sets: DataSets) -> DataSets:
        """What one method sees of the replicates, in the shapes that it expects."""
        if name == ORACLE:
            sets = sets.keep(sets.columns["valid"].astype(bool))
        wanted = dict.fromkeys(
            (*MR_COLUMNS, *method.columns, *method.optional_columns, *method.groups)
        )
        columns = {key: sets.columns[key] for key in wanted if key in sets.columns}
        shape = (self.width,) if method.mr.multivariable else ()
        columns |= {key: columns[key].reshape(-1, *shape) for key in PER_EXPOSURE if key in columns}
        hidden = () if method.mr.overlap else ("error_correlation",)
        constants = {key: each for key, each in sets.constants.items() if key not in hidden}
        return replace(sets, columns=columns, constants=constants)

    def assess(self, name: str, method: Any, batch: ReplicateBatch, fit: FitMethod) -> Scores:
        sets = self.data_for(name, method, batch.sets)
        results = fit(method, sets, (method.mr.effect,))
        return self.scores(method, results, replace(batch, sets=sets))

    def needs_host_data(self, method: Any) -> bool:
        # These only choose and reshape rows, unless a subclass from elsewhere has its own.
        steps = self.assess, self.data_for, self.scores
        ours = all(each.__module__.startswith(f"{__package__}.") for each in steps)
        return method.mr.genome_wide or not ours

    def scores(self, method: Any, results: Results, batch: ReplicateBatch) -> Scores:
        """The effect's estimates in the sets that were fitted, beside the truth."""
        sets, effect, shape = batch.sets, method.mr.effect, (len(batch.sets), self.width)
        found = results.summary.get(effect) or dict.fromkeys(INTERVAL, np.full(shape, np.nan))
        values = {"n_variants": sets.sizes, "truth": batch.truth["theta"].reshape(shape)}
        values |= {part: found[part].reshape(shape) for part in INTERVAL}
        return Scores(values, results.status, ~np.isfinite(values["estimate"]).all(axis=1))

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        return [
            {"exposure": f"exposure{k + 1 if self.width > 1 else ''}"}
            | accuracy(*(scores[part][:, k] for part in ("estimate", "lower", "upper", "truth")))
            | {"n_variants": float(scores["n_variants"].mean())}
            for k in range(self.width)
        ]

    def __check_init__(self) -> None:
        """Settings of these names mean the same in every MR design."""
        limits: dict[str, Any] = {"theta": (-1e6, 1e6), "valid": (0, 1), "invalid": (0, 1)}
        limits |= {"nx": (10, 1e10), "ny": (10, 1e10), "variants": (1, MOST_VARIANTS)}
        limits |= self.limits
        for name, (low, high) in limits.items():
            value = getattr(self, name, None)
            if isinstance(value, int | float):
                require(low <= value <= high, f"{name} is {value:g}; give {low:g} to {high:g}.")
