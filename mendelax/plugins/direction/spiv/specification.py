"""The eight models and their priors, as the numbers that switch one density between them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mendelax.errors import InputError

CAUSAL, REVERSE, CONFOUNDED = HYPOTHESES = ("causal", "reverse", "confounded")
PRECISIONS = ("precx", "precxt", "precy", "precz")
INTERCEPT_SD = 10.0
NEGLIGIBLE_SD = 0.01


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
    def settings(self) -> dict[str, Any]:
        return vars(self) | {"gam2": self.gam2 or self.gam1, "gamw": self.gamw or self.gam1}


def parse_setting(name: str, value: Any) -> float | Gamma:
    """One value of a field of `Prior`, from a number or from text."""
    family, *numbers = str(value).strip().lower().split(":")
    is_gamma = name in PRECISIONS and family == "gamma" and len(numbers) == 2
    try:
        found = [float(each) for each in (numbers if is_gamma else [value])]
    except (TypeError, ValueError):
        found = [math.nan]
    if name == "sparsity":
        if not 0 <= found[0] < 1:
            raise InputError(f"The setting sparsity is {value!r}; give a chance from 0 to below 1.")
    elif not all(1e-8 <= each <= 1e8 for each in found):
        other = ", or gamma:SHAPE:RATE" * (name in PRECISIONS)
        raise InputError(f"The setting {name} is {value!r}; give a number from 1e-8 to 1e8{other}.")
    return Gamma(*found) if is_gamma else found[0]


def switches(model: str, prior: Prior) -> dict[str, np.ndarray]:
    """The constants of one fit. They are data, so that all fits share a compiled program."""
    graph, settings = GRAPHS[model], prior.settings
    precisions = [settings.pop(name) for name in PRECISIONS]
    gammas = [each if isinstance(each, Gamma) else Gamma(8, 8) for each in precisions]
    found = settings | {
        "causal": graph.hypothesis == CAUSAL,
        "reverse": graph.hypothesis == REVERSE,
        "confounder": graph.confounder,
        "acts_on": [graph.predictors_to_biomarker, graph.predictors_to_disease],
        "fixed": [0 if isinstance(each, Gamma) else each for each in precisions],
        "shape": [each.shape for each in gammas],
        "rate": [each.rate for each in gammas],
    }
    return {name: np.asarray(value, float) for name, value in found.items()}
