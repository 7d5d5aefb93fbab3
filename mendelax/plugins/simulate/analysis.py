"""Planning a simulation study, from a design or from a user's instruments, and summing it up."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
from jaxtyping import Float

from mendelax.errors import InputError
from mendelax.findings import OK, Finding, Findings, note, routine, with_doubt
from mendelax.genetics.instruments import Pairs
from mendelax.kernel.design import ERROR, Design, Scores
from mendelax.kernel.method import Method
from mendelax.kernel.replicates import settings_of
from mendelax.kernel.results import element_name
from mendelax.kernel.settings import settings_for
from mendelax.plugins.methods import KINDS, Like, Template, data_sets, obstacle
from mendelax.plugins.simulate.plan import STAGE, Methods, SimulationPlan
from mendelax.plugins.simulate.result import LIKE, Simulation
from mendelax.runtime.catalogue import summary_of
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.run import Run
from mendelax.runtime.tables import frame_of
from mendelax.runtime.work import ShardResult, Work

MOST_VARIANTS = 5000
# It takes several exposures and overlap, and weak instruments do not shrink it.
_ESTIMATOR = "horse"


def plan_of_design(
    design: str | Design | type[Design] | None, methods: Methods, replicates: int | None, run: Run
) -> SimulationPlan:
    """Plan a study of a registered design, or of a class or an instance of one."""
    registered = run.registry.designs
    if isinstance(design, str):
        name, design = design.strip().lower(), run.registry.design(design.strip())
    elif issubclass(kind := design if isinstance(design, type) else type(design), Design):
        names = (name for name, entry in registered.items() if entry.item in (kind, design))
        name = next(names, kind.__name__.lower())
    else:
        raise InputError(
            "Name a design to simulate, or give --like TABLE. "
            f"Registered: {', '.join(registered)}.",
            "bad-option",
        )
    assert design is not None and not isinstance(design, str)
    return SimulationPlan.of(name, design, methods, replicates, run)


def plan_like(pairs: Pairs, methods: Methods, replicates: int | None, run: Run) -> SimulationPlan:
    """Plan a study of one pair: no effect and the estimated one, under each pleiotropy."""
    check_suitable(pairs)
    template = Template.of(pairs[0], _estimate(pairs, run))
    design = Like(template, heterogeneity=template.excess_heterogeneity(pairs[0].by))
    grid: dict[str, object] = {"theta": (0.0, None), "pleiotropy": KINDS}
    if pairs.n_exposures > 1:
        grid["target"] = range(1, pairs.n_exposures + 1)
    if not design.heterogeneity and "heterogeneity" not in settings_for(LIKE, design, run.settings):
        message = (
            "These variants show no heterogeneity, so no pleiotropy is simulated. Some may still "
            "be there: --set heterogeneity=1 shows what it would do."
        )
        run.findings.add(note("no-pleiotropy-simulated", message))
    return SimulationPlan.of(LIKE, design, methods, replicates, run, grid)


def check_suitable(pairs: Pairs) -> None:
    """Refuse instruments that cannot be imitated."""
    fewest = pairs.n_exposures + 2
    if len(pairs) != 1:
        raise InputError(
            f"Simulating data like yours takes one pair at a time; there are {len(pairs):,}. "
            "Give a table with the rows of one.",
            "cannot-imitate",
        )
    if pairs.ld is not None:
        raise InputError(
            "Simulating data like yours needs independent variants. Clump them first.",
            "cannot-imitate",
        )
    if not fewest <= pairs.sizes[0] <= MOST_VARIANTS:
        raise InputError(
            f"Simulating data like yours takes from {fewest} to {MOST_VARIANTS:,} usable variants; "
            f"there are {pairs.sizes[0]:,}.",
            "cannot-imitate",
        )


def run_study(plan: SimulationPlan, per_replicate: bool, run: Run) -> Simulation | ShardResult:
    """Do whatever is left of a study, or of one shard of it."""
    samplers = {each.name: each for each in plan.cells[0].own_samplers()}
    run.check({**plan.methods[0], **samplers, plan.name: plan.cells[0]})
    work = run.spread(["replicates.tsv"] if per_replicate else [])
    if work.shard:
        return work.shard_result(work.complete(STAGE, work.own(plan.tasks())))
    return _summed_up(plan, work, run.findings, per_replicate)


def calibration_of(pairs: Pairs, methods: Mapping[str, Method], run: Run) -> Simulation:
    """Try methods on data like one pair's, as `mr --calibrate` does.

    Args:
        pairs: The instruments of that pair.
        methods: Configured, by name. Those that cannot take the instruments are left out.
        run: Its findings get each method's worst case.

    Returns:
        The study, whose `table` is what `calibration_section` takes.
    """
    able = {name: each for name, each in methods.items() if not obstacle(each, pairs)}
    result = _summed_up(plan_like(pairs, able, None, run), Work(), run.findings)
    for name in able:
        rows = [
            r for r in result.table.filter(method=name).to_dicts() if r.get("coverage") is not None
        ]
        if nulls := [row for row in rows if not row["theta"]]:
            null = max(nulls, key=lambda row: row["rejection"])
            least = min(rows, key=lambda row: row["coverage"])
            message = (
                f"{name}, on data like these: up to {null['rejection']:.0%} false positives "
                f"(pleiotropy: {null['pleiotropy']}), and coverage down to "
                f"{least['coverage']:.0%} ({least['pleiotropy']})."
            )
            run.findings.add(routine("calibration", message, name))
    return result


def _summed_up(
    plan: SimulationPlan, work: Work, findings: Findings, per_replicate: bool = False
) -> Simulation:
    rows, replicates, reasons = [], [], defaultdict[str, Counter[str]](Counter)
    for cell, name, scores in _scores_by_cell(plan, work, findings):
        labels, used = settings_of(cell) | {"method": name}, ~scores.failed
        counts = {"replicates": len(used), "failed": int(scores.failed.sum())}
        counts["flagged"] = int(scores.flagged.sum())
        values = {key: each[used] for key, each in scores.values.items()}
        rows += [labels | counts | row for row in (cell.summarise(values) if used.any() else [{}])]
        bad = scores.status[scores.failed | scores.flagged]
        reasons[name].update("nothing to score" if each == OK else each for each in bad)
        if per_replicate:
            replicates.append(_replicate_rows(labels, scores))
    total = plan.replicates * len(plan.cells)
    findings.add(*(_flagged_fits(name, own, total) for name, own in reasons.items() if own))
    table = pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)
    table = _with_doubts(table, findings.input_doubts)
    return Simulation(
        table.select(sorted(table.columns, key=lambda name: name.endswith(ERROR))),
        plan.name,
        summary_of(type(plan.cells[0])),
        len(plan.cells),
        plan.replicates,
        int(plan.engine.seed),
        pl.concat(replicates, how="diagonal_relaxed") if per_replicate else None,
        plan=plan,
    )


def _scores_by_cell(
    plan: SimulationPlan, work: Work, findings: Findings
) -> Iterator[tuple[Design, str, Scores]]:
    """Each method's scores on a whole cell. Only one cell's are held at a time."""
    for position, group in itertools.groupby(plan.results(work), lambda chunk: chunk.cell):
        chunks = list(group)
        findings.add_flagged(*(stop for chunk in chunks for stop in chunk.stops))
        for name in chunks[0].scores:
            yield plan.cells[position], name, Scores.joined([each.scores[name] for each in chunks])


def _flagged_fits(method: str, reasons: Counter[str], total: int) -> Finding:
    message = (
        f"{method}: {reasons.total():,} of {total:,} simulated fits failed or were flagged; "
        f"the commonest reason: {reasons.most_common(1)[0][0]}."
    )
    return note("simulated-fits-flagged", message, method)


def _with_doubts(table: pl.DataFrame, doubts: list[Finding]) -> pl.DataFrame:
    """A study of data like the user's is no sounder than those data."""
    if not doubts:
        return table
    statuses = table["status"].fill_null(OK).to_list() if "status" in table else [OK] * len(table)
    for each in doubts:
        statuses = [with_doubt(status, each.message) for status in statuses]
    return table.with_columns(status=pl.Series(statuses))


