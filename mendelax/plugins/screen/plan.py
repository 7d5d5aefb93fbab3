"""Which of a screen's methods run on every pair, and which wait for the q-values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mendelax.errors import InputError
from mendelax.kernel.model import Model
from mendelax.kernel.settings import configure
from mendelax.plugins.ldsc.scores import read_ld_scores
from mendelax.plugins.mr.methods import choose_methods
from mendelax.plugins.screen.fits import Fits
from mendelax.plugins.screen.options import USUAL_METHODS
from mendelax.runtime.folder import input_files
from mendelax.runtime.run import Run


@dataclass(frozen=True, eq=False)
class Plan:
    """`first` runs on every pair, and `later` and `wide` on those that pass.

    Attributes:
        wide: The methods that take the whole genome, configured.
        fdr: None if there is no test to pass.
        scores: The options `ld_scores` and `ld_weights`.
        inputs: The files that those name.
    """

    first: Fits
    later: Fits
    wide: Mapping[str, Any]
    fdr: float | None
    scores: Mapping[str, Any]
    inputs: Mapping[str, Path]

    @classmethod
    def of(
        cls, run: Run, methods: Any, fits: Fits, fdr: float | None, scores: Any, weights: Any
    ) -> "Plan":
        """`fits` has the options for all methods, and no methods."""
        chosen, _ = choose_methods(run.registry, USUAL_METHODS if methods is None else methods)
        run.check(chosen)
        chosen = {name: configure(name, each, run.settings) for name, each in chosen.items()}
        wide = {name: each for name, each in chosen.items() if each.mr.genome_wide}
        first = {name: each for name, each in chosen.items() if name not in wide}
        later = {name: each for name, each in first.items() if isinstance(each, Model)}
        if fdr is None or len(later) == len(first):
            fdr, later = None, {}
        first = {name: each for name, each in first.items() if name not in later}
        if (scores or weights) and not (scores and wide):
            raise InputError(
                "In a screen, --ld-scores and --ld-weights serve only --method ldsc. For sample "
                "overlap, give --overlap."
            )
        files = input_files(scores=read_ld_scores(scores, weights).files) if scores else {}
        paths = {"ld_scores": scores, "ld_weights": weights}
        paths = {name: each and Path(each).expanduser().absolute() for name, each in paths.items()}
        gate = fdr if later or wide else None
        return cls(
            replace(fits, methods=first), replace(fits, methods=later), wide, gate, paths, files
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.first.methods, *self.later.methods, *self.wide)

    @property
    def record(self) -> dict[str, Any]:
        methods = {**self.first.methods, **self.later.methods, **self.wide}
        options = {"overlap": self.first.overlap, "standardise": self.first.standardise}
        return options | {"methods": list(methods.items()), "all_pairs": self.fdr is None}

    @property
    def not_run(self) -> str:
        """Why a method was not run on a pair that has instruments."""
        return f"the q-value by {self.names[0]} is above {self.fdr or 1:g}"
