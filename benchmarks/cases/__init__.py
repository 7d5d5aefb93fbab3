"""Every case. The usual ones take a small input and one ten times as large."""

from functools import partial

from benchmarks.bench import Case
from benchmarks.cases import finemap, genome, hierarchical, models, mr, screen
from benchmarks.peers import numpyro_fits

_USUAL = (
    Case("mr-horse", mr.horse, (110, 1100), "variants", 40),
    Case("mr", mr.default_methods, (110, 1100), "variants", 40),
    Case("mr-methods", mr.each_method, (100,), "variants", 100),
    Case("mr-gwas", mr.gwas_files, (150_000, 1_500_000), "variants", 50_000),
    Case("screen", screen.screen, (15, 150), "outcomes", 3),
    Case("coloc", genome.coloc, (700, 7000), "regions", 70),
    Case("finemap", finemap.finemap, (3, 30), "loci", 2),
    Case("coloc-signals", finemap.coloc_signals, (2, 20), "regions", 2),
    Case("ldsc", genome.ldsc, (130_000, 1_300_000), "variants", 30_000),
    Case("scan", genome.scan_files, (35_000, 350_000), "variants", 10_000),
    Case("scan-genotypes", genome.scan_genotypes, (7000, 70_000), "variants", 1000),
    # Edges go as the square of traits.
    Case("network", models.network, (5, 15), "traits", 5),
    Case("direction", models.direction, (700, 7000), "people", 700),
    Case("simulate", models.simulate, (70, 700), "replicates", 4),
    Case("fit", models.fit, (130, 1300), "groups", 10),
    Case("fit-nuts", partial(models.fit, sampler="nuts"), (192,), "groups", 2),
    Case("demo", mr.demo, (1,), "", 1),
    Case("start-up", models.start_up, (1,), "", 1),
)

_named = partial(Case, named=True, minutes=15)
_once = partial(Case, named=True, once=True, minutes=30)
_NAMED = (
    _named("horse-paper", mr.horse_as_published, (1, 2), "exposure(s)", 1),
    _named("horse-sizes", mr.horse_alone, (100, 500, 2000, 5000), "variants", 40),
    _named("horse-batch", mr.horse_batch, (10_000,), "data sets", 1),
    _named("mr-methods-large", mr.each_method, (5000,), "variants", 100),
    _named("mr-outcomes", mr.outcomes, (10,), "outcomes", 2),
    _named("mr-report", mr.report, (100, 1000), "variants", 40),
    _named("gwas-10m", partial(mr.gwas_files, panel=False), (10**7,), "variants", 50_000),
    _named("gwas-10m-panel", mr.gwas_files, (10**7,), "variants", 50_000),
    _named("screen-small", partial(screen.screen, exposures=200), (30,), "outcomes", 2),
    _once("screen-million", partial(screen.screen, exposures=1000), (1000,), "outcomes", 2),
    _once("screen-long", partial(screen.screen, exposures=1000, long=True), (1000,), "outcomes", 2),
    _once(
        "screen-wide", partial(screen.screen, exposures=10_000, long=True), (4, 40), "outcomes", 2
    ),
    _once(
        "screen-memory",
        partial(screen.screen, exposures=3000, methods="ivw", instruments=12, long=True, pool=8),
        (300, 3000),
        "outcomes",
        2,
    ),
    _once("screen-cis", screen.cis, (2000,), "proteins", 40),
    _named("screen-horse", screen.beside_the_engine, (32,), "outcomes", 1),
    _once("finemap-memory", partial(finemap.finemap, peer=False), (60, 600), "loci", 2),
    _named("cause", mr.cause_in_memory, (100_000,), "variants", 20_000),
    _once("cause-files", mr.cause_from_files, (10**6,), "variants", 100_000),
    _named("cue", mr.cue, (300,), "variants", 300),
    _named("scan-traits", genome.scan_in_memory, (2, 4, 8, 10, 12), "traits", 4),
    _named("scan-files", genome.scan_files, (1_200_000,), "variants", 10_000),
    _once("scan-10m", genome.scan_table, (10**7,), "variants", 10_000),
    _named("scan-pgen", partial(genome.scan_genotypes, kind="pgen"), (70_000,), "variants", 1000),
    _named("scan-missing", partial(genome.scan_genotypes, missing=0.01), (2000,), "variants", 1000),
    _named("scan-logistic", genome.scan_people, (6000,), "variants", 1000),
    _once("scan-logistic-60k", genome.scan_people, (60_000,), "variants", 1000),
    _once(
        "scan-own-model", partial(genome.scan_people, model="dominance"), (6000,), "variants", 1000
    ),
    _named("network-sizes", models.network, (10, 20), "traits", 5),
    _once("network-50", models.network, (50,), "traits", 5),
    _named("direction-m2", models.direction_m2, (800,), "people", 700),
    _once("direction-sizes", models.direction, (2645, 50_000, 500_000), "people", 700),
    _once("simulate-paper", models.simulate_paper, (1000,), "replicates a cell", 1),
    _once("simulate-like", models.simulate_like, (100,), "variants", 40),
    _named("simulate-generating", models.generating, (256,), "replicates", 4),
    _named(
        "simulate-memory",
        partial(models.simulate, methods="ivw,oracle"),
        (1000, 100_000),
        "replicates",
        4,
    ),
    _named(
        "fit-one",
        partial(models.fit, sampler="nuts", peer=numpyro_fits.four_chains),
        (1,),
        "group",
        1,
    ),
    _named("fit-hierarchical", hierarchical.fit, (256,), "fits", 2),
    _named("fit-loop", partial(models.fit, peer=numpyro_fits.looped), (10,), "groups", 2),
    _named("fit-memory", partial(models.fit, peer=None), (1000, 10_000), "groups", 10),
)

CASES = {case.name: case for case in (*_USUAL, *_NAMED)}
