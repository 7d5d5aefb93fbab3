"""A simulation study shaped on the user's own instruments."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mendelax.errors import InputError
from mendelax.findings import OK
from mendelax.genetics.instruments import Pairs
from mendelax.kernel.settings import settings_for
from mendelax.plugins.methods import data as mr_data
from mendelax.plugins.methods.designs.like import KINDS, Like
from mendelax.plugins.methods.designs.template import Template
from mendelax.plugins.simulate.result import Simulation
from mendelax.plugins.simulate.study import Study
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.run import Run

LIKE = "like"
MOST_VARIANTS = 5000
# It takes several exposures and overlap, and weak instruments do not shrink it.
_ESTIMATOR = "horse"


def check_suitable(pairs: Pairs) -> None:
    """Refuse instruments that cannot be imitated."""
    fewest = pairs.n_exposures + 2
    if len(pairs) != 1:
        raise InputError(
            f"Simulating data like yours takes one pair at a time; there are {len(pairs):,}. "
            "Give a table with the rows of one."
        )
    if pairs.ld is not None:
        raise InputError("Simulating data like yours needs independent variants. Clump them first.")
    if not fewest <= pairs.sizes[0] <= MOST_VARIANTS:
        raise InputError(
            f"Simulating data like yours takes from {fewest} to {MOST_VARIANTS:,} usable variants; "
            f"there are {pairs.sizes[0]:,}."
        )


def study_like(pairs: Pairs, methods: Any, replicates: int | None, run: Run) -> Study:
    """No effect and the estimated one, under each kind of pleiotropy."""
    check_suitable(pairs)
    template = Template.of(pairs[0], _estimate(pairs, run))
    design = Like(template, heterogeneity=template.excess_heterogeneity(pairs[0].by))
    cells: dict[str, Any] = {"theta": (0.0, None), "pleiotropy": KINDS}
    if pairs.n_exposures > 1:
        cells["target"] = range(1, pairs.n_exposures + 1)
    if not design.heterogeneity and "heterogeneity" not in settings_for(LIKE, design, run.settings):
        run.notes.warn(
            "These variants show no heterogeneity, so no pleiotropy is simulated. Some may still "
            "be there: --set heterogeneity=1 shows what it would do."
        )
    run = replace(run, settings=cells | dict(run.settings))
    return Study.plan(LIKE, design, methods, replicates, run)


def calibration_of(pairs: Pairs, methods: Mapping[str, Any], run: Run) -> Simulation:
    """The study for `mr --calibrate`, with a remark on each method's worst case."""
    able = {name: each for name, each in methods.items() if not mr_data.obstacle(each, pairs)}
    study = study_like(pairs, able, None, run)
    result = Simulation.of(study, study.results(), run.notes)
    for name in able:
        rows = [row for row in result.rows if row["method"] == name and "coverage" in row]
        nulls = [row for row in rows if not row["theta"]]
        if nulls:
            null = max(nulls, key=lambda row: row["rejection"])
            least = min(rows, key=lambda row: row["coverage"])
            run.notes.remark(
                f"{name}, on data like these: up to {null['rejection']:.0%} false positives "
                f"(pleiotropy: {null['pleiotropy']}), and coverage down to "
                f"{least['coverage']:.0%} ({least['pleiotropy']})."
            )
    return result


def _estimate(pairs: Pairs, run: Run) -> np.ndarray:
    engine, notes = run.engine, run.notes
    method = run.registry.method(_ESTIMATOR)()
    sets = mr_data.data_sets(method, pairs)
    results = Fitter.plan(_ESTIMATOR, method, sets, engine, "auto", {}, ("theta",)).run(sets)
    theta, [status] = results.summary["theta"]["median"][0], results.status
    if not np.isfinite(theta).all():
        raise InputError(f"These instruments give no effect to simulate: MR-Horse says {status}.")
    if status != OK:
        notes.warn(f"The simulated effect is from an MR-Horse fit that is flagged: {status}.")
    shown = ", ".join(f"{each:.3g}" for each in theta)
    notes.remark(f"The estimated effect in the simulation is MR-Horse's median, {shown}.")
    return theta
