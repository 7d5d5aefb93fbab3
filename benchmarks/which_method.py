"""Write docs/which-method.md: python -m benchmarks.which_method [--method A,B] [--replicates N]

Results are kept in which_method.tsv. What it lacks is run, and so is any method that is named.
The real pairs' figures are those that `python -m benchmarks.real_pairs` left in real_pairs.tsv.
"""

import argparse
from pathlib import Path

import polars as pl
from tabulate import tabulate

from benchmarks import real_pairs
from mendelax.kernel.replicates import generate
from mendelax.plugins.simulate.plan import SimulationPlan
from mendelax.runtime.catalogue import registry_with
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.options import RunOptions
from mendelax.runtime.run import Run

PAGE = Path(__file__).parents[1] / "docs" / "which-method.md"
RESULTS = Path(__file__).with_suffix(".tsv")
METHODS = "mixture,horse,mrmix,ivw,egger,median,mode,cml,raps,bwmr,presso,cue,cause,oracle"
SMALL = "nx=1e5 ratio=3"
# Design, settings, and the cell in words.
# † marks a design that had no part in choosing the prior of `mixture`.
CELLS = [
    ("no-pleiotropy", "theta=0.2", "none invalid; winner's curse"),
    ("all-invalid", "theta=0.2", "all invalid, balanced"),
    ("one-factor", "theta=0.2 invalid=0.3", "30% share a factor"),
    ("two-factors", "theta=0.2", "40% share two factors"),
    ("directional", "theta=0 invalid=0.3", "30% push one way; θ = 0"),
    ("directional", "theta=0 invalid=0.5", "half push one way; θ = 0"),
    ("overlap", "theta=0.2 invalid=0 overlap=0.4 stated=true", "stated; none invalid"),
    ("overlap", "theta=0.2 invalid=0.2 overlap=0.4 stated=true", "stated; 20% invalid"),
    ("overlap", "theta=0.2 invalid=0.2 overlap=0.4 stated=false", "not stated; 20% invalid"),
    ("overlap", "theta=0.2 invalid=0.2 overlap=0 stated=false", "no overlap; 20% invalid"),
    ("horse-strong", "theta=0.1 pleiotropy=balanced invalid=0.6", "60% invalid"),
    ("horse-weak", "theta=0.1 pleiotropy=balanced invalid=0.4", "F near 4.5; 40% invalid"),
    ("horse-few", "theta=0.1 pleiotropy=directional invalid=0.4", "20 variants; 40% invalid"),
    ("horse-few", "theta=0.1 pleiotropy=balanced invalid=0.25 variants=8", "8 variants; 2 invalid"),
    ("horse-single-mechanism", "theta=0 pleiotropy=balanced invalid=0.4", "40% invalid; θ = 0"),
    ("horse-genome-wide", "theta=0.1 associated=100 invalid=0.4", "40% invalid"),
    ("mrmix-a", f"theta=0 valid=0.5 {SMALL}", "half valid; θ = 0"),
    ("mrmix-b", f"theta=0.2 valid=0.25 large=0.02 {SMALL}", "a quarter valid"),
    ("mrmix-c", f"theta=-0.2 valid=0.25 tails=t {SMALL}", "a quarter valid; θ = −0.2"),
    ("factor-on-background", "theta=0.2", "all invalid; 30% share a factor †"),
    ("strongest-invalid", "theta=0.2", "the strongest 30% invalid †"),
    ("skewed", "theta=0.2", "all invalid, skewed about zero †"),
    ("two-exposures", "theta=0.2 invalid=0", "none invalid; winner's curse †"),
    ("two-exposures", "theta=0.2 invalid=0.3", "30% correlated with the first †"),
    ("horse-multivariable", "theta=0.1 pleiotropy=directional invalid=0.4", "40% invalid †"),
]
REAL_COLUMNS = {
    "false_positives": "Nulls: false positives",
    "null_width": "width",
    "coverage": "Same trait: coverage",
    "median_estimate": "median estimate",
    "power": "Established: power",
    "established_width": "their width",
    "hard_false_positives": "Hard nulls: false positives",
    "flagged": "Flagged",
}

