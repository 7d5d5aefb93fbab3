"""A causal network between traits, from a cohort, second moments or marginal regressions."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.kernel.engine import DEFAULT_SEED
from mendelax.plugins.network.checks import remark_on
from mendelax.plugins.network.cohort import read_cohort
from mendelax.plugins.network.fit import NetworkFit
from mendelax.plugins.network.graphs import motif_matrix
from mendelax.plugins.network.instrument_map import read_map
from mendelax.plugins.network.marginals import RECIPES
from mendelax.plugins.network.moments import Moments
from mendelax.plugins.network.moments_file import read_moments
from mendelax.plugins.network.options import configured
from mendelax.plugins.network.result import NetworkResult
from mendelax.runtime.catalogue import as_list
from mendelax.runtime.folder import RunFolder, input_files
from mendelax.runtime.run import Run


def network(
    cohort: Any = None,
    *,
    traits: Any = None,
    instruments: Any = None,
    covariates: Any = None,
    moments: Any = None,
    map: Any = None,
    motifs: Any = None,
    rebuild: str = "corrected",
    sampler: str = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
    out: str | Path | None = None,
    overwrite: bool = False,
) -> NetworkResult:
    """Estimate the direct effect of every trait on every other.

    Args:
        cohort: A path or a frame with a row per person.
        traits, instruments, covariates: Names of its columns; or with no cohort, arrays or frames.
        moments: In place of those, second moments or marginal regressions: a JSON file or a dict.
        map: Which instruments may act on which traits: a path, a frame, a binary (trait,
            instrument) array, or a dict from traits to instruments. Without one they are selected.
        motifs: Sets of edges whose joint probability to report, each like "a>b>c,c>a".
        rebuild: For marginal regressions, the recipe: "corrected" or "published".

    The other arguments are those of `mr`.
    """
    run = Run.of(sampler, settings, seed, device, plugins, out, overwrite)
    _check_choices(sampler, rebuild)
    roles = {"traits": traits, "instruments": instruments, "covariates": covariates}
    data, stored = _load(cohort, roles, moments, map, rebuild, run.notes)
    model, gibbs = configured(run.registry.method("network"), data, stored, run.settings, run.notes)
    asked = [] if motifs is None else as_list(motifs)
    wanted = {str(each): motif_matrix(each, data.names.traits) for each in asked}
    options = {"model": asdict(model), "gibbs": asdict(gibbs), "names": data.names._asdict()}
    files = input_files(cohort=cohort, moments=moments, map=map)
    folder = _folder(run, {**options, "motifs": wanted, "rebuild": rebuild}, files, data)
    fit = NetworkFit.run(data, model, gibbs, run.engine, as_published=rebuild == "published")
    result = NetworkResult(fit, run.notes, wanted)
    remark_on(fit, run.notes)
    run.notes.remark(
        *(f"Motif {text}: probability {result.motif(m):.3f}." for text, m in wanted.items())
    )
    if folder is not None:
        folder.write(result.files)
    return result


def _check_choices(sampler: str, rebuild: str) -> None:
    if sampler not in ("auto", "gibbs"):
        raise InputError(f"A network is not sampled with {sampler!r}; choose auto or gibbs.")
    if rebuild not in RECIPES:
        raise InputError(f"rebuild is {rebuild!r}; choose {' or '.join(RECIPES)}.")


def _folder(
    run: Run, options: Mapping[str, Any], files: Mapping[str, Path], data: Moments
) -> RunFolder | None:
    """Unlike `Run.folder`, it records settings as resolved: they have several spellings."""
    if run.out is None:
        return None
    inputs = {**files, **run.plugin_files, "data": [np.array(data.n), data.matrix, data.allowed]}
    return RunFolder(run.out, "network", options, run.engine.seed, inputs, run.overwrite)


def _load(
    cohort: Any, roles: dict[str, Any], moments: Any, given_map: Any, rebuild: str, notes: Findings
) -> tuple[Moments, dict[str, Any]]:
    """The checked data, and the settings that were stored with them."""
    individual = any(each is not None for each in (cohort, *roles.values()))
    if individual == (moments is not None):
        raise InputError("Give either a cohort with --traits and --instruments, or --moments.")
    stored: dict[str, Any] = {}
    if individual:
        data, warnings = read_cohort(cohort, roles)
        if given_map is not None and data.names.instruments:
            data = replace(data, instrument_map=read_map(given_map, data.names))
    else:
        data, stored, warnings = read_moments(moments, given_map, rebuild)
    if given_map is not None and not data.names.instruments:
        warnings.append("The map is unused, as no instruments were given.")
    if rebuild != RECIPES[0] and not data.rebuilt:
        warnings.append("rebuild is unused, as the input is not marginal regressions.")
    data, mended = data.checked()
    notes.warn(*warnings, *mended)
    return data, stored
