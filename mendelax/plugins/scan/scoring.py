"""From a chunk of variants to its rows of results."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from mendelax.findings import OK
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.plugins.scan.classical import chi_squared_log_p, f_log_p
from mendelax.plugins.scan.correlation import quadratic_form
from mendelax.plugins.scan.scores import MONOMORPHIC
from mendelax.plugins.scan.stephens.method import ScanTask
from mendelax.plugins.scan.stephens.partitions import partition_names
from mendelax.plugins.scan.variants import LABELS, first_fault, z_columns

CLASSES = ("unassociated", "direct", "indirect")
_FIRST = ("log10_bf_av", "log10_bf_uni", "log10_bf_all", "best_partition")

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores any chunk of one input, independently of the others.

    Attributes:
        covariates: As for `ScanInput`.
    """

    traits: list[str]
    covariates: int | None
    task: ScanTask
    engine: Engine

    def usable(self, chunk: pl.DataFrame) -> tuple[pl.Series, Columns]:
        """Every variant's status, and the columns of `ScanTask` for those that are ok."""
        traits = self.traits
        z = chunk.select(z_columns(traits)).to_numpy(order="c")
        maf, n = chunk["maf"].to_numpy(), chunk["n"].to_numpy() - (self.covariates or 0)
        if self.covariates is None:
            with np.errstate(all="ignore"):
                own = {
                    "variance": 2 * maf * (1 - maf),
                    "form": quadratic_form(z, self.task.correlation),
                }
        else:
            own = {name: chunk[name].to_numpy() for name in ("variance", "form")}
        if "correlation" in chunk.columns:
            own["correlation"] = chunk["correlation"].to_numpy().reshape(len(z), len(traits), -1)
        faults = {
            MONOMORPHIC: maf == 0,
            **{f"missing in {t}": ~np.isfinite(each) for t, each in zip(traits, z.T, strict=True)},
            "no allele frequency": ~(maf > 0),
            "no sample size": ~(np.isfinite(n) & (n > 0)),
            "z-scores too large for the sample size": ~(own["form"] < n * (1 - 1e-6)),
        }
        found = [(pl.Series(holds), message) for message, holds in faults.items() if holds.any()]
        reasons = ["status", first_fault(found)] if found else ["status"]
        status = chunk.select(pl.coalesce(*reasons, pl.lit(OK))).to_series()
        ok = (status == OK).to_numpy()
        return status, {name: values[ok] for name, values in ({"z": z, "n": n} | own).items()}

    def score(self, chunk: pl.DataFrame) -> pl.DataFrame:
        status, columns = self.usable(chunk)
        found = self._named(self._bayes_factors(columns)) | self._p_values(columns)
        results = on_rows(pl.DataFrame(found), status == OK)
        first = [name for name in _FIRST if name in found]
        z = z_columns(self.traits)
        given = chunk.with_columns(pl.col("maf", "n", *z).fill_nan(None))
        return pl.DataFrame(
            [*given[*LABELS, "maf", "n"], *results[first], status, *results.drop(first), *given[z]]
        )

    def _bayes_factors(self, columns: Columns) -> Columns:
        count, size = len(columns["n"]), self.task.lane_size
        if not count:
            # One lane is still run, so that the chunk has the same columns as any other.
            columns = {name: np.zeros((1, *each.shape[1:])) for name, each in columns.items()}
        sizes = np.diff([*range(0, len(columns["n"]), size), len(columns["n"])])
        lanes = np.arange(len(sizes))
        sets, outputs = DataSets(columns, sizes, lanes.astype(np.uint64)), []
        # The engine takes the short last lane first, so lanes are put back in order.
        for done, output in self.engine.stream(self.task, sets, lanes):
            rows = output["per_row"]
            outputs += [(lane, {k: v[at] for k, v in rows.items()}) for at, lane in enumerate(done)]
        each = [rows for _, rows in sorted(outputs, key=lambda pair: pair[0])]
        return {name: np.concatenate([rows[name] for rows in each])[:count] for name in each[0]}

    def _named(self, found: Columns) -> dict[str, np.ndarray | pl.Series]:
        if self.task.partitions is None:
            return dict(found)
        traits = self.traits
        classes = found["classes"].reshape(-1, len(CLASSES), len(traits))
        return {
            **{name: found[name] for name in _FIRST[:3]},
            "best_partition": self._partition_names.gather(found["best_partition"]),
            "p_best_partition": found["p_best_partition"],
            "best_class": pl.Series(["all", *(f"not {t}" for t in traits)])[found["best_class"]],
            "p_best_class": found["p_best_class"],
            **{
                f"p_{name}_{trait}": classes[:, k, j]
                for j, trait in enumerate(traits)
                for k, name in enumerate(CLASSES)
            },
        }

    @cached_property
    def _partition_names(self) -> pl.Series:
        return pl.Series(partition_names(self.task.traits))

    def _p_values(self, columns: Columns) -> Columns:
        def test(form: np.ndarray, traits: int) -> np.ndarray:
            if self.covariates is None:
                return chi_squared_log_p(form, traits)
            return f_log_p(form, traits, columns["n"])

        alone = zip(self.traits, columns["z"].T, strict=True)
        return {"neg_log10_p": test(columns["form"], self.task.traits)} | {
            f"neg_log10_p_{trait}": test(z**2, 1) for trait, z in alone
        }


def on_rows(results: pl.DataFrame, present: pl.Series) -> pl.DataFrame:
    """Spread results over the rows marked present, with nulls in the others."""
    if present.all():
        return results
    places = (present.cum_sum().cast(pl.Int64) - 1).set(~present, None)
    return results.select(pl.all().gather(places))
