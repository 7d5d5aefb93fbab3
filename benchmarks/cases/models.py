"""Networks, direction, simulation studies, and a plugin's model."""

import json
import sys
from functools import partial
from pathlib import Path

import mendelax as mx
from benchmarks.bench import OURS
from benchmarks.inputs import SEED
from benchmarks.inputs.tables import (
    cohort,
    instrument_table,
    instruments,
    moments,
    regression_table,
)
from benchmarks.measure import MENDELAX, run
from benchmarks.peers import jags, numpyro_fits
from mendelax.samplers.convergence import mixing_of

PLUGIN = Path(__file__).parents[2] / "examples" / "regression.py"
# By traits, the worst edge's effective draws per CPU second in MR.RGM 0.1.0.
RGM_RATE = {5: 480, 10: 44, 20: 4.2}
JAGS_SECONDS_PER_HORSE = 12.6
ROLES = "--biomarker", "biomarker", "--disease", "disease"
PRECISIONS = {"precx": 2, "precxt": 10, "precy": 10, "gam1": 1}
CELL = {"theta": 0.1, "pleiotropy": "balanced", "invalid": 0.4}


def network(bench, traits):
    """The peer's rate is that of its largest timed network that is no larger."""
    (path := bench.folder / "moments.json").write_text(json.dumps(moments(traits)))
    fit = partial(mx.network, moments=path, preset="published", device=bench.device)
    arguments = "network", "--moments", path, "--preset", "published"
    if ess := bench.command(*arguments, warm=fit, work=_worst_edge):
        timed_at = max(each for each in RGM_RATE if each <= traits)
        bench.recorded(f"MR.RGM at {timed_at} traits", ess / RGM_RATE[timed_at], ess)


def direction(bench, people):
    """The default three models on 18 predictors."""
    bench.command("direction", bench.saved(cohort(people, 18)), *ROLES)
    bench.recorded("JAGS on one model", 120 * people / 2645)


def direction_m2(bench, people):
    table, settings = cohort(people, 8), PRECISIONS | {"standardise": False}
    options = {"models": "M2", "settings": settings, "device": bench.device}
    fit = partial(mx.direction, table, "biomarker", "disease", **options)
    bench.call(lambda: fit().table, lambda found: found["ess"][0], first=True)
    jags.direction(bench, table, PRECISIONS)


def simulate(bench, replicates, methods="horse,ivw"):
    """One cell of MR-Horse's strong design."""
    options = "--method", methods, "--replicates", replicates, "--seed", SEED
    bench.command("simulate", "horse-strong", *options, *_as_options(CELL))
    if "horse" in methods:
        bench.recorded("JAGS", JAGS_SECONDS_PER_HORSE * replicates)


def simulate_paper(bench, replicates):
    """The 36 one-exposure cells of the MR-Horse paper, a design at a time."""
    for bench.job in ("horse-strong", "horse-weak", "horse-few"):
        bench.command("simulate", bench.job, "--method", "horse", "--replicates", replicates)


def simulate_like(bench, variants):
    fewer = ["--replicates", 2, "--method", "ivw"] * bench.quick
    path = bench.saved(instrument_table(instruments(variants)))
    bench.command("simulate", "--like", path, *fewer)


def generating(bench, count):
    from mendelax.kernel.replicates import generate

    options = {"methods": "horse", "replicates": count, "settings": CELL, "device": bench.device}
    whole = partial(mx.simulate, "horse-strong", **options)
    study = whole().plan
    for bench.job, function in (
        ("with fitting", whole),
        ("alone", partial(generate, study.cells[0], range(count), study.engine)),
    ):
        bench.call(function)


def fit(bench, groups, sampler="auto", peer=numpyro_fits.vmapped):
    """Straight lines through 50 rows a group. The work is the slopes' effective draws."""
    options = "--by", "group", "--sampler", sampler, "--plugin", PLUGIN
    path = bench.saved(regression_table(groups))
    bench.command("fit", "regression", path, *options, work=_slope_ess)
    if peer:
        name = f"NumPyro, {peer.__name__.replace('_', ' ')}"
        numpyro_fits.beside(bench, name, peer, groups)


def start_up(bench, _):
    bench.job = "plugins"
    bench.command("plugins", on_device=False)
    bench.peer("importing JAX only", sys.executable, "-c", "import jax")
    bench.job = "--help"
    bench.record(OURS, "cached", run(*MENDELAX, "--help")[0])


def _as_options(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


def _worst_edge(result):
    return min(result.table["ess"].min(), mixing_of(result.draws["included"]).ess.min())


def _slope_ess(table):
    return table.filter(parameter="slope")["ess"].sum()
