"""Write docs/which-method.md: python benchmarks/which_method.py [--replicates N] [--method A,B]"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from tabulate import tabulate

from mendelax.kernel.design import accuracy
from mendelax.kernel.replicates import generate
from mendelax.plugins.simulate.plan import SimulationPlan
from mendelax.runtime.catalogue import registry_with
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.options import RunOptions
from mendelax.runtime.run import Run

PAGE = Path(__file__).parents[1] / "docs" / "which-method.md"
METHODS = "mixture,horse,mrmix,ivw,egger,median,mode,cml,raps,bwmr,presso,cue,cause,oracle"
SMALL = "nx=1e5 ratio=3"
# Design, settings, and the cell in words.
CELLS = [
    ("no-pleiotropy", "theta=0.2", "none invalid; winner's curse"),
    ("all-invalid", "theta=0.2", "all invalid, balanced"),
    ("one-factor", "theta=0.2 invalid=0.3", "30% share a factor"),
    ("two-factors", "theta=0.2", "40% share two factors"),
    ("directional", "theta=0 invalid=0.3", "30% push one way; θ = 0"),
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
]
TUNED_ON = {"horse-strong", "no-pleiotropy", "all-invalid", "one-factor", "directional", "mrmix-a"}
TARGET, RMSE_TARGET = (0.92, 0.98), 1.2

TEXT = """\
# Which method holds where

`python benchmarks/which_method.py` writes this page. Each cell has {count} replicates, and every
method ran with its defaults on the same ones. [Simulation studies](simulate.md) defines the
designs. To check the methods on your own instruments, use `mendelax simulate --like TABLE`.