def _replicate_rows(labels: Mapping[str, object], scores: Scores) -> pl.DataFrame:
    columns = {"replicate": np.arange(1, len(scores.status) + 1), "status": scores.status}
    for key, values in scores.values.items():
        for index in np.ndindex(values.shape[1:]):
            columns[key if values[0].size == 1 else element_name(key, index)] = values[:, *index]
    return pl.DataFrame([labels]).join(frame_of(columns), how="cross", maintain_order="right")


def _estimate(pairs: Pairs, run: Run) -> Float[np.ndarray, " exposure"]:
    method = run.registry.method(_ESTIMATOR)()
    sets = data_sets(method, pairs)
    results = Fitter.plan(_ESTIMATOR, method, sets, run.engine, "auto", {}, ("theta",)).run(sets)
    theta, [status] = results.summary["theta"]["median"][0], results.status
    if not np.isfinite(theta).all():
        message = f"These instruments give no effect to simulate: MR-Horse says {status}."
        raise InputError(message, "cannot-imitate")
    if status != OK:
        message = f"The simulated effect is from an MR-Horse fit that is flagged: {status}."
        run.findings.add(note("simulated-effect-flagged", message))
    shown = ", ".join(f"{each:.3g}" for each in theta)
    message = f"The estimated effect in the simulation is MR-Horse's median, {shown}."
    run.findings.add(routine("simulated-effect", message))
    return theta
