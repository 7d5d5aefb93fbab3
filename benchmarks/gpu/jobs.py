"""Calls that between them use every built-in program, on inputs large enough to want a GPU."""

from dataclasses import replace
from functools import partial

import numpy as np

import mendelax as mx
from benchmarks.cases.finemap import write_loci
from benchmarks.cases.models import CELL, PLUGIN
from benchmarks.inputs import genomes, tables
from mendelax.kernel.engine import Engine
from mendelax.kernel.replicates import batch_size, cells_of, generate
from mendelax.plugins.methods import Like, Template
from mendelax.runtime.catalogue import registry_with

PAIRS, VARIANTS = 2000, 100
_FEW_SWEEPS = {"gibbs.warmup": 250, "gibbs.most_sweeps": 500}
_SIZES = {"nx": 50_000, "ny": 50_000}


def jobs():
    """By name, a function of a scratch folder. A new MR method gets one by being registered."""
    methods = {name: getattr(each.item, "mr", None) for name, each in registered_methods().items()}
    samplers = [name for name in registry_with().samplers if name not in ("importance", "smc")]
    usual = [name for name, traits in methods.items() if traits and not traits.genome_wide]
    return {
        **{name: partial(_mr, name, exposures=2 if name == "grapple" else 1) for name in usual},
        **{f"{name}-two": partial(_mr, name, exposures=2) for name in ("horse", "median")},
        **{f"{name}-overlap": partial(_mr, name, overlap=0.3) for name in ("horse", "mixture")},
        **{f"{name}-ld": partial(_mr_with_ld, name) for name in usual if methods[name].correlated},
        "cause": lambda _: mx.mr(genomes.effects(20_000, 100), methods="cause"),
        "coloc": lambda _: mx.coloc(tables.regions(700), exposure_n=5000, outcome_type="binary"),
        "finemap": _finemap,
        "ldsc": _ldsc,
        "scan": partial(_scan, 400_000),
        "scan-model": partial(_scan, 20_000, model="shared-effect"),
        "scan-people": _scan_people,
        "scan-people-nuts": partial(_scan_people, people=1000, sampler="nuts", threshold=0.3),
        "network": _network,
        "network-published": partial(_network, preset="published"),
        "network-many": _networks,
        "direction": _direction,
        "direction-map": partial(_direction, sampler="map"),
        "simulate": partial(_simulate, "horse-strong", "ivw", 1000, CELL),
        "simulate-power": partial(_simulate, "stephens-five", "bf-av", 1024, {"scenario": "mixed"}),
        "simulate-network": partial(_simulate, "graph-recovery", "network", 50, _FEW_SWEEPS),
        "designs": _designs,
        **{f"fit-{name}": partial(_fit, name) for name in samplers},
    }


def registered_methods():
    return registry_with().methods


def _pairs(count, variants, exposures=1):
    distinct = [tables.instruments(variants, exposures, number, **_SIZES) for number in range(16)]
    return [replace(distinct[k % len(distinct)], outcome=str(k)) for k in range(count)]


def _mr(method, _, exposures=1, **options):
    mx.mr(_pairs(PAIRS, VARIANTS, exposures), methods=method, **options)


def _mr_with_ld(method, _):
    place = np.arange(30)
    ld = (-0.5) ** abs(place[:, None] - place) * (place[:, None] // 5 == place // 5)
    mx.mr([replace(each, ld=ld) for each in _pairs(PAIRS // 8, len(ld))], methods=method)


def _finemap(folder):
    table, panel = write_loci(folder, 2, False)
    gwas = table.drop("by", "sy", "ny", "region").rename({"bx": "beta", "sx": "se", "nx": "n"})
    mx.finemap(gwas, ld_panel=panel)


def _scan_people(folder, people=5000, **options):
    mx.scan(
        genotypes=genomes.write_genotypes(folder / "bed", 2000, people),
        pheno=genomes.write_disease(folder / "pheno", people),
        covar=genomes.write_measurements(folder / "covar", people, 10),
        model="logistic",
        **options,
    )


def _ldsc(folder):
    paths, scores = genomes.write_heritable_pair(folder, 30_000)
    mx.ldsc(*paths, ld_scores=scores)
    mx.ldsc(paths[0], ld_scores=scores)


def _scan(variants, _, **options):
    mx.scan(genomes.z_table(variants, 4), correlation=genomes.correlation(4), **options)


def _network(_, **options):
    mx.network(moments=tables.moments(5), **options)


def _networks(_):
    """Chains of three traits, each with one instrument."""
    instruments, noise = np.random.default_rng(0).normal(size=(2, PAIRS // 32, 500, 3))
    traits = np.cumsum(instruments + noise, axis=-1)
    own = [{"traits": y, "instruments": x} for y, x in zip(traits, instruments, strict=True)]
    mx.fit_many("network", own)


def _direction(_, **options):
    mx.direction(tables.cohort(700, 6), "biomarker", "disease", **options)


def _simulate(design, method, replicates, settings, _):
    mx.simulate(design, methods=method, replicates=replicates, settings=settings)


def _designs(_):
    """Every generator, on a chunk of its first cell."""
    like = Like(Template.of(tables.instruments(VARIANTS), np.array([0.1])))
    cells = [cells_of(name, each.item, {})[0] for name, each in registry_with().designs.items()]
    for cell in (*cells, like.completed()):
        generate(cell, range(batch_size(cell)), Engine())


def _fit(sampler, _):
    table = tables.regression_table(PAIRS)
    mx.fit("regression", table, by="group", sampler=sampler, plugins=[PLUGIN])
