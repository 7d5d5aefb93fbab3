"""The eight models, their priors, and which models are fitted under which priors.

A fit's random key is made from the text of its `Graph` and its `Prior.settings`, so renaming those,
or `Gamma`, changes the results of a given seed.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from mendelax.errors import InputError
from mendelax.kernel.data import DataSets, identities_of
from mendelax.text_lists import split_list

CAUSAL, REVERSE, CONFOUNDED = HYPOTHESES = ("causal", "reverse", "confounded")
PRECISIONS = ("precx", "precxt", "precy", "precz")
INTERCEPT_SD = 10.0
NEGLIGIBLE_SD = 0.01
MOST_FITS = 1000


class Graph(NamedTuple):
    """Which arrows a model has, besides the one that its hypothesis names."""

    hypothesis: str
    confounder: bool
    predictors_to_biomarker: bool = True
    predictors_to_disease: bool = True


GRAPHS = {
    "M1": Graph(CAUSAL, True),
    "M2": Graph(CAUSAL, False),
    "M3": Graph(REVERSE, False),
    "M4": Graph(CAUSAL, False, predictors_to_disease=False),
    "M5": Graph(REVERSE, False, predictors_to_biomarker=False),
    "M6": Graph(CONFOUNDED, True),
    "M7": Graph(CAUSAL, True),
    "M8": Graph(REVERSE, True),
}


class Gamma(NamedTuple):
    """The prior of a precision that is not fixed."""

    shape: float
    rate: float

    def __str__(self) -> str:
        return f"gamma:{self.shape:g}:{self.rate:g}"


_OWN_NOISE, _MEASUREMENT_NOISE = Gamma(2, 0.5), Gamma(2, 0.1)


@dataclass(frozen=True)
class Prior:
    """One choice of priors.

    Attributes:
        gam1, gam2, gamw: The Laplace rates of the predictors' effects, the confounder's and the
            link. The last two follow `gam1` unless they are given.
        sparsity: The chance that a predictor's direct effect on a trait is negligible.
        precx, precxt, precy, precz: The precisions of the biomarker's own noise, of its
            measurement, of the liability's own noise, and of the confounder. A number fixes one.
    """

    gam1: float = 1.0
    gam2: float | None = None
    gamw: float | None = None
    sparsity: float = 0.0
    precx: float | Gamma = _OWN_NOISE
    precxt: float | Gamma = _MEASUREMENT_NOISE
    precy: float | Gamma = _OWN_NOISE
    precz: float | Gamma = 1.0

    @property
    def settings(self) -> dict[str, float | Gamma]:
        """Every field by name, with the rates that follow `gam1` filled in."""
        return vars(self) | {"gam2": self.gam2 or self.gam1, "gamw": self.gamw or self.gam1}


def parse_setting(name: str, value: object) -> float | Gamma:
    """One value of a field of `Prior`, from a number or from text."""
    family, *numbers = str(value).strip().lower().split(":")
    is_gamma = name in PRECISIONS and family == "gamma" and len(numbers) == 2
    try:
        found = [float(each) for each in (numbers if is_gamma else [str(value)])]
    except ValueError:
        found = [math.nan]
    if name == "sparsity":
        if not 0 <= found[0] < 1:
            raise InputError(
                f"The setting sparsity is {value!r}; give a chance from 0 to below 1.",
                "bad-setting",
            )
    elif not all(1e-8 <= each <= 1e8 for each in found):
        other = ", or gamma:SHAPE:RATE" * (name in PRECISIONS)
        raise InputError(
            f"The setting {name} is {value!r}; give a number from 1e-8 to 1e8{other}.",
            "bad-setting",
        )
    return Gamma(*found) if is_gamma else found[0]


def fit_constants(model: str, prior: Prior) -> dict[str, np.ndarray]:
    """The numbers that make the one density of `SPIV` into one model under one prior.

    They are data, so that all fits share a compiled program.

    Args:
        model: From "M1" to "M8".
        prior: Its priors.

    Returns:
        The Laplace rates and `sparsity`; `causal`, `reverse` and `confounder` as 0 or 1; `acts_on`
        for each trait; and for each precision its `fixed` value or 0, its `shape` and its `rate`.
    """
    graph, settings = GRAPHS[model], prior.settings
    precisions = [settings.pop(name) for name in PRECISIONS]
    # A fixed precision still has a parameter, which nothing uses. Any proper prior will do.
    gammas = [each if isinstance(each, Gamma) else Gamma(8, 8) for each in precisions]
    found: dict[str, object] = {
        **settings,
        "causal": graph.hypothesis == CAUSAL,
        "reverse": graph.hypothesis == REVERSE,
        "confounder": graph.confounder,
        "acts_on": [graph.predictors_to_biomarker, graph.predictors_to_disease],
        "fixed": [0 if isinstance(each, Gamma) else each for each in precisions],
        "shape": [each.shape for each in gammas],
        "rate": [each.rate for each in gammas],
    }
    return {name: np.asarray(value, float) for name, value in found.items()}


class Sweep(NamedTuple):
    """Every model under every prior. Fits are numbered prior by prior."""

    models: tuple[str, ...]
    priors: tuple[Prior, ...]

    @property
    def fits(self) -> list[tuple[Prior, str]]:
        return list(itertools.product(self.priors, self.models))

    def batch(self, cohorts: DataSets) -> DataSets:
        """A data set for each fit of each cohort, without copying the people."""
        each = [fit_constants(model, prior) for prior, model in self.fits]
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
    """Data sets that may start at the same row."""

    first_rows: Int[np.ndarray, " set"]

    @cached_property
    def starts(self) -> np.ndarray:
        return self.first_rows


def _paper(
    precx: float, precxt: float, precy: float, gam1: float = 0.025, gam2: float | None = None
) -> Prior:
    return Prior(gam1=gam1, gam2=gam2, precx=precx, precxt=precxt, precy=precy)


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


def plan_sweep(models: Sequence[str], preset: str | None, settings: Mapping[str, object]) -> Sweep:
    """The default or a preset, with the user's models and settings in place of its own.

    Several values of a setting make a prior of each. Setting `gam1` asks for the paper's Laplace
    priors, so `gam2`, `gamw` and `sparsity` go back to the paper's unless they are set too.

    Args:
        models: Their names. With none, those of the preset or the default.
        preset: One of `PRESETS`, or None for `DEFAULT`.
        settings: Fields of `Prior`. Each is a value, a list, or text with commas.

    Returns:
        The models and the priors.
    """
    if unknown := [name for name in models if name not in GRAPHS]:
        raise InputError(
            f"Unknown model {unknown[0]!r}; choose from {', '.join(GRAPHS)}.", "bad-option"
        )
    base = PRESETS[preset] if preset else DEFAULT
    given: dict[str, Any] = {k: _values(k, settings[k]) for k in vars(Prior()) if k in settings}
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
        raise InputError(
            f"These settings make over {MOST_FITS:,} fits. Give fewer values.", "too-large"
        )
    return Sweep(chosen, tuple(priors))


def _values(name: str, given: object) -> list[float | Gamma]:
    parts: Sequence[object] = split_list(str(given), keep_empty=True)
    if isinstance(given, list | tuple | np.ndarray) and not isinstance(given, Gamma) and len(given):
        parts = list(given)
    return [parse_setting(name, part) for part in parts]
