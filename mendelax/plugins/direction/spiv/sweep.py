"""Which models are fitted under which priors, and those fits as one batch."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mendelax.errors import InputError
from mendelax.kernel.data import DataSets, identities_of
from mendelax.plugins.direction.spiv.specification import (
    GRAPHS,
    Gamma,
    Prior,
    parse_setting,
    switches,
)

PRIOR_SETTINGS = tuple(each.name for each in fields(Prior))
MOST_FITS = 1000


class Sweep(NamedTuple):
    """Every model under every prior. Fits are numbered prior by prior."""

    models: tuple[str, ...]
    priors: tuple[Prior, ...]

    @property
    def fits(self) -> list[tuple[Prior, str]]:
        return list(itertools.product(self.priors, self.models))

    def batch(self, cohorts: DataSets) -> DataSets:
        """A data set for each fit of each cohort, without copying the people."""
        each = [switches(model, prior) for prior, model in self.fits]
        own = {name: np.stack([one[name] for one in each] * len(cohorts)) for name in each[0]}
        shared = {k: np.repeat(v, len(each), axis=0) for k, v in cohorts.constants.items()}
        labels = identities_of((prior.settings, GRAPHS[model]) for prior, model in self.fits)
        return _SharedRows(
            cohorts.columns,
            np.repeat(cohorts.sizes, len(each)),
            (cohorts.identities[:, None] + labels).ravel(),
            own | shared,
            first_rows=np.repeat(cohorts.starts, len(each)),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _SharedRows(DataSets):
    first_rows: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return self.first_rows


def _paper(precx: float, precxt: float, precy: float, gam1: float = 0.025, **more: Any) -> Prior:
    return Prior(gam1=gam1, precx=precx, precxt=precxt, precy=precy, **more)


# Chosen on the `direction` design. Without sparsity the evidence does not grow with the data.
DEFAULT = Sweep(
    ("M7", "M8", "M6"),
    (
        Prior(gam1=1.5, gam2=3.0, gamw=0.5, sparsity=0.8, precy=Gamma(8, 2)),
        Prior(
            gam1=1.0, gam2=1.5, gamw=0.35, sparsity=0.75, precxt=Gamma(2, 0.3), precy=Gamma(5, 2)
        ),
    ),
)
_NOISES = (_paper(200, 200, 100), _paper(1000, 1000, 0.1), _paper(100, 100, 100))
_RATES = itertools.product((0.025, 0.1, 0.25, 1, 10), (0.1, 0.5, 1, 3, 10, 20))
_TABLE_5 = ((1000, 1000, 0.1), (100, 100, 100), (1000, 1000, 10), (100, 100, 200), (20, 20, 200))
PRESETS = {
    "experiment1": Sweep(("M1", "M2", "M3"), _NOISES),
    "experiment2": Sweep(("M4", "M5", "M6"), _NOISES),
    "experiment3": Sweep(
        ("M7", "M8"),
        (
            *(_paper(*noise) for noise in _TABLE_5),
            *(_paper(*_TABLE_5[0], gam1, gam2=gam2) for gam1, gam2 in _RATES),
        ),
    ),
}


def plan_sweep(models: Sequence[str], preset: str | None, settings: Mapping[str, Any]) -> Sweep:
    """The default or a preset, with the user's models and settings in place of its own.

    Several values of a setting make a prior of each. Setting `gam1` asks for the paper's Laplace
    priors, so `gam2`, `gamw` and `sparsity` go back to the paper's unless they are set too.
    """
    if preset is not None and preset not in PRESETS:
        raise InputError(f"Unknown preset {preset!r}; choose from {', '.join(PRESETS)}.")
    if unknown := [name for name in models if name not in GRAPHS]:
        raise InputError(f"Unknown model {unknown[0]!r}; choose from {', '.join(GRAPHS)}.")
    base = PRESETS[preset] if preset else DEFAULT
    given: dict[str, Any] = {k: _values(k, settings[k]) for k in PRIOR_SETTINGS if k in settings}
    if "gam1" in given and not preset:
        given = {"gam2": [None], "gamw": [None], "sparsity": [0.0]} | given
    chosen = tuple(dict.fromkeys(models)) or base.models
    changes = itertools.islice(itertools.product(*given.values()), MOST_FITS + 1)
    priors = dict.fromkeys(
        replace(prior, **dict(zip(given, values, strict=True)))
        for values in changes
        for prior in base.priors
    )
    if len(priors) * len(chosen) > MOST_FITS:
        raise InputError(f"These settings make over {MOST_FITS:,} fits. Give fewer values.")
    return Sweep(chosen, tuple(priors))


def _values(name: str, given: Any) -> list[float | Gamma]:
    many = isinstance(given, list | tuple | np.ndarray) and not isinstance(given, Gamma)
    parts = list(given) if many and len(given) else str(given).split(",")
    return [parse_setting(name, part) for part in parts]