TEXT = """\
# Which method holds where

## Real pairs with known answers

Each method ran with its defaults on 237 pairs of traits, by `python -m benchmarks.real_pairs`.
The data belong to others, and are not distributed with mendelax.

{real}

Width is the median ratio of the method's 95% interval to IVW's. Flagged fits count like the rest,
and the last column is their share of all pairs. {unfitted}

- **81 nulls.** 78 are the effects of diseases and risk factors on hair colour and tanning, the
  negative controls of Xie, Zhang, Wang and Wu (ChongWuLab/CARE). Three are CRP on heart disease,
  from Zhao and others (2020; qingyuanzhao/mr.raps).
- **74 pairs of the same trait,** whose effect is 1. 67 are two halves of UK Biobank, from Sadreev
  and others (2021; isadreev/UKBB_replication), and seven are from Zhao and others.
- **29 established effects** of BMI and lipids: 20 from Zhao and others, and nine from Darrous and
  others (2024; LizaDarrous/PheWAS-cluster).
- **8 hard nulls** from Darrous and others: adult BMI on childhood and inborn traits, on some of
  which its variants do act. Another 45 of their pairs have no known answer.

Apart from the 78 and the 67, these labels were given by a language model and not by the authors.
Pairs share traits and variants, so binomial errors would be too small. The prior of `mixture` was
chosen on these pairs, which favours it.

## Simulations

In `python -m benchmarks.which_method`, the methods ran with their defaults on the
same {count} replicates of each cell, and flagged fits count like the rest. A coverage near 0.95 has
a Monte Carlo error of {near:.3f}, and an RMSE of about {rmse_error:.0%}. The oracle is IVW on the
valid variants. {absent}

[The script](../benchmarks/which_method.py) has each cell's settings of its [design](simulate.md),
and [its results](../benchmarks/which_method.tsv) have every method's coverage, RMSE, false-positive
rate and power in every cell.

A cell holds unless its coverage is three Monte Carlo errors below 0.95, here {floor:.3f}. The
counts are nearly the same among `ok` fits alone, so a status seldom reveals pleiotropy. `cause`
needs a whole genome, so it ran only on `horse-genome-wide`, and on `horse-single-mechanism` filled
up with null variants. Its rejections are by its own test.

{summary}

## Coverage of the 95% interval

These are the default methods, with failures in bold. The last column is a false-positive rate where
θ = 0, and otherwise the power.

{coverage}

The prior of `mixture` was chosen with other replicates of most of these designs. It also ran alone
on {further} further cells, most from designs that had no part in that choice, and failed in
{further_failures}.
"""


def summary(cell, scores, kept):
    values = {key: each[kept] for key, each in scores.values.items()}
    return cell.summarise(values)[0] if kept.any() else {}


def run_cell(design, settings, methods, count):
    """What `simulate` does, but with each method's own defaults."""
    settings = dict(each.split("=") for each in settings.split())
    run = Run("simulate", RunOptions(settings=settings))
    registry, engine = run.registry, run.engine
    # Instances keep their own defaults, where a design would set those of its paper.
    plain = {name: registry.method(name)() for name in {"ivw", *methods} - {"oracle"}}
    usual = {name: method for name, method in plain.items() if not method.mr.genome_wide}
    kind = registry.design(design)
    study = SimulationPlan.of(design, kind, usual, count, run)
    [cell] = study.cells
    batch = generate(cell, range(count), engine)
    accepted = cell.methods(plain, batch.sets.columns)

    def fit(method, sets, only=None):
        return Fitter.plan(name, method, sets, engine, "auto", {}, only).run(sets)

    for name in (name for name in methods if name in accepted):
        scores = cell.assess(name, accepted[name], batch, fit)
        every, ok = summary(cell, scores, ~scores.failed), ~scores.failed & ~scores.flagged
        row = {"method": name} | {key: every[key] for key in ("coverage", "rmse", "rejection")}
        yield row | {"ok": ok.sum(), "ok_coverage": summary(cell, scores, ok).get("coverage")}


def markdown(rows):
    return tabulate(rows, "keys", "github", disable_numparse=True, missingval="")


def coverage_table(table, names, fails):
    text = pl.col("coverage").map_elements("{:.2f}".format, pl.String)
    marked = table.with_columns(text=pl.when(fails).then("**" + text + "**").otherwise(text))
    shown = marked.pivot("method", index="Cell", values="text").select("Cell", *names)
    rejection = pl.col("rejection").map_elements("{:.2f}".format, pl.String)
    power = table.filter(method="mixture").select(
        "Cell", rejection.alias("`mixture` excludes zero")
    )
    return markdown(shown.join(power, on="Cell", maintain_order="left").to_dicts())


