"""From fitted models to their report."""

from dataclasses import replace

from mendelax.kernel.settings import option_names
from mendelax.plugins.fit.page import Fitted, fit_files
from mendelax.plugins.fit.posterior import Posteriors
from mendelax.runtime.fitting import flagged_note


def report_files(posteriors: Posteriors) -> dict[str, str]:
    """`report.html` and its figures, by relative path."""
    fitter, results, notes = posteriors.fitter, posteriors.results, posteriors.notes
    terse = flagged_note(fitter.name, results)
    fitted = Fitted(
        fitter.name,
        posteriors.table,
        posteriors.status.tolist(),
        {option: getattr(fitter.method, option) for option in option_names(fitter.method)},
        fitter.engine.seed,
        [warning for warning in notes.warnings if warning != terse],
        notes.remarks,
    )
    if len(posteriors) == 1 and results.sampler[0] and results.detail[0]:
        only = posteriors[0]
        fitted = replace(
            fitted, draws=only.weighted_draws, weights=only.weights, chains=only.chains
        )
    return fit_files(fitted)
