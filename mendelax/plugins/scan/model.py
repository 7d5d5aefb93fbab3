"""Any model fitted to each variant of a scan."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import OK
from mendelax.kernel.data import DataSets, identities_of
from mendelax.kernel.engine import Engine
from mendelax.kernel.method import Method
from mendelax.kernel.results import Results, element_name
from mendelax.kernel.sampler import Sampler
from mendelax.plugins.scan.scoring import Columns, Scorer, on_rows
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.tables import frame_of

OFFERED = ("z", "beta", "se", "correlation", "n", "maf")
_SUMMARIES = ("estimate", "se", "lower", "upper")
_FITS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class VariantModel:
    """A model or an estimator whose data set is one row: a variant's `OFFERED` columns."""

    name: str
    method: Method
    engine: Engine
    sampler: str | Sampler
    settings: Mapping[str, Any]

    def __post_init__(self) -> None:
        if lacking := [name for name in self.method.columns if name not in OFFERED]:
            raise InputError(
                f"{self.name} needs the columns {', '.join(lacking)}, but a scan gives a model "
                f"only {', '.join(OFFERED)}. Choose a per-variant model, such as shared-effect."
            )

    def score(self, scorer: Scorer, chunk: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
        """The chunk's usual results with the model's beside them, and remarks on the sampler."""
        rows = scorer.score(chunk)
        ok, fits, fitter = rows["status"] == OK, [], None
        for some in chunk.filter(ok).iter_slices(_FITS_AT_ONCE):
            sets = _data_sets(scorer, some)
            fitter = fitter or Fitter.plan(
                self.name, self.method, sets, self.engine, self.sampler, self.settings
            )
            fits.append(frame_of(_result_columns(fitter.run(sets), scorer.traits)))
        if fitter is None:
            return rows, []
        found = on_rows(pl.concat(fits, how="diagonal"), ok)
        flag = pl.when(found["status"] != OK).then(f"{self.name}: " + found["status"])
        found = found.drop("status").rename(lambda name: f"model_{name}" if name in rows else name)
        used = [f"{self.name}: sampled with {s.name} ({fitter.reason})." for s in fitter.samplers]
        return rows.with_columns(status=flag.otherwise("status")).hstack(found), used[:1]


def _data_sets(scorer: Scorer, variants: pl.DataFrame) -> DataSets:
    columns = scorer.usable(variants)[1]
    z, shared = columns["z"], scorer.task.correlation
    se = np.broadcast_to((columns["n"] * columns["variance"])[:, None] ** -0.5, z.shape)
    # Constants are not padded, and a model's row holds them as it holds the columns.
    constants = {
        "correlation": columns.get("correlation", np.broadcast_to(shared, (len(z), *shared.shape))),
        **{name: variants[name].to_numpy() for name in ("n", "maf")},
    }
    labels = variants.select("variant", "chromosome", "position").iter_rows()
    sizes = np.ones(len(z), int)
    return DataSets({"z": z, "beta": z * se, "se": se}, sizes, identities_of(labels), constants)


def _result_columns(results: Results, traits: list[str]) -> Columns:
    columns = {"status": results.status, "sampler": results.sampler}
    for name, summary in (results.summary | results.row_summary).items():
        shape = summary["estimate"].shape[1:]
        for index in np.ndindex(shape):
            per_trait = shape == (len(traits),)
            element = f"{name}_{traits[index[0]]}" if per_trait else element_name(name, index)
            columns |= {f"{element}_{key}": summary[key][:, *index] for key in _SUMMARIES}
    return columns | {name: each for name, each in results.statistics.items() if each.ndim == 1}