def by_method(table, fails):
    table = table.sort(pl.col("method") == "oracle", maintain_order=True)
    return table.group_by(Method="method", maintain_order=True).agg(
        pl.format("{} of {}", (~fails).sum(), pl.len()).alias("Cells that hold"),
        pl.col("coverage").min().round(2).alias("Lowest coverage"),
        pl.col("ratio").median().round(2).alias("RMSE over the best, median"),
        pl.col("ratio").max().round(1).alias("worst"),
        (pl.col("replicates") - pl.col("ok")).sum().alias("Flagged or failed fits"),
    )


def real_table():
    table = pl.read_csv(real_pairs.SUMMARY, separator="\t")
    order = real_pairs.METHODS.split(",")
    rows = sorted(table.to_dicts(), key=lambda row: order.index(row["method"]))
    shown = [
        {"Method": row["method"]}
        | {
            title: f"{row[key]:.{3 if key == 'median_estimate' else 2}f}"
            for key, title in REAL_COLUMNS.items()
        }
        for row in rows
    ]
    gaps = [f"`{row['method']}` {row['no_interval']}" for row in rows if row["no_interval"]]
    unfitted = f"Pairs left out for having no interval: {', '.join(gaps)}." if gaps else ""
    absent = [f"`{name}`" for name in order if name not in table["method"]]
    unfitted += f" Not run here: {', '.join(absent)}." if absent else ""
    return {"real": markdown(shown), "unfitted": unfitted.strip()}


def page(results):
    count = results["replicates"][0]
    near = (0.95 * 0.05 / count) ** 0.5
    best = pl.col("rmse").filter(pl.col("method") != "oracle").min().over("Cell")
    compared = pl.len().over("Cell") > 1
    table = results.with_columns(ratio=pl.when(compared).then(pl.col("rmse") / best))
    fails = pl.col("coverage") < 0.95 - 3 * near
    defaults = [name for name, each in registry_with().methods.items() if is_default(each.item)]
    further = table.filter(~compared)
    failures = further.filter(fails).select("Cell", "coverage").rows()
    offered = [name for name, entry in registry_with().methods.items() if hasattr(entry.item, "mr")]
    absent = [f"`{name}`" for name in offered if name not in table["method"]]
    return TEXT.format(
        count=count,
        near=near,
        floor=0.95 - 3 * near,
        rmse_error=(2 * count) ** -0.5,
        absent=f"Not run here: {', '.join(absent)}." if absent else "",
        summary=markdown(by_method(table, fails).to_dicts()),
        coverage=coverage_table(table.filter(compared), defaults, fails),
        further=len(further),
        further_failures=" and ".join(
            f"{cell.split(':')[0]}, where it covered {value:.2f}" for cell, value in failures
        )
        or "none",
        **real_table(),
    )


def is_default(method):
    return hasattr(method, "mr") and method.mr.default


def label(design, words):
    return f"`{design}`: {words}"


def study(again, count):
    """Run the methods in `again` and whatever the results lack, saving after each fit."""
    rows = pl.read_csv(RESULTS, separator="\t").to_dicts() if RESULTS.exists() else []
    kept = (row for row in rows if row["replicates"] == count and row["method"] not in again)
    found = {(row["Cell"], row["method"]): row for row in kept}
    order = [
        (label(design, words), name) for design, _, words in CELLS for name in METHODS.split(",")
    ]

    def table():
        return pl.DataFrame([found[key] for key in order if key in found], infer_schema_length=None)

    for design, settings, words in CELLS:
        cell = label(design, words)
        wanted = [name for name in METHODS.split(",") if (cell, name) not in found]
        for row in run_cell(design, settings, wanted, count):
            found[cell, row["method"]] = {"Cell": cell, "replicates": count} | row
            table().write_csv(RESULTS, separator="\t", float_precision=4)
        print(cell, flush=True)
    return table()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--method", default="", help="to run again")
    options = parser.parse_args()
    PAGE.write_text(page(study(options.method.split(","), options.replicates)))