The Monte Carlo error of a coverage is {near:.3f} near 0.95, and at most {most:.3f}. That of an
RMSE is typically {rmse_error:.0%} of it. The oracle is IVW on the truly valid variants.
`cause` needs a whole genome, which [two designs](cause.md#in-simulations) have.
{absent}

## Summary

A method fails a cell if its coverage is under {floor:.3f}, three Monte Carlo errors below 0.95.

{summary}

## Coverage of the 95% interval

Failures are bold. Here and in the other tables, flagged fits count like the rest.

{coverage}

## Coverage when the status is `ok`

The same without the flagged fits, for the methods that had any. In brackets is the number of fits
left. Bold is three of their Monte Carlo errors below 0.95: there, an `ok` status misleads.

{unflagged}

## Root mean squared error

Bold is within {target} times the best, leaving the oracle aside.

{rmse}

## Intervals that exclude zero

This is the false-positive rate where θ = 0, and otherwise the power. Bias also raises it.
`cause` is judged by its own test against sharing.

{rejection}

## The mixture posterior against its aim

The aim is coverage from 0.92 to 0.98, with an RMSE within {target} times the best method's.
It has that coverage in {covers} of {cells} cells, that RMSE in {precise}, and both in {both}.

The other prior below makes π uniform and τ = 0.5σu⁵. It was the most promising of 22 tried on the
designs marked *, with another seed; the rest are held out. Its figures come from reweighting the
same posterior draws. Each entry is coverage, RMSE and rejection.
[The mixture's page](mixture.md#evidence) says why it is not the default.

{priors}

## The cells

Run one with `mendelax simulate DESIGN --set KEY=VALUE ...`.

{commands}
"""


def other_prior(draws):
    """Its density relative to the default prior's. The floors bound the weights."""
    return np.maximum(draws["draws/u_tau"], 1e-3) ** -0.4 / np.maximum(draws["draws/pi"], 0.02)


def reweighted(fits, truth):
    ends = []
    for fit, value in zip(fits, truth, strict=True):
        if fit is not None:
            order = np.argsort(fit["draws/theta"])
            total = np.cumsum((fit["weights"] * other_prior(fit))[order])
            places = np.searchsorted(total / total[-1], [0.5, 0.025, 0.975])
            ends.append([*fit["draws/theta"][order][places], value])
    return accuracy(*np.transpose(ends))


def summary(cell, scores, kept):
    values = {key: each[kept] for key, each in scores.values.items()}
    return cell.summarise(values)[0] if kept.any() else {}


def run_cell(design, settings, methods, count):
    """What `simulate` does, but keeping the mixture's draws."""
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
    for name in (name for name in methods if name in accepted):
        kept = []

        def fit(method, sets, only=None, name=name, kept=kept):
            fitter = Fitter.plan(name, method, sets, engine, "auto", {}, only)
            kept.append(fitter.run(sets, detail=name == "mixture"))
            return kept[-1]

        scores = cell.assess(name, accepted[name], batch, fit)
        row, ok = summary(cell, scores, ~scores.failed), ~scores.failed & ~scores.flagged
        row |= {"ok": ok.sum(), "ok_coverage": summary(cell, scores, ok).get("coverage")}
        yield {"method": name, "failed": scores.failed.sum(), "flagged": scores.flagged.sum()} | row
        if name == "mixture":
            yield {"method": "other prior"} | reweighted(
                kept[0].detail, batch.truth["theta"].ravel()
            )


def markdown(rows):
    return tabulate(rows, "keys", "github", disable_numparse=True, missingval="")


def wide(table, metric, digits, bold, suffix=""):
    text = pl.col(metric).map_elements(lambda value: f"{value:.{digits}f}", pl.String) + suffix
    shown = table.with_columns(pl.when(bold).then("**" + text + "**").otherwise(text).alias("text"))
    names = [name for name in METHODS.split(",") if name in table["method"]]
    shown = shown.pivot("method", index="Cell", values="text")
    return markdown(shown.select("Cell", pl.col(names), pl.exclude("Cell", *names)).to_dicts())


def without_flagged(table):
    fails = pl.col("ok_coverage") < 0.95 - 3 * (0.95 * 0.05 / pl.col("ok")).sqrt()
    table = table.filter(pl.col("flagged").sum().over("method") > 0)
    return wide(table, "ok_coverage", 2, fails, pl.format(" ({})", "ok"))


def by_method(table, fails):
    table = table.sort(pl.col("method") == "oracle", maintain_order=True)
    return table.group_by(Method="method", maintain_order=True).agg(
        pl.format("{} of {}", (~fails).sum(), pl.len()).alias("Cells that hold"),
        pl.col("coverage").min().round(2).alias("Lowest coverage"),
        pl.col("ratio").median().round(2).alias("RMSE over the best, median"),
        pl.col("ratio").max().round(1).alias("worst"),
        pl.col("failed").sum().alias("Failed fits"),
        pl.col("flagged").sum().alias("Flagged fits"),
    )


def beside_other_prior(table):
    rows = table.filter(pl.col("method").is_in(["mixture", "other prior"])).to_dicts()
    entry = "{coverage:.2f}, {rmse:.3f}, {rejection:.2f}".format_map
    return [
        {"Cell": ours["Cell"] + " *" * (ours["design"] in TUNED_ON)}
        | {"Default prior": entry(ours), "Other prior": entry(other)}
        for ours, other in zip(rows[::2], rows[1::2], strict=True)
    ]


def page(results):
    count = results["replicates"][0]
    near = (0.95 * 0.05 / count) ** 0.5
    best = pl.col("rmse").filter(pl.col("method") != "oracle").min().over("Cell")
    table = results.filter(pl.col("method") != "other prior").with_columns(
        ratio=pl.col("rmse") / best
    )
    fails, precise = pl.col("coverage") < 0.95 - 3 * near, pl.col("ratio") <= RMSE_TARGET
    mixture, covers = table.filter(method="mixture"), pl.col("coverage").is_between(*TARGET)
    offered = [name for name, entry in registry_with().methods.items() if hasattr(entry.item, "mr")]
    absent = [f"`{name}`" for name in offered if name not in table["method"]]
    return TEXT.format(
        count=count,
        near=near,
        most=0.5 / count**0.5,
        floor=0.95 - 3 * near,
        rmse_error=(table["rmse_mcse"] / table["rmse"]).median(),
        absent=f"Not run here: {', '.join(absent)}." if absent else "",
        target=RMSE_TARGET,
        summary=markdown(by_method(table, fails).to_dicts()),
        coverage=wide(table, "coverage", 2, fails),
        unflagged=without_flagged(table),
        rmse=wide(table, "rmse", 3, precise & (pl.col("method") != "oracle")),
        rejection=wide(table, "rejection", 2, pl.lit(False)),
        cells=mixture.height,
        covers=mixture.filter(covers).height,
        precise=mixture.filter(precise).height,
        both=mixture.filter(covers & precise).height,
        priors=markdown(beside_other_prior(results)),
        commands=markdown(
            {"Cell": label(design, words), "Settings": f"`{settings}`"}
            for design, settings, words in CELLS
        ),
    )


def label(design, words):
    return f"`{design}`: {words}"


def study(methods, count, path):
    """Only what the file at `path` lacks is run, and added to it."""
    rows = pl.read_csv(path, separator="\t").to_dicts() if path and path.exists() else []
    rows = [row for row in rows if row["replicates"] == count]
    for design, settings, words in CELLS:
        about = {"Cell": label(design, words), "design": design, "replicates": count}
        done = {row["method"] for row in rows if row["Cell"] == about["Cell"]}
        wanted = [name for name in methods if name not in done]
        rows += [about | row for row in run_cell(design, settings, wanted, count)]
        if path:
            pl.DataFrame(rows, infer_schema_length=None).write_csv(path, separator="\t")
        print(about["Cell"], flush=True)
    order = [*methods, "other prior"]
    rows = [
        row
        for design, _, words in CELLS
        for name in order
        for row in rows
        if (row["Cell"], row["method"]) == (label(design, words), name)
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--method", default=METHODS)
    parser.add_argument("--results", type=Path, help="a TSV file to keep them in, and resume from")
    options = parser.parse_args()
    PAGE.write_text(page(study(options.method.split(","), options.replicates, options.results)))
